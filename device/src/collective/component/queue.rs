//! The queue in which one communicator's overridden calls run.
//!
//! A call is a list of stages. They run strictly one after another, in the order of the calls, so all ranks go through
//! shared-memory rounds and provider collectives in the same order. A generic plan runs beside the stages that lie
//! between its `Launch` and its `Await`.

use std::collections::VecDeque;

use super::registry::SharedStates;
use super::{CallState, Components, Progress, Task};
use crate::collective::combination::{Callback, Combination, Waiting};
use crate::collective::{Layers, Schedule};
use crate::context::{ContextId, Signature};
use crate::error::Error;
use crate::memory::{Block, Reducer, Region};
use crate::peer::PeerId;
use crate::request::{Completion, RequestId};

pub(in crate::collective) enum Stage {
    /// Work that a component does.
    Task(Task),
    /// Copies the second region into the first.
    Copy(Region, Region),
    Combine(Combination, Reducer),
    /// Starts a generic plan on these send and receive buffers.
    Launch(Schedule, (Region, Region)),
    /// Waits for the oldest launched plan.
    Await,
    /// Waits for the latest, so that an older one can go on beside it.
    AwaitLatest,
    /// Frees the scratch space of the stages before it.
    Release(Block),
    /// Completes a call. The queue adds it.
    End,
}

struct QueuedCall {
    state: CallState,
    number: u32,
    request: RequestId,
}

#[derive(Default)]
pub(super) struct Queue {
    pub(super) stages: VecDeque<Stage>,
    /// One for each `End` among the stages.
    calls: VecDeque<QueuedCall>,
    launched: VecDeque<RequestId>,
    /// The request of the user's function that the first stage waits for.
    callback: Option<RequestId>,
    has_failed: bool,
}

impl Queue {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.calls.is_empty()
    }

    /// Marks the end of one call's stages.
    #[inline]
    pub(super) fn end_call(&mut self, state: CallState, number: u32, request: RequestId) {
        self.stages.push_back(Stage::End);
        self.calls.push_back(QueuedCall { state, number, request });
    }

    /// The number, signature and request of each call.
    pub(super) fn calls(&self) -> impl Iterator<Item = (u32, Signature, RequestId)> {
        self.calls.iter().map(|call| (call.number, call.state.signature, call.request))
    }

    /// Drops the remaining work. The calls complete with `error` once the plans that have been launched have ended.
    pub(super) fn fail(&mut self, error: &Error) {
        self.has_failed = true;
        self.stages.retain(|stage| matches!(stage, Stage::Release(_) | Stage::End));
        self.launched.extend(self.callback.take());
        self.launched.iter().for_each(|_| self.stages.push_front(Stage::Await));
        self.calls.iter_mut().for_each(|call| call.state.error = Some(Box::new(error.clone())));
    }

    pub(super) fn needs_polling(&self) -> bool {
        matches!(self.stages.front(), Some(Stage::Task(task)) if task.needs_polling())
    }

    /// The processes that the first stage waits for.
    pub(super) fn awaited(&self, components: &Components, layers: &Layers) -> Vec<PeerId> {
        match self.stages.front() {
            Some(Stage::Task(task)) => components.awaited(task),
            _ => self.launched.iter().flat_map(|&run| layers.awaited_by(run)).collect(),
        }
    }

    /// The plan that the first stage waits for, if any.
    pub(super) fn awaited_run(&self) -> Option<RequestId> {
        match self.stages.front()? {
            Stage::Await => self.launched.front().copied(),
            Stage::AwaitLatest => self.launched.back().copied(),
            _ => None,
        }
    }

    /// Runs stages until one has to wait, or an error fails the communicator with `context`. Returns whether anything
    /// happened.
    #[inline]
    pub(super) fn advance(
        &mut self,
        context: ContextId,
        components: &mut Components,
        shared: &mut SharedStates,
        layers: &mut Layers,
    ) -> bool {
        let mut busy = false;
        while let (Some(stage), Some(QueuedCall { state, request, .. })) =
            (self.stages.front_mut(), self.calls.front_mut())
        {
            if let Some(error) = state.error.as_ref().filter(|error| error.fails_communicator() && !self.has_failed) {
                layers.messaging.worker.events.push_collective_failure(context, (**error).clone());
                break;
            }
            let progress = match stage {
                Stage::Task(task) => components.progress(task, state, shared, layers),
                Stage::Copy(to, from) => {
                    to.copy_from(from);
                    Progress::Done
                }
                Stage::Combine(combination, reducer) => {
                    combine(combination, reducer, state, &mut self.callback, layers)
                }
                Stage::Launch(..) if state.is_served => Progress::Done,
                Stage::Launch(schedule, buffers) => launch(schedule, buffers, state, &mut self.launched, layers),
                Stage::Await => await_launched(0, state, &mut self.launched, layers),
                Stage::AwaitLatest => {
                    await_launched(self.launched.len().saturating_sub(1), state, &mut self.launched, layers)
                }
                Stage::Release(block) => {
                    layers.executor.pool.give(std::mem::take(block));
                    Progress::Done
                }
                Stage::End => {
                    layers.complete(*request, Completion::of(state.error.take()));
                    self.calls.pop_front();
                    Progress::Done
                }
            };
            busy |= progress != Progress::Waiting;
            if progress != Progress::Done {
                break;
            }
            self.stages.pop_front();
        }
        busy
    }
}

#[inline(never)]
fn combine(
    combination: &Combination,
    reducer: &Reducer,
    state: &mut CallState,
    callback: &mut Option<RequestId>,
    layers: &mut Layers,
) -> Progress {
    match (reducer, *callback) {
        (_, Some(request)) => {
            let Some(completion) = layers.messaging.take(request) else { return Progress::Waiting };
            *callback = None;
            completion.error.into_iter().for_each(|error| state.fail(error));
        }
        _ if state.error.is_some() => {}
        (Reducer::Builtin { kernel, .. }, None) => combination.run_kernel(*kernel),
        (Reducer::User(function), None) => {
            let waiting = Waiting::Request(*callback.insert(layers.new_request()));
            layers.executor.callbacks.push_back(Callback {
                waiting,
                function: function.clone(),
                combination: combination.clone(),
            });
            return Progress::Advanced;
        }
    }
    Progress::Done
}

#[inline(never)]
fn launch(
    schedule: &Schedule,
    buffers: &(Region, Region),
    state: &mut CallState,
    launched: &mut VecDeque<RequestId>,
    layers: &mut Layers,
) -> Progress {
    match layers.run(schedule.clone(), buffers.clone(), state.error.clone()) {
        Ok(run) => launched.push_back(run),
        Err(error) => state.fail(error.into()),
    }
    Progress::Done
}

/// Nothing is left to wait for if the launch failed.
#[inline(never)]
fn await_launched(
    place: usize,
    state: &mut CallState,
    launched: &mut VecDeque<RequestId>,
    layers: &mut Layers,
) -> Progress {
    if let Some(&run) = launched.get(place) {
        let Some(completion) = layers.messaging.take(run) else { return Progress::Waiting };
        launched.remove(place);
        if let Some(error) = completion.error {
            state.fail(error);
        }
    }
    Progress::Done
}
