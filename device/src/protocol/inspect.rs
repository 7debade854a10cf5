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
            Stage::Matched(_) | Stage::Filling { .. } | Stage::Moving { .. } => Pending::Data(peer),
        })
    }

    /// The context of each receive that waits for any source.
    pub(crate) fn open_contexts(&self) -> impl Iterator<Item = u64> {
        self.transfers.iter().filter_map(|(id, _)| match self.pending(id)? {
            Pending::Receive(Key { context, peer: ANY_PEER, .. }) => Some(context),
            _ => None,
        })
    }

    /// The transfers of a plan's run.
    pub(super) fn transfers_of_run(&self, id: u32) -> impl Iterator<Item = (u32, &Transfer)> {
        self.transfers
            .iter()
            .filter(move |(_, transfer)| matches!(transfer.owner, Owner::Step { run, .. } if run == id))
    }

    pub(crate) fn peers_of_run(&self, run: u32) -> impl Iterator<Item = u32> {
        self.transfers_of_run(run).map(|(_, transfer)| transfer.peer)
    }

    /// The peers that have yet to take a send which nobody waits for.
    pub(crate) fn creditors(&self) -> Vec<u32> {
        let orphans = self.transfers.iter().filter(|(_, transfer)| transfer.owner == Owner::Nobody);
        orphans.filter(|(_, transfer)| !matches!(transfer.stage, Stage::Posted(_))).map(|(_, send)| send.peer).collect()
    }

    /// Whether a transfer in `context` that nobody waits for has yet to end. A receive that has matched counts in any.
    pub(crate) fn has_orphans_in(&self, context: u64) -> bool {
        let orphans = self.transfers.iter().filter(|(_, transfer)| transfer.owner == Owner::Nobody);
        orphans.filter_map(|(id, _)| self.pending(id)).any(|pending| match pending {
            Pending::Send(key) | Pending::Receive(key) => key.context == context,
            Pending::Data(_) => true,
        })
    }

    /// Whether sends wait for `peer`, and all of them are letters.
    pub(crate) fn has_only_letters_for(&self, peer: u32) -> bool {
        let is_letter = |&send: &u32| self.transfers[send].envelope.context == LETTERS;
        self.links.get(peer).is_some_and(|link| !link.sends.is_empty() && link.sends.iter().all(is_letter))
    }

    /// The sender, tag and signature of each collective's message in `context` that no receive has taken.
    pub(crate) fn unreceived(&self, context: u64) -> impl Iterator<Item = (u32, u64, Signature)> {
        let here = self.unexpected.iter().filter(move |(_, key, _)| key.context == context);
        here.filter_map(|(_, key, arrival)| Some((key.peer, key.tag, arrival.envelope.signature?)))
    }
}
