//! Short messages in one run of bytes, when nothing is in their way. They are seldom queued, or given a transfer.
//!
//! A receive takes its message straight from the transport, which is sound while no other transfer is under way and no
//! unexpected message matches. Whatever else turns up is handled as usual, and ends the attempt.

use std::hint::cold_path;

use super::wire::Plain;
use super::{Key, Protocol, Receive};
use crate::copy::copy;
use crate::reducer::GRAIN;
use crate::transport::{Catch, Haul, Memory, Transport};
use crate::{Region, memcheck};

/// A longer message may come in several frames, which would be copied twice if they came before the receive was posted.
const LONGEST_AMBUSH: usize = 8 * GRAIN;

/// A receive that looks for its message by itself.
pub(crate) struct Ambush {
    pattern: Key,
    into: Memory,
    /// The sender's rank, the tag and the length, once it has the message.
    pub(crate) caught: (u32, u32, usize),
}

impl Ambush {
    #[inline(always)]
    pub(crate) fn new(pattern: Key, into: Memory) -> Self {
        Self { pattern, into, caught: (0, 0, 0) }
    }
}

impl Protocol {
    /// Sends `data` as `rank` to the peer of `key`. On `false` nothing has happened; go on to [`send`](Self::send).
    #[inline(always)]
    pub(crate) fn dash(&mut self, transport: &mut impl Transport, key: Key, rank: u32, data: Memory) -> bool {
        let Some(link) = self.links.get_mut(key.peer) else { return false };
        if !link.is_clear_for(data.len) {
            return false;
        }
        let sent = transport.send_plain(
            key.peer,
            #[inline(always)]
            || Plain::new(link.flow.prefix(self.me), rank, key.context, key.tag),
            data,
        );
        if sent {
            link.flow.sent(true);
            link.flow.spend(data.len);
        }
        sent
    }

    /// Posts a caller's receive, unless it could end at once. On `None`, go on to [`receive`](Self::receive).
    #[inline(always)]
    pub(crate) fn lay(&mut self, pattern: Key, into: Memory) -> Option<u32> {
        if !self.losses.is_empty() || self.has_arrived(pattern) {
            return None;
        }
        // SAFETY: the caller keeps its memory writable and to itself until the receive has ended.
        let region = unsafe { Region::bytes(into.start, into.len) };
        Some(self.post(Receive::of_caller(pattern, region)))
    }

    /// Looks for the message once, and up to `patience` times more. On `false`, go on to [`receive`](Self::receive).
    #[inline(always)]
    pub(crate) fn ambush(&mut self, transport: &mut impl Transport, ambush: &mut Ambush, patience: u32) -> bool {
        if ambush.into.len > LONGEST_AMBUSH
            || self.unfinished > 0
            || self.has_backlog()
            || self.has_arrived(ambush.pattern)
        {
            return false;
        }
        let haul = match transport.snatch(self, ambush) {
            Haul::Nothing => self.lie_in_wait(transport, ambush, patience),
            haul => haul,
        };
        self.flush(transport);
        haul == Haul::Caught
    }

    /// Apart, since setting up the loop would delay a message that has arrived.
    #[inline(never)]
    fn lie_in_wait(&mut self, transport: &mut impl Transport, ambush: &mut Ambush, patience: u32) -> Haul {
        for _ in 0..patience {
            std::hint::spin_loop();
            match transport.snatch(self, ambush) {
                Haul::Nothing => {}
                haul => return haul,
            }
        }
        Haul::Nothing
    }

    #[inline(always)]
    fn has_arrived(&mut self, Key { context, tag, peer }: Key) -> bool {
        /// The pattern comes in parts, which lets the caller keep it in registers.
        #[inline(never)]
        fn look(protocol: &mut Protocol, context: u64, tag: u64, peer: u32) -> bool {
            protocol.unexpected.messages.first_covered(&Key { context, tag, peer }).is_some()
        }
        !self.unexpected.messages.is_empty() && look(self, context, tag, peer)
    }
}

impl Catch<Protocol> for Ambush {
    #[inline(always)]
    fn catch(&mut self, protocol: &mut Protocol, frame: &[u8]) -> bool {
        memcheck::arrived(frame.as_ptr(), frame.len());
        let Some((header, payload)) = Plain::open(frame) else { return false };
        let (prefix, Plain { rank, context, tag, .. }) = (header.prefix(), header);
        if !self.pattern.covers(&Key { context, tag, peer: prefix.from }) || payload.len() > self.into.len {
            return false;
        }
        let Some(link) = protocol.links.get_mut(prefix.from) else { return false };
        if prefix.number != link.flow.awaited() || !link.early.is_empty() || link.lost.is_some() {
            return false;
        }
        self.caught = (rank, tag as u32, payload.len());
        link.flow.refill(&prefix);
        link.flow.consume();
        link.flow.release(payload.len());
        let is_overdue = link.flow.is_overdue();
        // SAFETY: the payload fits, and the caller keeps its memory writable and to itself.
        unsafe { copy(payload.as_ptr(), self.into.start, payload.len()) };
        if is_overdue {
            cold_path();
            protocol.links.list(prefix.from);
        }
        true
    }
}
