//! The tool interface's control variables, which are the settings. They are read-only, and bound to no object.

use std::cell::Cell;
use std::ffi::c_int;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use rankwise_core::Config;
use rankwise_cvars::{Entry, Env};

use crate::error::{Result, ensure, error};
use crate::handle::Handle;
use crate::objects::Datatype;
use crate::pointer::{Address, ArrayOut};
use crate::{Abi, lock};

/// The settings as the environment last had them while the interface was not in use.
static ENTRIES: Mutex<Option<Arc<[Entry]>>> = Mutex::new(None);
/// How many times the interface has yet to be finalized.
static USERS: AtomicUsize = AtomicUsize::new(0);

fn entries() -> Result<Arc<[Entry]>> {
    let entries = lock(&ENTRIES).clone().filter(|_| USERS.load(Relaxed) > 0);
    entries.ok_or_else(|| error!(ToolNotInitialized, "call MPI_T_init_thread first"))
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

pub fn t_init_thread<A: Abi>(required: c_int, provided: &Cell<c_int>) -> Result {
    let mut entries = lock(&ENTRIES);
    if USERS.load(Relaxed) == 0 {
        let config = Config::read(&Env::from_process()).map_err(|error| error!(ToolCannotInit, "{error}"))?;
        *entries = Some(config.entries.into());
    }
    USERS.fetch_add(1, Relaxed);
    provided.set(required);
    Ok(())
}

pub fn t_finalize<A: Abi>() -> Result {
    let was_in_use = USERS.try_update(Relaxed, Relaxed, |users| users.checked_sub(1)).is_ok();
    ensure!(was_in_use, ToolNotInitialized, "call MPI_T_init_thread first");
    Ok(())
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
    name_len: Option<&Cell<c_int>>,
    verbosity: Option<&Cell<c_int>>,
    datatype: Option<&Cell<Handle<A, Datatype>>>,
    enumeration: Option<&Cell<usize>>,
    description: ArrayOut<u8>,
    description_len: Option<&Cell<c_int>>,
    bind: Option<&Cell<c_int>>,
    scope: Option<&Cell<c_int>>,
) -> Result {
    let entry = at_index(index)?;
    let help = format!("{} Use {}.", entry.help, entry.valid);
    for (out, room, text) in [(name, name_len, &entry.name), (description, description_len, &help)] {
        let Some(room) = room else { continue };
        if out.address() == 0 || room.get() <= 0 {
            room.set(text.len() as c_int + 1);
        } else {
            room.set(out.write_text(room.get(), text.as_bytes())? + 1);
        }
    }
    let facts = [(verbosity, A::T_VERBOSITY_USER_BASIC), (bind, A::T_BIND_NO_OBJECT), (scope, A::T_SCOPE_READONLY)];
    for (out, fact) in facts {
        out.inspect(|out| out.set(fact));
    }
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
