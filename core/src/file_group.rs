//! The ranks that have a file open, and their communication.

use std::io;
use std::sync::Arc;
use std::thread::JoinHandle;

use bytemuck::Pod;
use rankwise_device::{Destination, Pattern, Region, Started, spawn_io_thread};

use crate::comm::Comm;
use crate::comm_create::internal;
use crate::error::{Error, Result};

/// A communicator for one file. While it exists the device has a thread of its own, so its [I/O threads](Self::spawn) may
/// use the methods here at any thread level. They must not use [`comm`](Self::comm) but for its ranks and its instance.
pub struct FileGroup {
    comm: Comm,
    path: Arc<str>,
}

impl FileGroup {
    /// The ranks of `comm`, which are about to open `path`. This is a collective.
    pub fn new(comm: &Comm, path: Arc<str>) -> Result<Self> {
        comm.require_intra("a file")?;
        let comm = comm.device().in_file_call("MPI_File_open", &path, || comm.dup())?;
        // SAFETY: the communicator keeps the device in place, and the destructor releases the thread before it drops that.
        let retained = unsafe { comm.device().retain_progress_thread() };
        retained.inspect_err(|_| comm.fail_collectives(0)).map_err(|error| Error::from_device(&error))?;
        Ok(Self { comm, path })
    }

    /// Its communicator.
    pub fn comm(&self) -> &Comm {
        &self.comm
    }

    /// The file's name, for messages.
    pub fn path(&self) -> &str {
        &self.path
    }

    /// For each rank, a label that it has in common with those that it shares memory with.
    pub fn nodes(&self) -> Vec<u32> {
        self.comm.peers().iter().map(|&peer| self.comm.device().node_of(peer)).collect()
    }

    /// Starts an I/O thread.
    ///
    /// # Safety
    /// It is joined before the group is dropped, and is idle when the instance is finalized.
    pub unsafe fn spawn(&self, body: impl FnOnce() + Send + 'static) -> io::Result<JoinHandle<()>> {
        spawn_io_thread(body)
    }

    /// Runs `body`, during which hang reports say that this rank is in the call `name` on the file.
    pub fn in_call<R>(&self, name: &'static str, body: impl FnOnce() -> R) -> R {
        self.comm.device().in_file_call(name, &self.path, body)
    }

    /// Runs `change` under the device's lock, and has the threads in [`wait_until`](Self::wait_until) look again.
    pub fn announce<R>(&self, change: impl FnOnce() -> R) -> R {
        self.comm.device().with_requests(|_| change())
    }

    /// Makes progress until `is_over`, which runs under the device's lock.
    pub fn wait_until(&self, is_over: impl Fn() -> bool) {
        self.comm.device().wait_until(|_| is_over().then_some(()));
    }

    /// Replaces each value with the greatest that any rank has in its place.
    pub fn allreduce_max(&self, values: &mut [i64]) -> Result<()> {
        internal::allreduce_max(&self.comm, values)
    }

    /// Every rank's `value`.
    pub fn allgather<T: Pod>(&self, value: T) -> Result<Vec<T>> {
        internal::allgather(&self.comm, value)
    }

    /// Sends each rank its value, and puts the one from that rank in its place.
    pub fn alltoall<T: Pod>(&self, values: &mut [T]) -> Result<()> {
        internal::alltoall(&self.comm, values)
    }

    /// Gives all ranks the values of `root`.
    pub fn bcast<T: Pod>(&self, root: u32, values: &mut [T]) -> Result<()> {
        internal::bcast(&self.comm, root, values)
    }

    /// Starts to send host memory to a rank.
    ///
    /// # Safety
    /// The bytes stay valid and unchanged until the transfer has been waited for or dropped.
    pub unsafe fn send(&self, bytes: *const [u8], to: u32, tag: u32) -> Transfer<'_> {
        let comm = &self.comm;
        let to = Destination { peer: comm.peers()[to as usize], context: comm.context, tag, source_rank: comm.rank() };
        // SAFETY: the caller keeps the bytes until the transfer has ended.
        let data = unsafe { Region::bytes(bytes.cast(), bytes.len()) };
        Transfer { comm, started: Some(comm.device().start_send(to, data, false)) }
    }

    /// Starts to receive from a rank into host memory.
    ///
    /// # Safety
    /// The bytes stay valid and otherwise unused until the transfer has been waited for or dropped.
    pub unsafe fn receive(&self, bytes: *mut [u8], from: u32, tag: u32) -> Transfer<'_> {
        let comm = &self.comm;
        let pattern = Pattern::new(comm.context, Some(comm.peers()[from as usize]), Some(tag));
        // SAFETY: the caller keeps the bytes until the transfer has ended.
        let into = unsafe { Region::bytes(bytes.cast(), bytes.len()) };
        Transfer { comm, started: Some(comm.device().start_receive(pattern, into)) }
    }
}

impl Drop for FileGroup {
    fn drop(&mut self) {
        self.comm.device().release_progress_thread();
        self.comm.release_other_jobs();
    }
}

/// A send or a receive of a [`FileGroup`]. Dropping it cancels it, and waits until it has let go of its memory.
pub struct Transfer<'a> {
    comm: &'a Comm,
    started: Option<Started>,
}

impl Transfer<'_> {
    /// Returns the bytes received. It fails if any rank of the group does, since the partner may then have given up.
    pub fn wait(mut self) -> Result<usize> {
        let (device, context) = (self.comm.device(), self.comm.context);
        let completion = match self.started.take().expect("only the destructor comes after a wait") {
            Started::Done(completion) => completion,
            Started::Pending(request) => {
                let failure = device.wait_until(|requests| {
                    if requests.is_complete(request) { Some(None) } else { requests.failure(context).map(Some) }
                });
                if let Some(error) = failure {
                    self.started = Some(Started::Pending(request));
                    return Err(Error::from_device(&error));
                }
                device.wait(request)
            }
        };
        completion.error.map_or(Ok(completion.bytes), |error| Err(Error::from_device(&error)))
    }
}

impl Drop for Transfer<'_> {
    fn drop(&mut self) {
        if let Some(Started::Pending(request)) = self.started {
            self.comm.device().with_requests(|requests| requests.cancel(request));
            self.comm.device().wait(request);
        }
    }
}
