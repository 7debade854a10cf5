//! The unexpected queue: messages that have come before their receives, and the memory that they take.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::matching::{MessageQueue, Pattern};
use super::wire::{Envelope, Rts};
use crate::am::QUEUE_ENTRY_BYTES;
use crate::context::Signature;
use crate::memory::{Block, BufferPool};
use crate::peer::PeerId;

/// A payload of up to this many bytes lies in its queue entry.
pub(super) const INLINE_BYTES: usize = 23;

/// What a queued message takes besides the block of a longer payload.
pub(super) const ENTRY_BYTES: usize = MessageQueue::<Arrival>::ENTRY_BYTES;
const _: () = assert!(
    ENTRY_BYTES <= QUEUE_ENTRY_BYTES,
    "eager credits cover it, and the default limit holds 500,000 short messages"
);

/// The data of a message that has arrived whole.
pub(super) enum Payload {
    Inline { len: u8, bytes: [u8; INLINE_BYTES] },
    Block(Block),
}

impl Payload {
    #[inline(always)]
    pub(super) fn bytes(&self) -> &[u8] {
        match self {
            Self::Inline { len, bytes } => &bytes[..usize::from(*len)],
            Self::Block(block) => block.bytes(),
        }
    }
}

/// Where a queued message's data is.
pub(super) enum Content {
    Here(Payload),
    /// At its sender, which calls the send by this id.
    AtSender {
        send: u32,
        len: usize,
    },
    /// On its way, in this transfer.
    Arriving {
        transfer: usize,
        len: usize,
    },
}

impl Content {
    #[inline]
    pub(super) fn len(&self) -> usize {
        match self {
            Self::Here(payload) => payload.bytes().len(),
            Self::AtSender { len, .. } | Self::Arriving { len, .. } => *len,
        }
    }

    /// What it counts against the limit. An RTS is free, since each stands for a request that its sender holds.
    #[inline(always)]
    fn charge(&self) -> usize {
        match self {
            Self::Here(Payload::Inline { .. }) => ENTRY_BYTES,
            Self::Here(Payload::Block(block)) => ENTRY_BYTES + block.capacity(),
            Self::AtSender { .. } => 0,
            Self::Arriving { len, .. } => ENTRY_BYTES + len,
        }
    }
}

/// A queued message. It keeps only those parts of its envelope that its key lacks, so that an entry stays small.
pub(super) struct Arrival {
    signature: Signature,
    rank: u32,
    tag: u32,
    has_signature: bool,
    has_error: bool,
    /// Whether a receive has matched it before. Its eager credits were returned then, and must not be again.
    pub(super) is_restored: bool,
    pub(super) content: Content,
}

impl Arrival {
    #[inline(always)]
    pub(super) fn new(envelope: &Envelope, content: Content) -> Self {
        let &Envelope { tag, rank, signature, has_error, .. } = envelope;
        let (signature, has_signature) = (signature.unwrap_or(Signature::END), signature.is_some());
        Self { signature, rank, tag: tag as u32, has_signature, has_error, is_restored: false, content }
    }

    /// Its envelope, with the low half of its tag.
    #[inline(always)]
    pub(super) fn envelope(&self, key: &Pattern) -> Envelope {
        let signature = self.has_signature.then_some(self.signature);
        Envelope { channel: key.channel, tag: self.tag.into(), rank: self.rank, signature, has_error: self.has_error }
    }
}

/// A message that has left the queue.
pub(super) struct Dequeued {
    pub(super) key: Pattern,
    /// Its place in the order of arrival.
    pub(super) sequence: u64,
    pub(super) arrival: Arrival,
    /// Set if its content is [`Content::AtSender`].
    pub(super) rts: Option<Rts>,
}

pub(super) struct UnexpectedQueue {
    pub(super) messages: MessageQueue<Arrival>,
    /// Each queued RTS and its place, by sender and by the sender's id for the send.
    rendezvous: FxHashMap<(PeerId, u32), (Rts, u32)>,
    /// The places of the program's short sends that wait for room here, in their order of arrival.
    held_back: BTreeMap<u64, u32>,
    used_bytes: usize,
    limit_bytes: usize,
    /// Apart from the pool of scratch space, which a flood of messages would otherwise fill with short blocks.
    pub(super) pool: BufferPool,
}

impl UnexpectedQueue {
    pub(super) fn new(limit_bytes: usize) -> Self {
        let (messages, rendezvous, held_back, pool) = Default::default();
        Self { messages, rendezvous, held_back, used_bytes: 0, limit_bytes, pool }
    }

    /// How much of the limit is free.
    pub(super) fn room(&self) -> usize {
        self.limit_bytes.saturating_sub(self.used_bytes)
    }

    pub(super) fn limit_bytes(&self) -> usize {
        self.limit_bytes
    }

    /// A copy of `data`, or `None` if memory has run out.
    #[inline(always)]
    pub(super) fn copy(&mut self, data: &[u8]) -> Option<Payload> {
        if data.len() <= INLINE_BYTES {
            let mut bytes = [0; INLINE_BYTES];
            bytes[..data.len()].copy_from_slice(data);
            return Some(Payload::Inline { len: data.len() as u8, bytes });
        }
        let mut block = self.pool.take(data.len()).ok()?;
        block.bytes_mut().copy_from_slice(data);
        Some(Payload::Block(block))
    }

    #[inline(always)]
    pub(super) fn recycle(&mut self, payload: Payload) {
        if let Payload::Block(block) = payload {
            self.pool.give(block);
        }
    }

    /// Queues a message whose content is not an RTS, and returns its place.
    #[inline(always)]
    pub(super) fn push(&mut self, key: Pattern, arrival: Arrival) -> u32 {
        self.used_bytes += arrival.content.charge();
        self.messages.push(key, arrival)
    }

    /// As [`push`](Self::push), for a message that arrived as number `sequence` and has been out of the queue since.
    pub(super) fn restore(&mut self, key: Pattern, sequence: u64, arrival: Arrival) -> u32 {
        self.used_bytes += arrival.content.charge();
        self.messages.restore(key, sequence, Arrival { is_restored: true, ..arrival })
    }

    /// The place of the queued RTS from `peer` that has this id.
    pub(super) fn find_rts(&self, peer: PeerId, send: u32) -> Option<u32> {
        self.rendezvous.get(&(peer, send)).map(|&(_, place)| place)
    }

    /// The places of each queued RTS whose sender passes the test.
    pub(super) fn rts_from(&self, is_wanted: impl Fn(PeerId) -> bool) -> Vec<u32> {
        self.rendezvous.iter().filter(|((peer, _), _)| is_wanted(*peer)).map(|(_, &(_, place))| place).collect()
    }

    /// Queues `rts`, which `arrival` describes. No queued RTS from its sender may have its id.
    pub(super) fn push_rts(&mut self, key: Pattern, arrival: Arrival, rts: Rts) -> u32 {
        // A collective may wait for its other ranks, so a root that runs ahead gets its eager credits and no more.
        let is_held_back = rts.lacks_credits && arrival.envelope(&key).is_point_to_point();
        let place = self.messages.push(key, arrival);
        self.rendezvous.insert((key.peer, rts.send), (rts, place));
        if is_held_back {
            self.held_back.insert(self.messages.sequence(place), place);
        }
        place
    }

    fn forget_rts(&mut self, peer: PeerId, send: u32, sequence: u64) -> Rts {
        let (rts, _) = self.rendezvous.remove(&(peer, send)).expect("every queued RTS is listed");
        if rts.lacks_credits {
            self.held_back.remove(&sequence);
        }
        rts
    }

    #[inline(always)]
    pub(super) fn remove(&mut self, place: u32) -> Dequeued {
        let (key, sequence, arrival) = self.messages.remove(place);
        self.used_bytes -= arrival.content.charge();
        let rts = match arrival.content {
            Content::AtSender { send, .. } => Some(self.forget_rts(key.peer, send, sequence)),
            _ => None,
        };
        Dequeued { key, sequence, arrival, rts }
    }

    /// Gives the message at `place` a content that is not an RTS. Returns the RTS that it was, if any.
    pub(super) fn replace(&mut self, place: u32, content: Content) -> Option<Rts> {
        self.used_bytes += content.charge();
        let old = std::mem::replace(&mut self.messages.get_mut(place).content, content);
        self.used_bytes -= old.charge();
        let Content::AtSender { send, .. } = old else { return None };
        Some(self.forget_rts(self.messages.get(place).0.peer, send, self.messages.sequence(place)))
    }

    #[inline]
    pub(super) fn holds_back(&self) -> bool {
        !self.held_back.is_empty()
    }

    /// The places of the short sends that wait for room, oldest first.
    pub(super) fn held_back(&self) -> impl Iterator<Item = u32> {
        self.held_back.values().copied()
    }
}
