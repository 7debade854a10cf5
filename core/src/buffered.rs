//! Buffered sends, and the buffers that programs attach for them.
//!
//! An attached buffer only sets a limit. The copies are on the heap, so no send fails for want of one contiguous gap.

use std::collections::VecDeque;
use std::ptr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rankwise_datatype::Layout;

use crate::buffer::Buffer;
use crate::comm::Comm;
use crate::ensure;
use crate::error::{Class, Error, Result};
use crate::instance::Instance;
use crate::point_to_point::Mode;
use crate::request::{OwnedSend, Persistent, Request};
use crate::status::Status;

/// The place for the buffer of a communicator, a session or the process. It starts empty.
#[derive(Default)]
pub struct AttachedBuffer(Mutex<Option<Attached>>);

struct Attached {
    address: usize,
    /// There is none for `MPI_BUFFER_AUTOMATIC`.
    size: Option<usize>,
    /// `MPI_BSEND_OVERHEAD`, which each message counts on top of its bytes.
    overhead: usize,
    used: usize,
    /// What was in use after the last scan of all sends.
    used_after_scan: usize,
    /// Oldest first.
    sends: VecDeque<Arc<OwnedSend>>,
    /// That of the sends, once there has been one. A session may have a buffer before it has an instance.
    instance: Option<Instance>,
}

impl Attached {
    fn has_room(&self, cost: usize) -> bool {
        self.size.is_none_or(|size| self.used + cost <= size)
    }

    /// Frees the oldest sends, as far as they have ended. It scans the others too if there is no room for `cost`, or if
    /// twice as much is in use as after the last scan.
    fn reclaim(&mut self, instance: &Instance, cost: usize) {
        let scans_all = !self.has_room(cost) || self.used / 2 > self.used_after_scan;
        let ended = instance.test(|poll| {
            let ended = self.sends.iter().map(|send| send.is_complete(poll));
            Some(ended.take_while(|&has_ended| has_ended || scans_all).collect::<Vec<_>>())
        });
        for (index, _) in ended.iter().flat_map(|ended| ended.iter().enumerate()).rev().filter(|(_, ended)| **ended) {
            self.used -= self.sends.remove(index).map_or(0, |send| send.copied_bytes() + self.overhead);
        }
        self.used_after_scan = if scans_all { self.used } else { self.used_after_scan.min(self.used) };
    }
}

impl AttachedBuffer {
    fn lock(&self) -> MutexGuard<'_, Option<Attached>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Attaches `size` bytes, or `MPI_BUFFER_AUTOMATIC` for `None`. The address is only kept, for
    /// [`detach`](Self::detach). `overhead` is the binding's `MPI_BSEND_OVERHEAD`.
    pub fn attach(&self, address: usize, size: Option<usize>, overhead: usize) -> Result<()> {
        let mut attached = self.lock();
        ensure!(attached.is_none(), Buffer, "a buffer is attached already; detach it first");
        *attached = Some(Attached {
            address,
            size,
            overhead,
            used: 0,
            used_after_scan: 0,
            sends: VecDeque::new(),
            instance: None,
        });
        Ok(())
    }

    /// Waits for the buffered sends, and returns the buffer's address and size, which are 0 if there is none.
    pub fn detach(&self) -> (usize, usize) {
        self.flush();
        self.lock().take().map_or((0, 0), |attached| (attached.address, attached.size.unwrap_or(0)))
    }

    /// Waits until the messages that are now in the buffer have been sent.
    pub fn flush(&self) {
        let _cannot_fail = self.iflush().wait();
    }

    /// The same as a request.
    pub fn iflush(&self) -> Request {
        match &*self.lock() {
            Some(Attached { sends, instance: Some(instance), .. }) => {
                Request::flush(instance, sends.iter().cloned().collect())
            }
            _ => Request::completed(Status::EMPTY),
        }
    }
}

impl Comm {
    /// Copies `data`, and starts to send the copy. It counts against the first of `buffers` that is attached.
    ///
    /// # Safety
    /// The buffer contract, until the call returns.
    pub unsafe fn bsend(&self, buffers: [&AttachedBuffer; 3], data: Buffer, to: Option<u32>, tag: u32) -> Result<()> {
        if to.is_none() {
            return Ok(());
        }
        let mut guard = buffers.into_iter().map(AttachedBuffer::lock).find(|attached| attached.is_some());
        let attached = guard.as_mut().and_then(|guard| guard.as_mut());
        let attached =
            attached.ok_or_else(|| Error::new(Class::Buffer, "no buffer is attached; call MPI_Buffer_attach first"))?;
        let cost = data.bytes()? + attached.overhead;
        attached.reclaim(self.instance(), cost);
        let free = attached.size.unwrap_or(usize::MAX) - attached.used;
        ensure!(
            attached.has_room(cost),
            Buffer,
            "the message needs {cost} bytes with MPI_BSEND_OVERHEAD, but the attached buffer has {free} free"
        );
        // SAFETY: the caller keeps `data` readable until this call returns.
        let copy = unsafe { data.packed_copy() }?;
        // SAFETY: the `OwnedSend` keeps the copy until the send has ended.
        let request = unsafe { self.isend(Buffer::of_bytes(&copy), to, tag, Mode::Standard) }?;
        attached.used += cost;
        attached.instance.get_or_insert_with(|| self.instance().clone());
        attached.sends.push_back(Arc::new(OwnedSend::new(request, copy)));
        Ok(())
    }

    /// Sets up a [`bsend`](Self::bsend). `data` is not touched until that is started, and each run ends as it starts.
    pub fn bsend_init(
        self: &Arc<Self>,
        buffers: [Arc<AttachedBuffer>; 3],
        data: Buffer,
        to: Option<u32>,
        tag: u32,
    ) -> Result<Request> {
        // This checks the arguments.
        drop(self.send_init(data, to, tag, Mode::Standard)?);
        let (address, count, layout) = (data.base.expose_provenance(), data.count, data.layout.clone());
        Ok(Request::persistent(PersistentBsend { comm: self.clone(), buffers, address, count, layout, to, tag }))
    }
}

struct PersistentBsend {
    comm: Arc<Comm>,
    buffers: [Arc<AttachedBuffer>; 3],
    address: usize,
    count: usize,
    layout: Arc<Layout>,
    to: Option<u32>,
    tag: u32,
}

impl Persistent for PersistentBsend {
    unsafe fn start(&self) -> Result<Request> {
        let data = Buffer { base: ptr::with_exposed_provenance(self.address), count: self.count, layout: &self.layout };
        // SAFETY: whoever starts the request keeps the buffer that it was set up with readable.
        unsafe { self.comm.bsend(self.buffers.each_ref().map(|buffer| &**buffer), data, self.to, self.tag) }?;
        Ok(Request::completed(Status::EMPTY))
    }
}
