//! The handshake by which a process that is about to sleep asks to be told of a change in another's memory.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use super::sync::{AtomicU32, fence};

/// Keeps a value out of its neighbours' cache lines, and of the lines that are prefetched with them.
#[derive(Default)]
#[repr(C, align(128))]
pub(super) struct Apart<T>(pub(super) T);

/// The sleeper writes the bell and then reads the state; the changer writes the state and then reads the bell. With a
/// full fence in the middle of each, at least one sees the other.
#[derive(Default)]
#[repr(transparent)]
pub(super) struct Bell(Apart<AtomicU32>);

impl Bell {
    /// Tests `ready`. If the caller is `drowsy` and gets `false`, whoever changes that finds the bell watched.
    #[inline(always)]
    pub(super) fn test(&self, drowsy: bool, mut ready: impl FnMut() -> bool) -> bool {
        ready()
            || drowsy && {
                // The first fence orders the caller's mark of sleep before the bell.
                fence(SeqCst);
                self.0.0.swap(1, Relaxed);
                fence(SeqCst);
                ready()
            }
    }

    /// Call after a change. If it returns `true`, wake every process that might be watching.
    #[inline(always)]
    pub(super) fn is_watched(&self) -> bool {
        fence(SeqCst);
        let watched = self.0.0.load(Relaxed) != 0 && self.0.0.swap(0, Relaxed) != 0;
        if watched {
            fence(SeqCst);
        }
        watched
    }
}
