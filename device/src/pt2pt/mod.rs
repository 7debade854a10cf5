//! Point-to-point messages: tag matching, and the eager and rendezvous protocols, over any [`Transport`].
//!
//! A poll runs the [`handlers`] of the active messages that have arrived. What they want of the transport is queued as a
//! [`PendingOperation`], and done by [`Messaging::flush`] once the poll has returned. Like the layer below, this one has no
//! I/O and no clock of its own.

mod buffering;
mod cancel;
mod eager;
mod eager_zero_copy;
mod failure;
mod finalize;
#[cfg(any(test, feature = "fuzzing"))]
pub(crate) mod fuzz;
mod handlers;
mod inspect;
mod matching;
mod partitioned;
mod receive;
mod rendezvous;
mod restore;
mod revoke;
mod send;
mod send_queue;
#[cfg(test)]
mod simulation;
mod stripes;
mod transfer;
mod unexpected;
mod wire;
mod zero_copy;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

pub(crate) use self::buffering::HeldBack;
use self::finalize::Phase;
pub(crate) use self::finalize::Unreceived;
pub(crate) use self::inspect::Awaited;
pub(crate) use self::matching::ANY_TAG;
pub use self::matching::Pattern;
use self::matching::PostedQueue;
pub(crate) use self::partitioned::Partitioned;
pub use self::partitioned::{PartitionedId, Shape};
pub use self::receive::MatchedMessage;
pub(crate) use self::receive::Receive;
use self::rendezvous::Answer;
pub use self::send::Destination;
use self::send_queue::PeerQueues;
pub(crate) use self::transfer::{Caller, Step};
use self::transfer::{Owner, Stage, Starter, Transfer};
use self::unexpected::UnexpectedQueue;
pub(crate) use self::wire::Envelope;
use self::zero_copy::ZeroCopyTable;
use crate::am::{Dispatcher, Worker};
use crate::context::ChannelId;
use crate::error::Error;
use crate::memory::{Block, Table};
use crate::peer::{PeerId, PeerTable, PerPeer};
use crate::request::{Completion, Event, RequestId, Work};
use crate::transport::Transport;

/// Work that a handler has called for, and that needs the transport.
enum PendingOperation {
    /// Starts to move the data of the RTS that this receive has matched.
    StartRendezvous(usize),
    /// Acts on the receiver's answer to this send's RTS.
    Answered(usize, Answer),
    /// Goes on with this transfer, of which a zero-copy operation has completed.
    AdvanceZeroCopy(usize),
    /// Fetches the short sends that wait for room, since a message ahead of them has left the unexpected queue.
    FetchHeldBack,
}

/// The state of the protocol, which is all that its handlers need besides the worker.
struct Pt2pt {
    transfers: Table<Transfer>,
    /// How many of them have not completed.
    unfinished: usize,
    posted: PostedQueue,
    unexpected: UnexpectedQueue,
    /// Emptied boxes of transfers' own buffers, so that buffering a message allocates nothing.
    #[expect(clippy::vec_box, reason = "the boxes are what is kept")]
    spare_boxes: Vec<Box<Block>>,
    queues: PerPeer<Box<PeerQueues>>,
    /// The peers for which sends wait in those queues.
    backlog: Vec<PeerId>,
    /// The sends that wait for their bundles to leave.
    bundled: Vec<usize>,
    zero_copy: ZeroCopyTable,
    pending: VecDeque<PendingOperation>,
    /// How many messages have been taken by matched probes.
    matched_probes: u64,
    phase: Phase,
    revoked: BTreeSet<ChannelId>,
    /// Whether the phase or a revocation may rule out an operation.
    is_restricted: bool,
    unreceived: Unreceived,
    /// Peer failures that the next receive from any source on a channel is to report.
    unreported_failures: BTreeMap<ChannelId, VecDeque<Error>>,
}

/// A transport, the active-message layer on it, and the point-to-point protocol on that.
pub(crate) struct Messaging<T> {
    pub(crate) transport: T,
    pub(crate) worker: Worker,
    pt2pt: Pt2pt,
}

impl<T: Transport> Messaging<T> {
    /// `unexpected_bytes` bounds the unexpected data that a process keeps, and is the same on all of them.
    pub(crate) fn new(transport: T, peers: PeerTable, unexpected_bytes: usize) -> Self {
        let (transfers, posted, queues, backlog, zero_copy, pending, phase, unreceived, unreported_failures) =
            Default::default();
        let pt2pt = Pt2pt {
            transfers,
            unfinished: 0,
            posted,
            unexpected: UnexpectedQueue::new(unexpected_bytes),
            spare_boxes: Vec::new(),
            queues,
            backlog,
            bundled: Vec::new(),
            zero_copy,
            pending,
            matched_probes: 0,
            phase,
            revoked: BTreeSet::new(),
            is_restricted: false,
            unreceived,
            unreported_failures,
        };
        Self { transport, worker: Worker::new(peers, unexpected_bytes), pt2pt }
    }

    /// The transport, and the handler for whatever it reports.
    #[inline(always)]
    pub(crate) fn with_handler(&mut self) -> (&mut T, impl crate::transport::Handler) {
        (&mut self.transport, Dispatcher { worker: &mut self.worker, protocol: &mut self.pt2pt })
    }

    /// Polls once, and sends what that allows. Returns whether anything happened.
    #[inline]
    pub(crate) fn progress(&mut self) -> bool {
        let busy = self.transport.poll(&mut Dispatcher { worker: &mut self.worker, protocol: &mut self.pt2pt });
        busy | self.flush()
    }

    /// Does what handlers and calls have queued, as far as there is room. Returns whether anything happened.
    #[inline(always)]
    pub(crate) fn flush(&mut self) -> bool {
        self.worker.needs_flush && self.flush_queues()
    }

    #[inline(never)]
    fn flush_queues(&mut self) -> bool {
        let mut busy = self.retry_zero_copy() | self.run_pending_operations();
        busy |= self.send_backlog();
        busy |= self.worker.flush(&mut self.transport);
        let before = self.pt2pt.bundled.len();
        if before > 0 {
            self.finish_bundled();
            busy |= self.pt2pt.bundled.len() < before;
        }
        let Pt2pt { pending, backlog, zero_copy, .. } = &self.pt2pt;
        self.worker.needs_flush =
            !(pending.is_empty() && backlog.is_empty() && !zero_copy.has_retries() && self.worker.backlog().is_empty());
        busy
    }

    fn run_pending_operations(&mut self) -> bool {
        let busy = !self.pt2pt.pending.is_empty();
        while let Some(operation) = self.pt2pt.pending.pop_front() {
            match operation {
                PendingOperation::StartRendezvous(receive) => self.start_rendezvous(receive),
                PendingOperation::Answered(send, answer) => self.act_on_answer(send, answer),
                PendingOperation::AdvanceZeroCopy(id) => _ = self.advance_zero_copy(id),
                PendingOperation::FetchHeldBack => self.pt2pt.fetch_held_back(&mut self.worker),
            }
        }
        busy
    }

    /// Frees a request of any kind that has completed, and returns its result.
    #[inline(always)]
    pub(crate) fn take(&mut self, request: RequestId) -> Option<Completion> {
        #[cold]
        fn release(pt2pt: &mut Pt2pt, restorable: usize) {
            pt2pt.transfers.remove(restorable);
        }
        if let (true, Some(Work::Transfer(id))) =
            (self.worker.requests.is_complete(request), self.worker.requests.work(request))
        {
            release(&mut self.pt2pt, id);
        }
        self.worker.requests.take(request)
    }

    /// Frees the request of the transfer `id`, which has not completed and goes on unobserved.
    pub(crate) fn detach(&mut self, id: usize) {
        if let Owner::Request(request) = std::mem::replace(&mut self.pt2pt.transfers[id].owner, Owner::Nobody) {
            self.worker.requests.remove(request);
        }
    }

    /// How many sends and receives have not completed.
    #[inline(always)]
    pub(crate) fn unfinished(&self) -> usize {
        self.pt2pt.unfinished
    }

    /// Whether no peer is owed anything. A receive that nothing has matched does not count.
    pub(crate) fn is_drained(&self) -> bool {
        !self.worker.needs_flush && self.pt2pt.unfinished == self.pt2pt.posted.len()
    }
}

impl Pt2pt {
    /// Records a transfer that goes on after its call. Returns its id, and what its starter knows it by.
    #[inline(always)]
    fn begin<S: Starter>(
        &mut self,
        worker: &mut Worker,
        starter: S,
        make: impl FnOnce() -> Transfer,
    ) -> (usize, S::Id) {
        self.unfinished += 1;
        let id = self.transfers.insert_with(
            #[inline(always)]
            |_| make(),
        );
        let (owner, known_as) = starter.own(&mut worker.requests, id);
        self.transfers[id].owner = owner;
        (id, known_as)
    }

    /// Completes a transfer, and tells its owner.
    #[inline(always)]
    fn finish(&mut self, worker: &mut Worker, id: usize) {
        self.unfinished -= 1;
        if self.transfers[id].forward.is_some() {
            self.forward(worker, id);
        }
        let transfer = &mut self.transfers[id];
        match transfer.owner {
            // It may yet be restored, so it stays until its request is freed.
            Owner::Request(request) if transfer.is_restorable => {
                transfer.stage = Stage::Done;
                worker.requests.complete(request, transfer.completion.clone(), true, &mut worker.events);
            }
            Owner::Request(request) => {
                worker.requests.complete(request, self.transfers.remove(id).completion, false, &mut worker.events);
            }
            Owner::Step(Step { run, step }) => {
                worker.events.push(Event::StepCompleted {
                    run,
                    step,
                    completion: self.transfers.remove(id).completion,
                });
            }
            Owner::Nobody => drop(self.transfers.remove(id)),
        }
    }

    fn defer(&mut self, worker: &mut Worker, operation: PendingOperation) {
        self.pending.push_back(operation);
        worker.needs_flush = true;
    }
}
