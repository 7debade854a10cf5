//! The lock of one rank's part of a window, as that rank keeps it for the origins that ask by active messages.
//!
//! Requests are granted in the order of their arrival, so neither readers nor writers starve. The exception is
//! `MPI_Win_lock_all`, which takes its locks in the order of its operations. Two ranks that each hold one and wait behind a
//! writer for the other would never go on, so such a request overtakes the writers that wait.

use std::collections::VecDeque;

use rustc_hash::FxHashSet;

use super::{LockMode, WindowId};
use crate::peer::PeerId;

/// How many requests overtake a writer before it gets its chance.
const MOST_OVERTAKES: u32 = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Waiter {
    pub(super) peer: PeerId,
    pub(super) mode: LockMode,
    /// Whether it is a reader that holds other locks of the window.
    pub(super) may_overtake: bool,
    /// The waiter's id for the window.
    pub(super) reply_to: WindowId,
    /// The holder that it has been told of.
    pub(super) told: Option<PeerId>,
}

#[derive(Default)]
pub(super) struct LockQueue {
    holders: FxHashSet<PeerId>,
    is_exclusive: bool,
    /// How many have overtaken the first waiter.
    overtakes: u32,
    pub(super) waiters: VecDeque<Waiter>,
}

impl LockQueue {
    pub(super) fn release(&mut self, peer: PeerId) {
        self.holders.remove(&peer);
    }

    pub(super) fn forget_waiter(&mut self, peer: PeerId) {
        self.waiters.retain(|waiter| waiter.peer != peer);
    }

    /// Ends the first waiter's chance, which has not been enough.
    pub(super) fn allow_overtaking(&mut self) {
        self.overtakes = 0;
    }

    pub(super) fn holder(&self) -> Option<PeerId> {
        self.holders.iter().min().copied()
    }

    /// Takes a waiter whose wait is over. It then holds the lock, unless it comes with a holder that has `failed`.
    pub(super) fn next(&mut self, mut failed: impl Iterator<Item = PeerId>) -> Option<(Waiter, Option<PeerId>)> {
        let &Waiter { peer, mode, .. } = self.waiters.front()?;
        if self.holders.is_empty() || !self.is_exclusive && mode == LockMode::Shared {
            self.holders.insert(peer);
            (self.is_exclusive, self.overtakes) = (mode == LockMode::Exclusive, 0);
            return Some((self.waiters.pop_front()?, None));
        }
        if !self.is_exclusive
            && self.overtakes < MOST_OVERTAKES
            && let Some(place) = self.waiters.iter().position(|waiter| waiter.may_overtake)
        {
            self.holders.insert(self.waiters[place].peer);
            self.overtakes += 1;
            return Some((self.waiters.remove(place)?, None));
        }
        // What a failed holder was writing may be half done, so its lock is not passed on.
        let holder = failed.find(|peer| self.holders.contains(peer))?;
        Some((self.waiters.pop_front()?, Some(holder)))
    }
}

#[cfg(test)]
mod tests {
    use super::LockMode::{Exclusive, Shared};
    use super::*;

    fn queue(modes: &[LockMode]) -> LockQueue {
        let waiter = |(rank, &mode)| Waiter {
            peer: PeerId::of_rank(rank),
            mode,
            may_overtake: false,
            reply_to: WindowId(1),
            told: None,
        };
        LockQueue { waiters: (0..).zip(modes).map(waiter).collect(), ..LockQueue::default() }
    }

    fn answers(queue: &mut LockQueue, failed: &[u32]) -> Vec<(u32, Option<u32>)> {
        let next = || queue.next(failed.iter().copied().map(PeerId::of_rank));
        std::iter::from_fn(next).map(|(waiter, holder)| (waiter.peer.number(), holder.map(PeerId::number))).collect()
    }

    #[test]
    fn readers_share_it_and_do_not_overtake_a_writer() {
        let mut queue = queue(&[Shared, Shared, Exclusive, Shared]);
        assert_eq!(answers(&mut queue, &[]), [(0, None), (1, None)]);
        for (released, granted) in [(0, &[][..]), (1, &[(2, None)]), (2, &[(3, None)])] {
            queue.release(PeerId::of_rank(released));
            assert_eq!(answers(&mut queue, &[]), granted);
        }
    }

    #[test]
    fn lock_all_overtakes_a_writer_but_not_for_ever() {
        let mut queue = queue(&[[Shared, Exclusive].as_slice(), &[Shared; MOST_OVERTAKES as usize + 1]].concat());
        queue.waiters.iter_mut().skip(2).for_each(|waiter| waiter.may_overtake = true);
        assert_eq!(answers(&mut queue, &[]).len(), 1 + MOST_OVERTAKES as usize);
        queue.allow_overtaking();
        assert_eq!(answers(&mut queue, &[]), [(MOST_OVERTAKES + 2, None)]);
    }

    #[test]
    fn only_those_that_a_failed_holder_excludes_are_denied() {
        let mut queue = queue(&[Shared, Exclusive, Shared]);
        assert_eq!(answers(&mut queue, &[7]), [(0, None)]);
        assert_eq!(answers(&mut queue, &[7, 0]), [(1, Some(0)), (2, None)]);
    }
}
