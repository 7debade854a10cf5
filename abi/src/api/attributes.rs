//! Attributes of communicators and of datatypes.

use std::cell::Cell;
use std::ffi::c_int;
use std::ptr;
use std::sync::OnceLock;

use rankwise::raw::TAG_UB;

use crate::attribute::Key;
use crate::error::Result;
use crate::handle::Handle;
use crate::objects::{Comm, Datatype};
use crate::pointer::{Address, Callback};
use crate::{Abi, Kind, code, lifecycle};

/// The address of a predefined attribute's value. Every communicator has them.
fn predefined<A: Abi>(key: c_int) -> Result<Option<usize>> {
    static VALUES: OnceLock<[(c_int, c_int); 6]> = OnceLock::new();
    if key == A::LASTUSEDCODE {
        return Ok(Some(code::last_used::<A>().as_ptr().expose_provenance()));
    }
    let runtime = lifecycle::running()?.runtime;
    let values = VALUES.get_or_init(|| {
        [
            (A::TAG_UB, TAG_UB.cast_signed()),
            (A::HOST, A::PROC_NULL),
            (A::IO, A::ANY_SOURCE),
            (A::WTIME_IS_GLOBAL, 0),
            (A::UNIVERSE_SIZE, runtime.universe_size().unwrap_or(runtime.world().size()).cast_signed()),
            (A::APPNUM, runtime.appnum().cast_signed()),
        ]
    });
    Ok(values.iter().find(|(known, _)| *known == key).map(|(_, value)| ptr::from_ref(value).expose_provenance()))
}

fn answer(found: Option<usize>, value: Address, flag: &Cell<c_int>) -> Result {
    let value = value.pointer_cell()?;
    flag.set(found.inspect(|&found| value.set(found)).is_some().into());
    Ok(())
}

fn free_key<A: Abi>(kind: Kind, key: &Cell<c_int>) -> Result {
    Key::free(kind, key.get())?;
    key.set(A::KEYVAL_INVALID);
    Ok(())
}

pub fn comm_create_keyval<A: Abi>(copy: Callback, delete: Callback, key: &Cell<c_int>, state: Address) -> Result {
    key.set(Key::create(Kind::Comm, copy, delete, state.opaque())?);
    Ok(())
}

pub fn comm_free_keyval<A: Abi>(key: &Cell<c_int>) -> Result {
    free_key::<A>(Kind::Comm, key)
}

pub fn comm_set_attr<A: Abi>(comm: Handle<A, Comm>, key: c_int, value: Address) -> Result {
    comm.get()?.attributes.set(comm, key, value.opaque())
}

pub fn comm_get_attr<A: Abi>(comm: Handle<A, Comm>, key: c_int, value: Address, flag: &Cell<c_int>) -> Result {
    let attributes = &comm.get()?.attributes;
    answer(predefined::<A>(key)?.map_or_else(|| attributes.get(comm, key), |found| Ok(Some(found)))?, value, flag)
}

pub fn comm_delete_attr<A: Abi>(comm: Handle<A, Comm>, key: c_int) -> Result {
    comm.get()?.attributes.delete(comm, key)
}

pub fn type_create_keyval<A: Abi>(copy: Callback, delete: Callback, key: &Cell<c_int>, state: Address) -> Result {
    key.set(Key::create(Kind::Datatype, copy, delete, state.opaque())?);
    Ok(())
}

pub fn type_free_keyval<A: Abi>(key: &Cell<c_int>) -> Result {
    free_key::<A>(Kind::Datatype, key)
}

pub fn type_set_attr<A: Abi>(datatype: Handle<A, Datatype>, key: c_int, value: Address) -> Result {
    datatype.get()?.attributes.set(datatype, key, value.opaque())
}

pub fn type_get_attr<A: Abi>(datatype: Handle<A, Datatype>, key: c_int, value: Address, flag: &Cell<c_int>) -> Result {
    answer(datatype.get()?.attributes.get(datatype, key)?, value, flag)
}

pub fn type_delete_attr<A: Abi>(datatype: Handle<A, Datatype>, key: c_int) -> Result {
    datatype.get()?.attributes.delete(datatype, key)
}
