//! Starting and stopping the library, and with it the predefined objects.

use std::collections::BTreeSet;
use std::ffi::c_int;
use std::sync::{Mutex, OnceLock};
use std::thread::{self, ThreadId};

use rankwise_core::{self as core, Instance, Threads, World};

use crate::error::{Result, ensure, error};
use crate::handle::{Handle, Object};
use crate::objects::{Comm, Datatype, Errhandler, File, Group, Message, Op, Request, Win};
use crate::{Abi, lock, table};

/// What `MPI_Init` has made.
pub(crate) struct Started {
    pub(crate) world: World,
    pub(crate) thread_level: c_int,
    pub(crate) main_thread: ThreadId,
}

static STARTED: OnceLock<Started> = OnceLock::new();

/// The handles of the predefined datatypes on which the program has set attributes.
static TYPES_WITH_ATTRIBUTES: Mutex<BTreeSet<usize>> = Mutex::new(BTreeSet::new());

/// It stays after `MPI_Finalize`.
#[inline]
pub(crate) fn started() -> Option<&'static Started> {
    STARTED.get()
}

#[inline]
pub(crate) fn running() -> Result<&'static Started> {
    let started = started().ok_or_else(|| error!(Other, "MPI_Init has not been called; call it first"))?;
    ensure!(!started.world.instance.is_finalized(), Other, "MPI_Finalize has already been called; call it last");
    Ok(started)
}

/// The instance, between `MPI_Init` and `MPI_Finalize`.
#[inline]
pub(crate) fn instance() -> Result<&'static Instance> {
    running().map(|started| &started.world.instance)
}

pub(crate) fn start<A: Abi>(thread_level: c_int) -> Result {
    let is_shared = thread_level == A::THREAD_MULTIPLE || crate::api::tools::has_threads();
    // SAFETY: below `MPI_THREAD_MULTIPLE`, the program lets one thread into the library at a time.
    let world = unsafe { World::init(if is_shared { Threads::Many } else { Threads::One }) }?;
    if world.instance.is_threaded() {
        table::share();
    }
    // SAFETY: `init` succeeds once, and no call that takes a handle may be made before this one returns.
    unsafe {
        Handle::<A, _>::define(Errhandler::predefined::<A>());
        Handle::<A, _>::define(Datatype::predefined::<A>());
        Handle::<A, _>::define(Op::predefined::<A>());
        Handle::<A, _>::define(Group::predefined::<A>());
        Handle::<A, _>::define(Comm::predefined::<A>(&world));
    }
    A::initialize_variables();
    STARTED.get_or_init(|| Started { world, thread_level, main_thread: thread::current().id() });
    Ok(())
}

/// The program cannot free a predefined datatype, so `MPI_Finalize` calls its delete callbacks, as MPICH's does.
pub(crate) fn delete_attributes_at_finalize<A: Abi>(datatype: Handle<A, Datatype>) {
    lock(&TYPES_WITH_ATTRIBUTES).insert(datatype.bits());
}

pub(crate) fn stop<A: Abi>() -> Result {
    let instance = instance()?;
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
    File::wait_for_all();
    crate::unchecked::report();
    let result = instance.finalize();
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
