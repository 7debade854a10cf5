//! What an ABI tells the C layer about itself.

use std::ffi::c_int;
use std::sync::atomic::AtomicI32;

include!(concat!(env!("OUT_DIR"), "/constants.rs"));

/// How many slots of each handle table are kept for predefined objects.
pub const PREDEFINED_SLOTS: usize = 256;

/// The kinds of object that a program can create.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// `MPI_Comm`.
    Comm,
    /// `MPI_Group`.
    Group,
    /// `MPI_Datatype`.
    Datatype,
    /// `MPI_Errhandler`.
    Errhandler,
    /// `MPI_Info`.
    Info,
    /// `MPI_Message`.
    Message,
    /// `MPI_Op`.
    Op,
    /// `MPI_Request`.
    Request,
    /// `MPI_Win`.
    Win,
    /// `MPI_File`.
    File,
    /// `MPI_Session`.
    Session,
}

/// A binary interface for C programs. A library has exactly one.
///
/// Handles are passed around as their bits, widened to a `usize` without a sign.
pub trait Abi: Constants + Copy + Send + Sync + 'static {
    /// A handle of any kind, as C passes it.
    type Handle: Copy + Send + Sync;
    /// `MPI_Status`.
    type Status: Status;

    /// How many objects of one kind the handles can tell apart.
    const SLOTS: usize;

    /// The levels of `MPI_T_cb_safety`, the least strict first.
    const T_CB_SAFETY: [c_int; 4];
    /// `MPI_T_SOURCE_UNORDERED`.
    const T_SOURCE_UNORDERED: c_int;

    /// A handle's bits.
    fn bits(handle: Self::Handle) -> usize;

    /// The handle that has these bits.
    fn handle(bits: usize) -> Self::Handle;

    /// The handle for the created object in `slot`, which lies in [`PREDEFINED_SLOTS`]`..`[`SLOTS`](Self::SLOTS).
    fn encode(kind: Kind, slot: usize) -> usize;

    /// The inverse of [`encode`](Self::encode). Each predefined handle of a kind must get its own slot below
    /// [`PREDEFINED_SLOTS`]. Other bits may give anything, since a slot knows which handle it answers to.
    fn slot(bits: usize) -> usize;

    /// `MPI_UNWEIGHTED`.
    fn unweighted() -> *const c_int;

    /// `MPI_T_PVAR_ALL_HANDLES`.
    fn all_pvar_handles() -> usize;

    /// Sets the variables that the ABI exports and that cannot be given their values statically. `MPI_Init` calls it.
    fn initialize_variables() {}

    /// The number that C has for an attribute key, where Fortran has another for the predefined ones.
    fn c_keyval(keyval: c_int) -> c_int {
        keyval
    }

    /// The variables in which the ABI exports `.TRUE.` and `.FALSE.` of Fortran's default `LOGICAL`.
    fn fortran_logicals() -> Option<[&'static AtomicI32; 2]> {
        None
    }

    /// Whether this is the address of `MPI_STATUS_IGNORE` or `MPI_STATUSES_IGNORE` in one of Fortran's interfaces.
    fn is_fortran_status_ignore(_address: usize) -> bool {
        false
    }
}

/// The fields of `MPI_Status` that a program can see.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Envelope {
    pub(crate) source: c_int,
    pub(crate) tag: c_int,
    pub(crate) error: c_int,
}

/// The layout of `MPI_Status`. Any bits are a valid value.
pub trait Status: Copy + 'static {
    /// Its visible fields.
    fn envelope(&self) -> Envelope;

    /// Its visible fields, for writing.
    fn envelope_mut(&mut self) -> &mut Envelope;

    /// Sets its hidden fields.
    fn set_outcome(&mut self, bytes: usize, is_cancelled: bool);

    /// The length of the message.
    fn bytes(&self) -> usize;

    /// Whether the operation was cancelled.
    fn is_cancelled(&self) -> bool;
}
