//! The connection to the launcher, and what happens as the process exits. Both belong to the process, which may have
//! several instances one after the other.

use std::ffi::{c_int, c_void};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard, PoisonError};

use rankwise_device::{Launcher, SpawnedJob};

use crate::ensure;
use crate::error::{Error, Result};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    /// It knows its rank, and has no instance.
    Connected,
    Running,
    Left,
}

type Finalize = fn() -> Result<()>;

static JOB: Mutex<Option<(Launcher, Stage)>> = Mutex::new(None);
/// What finalizes the process if it exits with success.
static AT_EXIT: Mutex<Option<Finalize>> = Mutex::new(None);
/// Whether the process is exiting, and has yet to wait for the jobs that it has spawned.
static IS_POSTPONED: AtomicBool = AtomicBool::new(false);

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The launcher, which this process joins unless it has. It waits for no other rank.
pub(crate) fn connect() -> Result<Launcher> {
    let mut job = lock(&JOB);
    let launcher = match &*job {
        None => Launcher::connect(),
        Some((launcher, Stage::Left)) => launcher.rejoin().map(|()| launcher.clone()),
        Some((launcher, _)) => return Ok(launcher.clone()),
    };
    Ok(job.insert((launcher.map_err(|error| Error::from_device(&error))?, Stage::Connected)).0.clone())
}

/// The launcher, for the one instance that the process may have at a time.
pub(crate) fn begin_instance() -> Result<Launcher> {
    let launcher = connect()?;
    let mut job = lock(&JOB);
    let (_, stage) = job.as_mut().expect("it has connected");
    ensure!(*stage != Stage::Running, Other, "MPI has been initialized before; a process can do that only once");
    *stage = Stage::Running;
    Ok(launcher)
}

/// Records that the process has left its job, so that [`abort`] ends only this process.
pub(crate) fn mark_left() {
    lock(&JOB).iter_mut().for_each(|(_, stage)| *stage = Stage::Left);
    if IS_POSTPONED.swap(false, Relaxed) {
        handle_exit();
    }
}

/// Leaves the job, if the process has connected and has no instance.
pub fn leave_without_instance() -> Result<()> {
    let mut job = lock(&JOB);
    let Some((launcher, stage @ Stage::Connected)) = &mut *job else { return Ok(()) };
    *stage = Stage::Left;
    launcher.leave().map_err(|error| Error::from_device(&error))
}

/// Ends the whole job with `status`, or just this process if it is in none. `message` is shown with the rank and host.
pub fn abort(status: i32, message: Option<&str>) -> ! {
    crate::profile::save();
    let job = lock(&JOB).clone();
    match job {
        Some((launcher, Stage::Connected | Stage::Running)) => launcher.abort(status, message),
        _ => Launcher::abort_outside_job(status, message),
    }
}

/// Has `finalize` run if the process exits with success. It waits for all ranks, and after a failure they may be waiting for
/// this one.
pub fn finalize_at_exit(finalize: Finalize) {
    *lock(&AT_EXIT) = Some(finalize);
    handle_exit();
}

/// Has a process that exits with success first finalize, if that was asked for, and then wait for the jobs that it has spawned.
pub(crate) fn handle_exit() {
    extern "C" fn at_exit(status: c_int, process: *mut c_void) {
        // A forked child inherits the handler, but no part in the job.
        if status != 0 || process.addr() != std::process::id() as usize {
            return;
        }
        IS_REGISTERED.store(false, Relaxed);
        let finalize = lock(&AT_EXIT).take();
        let status = match finalize.map_or(Ok(()), |finalize| finalize()) {
            // A handler of the program's, which has yet to run, may finalize. That registers this one again.
            Ok(()) if matches!(*lock(&JOB), Some((_, Stage::Running))) => {
                IS_POSTPONED.store(true, Relaxed);
                0
            }
            Ok(()) => SpawnedJob::wait_for_all(),
            Err(error) => {
                eprintln!("rankwise: {error}");
                1
            }
        };
        if status != 0 {
            // SAFETY: it ends the process, which is exiting and so must not call `exit` again.
            unsafe {
                libc::fflush(std::ptr::null_mut());
                libc::_exit(status.into());
            }
        }
    }
    static IS_REGISTERED: AtomicBool = AtomicBool::new(false);
    if !IS_REGISTERED.swap(true, Relaxed) {
        // If this fails, the launcher reports a rank that has not finalized.
        register(at_exit, std::ptr::without_provenance_mut(std::process::id() as usize));
    }
}

type Handler = extern "C" fn(c_int, *mut c_void);

#[cfg(target_env = "gnu")]
fn register(handler: Handler, argument: *mut c_void) {
    unsafe extern "C" {
        fn on_exit(handler: Handler, argument: *mut c_void) -> c_int;
    }
    // SAFETY: the handler has this type, and does not follow its argument.
    unsafe { on_exit(handler, argument) };
}

/// Other C libraries do not tell a handler the exit status, so it counts as success.
#[cfg(not(target_env = "gnu"))]
fn register(handler: Handler, argument: *mut c_void) {
    static REGISTERED: std::sync::OnceLock<(Handler, usize)> = std::sync::OnceLock::new();
    extern "C" fn call() {
        REGISTERED.get().inspect(|&&(handler, argument)| handler(0, std::ptr::without_provenance_mut(argument)));
    }
    REGISTERED.get_or_init(|| (handler, argument.addr()));
    // SAFETY: `call` takes nothing, and may run at any time.
    unsafe { libc::atexit(call) };
}
