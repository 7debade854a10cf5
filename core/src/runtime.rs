//! A process's life in a job.

use std::path::PathBuf;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock};

use rankwise_algorithms::Controls;
use rankwise_cvars::Env;
use rankwise_device::{Device, Engine, Launcher, Threads};

use crate::comm::CONTEXTS_PER_COMM;
use crate::ensure;
use crate::{Comm, Config, Group, Poll, gpu, log, progress, stats};
use crate::{Error, Result};

/// A context is its maker's rank in the job, followed by this many bits of its own count.
const COUNT_BITS: u32 = 37;
const MOST_RANKS: u32 = 1 << (61 - COUNT_BITS);

static RUNTIME: OnceLock<Runtime> = OnceLock::new();

/// What every communicator stands on.
pub(crate) struct Process {
    pub(crate) device: Device,
    pub(crate) controls: Arc<Controls>,
    contexts: AtomicU64,
    finalized: AtomicBool,
}

impl Process {
    /// A context that no process has used or will use.
    pub(crate) fn fresh_context(&self) -> u64 {
        let count = self.contexts.fetch_add(CONTEXTS_PER_COMM, Relaxed);
        assert!(count >> COUNT_BITS == 0, "this process has made 2^35 communicators");
        u64::from(self.device.launcher().rank) << COUNT_BITS | count
    }

    pub(crate) fn is_finalized(&self) -> bool {
        self.finalized.load(Acquire)
    }
}

/// This process's part in its job.
pub struct Runtime {
    process: &'static Process,
    world: Arc<Comm>,
    alone: Arc<Comm>,
    stats: Option<PathBuf>,
}

/// Joins the job. A process can do so once.
///
/// It returns an error only if there is no job to join. Any later failure, such as a bad setting, ends the whole job with
/// one message, since other ranks are waiting for this one.
///
/// # Safety
/// With [`Threads::One`], no two threads may ever be in this module's functions at once, destructors included.
pub unsafe fn init(threads: Threads) -> Result<&'static Runtime> {
    static CLAIMED: AtomicBool = AtomicBool::new(false);
    ensure!(!CLAIMED.swap(true, Relaxed), Other, "MPI has been initialized before; a process can do that only once");
    let launcher = Launcher::connect().map_err(|error| Error::from_device(&error))?;
    // SAFETY: the caller's promise.
    let started = unsafe { Runtime::start(launcher.clone(), threads) };
    let runtime = started.unwrap_or_else(|error| launcher.abort(1, Some(&error.to_string())));
    Ok(RUNTIME.get_or_init(|| runtime))
}

/// The runtime, from the end of [`init`] on, finalized or not.
#[inline]
pub fn runtime() -> Option<&'static Runtime> {
    RUNTIME.get()
}

/// Ends the whole job with `status`, or just this process if it is in none. `message` is shown with the rank and host.
pub fn abort(status: i32, message: Option<&str>) -> ! {
    if let Some(runtime) = runtime().filter(|runtime| !runtime.is_finalized()) {
        runtime.process.device.launcher().abort(status, message);
    }
    Launcher::abort_outside_job(status, message)
}

impl Runtime {
    /// # Safety
    /// As for [`init`].
    unsafe fn start(launcher: Launcher, threads: Threads) -> Result<Self> {
        let (rank, size) = (launcher.rank, launcher.size);
        ensure!(size <= MOST_RANKS, Other, "the job has {size} ranks; Rankwise takes at most {MOST_RANKS}");
        let config = Config::read(&Env::from_process())?;
        if let Some(filter) = config.log {
            log::install(filter, rank);
        }
        if rank == 0 {
            config.warnings.iter().for_each(|warning| eprintln!("rankwise: warning: {warning}"));
        }
        let stats = config.stats.as_deref().map(stats::prepare).transpose()?;
        let threads = if config.async_progress { Threads::Many } else { threads };
        // SAFETY: the caller's promise.
        let device = unsafe { Device::open(launcher, &config.device, config.controls.clone(), &config.facts, threads) };
        let device = device.map_err(|error| Error::from_device(&error))?;
        let contexts = AtomicU64::new(2 * CONTEXTS_PER_COMM);
        let process = &*Box::leak(Box::new(Process {
            device,
            controls: config.controls,
            contexts,
            finalized: AtomicBool::new(false),
        }));
        let world = Arc::new(Comm::within(process, 0, Group::of((0..size).collect(), rank), None));
        let alone = Arc::new(Comm::within(process, CONTEXTS_PER_COMM, Group::of([rank].into(), rank), None));
        gpu::watch();
        if threads == Threads::Many {
            progress::allow();
        }
        if config.async_progress {
            progress::always(&process.device)?;
        }
        Ok(Self { process, world, alone, stats })
    }

    /// `MPI_COMM_WORLD`.
    #[inline]
    pub fn world(&self) -> &Arc<Comm> {
        &self.world
    }

    /// `MPI_COMM_SELF`.
    #[inline]
    pub fn alone(&self) -> &Arc<Comm> {
        &self.alone
    }

    /// `MPI_APPNUM`: which of the job's programs this process runs, counted from 0.
    pub fn appnum(&self) -> u32 {
        self.process.device.launcher().appnum
    }

    /// `MPI_UNIVERSE_SIZE`: how many processes the launcher has room for, if it says.
    pub fn universe_size(&self) -> Option<u32> {
        self.process.device.launcher().universe_size
    }

    /// Makes progress until `ready`, which must not call into Rankwise but through its argument, has an answer.
    #[inline]
    pub fn wait_until<R>(&self, mut ready: impl FnMut(&Poll) -> Option<R>) -> R {
        self.process.device.wait(|engine| ready(&Poll(engine)))
    }

    /// As [`wait_until`](Self::wait_until), for a step within a call: if `ready` answers at once, no progress is made.
    #[inline]
    pub fn lock_when<R>(&self, mut ready: impl FnMut(&Poll) -> Option<R>) -> R {
        let mut ready = |engine: &mut Engine| ready(&Poll(engine));
        self.process.device.with(&mut ready).unwrap_or_else(|| self.process.device.wait(ready))
    }

    /// Advances the operations in flight, for a blocking call that has ended without waiting.
    #[inline]
    pub fn advance_others(&self) {
        self.process.device.advance_others();
    }

    /// Makes progress for a call that is about to look at each of this many `requests`, for a time in proportion to that.
    #[inline]
    pub fn advance_before_scan(&self, requests: usize) {
        self.process.device.advance_before_scan(requests);
    }

    /// Makes progress once, and then asks `ready`, on the terms of [`wait_until`](Self::wait_until).
    #[inline]
    pub fn test<R>(&self, ready: impl FnOnce(&Poll) -> Option<R>) -> Option<R> {
        self.process.device.test(|engine| ready(&Poll(engine)))
    }

    /// Whether `MPIR_CVAR_ASYNC_PROGRESS` is set, so that a user's operation may run beside the program's threads.
    pub fn has_progress_thread(&self) -> bool {
        progress::is_always()
    }

    /// Does what `MPIR_CVAR_ASYNC_PROGRESS` does, under [`Threads::Many`].
    pub fn progress_in_background(&self) -> Result<()> {
        progress::always(&self.process.device)
    }

    /// What the transports have carried so far.
    pub fn traffic(&self) -> rankwise_device::Traffic {
        self.process.device.with(|engine| engine.traffic())
    }

    /// Whether [`finalize`](Self::finalize) has been called. No communication may start after that.
    #[inline]
    pub fn is_finalized(&self) -> bool {
        self.process.is_finalized()
    }

    /// Delivers all that was sent, waits for the other ranks, leaves the job and writes the statistics.
    pub fn finalize(&self) -> Result<()> {
        ensure!(!self.is_finalized(), Other, "MPI has been finalized before");
        let device = &self.process.device;
        progress::finish(device);
        let left = device.finalize();
        self.process.finalized.store(true, Release);
        left.map_err(|error| Error::from_device(&error))?;
        let rank = self.world.rank();
        self.stats
            .iter()
            .try_for_each(|folder| stats::write(folder, rank, &device.with(|engine| stats::collect(rank, engine))))
    }
}
