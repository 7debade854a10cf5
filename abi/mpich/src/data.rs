//! The constants that MPICH's ABI keeps in the library rather than in the header.
//!
//! Each is a pointer whose only meaning is to differ from all others. An executable may hold a relocated copy of the
//! variable, so only its value counts, never its address.

use std::ffi::{c_int, c_void};
use std::sync::atomic::AtomicI32;

use rankwise_abi::Constants;

use crate::Mpich;

/// A pointer to a variable that nothing else points to.
#[repr(transparent)]
pub(crate) struct Sentinel(pub(crate) &'static AtomicI32);

macro_rules! sentinels {
    ($($name:ident),+) => {$(
        #[unsafe(no_mangle)]
        pub(crate) static $name: Sentinel = {
            static TARGET: AtomicI32 = AtomicI32::new(0);
            Sentinel(&TARGET)
        };
    )+};
}

sentinels!(MPI_UNWEIGHTED, MPI_WEIGHTS_EMPTY, MPI_T_PVAR_ALL_HANDLES);

/// `MPI_COMM_DUP_FN` and the other `_DUP_FN` constants: the attribute callback that copies the value.
#[unsafe(no_mangle)]
unsafe extern "C" fn MPIR_Dup_fn(
    _object: c_int,
    _keyval: c_int,
    _state: *mut c_void,
    value: *mut c_void,
    copy: *mut *mut c_void,
    flag: *mut c_int,
) -> c_int {
    // SAFETY: a copy callback is given two valid outputs.
    unsafe { (*copy, *flag) = (value, 1) };
    Mpich::SUCCESS
}
