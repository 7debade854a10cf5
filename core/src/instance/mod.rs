//! An instance of the library: the device, and the state that all communicators share.
//!
//! An instance needs no communicator. [`World`](crate::World) adds the predefined ones to it.

mod counted;
mod progress;
mod stats;
mod variables;

use std::mem::ManuallyDrop;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};

use rankwise_algorithms::Controls;
use rankwise_cvars::Env;
use rankwise_device::{Attendance, ContextId, Device, GlobalContextId, Launcher, PeerId, Requests, Threads};

use self::counted::Counted;
use self::progress::AsyncProgress;
pub use self::variables::{Subject, Variable};
use crate::config::{Config, MeetingSettings};
use crate::context::ContextAllocator;
use crate::error::{Error, Result};
use crate::in_flight::InFlight;
use crate::status::Status;
use crate::{ensure, gpu, job, log};

/// A counted reference to an instance. Communicators, matched messages and requests in flight each hold one.
///
/// The last reference frees the instance. Unless [`finalize`](Self::finalize) has succeeded, the device is then leaked,
/// since peers and adapters may still write to its memory.
#[derive(Clone)]
pub struct Instance(Counted<Inner>);

#[repr(C)] // the device comes first, so that reaching it takes no addition
struct Inner {
    device: ManuallyDrop<Device>,
    is_finalized: AtomicBool,
    /// Whether the device has finalized without an error.
    is_closed: AtomicBool,
    controls: Arc<Controls>,
    contexts: ContextAllocator,
    progress: AsyncProgress,
    stats_folder: Option<PathBuf>,
    meeting: MeetingSettings,
    /// The one-sided operations on mapped memory, which the device does not see.
    mapped_operations: AtomicU64,
    counts_mapped_operations: AtomicBool,
}

impl Drop for Inner {
    fn drop(&mut self) {
        if *self.is_closed.get_mut() {
            // SAFETY: this is the destructor, so the device is not used again.
            unsafe { ManuallyDrop::drop(&mut self.device) };
        }
    }
}

/// A spawned job inherits the settings of its parents, and must not write over their files.
fn own_folder(folder: PathBuf, device: &Device) -> PathBuf {
    if device.launcher().parent().is_some() { folder.join(format!("spawned-{:016x}", device.job_id())) } else { folder }
}

/// Proof that the device's lock is held, with which a caller can [look at requests](crate::Request::is_complete).
pub struct Poll<'a>(pub(crate) &'a Requests<'a>);

impl Instance {
    /// Joins the job and opens the device. A process has one instance at a time.
    ///
    /// It returns an error only if there is no job to join. Any later failure, such as a bad setting, ends the whole job
    /// with one message, since other ranks are waiting for this one.
    ///
    /// # Safety
    /// With [`Threads::One`], no two threads may use the instance, or any object made from it, at once. Cloning and
    /// dropping count as uses.
    pub unsafe fn start(threads: Threads, attendance: Attendance) -> Result<Self> {
        let launcher = job::begin_instance()?;
        // SAFETY: with `Threads::One`, the caller keeps all uses on one thread at a time.
        let opened = unsafe { Self::open(launcher.clone(), threads, attendance) };
        Ok(opened.unwrap_or_else(|error| launcher.abort(1, Some(&error.to_string()))))
    }

    /// # Safety
    /// As for [`start`](Self::start).
    unsafe fn open(launcher: Launcher, threads: Threads, attendance: Attendance) -> Result<Self> {
        let (rank, size) = (launcher.rank, launcher.size);
        ensure!(size <= PeerId::LIMIT, Other, "the job has {size} ranks; Rankwise takes at most {}", PeerId::LIMIT);
        let config = Config::read(&Env::from_process())?;
        if let Some(filter) = config.log {
            log::install(filter, rank);
        }
        if rank == 0 {
            config.warnings.iter().for_each(|warning| eprintln!("rankwise: warning: {warning}"));
        }
        let threads = if config.async_progress { Threads::Many } else { threads };
        let controls = config.controls;
        // SAFETY: the device is reached only through this instance, whose users are one at a time with `Threads::One`.
        let device = unsafe {
            Device::open(launcher, &config.device, controls.clone(), &config.must_agree, threads, attendance)
        };
        let device = ManuallyDrop::new(device.map_err(|error| Error::from_device(&error))?);
        let stats_folder = config.stats.map(|folder| stats::prepare(&own_folder(folder, &device))).transpose()?;
        config.profile.map(|folder| crate::profile::start(&own_folder(folder, &device), &device)).transpose()?;
        let is_threaded = threads == Threads::Many;
        let inner = Inner {
            device,
            is_finalized: AtomicBool::new(false),
            is_closed: AtomicBool::new(false),
            controls,
            contexts: ContextAllocator::new(PeerId::of_rank(rank)),
            progress: AsyncProgress::new(is_threaded),
            counts_mapped_operations: stats_folder.is_some().into(),
            stats_folder,
            meeting: config.meeting,
            mapped_operations: AtomicU64::new(0),
        };
        // SAFETY: with `Threads::One`, the caller lets one thread at a time clone and drop the instance.
        let instance = Self(unsafe { Counted::new(inner, is_threaded) });
        gpu::watch_loader();
        if config.async_progress {
            instance.enable_async_progress()?;
        }
        Ok(instance)
    }

    #[inline(always)]
    pub(crate) fn device(&self) -> &Device {
        &self.0.device
    }

    #[inline(always)]
    pub(crate) fn controls(&self) -> &Controls {
        &self.0.controls
    }

    /// A context id that no process has used or will use.
    pub(crate) fn new_context(&self) -> ContextId {
        self.0.contexts.allocate()
    }

    /// The same, in the form in which it is sent to other processes.
    pub(crate) fn new_global_context(&self) -> GlobalContextId {
        self.device().export_context(self.new_context())
    }

    /// A context id that some process has sent.
    pub(crate) fn import_context(&self, context: GlobalContextId) -> Result<ContextId> {
        self.device().import_context(context).map_err(|error| Error::from_device(&error))
    }

    pub(crate) fn meeting_settings(&self) -> &MeetingSettings {
        &self.0.meeting
    }

    /// Makes progress once.
    pub(crate) fn advance(&self) {
        self.test(|_| None::<()>);
    }

    /// Pushes out what has been sent, for a caller that may not call again for long.
    pub fn flush(&self) {
        self.device().flush_frames();
    }

    /// Whether several threads may be in the library at once: the program's, or a user's reduction on the progress thread.
    #[inline(always)]
    pub fn is_threaded(&self) -> bool {
        self.0.is_threaded()
    }

    /// This process's rank in its job.
    pub fn job_rank(&self) -> u32 {
        self.device().launcher().rank
    }

    /// The number of processes in the job.
    pub fn job_size(&self) -> u32 {
        self.device().launcher().size
    }

    /// `MPI_APPNUM`: which of the job's programs this process runs, counted from 0.
    pub fn appnum(&self) -> u32 {
        self.device().launcher().appnum
    }

    /// `MPI_UNIVERSE_SIZE`: how many processes the launcher has room for, or else the job's size.
    pub fn universe_size(&self) -> u32 {
        self.device().launcher().universe_size.unwrap_or(self.job_size())
    }

    /// Makes progress until `ready` has an answer. It runs under the device's lock, so it must not call the library
    /// except with its argument.
    #[inline]
    pub fn wait_until<R>(&self, mut ready: impl FnMut(&Poll) -> Option<R>) -> R {
        self.device().wait_until(|requests| ready(&Poll(requests)))
    }

    /// Makes progress once, and then asks `ready`, on the terms of [`wait_until`](Self::wait_until).
    #[inline]
    pub fn test<R>(&self, ready: impl FnOnce(&Poll) -> Option<R>) -> Option<R> {
        self.device().test(|requests| ready(&Poll(requests)))
    }

    /// Runs `work` under the device's lock as soon as `is_ready`, and makes progress only until then. Threads that sleep
    /// in a wait then check their conditions again.
    #[inline(always)]
    pub(crate) fn lock_when<R>(&self, is_ready: impl Fn(&Poll) -> bool, work: impl FnOnce(&mut Requests) -> R) -> R {
        let mut work = Some(work);
        self.device().as_soon_as(
            #[inline(always)]
            |requests| Some(work.take_if(|_| is_ready(&Poll(requests)))?(requests)),
        )
    }

    /// Waits for an operation that this instance has started.
    #[inline(always)]
    pub(crate) fn wait_for(&self, operation: InFlight) -> Status {
        // The program may learn from this message that an earlier receive, whose request it freed, has its data.
        operation.wait(self.device(), || self.reap_detached())
    }

    /// Advances the operations in flight, for a blocking call that has ended without waiting.
    #[inline]
    pub fn advance_others(&self) {
        self.device().advance_others();
    }

    /// Sends what the requests that were started in a batch have held back.
    #[inline]
    pub fn end_batch(&self) {
        self.device().end_batch();
    }

    /// Makes progress for a call that is about to look at each of this many `requests`, for a time in proportion to that.
    #[inline]
    pub fn advance_before_scan(&self, requests: usize) {
        self.device().advance_before_scan(requests);
    }

    /// Counts a one-sided operation on mapped memory, if anybody wants to know.
    #[inline(always)]
    pub(crate) fn count_mapped_operation(&self) {
        if self.0.counts_mapped_operations.load(Relaxed) {
            self.0.mapped_operations.fetch_add(1, Relaxed);
        }
    }

    /// What the transports have carried so far.
    pub fn traffic(&self) -> rankwise_device::Traffic {
        self.device().traffic()
    }

    /// Whether [`finalize`](Self::finalize) has been called. No communication may start after that.
    #[inline]
    pub fn is_finalized(&self) -> bool {
        self.0.is_finalized.load(Acquire)
    }

    /// Delivers all that was sent, waits for the other ranks, leaves the job and writes the statistics.
    pub fn finalize(&self) -> Result<()> {
        ensure!(!self.is_finalized(), Other, "MPI has been finalized before");
        self.stop_async_progress();
        let closed = self.device().finalize();
        self.0.is_finalized.store(true, Release);
        job::mark_left();
        let saved = crate::profile::finish();
        closed.map_err(|error| Error::from_device(&error))?;
        self.0.is_closed.store(true, Relaxed);
        saved?;
        let Some(folder) = &self.0.stats_folder else { return Ok(()) };
        let rank = self.job_rank();
        stats::write(folder, rank, &stats::collect(rank, self.device(), self.0.mapped_operations.load(Relaxed)))
    }
}
