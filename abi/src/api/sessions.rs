//! Sessions and their process sets.

use std::cell::Cell;
use std::ffi::c_int;
use std::sync::Arc;

use rankwise_core::{self as core, ErrhandlerSlot, ProcessSets};

use super::errors::{get_handler, raise_for_program, set_handler};
use crate::error::{Result, ensure, error};
use crate::handle::Handle;
use crate::objects::{Errhandler, ErrorTarget, Group, Info, Session, check_hints};
use crate::pointer::ArrayOut;
use crate::{Abi, lifecycle};

type Open<A> = Handle<A, Session>;

pub fn session_init<A: Abi>(info: Handle<A, Info>, handler: Handle<A, Errhandler>, session: &Cell<Open<A>>) -> Result {
    lifecycle::define_error_handlers::<A>();
    // MPICH takes a null handler for the default one.
    let handler = if handler.is_null() { core::Errhandler::FATAL } else { handler.handler()? };
    let open = || -> Result {
        check_hints(info)?;
        let (reservation, errhandler) = (Handle::reserve()?, ErrhandlerSlot::new(Some(handler)));
        let process_sets = lifecycle::open_session::<A>()?;
        session.set(reservation.fill(Session { process_sets, errhandler, buffer: Arc::default() }));
        Ok(())
    };
    open().map_err(|error| error.raised_on(Some(ErrorTarget::of_session_handler::<A>(handler))))
}

pub fn session_finalize<A: Abi>(session: &Cell<Open<A>>) -> Result {
    // SAFETY: no reference to the session is kept.
    unsafe { Handle::take(session) }?.buffer.detach();
    lifecycle::close_session();
    Errhandler::destroy_unreferenced();
    Ok(())
}

pub fn session_get_info<A: Abi>(session: Open<A>, info: &Cell<Handle<A, Info>>) -> Result {
    session.get()?;
    let levels = [(A::THREAD_SINGLE, "SINGLE"), (A::THREAD_FUNNELED, "FUNNELED"), (A::THREAD_SERIALIZED, "SERIALIZED")];
    let level = levels.iter().find(|(level, _)| *level == lifecycle::thread_level_of_sessions::<A>());
    let used = Info::default();
    used.set("thread_level", format!("MPI_THREAD_{}", level.map_or("MULTIPLE", |(_, name)| name)));
    used.set("mpi_memory_alloc_kinds", "mpi,system");
    super::info::publish(used, info)
}

pub fn session_get_num_psets<A: Abi>(session: Open<A>, count: &Cell<c_int>) -> Result {
    session.get().map(|_| count.set(ProcessSets::NAMES.len() as c_int))
}

pub fn session_get_nth_pset<A: Abi>(session: Open<A>, n: c_int, len: &Cell<c_int>, name: ArrayOut<u8>) -> Result {
    session.get()?;
    let (count, room) = (ProcessSets::NAMES.len(), len.get());
    ensure!(room >= 0, Arg, "pset_len is {room}; it must not be negative");
    let found = usize::try_from(n).ok().and_then(|n| ProcessSets::NAMES.get(n));
    name.write_measured(
        len,
        found.ok_or_else(|| error!(Arg, "n is {n}, but there are {count} process sets"))?.as_bytes(),
    )
}

pub fn session_get_pset_info<A: Abi>(session: Open<A>, name: &[u8], info: &Cell<Handle<A, Info>>) -> Result {
    let (group, facts) = (session.get()?.process_sets.group(name, session.bits())?, Info::default());
    facts.set("mpi_size", group.size().to_string());
    super::info::publish(facts, info)
}

pub fn group_from_session_pset<A: Abi>(session: Open<A>, name: &[u8], group: &Cell<Handle<A, Group>>) -> Result {
    super::groups::publish(session.get()?.process_sets.group(name, session.bits())?, group)
}

pub fn session_set_errhandler<A: Abi>(session: Open<A>, handler: Handle<A, Errhandler>) -> Result {
    set_handler(&session.get()?.errhandler, handler)
}

pub fn session_get_errhandler<A: Abi>(session: Open<A>, handler: &Cell<Handle<A, Errhandler>>) -> Result {
    get_handler(&session.get()?.errhandler, handler)
}

pub fn session_call_errhandler<A: Abi>(session: Open<A>, code: c_int) -> Result {
    session.get().and_then(|_| raise_for_program::<A>(code))
}
