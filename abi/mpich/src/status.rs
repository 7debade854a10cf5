//! MPICH's `MPI_Status`.

use rankwise_abi::Envelope;

#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Status {
    bytes_low: u32,
    /// The rest of the length, above a bit that says whether the operation was cancelled.
    bytes_high: u32,
    envelope: Envelope,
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
        self.bytes_low = bytes as u32;
        self.bytes_high = ((bytes >> 32) as u32) << 1 | u32::from(is_cancelled);
    }

    fn bytes(&self) -> usize {
        ((self.bytes_high >> 1) as usize) << 32 | self.bytes_low as usize
    }

    fn is_cancelled(&self) -> bool {
        self.bytes_high & 1 != 0
    }
}
