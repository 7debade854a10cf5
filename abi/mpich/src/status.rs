//! MPICH's `MPI_Status`.

use std::ffi::c_int;

#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Status {
    bytes_low: u32,
    /// The rest of the length, above a bit that says whether the operation was cancelled.
    bytes_high: u32,
    source: c_int,
    tag: c_int,
    error: c_int,
}

impl rankwise_abi::Status for Status {
    #[inline]
    fn set(&mut self, source: c_int, tag: c_int, bytes: usize, is_cancelled: bool) {
        self.bytes_low = bytes as u32;
        self.bytes_high = ((bytes >> 32) as u32) << 1 | u32::from(is_cancelled);
        self.source = source;
        self.tag = tag;
    }

    #[inline]
    fn set_error(&mut self, code: c_int) {
        self.error = code;
    }

    fn bytes(&self) -> usize {
        ((self.bytes_high >> 1) as usize) << 32 | self.bytes_low as usize
    }

    fn is_cancelled(&self) -> bool {
        self.bytes_high & 1 != 0
    }
}
