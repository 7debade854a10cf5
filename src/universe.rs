//! Joining the job, and leaving it.

use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::{fmt, mem, thread};

use rankwise_core as core;
use rankwise_core::ensure;

use crate::{Communicator, Result};

/// The status with which Rust ends a process that panics.
const PANICKED: i32 = 101;

/// What [`init`] has made. It is not in the [`Universe`], since an exit handler may finalize after that has been dropped.
static WORLD: OnceLock<core::World> = OnceLock::new();

/// The instance, for code that has a communicator or a request, and so runs after [`init`].
#[inline(always)]
pub(crate) fn instance() -> &'static core::Instance {
    &WORLD.get().expect("`init` has returned").instance
}

/// Set when finalizing begins.
static LEFT: AtomicBool = AtomicBool::new(false);

#[inline(always)]
pub(crate) fn has_left() -> bool {
    LEFT.load(Acquire)
}

#[inline(always)]
pub(crate) fn require_job() -> Result<()> {
    ensure!(!has_left(), Other, "this rank has left its job; finalize the universe after all communication");
    Ok(())
}

/// Joins the job. A process that no launcher started is a job of one rank.
///
/// It is an error to call this twice, or under a launcher that Rankwise cannot talk to. Any later failure, such as a bad
/// setting, ends the whole job with one message, since the other ranks are waiting for this one.
///
/// ```
/// let mut universe = rankwise::init()?;
/// println!("I am rank {}", universe.world().rank());
/// assert!(rankwise::init().is_err());
/// universe.finalize()?;
/// # Ok::<(), rankwise::Error>(())
/// ```
pub fn init() -> Result<Universe> {
    ensure!(WORLD.get().is_none(), Other, "MPI has been initialized before; a process can do that only once");
    crate::profile::name_calls();
    // SAFETY: `Threads::Many` asks for nothing.
    let world = core::World::new(unsafe { core::Instance::start(core::Threads::Many, core::Attendance::All) }?)?;
    Ok(Universe { world: Communicator::new(WORLD.get_or_init(|| world).comm_world.clone()) })
}

pub(crate) fn is_world(comm: &core::Comm) -> bool {
    WORLD.get().is_some_and(|world| std::ptr::eq(&*world.comm_world, comm))
}

/// This process's part in its job, from [`init`].
///
/// If it is dropped and not [finalized](Self::finalize), the way in which the process exits decides. With success, it
/// finalizes then. With an error, as when `main` returns one through `?`, it waits for nobody, and the launcher ends the
/// job. Dropping it during a panic aborts the job at once.
pub struct Universe {
    world: Communicator,
}

impl Universe {
    /// The communicator of all ranks. There is never a second handle to it; a task can own a [`dup`](Communicator::dup).
    ///
    /// ```
    /// let mut universe = rankwise::init()?;
    /// universe.world().barrier()?;
    /// universe.finalize()?;
    /// # Ok::<(), rankwise::Error>(())
    /// ```
    pub fn world(&mut self) -> &mut Communicator {
        &mut self.world
    }

    /// From now on, operations advance while the program computes or sleeps, as with `MPIR_CVAR_ASYNC_PROGRESS=1`.
    ///
    /// A thread does that, and sleeps when there is nothing to do. Short blocking calls become slower.
    ///
    /// ```
    /// let mut universe = rankwise::init()?;
    /// universe.progress_in_background()?;
    /// let sum = universe.world().iallreduce_in_place(vec![1.0; 1 << 20], rankwise::op::Sum)?;
    /// // Compute something else here.
    /// sum.wait()?;
    /// universe.finalize()?;
    /// # Ok::<(), rankwise::Error>(())
    /// ```
    pub fn progress_in_background(&self) -> Result<()> {
        instance().enable_async_progress()
    }

    /// Completes the operations that were dropped in flight, waits for all ranks to get here, and leaves the job.
    ///
    /// Calls that other threads are blocked in return errors, as do later calls and operations that are still unfinished.
    ///
    /// ```
    /// let mut universe = rankwise::init()?;
    /// let mut other = universe.world().dup()?;
    /// universe.finalize()?;
    /// assert!(other.barrier().is_err());
    /// # Ok::<(), rankwise::Error>(())
    /// ```
    pub fn finalize(self) -> Result<()> {
        mem::forget(self);
        leave()
    }
}

fn leave() -> Result<()> {
    LEFT.store(true, Release);
    instance().finalize()
}

impl Drop for Universe {
    fn drop(&mut self) {
        if thread::panicking() {
            core::abort(PANICKED, Some("this rank panicked, which ends the job"));
        }
        core::finalize_at_exit(leave);
    }
}

impl fmt::Debug for Universe {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Universe").finish_non_exhaustive()
    }
}
