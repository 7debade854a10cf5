//! Attributes of communicators, datatypes and windows.

use std::cell::Cell;
use std::ffi::c_int;
use std::sync::OnceLock;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;

use rankwise_core::{Keyval, ObjectKind, TAG_UB, Value, ValueType};

use crate::error::Result;
use crate::handle::Handle;
use crate::objects::{Comm, Datatype, KeyvalCallbacks, Win};
use crate::pointer::{Address, Callback};
use crate::{Abi, code, lifecycle};

/// The value of a predefined attribute. Every communicator has them.
fn predefined<A: Abi>(key: c_int) -> Result<Option<&'static AtomicI32>> {
    static VALUES: OnceLock<[(c_int, AtomicI32); 6]> = OnceLock::new();
    if key == A::LASTUSEDCODE {
        return Ok(Some(code::user_errors::<A>().last_class()));
    }
    let instance = lifecycle::instance()?;
    let values = VALUES.get_or_init(|| {
        [
            (A::TAG_UB, TAG_UB.cast_signed()),
            (A::HOST, A::PROC_NULL),
            (A::IO, A::ANY_SOURCE),
            (A::WTIME_IS_GLOBAL, 0),
            (A::UNIVERSE_SIZE, instance.universe_size().cast_signed()),
            (A::APPNUM, instance.appnum().cast_signed()),
        ]
        .map(|(key, value)| (key, value.into()))
    });
    Ok(values.iter().find(|(known, _)| *known == key).map(|(_, value)| value))
}

fn store_result(found: Option<usize>, value: Address, flag: &Cell<c_int>) -> Result {
    let value = value.pointer_cell()?;
    flag.set(found.inspect(|&found| value.set(found)).is_some().into());
    Ok(())
}

fn create_key<A: Abi>(kind: ObjectKind, copy: Callback, delete: Callback, key: &Cell<c_int>, state: Address) -> Result {
    lifecycle::require_open()?;
    key.set(Keyval::create(kind, KeyvalCallbacks::new::<A>(copy, delete, state.opaque())));
    Ok(())
}

fn free_key<A: Abi>(kind: ObjectKind, key: &Cell<c_int>) -> Result {
    Keyval::free(kind, key.get())?;
    key.set(A::KEYVAL_INVALID);
    Ok(())
}

pub fn comm_create_keyval<A: Abi>(copy: Callback, delete: Callback, key: &Cell<c_int>, state: Address) -> Result {
    create_key::<A>(ObjectKind::Comm, copy, delete, key, state)
}

pub fn comm_free_keyval<A: Abi>(key: &Cell<c_int>) -> Result {
    free_key::<A>(ObjectKind::Comm, key)
}

pub fn comm_set_attr<A: Abi>(comm: Handle<A, Comm>, key: c_int, value: Address) -> Result {
    set_on_comm(comm, key, Value::Pointer(value.opaque()))
}

pub(super) fn set_on_comm<A: Abi>(comm: Handle<A, Comm>, key: c_int, value: Value) -> Result {
    Ok(comm.get()?.attributes.set(comm.bits(), key, value)?)
}

pub fn comm_get_attr<A: Abi>(comm: Handle<A, Comm>, key: c_int, value: Address, flag: &Cell<c_int>) -> Result {
    get_from_comm(comm, key, ValueType::Pointer, value, flag)
}

pub(super) fn get_from_comm<A: Abi>(
    comm: Handle<A, Comm>,
    key: c_int,
    wanted: ValueType,
    value: Address,
    flag: &Cell<c_int>,
) -> Result {
    let attributes = &comm.get()?.attributes;
    // The predefined attributes behave as if Fortran had set them.
    let found = match predefined::<A>(A::c_keyval(key))? {
        Some(integer) if wanted == ValueType::Pointer => Some(integer.as_ptr().expose_provenance()),
        Some(integer) => Some((integer.load(Relaxed) as isize).cast_unsigned()),
        None => attributes.get(key, wanted)?,
    };
    store_result(found, value, flag)
}

pub fn comm_delete_attr<A: Abi>(comm: Handle<A, Comm>, key: c_int) -> Result {
    Ok(comm.get()?.attributes.delete(comm.bits(), key)?)
}

pub fn type_create_keyval<A: Abi>(copy: Callback, delete: Callback, key: &Cell<c_int>, state: Address) -> Result {
    create_key::<A>(ObjectKind::Datatype, copy, delete, key, state)
}

pub fn type_free_keyval<A: Abi>(key: &Cell<c_int>) -> Result {
    free_key::<A>(ObjectKind::Datatype, key)
}

pub fn type_set_attr<A: Abi>(datatype: Handle<A, Datatype>, key: c_int, value: Address) -> Result {
    set_on_type(datatype, key, Value::Pointer(value.opaque()))
}

pub(super) fn set_on_type<A: Abi>(datatype: Handle<A, Datatype>, key: c_int, value: Value) -> Result {
    datatype.get()?.attributes.set(datatype.bits(), key, value)?;
    if datatype.part()?.predefined.is_some() {
        lifecycle::delete_attributes_at_finalize(datatype);
    }
    Ok(())
}

pub fn type_get_attr<A: Abi>(datatype: Handle<A, Datatype>, key: c_int, value: Address, flag: &Cell<c_int>) -> Result {
    get_from_type(datatype, key, ValueType::Pointer, value, flag)
}

pub(super) fn get_from_type<A: Abi>(
    datatype: Handle<A, Datatype>,
    key: c_int,
    wanted: ValueType,
    value: Address,
    flag: &Cell<c_int>,
) -> Result {
    store_result(datatype.get()?.attributes.get(key, wanted)?, value, flag)
}

pub fn type_delete_attr<A: Abi>(datatype: Handle<A, Datatype>, key: c_int) -> Result {
    Ok(datatype.get()?.attributes.delete(datatype.bits(), key)?)
}

pub fn win_create_keyval<A: Abi>(copy: Callback, delete: Callback, key: &Cell<c_int>, state: Address) -> Result {
    create_key::<A>(ObjectKind::Window, copy, delete, key, state)
}

pub fn win_free_keyval<A: Abi>(key: &Cell<c_int>) -> Result {
    free_key::<A>(ObjectKind::Window, key)
}

pub fn win_set_attr<A: Abi>(win: Handle<A, Win>, key: c_int, value: Address) -> Result {
    set_on_window(win, key, Value::Pointer(value.opaque()))
}

pub(super) fn set_on_window<A: Abi>(win: Handle<A, Win>, key: c_int, value: Value) -> Result {
    Ok(win.get()?.attributes.set(win.bits(), key, value)?)
}

pub fn win_get_attr<A: Abi>(win: Handle<A, Win>, key: c_int, value: Address, flag: &Cell<c_int>) -> Result {
    get_from_window(win, key, ValueType::Pointer, value, flag)
}

pub(super) fn get_from_window<A: Abi>(
    win: Handle<A, Win>,
    key: c_int,
    wanted: ValueType,
    value: Address,
    flag: &Cell<c_int>,
) -> Result {
    let win = win.get()?;
    let predefined = win.predefined_attribute::<A>(A::c_keyval(key), wanted);
    store_result(if predefined.is_some() { predefined } else { win.attributes.get(key, wanted)? }, value, flag)
}

pub fn win_delete_attr<A: Abi>(win: Handle<A, Win>, key: c_int) -> Result {
    Ok(win.get()?.attributes.delete(win.bits(), key)?)
}
