//! Starting and stopping the library, and with it the predefined objects.

use std::ffi::c_int;
use std::sync::OnceLock;
use std::thread::{self, ThreadId};

use rankwise::raw::{self, Runtime, Threads};

use crate::error::{Result, ensure, error};
use crate::handle::{Handle, Object};
use crate::objects::{Comm, Datatype, Errhandler, Group, Message, Op, Request};
use crate::{Abi, table};

/// What `MPI_Init` left behind.
pub(crate) struct Started {
    pub(crate) runtime: &'static Runtime,
    pub(crate) thread_level: c_int,
    pub(crate) main_thread: ThreadId,
}

static STARTED: OnceLock<Started> = OnceLock::new();

/// It stays after `MPI_Finalize`.
#[inline]
pub(crate) fn started() -> Option<&'static Started> {
    STARTED.get()
}

#[inline]
pub(crate) fn running() -> Result<&'static Started> {
    let started = started().ok_or_else(|| error!(Other, "MPI_Init has not been called; call it first"))?;
    ensure!(!started.runtime.is_finalized(), Other, "MPI_Finalize has already been called; call it last");
    Ok(started)
}

pub(crate) fn start<A: Abi>(thread_level: c_int) -> Result {
    let is_shared = thread_level == A::THREAD_MULTIPLE;
    // SAFETY: below `MPI_THREAD_MULTIPLE`, the program lets one thread into the library at a time.
    let runtime = unsafe { raw::init(if is_shared { Threads::Many } else { Threads::One }) }?;
    // The program's operations run on the progress thread, and may call the library.
    if is_shared || runtime.has_progress_thread() {
        table::share();
    }
    // SAFETY: `init` succeeds once, and no call that takes a handle may be made before this one returns.
    unsafe {
        Handle::<A, _>::define(Errhandler::predefined::<A>());
        Handle::<A, _>::define(Datatype::predefined::<A>());
        Handle::<A, _>::define(Op::predefined::<A>());
        Handle::<A, _>::define(Group::predefined::<A>());
        Handle::<A, _>::define(Comm::predefined::<A>(runtime));
    }
    STARTED.get_or_init(|| Started { runtime, thread_level, main_thread: thread::current().id() });
    Ok(())
}

pub(crate) fn stop<A: Abi>() -> Result {
    let runtime = running()?.runtime;
    // Libraries shut down from the callbacks of these attributes, and may still communicate.
    for comm in [A::COMM_SELF, A::COMM_WORLD].map(Handle::<A, Comm>::from_bits) {
        comm.get()?.attributes.clear(comm)?;
    }
    let result = runtime.finalize();
    Comm::table().close();
    Datatype::table().close();
    Group::table().close();
    Message::table().close();
    Op::table().close();
    Request::table().close();
    Ok(result?)
}
