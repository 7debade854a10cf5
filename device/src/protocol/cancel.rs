//! Taking back sends and receives that have not matched.

use super::unexpected::Content;
use super::wire::Body;
use super::{Protocol, Stage};
use crate::Fate;
use crate::transport::Transport;

impl Protocol {
    /// Ends a transfer that has not matched, and marks it as cancelled. Any other goes on.
    ///
    /// Only its receiver knows whether an offer has matched, so that ends once the receiver has answered.
    pub(crate) fn cancel(&mut self, transport: &mut impl Transport, id: u32) {
        let (peer, stage) = (self.transfers[id].peer, self.transfers[id].stage);
        match stage {
            Stage::Posted(place) => drop(self.posted.remove(place)),
            Stage::Queued { position, .. } => self.links.of(peer).sends.remove(position),
            Stage::Exposed(_) => {
                self.links.of(peer).sends.pop_front();
                transport.withdraw(peer, id);
            }
            // Answers leave before sends, so this cannot be taken for a later offer under the same id.
            Stage::Offered { .. } => return self.answer(peer, Body::Retract { send: id }),
            _ => return,
        }
        self.transfers[id].outcome.fate = Fate::Cancelled;
        self.finish(id);
    }

    /// Drops the data of collectives' messages that will never be received. Offers are their senders' to take back.
    pub(crate) fn discard(&mut self, is_doomed: impl Fn(u64) -> bool) {
        let doomed = self.unexpected.messages.iter().filter(|(_, key, arrival)| {
            arrival.envelope(key).signature.is_some()
                && matches!(arrival.content, Content::Here(_))
                && is_doomed(key.context)
        });
        for place in doomed.map(|(place, ..)| place).collect::<Vec<_>>() {
            let dequeued = self.dequeue(place);
            self.links.release_queued(dequeued.key.peer, dequeued.arrival.content.len());
        }
    }

    pub(super) fn on_retract(&mut self, peer: u32, send: u32) {
        // One that a matched probe has claimed counts as matched.
        let is_unmatched = |&place: &u32| !self.unexpected.messages.get(place).1.is_claimed;
        if let Some(place) = self.unexpected.find_offer(peer, send).filter(is_unmatched) {
            self.dequeue(place);
            self.answer(peer, Body::Dropped { send });
        }
    }
}
