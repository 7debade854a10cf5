//! Receives and probes, and what happens when one meets its message.

use super::wire::{Envelope, Offer};
use super::{Chore, Key, Owner, Protocol, Stage, Started, Transfer};
use crate::reducer::Fold;
use crate::spare::Block;
use crate::transport::Transport;
use crate::{Error, Outcome, Region, Signature};

/// The arguments of a receive.
pub(crate) struct Receive {
    pub(crate) pattern: Key,
    pub(crate) region: Region,
    /// The signature that a collective's message must carry.
    pub(crate) signature: Option<Signature>,
    /// With a fold, the data always comes in frames.
    pub(crate) fold: Option<Fold>,
    pub(crate) owner: Owner,
}

/// A message that came before its receive.
pub(super) struct Arrival {
    pub(super) envelope: Envelope,
    pub(super) content: Content,
}

pub(super) enum Content {
    Here(Block),
    Offered(Offer),
}

impl Content {
    pub(super) fn len(&self) -> usize {
        match self {
            Self::Here(block) => block.bytes().len(),
            Self::Offered(offer) => offer.len,
        }
    }
}

impl From<Receive> for Transfer {
    #[inline(always)]
    fn from(Receive { pattern, region, signature, fold, owner }: Receive) -> Self {
        let envelope = Envelope { signature, ..Envelope::default() };
        Self { stage: Stage::Done, owner, peer: pattern.peer, region, envelope, fold, outcome: Outcome::default() }
    }
}

impl Transfer {
    /// Settles the outcome of a receive that has matched a message of `len` bytes.
    #[inline(always)]
    pub(super) fn meet(&mut self, peer: u32, envelope: &Envelope, len: usize) {
        self.peer = peer;
        let Outcome { rank, tag, bytes, .. } = &mut self.outcome;
        (*rank, *tag, *bytes) = (envelope.rank, envelope.tag as u32, len);
        if len > self.region.len() || envelope.spoilt || envelope.signature != self.envelope.signature {
            self.object(envelope, len);
        }
    }

    #[cold]
    fn object(&mut self, envelope: &Envelope, len: usize) {
        let room = self.region.len();
        let signatures = self.envelope.signature.zip(envelope.signature);
        let refusal = signatures.and_then(|(here, there)| here.admit(there, envelope.spoilt, self.peer).err());
        // A failed collective's data is not stored, so that a fold never meets half an element.
        self.outcome.bytes = if refusal.is_some() || self.fold.is_some() { 0 } else { len.min(room) };
        self.outcome.error =
            refusal.or_else(|| Some(Box::new(Error::Truncated { sender: envelope.rank, sent: len, room })));
    }

    /// Stores as much of the `piece` at `offset` as the receive takes.
    #[inline(always)]
    pub(super) fn store(&self, offset: usize, piece: &[u8]) {
        let Some(room) = self.outcome.bytes.checked_sub(offset) else { return };
        let piece = &piece[..piece.len().min(room)];
        match &self.fold {
            None => self.region.write(offset, piece),
            Some(fold) => fold.apply(&self.region, offset, piece),
        }
    }
}

impl Protocol {
    /// Starts a receive.
    #[inline(always)]
    pub(crate) fn receive(&mut self, transport: &mut impl Transport, receive: Receive) -> Started {
        if let Some(place) = self.unexpected.first_covered(&receive.pattern) {
            return self.claim(transport, place, receive.into());
        }
        if let Some(failure) = self.failure_of(&receive.pattern) {
            return Started::Done(failure);
        }
        Started::Pending(self.post(receive))
    }

    /// Queues a receive that no message here matches, and that no loss rules out.
    #[inline(always)]
    pub(super) fn post(&mut self, receive: Receive) -> u32 {
        let pattern = receive.pattern;
        let id = self.transfers.insert_with(
            #[inline(always)]
            || receive.into(),
        );
        self.transfers[id].stage = Stage::Posted(self.posted.push(pattern, id));
        id
    }

    fn claim(&mut self, transport: &mut impl Transport, place: u32, mut transfer: Transfer) -> Started {
        let (Key { peer, .. }, Arrival { envelope, content }) = self.unexpected.remove(place);
        transfer.meet(peer, &envelope, content.len());
        let started = match content {
            Content::Here(block) => {
                transfer.store(0, block.bytes());
                self.links.release(peer, block.bytes().len());
                self.spare.give(block);
                Started::Done(transfer.outcome)
            }
            Content::Offered(offer) => {
                let id = self.transfers.insert(Transfer { stage: Stage::Matched(offer), ..transfer });
                self.chores.push_back(Chore::Accept(id));
                Started::Pending(id)
            }
        };
        self.flush(transport);
        started
    }

    /// Describes the message that a receive with `pattern` would take now.
    pub(crate) fn probe(&mut self, pattern: &Key) -> Option<Outcome> {
        let Some(place) = self.unexpected.first_covered(pattern) else { return self.failure_of(pattern) };
        let Arrival { envelope, content } = self.unexpected.get(place);
        Some(Outcome { rank: envelope.rank, tag: envelope.tag as u32, bytes: content.len(), ..Outcome::default() })
    }

    /// Files that message under `context` and `tag` instead, so that only a receive with those finds it.
    pub(crate) fn set_aside(&mut self, pattern: &Key, context: u64, tag: u64) -> Option<Key> {
        let place = self.unexpected.first_covered(pattern)?;
        let (Key { peer, .. }, arrival) = self.unexpected.remove(place);
        let key = Key { context, tag, peer };
        self.unexpected.push(key, arrival);
        Some(key)
    }
}
