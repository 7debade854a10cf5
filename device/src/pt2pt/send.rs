//! Sends. A message takes the first of three ways that is open to it:
//!
//! 1. The fast path: short, contiguous, and injected with a header of fixed size.
//! 2. One frame that is packed in place, for a type with gaps or a collective's message.
//! 3. The peer's send queue, from which it leaves as eager fragments, as an eager tagged send, or as the RTS of a rendezvous.
//!
//! The first two complete within the call, and make neither a transfer nor a request.

use super::wire::{EAGER, Packet, PlainEager};
use super::zero_copy::{Kind, Stripes, token};
use super::{Caller, Envelope, Messaging, Stage, Starter, Transfer};
use crate::context::{Channel, ContextId};
use crate::error::Error;
use crate::memory::{FRAGMENT_ALIGN, IoVec, Region};
use crate::peer::PeerId;
use crate::request::{Completion, Started};
use crate::transport::{Capabilities, Posted, Transport, ZeroCopy};

/// So many long transfers can be under way before the next one's RTS waits for a bundle.
const UNBUNDLED_RENDEZVOUS: usize = 2;

/// Where one of the program's messages goes, and what it is matched by.
#[derive(Clone, Copy, Debug)]
pub struct Destination {
    /// The receiver.
    pub peer: PeerId,
    /// The communicator's context.
    pub context: ContextId,
    /// The tag.
    pub tag: u32,
    /// The sender's rank in the communicator.
    pub source_rank: u32,
}

/// The length of the next frame of a message of `len` bytes, of which `moved` have left. Fragments hold whole elements.
fn fragment_len(capabilities: &Capabilities, len: usize, moved: usize) -> usize {
    let most = (len / 4).clamp(capabilities.fragment_bytes, capabilities.frame_bytes);
    let (left, whole_elements) = (len - moved, most - most % FRAGMENT_ALIGN);
    // Equal fragments overlap better than long ones and a short one.
    if left <= most { left } else { left.div_ceil(left.div_ceil(whole_elements)).next_multiple_of(FRAGMENT_ALIGN) }
}

impl<T: Transport> Messaging<T> {
    /// The fast path of a standard send. On `false` nothing has happened; go on to [`send`](Self::send).
    #[inline(always)]
    pub(crate) fn inject(&mut self, to: Destination, payload: IoVec) -> bool {
        let (channel, rank, tag) = (to.context.channel(Channel::PointToPoint), to.source_rank, to.tag.into());
        self.worker.is_own_context(to.context)
            && self.worker.inject_eager(
                &mut self.transport,
                to.peer,
                (
                    EAGER,
                    #[inline(always)]
                    |header| PlainEager { header, rank, channel, tag },
                ),
                payload,
            )
    }

    /// Starts one of the program's sends. A synchronous one completes only after its receive has matched.
    #[inline(always)]
    pub(crate) fn send(&mut self, to: Destination, data: &Region, is_synchronous: bool) -> Started {
        let channel = to.context.channel(Channel::PointToPoint);
        if let Some(error) = self.pt2pt.refusal(channel, true) {
            return Started::Done(Completion::failed(error));
        }
        let envelope =
            Envelope { channel, tag: to.tag.into(), rank: to.source_rank, signature: None, has_error: false };
        self.send_envelope(to.peer, envelope, data, is_synchronous, Caller)
    }

    /// Runs `body`. If `more_follow`, the short frames that it sends may wait for the next send or flush, to leave in a bundle.
    #[inline(always)]
    pub(crate) fn bundling<R>(&mut self, more_follow: bool, body: impl FnOnce(&mut Self) -> R) -> R {
        let was_bundling = self.worker.is_bundling;
        self.worker.is_bundling |= more_follow;
        let result = body(self);
        self.worker.is_bundling = was_bundling;
        result
    }

    /// Starts a send with any envelope.
    #[inline(always)]
    pub(crate) fn send_envelope<S: Starter>(
        &mut self,
        peer: PeerId,
        envelope: Envelope,
        data: &Region,
        is_synchronous: bool,
        starter: S,
    ) -> Started<S::Id> {
        let len = data.len();
        if self.worker.open(peer, || self.transport.capabilities(peer)).is_clear_for_frame(len)
            && !is_synchronous
            && self.worker.try_send(
                &mut self.transport,
                peer,
                &Packet::Eager(envelope.to_wire(&self.worker.peers, peer)),
                len,
                #[inline(always)]
                |out, stores| data.read_with(0, out, stores),
            )
        {
            let endpoint = self.worker.endpoint(peer);
            endpoint.credits.spend_eager(len);
            return if endpoint.has_bundle() {
                self.begin_bundled(peer, envelope, starter)
            } else {
                Started::Done(Completion::default())
            };
        }
        self.enqueue(peer, envelope, data.clone(), is_synchronous, starter)
    }

    /// A send whose frame has joined a bundle completes when that has left, or its caller might never be back for it.
    #[inline(never)]
    fn begin_bundled<S: Starter>(&mut self, peer: PeerId, envelope: Envelope, starter: S) -> Started<S::Id> {
        let (id, known_as) =
            self.pt2pt.begin(&mut self.worker, starter, || Transfer::new(peer, Region::EMPTY, envelope));
        self.finish_once_sent(id);
        Started::Pending(known_as)
    }

    /// Completes a send that has no frames left to make, now or when its peer's bundle has left.
    fn finish_once_sent(&mut self, send: usize) {
        if self.worker.endpoint(self.pt2pt.transfers[send].peer).has_bundle() {
            self.pt2pt.transfers[send].stage = Stage::Bundled;
            self.pt2pt.bundled.push(send);
        } else {
            self.pt2pt.finish(&mut self.worker, send);
        }
    }

    /// Completes the sends whose bundles have left. Those of a peer that has failed are left to fail.
    pub(super) fn finish_bundled(&mut self) {
        for place in (0..self.pt2pt.bundled.len()).rev() {
            let send = self.pt2pt.bundled.swap_remove(place);
            let transfer = self.pt2pt.transfers.get(send).filter(|transfer| matches!(transfer.stage, Stage::Bundled));
            if transfer.is_some_and(|transfer| !self.worker.is_shut(transfer.peer)) {
                self.finish_once_sent(send);
            }
        }
    }

    #[inline(never)]
    fn enqueue<S: Starter>(
        &mut self,
        peer: PeerId,
        envelope: Envelope,
        data: Region,
        is_synchronous: bool,
        starter: S,
    ) -> Started<S::Id> {
        let endpoint = self.worker.endpoint(peer);
        if data.len() <= endpoint.capabilities.eager_bytes && !endpoint.credits.has_eager(data.len()) {
            // The eager credits may be on their way back, and head-to-head sends count on them.
            self.progress();
        }
        if let Some(cause) = self.worker.failures().get(&peer) {
            return Started::Done(Completion::failed(Error::Peer { peer, cause: cause.clone() }));
        }
        let (id, known_as) = self.pt2pt.begin(&mut self.worker, starter, || Transfer::new(peer, data, envelope));
        let position = self.pt2pt.push_send(&mut self.worker, peer, id);
        self.pt2pt.transfers[id].stage = Stage::Queued { is_synchronous, position };
        // On sockets its data will wait for a later call anyway. While earlier messages keep the link busy, so can its RTS.
        let capabilities = &self.worker.endpoint(peer).capabilities;
        let is_one_of_many = capabilities.zero_copy == ZeroCopy::Tagged
            && self.pt2pt.transfers[id].region.len() > capabilities.eager_bytes
            && self.pt2pt.zero_copy.len() >= UNBUNDLED_RENDEZVOUS;
        if self.worker.is_bundling || is_one_of_many {
            self.bundling(true, Self::send_backlog);
        } else {
            self.flush();
        }
        if self.pt2pt.queues(peer).sends.front().is_some() || !self.pt2pt.pending.is_empty() {
            // A poll may free the room that it lacks or precede its tagged send, and the caller may not be back for a while.
            self.progress();
        }
        Started::Pending(known_as)
    }

    /// Sends frames from the peers' queues, as far as there are credits and room. Returns whether any left.
    pub(super) fn send_backlog(&mut self) -> bool {
        let mut busy = false;
        for place in (0..self.pt2pt.backlog.len()).rev() {
            let peer = self.pt2pt.backlog[place];
            while self.pt2pt.queues(peer).next_send().is_some_and(|send| self.send_next_frame(send)) {
                busy = true;
            }
            let queues = self.pt2pt.queues(peer);
            if queues.next_send().is_none() {
                queues.is_in_backlog = false;
                self.pt2pt.backlog.swap_remove(place);
            }
        }
        busy
    }

    /// Sends the next frame of a send that is at the front of one of its peer's queues. Returns whether it left.
    fn send_next_frame(&mut self, send: usize) -> bool {
        let transfer = &self.pt2pt.transfers[send];
        let (peer, len) = (transfer.peer, transfer.region.len());
        let envelope = transfer.envelope.to_wire(&self.worker.peers, peer);
        let endpoint = self.worker.endpoint(peer);
        if !endpoint.credits.may_send_data() {
            return false;
        }
        let capabilities = endpoint.capabilities;
        let (packet, receive, moved, len) = match transfer.stage {
            Stage::Streaming { receive, moved, len } => {
                (receive.map_or(Packet::EagerRest, |receive| Packet::Data { receive }), receive, moved, len)
            }
            Stage::Queued { is_synchronous, .. }
                if is_synchronous || len > capabilities.eager_bytes || !endpoint.credits.has_eager(len) =>
            {
                let sent = if is_synchronous { None } else { self.send_eager_tagged(send) };
                return sent.unwrap_or_else(|| self.send_rts(send, is_synchronous));
            }
            _ if len > capabilities.fragment_bytes => (Packet::EagerFirst(envelope, len), None, 0, len),
            _ => (Packet::Eager(envelope), None, 0, len),
        };
        if matches!(packet, Packet::Eager(_))
            && len > capabilities.copied_bytes
            && let Some(sent) = self.send_in_place(send, packet)
        {
            return sent;
        }
        let (transfer, fragment) = (&mut self.pt2pt.transfers[send], fragment_len(&capabilities, len, moved));
        let fill = |out: &mut [u8], stores| transfer.region.read_with(moved, out, stores);
        if !self.worker.try_send(&mut self.transport, peer, &packet, fragment, fill) {
            return false;
        }
        if matches!(packet, Packet::Eager(_) | Packet::EagerFirst(..)) {
            self.worker.endpoint(peer).credits.spend_eager(len);
        }
        transfer.stage = Stage::Streaming { receive, moved: moved + fragment, len };
        if moved + fragment == len {
            match receive {
                None => self.pt2pt.remove_send(&mut self.worker, peer, None),
                Some(_) => _ = self.pt2pt.queues(peer).streams.pop_front(),
            }
            self.finish_once_sent(send);
        }
        true
    }

    /// Sends a whole eager message from the caller's buffer. Returns whether it left, or `None` if it must be copied.
    fn send_in_place(&mut self, send: usize, packet: Packet) -> Option<bool> {
        let (peer, payload) = (self.pt2pt.transfers[send].peer, self.pt2pt.transfers[send].region.iovec()?);
        let posted = match self.worker.try_send_zero_copy(&mut self.transport, peer, &packet, payload, token(send, 0)) {
            Posted::Unsupported => return None,
            Posted::NoRoom => return Some(false),
            posted => posted,
        };
        self.worker.endpoint(peer).credits.spend_eager(payload.len());
        self.pt2pt.remove_send(&mut self.worker, peer, None);
        if posted == Posted::InFlight {
            self.pt2pt.begin_zero_copy(send, Kind::Frame, Stripes::new()).set_in_flight();
        } else {
            self.pt2pt.finish(&mut self.worker, send);
        }
        Some(true)
    }
}
