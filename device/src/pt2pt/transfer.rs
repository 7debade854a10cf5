//! A send or a receive that goes on after the call that started it.

use super::buffering::Forward;
use super::wire::{Envelope, Rts};
use crate::error::Error;
use crate::memory::{Block, Fold, Region};
use crate::peer::PeerId;
use crate::request::{Completion, RequestId, RequestTable, Work};

/// A step of one of the executor's runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Step {
    pub(crate) run: usize,
    pub(crate) step: u32,
}

/// Who learns that a transfer has completed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Owner {
    Request(RequestId),
    /// The executor, through the event queue.
    Step(Step),
    /// Its request was freed, or it is the library's own.
    Nobody,
}

/// Whoever starts a transfer: a [`Caller`], who gets a request for it, or a [`Step`], which gets its id.
pub(crate) trait Starter: Copy {
    type Id;

    fn own(self, requests: &mut RequestTable, transfer: usize) -> (Owner, Self::Id);
}

#[derive(Clone, Copy)]
pub(crate) struct Caller;

impl Starter for Caller {
    type Id = RequestId;

    #[inline(always)]
    fn own(self, requests: &mut RequestTable, transfer: usize) -> (Owner, RequestId) {
        let request = requests.insert(Work::Transfer(transfer));
        (Owner::Request(request), request)
    }
}

impl Starter for Step {
    type Id = usize;

    #[inline(always)]
    fn own(self, _: &mut RequestTable, transfer: usize) -> (Owner, usize) {
        (Owner::Step(self), transfer)
    }
}

/// The library itself, which wants no word of the end.
impl Starter for () {
    type Id = ();

    fn own(self, _: &mut RequestTable, _: usize) -> (Owner, ()) {
        (Owner::Nobody, ())
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Stage {
    /// A send whose envelope has not left, at this position in its peer's send queue.
    Queued {
        is_synchronous: bool,
        position: u32,
    },
    /// A send whose RTS has left. Its answer may have come, and be among the pending operations.
    RtsSent {
        is_answered: bool,
    },
    /// A send whose first `len` bytes leave in frames: for the peer's `receive`, or else eagerly.
    Streaming {
        receive: Option<u32>,
        moved: usize,
        len: usize,
    },
    /// A send whose last frame waits in a bundle.
    Bundled,
    /// A receive at this place in the posted queue.
    Posted(u32),
    /// A receive that has matched an RTS, and has yet to act on it.
    Matched(Rts),
    /// A receive that awaits `len` bytes in frames.
    Filling {
        moved: usize,
        len: usize,
    },
    /// A receive whose message is arriving in this other transfer, which forwards it.
    Following(usize),
    /// A send or a receive whose data the transport moves.
    ZeroCopy,
    Done,
}

pub(super) struct Transfer {
    pub(super) stage: Stage,
    pub(super) owner: Owner,
    pub(super) peer: PeerId,
    pub(super) region: Region,
    /// What a send carries. Of a receive's, only the channel and the signature count: that is the one expected.
    pub(super) envelope: Envelope,
    pub(super) fold: Option<Fold>,
    pub(super) completion: Completion,
    /// The place of a receive's message in the order of arrival.
    pub(super) sequence: u64,
    /// Whether a receive's message may yet be [restored](super::restore).
    pub(super) is_restorable: bool,
    pub(super) forward: Option<Forward>,
    /// The memory of `region`, where that is not a caller's.
    pub(super) own_buffer: Option<Box<Block>>,
}

impl Transfer {
    /// The caller sets its stage and its owner.
    #[inline(always)]
    pub(super) fn new(peer: PeerId, region: Region, envelope: Envelope) -> Self {
        Self {
            stage: Stage::Done,
            owner: Owner::Nobody,
            peer,
            region,
            envelope,
            fold: None,
            completion: Completion::default(),
            sequence: 0,
            is_restorable: false,
            forward: None,
            own_buffer: None,
        }
    }

    /// Settles the result of a receive that has matched a message of `len` bytes, which arrived as number `sequence`.
    #[inline(always)]
    pub(super) fn on_match(&mut self, peer: PeerId, envelope: &Envelope, len: usize, sequence: u64) {
        (self.peer, self.sequence) = (peer, sequence);
        let Completion { rank, tag, bytes, .. } = &mut self.completion;
        (*rank, *tag, *bytes) = (envelope.rank, envelope.tag as u32, len);
        if len > self.region.len() || envelope.has_error || envelope.signature != self.envelope.signature {
            self.set_match_error(envelope, len);
        }
    }

    #[cold]
    fn set_match_error(&mut self, envelope: &Envelope, len: usize) {
        let room = self.region.len();
        let signatures = self.envelope.signature.zip(envelope.signature);
        let error = signatures
            .and_then(|(here, there)| Error::check_signature(here, there, envelope.has_error, self.peer).err());
        // A failed collective's data is not stored, so that a fold never meets half an element.
        self.completion.bytes = if error.is_some() || self.fold.is_some() { 0 } else { len.min(room) };
        self.completion.error =
            error.or_else(|| Some(Box::new(Error::Truncated { sender: envelope.rank, sent: len, room })));
        // A message that may be restored must be kept whole, so it goes to a buffer of the transfer's own.
        if self.is_restorable
            && let Ok(mut block) = Block::new(len)
        {
            // SAFETY: the transfer owns the block for as long as it has the region.
            self.region = unsafe { block.region() };
            (self.own_buffer, self.completion.bytes) = (Some(Box::new(block)), len);
        }
    }

    /// Stores as much of the `fragment` at `offset` as the receive takes.
    #[inline(always)]
    pub(super) fn store(&self, offset: usize, fragment: &[u8]) {
        let Some(room) = self.completion.bytes.checked_sub(offset) else { return };
        let fragment = &fragment[..fragment.len().min(room)];
        match &self.fold {
            None => self.region.write(offset, fragment),
            Some(fold) => fold.apply(&self.region, offset, fragment),
        }
    }
}
