//! A ring of slots that one process writes and the others of its communicator read, with no matching.
//!
//! The members go through the same numbered *rounds*. In each, a member may post into its own lane, reads the posts that
//! it needs, and then counts the round as finished. A slot is written again once all have finished its last round.

use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::bell::{Apart, Bell};
use super::sync::{AtomicU32, AtomicU64, Bytes};

/// The flag shares its cache line with the first bytes.
#[repr(C, align(64))]
pub(super) struct Slot<const BYTES: usize> {
    /// One more than the last round posted here.
    pub(super) stamp: AtomicU64,
    pub(super) bytes: Bytes<BYTES>,
}

/// All zeros is an unused lane.
#[repr(C)]
pub(super) struct Lane<const SLOTS: usize, const BYTES: usize> {
    pub(super) finished: Apart<AtomicU64>,
    /// How many members have let go of the lane for good.
    pub(super) leavers: Apart<AtomicU32>,
    /// Watched by members that wait for a post or for `finished`.
    pub(super) bell: Bell,
    pub(super) slots: [Slot<BYTES>; SLOTS],
}

impl<const SLOTS: usize, const BYTES: usize> Lane<SLOTS, BYTES> {
    #[inline(always)]
    fn slot(&self, round: u64) -> &Slot<BYTES> {
        &self.slots[(round % SLOTS as u64) as usize]
    }

    /// Whether the owner has finished the last round that shared a slot with `round`. If so, the first for which it has not.
    #[inline(always)]
    pub(super) fn clears(&self, round: u64, drowsy: bool) -> Option<u64> {
        let mut horizon = 0;
        let cleared = self.bell.test(drowsy, || {
            horizon = self.finished.0.load(Acquire) + SLOTS as u64;
            round < horizon
        });
        cleared.then_some(horizon)
    }

    /// Posts what `fill` writes into the first `len` bytes.
    ///
    /// # Safety
    /// The caller owns the lane, posts each round at most once, and has seen every member's lane [`clear`](Self::clears) it.
    #[inline(always)]
    pub(super) unsafe fn post(&self, round: u64, len: usize, fill: impl FnOnce(&mut [u8])) {
        let slot = self.slot(round);
        // SAFETY: all readers have finished with the slot.
        fill(unsafe { slot.bytes.write(0..len) });
        slot.stamp.store(round + 1, Release);
    }

    #[inline(always)]
    pub(super) fn has_posted(&self, round: u64, drowsy: bool) -> bool {
        self.bell.test(drowsy, || self.slot(round).stamp.load(Acquire) == round + 1)
    }

    /// # Safety
    /// The caller is a member that has seen `round` posted, and does not finish it while the slice is in use.
    #[inline(always)]
    pub(super) unsafe fn read(&self, round: u64, range: Range<usize>) -> &[u8] {
        // SAFETY: the stamp shows that the owner is done, and it waits for this member before it writes again.
        unsafe { self.slot(round).bytes.read(range) }
    }

    /// The owner has read all that it needs of the rounds before `round`.
    #[inline(always)]
    pub(super) fn finish_before(&self, round: u64) {
        self.finished.0.store(round, Release);
    }

    /// A member, the owner included, will not look at the lane again.
    pub(super) fn leave(&self) {
        self.leavers.0.fetch_add(1, Release);
    }

    /// Makes the owner's lane as new, if all `members` have left. Others must learn of that through a message.
    pub(super) fn reclaim(&self, members: u32) -> bool {
        let deserted = self.leavers.0.load(Acquire) == members;
        if deserted {
            self.leavers.0.store(0, Relaxed);
            self.finished.0.store(0, Relaxed);
            self.slots.iter().for_each(|slot| slot.stamp.store(0, Relaxed));
        }
        deserted
    }
}
