//! A ring of slots that one process writes and the others of its communicator read, with no matching.
//!
//! The members go through the same numbered *rounds*. In each, a member may post (write) into its own ring, reads the
//! posts that it needs, and then counts the round as finished. A slot is written again once all have finished its last
//! round.

use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::sync::{AtomicU32, AtomicU64, Bytes};
use super::wake_flag::{CachePadded, WakeFlag};

/// The sequence number shares its cache line with the first bytes, so short data arrives with it.
#[repr(C, align(64))]
pub(super) struct Slot<const BYTES: usize> {
    /// One more than the last round posted here.
    pub(super) sequence: AtomicU64,
    pub(super) bytes: Bytes<BYTES>,
}

/// All zeros is an unused slot ring.
#[repr(C)]
pub(crate) struct SlotRing<const SLOTS: usize, const BYTES: usize> {
    /// How many rounds the owner has finished reading.
    pub(super) finished: CachePadded<AtomicU64>,
    /// How many members have detached from the ring.
    pub(super) detached: CachePadded<AtomicU32>,
    /// Set by members that sleep until the owner posts or finishes a round.
    pub(super) wake_flag: WakeFlag,
    pub(super) slots: [Slot<BYTES>; SLOTS],
}

impl<const SLOTS: usize, const BYTES: usize> SlotRing<SLOTS, BYTES> {
    #[inline(always)]
    fn slot(&self, round: u64) -> &Slot<BYTES> {
        &self.slots[(round % SLOTS as u64) as usize]
    }

    /// `None` if the owner may still be reading the previous round that used the slot of `round`. Otherwise, the first
    /// round for which that is so.
    #[inline(always)]
    pub(crate) fn free_until(&self, round: u64, is_arming: bool) -> Option<u64> {
        let mut free_until = 0;
        let is_free = self.wake_flag.test(is_arming, || {
            free_until = self.finished.0.load(Acquire) + SLOTS as u64;
            round < free_until
        });
        is_free.then_some(free_until)
    }

    /// Posts what `fill` writes into the first `len` bytes.
    ///
    /// # Safety
    /// The caller owns the ring and posts each round at most once. It has seen [`free_until`](Self::free_until) succeed
    /// for `round` on every member's ring.
    #[inline(always)]
    pub(crate) unsafe fn post(&self, round: u64, len: usize, fill: impl FnOnce(&mut [u8])) {
        let slot = self.slot(round);
        // SAFETY: every member has finished the previous round in this slot, and none reads it before the store below.
        fill(unsafe { slot.bytes.write(0..len) });
        slot.sequence.store(round + 1, Release);
    }

    #[inline(always)]
    pub(crate) fn has_posted(&self, round: u64, is_arming: bool) -> bool {
        self.wake_flag.test(is_arming, || self.slot(round).sequence.load(Acquire) == round + 1)
    }

    /// # Safety
    /// The caller is a member that has seen `round` posted, and does not finish it while the slice is in use.
    #[inline(always)]
    pub(crate) unsafe fn read(&self, round: u64, range: Range<usize>) -> &[u8] {
        // SAFETY: the sequence number showed that the owner had finished writing, and the owner does not write the slot
        // again until this member finishes the round.
        unsafe { self.slot(round).bytes.read(range) }
    }

    /// Records that the owner has read all that it needs of the rounds before `round`.
    #[inline(always)]
    pub(crate) fn finish_before(&self, round: u64) {
        self.finished.0.store(round, Release);
    }

    /// Whether a member sleeps until the owner posts or finishes a round. The owner calls it after doing either.
    #[inline(always)]
    pub(crate) fn take_waiters(&self) -> bool {
        self.wake_flag.take_waiters()
    }

    /// Records that a member, which may be the owner, will not access the ring again.
    pub(crate) fn detach(&self) {
        self.detached.0.fetch_add(1, Release);
    }

    /// Resets the owner's ring if all `members` have detached, and returns whether it did. The next users must learn of
    /// the ring through a message, which orders the reset before their accesses.
    pub(crate) fn reclaim(&self, members: u32) -> bool {
        let is_unused = self.detached.0.load(Acquire) == members;
        if is_unused {
            self.detached.0.store(0, Relaxed);
            self.finished.0.store(0, Relaxed);
            self.slots.iter().for_each(|slot| slot.sequence.store(0, Relaxed));
        }
        is_unused
    }
}
