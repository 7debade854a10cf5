//! The connection to the launcher. It belongs to the process, since any code may abort the job.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, PoisonError};

use rankwise_device::Launcher;

use crate::ensure;
use crate::error::{Error, Result};

/// The launcher, between [`mark_joined`] and [`mark_left`].
static LAUNCHER: Mutex<Option<Launcher>> = Mutex::new(None);

/// Connects to the launcher. PMI lets a process do so once.
pub(crate) fn connect() -> Result<Launcher> {
    static WAS_CALLED: AtomicBool = AtomicBool::new(false);
    ensure!(!WAS_CALLED.swap(true, Relaxed), Other, "MPI has been initialized before; a process can do that only once");
    Launcher::connect().map_err(|error| Error::from_device(&error))
}

/// Records that start-up has ended, so that [`abort`] ends the whole job.
pub(crate) fn mark_joined(launcher: Launcher) {
    *LAUNCHER.lock().unwrap_or_else(PoisonError::into_inner) = Some(launcher);
}

/// Records that the process has left its job, so that [`abort`] ends only this process.
pub(crate) fn mark_left() {
    LAUNCHER.lock().unwrap_or_else(PoisonError::into_inner).take();
}

/// Ends the whole job with `status`, or just this process if it is in none. `message` is shown with the rank and host.
pub fn abort(status: i32, message: Option<&str>) -> ! {
    let launcher = LAUNCHER.lock().unwrap_or_else(PoisonError::into_inner).clone();
    match launcher {
        Some(launcher) => launcher.abort(status, message),
        None => Launcher::abort_outside_job(status, message),
    }
}
