//! Taking back sends and receives that have not matched.

use super::receive::{Arrival, Content};
use super::wire::Body;
use super::{Key, Protocol, Stage};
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
            Stage::Queued { .. } | Stage::Exposed(_) => {
                self.links.of(peer).sends.retain(|&queued| queued != id);
                if let Stage::Exposed(_) = stage {
                    transport.withdraw(peer, id);
                }
            }
            // Answers leave before sends, so this cannot be taken for a later offer under the same id.
            Stage::Offered { .. } => return self.answer(peer, Body::Retract { send: id }),
            _ => return,
        }
        self.transfers[id].outcome.fate = Fate::Cancelled;
        self.finish(id);
    }

    /// Cancels all that a plan's run has under way.
    pub(crate) fn cancel_run(&mut self, transport: &mut impl Transport, run: u32) {
        let transfers: Vec<_> = self.transfers_of_run(run).map(|(id, _)| id).collect();
        transfers.into_iter().for_each(|id| self.cancel(transport, id));
    }

    /// Drops the data of collectives' messages that will never be received. Offers are their senders' to take back.
    pub(crate) fn discard(&mut self, is_doomed: impl Fn(u64) -> bool) {
        let doomed = self.unexpected.iter().filter(|(_, key, Arrival { envelope, content })| {
            envelope.signature.is_some() && is_doomed(key.context) && matches!(content, Content::Here(_))
        });
        for place in doomed.map(|(place, ..)| place).collect::<Vec<_>>() {
            let (key, arrival) = self.unexpected.remove(place);
            self.links.release(key.peer, arrival.content.len());
        }
    }

    pub(super) fn on_retract(&mut self, peer: u32, send: u32) {
        let is_retracted = |key: &Key, Arrival { envelope, content }: &Arrival| {
            // One that has been set aside lies under another context, and counts as matched.
            key.peer == peer
                && key.context == envelope.context
                && matches!(content, Content::Offered(offer) if offer.send == send)
        };
        let found = self.unexpected.iter().find(|(_, key, arrival)| is_retracted(key, arrival));
        if let Some((place, ..)) = found {
            self.unexpected.remove(place);
            self.answer(peer, Body::Dropped { send });
        }
    }
}
