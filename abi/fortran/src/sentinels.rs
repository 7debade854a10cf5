//! The variables that stand for `MPI_IN_PLACE` and its kin, and C's values for them.
//!
//! A program may have its own definition of each, so they are reached only through the dynamic linker. That is why they are
//! `extern` here, and defined in assembly or in `modules/`.

use std::ffi::c_int;
use std::ptr::{null_mut, without_provenance_mut};

type Status = [c_int; 5];

#[repr(C)]
struct FirstBlock {
    bottom: c_int,
    in_place: c_int,
    status_ignore: Status,
}

#[repr(C)]
struct SecondBlock {
    statuses_ignore: Status,
    error_codes_ignore: c_int,
}

// The common blocks of `mpif.h`. As initialized data they take the place of a program's own when it is linked, so libraries
// that are loaded apart from each other still agree on their addresses.
std::arch::global_asm!(
    ".macro common_block name, bytes",
    r".balign 64; .globl \name; .type \name, %object; .size \name, \bytes; \name: .zero \bytes",
    ".endm",
    ".pushsection .data",
    "common_block mpipriv1_, 28",
    "common_block mpipriv2_, 24",
    "common_block mpiprivc_, 2",
    "common_block mpifcmb5_, 4",
    "common_block mpifcmb9_, 4",
    "common_block mpifcmba_, 4",
    ".popsection",
    ".purgem common_block",
);

unsafe extern "C" {
    static mut mpipriv1_: FirstBlock;
    static mut mpipriv2_: SecondBlock;
    /// `MPI_ARGVS_NULL` and `MPI_ARGV_NULL`.
    static mut mpiprivc_: [u8; 2];
    #[link_name = "mpifcmb5_"]
    static mut UNWEIGHTED: c_int;
    #[link_name = "mpifcmb9_"]
    static mut WEIGHTS_EMPTY: c_int;
    #[link_name = "mpifcmba_"]
    static mut BUFFER_AUTOMATIC: c_int;

    static mut MPIR_F08_MPI_BOTTOM: c_int;
    static mut MPIR_F08_MPI_IN_PLACE: c_int;
    static mut MPIR_F08_MPI_STATUS_IGNORE_OBJ: Status;
    static mut MPIR_F08_MPI_STATUSES_IGNORE_OBJ: Status;
    #[link_name = "__mpi_f08_link_constants_MOD_mpi_buffer_automatic"]
    static mut F08_BUFFER_AUTOMATIC: c_int;
    #[link_name = "__mpi_f08_link_constants_MOD_mpi_unweighted"]
    static mut F08_UNWEIGHTED: c_int;
    #[link_name = "__mpi_f08_link_constants_MOD_mpi_weights_empty"]
    static mut F08_WEIGHTS_EMPTY: c_int;
    #[link_name = "__mpi_f08_link_constants_MOD_mpi_errcodes_ignore"]
    static mut F08_ERRCODES_IGNORE: c_int;
    #[link_name = "__mpi_f08_link_constants_MOD_mpi_argv_null"]
    static mut F08_ARGV_NULL: u8;
    #[link_name = "__mpi_f08_link_constants_MOD_mpi_argvs_null"]
    static mut F08_ARGVS_NULL: u8;

    safe static MPI_UNWEIGHTED: usize;
    safe static MPI_WEIGHTS_EMPTY: usize;
    static mut MPI_F_STATUS_IGNORE: *mut Status;
    static mut MPI_F_STATUSES_IGNORE: *mut Status;
}

const C_IN_PLACE: isize = -1;
const C_BUFFER_AUTOMATIC: isize = -2;
const C_STATUS_IGNORE: usize = 1;

macro_rules! is_any {
    ($pointer:expr, $($variable:expr),+) => { [$((&raw const $variable).addr()),+].contains(&$pointer.addr()) };
}

/// Tells C where Fortran's ignored statuses are, as the library is loaded.
#[used]
#[unsafe(link_section = ".init_array")]
static PUBLISH: extern "C" fn() = {
    extern "C" fn publish() {
        // SAFETY: no thread uses these before the library has been loaded.
        unsafe {
            MPI_F_STATUS_IGNORE = &raw mut mpipriv1_.status_ignore;
            MPI_F_STATUSES_IGNORE = &raw mut mpipriv2_.statuses_ignore;
        }
    }
    publish
};

#[inline]
pub(crate) fn buffer(buffer: *mut u8) -> *mut u8 {
    // SAFETY: only addresses are taken.
    unsafe {
        if is_any!(buffer, mpipriv1_.in_place, MPIR_F08_MPI_IN_PLACE) {
            without_provenance_mut(C_IN_PLACE.cast_unsigned())
        } else if is_any!(buffer, mpipriv1_.bottom, MPIR_F08_MPI_BOTTOM) {
            null_mut()
        } else if is_any!(buffer, BUFFER_AUTOMATIC, F08_BUFFER_AUTOMATIC) {
            without_provenance_mut(C_BUFFER_AUTOMATIC.cast_unsigned())
        } else {
            buffer
        }
    }
}

/// As in C, either sentinel will do for one status or for many.
#[inline]
pub(crate) fn status(status: *mut c_int) -> *mut c_int {
    // SAFETY: only addresses are taken.
    let is_ignored = unsafe { is_any!(status, mpipriv1_.status_ignore, mpipriv2_.statuses_ignore) }
        || is_any!(status, MPIR_F08_MPI_STATUS_IGNORE_OBJ, MPIR_F08_MPI_STATUSES_IGNORE_OBJ);
    if is_ignored { without_provenance_mut(C_STATUS_IGNORE) } else { status }
}

pub(crate) fn weights(weights: *mut c_int) -> *mut c_int {
    if is_any!(weights, UNWEIGHTED, F08_UNWEIGHTED) {
        without_provenance_mut(MPI_UNWEIGHTED)
    } else if is_any!(weights, WEIGHTS_EMPTY, F08_WEIGHTS_EMPTY) {
        without_provenance_mut(MPI_WEIGHTS_EMPTY)
    } else {
        weights
    }
}

pub(crate) fn error_codes(codes: *mut c_int) -> *mut c_int {
    // SAFETY: only addresses are taken.
    if unsafe { is_any!(codes, mpipriv2_.error_codes_ignore, F08_ERRCODES_IGNORE) } { null_mut() } else { codes }
}

/// Whether it is `MPI_ARGV_NULL` or `MPI_ARGVS_NULL`.
pub(crate) fn is_no_arguments(strings: *const u8) -> bool {
    // SAFETY: only addresses are taken.
    unsafe { is_any!(strings, mpiprivc_[0], mpiprivc_[1], F08_ARGV_NULL, F08_ARGVS_NULL) }
}
