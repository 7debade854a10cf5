//! What the protocol is waiting for, in terms that reports can use. Nothing here is quick.

use super::matching::Pattern;
use super::{Messaging, Owner, Stage, Step, Transfer};
use crate::context::{ChannelId, Signature};
use crate::peer::PeerId;

/// What a transfer that has not completed waits for.
pub(crate) enum Awaited {
    /// Its receiver, who is the pattern's peer.
    Receiver(Pattern),
    /// A message that matches.
    Message(Pattern),
    /// The data that is on its way between this peer and itself.
    Data(PeerId),
}

impl<T> Messaging<T> {
    pub(crate) fn awaited(&self, id: usize) -> Option<Awaited> {
        let &Transfer { stage, peer, envelope, .. } = self.pt2pt.transfers.get(id)?;
        Some(match stage {
            Stage::Done => return None,
            Stage::Posted(place) => Awaited::Message(self.pt2pt.posted.pattern(place)),
            Stage::Queued { .. } | Stage::RtsSent { .. } | Stage::Streaming { .. } | Stage::Bundled => {
                Awaited::Receiver(Pattern::of_message(peer, &envelope))
            }
            Stage::Matched(_) | Stage::Filling { .. } | Stage::Following(_) | Stage::ZeroCopy => Awaited::Data(peer),
        })
    }

    /// Whether the transfer `id` has matched, so that its peer is no longer late for it.
    pub(crate) fn is_moving_data(&self, id: usize) -> bool {
        let is_streaming = self.pt2pt.transfers.get(id).is_some_and(|it| matches!(it.stage, Stage::Streaming { .. }));
        is_streaming || matches!(self.awaited(id), Some(Awaited::Data(_)))
    }

    /// How many receives wait for a message, and how many messages for a receive. Those of collectives count too.
    pub(crate) fn queue_lengths(&self) -> [usize; 2] {
        [self.pt2pt.posted.len(), self.pt2pt.unexpected.messages.iter().count()]
    }

    /// The id and the channel of each receive that waits for any source.
    pub(crate) fn wildcard_receives(&self) -> impl Iterator<Item = (usize, ChannelId)> {
        self.pt2pt.transfers.iter().filter_map(|(id, _)| match self.awaited(id)? {
            Awaited::Message(Pattern { channel, peer: PeerId::ANY, .. }) => Some((id, channel)),
            _ => None,
        })
    }

    /// The peer of transfer `id`, if that belongs to `step`.
    pub(crate) fn peer_of_step(&self, id: usize, step: Step) -> Option<PeerId> {
        self.pt2pt.transfers.get(id).filter(|transfer| transfer.owner == Owner::Step(step)).map(|own| own.peer)
    }

    /// The peers with which a transfer is under way, or for which something else is queued.
    pub(crate) fn busy_peers(&self) -> Vec<PeerId> {
        let under_way =
            self.pt2pt.transfers.iter().filter(|(_, each)| !matches!(each.stage, Stage::Posted(_) | Stage::Done));
        under_way.map(|(_, transfer)| transfer.peer).chain(self.worker.backlog().iter().copied()).collect()
    }

    /// The first id from `start` on of a transfer on `channel` whose request has been freed.
    pub(crate) fn next_detached(&self, channel: ChannelId, start: usize) -> Option<usize> {
        let is_detached = |transfer: &Transfer| transfer.owner == Owner::Nobody && transfer.envelope.channel == channel;
        (start..self.pt2pt.transfers.capacity()).find(|&id| self.pt2pt.transfers.get(id).is_some_and(is_detached))
    }

    /// The key and signature of each collective's message that no receive has taken.
    pub(crate) fn unexpected_collective_data(&self) -> impl Iterator<Item = (Pattern, Signature)> {
        self.pt2pt
            .unexpected
            .messages
            .iter()
            .filter_map(|(_, key, arrival)| Some((*key, arrival.envelope(key).signature?)))
    }
}
