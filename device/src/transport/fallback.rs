//! `inject` and `poll_one` for a transport that has no quicker way than its `send` and its `poll`.

use bytemuck::Pod;

use super::{Capabilities, Handler, Polled, Receiver, Token, Transport};
use crate::memory::IoVec;
use crate::peer::{Cause, PeerId};

#[inline(always)]
pub(super) fn inject<H: Pod>(transport: &mut impl Transport, peer: PeerId, header: H, payload: IoVec) -> bool {
    let sent = transport.send(
        peer,
        size_of::<H>() + payload.len(),
        #[inline(always)]
        move |frame, stores| {
            let (head, rest) = frame.split_at_mut(size_of::<H>());
            head.copy_from_slice(bytemuck::bytes_of(&header));
            // SAFETY: the rest of the frame is as long as the payload, and an `IoVec` is readable.
            unsafe { stores.copy(payload.start(), rest.as_mut_ptr(), payload.len()) }
        },
    );
    matches!(sent, Ok(true))
}

/// As [`inject`], where inlining would slow down a quicker branch beside it. In a tuple, the header is stored for this
/// call alone.
#[inline(never)]
pub(super) fn inject_outlined<H: Pod>(
    transport: &mut impl Transport,
    (peer, header, payload): (PeerId, H, IoVec),
) -> bool {
    inject(transport, peer, header, payload)
}

/// Shows the first frame of a poll to a receiver, and passes everything else on.
pub(super) struct Interceptor<'a, H, R> {
    handler: &'a mut H,
    receiver: &'a mut R,
    polled: Polled,
}

impl<H, R> Interceptor<'_, H, R> {
    fn pass_on(&mut self) -> &mut H {
        if self.polled == Polled::Nothing {
            self.polled = Polled::Other;
        }
        self.handler
    }
}

impl<H: Handler, R: Receiver<H>> Handler for Interceptor<'_, H, R> {
    #[inline(always)]
    fn on_frame(&mut self, capabilities: &Capabilities, bytes: &[u8]) -> bool {
        if self.polled == Polled::Nothing && self.receiver.try_receive(self.handler, bytes) {
            self.polled = Polled::Received;
        } else {
            self.pass_on().on_frame(capabilities, bytes);
        }
        false
    }

    fn on_completion(&mut self, token: Token, result: Result<(), Cause>) {
        self.pass_on().on_completion(token, result);
    }

    fn on_peer_failure(&mut self, peer: PeerId, cause: Cause) {
        self.pass_on().on_peer_failure(peer, cause);
    }
}

/// `poll` polls the transport with the handler that it is given.
#[inline(never)]
pub(super) fn poll_one<H: Handler, R: Receiver<H>>(
    handler: &mut H,
    receiver: &mut R,
    poll: impl FnOnce(&mut Interceptor<H, R>) -> bool,
) -> Polled {
    let mut interceptor = Interceptor { handler, receiver, polled: Polled::Nothing };
    poll(&mut interceptor);
    interceptor.polled
}
