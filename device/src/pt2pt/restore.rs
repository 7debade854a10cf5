//! Cancelling a receive without losing the message that it has matched, as when a Rust future is dropped.

use super::buffering::Forward;
use super::matching::Pattern;
use super::unexpected::{Arrival, Content};
use super::{Envelope, Messaging, Pt2pt, Stage};
use crate::am::Worker;
use crate::error::Error;
use crate::request::{Completion, Ending};
use crate::transport::Transport;

impl<T: Transport> Messaging<T> {
    /// Cancels a [restorable](Self::receive_restorable) receive. A message that it has matched goes to the oldest posted
    /// receive that covers it, or else back to its place in the unexpected queue. Follow with a flush.
    ///
    /// If the data is on its way, the receive goes on until that has arrived in its buffer, and is copied from there.
    pub(crate) fn restore(&mut self, id: usize) {
        let transfer = &mut self.pt2pt.transfers[id];
        if std::mem::take(&mut transfer.is_restorable) && !matches!(transfer.stage, Stage::Posted(_)) {
            self.pt2pt.restore_message(&mut self.worker, id);
        } else {
            self.cancel(id);
        }
    }
}

impl Pt2pt {
    fn restore_message(&mut self, worker: &mut Worker, id: usize) {
        let transfer = &mut self.transfers[id];
        let Completion { rank, tag, bytes, ending, ref error } = transfer.completion;
        let is_whole =
            error.as_deref().is_none_or(|error| matches!(*error, Error::Truncated { sent, .. } if sent == bytes));
        if ending == Ending::Cancelled || !is_whole {
            return;
        }
        transfer.completion.error = None;
        let envelope = Envelope { channel: transfer.envelope.channel, tag: tag.into(), rank, ..Envelope::default() };
        let (key, sequence) = (Pattern::of_message(transfer.peer, &envelope), transfer.sequence);
        let content = match transfer.stage {
            Stage::Done => {
                let region = transfer.region.slice(0, bytes);
                Content::Here(self.keep_payload(&region))
            }
            Stage::Following(source) => {
                transfer.completion.ending = Ending::Cancelled;
                self.finish(worker, id);
                Content::Arriving { transfer: source, len: bytes }
            }
            _ => Content::Arriving { transfer: id, len: bytes },
        };
        let place = self.unexpected.restore(key, sequence, Arrival::new(&envelope, content));
        self.note_place(place);
        if let Some(receive) = self.posted.take(&key) {
            self.match_unexpected(worker, place, receive);
        }
    }

    /// Tells the transfer that fills the message at `place`, if there is one, where that is.
    pub(super) fn note_place(&mut self, place: u32) {
        if let Content::Arriving { transfer, .. } = self.unexpected.messages.get(place).1.content {
            self.transfers[transfer].forward = Some(Forward::Queue(place));
        }
    }
}
