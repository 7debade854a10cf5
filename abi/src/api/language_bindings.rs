//! The private functions that C++ and Fortran libraries call. All but those for array sections are MPICH's too.
//!
//! Those that return nothing follow the call that created an object, and say how to call the object's callbacks. The
//! libraries make some of these calls even if creating the object failed, so a handle that is not valid is ignored.

use std::cell::Cell;
use std::ffi::c_int;
use std::sync::atomic::Ordering::Relaxed;

use rankwise_core::{Keyval, Section, Value};

use super::attributes::{get_from_comm, get_from_type, get_from_window, set_on_comm, set_on_type, set_on_window};
use crate::Abi;
use crate::class::Class;
use crate::error::Result;
use crate::handle::Handle;
use crate::objects::{
    Comm, Datatype, Errhandler, GeneralizedFunctions, KeyvalCallbacks, Op, Request, UserFunction, Win, value_type,
};
use crate::pointer::{Address, Array, Callback, unsigned};

pub fn comm_set_attr<A: Abi>(comm: Handle<A, Comm>, key: c_int, value: Address, attr_type: c_int) -> Result {
    set_on_comm(comm, key, Value::new(value_type(attr_type)?, value.opaque()))
}

/// Whatever the type, the output is as wide as a pointer.
pub fn comm_get_attr<A: Abi>(
    comm: Handle<A, Comm>,
    key: c_int,
    value: Address,
    flag: &Cell<c_int>,
    attr_type: c_int,
) -> Result {
    get_from_comm(comm, key, value_type(attr_type)?, value, flag)
}

pub fn type_set_attr<A: Abi>(datatype: Handle<A, Datatype>, key: c_int, value: Address, attr_type: c_int) -> Result {
    set_on_type(datatype, key, Value::new(value_type(attr_type)?, value.opaque()))
}

pub fn type_get_attr<A: Abi>(
    datatype: Handle<A, Datatype>,
    key: c_int,
    value: Address,
    flag: &Cell<c_int>,
    attr_type: c_int,
) -> Result {
    get_from_type(datatype, key, value_type(attr_type)?, value, flag)
}

pub fn win_set_attr<A: Abi>(win: Handle<A, Win>, key: c_int, value: Address, attr_type: c_int) -> Result {
    set_on_window(win, key, Value::new(value_type(attr_type)?, value.opaque()))
}

pub fn win_get_attr<A: Abi>(
    win: Handle<A, Win>,
    key: c_int,
    value: Address,
    flag: &Cell<c_int>,
    attr_type: c_int,
) -> Result {
    get_from_window(win, key, value_type(attr_type)?, value, flag)
}

pub fn keyval_set_proxy(key: c_int, copy_proxy: Callback, delete_proxy: Callback) {
    if let Some(callbacks) = Keyval::find(key).as_deref().and_then(Keyval::callbacks::<KeyvalCallbacks>) {
        callbacks.set_proxies(copy_proxy, delete_proxy);
    }
}

pub fn op_set_cxx<A: Abi>(op: Handle<A, Op>, proxy: Callback) {
    if let Some(Op::User { function: UserFunction::Plain(_, cxx_proxy), .. }) = op.find() {
        cxx_proxy.get_or_init(|| proxy);
    }
}

pub fn errhandler_set_cxx<A: Abi>(handler: Handle<A, Errhandler>, proxy: Callback) {
    if let Some(handler) = handler.find() {
        handler.set_cxx_proxy::<A>(proxy);
    }
}

pub fn grequest_set_lang_f77<A: Abi>(request: Handle<A, Request>) {
    let functions = request.find().and_then(|request| request.core.generalized_callbacks::<GeneralizedFunctions<A>>());
    if let Some((functions, logicals)) = functions.zip(A::fortran_logicals()) {
        functions.set_fortran(logicals.map(|logical| logical.load(Relaxed)));
    }
}

/// Gives an array with gaps an address at which calls see its elements end to end. The strides are in bytes.
pub fn section_open<A: Abi>(
    base: Address,
    element_bytes: isize,
    rank: c_int,
    extents: Array<isize>,
    strides: Array<isize>,
    address: Address,
) -> Result {
    let (element_bytes, rank) =
        (unsigned(element_bytes, "element_bytes", Class::Arg)?, unsigned(rank, "rank", Class::Arg)?);
    let dimensions = extents.first(rank)?.iter().zip(strides.first(rank)?);
    let dimensions = dimensions.map(|(&extent, &stride)| (extent.cast_unsigned(), stride));
    // SAFETY: MPI requires a buffer to be valid until its operation has completed.
    address.pointer_cell()?.set(unsafe { Section::open(base.pointer, element_bytes, dimensions) }?);
    Ok(())
}

pub fn section_close(address: isize) {
    Section::close(address.cast_unsigned());
}
