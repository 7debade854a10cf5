//! What the protocol is waiting for, in terms that reports can use. Nothing here is quick.

use super::{ANY_PEER, Key, LETTERS, Owner, Protocol, Stage, Transfer};
use crate::Signature;

/// A transfer that has not ended.
pub(crate) enum Pending {
    /// With its receiver as the peer.
    Send(Key),
    /// A receive that has not matched.
    Receive(Key),
    /// One that has, and waits for this peer's data.
    Data(u32),
}

impl Protocol {
    pub(crate) fn pending(&self, id: u32) -> Option<Pending> {
        let &Transfer { stage, peer, envelope, .. } = self.transfers.get(id)?;
        Some(match stage {
            Stage::Done => return None,
            Stage::Posted(place) => Pending::Receive(self.posted.pattern(place)),
            Stage::Queued { .. } | Stage::Exposed(_) | Stage::Offered { .. } | Stage::Streaming { .. } => {
                Pending::Send(Key { context: envelope.context, tag: envelope.tag, peer })
            }
            Stage::Matched(_) | Stage::Filling { .. } | Stage::Following(_) | Stage::Moving { .. } => {
                Pending::Data(peer)
            }
        })
    }

    /// The context of each receive that waits for any source.
    pub(crate) fn open_contexts(&self) -> impl Iterator<Item = u64> {
        self.transfers.iter().filter_map(|(id, _)| match self.pending(id)? {
            Pending::Receive(Key { context, peer: ANY_PEER, .. }) => Some(context),
            _ => None,
        })
    }

    /// The peer of transfer `id`, if that belongs to this step of this run.
    pub(crate) fn peer_of_step(&self, id: u32, run: u32, step: u32) -> Option<u32> {
        self.transfers.get(id).filter(|transfer| transfer.owner == Owner::Step { run, step }).map(|own| own.peer)
    }

    /// The peers with which a transfer is under way.
    pub(crate) fn creditors(&self) -> Vec<u32> {
        let is_under_way = |transfer: &Transfer| !matches!(transfer.stage, Stage::Posted(_) | Stage::Done);
        self.transfers
            .iter()
            .filter(|(_, transfer)| is_under_way(transfer))
            .map(|(_, transfer)| transfer.peer)
            .collect()
    }

    /// The first id from `start` on of a transfer in `context` that nobody waits for and that has yet to end.
    pub(crate) fn next_orphan_in(&self, context: u64, start: u32) -> Option<u32> {
        let is_orphan = |transfer: &Transfer| transfer.owner == Owner::Nobody && transfer.envelope.context == context;
        (start..self.transfers.ids().end).find(|&id| self.transfers.get(id).is_some_and(is_orphan))
    }

    /// Whether sends wait for `peer`, and all of them are letters.
    pub(crate) fn has_only_letters_for(&self, peer: u32) -> bool {
        let is_letter = |send: u32| self.transfers[send].envelope.context == LETTERS;
        self.links.get(peer).is_some_and(|link| !link.sends.is_empty() && link.sends.iter().all(is_letter))
    }

    /// The key and signature of each collective's message that no receive has taken.
    pub(crate) fn unreceived(&self) -> impl Iterator<Item = (Key, Signature)> {
        self.unexpected.messages.iter().filter_map(|(_, key, arrival)| Some((*key, arrival.envelope(key).signature?)))
    }
}
