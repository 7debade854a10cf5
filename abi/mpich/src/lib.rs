//! Rankwise as `libmpi.so.12`, with MPICH's ABI.

mod data;
mod fortran;
mod status;

use std::ffi::c_int;
use std::sync::atomic::AtomicI32;

use rankwise_abi::{Abi, Constants, Kind, PREDEFINED_SLOTS};

rankwise_abi::exports!(Mpich);

/// A handle is 32 bits: two for how it is stored, four for its kind, and 26 that tell it from others of its kind.
#[derive(Clone, Copy)]
enum Mpich {}

const STORAGE_SHIFT: u32 = 30;
const KIND_SHIFT: u32 = 26;

/// How the value-and-index datatypes are stored. They are numbered from 0, like the other predefined datatypes.
const PAIR: usize = 2;
/// How every created object is stored.
const CREATED: usize = 3;

impl Abi for Mpich {
    type Handle = c_int;
    type Status = status::Status;

    const T_CB_SAFETY: [c_int; 4] = [0, 1, 2, 3];
    const T_SOURCE_UNORDERED: c_int = 1;
    const SLOTS: usize = 1 << KIND_SHIFT;

    #[inline]
    fn bits(handle: c_int) -> usize {
        handle.cast_unsigned() as usize
    }

    #[inline]
    fn handle(bits: usize) -> c_int {
        bits as c_int
    }

    #[inline]
    fn encode(kind: Kind, slot: usize) -> usize {
        let kind = match kind {
            Kind::Comm => 1,
            Kind::Group => 2,
            Kind::Datatype => 3,
            Kind::File => 4,
            Kind::Errhandler => 5,
            Kind::Op => 6,
            Kind::Info => 7,
            Kind::Win => 8,
            Kind::Request => 11,
            Kind::Message => 13,
            Kind::Session => 14,
        };
        CREATED << STORAGE_SHIFT | kind << KIND_SHIFT | slot
    }

    #[inline]
    fn slot(bits: usize) -> usize {
        const HALF: usize = PREDEFINED_SLOTS / 2;
        match bits >> STORAGE_SHIFT {
            ..PAIR => bits % HALF,
            PAIR => HALF + bits % HALF,
            _ => bits % Self::SLOTS,
        }
    }

    fn all_pvar_handles() -> usize {
        data::MPI_T_PVAR_ALL_HANDLES.0.as_ptr().addr()
    }

    fn unweighted() -> *const c_int {
        data::MPI_UNWEIGHTED.0.as_ptr()
    }

    fn initialize_variables() {
        fortran::set_weights();
    }

    /// C's predefined keys are consecutive odd numbers, and each of Fortran's is one more than its namesake.
    fn c_keyval(keyval: c_int) -> c_int {
        let predefined = [Self::TAG_UB..=Self::APPNUM + 1, Self::WIN_BASE..=Self::WIN_MODEL + 1];
        if predefined.iter().any(|keys| keys.contains(&keyval)) { (keyval - 1) | 1 } else { keyval }
    }

    fn fortran_logicals() -> Option<[&'static AtomicI32; 2]> {
        Some([&fortran::MPIR_fortran_true, &fortran::MPIR_fortran_false])
    }

    fn is_fortran_status_ignore(address: usize) -> bool {
        fortran::is_status_ignore(address)
    }
}
