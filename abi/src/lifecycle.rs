//! Starting and stopping the library, for `MPI_Init` and for sessions.
//!
//! The library is *open*, with its predefined objects, from `MPI_Init` or the first session on. Its instance starts with
//! `MPI_Init`, or else when a session first needs one. `MPI_Finalize` ends both, unless a session is open. Otherwise they
//! last until the process exits, since ranks need not agree on which session is the last.

use std::collections::BTreeSet;
use std::ffi::c_int;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr};
use std::sync::{Arc, Mutex, Once, OnceLock};
use std::thread::{self, ThreadId};

use rankwise_core::{self as core, AttachedBuffer, Attendance, Instance, ProcessSets, Threads, World};

use crate::error::{Result, ensure, error};
use crate::handle::{Handle, Object};
use crate::objects::{Comm, Datatype, Errhandler, File, Group, Message, Op, Request, Win};
use crate::{Abi, lock, table};

/// An instance, and what comes with it. It is never freed, since calls on other threads may still look at it.
pub(crate) struct Started {
    pub(crate) instance: Instance,
    /// A session's instance has none if some ranks have exited.
    world: core::Result<World>,
    /// The buffer of `MPI_Buffer_attach`.
    pub(crate) buffer: Arc<AttachedBuffer>,
}

/// What `MPI_Init` was told.
pub(crate) struct Initialized {
    pub(crate) thread_level: c_int,
    pub(crate) main_thread: ThreadId,
}

static STARTED: AtomicPtr<Started> = AtomicPtr::new(std::ptr::null_mut());
static INITIALIZED: OnceLock<Initialized> = OnceLock::new();
static IS_FINALIZED: AtomicBool = AtomicBool::new(false);
static IS_OPEN: AtomicBool = AtomicBool::new(false);
/// How many sessions are open. The library opens, starts and stops under this lock.
static SESSIONS: Mutex<usize> = Mutex::new(0);

/// The handles of the predefined datatypes on which the program has set attributes.
static TYPES_WITH_ATTRIBUTES: Mutex<BTreeSet<usize>> = Mutex::new(BTreeSet::new());

/// The latest, which may have been finalized.
#[inline]
pub(crate) fn started() -> Option<&'static Started> {
    // SAFETY: the pointer is null or leaked.
    unsafe { STARTED.load(Acquire).as_ref() }
}

/// It stays after `MPI_Finalize`.
pub(crate) fn initialized() -> Option<&'static Initialized> {
    INITIALIZED.get()
}

pub(crate) fn is_finalized() -> bool {
    IS_FINALIZED.load(Acquire)
}

/// Fails unless the library is open.
pub(crate) fn require_open() -> Result {
    if IS_OPEN.load(Acquire) { Ok(()) } else { world_model().map(drop) }
}

/// Fails except between `MPI_Init` and `MPI_Finalize`.
pub(crate) fn world_model() -> Result<&'static Initialized> {
    ensure!(!is_finalized(), Other, "MPI_Finalize has already been called; call it last");
    initialized().ok_or_else(|| error!(Other, "MPI_Init has not been called; call it first"))
}

#[inline]
fn live() -> Option<&'static Started> {
    started().filter(|started| !started.instance.is_finalized())
}

/// The instance, which is started if only sessions have opened the library so far.
#[inline]
pub(crate) fn running() -> Result<&'static Started> {
    #[cold]
    fn start_for_session() -> Result<&'static Started> {
        require_open()?;
        let _sessions = lock(&SESSIONS);
        // SAFETY: `Threads::Many` asks for nothing.
        live().map_or_else(|| unsafe { start(Threads::Many, Attendance::Optional) }, Ok)
    }
    live().map_or_else(start_for_session, Ok)
}

#[inline]
pub(crate) fn instance() -> Result<&'static Instance> {
    running().map(|started| &started.instance)
}

/// # Safety
/// As for [`Instance::start`].
unsafe fn start(threads: Threads, attendance: Attendance) -> Result<&'static Started> {
    // SAFETY: with `Threads::One`, the caller lets one thread into the library at a time.
    let instance = unsafe { Instance::start(threads, attendance) }?;
    if instance.is_threaded() {
        table::share();
    }
    let started =
        Box::leak(Box::new(Started { world: World::new(instance.clone()), instance, buffer: Arc::default() }));
    STARTED.store(started, Release);
    Ok(started)
}

/// The predefined error handlers are valid at all times, as a session needs one before it exists.
pub(crate) fn define_error_handlers<A: Abi>() {
    static DEFINE: Once = Once::new();
    // SAFETY: every call that can reach these handles comes here first, or needs the library to be open.
    DEFINE.call_once(|| unsafe { Handle::<A, _>::define(Errhandler::predefined::<A>()) });
}

/// The caller holds the lock of [`SESSIONS`].
fn open<A: Abi>() {
    if !IS_OPEN.load(Acquire) {
        define_error_handlers::<A>();
        // SAFETY: no call that takes such a handle may be made while the library is closed.
        unsafe {
            Handle::<A, _>::define(Datatype::predefined::<A>());
            Handle::<A, _>::define(Op::predefined::<A>());
            Handle::<A, _>::define(Group::predefined::<A>());
        }
        A::initialize_variables();
        IS_OPEN.store(true, Release);
    }
}

/// `MPI_Init_thread`.
pub(crate) fn initialize<A: Abi>(thread_level: c_int) -> Result {
    let sessions = lock(&SESSIONS);
    ensure!(initialized().is_none(), Other, "MPI has been initialized before; a process can do that only once");
    let is_shared = thread_level == A::THREAD_MULTIPLE || *sessions > 0 || crate::api::tools::has_threads();
    let threads = if is_shared { Threads::Many } else { Threads::One };
    // SAFETY: below `MPI_THREAD_MULTIPLE`, the program lets one thread into the library at a time.
    let started = live().map_or_else(|| unsafe { start(threads, Attendance::All) }, Ok)?;
    let world = started.world.as_ref().map_err(core::Error::clone)?;
    open::<A>();
    // SAFETY: this succeeds once, and the program may not use these handles before it returns.
    unsafe { Handle::<A, _>::define(Comm::predefined::<A>(world)) };
    world.take_parent().map(Handle::<A, Comm>::set_parent).transpose()?;
    INITIALIZED.get_or_init(|| Initialized { thread_level, main_thread: thread::current().id() });
    Ok(())
}

/// The thread level that a session gets, which is less than `MPI_THREAD_MULTIPLE` only after an `MPI_Init` for less.
pub(crate) fn thread_level_of_sessions<A: Abi>() -> c_int {
    let is_limited = live().is_some_and(|started| !started.instance.is_threaded());
    initialized().filter(|_| is_limited).map_or(A::THREAD_MULTIPLE, |initialized| initialized.thread_level)
}

pub(crate) fn open_session<A: Abi>() -> Result<ProcessSets> {
    let mut sessions = lock(&SESSIONS);
    let process_sets = ProcessSets::of_job()?;
    if live().is_none() {
        table::share();
    }
    open::<A>();
    *sessions += 1;
    Ok(process_sets)
}

pub(crate) fn close_session() {
    live().inspect(|started| started.instance.flush());
    let mut sessions = lock(&SESSIONS);
    *sessions -= 1;
    if *sessions == 0 && world_model().is_err() {
        core::finalize_at_exit(finalize_at_exit);
    }
}

/// A process that exits while it still uses MPI must not wait for the others. Its launcher reports it.
fn finalize_at_exit() -> core::Result<()> {
    if *lock(&SESSIONS) > 0 || world_model().is_ok() { Ok(()) } else { leave_job() }
}

fn leave_job() -> core::Result<()> {
    File::wait_for_all();
    crate::unchecked::report();
    let left = live().map_or_else(core::leave_without_instance, |started| started.instance.finalize());
    core::withdraw_names();
    left
}

/// The program cannot free a predefined datatype, so `MPI_Finalize` calls its delete callbacks, as MPICH's does.
pub(crate) fn delete_attributes_at_finalize<A: Abi>(datatype: Handle<A, Datatype>) {
    lock(&TYPES_WITH_ATTRIBUTES).insert(datatype.bits());
}

/// `MPI_Finalize`.
pub(crate) fn finalize<A: Abi>() -> Result {
    world_model()?;
    // Libraries shut down from the callbacks of these attributes, and may still communicate.
    let comms = [A::COMM_SELF, A::COMM_WORLD].map(Handle::<A, Comm>::from_bits);
    for comm in comms {
        comm.get()?.attributes.clear(comm.bits())?;
    }
    // A callback may set further attributes, so the lock is not held while it runs.
    let next_type = || lock(&TYPES_WITH_ATTRIBUTES).pop_first().map(Handle::<A, Datatype>::from_bits);
    while let Some(datatype) = next_type() {
        datatype.get()?.attributes.clear(datatype.bits())?;
    }
    let sessions = lock(&SESSIONS);
    if *sessions > 0 {
        instance()?.flush();
        IS_FINALIZED.store(true, Release);
        Comm::table().close_predefined();
        return Ok(());
    }
    let result = leave_job();
    IS_FINALIZED.store(true, Release);
    IS_OPEN.store(false, Release);
    drop(sessions);
    for comm in comms {
        comm.get()?.errhandler.set(None);
    }
    File::default_handler().set(None);
    core::Errhandler::destroy_unreferenced();
    Comm::table().close();
    Datatype::table().close();
    File::table().close();
    Group::table().close();
    Message::table().close();
    Op::table().close();
    Request::table().close();
    Win::table().close();
    Ok(result?)
}
