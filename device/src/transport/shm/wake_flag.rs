//! The wake-up flag, by which a process that is about to sleep asks to be woken when a peer changes shared state.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use super::sync::{AtomicU32, fence};

/// Keeps a value out of its neighbours' cache lines, and of the lines that are prefetched with them.
#[derive(Default)]
#[repr(C, align(128))]
pub(super) struct CachePadded<T>(pub(super) T);

/// The sleeper sets the flag and then reads the state. Its peer writes the state and then reads the flag. Each has a
/// full fence between the two accesses, so at least one of them sees the other's write.
#[derive(Default)]
#[repr(transparent)]
pub(super) struct WakeFlag(CachePadded<AtomicU32>);

impl WakeFlag {
    /// Tests `ready`. If that fails while the caller `is_arming` for a sleep, it sets the flag and tests again, so that
    /// whoever makes `ready` true later finds the flag set.
    #[inline(always)]
    pub(super) fn test(&self, is_arming: bool, mut ready: impl FnMut() -> bool) -> bool {
        ready()
            || is_arming && {
                // The first fence orders the caller's asleep bit, in its FIFO, before the flag.
                fence(SeqCst);
                self.0.0.swap(1, Relaxed);
                fence(SeqCst);
                ready()
            }
    }

    /// Clears the flag, and returns whether it was set. Call it after changing the state, and on `true` wake every
    /// process that might be waiting.
    #[inline(always)]
    pub(super) fn take_waiters(&self) -> bool {
        fence(SeqCst);
        let watched = self.0.0.load(Relaxed) != 0 && self.0.0.swap(0, Relaxed) != 0;
        if watched {
            fence(SeqCst);
        }
        watched
    }
}
