//! Handles as integers, and statuses in Fortran's forms. Every handle of either ABI fits an `int`.

use std::cell::Cell;
use std::ffi::c_int;

use crate::Abi;
use crate::error::{Result, ensure};
use crate::handle::Handle;
use crate::pointer::{Array, ArrayOut};

pub fn toint<A: Abi, T>(handle: Handle<A, T>) -> c_int {
    handle.bits() as c_int
}

pub fn fromint<A: Abi, T>(value: c_int) -> Handle<A, T> {
    Handle::from_bits(file_fromint(value))
}

pub fn file_fromint(value: c_int) -> usize {
    value.cast_unsigned() as usize
}

/// MPICH lays a status out alike in C and in both Fortran interfaces.
pub fn copy_status<A: Abi>(from: Array<impl Sized>, to: ArrayOut<impl Sized>) -> Result {
    let status = Array::<A::Status> { pointer: from.pointer.cast(), name: from.name };
    let to = to.read_only();
    let out = Array::<Cell<A::Status>> { pointer: to.pointer.cast(), name: to.name };
    let is_ignore = |address| address == A::STATUS_IGNORE || A::is_fortran_status_ignore(address);
    let is_real = !is_ignore(status.pointer.addr()) && !is_ignore(out.pointer.addr());
    ensure!(is_real, Arg, "MPI_STATUS_IGNORE cannot be converted");
    out.first(1)?[0].set(status.at(0)?);
    Ok(())
}
