//! The variables that this library shares with MPICH's Fortran library, `libmpifort`.
//!
//! That library and Fortran programs define some of them too. The dynamic linker binds every reference to one of the
//! definitions, so they are always reached through their symbols, and are all writable.

use std::ffi::c_int;
use std::ptr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI32, AtomicPtr};

use crate::data::{MPI_UNWEIGHTED, MPI_WEIGHTS_EMPTY};
use crate::status::Status;

const STATUS_WORDS: usize = size_of::<Status>() / size_of::<c_int>();

/// A status in one of Fortran's interfaces.
type FortranStatus = [AtomicI32; STATUS_WORDS];

const fn blank_status() -> FortranStatus {
    [const { AtomicI32::new(0) }; STATUS_WORDS]
}

const fn pointer_to(status: &'static FortranStatus) -> AtomicPtr<FortranStatus> {
    AtomicPtr::new(ptr::from_ref(status).cast_mut())
}

/// What the pointers of `mpif.h` and the `mpi` module hold until `libmpifort` stores the addresses of its own.
static PLACEHOLDERS: [FortranStatus; 2] = [blank_status(), blank_status()];

#[unsafe(no_mangle)]
static MPI_F_STATUS_IGNORE: AtomicPtr<FortranStatus> = pointer_to(&PLACEHOLDERS[0]);
#[unsafe(no_mangle)]
static MPI_F_STATUSES_IGNORE: AtomicPtr<FortranStatus> = pointer_to(&PLACEHOLDERS[1]);

/// `MPI_STATUS_IGNORE` of the `mpi_f08` module.
#[unsafe(no_mangle)]
static MPIR_F08_MPI_STATUS_IGNORE_OBJ: FortranStatus = blank_status();
/// `MPI_STATUSES_IGNORE` of the `mpi_f08` module.
#[unsafe(no_mangle)]
static MPIR_F08_MPI_STATUSES_IGNORE_OBJ: FortranStatus = blank_status();

#[unsafe(no_mangle)]
static MPI_F08_STATUS_IGNORE: AtomicPtr<FortranStatus> = pointer_to(&MPIR_F08_MPI_STATUS_IGNORE_OBJ);
#[unsafe(no_mangle)]
static MPI_F08_STATUSES_IGNORE: AtomicPtr<FortranStatus> = pointer_to(&MPIR_F08_MPI_STATUSES_IGNORE_OBJ);

pub(crate) fn is_status_ignore(address: usize) -> bool {
    [&MPI_F_STATUS_IGNORE, &MPI_F_STATUSES_IGNORE, &MPI_F08_STATUS_IGNORE, &MPI_F08_STATUSES_IGNORE]
        .iter()
        .any(|pointer| pointer.load(Relaxed).addr() == address)
}

/// What MPICH 5's `libmpifort` returns for `.TRUE.`. It is gfortran's value until `MPI_Abi_set_fortran_booleans`.
#[unsafe(no_mangle)]
pub(crate) static MPIR_fortran_true: AtomicI32 = AtomicI32::new(1);
/// The same for `.FALSE.`.
#[unsafe(no_mangle)]
pub(crate) static MPIR_fortran_false: AtomicI32 = AtomicI32::new(0);

/// What MPICH 4.0's `mpi_f08` module passes to C for `MPI_UNWEIGHTED`.
#[unsafe(no_mangle)]
static MPIR_C_MPI_UNWEIGHTED: AtomicPtr<c_int> = AtomicPtr::new(ptr::null_mut());
/// The same for `MPI_WEIGHTS_EMPTY`.
#[unsafe(no_mangle)]
static MPIR_C_MPI_WEIGHTS_EMPTY: AtomicPtr<c_int> = AtomicPtr::new(ptr::null_mut());

/// An initial value would not do, since the definitions that count may be those of `libmpifort`, which are null.
pub(crate) fn set_weights() {
    MPIR_C_MPI_UNWEIGHTED.store(MPI_UNWEIGHTED.0.as_ptr(), Relaxed);
    MPIR_C_MPI_WEIGHTS_EMPTY.store(MPI_WEIGHTS_EMPTY.0.as_ptr(), Relaxed);
}
