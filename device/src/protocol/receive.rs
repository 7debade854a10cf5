//! Receives and probes, and what happens when one meets its message.

use super::buffering::Forward;
use super::unexpected::{Content, Dequeued};
use super::wire::Envelope;
use super::{Chore, Key, Owner, Phase, Protocol, Stage, Started, Transfer};
use crate::reducer::Fold;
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

impl Receive {
    /// One that is no step of a collective.
    #[inline(always)]
    pub(crate) fn of_caller(pattern: Key, region: Region) -> Self {
        Self { pattern, region, signature: None, fold: None, owner: Owner::Caller }
    }
}

impl From<Receive> for Transfer {
    #[inline(always)]
    fn from(Receive { pattern, region, signature, fold, owner }: Receive) -> Self {
        let envelope = Envelope { context: pattern.context, signature, ..Envelope::default() };
        Self { fold, ..Self::new(owner, pattern.peer, region, envelope) }
    }
}

impl Transfer {
    /// Settles the outcome of a receive that has matched a message of `len` bytes, which arrived as number `sequence`.
    #[inline(always)]
    pub(super) fn meet(&mut self, peer: u32, envelope: &Envelope, len: usize, sequence: u64) {
        (self.peer, self.sequence) = (peer, sequence);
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
        if self.is_restorable {
            self.widen(len);
        }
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
        if let Some(place) = self.unexpected.messages.first_covered(&receive.pattern) {
            return self.claim(transport, place, receive.into());
        }
        if let Some(failure) = self.failure_of(&receive.pattern) {
            return Started::Done(failure);
        }
        Started::Pending(self.post(receive))
    }

    /// Starts a receive that can be [given up](Self::give_up) until its outcome is taken. Its buffer has no gaps. If its
    /// message is too long, the buffer is left alone.
    pub(crate) fn receive_restorable(&mut self, transport: &mut impl Transport, pattern: Key, into: Region) -> Started {
        let (found, receive) = (self.unexpected.messages.first_covered(&pattern), Receive::of_caller(pattern, into));
        let Some(place) = found else {
            return self.failure_of(&pattern).map(Started::Done).unwrap_or_else(|| {
                let id = self.post(receive);
                self.transfers[id].is_restorable = true;
                Started::Pending(id)
            });
        };
        let id = self.begin(|| Transfer { is_restorable: true, ..receive.into() });
        self.match_queued(place, id);
        self.flush(transport);
        Started::Pending(id)
    }

    /// Queues a receive that no message here matches, and that no loss rules out.
    #[inline(always)]
    pub(super) fn post(&mut self, receive: Receive) -> u32 {
        let pattern = receive.pattern;
        let id = self.begin(
            #[inline(always)]
            || receive.into(),
        );
        self.transfers[id].stage = Stage::Posted(self.posted.push(pattern, id));
        id
    }

    /// Gives the message at `place` to a new receive, which needs no id if the data is here.
    fn claim(&mut self, transport: &mut impl Transport, place: u32, mut transfer: Transfer) -> Started {
        let dequeued = self.dequeue(place);
        let Dequeued { key, sequence, ref arrival, .. } = dequeued;
        transfer.meet(key.peer, &arrival.envelope(&key), arrival.content.len(), sequence);
        let started = if let Content::Here(payload) = dequeued.arrival.content {
            transfer.store(0, payload.bytes());
            self.links.release_queued(key.peer, payload.bytes().len());
            self.unexpected.recycle(payload);
            Started::Done(transfer.outcome)
        } else {
            let id = self.begin(|| transfer);
            self.take_content(id, dequeued);
            Started::Pending(id)
        };
        self.flush(transport);
        started
    }

    /// Gives the message at `place` to the receive `id`, which is not posted.
    pub(super) fn match_queued(&mut self, place: u32, id: u32) {
        let dequeued = self.dequeue(place);
        let Dequeued { key, sequence, ref arrival, .. } = dequeued;
        self.transfers[id].meet(key.peer, &arrival.envelope(&key), arrival.content.len(), sequence);
        self.take_content(id, dequeued);
    }

    fn take_content(&mut self, id: u32, Dequeued { key, arrival, offer, .. }: Dequeued) {
        match arrival.content {
            Content::Here(payload) => {
                self.transfers[id].store(0, payload.bytes());
                self.links.release_queued(key.peer, payload.bytes().len());
                self.unexpected.recycle(payload);
                self.finish(id);
            }
            Content::Offered { .. } => {
                self.transfers[id].stage = Stage::Matched(offer.expect("an offer leaves the queue with its message"));
                self.chores.push_back(Chore::Accept(id));
            }
            Content::Arriving { transfer, .. } => {
                self.transfers[id].stage = Stage::Following(transfer);
                self.transfers[transfer].forward = Some(Forward::Receive(id));
            }
        }
    }

    /// Describes the message that a receive with `pattern` would take now.
    pub(crate) fn probe(&mut self, pattern: &Key) -> Option<Outcome> {
        if self.phase == Phase::Closed {
            return Some(Outcome::failed(Error::Finalized));
        }
        let Some(place) = self.unexpected.messages.first_covered(pattern) else { return self.failure_of(pattern) };
        let (key, arrival) = self.unexpected.messages.get(place);
        let Envelope { rank, tag, .. } = arrival.envelope(key);
        Some(Outcome { rank, tag: tag as u32, bytes: arrival.content.len(), ..Outcome::default() })
    }

    /// Files that message under `context` and `tag` instead, so that only a receive with those finds it.
    pub(crate) fn set_aside(&mut self, pattern: &Key, context: u64, tag: u64) -> Option<Key> {
        let place = self.unexpected.messages.first_covered(pattern)?;
        let Dequeued { key, mut arrival, offer, .. } = self.unexpected.remove(place);
        let key = Key { context, tag, ..key };
        arrival.is_claimed = true;
        match offer {
            Some(offer) => _ = self.unexpected.push_offer(key, arrival, offer),
            None => {
                let place = self.unexpected.push(key, arrival);
                self.note_place(place);
            }
        }
        Some(key)
    }
}
