//! Rankwise as `libmpi_abi.so.1`, with the standard ABI of MPI 5.0.

use std::ffi::c_int;
use std::ptr;

use rankwise_abi::{Abi, Constants, Envelope, Kind, PREDEFINED_SLOTS};

rankwise_abi::exports!(Standard);

/// A handle is as wide as a pointer. A predefined one is a small number, and a created one is its kind above its slot,
/// which fits an `int`.
#[derive(Clone, Copy)]
enum Standard {}

/// The standard keeps the handles below this for predefined objects.
const RESERVED: usize = 0x1000;

impl Abi for Standard {
    type Handle = usize;
    type Status = Status;

    const T_CB_SAFETY: [c_int; 4] = [0, 3, 15, 63];
    const T_SOURCE_UNORDERED: c_int = 2;
    const SLOTS: usize = 1 << 26;

    #[inline]
    fn bits(handle: usize) -> usize {
        handle
    }

    #[inline]
    fn handle(bits: usize) -> usize {
        bits
    }

    #[inline]
    fn encode(kind: Kind, slot: usize) -> usize {
        (kind as usize + 1) * Self::SLOTS + slot
    }

    #[inline]
    fn slot(bits: usize) -> usize {
        if bits < RESERVED { bits % PREDEFINED_SLOTS } else { bits % Self::SLOTS }
    }

    fn all_pvar_handles() -> usize {
        const { Self::T_PVAR_ALL_HANDLES.unwrap() }
    }

    fn unweighted() -> *const c_int {
        ptr::without_provenance(const { Self::UNWEIGHTED.unwrap() })
    }
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Status {
    envelope: Envelope,
    /// A status is aligned only as an `int` is.
    bytes: [u8; 8],
    is_cancelled: c_int,
    unused: [c_int; 2],
}

impl rankwise_abi::Status for Status {
    #[inline]
    fn envelope(&self) -> Envelope {
        self.envelope
    }

    #[inline]
    fn envelope_mut(&mut self) -> &mut Envelope {
        &mut self.envelope
    }

    #[inline]
    fn set_outcome(&mut self, bytes: usize, is_cancelled: bool) {
        (self.bytes, self.is_cancelled) = (bytes.to_ne_bytes(), is_cancelled.into());
    }

    fn bytes(&self) -> usize {
        usize::from_ne_bytes(self.bytes)
    }

    fn is_cancelled(&self) -> bool {
        self.is_cancelled != 0
    }
}
