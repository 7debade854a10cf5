//! The short ways of a transport that has none of its own, made of its usual ones.

use super::{Catch, Cause, Haul, Memory, Path, Sink, Transport};
use crate::protocol::Plain;

#[inline(always)]
pub(super) fn send(transport: &mut impl Transport, peer: u32, header: Plain, payload: Memory) -> bool {
    let sent = transport.send(
        peer,
        size_of::<Plain>() + payload.len,
        #[inline(always)]
        move |frame, stores| {
            let (head, rest) = frame.split_at_mut(size_of::<Plain>());
            head.copy_from_slice(bytemuck::bytes_of(&header));
            // SAFETY: the rest of the frame is as long as the payload, which its owner keeps readable.
            unsafe { stores.copy(payload.start, rest.as_mut_ptr(), payload.len) }
        },
    );
    matches!(sent, Ok(true))
}

/// As [`send`], where inlining would burden a quicker way beside it. In a tuple, the header is stored for this call alone.
#[inline(never)]
pub(super) fn send_apart(transport: &mut impl Transport, (peer, header, payload): (u32, Plain, Memory)) -> bool {
    send(transport, peer, header, payload)
}

struct Net<'a, S, C> {
    sink: &'a mut S,
    catch: &'a mut C,
    haul: Haul,
}

impl<S, C> Net<'_, S, C> {
    fn disturb(&mut self) -> &mut S {
        if self.haul == Haul::Nothing {
            self.haul = Haul::Other;
        }
        self.sink
    }
}

impl<S: Sink, C: Catch<S>> Sink for Net<'_, S, C> {
    #[inline(always)]
    fn frame(&mut self, path: &Path, bytes: &[u8]) -> bool {
        if self.haul == Haul::Nothing && self.catch.catch(self.sink, bytes) {
            self.haul = Haul::Caught;
        } else {
            self.disturb().frame(path, bytes);
        }
        false
    }

    fn moved(&mut self, token: u32, result: Result<(), Cause>) {
        self.disturb().moved(token, result);
    }

    fn lost(&mut self, peer: u32, cause: Cause) {
        self.disturb().lost(peer, cause);
    }
}

#[inline(never)]
pub(super) fn snatch<S: Sink>(transport: &mut impl Transport, sink: &mut S, catch: &mut impl Catch<S>) -> Haul {
    let mut net = Net { sink, catch, haul: Haul::Nothing };
    transport.poll(&mut net);
    net.haul
}
