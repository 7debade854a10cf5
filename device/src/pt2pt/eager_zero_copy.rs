//! The zero-copy eager protocol, which spares a message of a few hundred KiB the round trip of a rendezvous.
//!
//! The sender sends a header, and the data right behind it in a tagged send. If the receive is posted by the time that the
//! header arrives, the data lands in its buffer. Otherwise it lands in the unexpected queue, under the sender's eager credits.

use smallvec::smallvec;

use super::buffering::Forward;
use super::matching::Pattern;
use super::unexpected::{Arrival, Content};
use super::wire::Packet;
use super::zero_copy::{Kind, Stripe};
use super::{Envelope, Messaging, PendingOperation, Pt2pt, Stage};
use crate::am::{Fault, MALFORMED, NO_MEMORY, Worker};
use crate::peer::PeerId;
use crate::transport::{Transport, Usage};

impl<T: Transport> Messaging<T> {
    /// Sends the long send at the front of its queue in this way. Returns whether it left, or `None` if it needs a rendezvous.
    ///
    /// Beside other long transfers a round trip leaves nothing idle. The data would also tend to reach the transport before its
    /// header has been handled, and be copied there.
    pub(super) fn send_eager_tagged(&mut self, send: usize) -> Option<bool> {
        let transfer = &self.pt2pt.transfers[send];
        let (peer, buffer) = (transfer.peer, transfer.region.iovec()?);
        let (len, endpoint) = (buffer.len(), self.worker.endpoint(peer));
        let is_in_range =
            (endpoint.capabilities.eager_bytes + 1..=endpoint.capabilities.zero_copy_eager_bytes).contains(&len);
        if !is_in_range || !endpoint.credits.has_eager(len) || self.pt2pt.zero_copy.len() > 0 {
            return None;
        }
        // A transport may stop reading at data whose receive is not posted, so the header and all before it must have left.
        self.worker.send_replies(&mut self.transport, peer);
        if self.worker.endpoint(peer).holds_frames() {
            return Some(false);
        }
        let (tag, source) = (self.transport.eager_tag(peer)?, self.transport.register(peer, buffer, Usage::Source)?);
        let packet = Packet::EagerTagged { envelope: transfer.envelope.to_wire(&self.worker.peers, peer), len, tag };
        let was_bundling = std::mem::take(&mut self.worker.is_bundling);
        let has_left = self.worker.try_send(&mut self.transport, peer, &packet, 0, |_, _| {});
        self.worker.is_bundling = was_bundling;
        if !has_left {
            self.transport.deregister(peer, source);
            return Some(false);
        }
        self.worker.endpoint(peer).credits.spend_eager(len);
        self.pt2pt.remove_send(&mut self.worker, peer, None);
        // A poll comes first. In an exchange it finds the peer's header, and posts the receive ahead of the peer's data.
        self.pt2pt
            .begin_zero_copy(send, Kind::TaggedSend { tag }, smallvec![Stripe::new(Some(source), 0..len)])
            .set_scheduled();
        self.pt2pt.defer(&mut self.worker, PendingOperation::AdvanceZeroCopy(send));
        Some(true)
    }
}

impl Pt2pt {
    pub(super) fn on_eager_tagged(
        &mut self,
        worker: &mut Worker,
        peer: PeerId,
        envelope: &Envelope,
        len: usize,
        tag: u64,
    ) -> Result<(), Fault> {
        if !(1..=worker.endpoint(peer).capabilities.zero_copy_eager_bytes).contains(&len) {
            return Err(MALFORMED);
        }
        let key = Pattern::of_message(peer, envelope);
        let receive = self.posted.take(&key).inspect(|&receive| {
            let transfer = &mut self.transfers[receive];
            transfer.on_match(peer, envelope, len, self.unexpected.messages.next_sequence());
            transfer.stage = Stage::Filling { moved: 0, len };
            worker.release_eager(peer, len);
        });
        let takes_it_as_it_is = |&receive: &usize| {
            let transfer = &self.transfers[receive];
            transfer.completion.bytes == len && transfer.fold.is_none() && transfer.region.is_contiguous()
        };
        let id = match receive.filter(takes_it_as_it_is) {
            Some(receive) => receive,
            None => {
                let id = self.begin_buffering(worker, peer, len).ok_or(NO_MEMORY)?;
                self.transfers[id].forward = Some(if let Some(receive) = receive {
                    self.transfers[receive].stage = Stage::Following(id);
                    Forward::Receive(receive)
                } else {
                    worker.endpoint(peer).credits.withhold(len);
                    Forward::Queue(
                        self.unexpected.push(key, Arrival::new(envelope, Content::Arriving { transfer: id, len })),
                    )
                });
                id
            }
        };
        self.begin_zero_copy(id, Kind::EagerReceive { tag }, smallvec![Stripe::new(None, 0..len)]).set_scheduled();
        self.defer(worker, PendingOperation::AdvanceZeroCopy(id));
        Ok(())
    }
}
