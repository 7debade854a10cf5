//! Point-to-point messages over any [`Transport`]: matching, order, eager and rendezvous protocols, flow control.
//!
//! It has no I/O and no clock of its own, so the tests drive it through a simulated network. A transport's poll feeds it
//! frames ([`inbound`]); what they call for is noted, and done by [`Protocol::flush`] once the poll has returned.

mod buffering;
mod cancel;
mod express;
mod flow;
#[cfg(any(test, feature = "fuzzing"))]
#[cfg_attr(not(feature = "fuzzing"), expect(unreachable_pub))]
pub mod fuzz;
mod inbound;
mod inspect;
mod link;
mod loss;
mod outbound;
mod queues;
mod receive;
mod restore;
mod shutdown;
#[cfg(test)]
mod simulation;
mod unexpected;
mod wire;

use std::collections::{BTreeMap, VecDeque};

pub(crate) use buffering::HeldBack;
pub(crate) use express::Ambush;
pub(crate) use inspect::Pending;
pub(crate) use queues::{ANY_PEER, ANY_TAG, Key};
pub(crate) use receive::Receive;
pub(crate) use shutdown::{Phase, Unreceived};
pub(crate) use wire::{Envelope, HEADER_BYTES, Plain};

use self::buffering::Forward;
use self::link::Links;
use self::queues::Posted;
use self::unexpected::Unexpected;
use self::wire::Offer;
use crate::reducer::Fold;
use crate::slab::Slab;
use crate::spare::{Block, Spare};
use crate::transport::{Cause, Transport, Window};
use crate::{Error, Outcome, Region};

/// The context of what the engines tell each other. No communicator's channel is this one.
pub(crate) const LETTERS: u64 = u64::MAX;

/// Who learns that a transfer has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Owner {
    /// The caller, through [`Protocol::take`].
    Caller,
    /// The same, and this token is put in [`Protocol::ended`].
    Watcher(u64),
    /// A plan's step, through [`Protocol::next_finished`].
    Step { run: u32, step: u32 },
    /// Nobody: its request was freed.
    Nobody,
}

/// A transfer that ended within its call, or the id of one that goes on.
pub(crate) enum Started {
    Done(Outcome),
    Pending(u32),
}

#[derive(Clone, Copy, Debug)]
enum Stage {
    /// A send whose envelope has not left, at this position in its link's queue.
    Queued {
        synchronous: bool,
        position: u32,
    },
    /// A send whose memory the transport holds, but whose offer has not left.
    Exposed(Window),
    /// A send that waits for the answer to its offer. The transport holds its memory if it is `exposed`.
    Offered {
        exposed: bool,
        answered: bool,
    },
    /// A send whose first `len` bytes leave in frames.
    Streaming {
        receive: u32,
        moved: usize,
        len: usize,
    },
    /// A receive at this place among the posted ones.
    Posted(u32),
    /// A receive that has matched an offer, and has yet to answer.
    Matched(Offer),
    /// A receive that awaits `len` bytes in frames.
    Filling {
        moved: usize,
        len: usize,
    },
    /// A receive whose message is arriving in this other transfer, which forwards it.
    Following(u32),
    /// In the transport's hands. A receive that fetches then tells the send with this id.
    Moving {
        notify: Option<u32>,
    },
    Done,
}

/// A send or a receive.
struct Transfer {
    stage: Stage,
    owner: Owner,
    peer: u32,
    region: Region,
    /// What a send carries. Of a receive's, only the context and the signature count: that is the one expected.
    envelope: Envelope,
    fold: Option<Fold>,
    outcome: Outcome,
    /// The place of a receive's message in the order of arrival.
    sequence: u64,
    /// Whether a receive may yet be [given up](Protocol::give_up).
    is_restorable: bool,
    forward: Option<Forward>,
    /// The memory of `region`, where that is not a caller's.
    own_buffer: Option<Box<Block>>,
}

impl Transfer {
    #[inline(always)]
    fn new(owner: Owner, peer: u32, region: Region, envelope: Envelope) -> Self {
        Self {
            stage: Stage::Done,
            owner,
            peer,
            region,
            envelope,
            fold: None,
            outcome: Outcome::default(),
            sequence: 0,
            is_restorable: false,
            forward: None,
            own_buffer: None,
        }
    }
}

/// Work that a frame has called for, and that needs the transport.
enum Chore {
    Accept(u32),
    Deliver {
        send: u32,
        len: usize,
        key: u64,
    },
    /// Takes back an offer, and then streams its data or ends the send.
    Withdraw {
        send: u32,
        next: Stage,
    },
    Abandon(u32, Cause),
    /// Fetches the short sends that wait for room, since a message ahead of them has gone.
    FetchHeldBack,
}

/// One process's side of all its messages.
pub(crate) struct Protocol {
    me: u32,
    links: Links,
    transfers: Slab<Transfer>,
    posted: Posted,
    unexpected: Unexpected,
    /// The keys of the letters in that queue, in order.
    pub(crate) letters: VecDeque<Key>,
    chores: VecDeque<Chore>,
    finished: VecDeque<(u32, u32, Outcome)>,
    /// The tokens of watched operations that have ended, of the layers above too.
    pub(crate) ended: VecDeque<u64>,
    unfinished: usize,
    pub(crate) phase: Phase,
    unreceived: Unreceived,
    pub(crate) spare: Spare,
    losses: Vec<(u32, Cause)>,
    /// Losses that the next receive from any source in a context is to hear of.
    untold: BTreeMap<u64, VecDeque<Error>>,
    /// Grave errors in collectives, with their communicators' contexts.
    pub(crate) alarms: Vec<(u64, Error)>,
    /// Set by a new loss, alarm or letter, all of which are the engine's business.
    pub(crate) alert: bool,
}

impl Protocol {
    /// `budget_bytes` bounds the unexpected data that this process keeps, and is the same on all of them.
    pub(crate) fn new(me: u32, processes: u32, budget_bytes: usize) -> Self {
        Self {
            me,
            links: Links::new(processes, budget_bytes),
            transfers: Slab::default(),
            posted: Posted::default(),
            unexpected: Unexpected::new(budget_bytes),
            letters: VecDeque::new(),
            chores: VecDeque::new(),
            finished: VecDeque::new(),
            ended: VecDeque::new(),
            unfinished: 0,
            phase: Phase::Running,
            unreceived: Unreceived::new(),
            spare: Spare::default(),
            losses: Vec::new(),
            untold: BTreeMap::new(),
            alarms: Vec::new(),
            alert: false,
        }
    }

    /// Polls once and sends what that allows. Returns whether anything happened.
    #[inline]
    pub(crate) fn progress(&mut self, transport: &mut impl Transport) -> bool {
        transport.poll(self) | self.flush(transport)
    }

    #[inline]
    pub(crate) fn is_done(&self, id: u32) -> bool {
        matches!(self.transfers[id].stage, Stage::Done)
    }

    /// The outcome of a caller's transfer, if it has ended. Its id is then free.
    #[inline]
    pub(crate) fn take(&mut self, id: u32) -> Option<Outcome> {
        self.is_done(id).then(|| self.transfers.remove(id).outcome)
    }

    #[inline]
    pub(crate) fn has_finished(&self) -> bool {
        !self.finished.is_empty()
    }

    /// The run, step and outcome of a plan's transfer that has ended.
    #[inline]
    pub(crate) fn next_finished(&mut self) -> Option<(u32, u32, Outcome)> {
        self.finished.pop_front()
    }

    /// Lets a caller's transfer run to its end unobserved.
    pub(crate) fn disown(&mut self, id: u32) {
        if self.take(id).is_none() {
            self.transfers[id].owner = Owner::Nobody;
        }
    }

    /// Has `token` put in [`ended`](Self::ended) when a caller's transfer, which has not ended, does.
    pub(crate) fn watch(&mut self, id: u32, token: u64) {
        self.transfers[id].owner = Owner::Watcher(token);
    }

    /// This process's rank in the job.
    pub(crate) fn me(&self) -> u32 {
        self.me
    }

    /// Memory without which this process cannot take part in a collective.
    #[inline]
    pub(crate) fn scratch(&mut self, bytes: usize) -> Result<Block, Error> {
        self.spare.take(bytes).map_err(|_| Error::Starved { peer: self.me, bytes })
    }

    /// Whether the job has such a process.
    pub(crate) fn has(&self, peer: u32) -> bool {
        self.links.has(peer)
    }

    /// Whether something waits for room or credits, which may come with no frame to announce them.
    #[inline]
    pub(crate) fn has_backlog(&self) -> bool {
        !(self.links.backlog.is_empty() && self.chores.is_empty())
    }

    /// How many transfers have not ended.
    #[inline(always)]
    pub(crate) fn unfinished(&self) -> usize {
        self.unfinished
    }

    /// Whether no peer is owed anything. A receive that nothing has matched does not count.
    pub(crate) fn is_drained(&self) -> bool {
        !self.has_backlog() && self.unfinished == self.posted.len()
    }

    /// Records a transfer that goes on after its call, and returns its id. The caller sets its stage.
    #[inline(always)]
    fn begin(&mut self, make: impl FnOnce() -> Transfer) -> u32 {
        self.unfinished += 1;
        self.transfers.insert_with(make)
    }

    #[inline(always)]
    fn finish(&mut self, id: u32) {
        self.unfinished -= 1;
        if self.transfers[id].forward.is_some() {
            self.forward(id);
        }
        let transfer = &mut self.transfers[id];
        match transfer.owner {
            Owner::Caller => transfer.stage = Stage::Done,
            Owner::Watcher(token) => {
                transfer.stage = Stage::Done;
                self.ended.push_back(token);
            }
            Owner::Step { run, step } => self.finished.push_back((run, step, self.transfers.remove(id).outcome)),
            Owner::Nobody => drop(self.transfers.remove(id)),
        }
    }
}
