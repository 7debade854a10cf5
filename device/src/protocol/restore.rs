//! Giving up a receive without losing the message that it has matched, as when a Rust future is dropped.

use super::buffering::Forward;
use super::unexpected::{Arrival, Content};
use super::wire::Envelope;
use super::{Key, Protocol, Stage};
use crate::spare::Block;
use crate::transport::Transport;
use crate::{Error, Fate, Outcome};

impl Protocol {
    /// Cancels a [restorable](Self::receive_restorable) receive. A message that it has matched goes to the oldest posted
    /// receive that covers it, or else back to its place in the unexpected queue.
    ///
    /// If the data is on its way, the receive goes on until that has arrived in its buffer, and is copied from there.
    pub(crate) fn give_up(&mut self, transport: &mut impl Transport, id: u32) {
        let transfer = &mut self.transfers[id];
        if !std::mem::take(&mut transfer.is_restorable) || matches!(transfer.stage, Stage::Posted(_)) {
            return self.cancel(transport, id);
        }
        let Outcome { rank, tag, bytes, fate, ref error } = transfer.outcome;
        let is_whole =
            error.as_deref().is_none_or(|error| matches!(*error, Error::Truncated { sent, .. } if sent == bytes));
        if fate == Fate::Cancelled || !is_whole {
            return;
        }
        transfer.outcome.error = None;
        let envelope = Envelope { context: transfer.envelope.context, tag: tag.into(), rank, ..Envelope::default() };
        let (key, sequence) =
            (Key { context: envelope.context, tag: envelope.tag, peer: transfer.peer }, transfer.sequence);
        let content = match transfer.stage {
            Stage::Done => {
                let region = transfer.region.slice(0, bytes);
                Content::Here(self.keep_payload(&region))
            }
            Stage::Following(source) => {
                transfer.outcome.fate = Fate::Cancelled;
                self.finish(id);
                Content::Arriving { transfer: source, len: bytes }
            }
            _ => Content::Arriving { transfer: id, len: bytes },
        };
        let place = self.unexpected.restore(key, sequence, Arrival::new(&envelope, content));
        self.note_place(place);
        if let Some(receive) = self.posted.take(&key) {
            self.match_queued(place, receive);
        }
    }

    /// Tells the transfer that fills the message at `place`, if there is one, where that is.
    pub(super) fn note_place(&mut self, place: u32) {
        if let Content::Arriving { transfer, .. } = self.unexpected.messages.get(place).1.content {
            self.transfers[transfer].forward = Some(Forward::Queue(place));
        }
    }
}

impl super::Transfer {
    /// Has a restorable receive take all of a message that is too long for it, into a buffer of its own.
    pub(super) fn widen(&mut self, len: usize) {
        if let Ok(mut block) = Block::new(len) {
            // SAFETY: the transfer owns the block for as long as it has the region.
            self.region = unsafe { block.region() };
            (self.own_buffer, self.outcome.bytes) = (Some(Box::new(block)), len);
        }
    }
}
