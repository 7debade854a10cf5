//! Finalize: sends that nobody will receive, and operations that other threads are still blocked in.
//!
//! A process that finalizes says so to each peer for which it has an unfinished send. Once both are finalizing, no
//! receive can be posted and no send can be cancelled, so the receiver refuses the offers that have not matched.

use std::collections::{BTreeMap, BTreeSet};

use super::wire::Body;
use super::{Key, Pending, Protocol, Stage};
use crate::Error;
use crate::transport::Transport;

/// The number and the bytes of the program's messages that were never received, by context, sender and tag.
pub(crate) type Unreceived = BTreeMap<(u64, u32, u32), (u64, u64)>;

/// How far this process has come in finalize.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Phase {
    #[default]
    Running,
    /// The program can start no more sends.
    Finalizing,
    /// The transports have closed.
    Closed,
}

impl Protocol {
    pub(crate) fn begin_finalize(&mut self, transport: &mut impl Transport) {
        if std::mem::replace(&mut self.phase, Phase::Finalizing) != Phase::Running {
            return;
        }
        let sends = self.transfers.iter().filter(|(_, transfer)| transfer.envelope.is_point_to_point());
        let receivers: BTreeSet<_> = sends
            .filter_map(|(id, _)| if let Pending::Send(key) = self.pending(id)? { Some(key.peer) } else { None })
            .collect();
        receivers.into_iter().for_each(|peer| self.answer(peer, Body::Finalizing));
        let links = &self.links;
        let offers = self.unexpected.offers_from(|peer| links.get(peer).is_some_and(|link| link.is_finalizing));
        offers.into_iter().for_each(|place| self.refuse(place));
        self.flush(transport);
    }

    pub(super) fn on_finalizing(&mut self, peer: u32) {
        if !std::mem::replace(&mut self.links.of(peer).is_finalizing, true) && self.phase != Phase::Running {
            self.unexpected.offers_from(|sender| sender == peer).into_iter().for_each(|place| self.refuse(place));
        }
    }

    /// Whether a receive can no longer be posted for what `peer` offers, nor `peer` cancel it.
    pub(super) fn are_both_finalizing(&mut self, peer: u32) -> bool {
        self.phase != Phase::Running && self.links.of(peer).is_finalizing
    }

    /// Refuses the queued offer at `place`, if it is one of the program's sends.
    pub(super) fn refuse(&mut self, place: u32) {
        if self.count_unreceived(place) {
            let dequeued = self.dequeue(place);
            let send = dequeued.offer.expect("only an offer is refused").send;
            self.answer(dequeued.key.peer, Body::Refused { send });
        }
    }

    /// Returns whether the message at `place` is one of the program's sends.
    fn count_unreceived(&mut self, place: u32) -> bool {
        let (key @ &Key { context, peer, .. }, arrival) = self.unexpected.messages.get(place);
        let envelope = arrival.envelope(key);
        if envelope.is_point_to_point() {
            let (count, bytes) = self.unreceived.entry((context, peer, envelope.tag as u32)).or_default();
            (*count, *bytes) = (*count + 1, bytes.saturating_add(arrival.content.len() as u64));
        }
        envelope.is_point_to_point()
    }

    /// Stops all traffic, and returns what was never received.
    pub(crate) fn close(&mut self) -> Unreceived {
        self.phase = Phase::Closed;
        let places: Vec<_> = self.unexpected.messages.iter().map(|(place, ..)| place).collect();
        for place in places {
            self.count_unreceived(place);
        }
        self.chores.clear();
        self.links.close();
        std::mem::take(&mut self.unreceived)
    }

    /// Fails every transfer that has not ended. Unless the network `is_shut`, those whose buffers it holds never end.
    pub(crate) fn fail_unfinished(&mut self, is_shut: bool) {
        for id in self.transfers.ids() {
            match self.transfers.get(id).map(|transfer| transfer.stage) {
                // One that follows another ends with it.
                None | Some(Stage::Done | Stage::Following(_)) => continue,
                Some(Stage::Moving { .. }) if !is_shut => continue,
                Some(Stage::Posted(place)) => drop(self.posted.remove(place)),
                Some(_) => {}
            }
            self.transfers[id].outcome.error = Some(Box::new(Error::Finalized));
            self.finish(id);
        }
    }
}
