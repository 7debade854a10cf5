//! A blocking receive that takes its message straight from the transport, without ever being posted.
//!
//! That is sound while no other receive is posted and no unexpected message matches. Anything but the very frame awaited is
//! handled as usual, and ends the attempt.

use super::wire::Frame;
use super::{Key, Protocol};
use crate::transport::{Cause, Path, Sink, Transport};
use crate::{Outcome, Region, memcheck};

struct Ambush<'a> {
    protocol: &'a mut Protocol,
    pattern: &'a Key,
    into: &'a Region,
    /// The message's rank, tag and length.
    caught: Option<(u32, u32, usize)>,
    over: bool,
}

impl Ambush<'_> {
    #[inline(always)]
    fn catch(&mut self, bytes: &[u8]) -> Option<(u32, u32, usize)> {
        memcheck::arrived(bytes.as_ptr(), bytes.len());
        let frame = Frame::open(bytes)?;
        let (peer, (envelope, payload)) = (frame.prefix.from, frame.eager()?);
        let link = self.protocol.links.get_mut(peer)?;
        let in_turn = frame.prefix.number == link.flow.awaited() && link.early.is_empty() && link.lost.is_none();
        let wanted = self.pattern.covers(&Key { context: envelope.context, tag: envelope.tag, peer });
        if !(in_turn && wanted && payload.len() <= self.into.len()) {
            return None;
        }
        self.into.write(0, payload);
        link.flow.refill(&frame.prefix);
        link.flow.consume();
        self.protocol.links.release(peer, payload.len());
        Some((envelope.rank, envelope.tag as u32, payload.len()))
    }
}

impl Sink for Ambush<'_> {
    #[inline(always)]
    fn frame(&mut self, path: &Path, bytes: &[u8]) -> bool {
        if !std::mem::replace(&mut self.over, true) {
            self.caught = self.catch(bytes);
            if self.caught.is_some() {
                return false;
            }
        }
        self.protocol.frame(path, bytes);
        false
    }

    fn moved(&mut self, token: u32, result: Result<(), Cause>) {
        self.over = true;
        self.protocol.moved(token, result);
    }

    fn lost(&mut self, peer: u32, cause: Cause) {
        self.over = true;
        self.protocol.lost(peer, cause);
    }
}

impl Protocol {
    /// Polls up to `patience` times for a short message. On `None`, go on to [`receive`](Self::receive).
    #[inline(always)]
    pub(crate) fn ambush(
        &mut self,
        transport: &mut impl Transport,
        pattern: &Key,
        into: &Region,
        patience: u32,
    ) -> Option<Outcome> {
        if patience == 0
            || !self.posted.is_empty()
            || self.has_backlog()
            || self.unexpected.first_covered(pattern).is_some()
        {
            return None;
        }
        let mut ambush = Ambush { protocol: self, pattern, into, caught: None, over: false };
        for _ in 0..patience {
            transport.poll(&mut ambush);
            if ambush.over {
                break;
            }
            std::hint::spin_loop();
        }
        let caught = ambush.caught;
        self.flush(transport);
        caught.map(|(rank, tag, bytes)| Outcome { rank, tag, bytes, ..Outcome::default() })
    }
}
