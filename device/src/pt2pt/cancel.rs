//! Cancelling sends and receives that have not matched.

use super::unexpected::{Arrival, Content};
use super::wire::Packet;
use super::{Messaging, Pattern, Pt2pt, Stage};
use crate::am::Worker;
use crate::context::{Channel, ContextId};
use crate::peer::PeerId;
use crate::request::Ending;
use crate::transport::Transport;

impl<T: Transport> Messaging<T> {
    /// Completes a transfer that has not matched, and marks it as cancelled. Any other goes on. Follow with a flush.
    ///
    /// Only its receiver knows whether an RTS has matched, so such a send completes once the receiver has answered.
    pub(crate) fn cancel(&mut self, id: usize) {
        let (peer, stage) = (self.pt2pt.transfers[id].peer, self.pt2pt.transfers[id].stage);
        match stage {
            Stage::Posted(place) => _ = self.pt2pt.posted.remove(place),
            Stage::Queued { position, .. } => {
                self.pt2pt.remove_send(&mut self.worker, peer, Some(position));
                self.end_zero_copy(id);
            }
            // Replies leave before data, so this cannot be taken for a later RTS under the same id.
            Stage::RtsSent { .. } => return self.worker.reply(peer, &Packet::Cancel { send: id as u32 }),
            _ => return,
        }
        self.pt2pt.transfers[id].completion.ending = Ending::Cancelled;
        self.pt2pt.finish(&mut self.worker, id);
    }

    /// Cancels the oldest posted receive that a message with this `key` would match.
    pub(crate) fn cancel_posted(&mut self, key: &Pattern) {
        if let Some(id) = self.pt2pt.posted.take(key) {
            self.pt2pt.transfers[id].completion.ending = Ending::Cancelled;
            self.pt2pt.finish(&mut self.worker, id);
        }
    }

    /// Drops the data that has arrived for the collectives of failed communicators. An RTS is its sender's to cancel.
    pub(crate) fn discard_collective_data(&mut self, has_failed: impl Fn(ContextId) -> bool) {
        self.discard_unexpected(|key, arrival| {
            arrival.envelope(key).signature.is_some() && has_failed(key.channel.context())
        });
    }

    /// Drops the unexpected messages that have arrived whole and that `is_obsolete`.
    pub(super) fn discard_unexpected(&mut self, is_obsolete: impl Fn(&Pattern, &Arrival) -> bool) {
        let messages = self.pt2pt.unexpected.messages.iter();
        let obsolete = messages.filter(|(_, key, it)| matches!(it.content, Content::Here(_)) && is_obsolete(key, it));
        for place in obsolete.map(|(place, ..)| place).collect::<Vec<_>>() {
            let dequeued = self.pt2pt.dequeue(&mut self.worker, place);
            self.worker.release_queued_eager(dequeued.key.peer, dequeued.arrival.content.len());
        }
    }
}

impl Pt2pt {
    pub(super) fn on_cancel(&mut self, worker: &mut Worker, peer: PeerId, send: u32) {
        // One that a matched probe has taken counts as matched.
        let is_unmatched = |&place: &u32| !self.unexpected.messages.get(place).0.channel.is(Channel::Matched);
        if let Some(place) = self.unexpected.find_rts(peer, send).filter(is_unmatched) {
            self.dequeue(worker, place);
            worker.reply(peer, &Packet::Cancelled { send });
        }
    }
}
