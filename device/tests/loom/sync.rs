//! The model checker's stand-ins for the primitives in `src/transport/shm/sync.rs`.

use std::ops::Range;
use std::slice;

pub(super) use loom::sync::atomic::{AtomicU32, AtomicU64, fence};

const LINE: usize = 64;

/// Each cache line has a checked cell, so an access that no atomic orders after the last one fails the model.
pub(super) struct Bytes<const N: usize> {
    bytes: std::cell::UnsafeCell<[u8; N]>,
    lines: Vec<loom::cell::UnsafeCell<()>>,
}

impl<const N: usize> Default for Bytes<N> {
    fn default() -> Self {
        Self { bytes: [0; N].into(), lines: (0..N.div_ceil(LINE)).map(|_| loom::cell::UnsafeCell::new(())).collect() }
    }
}

impl<const N: usize> Bytes<N> {
    fn lines(&self, range: &Range<usize>) -> &[loom::cell::UnsafeCell<()>] {
        assert!(range.end <= N);
        &self.lines[range.start / LINE..range.end.div_ceil(LINE)]
    }

    pub(super) fn prefetch_for_write(&self) {}

    pub(super) unsafe fn read(&self, range: Range<usize>) -> &[u8] {
        self.lines(&range).iter().for_each(|line| line.with(|_| ()));
        // SAFETY: the range is in bounds, and the model runs one thread at a time.
        unsafe { slice::from_raw_parts(self.bytes.get().cast::<u8>().add(range.start), range.len()) }
    }

    #[allow(clippy::mut_from_ref)]
    pub(super) unsafe fn write(&self, range: Range<usize>) -> &mut [u8] {
        self.lines(&range).iter().for_each(|line| line.with_mut(|_| ()));
        // SAFETY: the range is in bounds, and the model runs one thread at a time.
        unsafe { slice::from_raw_parts_mut(self.bytes.get().cast::<u8>().add(range.start), range.len()) }
    }
}
