//! The receiver's side of the eager protocol, in which a message arrives without a handshake, in one frame or in several.

use super::matching::Pattern;
use super::unexpected::{Arrival, Content, Payload};
use super::{Envelope, Pt2pt, Stage};
use crate::am::{Fault, MALFORMED, NO_MEMORY, Worker};
use crate::memory::Block;
use crate::peer::PeerId;

/// An eager message of which only some fragments have come.
pub(super) enum Reassembly {
    /// It has matched this receive.
    Into(usize),
    /// It is matched once whole, which keeps order, since no other envelope from its sender can come between.
    Unmatched { envelope: Envelope, block: Block, filled: usize },
}

impl Pt2pt {
    #[inline(always)]
    pub(super) fn on_eager(
        &mut self,
        worker: &mut Worker,
        peer: PeerId,
        envelope: &Envelope,
        payload: &[u8],
    ) -> Result<(), Fault> {
        if !self.deliver_to_posted(worker, peer, envelope, payload) {
            let payload = self.unexpected.copy(payload).ok_or(NO_MEMORY)?;
            self.queue_unexpected(worker, peer, envelope, payload);
        }
        Ok(())
    }

    pub(super) fn on_eager_first(
        &mut self,
        worker: &mut Worker,
        peer: PeerId,
        envelope: Envelope,
        len: usize,
        payload: &[u8],
    ) -> Result<(), Fault> {
        if self.queues(peer).reassembly.is_some()
            || len <= payload.len()
            || len > worker.endpoint(peer).capabilities.eager_bytes
        {
            return Err(MALFORMED);
        }
        let reassembly = match self.posted.take(&Pattern::of_message(peer, &envelope)) {
            Some(id) => {
                let transfer = &mut self.transfers[id];
                transfer.on_match(peer, &envelope, len, self.unexpected.messages.next_sequence());
                transfer.store(0, payload);
                transfer.stage = Stage::Filling { moved: payload.len(), len };
                worker.release_eager(peer, len);
                Reassembly::Into(id)
            }
            None => {
                let mut block = self.unexpected.pool.take(len).map_err(|_| NO_MEMORY)?;
                block.bytes_mut()[..payload.len()].copy_from_slice(payload);
                Reassembly::Unmatched { envelope, block, filled: payload.len() }
            }
        };
        self.queues(peer).reassembly = Some(reassembly);
        Ok(())
    }

    pub(super) fn on_eager_rest(&mut self, worker: &mut Worker, peer: PeerId, payload: &[u8]) -> Result<(), Fault> {
        let left = match self.queues(peer).reassembly.take().ok_or(MALFORMED)? {
            Reassembly::Into(id) => (!self.on_data(worker, peer, id, payload)?).then_some(Reassembly::Into(id)),
            Reassembly::Unmatched { envelope, mut block, filled } => {
                let end = filled + payload.len();
                block.bytes_mut().get_mut(filled..end).ok_or(MALFORMED)?.copy_from_slice(payload);
                if end < block.bytes().len() {
                    Some(Reassembly::Unmatched { envelope, block, filled: end })
                } else if self.deliver_to_posted(worker, peer, &envelope, block.bytes()) {
                    self.unexpected.pool.give(block);
                    None
                } else {
                    self.queue_unexpected(worker, peer, &envelope, Payload::Block(block));
                    None
                }
            }
        };
        self.queues(peer).reassembly = left;
        Ok(())
    }

    /// Stores the next fragment of a message that has matched `receive`. Returns whether it was the last.
    pub(super) fn on_data(
        &mut self,
        worker: &mut Worker,
        peer: PeerId,
        receive: usize,
        payload: &[u8],
    ) -> Result<bool, Fault> {
        let transfer = self.transfers.get_mut(receive).filter(|transfer| transfer.peer == peer).ok_or(MALFORMED)?;
        let Stage::Filling { moved, len } = transfer.stage else { return Err(MALFORMED) };
        let left = (len - moved).checked_sub(payload.len()).ok_or(MALFORMED)?;
        transfer.store(moved, payload);
        transfer.stage = Stage::Filling { moved: len - left, len };
        if left == 0 {
            self.finish(worker, receive);
        }
        Ok(left == 0)
    }

    /// Gives a whole message to the posted receive that it matches, if there is one.
    #[inline(always)]
    fn deliver_to_posted(&mut self, worker: &mut Worker, peer: PeerId, envelope: &Envelope, payload: &[u8]) -> bool {
        let Some(id) = self.posted.take(&Pattern::of_message(peer, envelope)) else { return false };
        let transfer = &mut self.transfers[id];
        transfer.on_match(peer, envelope, payload.len(), self.unexpected.messages.next_sequence());
        transfer.store(0, payload);
        self.finish(worker, id);
        worker.release_eager(peer, payload.len());
        true
    }

    #[inline(always)]
    fn queue_unexpected(&mut self, worker: &mut Worker, peer: PeerId, envelope: &Envelope, payload: Payload) {
        worker.endpoint(peer).credits.withhold(payload.bytes().len());
        self.unexpected.push(Pattern::of_message(peer, envelope), Arrival::new(envelope, Content::Here(payload)));
    }
}
