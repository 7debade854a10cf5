//! The form in which a transport is given a buffer: one contiguous run of bytes.

/// A pointer and a length that are known to be valid, since the only ways to make one are `unsafe` or start from a
/// [`Region`](super::Region).
#[derive(Clone, Copy, Debug)]
pub(crate) struct IoVec {
    start: *mut u8,
    len: usize,
}

// SAFETY: it only names memory, which its maker keeps valid whichever thread makes progress.
unsafe impl Send for IoVec {}

impl IoVec {
    /// # Safety
    /// The bytes stay allocated for as long as an operation or a registration that is given them lasts. Nothing else writes
    /// them meanwhile, and if an operation receives into them, they are writable and nothing else reads them.
    #[inline(always)]
    pub(crate) unsafe fn new(start: *mut u8, len: usize) -> Self {
        Self { start, len }
    }

    #[inline(always)]
    pub(crate) fn start(self) -> *mut u8 {
        self.start
    }

    #[inline(always)]
    pub(crate) fn len(self) -> usize {
        self.len
    }

    /// The `len` bytes at `offset`.
    #[inline]
    pub(crate) fn slice(self, offset: usize, len: usize) -> Self {
        assert!(offset <= self.len && len <= self.len - offset, "a slice lies outside its buffer");
        Self { start: self.start.wrapping_add(offset), len }
    }
}
