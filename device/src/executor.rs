//! Runs plans over the protocol. One executor serves blocking, nonblocking and persistent collectives.
//!
//! A step that fails does not stop its run. The other steps go on, and the run's messages are marked as spoilt, so that
//! ranks which depend on this one neither wait for ever nor take bad data for good. After a grave error the run is halted
//! instead, and it is the engine that tells those ranks.

use std::collections::{BTreeMap, VecDeque};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use rankwise_algorithms::{Action, Buffer, Plan, Side, Span};

use crate::protocol::{Envelope, Key, Owner, Protocol, Receive, Started};
use crate::reducer::Fold;
use crate::slab::Slab;
use crate::spare::Block;
use crate::team::Channel;
use crate::transport::Transport;
use crate::{Error, Outcome, Reducer, Region, Signature, UserReduction};

/// A longer copy that no step waits for is made in pieces between polls, so that it fills the waits for messages.
const COPY_PIECE: usize = 64 << 10;
/// The most pieces of a copy, since each may take one of the program's tests.
const COPY_PIECES: usize = 16;

/// A plan, bound to its peers and to the tags of its messages.
#[derive(Clone)]
pub(crate) struct Schedule {
    pub(crate) plan: Arc<Plan>,
    /// The process of each of the plan's peers.
    pub(crate) peers: Arc<[u32]>,
    /// The caller's rank in the communicator.
    pub(crate) rank: u32,
    pub(crate) context: u64,
    /// The collective's number in that context.
    pub(crate) number: u32,
    pub(crate) signature: Signature,
    pub(crate) reducer: Option<Reducer>,
}

impl Schedule {
    /// It depends on the past, so that ranks which have disagreed wait, and have their ledgers compared.
    #[inline]
    fn tag(&self, message: u32) -> u64 {
        u64::from(self.number) << 32 | u64::from(message ^ u32::from(self.signature.past) << 16)
    }
}

/// A step, and the memory for its incoming operand, which could land nowhere else.
type Landing = (u32, Block);

/// Who is told when a run ends.
#[derive(Clone, Copy)]
pub(crate) enum Watcher {
    /// This token is put in [`Protocol::ended`].
    Token(u64),
    /// This id of a communicator is put in [`Executor::resumed`].
    Overrides(u32),
}

/// What [`Executor::halt`] has found of one communicator.
pub(crate) struct Halted {
    /// That of one of its runs whose outcome has not been taken.
    pub(crate) schedule: Schedule,
    /// Whether a call gets the error through a run.
    pub(crate) is_heard: bool,
}

struct Run {
    schedule: Schedule,
    /// By [`Buffer`].
    buffers: [Region; 3],
    scratch: Block,
    /// For each step, its predecessors that have not completed. Once it has begun, the id of its transfer if it has one.
    waiting: Vec<u32>,
    landings: Vec<Landing>,
    left: usize,
    error: Option<Box<Error>>,
    /// Whether its remaining steps do nothing.
    halted: bool,
    watcher: Option<Watcher>,
}

impl Run {
    #[cold]
    fn fail(&mut self, protocol: &mut Protocol, error: Box<Error>) {
        if error.is_grave() && !self.halted {
            protocol.raise(self.schedule.context, &error);
            (self.error, self.halted) = (Some(error), true);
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

/// A reduction by the user's code, to be run with no lock held.
pub(crate) struct Callback {
    step: (u32, u32),
    function: Arc<dyn UserReduction>,
    /// `dst`, `left` and `right`.
    operands: [Region; 3],
}

/// A [`Callback`] that has run.
pub(crate) struct Called((u32, u32), Option<Box<Error>>);

impl Callback {
    pub(crate) fn run(self) -> Called {
        let bytes = self.operands[0].len();
        let [dst, left, right] = self.operands.each_ref().map(|operand| operand.at(0, bytes));
        // SAFETY: the operands are of one length, `dst` is one of the others or apart from both, and no step that touches
        // them starts before this one completes.
        let ran = catch_unwind(AssertUnwindSafe(|| unsafe { self.function.apply(dst, left, right, bytes) }));
        Called(self.step, ran.unwrap_or(Err(Error::Callback)).err().map(Box::new))
    }
}

#[derive(Default)]
pub(crate) struct Executor {
    runs: Slab<Run>,
    ready: VecDeque<(u32, u32)>,
    /// The run, step, destination and source of each copy that is made in pieces, and the bytes done.
    copies: VecDeque<(u32, u32, [Region; 2], usize)>,
    pub(crate) callbacks: VecDeque<Callback>,
    /// The vectors of finished runs, so that the next allocates none.
    spare_lists: Vec<(Vec<u32>, Vec<Landing>)>,
    /// Why the communicators with these contexts run no more plans.
    verdicts: BTreeMap<u64, Error>,
    /// Why none does, after finalize.
    closed: Option<Error>,
    unfinished: usize,
    /// The communicators whose overrides were waiting for a run that has now ended.
    pub(crate) resumed: Vec<u32>,
}

impl Executor {
    /// Queues a run's first steps, which [`advance`](Self::advance) starts. With an `error`, it is spoilt from the start.
    #[inline]
    pub(crate) fn start(
        &mut self,
        protocol: &mut Protocol,
        schedule: Schedule,
        (send, recv): (Region, Region),
        error: Option<Box<Error>>,
    ) -> Result<u32, Error> {
        if let Some(verdict) = self.verdict(Channel::context_of(schedule.context)) {
            return Err(verdict.clone());
        }
        let steps = schedule.plan.steps();
        let mut scratch = protocol.scratch(usize::try_from(schedule.plan.scratch_bytes()).unwrap_or(usize::MAX))?;
        let (mut waiting, landings) = self.spare_lists.pop().unwrap_or_default();
        waiting.clear();
        waiting.extend(steps.iter().map(|step| step.waits_for));
        // SAFETY: the run keeps the block until all its steps have completed.
        let (buffers, left) = ([send, recv, unsafe { scratch.region() }], steps.len());
        let run = Run { schedule, buffers, scratch, waiting, landings, left, error, halted: false, watcher: None };
        let id = self.runs.insert(run);
        self.unfinished += usize::from(left > 0);
        for &step in self.runs[id].schedule.plan.roots() {
            self.ready.push_back((id, step));
        }
        Ok(id)
    }

    #[inline]
    pub(crate) fn is_done(&self, run: u32) -> bool {
        self.runs[run].left == 0
    }

    /// The outcome of a run whose steps have all completed. Its id is then free.
    #[inline]
    pub(crate) fn take(&mut self, protocol: &mut Protocol, run: u32) -> Option<Outcome> {
        let Run { scratch, waiting, landings, error, .. } = self.is_done(run).then(|| self.runs.remove(run))?;
        protocol.spare.give(scratch);
        self.spare_lists.push((waiting, landings));
        Some(Outcome::of(error))
    }

    /// The runs that have not ended.
    pub(crate) fn running(&self) -> impl Iterator<Item = (u32, &Schedule)> {
        self.runs.iter().filter(|(_, run)| run.left > 0).map(|(id, run)| (id, &run.schedule))
    }

    /// How many runs have not ended.
    #[inline(always)]
    pub(crate) fn unfinished(&self) -> usize {
        self.unfinished
    }

    /// That of a run that has not ended.
    pub(crate) fn schedule(&self, run: u32) -> Option<&Schedule> {
        self.runs.get(run).filter(|run| run.left > 0).map(|run| &run.schedule)
    }

    /// Has `watcher` told when a run, which has not ended, does.
    pub(crate) fn watch(&mut self, run: u32, watcher: Watcher) {
        self.runs[run].watcher = Some(watcher);
    }

    /// The id and the peer of each transfer that a run has under way.
    fn transfers(&self, protocol: &Protocol, run: u32) -> Vec<(u32, u32)> {
        let steps = (0..).zip(&self.runs[run].waiting);
        steps.filter_map(|(step, &id)| Some((id, protocol.peer_of_step(id, run, step)?))).collect()
    }

    /// The processes that a run waits for.
    pub(crate) fn awaited(&self, protocol: &Protocol, run: u32) -> Vec<u32> {
        self.transfers(protocol, run).into_iter().map(|(_, peer)| peer).collect()
    }

    #[inline]
    pub(crate) fn verdict(&self, context: u64) -> Option<&Error> {
        self.verdicts.get(&context).or(self.closed.as_ref())
    }

    pub(crate) fn has_verdicts(&self) -> bool {
        !self.verdicts.is_empty()
    }

    /// Ends the runs of the communicators with these contexts, as soon as no peer can touch their buffers, and refuses all
    /// later ones. It takes one pass over all runs, however many communicators there are.
    pub(crate) fn halt(
        &mut self,
        protocol: &mut Protocol,
        transport: &mut impl Transport,
        verdicts: &BTreeMap<u64, Error>,
    ) -> BTreeMap<u64, Halted> {
        let mut found = BTreeMap::new();
        for id in self.runs.ids() {
            let Some(Run { schedule, left, halted, .. }) = self.runs.get(id) else { continue };
            let context = Channel::context_of(schedule.context);
            let Some(verdict) = verdicts.get(&context) else { continue };
            let entry = found.entry(context).or_insert_with(|| Halted { schedule: schedule.clone(), is_heard: false });
            if *left > 0 || *halted {
                entry.is_heard |= schedule.context != Channel::Agreement.of(context);
                (self.runs[id].error, self.runs[id].halted) = (Some(Box::new(verdict.clone())), true);
                self.transfers(protocol, id).into_iter().for_each(|(transfer, _)| protocol.cancel(transport, transfer));
            }
        }
        protocol.discard(|channel| verdicts.contains_key(&Channel::context_of(channel)));
        protocol.flush(transport);
        self.verdicts.extend(verdicts.iter().map(|(&context, verdict)| (context, verdict.clone())));
        self.advance(protocol, transport);
        found
    }

    /// Has every run end with an error once its transfers have, and refuses all later ones.
    pub(crate) fn close(&mut self, protocol: &mut Protocol, transport: &mut impl Transport) {
        self.closed = Some(Error::Finalized);
        for id in self.running().map(|(id, _)| id).collect::<Vec<_>>() {
            (self.runs[id].error, self.runs[id].halted) = (Some(Box::new(Error::Finalized)), true);
        }
        self.advance(protocol, transport);
    }

    /// Starts all steps that can start. Returns whether anything happened.
    #[inline]
    pub(crate) fn advance(&mut self, protocol: &mut Protocol, transport: &mut impl Transport) -> bool {
        let busy = !self.ready.is_empty() || protocol.has_finished();
        if busy {
            self.work_off(protocol, transport);
        }
        busy || !self.copies.is_empty() && self.copy_piece(protocol)
    }

    #[inline(never)]
    fn copy_piece(&mut self, protocol: &mut Protocol) -> bool {
        let Some(&mut (id, step, [ref dst, ref src], ref mut done)) = self.copies.front_mut() else { return false };
        let rest = src.len() - *done;
        let len = if self.runs[id].left == 1 { rest } else { rest.min(COPY_PIECE.max(src.len() / COPY_PIECES)) };
        dst.slice(*done, len).copy_from(&src.slice(*done, len));
        *done += len;
        if len == rest {
            self.copies.pop_front();
            self.complete(protocol, id, step, None);
        }
        true
    }

    #[inline(never)]
    fn work_off(&mut self, protocol: &mut Protocol, transport: &mut impl Transport) {
        loop {
            if let Some((run, step)) = self.ready.pop_front() {
                self.begin(protocol, transport, run, step);
            } else if let Some((run, step, outcome)) = protocol.next_finished() {
                self.transferred(protocol, transport, run, step, outcome);
            } else {
                return;
            }
        }
    }

    pub(crate) fn called(&mut self, protocol: &mut Protocol, Called((run, step), error): Called) {
        self.complete(protocol, run, step, error);
    }

    #[inline]
    fn begin(&mut self, protocol: &mut Protocol, transport: &mut impl Transport, id: u32, step: u32) {
        let run = &mut self.runs[id];
        if run.halted {
            return self.complete(protocol, id, step, None);
        }
        let Schedule { rank, context, signature, .. } = run.schedule;
        let (owner, signature) = (Owner::Step { run: id, step }, Some(signature));
        let (from, number, region, fold) = match run.schedule.plan.steps()[step as usize].action {
            Action::Send { to, data, number } => {
                let envelope =
                    Envelope { context, tag: run.schedule.tag(number), rank, signature, spoilt: run.error.is_some() };
                let peer = run.schedule.peers[to as usize];
                return match protocol.send(transport, peer, envelope, &run.region(data), false, owner) {
                    Started::Done(outcome) => self.complete(protocol, id, step, outcome.error),
                    Started::Pending(transfer) => run.waiting[step as usize] = transfer,
                };
            }
            Action::Recv { from, data, number } => (from, number, run.region(data), None),
            Action::RecvReduce { from, number, dst, local, incoming } => {
                if let Some(kernel) = fused_kernel(run, transport, from, dst) {
                    (from, number, run.region(dst), Some(Fold { kernel, local: run.region(local), incoming }))
                } else if dst != local {
                    (from, number, run.region(dst), None)
                } else {
                    // Without memory the message is still taken, and truncated, so that its sender does not wait.
                    let landing =
                        protocol.spare.take(dst.len as usize).map_err(|error| run.error = Some(Box::new(error)));
                    let (_, landing) = run.landings.push_mut((step, landing.unwrap_or_default()));
                    // SAFETY: the run keeps the block until this step completes.
                    (from, number, unsafe { landing.region() }, None)
                }
            }
            Action::Reduce { dst, left, right } => {
                let operands = [dst, left, right].map(|span| run.region(span));
                return self.reduce(protocol, id, step, operands);
            }
            Action::Copy { dst, src } => {
                let [dst, src] = [dst, src].map(|span| run.region(span));
                if src.len() > COPY_PIECE && run.left > 1 && run.schedule.plan.successors(step).is_empty() {
                    return self.copies.push_back((id, step, [dst, src], 0));
                }
                dst.copy_from(&src);
                return self.complete(protocol, id, step, None);
            }
            Action::Join => return self.complete(protocol, id, step, None),
        };
        let pattern = Key { context, tag: run.schedule.tag(number), peer: run.schedule.peers[from as usize] };
        match protocol.receive(transport, Receive { pattern, region, signature, fold, owner }) {
            Started::Done(outcome) => self.transferred(protocol, transport, id, step, outcome),
            Started::Pending(transfer) => run.waiting[step as usize] = transfer,
        }
    }

    /// A step's message has left or arrived. An operand that was not folded in on arrival is combined now.
    #[inline]
    fn transferred(
        &mut self,
        protocol: &mut Protocol,
        transport: &impl Transport,
        id: u32,
        step: u32,
        outcome: Outcome,
    ) {
        let run = &mut self.runs[id];
        if let Action::RecvReduce { from, dst, local, incoming, .. } = run.schedule.plan.steps()[step as usize].action
            && outcome.error.is_none()
            && !run.halted
            && fused_kernel(run, transport, from, dst).is_none()
        {
            let (dst, local) = (run.region(dst), run.region(local));
            let landing = run.landings.iter_mut().find(|(owner, _)| *owner == step);
            // SAFETY: the run keeps the block until this step completes.
            let operand = landing.map_or_else(|| dst.clone(), |(_, block)| unsafe { block.region() });
            let operands = if incoming == Side::Left { [dst, operand, local] } else { [dst, local, operand] };
            return self.reduce(protocol, id, step, operands);
        }
        self.complete(protocol, id, step, outcome.error);
    }

    fn reduce(&mut self, protocol: &mut Protocol, id: u32, step: u32, operands: [Region; 3]) {
        let (run, bytes) = (&self.runs[id], operands[0].len());
        match run.schedule.reducer.as_ref().expect("only a reduction's plan reduces") {
            _ if run.error.is_some() || bytes == 0 => {}
            Reducer::Builtin { kernel, .. } => {
                let [dst, left, right] = operands.each_ref().map(|operand| operand.at(0, bytes));
                // SAFETY: `at` checked the ranges, and a plan's `dst` is one of its operands or apart from both.
                unsafe { kernel.apply(dst, left, right, bytes) }
            }
            Reducer::User(function) => {
                return self.callbacks.push_back(Callback { step: (id, step), function: function.clone(), operands });
            }
        }
        self.complete(protocol, id, step, None);
    }

    #[inline(always)]
    fn complete(&mut self, protocol: &mut Protocol, id: u32, step: u32, error: Option<Box<Error>>) {
        let run = &mut self.runs[id];
        if let Some(error) = error {
            run.fail(protocol, error);
        }
        if let Some(place) = run.landings.iter().position(|(owner, _)| *owner == step) {
            protocol.spare.give(run.landings.swap_remove(place).1);
        }
        run.left -= 1;
        if run.left == 0 {
            self.unfinished -= 1;
            match run.watcher {
                None => {}
                Some(Watcher::Token(token)) => protocol.ended.push_back(token),
                Some(Watcher::Overrides(communicator)) => {
                    self.resumed.push(communicator);
                    protocol.alert = true;
                }
            }
        }
        for &next in run.schedule.plan.successors(step) {
            run.waiting[next as usize] -= 1;
            if run.waiting[next as usize] == 0 {
                self.ready.push_back((id, next));
            }
        }
    }
}

/// The kernel with which an operand from `from` is combined straight out of its frames, if it comes in frames.
#[inline]
fn fused_kernel(run: &Run, transport: &impl Transport, from: u32, dst: Span) -> Option<rankwise_datatype::Kernel> {
    let Some(Reducer::Builtin { kernel, .. }) = run.schedule.reducer else { return None };
    let path = transport.path(run.schedule.peers[from as usize]);
    (!path.bulk || dst.len <= path.eager_bytes as u64).then_some(kernel)
}
