//! The primitives that shared structures are made of. The model checker substitutes its own for this module.

use std::cell::UnsafeCell;
use std::ops::Range;
use std::slice;
pub(super) use std::sync::atomic::{AtomicU32, AtomicU64, fence};

/// Shared bytes, access to which is ordered by some atomic variable outside them.
#[repr(transparent)]
pub(crate) struct Bytes<const N: usize>(UnsafeCell<[u8; N]>);

// SAFETY: the bytes are reached only through `read` and `write`, whose callers must rule out data races.
unsafe impl<const N: usize> Sync for Bytes<N> {}

impl<const N: usize> Bytes<N> {
    #[inline(always)]
    fn start(&self, range: &Range<usize>) -> *mut u8 {
        assert!(range.start <= range.end && range.end <= N, "a range lies outside its shared buffer");
        self.0.get().cast::<u8>().wrapping_add(range.start)
    }

    /// Starts to fetch their first cache line, for this core to write.
    #[inline(always)]
    pub(super) fn prefetch_for_write(&self) {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: a prefetch changes nothing, and processors that lack this one pass over it.
        unsafe {
            std::arch::asm!("prefetchw [{}]", in(reg) self.0.get(), options(nostack, readonly, preserves_flags));
        }
    }

    /// # Safety
    /// Every write to the range happened before, and none happens while the slice is in use.
    #[inline(always)]
    pub(crate) unsafe fn read(&self, range: Range<usize>) -> &[u8] {
        // SAFETY: `start` checks the bounds, and the caller excludes writes to the range while the slice lives.
        unsafe { slice::from_raw_parts(self.start(&range), range.len()) }
    }

    /// # Safety
    /// Every other use of the range happened before, and none happens while the slice is in use.
    #[inline(always)]
    #[allow(clippy::mut_from_ref)]
    pub(crate) unsafe fn write(&self, range: Range<usize>) -> &mut [u8] {
        // SAFETY: `start` checks the bounds, and the caller excludes all other access while the slice lives.
        unsafe { slice::from_raw_parts_mut(self.start(&range), range.len()) }
    }
}
