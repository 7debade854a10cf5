//! Performance variables. Each is one `MPI_UNSIGNED_LONG_LONG`.
//!
//! The length of a queue can only be read. Through a handle, a counter starts at 0, and grows while the handle is started.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ffi::c_int;

use rankwise_core::{Subject, Variable};

use super::{Out, Tools, at, describe, find, store, with};
use crate::error::{Result, ensure, error};
use crate::handle::Handle;
use crate::objects::Datatype;
use crate::pointer::{Address, ArrayOut};
use crate::{Abi, lifecycle};

/// The readers of each session, by their handles.
pub(super) type Sessions = BTreeMap<usize, BTreeMap<usize, Reader>>;

/// What a handle leads to.
pub(super) struct Reader {
    variable: Variable,
    /// Its value when it was last started, stopped or written.
    base: u64,
    /// The variable's value then, if it is started.
    since: Option<u64>,
}

impl Reader {
    fn is_counter(&self) -> bool {
        self.variable.subject != Subject::Queue
    }

    fn now(&self) -> u64 {
        lifecycle::started().map_or(0, |started| self.variable.read(&started.instance))
    }

    /// Returns its value, replaces that if there is a `new` one, and leaves it started or stopped.
    fn update(&mut self, new: Option<u64>, is_started: bool) -> u64 {
        let now = self.now();
        let value = self.base.wrapping_add(self.since.map_or(0, |since| now.wrapping_sub(since)));
        (self.base, self.since) = (new.unwrap_or(value), is_started.then_some(now));
        value
    }

    fn exchange(&mut self, new: u64) -> Result<u64> {
        ensure!(self.is_counter(), ToolNoWrite, "{} can only be read", self.variable.name);
        Ok(self.update(Some(new), self.since.is_some()))
    }
}

impl Tools {
    pub(super) fn discover_variables(&mut self) -> &[Variable] {
        Variable::discover(&mut self.variables, lifecycle::started().map(|started| &started.instance));
        &self.variables
    }

    fn session(&mut self, session: usize) -> Result<&mut BTreeMap<usize, Reader>> {
        self.sessions.get_mut(&session).ok_or_else(|| error!(ToolSession, "the session is not valid"))
    }
}

fn with_reader<R>(session: usize, handle: usize, call: impl FnOnce(&mut Reader) -> Result<R>) -> Result<R> {
    with(|tools| {
        call(tools.session(session)?.get_mut(&handle).ok_or_else(|| error!(ToolHandle, "the handle is not valid"))?)
    })
}

/// `MPI_T_PVAR_ALL_HANDLES` stands for the session's counters.
fn for_one_or_all<A: Abi>(session: usize, handle: usize, call: impl Fn(&mut Reader) -> Result) -> Result {
    if handle != A::all_pvar_handles() {
        return with_reader(session, handle, call);
    }
    with(|tools| tools.session(session)?.values_mut().filter(|it| it.is_counter()).try_for_each(call))
}

fn class_of<A: Abi>(variable: &Variable) -> c_int {
    if variable.subject == Subject::Queue { A::T_PVAR_CLASS_LEVEL } else { A::T_PVAR_CLASS_COUNTER }
}

fn give(value: u64, buffer: Address) -> Result {
    buffer.bytes(size_of::<u64>())?.iter().zip(value.to_ne_bytes()).for_each(|(out, byte)| out.set(byte));
    Ok(())
}

pub fn t_pvar_get_num<A: Abi>(count: &Cell<c_int>) -> Result {
    count.set(with(|tools| Ok(tools.discover_variables().len()))? as c_int);
    Ok(())
}

pub fn t_pvar_get_index<A: Abi>(name: &[u8], class: c_int, index: &Cell<c_int>) -> Result {
    with(|tools| find(tools.discover_variables(), |it| it.name.as_bytes() == name && class_of::<A>(it) == class, index))
}

pub fn t_pvar_get_info<A: Abi>(
    index: c_int,
    name: ArrayOut<u8>,
    name_len: Out,
    verbosity: Out,
    class: Out,
    datatype: Option<&Cell<Handle<A, Datatype>>>,
    enumeration: Option<&Cell<usize>>,
    description: ArrayOut<u8>,
    description_len: Out,
    bind: Out,
    is_read_only: Out,
    is_continuous: Out,
    is_atomic: Out,
) -> Result {
    let variable = with(|tools| at(&tools.variables, index).cloned())?;
    let is_level = c_int::from(variable.subject == Subject::Queue);
    describe(name, name_len, &variable.name)?;
    describe(description, description_len, &variable.description)?;
    store([(verbosity, A::T_VERBOSITY_USER_BASIC), (class, class_of::<A>(&variable)), (bind, A::T_BIND_NO_OBJECT)]);
    store([(is_read_only, is_level), (is_continuous, is_level), (is_atomic, 1 - is_level)]);
    datatype.inspect(|out| out.set(Handle::from_bits(A::UNSIGNED_LONG_LONG)));
    enumeration.inspect(|out| out.set(A::T_ENUM_NULL));
    Ok(())
}

pub fn t_pvar_session_create<A: Abi>(session: &Cell<usize>) -> Result {
    with(|tools| {
        session.set(tools.new_handle());
        tools.sessions.insert(session.get(), BTreeMap::new());
        Ok(())
    })
}

pub fn t_pvar_session_free<A: Abi>(session: &Cell<usize>) -> Result {
    with(|tools| {
        tools.session(session.get())?;
        tools.sessions.remove(&session.replace(A::T_PVAR_SESSION_NULL));
        Ok(())
    })
}

pub fn t_pvar_handle_alloc<A: Abi>(session: usize, index: c_int, handle: &Cell<usize>, count: &Cell<c_int>) -> Result {
    with(|tools| {
        let (new, variable) = (tools.new_handle(), at(&tools.variables, index)?.clone());
        tools.session(session)?.insert(new, Reader { variable, base: 0, since: None });
        handle.set(new);
        count.set(1);
        Ok(())
    })
}

pub fn t_pvar_handle_free<A: Abi>(session: usize, handle: &Cell<usize>) -> Result {
    with_reader(session, handle.get(), |_| Ok(()))?;
    with(|tools| Ok(tools.session(session)?.remove(&handle.replace(A::T_PVAR_HANDLE_NULL)))).map(drop)
}

fn switch<A: Abi>(session: usize, handle: usize, is_started: bool) -> Result {
    for_one_or_all::<A>(session, handle, |reader| {
        ensure!(reader.is_counter(), ToolNoStartStop, "{} is always active", reader.variable.name);
        reader.update(None, is_started);
        Ok(())
    })
}

pub fn t_pvar_start<A: Abi>(session: usize, handle: usize) -> Result {
    switch::<A>(session, handle, true)
}

pub fn t_pvar_stop<A: Abi>(session: usize, handle: usize) -> Result {
    switch::<A>(session, handle, false)
}

pub fn t_pvar_read<A: Abi>(session: usize, handle: usize, buffer: Address) -> Result {
    let read = |it: &mut Reader| Ok(if it.is_counter() { it.update(None, it.since.is_some()) } else { it.now() });
    give(with_reader(session, handle, read)?, buffer)
}

pub fn t_pvar_write<A: Abi>(session: usize, handle: usize, buffer: Address) -> Result {
    let bytes = buffer.bytes(size_of::<u64>())?;
    let value = u64::from_ne_bytes(std::array::from_fn(|index| bytes[index].get()));
    with_reader(session, handle, |reader| reader.exchange(value)).map(drop)
}

pub fn t_pvar_reset<A: Abi>(session: usize, handle: usize) -> Result {
    for_one_or_all::<A>(session, handle, |reader| reader.exchange(0).map(drop))
}

pub fn t_pvar_readreset<A: Abi>(session: usize, handle: usize, buffer: Address) -> Result {
    give(with_reader(session, handle, |reader| reader.exchange(0))?, buffer)
}
