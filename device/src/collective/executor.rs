//! The plan executor, which serves blocking, nonblocking and persistent collectives alike.
//!
//! A step that fails does not stop its run. The other steps go on, and the run's messages carry the error flag, so that
//! ranks which depend on this one neither wait for ever nor accept bad data. An error that fails the communicator halts the
//! run instead, and failure propagation tells those ranks.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use rankwise_algorithms::{Action, Buffer, Plan, Side, Span};
use slab::Slab;

use super::combination::{Callback, Called, Combination, Waiting};
use super::team::CollectiveId;
use crate::context::{Channel, ChannelId, ContextId, Signature};
use crate::error::Error;
use crate::memory::{Block, BufferPool, Fold, Reducer, Region};
use crate::peer::PeerId;
use crate::pt2pt::{self, Envelope, Pattern, Receive, Step};
use crate::request::{Completion, RequestId, Started, Work};
use crate::transport::{Router, Transport};

type Messaging = pt2pt::Messaging<Router>;

/// A longer copy is left to a pass of progress, so that starting a call takes no time for it. If no step waits for it, it is
/// made in pieces between polls, and fills the waits for messages.
const COPY_PIECE: usize = 64 << 10;
/// The most pieces of a copy, since each may take one of the program's tests.
const COPY_PIECES: usize = 16;

/// A plan, bound to its peers and to the tags of its messages.
#[derive(Clone)]
pub(crate) struct Schedule {
    pub(crate) plan: Arc<Plan>,
    /// The process of each of the plan's peers.
    pub(crate) peers: Arc<[PeerId]>,
    /// The caller's rank in the communicator.
    pub(crate) rank: u32,
    pub(crate) channel: ChannelId,
    /// The collective's number on that channel.
    pub(crate) number: u32,
    pub(crate) signature: Signature,
    pub(crate) reducer: Option<Reducer>,
}

impl Schedule {
    #[inline]
    fn tag(&self, message: u32) -> u64 {
        CollectiveId { channel: self.channel, number: self.number, signature: self.signature }.tag(message)
    }
}

/// A step, and the temporary buffer for its incoming operand, which could be received nowhere else.
type OperandBuffer = (u32, Block);

/// What [`Executor::halt`] has found of one communicator.
pub(crate) struct Halted {
    /// That of one of its runs.
    pub(crate) schedule: Schedule,
    /// Whether a call gets the error through a run.
    pub(crate) is_reported: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    Running,
    /// Its remaining steps do nothing. It has reported its error as an event, and does not complete before that has been
    /// handled, since its caller is to get the communicator's error.
    Failing,
    /// Its remaining steps do nothing, and it has its final error.
    Halted,
}

/// One execution of a plan.
struct Run {
    schedule: Schedule,
    request: RequestId,
    /// By [`Buffer`].
    buffers: [Region; 3],
    scratch: Block,
    /// For each step, its predecessors that have not completed. Once it has begun, the id of its transfer if it has one.
    waiting: Vec<u32>,
    operand_buffers: Vec<OperandBuffer>,
    left: usize,
    error: Option<Box<Error>>,
    mode: Mode,
}

impl Run {
    #[cold]
    fn fail(&mut self, messaging: &mut Messaging, error: Box<Error>) {
        if error.fails_communicator() && self.mode == Mode::Running {
            messaging.worker.events.push_collective_failure(self.schedule.channel.context(), (*error).clone());
            (self.error, self.mode) = (Some(error), Mode::Failing);
        } else {
            self.error.get_or_insert(error);
        }
    }

    #[inline]
    fn region(&self, span: Span) -> Region {
        const { assert!(Buffer::Send as usize == 0 && Buffer::Recv as usize == 1 && Buffer::Scratch as usize == 2) };
        self.buffers[span.buffer as usize].slice(span.offset as usize, span.len as usize)
    }
}

#[derive(Default)]
pub(crate) struct Executor {
    runs: Slab<Run>,
    ready: VecDeque<(usize, u32)>,
    /// The run, step, destination and source of each copy that is made in pieces, and the bytes done.
    copies: VecDeque<(usize, u32, [Region; 2], usize)>,
    pub(crate) callbacks: VecDeque<Callback>,
    /// Scratch space, for the overrides too.
    pub(super) pool: BufferPool,
    /// The vectors of finished runs, so that the next allocates none.
    free_lists: Vec<(Vec<u32>, Vec<OperandBuffer>)>,
}

impl Executor {
    /// Scratch space without which this process cannot take part in a collective.
    #[inline]
    pub(super) fn scratch(&mut self, me: PeerId, bytes: usize) -> Result<Block, Error> {
        self.pool.take(bytes).map_err(|_| Error::NoScratch { peer: me, bytes })
    }

    /// Queues a run's first steps, which [`advance`](Self::advance) starts.
    #[inline]
    pub(super) fn start(
        &mut self,
        messaging: &mut Messaging,
        schedule: Schedule,
        (send, recv): (Region, Region),
        error: Option<Box<Error>>,
    ) -> Result<RequestId, Error> {
        if messaging.worker.is_closed() {
            return Err(Error::Finalized);
        }
        let steps = schedule.plan.steps();
        let scratch_bytes = usize::try_from(schedule.plan.scratch_bytes()).unwrap_or(usize::MAX);
        let mut scratch = self.scratch(messaging.worker.peers.me(), scratch_bytes)?;
        let (mut waiting, operand_buffers) = self.free_lists.pop().unwrap_or_default();
        waiting.clear();
        waiting.extend(steps.iter().map(|step| step.waits_for));
        // SAFETY: the run keeps the block until all its steps have completed.
        let (buffers, left) = ([send, recv, unsafe { scratch.region() }], steps.len());
        let id = self.runs.vacant_key();
        let request = messaging.worker.requests.insert(Work::Plan(id));
        for &step in schedule.plan.roots() {
            self.ready.push_back((id, step));
        }
        self.runs.insert(Run {
            schedule,
            request,
            buffers,
            scratch,
            waiting,
            operand_buffers,
            left,
            error,
            mode: Mode::Running,
        });
        if left == 0 {
            self.finish(messaging, id);
        }
        Ok(request)
    }

    /// Completes the request of a run that has no steps left.
    fn finish(&mut self, messaging: &mut Messaging, id: usize) {
        let Run { request, scratch, waiting, operand_buffers, error, .. } = self.runs.remove(id);
        self.pool.give(scratch);
        self.free_lists.push((waiting, operand_buffers));
        let worker = &mut messaging.worker;
        worker.requests.complete(request, Completion::of(error), false, &mut worker.events);
    }

    /// The request and the schedule of each run.
    pub(crate) fn running(&self) -> impl Iterator<Item = (RequestId, &Schedule)> {
        self.runs.iter().map(|(_, run)| (run.request, &run.schedule))
    }

    /// How many runs have not completed.
    #[inline(always)]
    pub(crate) fn unfinished(&self) -> usize {
        self.runs.len()
    }

    pub(crate) fn schedule(&self, run: usize) -> &Schedule {
        &self.runs[run].schedule
    }

    /// The id and the peer of each transfer that a run has under way.
    fn transfers(&self, messaging: &Messaging, run: usize) -> Vec<(usize, PeerId)> {
        let steps = (0..).zip(self.runs[run].waiting.iter().map(|&id| id as usize));
        steps.filter_map(|(step, id)| Some((id, messaging.peer_of_step(id, Step { run, step })?))).collect()
    }

    /// The processes that a run waits for.
    pub(super) fn awaited(&self, messaging: &Messaging, run: usize) -> Vec<PeerId> {
        self.transfers(messaging, run).into_iter().map(|(_, peer)| peer).collect()
    }

    /// Ends the runs of the communicators with these contexts, each with its error, as soon as no peer can touch their
    /// buffers. It takes one pass over all runs, however many communicators there are.
    pub(crate) fn halt(
        &mut self,
        messaging: &mut Messaging,
        errors: &BTreeMap<ContextId, Error>,
    ) -> BTreeMap<ContextId, Halted> {
        let mut found = BTreeMap::new();
        for id in 0..self.runs.capacity() {
            let Some(Run { schedule, mode: Mode::Running | Mode::Failing, .. }) = self.runs.get(id) else { continue };
            let Some((&context, error)) = errors.get_key_value(&schedule.channel.context()) else { continue };
            let entry =
                found.entry(context).or_insert_with(|| Halted { schedule: schedule.clone(), is_reported: false });
            entry.is_reported |= !schedule.channel.is(Channel::Setup);
            self.transfers(messaging, id).into_iter().for_each(|(transfer, _)| messaging.cancel(transfer));
            self.halt_run(messaging, id, error);
        }
        messaging.discard_collective_data(|context| errors.contains_key(&context));
        messaging.flush();
        found
    }

    /// Has every run end with an error once its transfers have.
    pub(crate) fn close(&mut self, messaging: &mut Messaging) {
        for id in self.runs.iter().map(|(id, _)| id).collect::<Vec<_>>() {
            self.halt_run(messaging, id, &Error::Finalized);
        }
        self.advance(messaging);
    }

    fn halt_run(&mut self, messaging: &mut Messaging, id: usize, error: &Error) {
        let run = &mut self.runs[id];
        (run.error, run.mode) = (Some(Box::new(error.clone())), Mode::Halted);
        if run.left == 0 {
            self.finish(messaging, id);
        }
    }

    /// Starts all steps that can start. Returns whether anything happened.
    #[inline]
    pub(crate) fn advance(&mut self, messaging: &mut Messaging) -> bool {
        let busy = (!self.ready.is_empty() || !messaging.worker.events.is_empty()) && self.run_ready_steps(messaging);
        busy || !self.copies.is_empty() && self.copy_piece(messaging)
    }

    #[inline(never)]
    fn copy_piece(&mut self, messaging: &mut Messaging) -> bool {
        let Some(&mut (id, step, [ref dst, ref src], ref mut done)) = self.copies.front_mut() else { return false };
        let rest = src.len() - *done;
        let is_awaited = self.runs[id].left == 1 || !self.runs[id].schedule.plan.successors(step).is_empty();
        let len = if is_awaited { rest } else { rest.min(COPY_PIECE.max(src.len() / COPY_PIECES)) };
        dst.slice(*done, len).copy_from(&src.slice(*done, len));
        *done += len;
        if len == rest {
            self.copies.pop_front();
            self.complete(messaging, id, step, None);
            self.run_ready_steps(messaging);
        }
        true
    }

    #[inline(never)]
    pub(super) fn run_ready_steps(&mut self, messaging: &mut Messaging) -> bool {
        let mut busy = false;
        loop {
            if let Some((run, step)) = self.ready.pop_front() {
                self.begin(messaging, run, step);
            } else if let Some((run, step, completion)) = messaging.worker.events.pop_step() {
                self.on_step_completed(messaging, run, step, completion);
            } else {
                return busy;
            }
            busy = true;
        }
    }

    pub(crate) fn on_callback_returned(&mut self, messaging: &mut Messaging, Called(waiting, error): Called) {
        let worker = &mut messaging.worker;
        match waiting {
            Waiting::Step(run, step) => self.complete(messaging, run, step, error),
            Waiting::Request(request) => {
                worker.requests.complete(request, Completion::of(error), false, &mut worker.events)
            }
        }
    }

    #[inline]
    fn begin(&mut self, messaging: &mut Messaging, id: usize, step: u32) {
        let run = &mut self.runs[id];
        if run.mode != Mode::Running {
            return self.complete(messaging, id, step, None);
        }
        let Schedule { rank, channel, signature, .. } = run.schedule;
        let (owner, signature) = (Step { run: id, step }, Some(signature));
        let (from, number, region, fold) = match run.schedule.plan.steps()[step as usize].action {
            Action::Send { to, data, number } => {
                let envelope = Envelope {
                    channel,
                    tag: run.schedule.tag(number),
                    rank,
                    signature,
                    has_error: run.error.is_some(),
                };
                let peer = run.schedule.peers[to as usize];
                let is_followed = self.ready.front().is_some_and(|&(next_id, next)| {
                    next_id == id && matches!(run.schedule.plan.steps()[next as usize].action, Action::Send { to: next, .. } if next == to)
                });
                let sent = messaging.bundling(
                    is_followed,
                    #[inline(always)]
                    |messaging| messaging.send_envelope(peer, envelope, &run.region(data), false, owner),
                );
                return match sent {
                    Started::Done(completion) => self.complete(messaging, id, step, completion.error),
                    Started::Pending(transfer) => run.waiting[step as usize] = transfer as u32,
                };
            }
            Action::Recv { from, data, number } => (from, number, run.region(data), None),
            Action::RecvReduce { from, number, dst, local, incoming } => {
                if let Some(kernel) = fused_kernel(run, &messaging.transport, from, dst) {
                    (from, number, run.region(dst), Some(Fold { kernel, local: run.region(local), incoming }))
                } else if dst != local {
                    (from, number, run.region(dst), None)
                } else {
                    // Without memory the message is still taken, and truncated, so that its sender does not wait.
                    let temporary = self.pool.take(dst.len as usize).map_err(|error| run.error = Some(Box::new(error)));
                    let (_, temporary) = run.operand_buffers.push_mut((step, temporary.unwrap_or_default()));
                    // SAFETY: the run keeps the block until this step completes.
                    (from, number, unsafe { temporary.region() }, None)
                }
            }
            Action::Reduce { dst, left, right } => {
                let operands = [dst, left, right].map(|span| run.region(span));
                return self.reduce(messaging, id, step, operands);
            }
            Action::Copy { dst, src } => {
                let [dst, src] = [dst, src].map(|span| run.region(span));
                if src.len() > COPY_PIECE {
                    return self.copies.push_back((id, step, [dst, src], 0));
                }
                dst.copy_from(&src);
                return self.complete(messaging, id, step, None);
            }
            Action::Join => return self.complete(messaging, id, step, None),
        };
        let pattern = Pattern { channel, tag: run.schedule.tag(number), peer: run.schedule.peers[from as usize] };
        match messaging.receive(Receive { pattern, region, signature, fold }, owner) {
            Started::Done(completion) => self.on_step_completed(messaging, id, step, completion),
            Started::Pending(transfer) => run.waiting[step as usize] = transfer as u32,
        }
    }

    /// A step's message has left or arrived. An operand that was not folded in on arrival is combined now.
    #[inline]
    pub(crate) fn on_step_completed(
        &mut self,
        messaging: &mut Messaging,
        id: usize,
        step: u32,
        completion: Completion,
    ) {
        let run = &mut self.runs[id];
        if let Action::RecvReduce { from, dst, local, incoming, .. } = run.schedule.plan.steps()[step as usize].action
            && completion.error.is_none()
            && run.mode == Mode::Running
            && fused_kernel(run, &messaging.transport, from, dst).is_none()
        {
            let (dst, local) = (run.region(dst), run.region(local));
            let temporary = run.operand_buffers.iter_mut().find(|(owner, _)| *owner == step);
            // SAFETY: the run keeps the block until this step completes.
            let operand = temporary.map_or_else(|| dst.clone(), |(_, block)| unsafe { block.region() });
            let operands = if incoming == Side::Left { [dst, operand, local] } else { [dst, local, operand] };
            return self.reduce(messaging, id, step, operands);
        }
        self.complete(messaging, id, step, completion.error);
    }

    fn reduce(&mut self, messaging: &mut Messaging, id: usize, step: u32, operands: [Region; 3]) {
        let (run, bytes) = (&self.runs[id], operands[0].len());
        match run.schedule.reducer.as_ref().expect("only a reduction's plan reduces") {
            _ if run.error.is_some() || bytes == 0 => {}
            Reducer::Builtin { kernel, .. } => {
                let [dst, left, right] = operands.each_ref().map(|operand| operand.at(0, bytes));
                // SAFETY: `at` checked the ranges, and a plan's `dst` is one of its operands or apart from both.
                unsafe { kernel.apply(dst, left, right, bytes) }
            }
            Reducer::User(function) => {
                let (function, combination) = (function.clone(), Combination::of_two(operands));
                return self.callbacks.push_back(Callback { waiting: Waiting::Step(id, step), function, combination });
            }
        }
        self.complete(messaging, id, step, None);
    }

    #[inline(always)]
    fn complete(&mut self, messaging: &mut Messaging, id: usize, step: u32, error: Option<Box<Error>>) {
        let run = &mut self.runs[id];
        if let Some(error) = error {
            run.fail(messaging, error);
        }
        if let Some(place) = run.operand_buffers.iter().position(|(owner, _)| *owner == step) {
            self.pool.give(run.operand_buffers.swap_remove(place).1);
        }
        run.left -= 1;
        for &next in run.schedule.plan.successors(step) {
            run.waiting[next as usize] -= 1;
            if run.waiting[next as usize] == 0 {
                self.ready.push_back((id, next));
            }
        }
        if run.left == 0 && run.mode != Mode::Failing {
            self.finish(messaging, id);
        }
    }
}

/// The kernel with which an operand from `from` is combined straight out of its frames, if it comes in frames.
#[inline]
fn fused_kernel(run: &Run, transport: &impl Transport, from: u32, dst: Span) -> Option<rankwise_datatype::Kernel> {
    let Some(Reducer::Builtin { kernel, .. }) = run.schedule.reducer else { return None };
    let capabilities = transport.capabilities(run.schedule.peers[from as usize]);
    (!capabilities.prefers_zero_copy || dst.len <= capabilities.eager_bytes as u64).then_some(kernel)
}
