//! The lock of one rank's part of a window, as that rank keeps it for the origins that ask by active messages.
//!
//! Requests are granted in the order of their arrival, so neither readers nor writers starve.

use std::collections::VecDeque;

use rustc_hash::FxHashSet;

use super::{LockMode, WindowId};
use crate::peer::PeerId;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Waiter {
    pub(super) peer: PeerId,
    pub(super) mode: LockMode,
    /// The waiter's id for the window.
    pub(super) reply_to: WindowId,
    /// The holder that it has been told of.
    pub(super) told: Option<PeerId>,
}

#[derive(Default)]
pub(super) struct LockQueue {
    holders: FxHashSet<PeerId>,
    is_exclusive: bool,
    pub(super) waiters: VecDeque<Waiter>,
}

impl LockQueue {
    pub(super) fn release(&mut self, peer: PeerId) {
        self.holders.remove(&peer);
    }

    pub(super) fn forget_waiter(&mut self, peer: PeerId) {
        self.waiters.retain(|waiter| waiter.peer != peer);
    }

    pub(super) fn holder(&self) -> Option<PeerId> {
        self.holders.iter().min().copied()
    }

    /// Takes the first waiter if its wait is over. It then holds the lock, unless it comes with a holder that has `failed`.
    pub(super) fn next(&mut self, mut failed: impl Iterator<Item = PeerId>) -> Option<(Waiter, Option<PeerId>)> {
        let &Waiter { peer, mode, .. } = self.waiters.front()?;
        if self.holders.is_empty() || !self.is_exclusive && mode == LockMode::Shared {
            self.holders.insert(peer);
            self.is_exclusive = mode == LockMode::Exclusive;
            return Some((self.waiters.pop_front()?, None));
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
        let waiter = |(rank, &mode)| Waiter { peer: PeerId::of_rank(rank), mode, reply_to: WindowId(1), told: None };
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
    fn only_those_that_a_failed_holder_excludes_are_denied() {
        let mut queue = queue(&[Shared, Exclusive, Shared]);
        assert_eq!(answers(&mut queue, &[7]), [(0, None)]);
        assert_eq!(answers(&mut queue, &[7, 0]), [(1, Some(0)), (2, None)]);
    }
}
