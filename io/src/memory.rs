//! The program's side of an access.

use std::ops::Range;
use std::ptr::slice_from_raw_parts_mut;
use std::sync::Arc;

use rankwise_core::{Buffer, Result, zeroed_copy_buffer};
use rankwise_datatype::Layout;

/// A buffer in host memory, addressed by packed offset.
pub(crate) struct Memory {
    base: *mut u8,
    layout: Arc<Layout>,
    len: usize,
}

// SAFETY: it only names memory, which its maker keeps valid for all threads.
unsafe impl Send for Memory {}

impl Memory {
    /// # Safety
    /// The buffer contract, for as long as the result is used. It is written only if the buffer is an output.
    pub(crate) unsafe fn new(buffer: Buffer) -> Result<Self> {
        Ok(Self { base: buffer.base.cast_mut(), layout: buffer.layout.clone(), len: buffer.bytes()? })
    }

    /// Where `packed` lies, if the buffer has no gaps.
    pub(crate) fn in_place(&self, packed: Range<usize>) -> Option<*mut [u8]> {
        assert!(packed.start <= packed.end && packed.end <= self.len);
        let start = self.layout.dense()?;
        Some(slice_from_raw_parts_mut(self.base.wrapping_offset(start).wrapping_add(packed.start), packed.len()))
    }

    pub(crate) fn pack(&self, offset: usize, out: &mut [u8]) {
        assert!(offset + out.len() <= self.len);
        // SAFETY: the maker keeps these bytes readable, and `out` is the library's own.
        unsafe { self.layout.pack(self.base, offset, out) };
    }

    pub(crate) fn unpack(&self, offset: usize, packed: &[u8]) {
        assert!(offset + packed.len() <= self.len);
        // SAFETY: the maker keeps these bytes writable, and `packed` is the library's own.
        unsafe { self.layout.unpack(self.base, offset, packed) };
    }
}

/// The first `len` bytes of a scratch buffer, which grows if it must.
pub(crate) fn scratch(buffer: &mut Vec<u8>, len: usize) -> Result<&mut [u8]> {
    if buffer.len() < len {
        *buffer = Vec::new();
        *buffer = zeroed_copy_buffer(len)?;
    }
    Ok(&mut buffer[..len])
}
