//! One communicator's overrides: which component takes a call, and when the components are set up.
//!
//! A communicator gets resources only once it is in use. Its ranks count the calls that a component could serve. At
//! [`SET_UP_CALL`] they start the set-up in the background, and from [`FIRST_SERVED_CALL`] on they all rely on its
//! result.

use std::collections::VecDeque;

use rankwise_algorithms::Collective;

use super::queue::Queue;
use super::registry::{ComponentSet, SharedStates};
use super::set_up::SetUp;
use super::{Attempt, Call, CallState, Components, Stage};
use crate::collective::team::CollectiveId;
use crate::collective::{Layer, Layers, Operation, Origin, Team};
use crate::context::{ContextId, Signature};
use crate::error::Error;
use crate::peer::PeerId;
use crate::request::{Completion, RequestId, Started};
use crate::settings::{Settings, Sizes, TuningTable};

/// The call, counted from 0, that starts the set-up. A communicator that is made for a call or two takes no resources.
const SET_UP_CALL: u64 = 2;
/// The first call that is offered to the components. The set-up has usually ended by then.
const FIRST_SERVED_CALL: u64 = 4;

/// What the overrides of all communicators have in common.
pub(crate) struct Shared {
    /// Whether the first communicator has been made.
    has_communicator: bool,
    tuning: TuningTable,
    states: SharedStates,
}

impl Shared {
    pub(crate) fn new(settings: &Settings, layers: &Layers) -> Self {
        Self { has_communicator: false, tuning: settings.tuning.clone(), states: SharedStates::init(settings, layers) }
    }
}

/// A call, from [`FIRST_SERVED_CALL`] on, that was made before the set-up had ended on this rank.
struct Deferred {
    /// Without its counts, which it only borrowed.
    operation: Operation<'static>,
    counts: [Vec<u64>; 2],
    id: CollectiveId,
    request: RequestId,
}

/// One communicator's overrides.
pub(crate) struct Overrides {
    /// By collective, the components that support it.
    candidates: [ComponentSet; Collective::ALL.len()],
    /// By collective, the sizes of a rank's block that are left to the generic layer.
    declined: [Sizes; Collective::ALL.len()],
    /// How many calls a component could have served. It stops counting once the set-up has ended and calls are served.
    calls: u64,
    /// `Some` while the set-up is under way.
    set_up: Option<Box<SetUp>>,
    components: Components,
    deferred: VecDeque<Deferred>,
    queue: Queue,
}

impl Overrides {
    pub(crate) fn new(team: &Team, layers: &mut Layers, shared: &mut Shared) -> Self {
        let nodes = &team.ranks.nodes;
        // Jobs differ in their segments and networks, so their ranks would not agree on the components.
        let is_eligible = team.ranks.remote_size().is_none() && nodes.size() > 1 && !team.ranks.spans_jobs;
        let mut components =
            if is_eligible { Components::new(team, &shared.states, layers) } else { Components::default() };
        let candidates = Collective::ALL.map(|collective| components.supporting(collective));
        let declined = Collective::ALL.map(|collective| {
            shared.tuning.declined(nodes, collective).unwrap_or_else(|| components.declined_sizes(collective, layers))
        });
        // No resource is taken before the first communicator, so every rank knows what the others will get for it.
        let is_first = !std::mem::replace(&mut shared.has_communicator, true);
        let is_set_up =
            is_first && team.context == ContextId::WORLD && components.set_up_world(team, &mut shared.states, layers);
        let calls = if is_set_up { FIRST_SERVED_CALL } else { 0 };
        Self {
            candidates,
            declined,
            calls,
            set_up: None,
            components,
            deferred: VecDeque::new(),
            queue: Queue::default(),
        }
    }

    /// Makes the overrides take calls of all sizes, or of none, whatever the tuning says.
    pub(crate) fn force(&mut self, takes_all: bool) {
        self.declined.fill(if takes_all { Sizes::NONE } else { Sizes::ALL });
    }

    /// Whether the oldest call waits for an event that cannot wake the process.
    pub(crate) fn needs_polling(&self) -> bool {
        self.queue.needs_polling()
    }

    #[inline]
    pub(crate) fn is_idle(&self) -> bool {
        self.queue.is_empty() && self.set_up.is_none()
    }

    /// Whether some component may take the call.
    #[inline(always)]
    pub(crate) fn is_offered(&self, operation: &Operation) -> bool {
        let collective = operation.key.collective as usize;
        !self.candidates[collective].is_empty() && !self.declined[collective].contains(operation.block_bytes())
    }

    /// The overrides of one of this communicator's persistent collectives, which has this `team`.
    pub(crate) fn for_persistent(&self, team: &Team, layers: &mut Layers, shared: &mut Shared) -> Self {
        Self { declined: self.declined, ..Self::new(team, layers, shared) }
    }

    /// Starts a call, or returns `None` to leave it to the generic layer.
    #[inline(always)]
    pub(crate) fn try_start(
        &mut self,
        team: &mut Team,
        operation: &Operation,
        layers: &mut Layers,
        shared: &mut Shared,
    ) -> Option<Started> {
        let (key, candidates) = (&operation.key, self.candidates[operation.key.collective as usize]);
        if !self.is_offered(operation) {
            return None;
        }
        if self.calls < FIRST_SERVED_CALL || self.set_up.is_some() {
            return self.try_start_early(team, operation, layers, shared);
        }
        let signature = team.signature_of(operation, false, Origin::Program);
        let mut state = CallState::new(signature);
        let attempt = if self.queue.is_empty() {
            self.components.try_fast_path(candidates, operation, &mut state, layers)
        } else {
            Attempt::NotStarted
        };
        if matches!(attempt, Attempt::Declined) {
            return None;
        }
        let started = if let Attempt::Done(name) = attempt {
            layers.counters.count(operation.called(), Layer::Device, name);
            Started::Done(Completion::of(state.error))
        } else {
            self.enqueue(team, operation, state, matches!(attempt, Attempt::Started), layers, shared)?
        };
        team.record(key.form, signature);
        Some(started)
    }

    #[inline(never)]
    fn enqueue(
        &mut self,
        team: &mut Team,
        operation: &Operation,
        mut state: CallState,
        is_started: bool,
        layers: &mut Layers,
        shared: &mut Shared,
    ) -> Option<Started> {
        let number = team.history.count() as u32;
        self.queue_stages(team, team.id_of(number, state.signature), operation, &mut state, is_started, layers)?;
        let request = layers.new_request();
        self.queue.end_call(state, number, request);
        self.queue.advance(team.context, &mut self.components, &mut shared.states, layers);
        Some(layers.messaging.worker.requests.started(request))
    }

    /// Handles a call that comes before [`FIRST_SERVED_CALL`], or while the set-up is under way.
    #[cold]
    fn try_start_early(
        &mut self,
        team: &mut Team,
        operation: &Operation,
        layers: &mut Layers,
        shared: &mut Shared,
    ) -> Option<Started> {
        if self.calls == SET_UP_CALL {
            self.set_up = Some(Box::new(SetUp::new()));
            self.advance_set_up(team, layers, shared);
        }
        self.calls += 1;
        (self.calls > FIRST_SERVED_CALL).then(|| {
            let id = team.record(operation.key.form, team.signature_of(operation, false, Origin::Program));
            let (request, counts) =
                (layers.new_request(), [operation.send_counts, operation.recv_counts].map(Vec::from));
            self.deferred.push_back(Deferred { operation: operation.without_counts(), counts, id, request });
            Started::Pending(request)
        })
    }

    /// Queues the stages of the first component that accepts the call, if one does.
    fn queue_stages(
        &mut self,
        team: &mut Team,
        id: CollectiveId,
        operation: &Operation,
        state: &mut CallState,
        is_started: bool,
        layers: &mut Layers,
    ) -> Option<()> {
        let collective = operation.key.collective;
        let mut call =
            Call { operation, team, id, state, stages: &mut self.queue.stages, is_started, is_counted: true };
        let name = self.components.start(self.candidates[collective as usize], &mut call, layers)?;
        if call.is_counted {
            layers.counters.count(operation.called(), Layer::Device, name);
        }
        Some(())
    }

    /// Returns whether anything happened.
    #[inline(always)]
    pub(crate) fn advance(&mut self, team: &mut Team, layers: &mut Layers, shared: &mut Shared) -> bool {
        let busy = self.set_up.is_some() && self.advance_set_up(team, layers, shared);
        busy | self.queue.advance(team.context, &mut self.components, &mut shared.states, layers)
    }

    /// Advances the set-up, and queues the deferred calls once it has ended. Returns whether anything happened.
    #[cold]
    fn advance_set_up(&mut self, team: &mut Team, layers: &mut Layers, shared: &mut Shared) -> bool {
        let Some(set_up) = &mut self.set_up else { return false };
        let busy = set_up.advance(&mut self.components, team, &mut shared.states, layers);
        if !set_up.is_done() {
            return busy;
        }
        self.set_up = None;
        while let Some(Deferred { operation, counts, id, request }) = self.deferred.pop_front() {
            let operation = Operation { send_counts: &counts[0], recv_counts: &counts[1], ..operation };
            let mut state = CallState::new(id.signature);
            if self.queue_stages(team, id, &operation, &mut state, false, layers).is_none() {
                state.error = self.queue_generic(team, id, &operation, layers).err().map(Box::new);
            }
            self.queue.end_call(state, id.number, request);
        }
        true
    }

    /// Queues the generic plan for a deferred call that no component accepts. Ranks whose set-up ended sooner have
    /// declined the call and started the same plan.
    fn queue_generic(
        &mut self,
        team: &mut Team,
        id: CollectiveId,
        operation: &Operation,
        layers: &mut Layers,
    ) -> Result<(), Error> {
        let (schedule, algorithm) = team.schedule(id, operation, Origin::Program)?;
        layers.counters.count(operation.called(), Layer::Generic, algorithm);
        let buffers = (operation.send.clone(), operation.recv.clone());
        self.queue.stages.extend([Stage::Launch(schedule, buffers), Stage::Await]);
        Ok(())
    }

    /// Ends all calls with `error`, and takes no more. Returns whether there were any.
    pub(crate) fn fail(&mut self, error: &Error, layers: &mut Layers) -> bool {
        let had_calls = self.oldest().is_some();
        self.candidates.fill(ComponentSet::default());
        self.queue.fail(error);
        for Deferred { request, .. } in self.deferred.drain(..) {
            layers.complete(request, Completion::failed(error.clone()));
        }
        self.components.abandon();
        had_calls
    }

    /// The number, signature and request of each call that has not ended.
    fn calls(&self) -> impl Iterator<Item = (u32, Signature, RequestId)> {
        let deferred = self.deferred.iter().map(|Deferred { id, request, .. }| (id.number, id.signature, *request));
        self.queue.calls().chain(deferred)
    }

    /// The number of the oldest call that has not ended.
    pub(crate) fn oldest(&self) -> Option<u32> {
        self.calls().next().map(|(number, ..)| number)
    }

    pub(crate) fn call_of(&self, request: RequestId) -> Option<(u32, Signature)> {
        self.calls().find(|&(.., own)| own == request).map(|(number, signature, _)| (number, signature))
    }

    fn set_up_request(&self) -> Option<RequestId> {
        self.set_up.as_ref()?.request()
    }

    /// The processes that the oldest call waits for.
    pub(crate) fn awaited(&self, layers: &Layers) -> Vec<PeerId> {
        match self.set_up_request() {
            Some(request) => layers.awaited_by(request),
            None => self.queue.awaited(&self.components, layers),
        }
    }

    /// The plan that must end before anything else here can advance, if there is one.
    pub(crate) fn awaited_run(&self) -> Option<RequestId> {
        if self.queue.is_empty() { self.set_up_request() } else { self.queue.awaited_run() }
    }

    /// Gives back the resources of a freed communicator that is [idle](Self::is_idle).
    pub(crate) fn release(&mut self, layers: &mut Layers, shared: &mut Shared) {
        self.components.release(&mut shared.states, layers);
    }
}
