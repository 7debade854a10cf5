//! Memory that keeps its pages until its owner says so, as that of `MPI_Alloc_mem` does. Its registrations can be cached
//! where the kernel reports nothing.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, Once, PoisonError, Weak};

/// The end of each range by its start, and what its registrations know it by.
type Ranges = BTreeMap<usize, (usize, Arc<()>)>;

static FREED: AtomicU64 = AtomicU64::new(0);
static FORKS: AtomicU64 = AtomicU64::new(0);

fn ranges() -> MutexGuard<'static, Ranges> {
    static RANGES: Mutex<Ranges> = Mutex::new(BTreeMap::new());
    RANGES.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Tells the registration cache, for as long as it lives, that some memory keeps its pages.
pub struct StableMemory {
    start: usize,
}

impl StableMemory {
    /// # Safety
    /// Until the result is dropped, the `len` bytes at `start` are neither unmapped nor discarded, and no other
    /// `StableMemory` has any of them.
    pub unsafe fn new(start: *const u8, len: usize) -> Self {
        ranges().insert(start.addr(), (start.addr() + len, Arc::default()));
        Self { start: start.addr() }
    }
}

impl Drop for StableMemory {
    fn drop(&mut self) {
        // The range is dropped within this statement, so whoever sees the new count finds its owner gone.
        let is_registered = ranges().remove(&self.start).is_some_and(|(_, owner)| Arc::weak_count(&owner) > 0);
        if is_registered {
            FREED.fetch_add(1, Ordering::Release);
        }
    }
}

/// The stable memory that holds all of `bytes`, if any does. It has no strong count once that is freed.
pub(super) fn owner_of(bytes: &Range<usize>) -> Option<Weak<()>> {
    let ranges = ranges();
    let (_, (end, owner)) = ranges.range(..=bytes.start).next_back()?;
    (bytes.end <= *end).then(|| Arc::downgrade(owner))
}

/// How often registered stable memory has been freed.
pub(super) fn frees() -> u64 {
    FREED.load(Ordering::Acquire)
}

/// How often this process has forked since the first call.
///
/// Before Linux 5.9, a parent that writes to a page after a fork may move to a copy of it, and nothing reports that.
pub(super) fn forks() -> u64 {
    static COUNTING: Once = Once::new();
    extern "C" fn count() {
        FORKS.fetch_add(1, Ordering::Release);
    }
    // SAFETY: the handler only adds to an atomic. It fails for lack of memory alone.
    COUNTING.call_once(|| assert_eq!(unsafe { libc::pthread_atfork(None, Some(count), None) }, 0));
    FORKS.load(Ordering::Acquire)
}
