//! The short ways of a transport that has none of its own, made of its usual ones.

use std::ops::ControlFlow::{self, Break, Continue};

use super::{Cause, Memory, Path, Sink, Transport};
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

/// As [`send`], where inlining would burden a quicker way beside it.
#[inline(never)]
pub(super) fn send_apart(transport: &mut impl Transport, peer: u32, header: Plain, payload: Memory) -> bool {
    send(transport, peer, header, payload)
}

struct Net<'a, S, R, C> {
    sink: &'a mut S,
    catch: C,
    result: ControlFlow<Option<R>>,
}

impl<S, R, C> Net<'_, S, R, C> {
    fn disturb(&mut self) -> &mut S {
        if self.result.is_continue() {
            self.result = Break(None);
        }
        self.sink
    }
}

impl<S: Sink, R, C: FnMut(&mut S, &[u8]) -> Option<R>> Sink for Net<'_, S, R, C> {
    #[inline(always)]
    fn frame(&mut self, path: &Path, bytes: &[u8]) -> bool {
        match self.result.is_continue().then(|| (self.catch)(self.sink, bytes)).flatten() {
            Some(caught) => self.result = Break(Some(caught)),
            None => drop(self.disturb().frame(path, bytes)),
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
pub(super) fn snatch<S: Sink, R>(
    transport: &mut impl Transport,
    sink: &mut S,
    catch: impl FnMut(&mut S, &[u8]) -> Option<R>,
) -> ControlFlow<Option<R>> {
    let mut net = Net { sink, catch, result: Continue(()) };
    transport.poll(&mut net);
    net.result
}
