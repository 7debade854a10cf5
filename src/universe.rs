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
    // SAFETY: `Threads::Many` asks for nothing.
    let world = unsafe { core::World::init(core::Threads::Many) }?;
    Ok(Universe { world: Communicator::new(WORLD.get_or_init(|| world).comm_world.clone()) })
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

/// Finalizing waits for all ranks, and they may be waiting for one that has given up. Only its exit status tells.
#[cfg(target_env = "gnu")]
fn leave_at_exit() {
    use std::ffi::{c_int, c_void};

    unsafe extern "C" {
        fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
    }

    extern "C" fn at_exit(status: c_int, process: *mut c_void) {
        // A forked child inherits the handler, but no part in the job.
        if status == 0
            && process.addr() == std::process::id() as usize
            && let Err(error) = leave()
        {
            eprintln!("rankwise: {error}");
            // SAFETY: it ends the process, which is exiting and so must not call `exit` again.
            unsafe { libc::_exit(1) };
        }
    }

    // SAFETY: the handler has this type, and does not follow its argument. If this fails, the launcher reports the rank.
    unsafe { on_exit(at_exit, std::ptr::without_provenance_mut(std::process::id() as usize)) };
}

/// Other C libraries do not tell a handler the exit status.
#[cfg(not(target_env = "gnu"))]
fn leave_at_exit() {
    leave().unwrap_or_else(|error| core::abort(1, Some(&error.to_string())));
}

impl Drop for Universe {
    fn drop(&mut self) {
        if thread::panicking() {
            core::abort(PANICKED, Some("this rank panicked, which ends the job"));
        }
        leave_at_exit();
    }
}

impl fmt::Debug for Universe {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Universe").finish_non_exhaustive()
    }
}
