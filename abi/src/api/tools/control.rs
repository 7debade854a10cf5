//! Control variables, which are the settings. They are read-only.

use std::cell::Cell;
use std::ffi::c_int;
use std::sync::Arc;

use rankwise_cvars::Entry;

use super::{Out, describe, store, with};
use crate::Abi;
use crate::error::{Result, error};
use crate::handle::Handle;
use crate::objects::Datatype;
use crate::pointer::{Address, ArrayOut};

fn entries() -> Result<Arc<[Entry]>> {
    with(|tools| Ok(tools.settings.clone()))
}

fn at_index(index: c_int) -> Result<Entry> {
    entries()?.get(index as usize).cloned().ok_or_else(|| error!(ToolIndex, "no variable has index {index}"))
}

/// A handle is its variable's index plus one, so that none is null.
fn at_handle(handle: usize) -> Result<Entry> {
    entries()?.get(handle.wrapping_sub(1)).cloned().ok_or_else(|| error!(ToolHandle, "the handle is not valid"))
}

/// A setting's value as an `int`, if it is a plain number. Any other is given as text.
fn number(entry: &Entry) -> Option<c_int> {
    entry.default.parse::<c_int>().and(entry.value.parse()).ok()
}

pub fn t_cvar_get_num<A: Abi>(count: &Cell<c_int>) -> Result {
    count.set(entries()?.len() as c_int);
    Ok(())
}

pub fn t_cvar_get_index<A: Abi>(name: &[u8], index: &Cell<c_int>) -> Result {
    let found = entries()?.iter().position(|entry| entry.name.as_bytes() == name);
    index.set(found.ok_or_else(|| error!(ToolName, "no variable has that name"))? as c_int);
    Ok(())
}

pub fn t_cvar_get_info<A: Abi>(
    index: c_int,
    name: ArrayOut<u8>,
    name_len: Out,
    verbosity: Out,
    datatype: Option<&Cell<Handle<A, Datatype>>>,
    enumeration: Option<&Cell<usize>>,
    description: ArrayOut<u8>,
    description_len: Out,
    bind: Out,
    scope: Out,
) -> Result {
    let entry = at_index(index)?;
    let help = format!("{} Use {}.", entry.help, entry.valid);
    describe(name, name_len, &entry.name)?;
    describe(description, description_len, &help)?;
    store([(verbosity, A::T_VERBOSITY_USER_BASIC), (bind, A::T_BIND_NO_OBJECT), (scope, A::T_SCOPE_READONLY)]);
    datatype.inspect(|out| out.set(Handle::from_bits(if number(&entry).is_some() { A::INT } else { A::CHAR })));
    enumeration.inspect(|out| out.set(A::T_ENUM_NULL));
    Ok(())
}

pub fn t_cvar_handle_alloc<A: Abi>(index: c_int, handle: &Cell<usize>, count: &Cell<c_int>) -> Result {
    let entry = at_index(index)?;
    count.set(if number(&entry).is_some() { 1 } else { entry.value.len() as c_int + 1 });
    handle.set(index as usize + 1);
    Ok(())
}

pub fn t_cvar_handle_free<A: Abi>(handle: &Cell<usize>) -> Result {
    at_handle(handle.get())?;
    handle.set(A::T_CVAR_HANDLE_NULL);
    Ok(())
}

pub fn t_cvar_read<A: Abi>(handle: usize, buffer: Address) -> Result {
    let entry = at_handle(handle)?;
    let value = number(&entry).map_or([entry.value.as_bytes(), &[0]].concat(), |number| number.to_ne_bytes().into());
    buffer.bytes(value.len())?.iter().zip(value).for_each(|(out, byte)| out.set(byte));
    Ok(())
}

pub fn t_cvar_write<A: Abi>(handle: usize) -> Result {
    Err(error!(ToolSetNever, "set {} in the environment", at_handle(handle)?.name))
}
