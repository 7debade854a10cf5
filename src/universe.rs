//! Joining the job, and leaving it.

use std::fmt;
use std::mem::ManuallyDrop;

use crate::{Communicator, Result, pending, raw};

/// The status with which Rust ends a process that panics.
const PANICKED: i32 = 101;

/// Joins the job. A process that no launcher started is a job of one rank.
///
/// It is an error to call this twice, or under a launcher that Rankwise cannot talk to. Any later failure, such as a bad
/// setting, ends the whole job with one message, since the other ranks are waiting for this one.
///
/// ```
/// let mut universe = rankwise::init()?;
/// println!("I am rank {}", universe.world().rank());
/// assert!(rankwise::init().is_err());
/// # Ok::<(), rankwise::Error>(())
/// ```
pub fn init() -> Result<Universe> {
    // SAFETY: `Threads::Many` asks for nothing.
    Ok(Universe { runtime: unsafe { raw::init(raw::Threads::Many) }? })
}

/// This process's part in its job, from [`init`].
///
/// Dropping it [finalizes](Self::finalize), which waits for all other ranks. So a rank that must give up while others may
/// be waiting for it calls [`Communicator::abort`]. Dropping it during a panic aborts the job.
///
/// Nothing can communicate once it is gone:
///
/// ```compile_fail,E0505
/// fn late(mut universe: rankwise::Universe) -> rankwise::Result<()> {
///     let mut world = universe.world();
///     universe.finalize()?;
///     world.barrier()
/// }
/// ```
pub struct Universe {
    runtime: &'static raw::Runtime,
}

impl Universe {
    /// The communicator of all ranks. It borrows the universe exclusively, so there is never a second handle to it.
    ///
    /// ```
    /// let mut universe = rankwise::init()?;
    /// let mut world = universe.world();
    /// world.barrier()?;
    /// # Ok::<(), rankwise::Error>(())
    /// ```
    pub fn world(&mut self) -> Communicator<'_> {
        Communicator::new(self.runtime.world().clone())
    }

    /// Completes the operations that were dropped in flight, waits for all ranks to get here, and leaves the job.
    ///
    /// ```
    /// rankwise::init()?.finalize()?;
    /// # Ok::<(), rankwise::Error>(())
    /// ```
    pub fn finalize(self) -> Result<()> {
        ManuallyDrop::new(self).leave()
    }

    fn leave(&self) -> Result<()> {
        pending::finish_orphans();
        self.runtime.finalize()
    }
}

impl Drop for Universe {
    fn drop(&mut self) {
        if std::thread::panicking() {
            raw::abort(PANICKED, Some("this rank panicked, which ends the job"));
        }
        if let Err(error) = self.leave() {
            raw::abort(1, Some(&error.to_string()));
        }
    }
}

impl fmt::Debug for Universe {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Universe").finish_non_exhaustive()
    }
}
