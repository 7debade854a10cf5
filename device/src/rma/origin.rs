//! The origin's side: issuing an operation, and knowing when it has completed.
//!
//! Short records gather in one batch for each peer, which leaves when it is full, at a flush, or in the next pass of
//! progress. An operation for which there is no room waits in its call, so nothing else is queued.

use std::collections::VecDeque;

use rankwise_datatype::Layout;

use super::segment::Segment;
use super::wire::{Action, Alone, Record, Refusal, WANTS_ACK};
use super::{FrameSizes, OneSided, RemoteWindow, Update, WindowId};
use crate::am::{Fault, MALFORMED, ONE_SIDED, Worker};
use crate::error::Error;
use crate::memory::{Region, Stores};
use crate::peer::PeerId;
use crate::request::{Completion, RequestId, Started, Work};
use crate::transport::shm::Direction;
use crate::transport::{AtomicOperation, Registration, RemoteKeys};

/// No more is asked of a target while it may have this much queued for the origin.
const MOST_AWAITED_BYTES: usize = 1 << 20;
/// About what a reply takes at its target besides its data.
const REPLY_BYTES: usize = 64;
/// The most that one record gets, of memory without gaps.
const LONGEST_GET: usize = 1 << 30;
/// From this length on, the kernel's single copy is quicker than two copies and an acknowledgement.
const LEAST_SINGLE_COPY: usize = 4 << 10;

/// What an access does, with the origin's buffers. An input and an output each have as many bytes as the access.
pub enum Operation {
    /// `MPI_Put`.
    Put(Region),
    /// `MPI_Get`.
    Get(Region),
    /// An accumulate with its operand, and the buffer for the former values if it fetches them.
    Update(Update, Region, Option<Region>),
    /// An adapter's atomic, and the buffer for the former value. Its route is an adapter that has atomics.
    Atomic(AtomicOperation, Region),
}

/// What else than active messages reaches a target's memory.
#[derive(Clone, Copy)]
pub enum Route<'a> {
    /// Nothing does.
    Messages,
    /// The kernel may, since the target shares the host. The window begins at this address.
    SameHost(u64),
    /// An adapter does.
    Adapter(&'a RemoteKeys),
}

/// An operation on memory that the origin has not mapped.
pub struct Access<'a> {
    /// The origin's id for the window.
    pub window: WindowId,
    /// The target.
    pub target: RemoteWindow,
    /// The ways to its memory.
    pub route: Route<'a>,
    /// Where the buffer at the target begins, in bytes from the start of the window.
    pub offset: usize,
    /// The layout of that buffer.
    pub layout: &'a Layout,
    /// The packed bytes that it touches, which are more than none.
    pub len: usize,
    /// What it does.
    pub operation: Operation,
    /// Whether the caller wants to learn when the origin's buffers are free.
    pub wants_request: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Way {
    Undecided,
    Records,
    /// The adapter's, from this offset in the window.
    Native(usize),
}

/// An access whose call has not returned.
pub(crate) struct Issue<'a> {
    pub(super) access: &'a Access<'a>,
    way: Way,
    /// The packed bytes that have been issued.
    pub(super) done: usize,
    /// Its number and its request, once some part of it outlasts the call.
    pending: Option<(u64, Option<RequestId>)>,
}

impl<'a> Issue<'a> {
    #[inline]
    pub(crate) fn new(access: &'a Access<'a>) -> Self {
        Self { access, way: Way::Undecided, done: 0, pending: None }
    }

    pub(super) fn is_pending(&self) -> bool {
        self.pending.is_some()
    }
}

/// An operation that still uses the origin's buffer.
pub(super) struct Pending {
    /// The parts in flight, and one more while it is being issued.
    pub(super) parts: usize,
    request: Option<RequestId>,
    pub(super) output: Region,
    pub(super) registration: Option<Registration>,
    error: Option<Box<Error>>,
}

impl Pending {
    /// A write whose data has all been copied to bounce buffers has completed at the origin.
    #[inline]
    fn complete_if_copied(&mut self, worker: &mut Worker) {
        if let Some(request) = self.request.take_if(|_| self.output.is_empty() && self.registration.is_none()) {
            worker.requests.complete(request, Completion::of(self.error.take()), false, &mut worker.events);
        }
    }
}

/// The reply to one record, which goes to `offset` in an operation's output.
struct Fetch {
    operation: u64,
    offset: usize,
    len: usize,
    charge: usize,
}

/// What a process has issued to one peer.
#[derive(Default)]
pub(super) struct Outgoing {
    batch: Vec<u8>,
    /// Whether the batch is to ask for an acknowledgement, even if it is empty.
    wants_ack: bool,
    batches_sent: u64,
    /// Whether records that have no reply were issued since an acknowledgement was last asked for.
    has_unconfirmed: bool,
    acks_asked: u64,
    acks_received: u64,
    /// From the oldest that has not completed on. That one has the number `first_pending`.
    pending: VecDeque<Pending>,
    first_pending: u64,
    fetches: VecDeque<Fetch>,
    awaited_bytes: usize,
    /// The number after that of the last operation that a later record could overtake.
    unordered_until: u64,
    /// The first refusal that has not been reported, for each of the peer's windows.
    refusals: Vec<(WindowId, Error)>,
}

/// How far the traffic with a peer must come for a flush to be over.
#[derive(Clone, Copy)]
pub(crate) struct Flush {
    pub(crate) peer: PeerId,
    pending: u64,
    acks: u64,
    batches: u64,
}

impl Outgoing {
    #[inline]
    pub(super) fn has_unsent(&self) -> bool {
        !self.batch.is_empty() || self.wants_ack
    }

    /// Whether everything has completed at the target, and there is nothing to report.
    pub(super) fn is_settled(&self) -> bool {
        !self.has_unconfirmed
            && self.acks_received == self.acks_asked
            && self.pending.is_empty()
            && self.refusals.is_empty()
    }

    #[inline]
    pub(super) fn unordered_until(&self) -> u64 {
        self.unordered_until
    }

    #[inline]
    pub(super) fn has_completed_before(&self, number: u64) -> bool {
        self.first_pending >= number
    }

    #[inline]
    pub(super) fn operation(&mut self, number: u64) -> &mut Pending {
        &mut self.pending[(number - self.first_pending) as usize]
    }

    /// Ends one part of an operation, and the operation with its last part.
    #[inline]
    pub(super) fn finish_part(&mut self, worker: &mut Worker, number: u64, error: Option<Error>) {
        let operation = self.operation(number);
        operation.parts -= 1;
        if let Some(error) = error {
            operation.error.get_or_insert_with(|| Box::new(error));
        }
        if let Some(request) = operation.request.take_if(|_| operation.parts == 0) {
            worker.requests.complete(request, Completion::of(operation.error.take()), false, &mut worker.events);
        }
        while self.pending.pop_front_if(|operation| operation.parts == 0).is_some() {
            self.first_pending += 1;
        }
    }

    #[inline]
    pub(super) fn on_data(&mut self, worker: &mut Worker, data: &[u8]) -> Result<(), Fault> {
        let fetch = self.fetches.front_mut().filter(|fetch| data.len() <= fetch.len).ok_or(MALFORMED)?;
        self.pending[(fetch.operation - self.first_pending) as usize].output.write(fetch.offset, data);
        (fetch.offset, fetch.len) = (fetch.offset + data.len(), fetch.len - data.len());
        if fetch.len == 0 {
            self.finish_fetch(worker, None);
        }
        Ok(())
    }

    #[inline]
    fn finish_fetch(&mut self, worker: &mut Worker, error: Option<Error>) {
        if let Some(Fetch { operation, charge, .. }) = self.fetches.pop_front() {
            self.awaited_bytes -= charge;
            self.finish_part(worker, operation, error);
        }
    }

    #[cold]
    pub(super) fn on_refusal(&mut self, worker: &mut Worker, target: PeerId, refusal: Refusal) -> Result<(), Fault> {
        let Refusal { window, start, len, size, fetches } = refusal;
        let error = Error::OutsideWindow(format!(
            "the {len} bytes at {start:#x} lie outside the window at rank {target} of the job, which has {size} bytes \
             attached; attach the memory first, and detach it only after all accesses have completed"
        ));
        let mut is_reported = false;
        if fetches {
            let operation = self.fetches.front().ok_or(MALFORMED)?.operation;
            is_reported = self.operation(operation).request.is_some();
            self.finish_fetch(worker, Some(error.clone()));
        }
        if !is_reported && self.refusals.iter().all(|(known, _)| *known != window) {
            self.refusals.push((window, error));
        }
        Ok(())
    }

    #[inline]
    pub(super) fn on_ack(&mut self) {
        self.acks_received += 1;
    }

    /// Drops what has not left, and fails the operations that await a reply.
    pub(super) fn fail(&mut self, worker: &mut Worker, error: &Error) {
        (self.batch, self.wants_ack) = (Vec::new(), false);
        while !self.fetches.is_empty() {
            self.finish_fetch(worker, Some(error.clone()));
        }
    }
}

impl OneSided<'_> {
    /// Issues as much of an access as there is room for. There is a result once all of it has been.
    #[inline]
    pub(crate) fn issue(&mut self, issue: &mut Issue) -> Option<Started> {
        let peer = issue.access.target.peer;
        let mut error = self.failure(peer);
        if error.is_none() {
            if issue.way == Way::Undecided && self.choose_way(issue) {
                return Some(Started::Done(Completion::default()));
            }
            let is_issued = match issue.way {
                Way::Native(offset) => self.issue_native(issue, offset),
                _ => self.issue_records(issue),
            };
            error = if is_issued { None } else { Some(self.failure(peer)?) };
        }
        self.rma.window(issue.access.window).touched.insert(peer, issue.access.target.id);
        let Some((number, request)) = issue.pending else {
            return Some(Started::Done(Completion::of(error.map(Box::new))));
        };
        if error.is_none() {
            self.rma.peer(peer).outgoing.operation(number).complete_if_copied(self.worker);
        }
        self.finish_part(peer, number, error);
        Some(request.map_or(Started::Done(Completion::default()), Started::Pending))
    }

    /// Returns whether the access is over already.
    #[inline]
    fn choose_way(&mut self, issue: &mut Issue) -> bool {
        let &Access { target, route, offset, layout, len, ref operation, .. } = issue.access;
        let start = || layout.run(0, len).map(|start| offset.wrapping_add_signed(start));
        issue.way = match (route, operation) {
            (_, Operation::Update(..)) | (Route::Messages, _) => Way::Records,
            (Route::Adapter(_), _) => start().filter(|_| self.has_bounce_buffers()).map_or(Way::Records, Way::Native),
            (Route::SameHost(base), Operation::Put(buffer) | Operation::Get(buffer)) if len >= LEAST_SINGLE_COPY => {
                let direction = if let Operation::Put(_) = operation { Direction::ToPeer } else { Direction::FromPeer };
                if let (Some(shm), Some(start), Some(memory)) = (&mut self.transport.shm, start(), buffer.iovec())
                    && shm.copy_to_or_from_window(target.peer, direction, base + start as u64, memory)
                {
                    self.rma.counters.native += 1;
                    return true;
                }
                Way::Records
            }
            (Route::SameHost(_), _) => Way::Records,
        };
        let counters = &mut self.rma.counters;
        *(if issue.way == Way::Records { &mut counters.active_message } else { &mut counters.native }) += 1;
        false
    }

    /// The number of the access among the pending operations, which it joins if it has not.
    #[inline]
    pub(super) fn make_pending(&mut self, issue: &mut Issue, output: &Region, is_unordered: bool) -> u64 {
        let Access { target: RemoteWindow { peer, .. }, wants_request, .. } = *issue.access;
        let outgoing = &mut self.rma.peer(peer).outgoing;
        let (number, _) = *issue.pending.get_or_insert_with(|| {
            let request = wants_request.then(|| self.worker.requests.insert(Work::OneSided(peer)));
            let (number, output) = (outgoing.first_pending + outgoing.pending.len() as u64, output.clone());
            outgoing.pending.push_back(Pending { parts: 1, request, output, registration: None, error: None });
            (number, request)
        });
        if is_unordered {
            outgoing.unordered_until = outgoing.unordered_until.max(number + 1);
        }
        number
    }

    /// Returns whether all have been issued.
    #[inline]
    fn issue_records(&mut self, issue: &mut Issue) -> bool {
        let &Access { target: RemoteWindow { peer, id: window }, offset, layout, len, ref operation, .. } =
            issue.access;
        let (action, input, output) = match operation {
            Operation::Put(data) => (Action::Put, data, None),
            Operation::Get(into) => (Action::Get, &Region::EMPTY, Some(into)),
            &Operation::Update(update, ref operand, ref result) => {
                (Action::Update { update, fetches: result.is_some() }, operand, result.as_ref())
            }
            Operation::Atomic(..) => unreachable!("an atomic's route is an adapter"),
        };
        let element_bytes = match action {
            Action::Update { update, .. } if update.inner_gap() > 0 => Some(update.element().size()),
            _ => None,
        };
        let sizes = self.frame_sizes(peer);
        while issue.done < len {
            let (done, is_get) = (issue.done, matches!(action, Action::Get));
            let most = if is_get && layout.dense().is_some() {
                LONGEST_GET.min(len - done)
            } else {
                sizes.piece(len, len - done)
            };
            let segment = Segment::next(layout, offset, done, most, element_bytes);
            if output.is_some() && self.rma.peer(peer).outgoing.awaited_bytes > MOST_AWAITED_BYTES {
                return false;
            }
            // A flush usually follows, and then needs no frame of its own.
            let flags = if done + segment.len() == len && output.is_none() { WANTS_ACK } else { 0 };
            let fill = |out: &mut [u8], stores| input.read_with(done.min(input.len()), out, stores);
            if !self.push_record(peer, sizes, (&Record::Access { window, action, segment }, flags), fill) {
                return false;
            }
            if let Some(output) = output {
                // The target reads a long get's data only as it leaves.
                let operation = self.make_pending(issue, output, is_get && sizes.goes_alone(segment.len()));
                let (outgoing, charge) =
                    (&mut self.rma.peer(peer).outgoing, segment.len().min(sizes.frame) + REPLY_BYTES);
                outgoing.operation(operation).parts += 1;
                outgoing.fetches.push_back(Fetch { operation, offset: done, len: segment.len(), charge });
                outgoing.awaited_bytes += charge;
            }
            issue.done += segment.len();
        }
        if output.is_some() && (issue.access.wants_request || sizes.goes_alone(len)) {
            self.send_batch(peer);
        }
        true
    }

    /// Adds a record to the batch, or sends it in a frame of its own with these flags. Returns `false` if there is no room.
    #[inline]
    pub(super) fn push_record(
        &mut self,
        peer: PeerId,
        sizes: FrameSizes,
        (record, flags): (&Record, u8),
        fill: impl FnOnce(&mut [u8], Stores),
    ) -> bool {
        let (len, outgoing) = (record.payload_len(), &mut self.rma.peer(peer).outgoing);
        let goes_alone = sizes.goes_alone(len);
        if outgoing.has_unsent()
            && (goes_alone || !sizes.batch_has_room(outgoing.batch.len(), len))
            && !self.send_batch(peer)
        {
            return false;
        }
        let has_no_reply = matches!(record, Record::Access { action, .. } if !action.fetches());
        let outgoing = &mut self.rma.peer(peer).outgoing;
        if !goes_alone {
            fill(record.append(&mut outgoing.batch, len), Stores::Cached);
            outgoing.has_unconfirmed |= has_no_reply;
            self.rma.schedule(self.worker, peer);
        } else if !self.worker.try_send(self.transport, peer, &Alone(record, flags), len, fill) {
            return false;
        } else if flags & WANTS_ACK != 0 {
            (outgoing.has_unconfirmed, outgoing.acks_asked) = (false, outgoing.acks_asked + 1);
        } else {
            outgoing.has_unconfirmed |= has_no_reply;
        }
        true
    }

    /// Returns whether a batch has left.
    #[inline]
    pub(super) fn send_batch(&mut self, peer: PeerId) -> bool {
        let outgoing = &mut self.rma.peer(peer).outgoing;
        let (flags, batch) = (if outgoing.wants_ack { WANTS_ACK } else { 0 }, &outgoing.batch);
        let fill = |out: &mut [u8], _| out.copy_from_slice(batch);
        if !outgoing.has_unsent() || !self.worker.try_send(self.transport, peer, &(ONE_SIDED, flags), batch.len(), fill)
        {
            return false;
        }
        outgoing.has_unconfirmed &= !std::mem::take(&mut outgoing.wants_ack);
        outgoing.batch.clear();
        outgoing.batches_sent += 1;
        true
    }

    /// Starts to complete all that has been issued to `peer`: at the target if it `is_remote`, and otherwise at the origin.
    #[inline]
    pub(crate) fn begin_flush(&mut self, peer: PeerId, is_remote: bool) -> Flush {
        let is_up = self.failure(peer).is_none();
        let outgoing = &mut self.rma.peer(peer).outgoing;
        if is_remote && outgoing.has_unconfirmed && !std::mem::replace(&mut outgoing.wants_ack, true) {
            outgoing.acks_asked += 1;
        }
        let pending = outgoing.first_pending + outgoing.pending.len() as u64;
        let mut flush = Flush { peer, pending, acks: 0, batches: 0 };
        if is_remote {
            (flush.acks, flush.batches) =
                (outgoing.acks_asked, outgoing.batches_sent + u64::from(outgoing.has_unsent()));
        }
        if is_up && outgoing.has_unsent() && (is_remote || !outgoing.fetches.is_empty()) && !self.send_batch(peer) {
            self.rma.schedule(self.worker, peer);
        }
        flush
    }

    /// The outcome of a flush, once it is over. `window` is the target's id.
    #[inline]
    pub(crate) fn poll_flush(&mut self, flush: &Flush, window: WindowId) -> Option<Result<(), Error>> {
        let failure = self.failure(flush.peer);
        let outgoing = &mut self.rma.peer(flush.peer).outgoing;
        if !outgoing.has_completed_before(flush.pending) {
            return None;
        }
        if let Some(error) = failure {
            return Some(Err(error));
        }
        if outgoing.acks_received < flush.acks || outgoing.batches_sent < flush.batches {
            return None;
        }
        let refused = outgoing.refusals.iter().position(|(known, _)| *known == window);
        Some(refused.map_or(Ok(()), |place| Err(outgoing.refusals.swap_remove(place).1)))
    }
}
