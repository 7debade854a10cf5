//! The procedures that Fortran has and C does not. `abi/table/src/fortran/symbols.rs` gives each its other names.

use std::ffi::c_int;

use crate::SUCCESS;

type Ignored = *const u8;

#[unsafe(no_mangle)]
unsafe extern "C" fn mpi_comm_dup_fn_(
    _: Ignored,
    _: Ignored,
    _: Ignored,
    value: *const isize,
    copy: *mut isize,
    flag: &mut c_int,
    code: &mut c_int,
) {
    // SAFETY: a copy callback is given an attribute, and a place for one.
    unsafe { *copy = *value };
    (*flag, *code) = (1, SUCCESS);
}

#[unsafe(no_mangle)]
unsafe extern "C" fn mpi_dup_fn_(
    _: Ignored,
    _: Ignored,
    _: Ignored,
    value: *const c_int,
    copy: *mut c_int,
    flag: &mut c_int,
    code: &mut c_int,
) {
    // SAFETY: a copy callback is given an attribute, and a place for one.
    unsafe { *copy = *value };
    (*flag, *code) = (1, SUCCESS);
}

#[unsafe(no_mangle)]
extern "C" fn mpi_comm_null_copy_fn_(
    _: Ignored,
    _: Ignored,
    _: Ignored,
    _: Ignored,
    _: Ignored,
    flag: &mut c_int,
    code: &mut c_int,
) {
    (*flag, *code) = (0, SUCCESS);
}

#[unsafe(no_mangle)]
extern "C" fn mpi_comm_null_delete_fn_(_: Ignored, _: Ignored, _: Ignored, _: Ignored, code: &mut c_int) {
    *code = SUCCESS;
}

/// `MPI_CONVERSION_FN_NULL`, which only stands for no conversion. Called, it says so.
#[unsafe(no_mangle)]
pub(crate) extern "C" fn mpi_conversion_fn_null_(
    _: Ignored,
    _: Ignored,
    _: Ignored,
    _: Ignored,
    _: Ignored,
    _: Ignored,
    code: &mut c_int,
) {
    const ERR_CONVERSION: c_int = 23;
    *code = ERR_CONVERSION;
}

/// The compiler must assume that it changes its argument, which is all that it is for.
#[unsafe(no_mangle)]
extern "C" fn mpi_f_sync_reg_(_: Ignored) {}

/// What C code calls to make MPICH set `MPI_F_STATUS_IGNORE`. Here, loading the library has done that.
#[unsafe(no_mangle)]
extern "C" fn mpirinitf_() {}
