//! Short messages in one run of bytes, when nothing is in their way. They are never queued, and have no transfer.
//!
//! A receive takes its message straight from the transport, which is sound while no other receive is posted and no
//! unexpected message matches. Whatever else turns up is handled as usual, and ends the attempt.

use std::ops::ControlFlow;

use super::wire::Plain;
use super::{Key, Protocol};
use crate::copy::copy;
use crate::memcheck;
use crate::reducer::GRAIN;
use crate::transport::{Memory, Transport};

/// A longer message may come in several frames, which would be copied twice if they came before the receive was posted.
const LONGEST_AMBUSH: usize = 8 * GRAIN;

/// The sender's rank, the tag and the length of a message that has been received.
pub(crate) type Caught = (u32, u32, usize);

impl Protocol {
    /// Sends `data` as `rank` to the peer of `key`. On `false` nothing has happened; go on to [`send`](Self::send).
    #[inline(always)]
    pub(crate) fn dash(&mut self, transport: &mut impl Transport, key: Key, rank: u32, data: Memory) -> bool {
        let Some(link) = self.links.get_mut(key.peer) else { return false };
        if !link.is_clear_for(data.len) {
            return false;
        }
        let sent =
            transport.send_plain(key.peer, Plain::new(link.flow.prefix(self.me), rank, key.context, key.tag), data);
        if sent {
            link.flow.sent(true);
            link.flow.spend(data.len);
        }
        sent
    }

    /// Looks up to `patience` times for a message that fits `into`. On `None`, go on to [`receive`](Self::receive).
    #[inline(always)]
    pub(crate) fn ambush(
        &mut self,
        transport: &mut impl Transport,
        pattern: Key,
        into: Memory,
        mut patience: u32,
    ) -> Option<Caught> {
        if into.len > LONGEST_AMBUSH
            || !self.posted.is_empty()
            || self.has_backlog()
            || !self.unexpected.is_empty() && self.has_arrived(pattern.context, pattern.tag, pattern.peer)
        {
            return None;
        }
        loop {
            let found = transport.snatch(
                self,
                #[inline(always)]
                move |protocol: &mut Self, frame: &[u8]| protocol.catch(pattern, into, frame),
            );
            if let ControlFlow::Break(caught) = found {
                self.flush(transport);
                return caught;
            }
            patience = patience.checked_sub(1)?;
            std::hint::spin_loop();
        }
    }

    /// The pattern comes in parts, which lets its caller keep it in registers.
    #[inline(never)]
    fn has_arrived(&self, context: u64, tag: u64, peer: u32) -> bool {
        self.unexpected.first_covered(&Key { context, tag, peer }).is_some()
    }

    #[inline(always)]
    fn catch(&mut self, pattern: Key, into: Memory, frame: &[u8]) -> Option<Caught> {
        memcheck::arrived(frame.as_ptr(), frame.len());
        let (header, payload) = Plain::open(frame)?;
        let (prefix, Plain { rank, context, tag, .. }) = (header.prefix(), header);
        if !pattern.covers(&Key { context, tag, peer: prefix.from }) || payload.len() > into.len {
            return None;
        }
        let link = self.links.get_mut(prefix.from)?;
        if prefix.number != link.flow.awaited() || !link.early.is_empty() || link.lost.is_some() {
            return None;
        }
        link.flow.refill(&prefix);
        link.flow.consume();
        link.flow.release(payload.len());
        if link.flow.is_overdue() {
            self.links.list(prefix.from);
        }
        // SAFETY: the payload fits, and the caller keeps its memory writable and to itself.
        unsafe { copy(payload.as_ptr(), into.start, payload.len()) };
        Some((rank, tag as u32, payload.len()))
    }
}
