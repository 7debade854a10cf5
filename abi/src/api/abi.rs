//! Facts about the ABI, and what a Fortran layer tells the library of its compiler.
//!
//! Logical reductions use its values of `.TRUE.` and `.FALSE.`. The rest is kept, and changes nothing.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ffi::c_int;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, OnceLock};

use rankwise_datatype::Kernel;

use super::info::publish;
use crate::error::{Result, ensure, error};
use crate::handle::Handle;
use crate::objects::Info;
use crate::pointer::Address;
use crate::{Abi, lock};

static FORTRAN: OnceLock<Info> = OnceLock::new();
/// The bytes of `.TRUE.` and `.FALSE.`, by their size.
static LOGICALS: Mutex<BTreeMap<usize, [Vec<u8>; 2]>> = Mutex::new(BTreeMap::new());

/// Programs tell MPICH's ABI by its -1.
pub fn abi_get_version<A: Abi>(major: &Cell<c_int>, minor: &Cell<c_int>) -> Result {
    major.set(A::ABI_VERSION.unwrap_or(-1));
    minor.set(A::ABI_SUBVERSION.unwrap_or(-1));
    Ok(())
}

pub fn abi_get_info<A: Abi>(info: &Cell<Handle<A, Info>>) -> Result {
    let sizes = Info::default();
    for key in ["mpi_aint_size", "mpi_count_size", "mpi_offset_size"] {
        sizes.set(key, size_of::<isize>().to_string());
    }
    publish(sizes, info)
}

pub fn abi_get_fortran_info<A: Abi>(info: &Cell<Handle<A, Info>>) -> Result {
    info.set(Handle::null());
    FORTRAN.get().map_or(Ok(()), |fortran| publish(fortran.clone(), info))
}

pub fn abi_set_fortran_info<A: Abi>(info: Handle<A, Info>) -> Result {
    FORTRAN.set(info.readable()?.clone()).map_err(|_| error!(Abi, "the Fortran properties have been set already"))
}

fn logical_size(size: c_int) -> Result<usize> {
    ensure!([1, 2, 4, 8, 16].contains(&size), Arg, "logical_size is {size}; it must be 1, 2, 4, 8 or 16");
    Ok(size as usize)
}

pub fn abi_get_fortran_booleans<A: Abi>(size: c_int, yes: Address, no: Address, is_set: &Cell<c_int>) -> Result {
    let (size, logicals) = (logical_size(size)?, lock(&LOGICALS));
    is_set.set(logicals.contains_key(&size).into());
    for (value, out) in logicals.get(&size).into_iter().flatten().zip([yes, no]) {
        out.bytes(size)?.iter().zip(value).for_each(|(out, &byte)| out.set(byte));
    }
    Ok(())
}

pub fn abi_set_fortran_booleans<A: Abi>(size: c_int, yes: Address, no: Address) -> Result {
    let (size, mut logicals) = (logical_size(size)?, lock(&LOGICALS));
    ensure!(!logicals.contains_key(&size), Abi, "the logicals of {size} bytes have been set already");
    let values: [Vec<u8>; 2] = [yes.bytes(size)?, no.bytes(size)?].map(|value| value.iter().map(Cell::get).collect());
    Kernel::set_fortran_logicals(&values[0], &values[1]);
    if size == size_of::<c_int>() {
        for (variable, value) in A::fortran_logicals().into_iter().flatten().zip(&values) {
            variable.store(bytemuck::pod_read_unaligned(value), Relaxed);
        }
    }
    logicals.insert(size, values);
    Ok(())
}
