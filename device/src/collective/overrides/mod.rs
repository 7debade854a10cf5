//! Collectives that the device does itself: in shared memory, across a hierarchy of hosts, by RDMA writes, or in
//! libfabric's provider.
//!
//! Whether a call is taken depends only on what is equal on all its ranks. A communicator gets its resources once it is in
//! use: at one call its ranks start to agree on them, and from a later one they count on the result.

mod agreement;
mod exchange;
mod hier;
mod local;
mod offload;
mod rdma;
mod shm;
mod stage;

use crate::peer::PeerId;
use std::collections::VecDeque;

use rankwise_algorithms::{Collective, Form};

use self::agreement::{Agreement, Needs, Resources};
use self::exchange::{Attempt, Exchange};
use self::local::Local;
use self::offload::Offload;
use self::stage::{Queue, Stage};
use crate::collective::Layer;
use crate::collective::Layers;
use crate::collective::Operation;
use crate::collective::Origin;
use crate::collective::team::{CollectiveId, Team};
use crate::context::ContextId;
use crate::context::Signature;
use crate::error::Error;
use crate::memory::Reducer;
use crate::request::Completion;
use crate::request::{RequestId, Started};
use crate::settings::Settings;
use crate::settings::{Sizes, Switch, TuningTable};
use crate::transport::shm::Standing;
use crate::transport::{Put, Transport};

/// Among the calls that an override could serve, the one at which the ranks start to agree. A communicator that is made
/// for a call or two never takes anything.
const ASKING_CALL: u64 = 2;
/// The first that is served, by when the agreement has usually ended.
const SERVING_CALL: u64 = 4;

/// What the overrides of all communicators have in common.
#[derive(Default)]
pub(crate) struct Shared {
    /// Whether the job's own communicator has been made.
    has_world: bool,
    /// Whether a communicator has voted to join a provider's group, and has not finished with that.
    joining: bool,
    /// No provider's group of this process has had a higher id.
    highest_group: u8,
    /// Whether the job does short collectives by RDMA writes.
    writes: bool,
    pool: rdma::Pool,
    tuning: TuningTable,
}

impl Shared {
    pub(crate) fn new(settings: &Settings, layers: &Layers) -> Self {
        let (network, me) = (layers.messaging.transport.network.as_ref(), layers.messaging.worker.peers.me());
        let writes = match network.map_or(Put::Unsupported, |network| network.capabilities(me).put) {
            Put::Unsupported => false,
            Put::Emulated => settings.rdma_collectives == Switch::On,
            Put::Native => settings.rdma_collectives != Switch::Off,
        };
        Self { writes, tuning: settings.tuning.clone(), ..Self::default() }
    }
}

/// The overrides that may serve one collective on one communicator, in their order of preference.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Entry {
    offload: bool,
    shm: bool,
    hier: bool,
    /// Among all ranks, or within `hier`.
    rdma: bool,
}

/// A call that came after [`SERVING_CALL`] but before the agreement had ended here.
struct Deferred {
    /// All but its counts.
    operation: Operation<'static>,
    recv_counts: Vec<u64>,
    name: CollectiveId,
    request: RequestId,
}

/// One communicator's overrides.
pub(crate) struct Overrides {
    table: [Entry; Collective::ALL.len()],
    /// By collective, the sizes of a rank's block that are left to the generic layer.
    declined: [Sizes; Collective::ALL.len()],
    calls: u64,
    agreement: Agreement,
    resources: Resources,
    leaders: Option<Box<Team>>,
    deferred: VecDeque<Deferred>,
    queue: Queue,
}

impl Overrides {
    pub(crate) fn new(team: &Team, layers: &mut Layers, shared: &mut Shared) -> Self {
        let (ranks, nodes) = (&team.ranks, &team.ranks.nodes);
        let within = ranks.remote_size().is_none() && nodes.size() > 1;
        let fits = within && (0..nodes.node_count()).all(|node| nodes.ranks_on(node).len() <= exchange::MOST_MEMBERS);
        let offloads = within && nodes.node_count() > 1 && layers.messaging.transport.offloader().is_some();
        let writes = shared.writes && fits && nodes.node_count() > 1;
        let table = Collective::ALL.map(|collective| Entry {
            offload: offloads && offload::serves(collective),
            shm: fits && nodes.node_count() == 1 && shm::serves(collective),
            hier: fits && nodes.is_hierarchical() && hier::serves(collective),
            rdma: writes && rdma::serves(collective),
        });
        let is_crowded = nodes.node_count() == 1
            && layers.messaging.transport.shm.as_ref().is_some_and(|shm| shm.scarce_cores().is_some());
        let declined = Collective::ALL.map(|collective| {
            shared.tuning.declined(nodes, collective).unwrap_or_else(|| shm::declined(collective, is_crowded))
        });
        let (resources, deferred, queue) = Default::default();
        let mut overrides = Self {
            table,
            declined,
            calls: 0,
            agreement: Agreement::Unasked,
            resources,
            leaders: None,
            deferred,
            queue,
        };
        // Every process's first lane is free for the job's own communicator, so that needs no vote.
        if !std::mem::replace(&mut shared.has_world, true)
            && team.context == ContextId::WORLD
            && !offloads
            && !writes
            && overrides.needs().boards
        {
            let local = layers
                .messaging
                .transport
                .shm
                .as_mut()
                .and_then(|shm| shm.take_lane().map(|lane| Local::new(shm, ranks, |_| lane)));
            overrides.resources = Resources { boards: true, local, ..Resources::default() };
            (overrides.calls, overrides.agreement) = (SERVING_CALL, Agreement::Settled);
        }
        overrides
    }

    /// Takes all sizes, or none, whatever has been chosen.
    pub(crate) fn steer(&mut self, takes: bool) {
        self.declined.fill(if takes { Sizes::NONE } else { Sizes::ALL });
    }

    fn needs(&self) -> Needs {
        let any = |needs: fn(&Entry) -> bool| self.table.iter().any(needs);
        Needs {
            boards: any(|entry| entry.shm || entry.hier),
            group: any(|entry| entry.offload),
            slots: any(|entry| entry.rdma),
        }
    }

    /// Whether it waits for a write, or for room to make one. Neither wakes the process.
    pub(crate) fn is_writing(&self) -> bool {
        matches!(self.queue.stages.front(), Some(Stage::Rdma(_)))
    }

    #[inline]
    pub(crate) fn is_idle(&self) -> bool {
        self.queue.is_empty() && !self.agreement.is_under_way()
    }

    /// Takes a call or declines it.
    ///
    /// A persistent call may start in any order, and a user's operation must run outside the device's lock and may not
    /// commute, so both are left to plans.
    #[inline(always)]
    pub(crate) fn offer(
        &mut self,
        team: &mut Team,
        operation: &Operation,
        layers: &mut Layers,
        shared: &mut Shared,
    ) -> Option<Started> {
        let (key, entry) = (&operation.key, self.table[operation.key.collective as usize]);
        if entry == Entry::default()
            || self.declined[key.collective as usize].contains(operation.block_bytes())
            || key.form == Form::Persistent
            || matches!(operation.reducer, Some(Reducer::User(_)))
        {
            return None;
        }
        if self.calls < SERVING_CALL || self.agreement.is_under_way() {
            return self.offer_early(team, operation, layers, shared);
        }
        let signature = team.signature_of(operation, false, Origin::Program);
        let (mut standing, mut attempt) = (Standing { signature, error: None }, Attempt::Untouched);
        if let (Some(local), Some(shm)) = (&mut self.resources.local, &mut layers.messaging.transport.shm)
            && entry.shm
            && self.queue.is_empty()
        {
            attempt = shm::attempt(local, shm, operation, &mut standing, layers.spin_count);
        }
        let started = if attempt == Attempt::Done {
            layers.counters.count(key.collective, Layer::Device, Exchange::FLAT);
            Started::Done(Completion::of(standing.error))
        } else {
            self.enqueue(team, operation, (standing, attempt), layers, shared)?
        };
        team.record(key.form, signature);
        Some(started)
    }

    #[inline(never)]
    fn enqueue(
        &mut self,
        team: &Team,
        operation: &Operation,
        (mut standing, attempt): (Standing, Attempt),
        layers: &mut Layers,
        shared: &mut Shared,
    ) -> Option<Started> {
        self.compose(team, operation, attempt, &mut standing, layers)?;
        let request = layers.new_request();
        self.queue.end_call(standing, team.history.count() as u32, request);
        self.advance_queue(team, layers, shared);
        Some(layers.messaging.worker.requests.started(request))
    }

    #[cold]
    fn offer_early(
        &mut self,
        team: &mut Team,
        operation: &Operation,
        layers: &mut Layers,
        shared: &mut Shared,
    ) -> Option<Started> {
        if self.calls == ASKING_CALL {
            self.agreement = Agreement::ask(self.needs(), team, layers, shared);
        }
        self.calls += 1;
        (self.calls > SERVING_CALL).then(|| {
            let name = team.record(operation.key.form, team.signature_of(operation, false, Origin::Program));
            let Operation { key, send, recv, reducer, recv_counts, .. } = operation.clone();
            let operation = Operation { key, send_counts: &[], recv_counts: &[], send, recv, reducer };
            let request = layers.new_request();
            self.deferred.push_back(Deferred { operation, recv_counts: recv_counts.to_vec(), name, request });
            Started::Pending(request)
        })
    }

    /// Queues the stages of the first override that takes the call, if one does.
    fn compose(
        &mut self,
        team: &Team,
        operation: &Operation,
        attempt: Attempt,
        standing: &mut Standing,
        layers: &mut Layers,
    ) -> Option<()> {
        let (collective, entry) = (operation.key.collective, self.table[operation.key.collective as usize]);
        let name = match &self.resources.local {
            Some(local) if entry.shm => {
                let exchange = shm::exchange(local, operation).after(attempt);
                let name = exchange.name();
                self.queue.stages.push_back(Stage::Exchange(exchange));
                name
            }
            _ => self.compose_across_hosts(entry, team, operation, layers, standing)?,
        };
        layers.counters.count(collective, Layer::Device, name);
        Some(())
    }

    #[inline(never)]
    fn compose_across_hosts(
        &mut self,
        entry: Entry,
        team: &Team,
        operation: &Operation,
        layers: &mut Layers,
        standing: &mut Standing,
    ) -> Option<&'static str> {
        let group = self.resources.group.filter(|_| entry.offload).zip(layers.messaging.transport.offloader());
        if let Some(offload) =
            group.and_then(|(group, offloader)| Offload::new(&offloader, group, &team.ranks, operation))
        {
            self.queue.stages.push_back(Stage::Offload(offload));
            return Some(offload::NAME);
        }
        let writes = entry.rdma && self.resources.slots && rdma::fits(&operation.key);
        if writes && !entry.hier {
            self.queue.stages.push_back(Stage::Rdma(rdma::Call::new(operation)));
            return Some(rdma::NAME);
        }
        if !(entry.hier && self.resources.boards) {
            return None;
        }
        if self.leaders.is_none() {
            self.leaders = hier::leaders(team).map(Box::new);
        }
        let (local, leaders, stages) =
            (self.resources.local.as_ref(), self.leaders.as_deref_mut(), &mut self.queue.stages);
        let composed =
            hier::Composer { operation, ranks: &team.ranks, local, leaders, writes, stages, standing }.compose(layers);
        Some(composed.unwrap_or_else(|error| {
            standing.error = Some(Box::new(error));
            "hier"
        }))
    }

    #[inline(always)]
    fn advance_queue(&mut self, team: &Team, layers: &mut Layers, shared: &mut Shared) -> bool {
        self.queue.advance(team.context, &mut self.resources, layers, shared)
    }

    /// Returns whether anything happened.
    #[inline(always)]
    pub(crate) fn advance(&mut self, team: &mut Team, layers: &mut Layers, shared: &mut Shared) -> bool {
        let agreed = self.agreement.is_under_way() && self.advance_agreement(team, layers, shared);
        agreed | self.advance_queue(team, layers, shared)
    }

    #[cold]
    fn advance_agreement(&mut self, team: &mut Team, layers: &mut Layers, shared: &mut Shared) -> bool {
        let busy = self.agreement.advance(&mut self.resources, team, layers, shared);
        while let Some(Deferred { operation, recv_counts, name, request }) =
            self.deferred.pop_front_if(|_| !self.agreement.is_under_way())
        {
            let operation = Operation { recv_counts: &recv_counts, ..operation };
            let mut standing = Standing { signature: name.signature, error: None };
            if self.compose(team, &operation, Attempt::Untouched, &mut standing, layers).is_none() {
                standing.error = self.queue_generic(team, name, &operation, layers).err().map(Box::new);
            }
            self.queue.end_call(standing, name.number, request);
        }
        busy
    }

    /// Queues the plan that other ranks, whose agreement ended sooner, have started for a call that they declined.
    fn queue_generic(
        &mut self,
        team: &mut Team,
        name: CollectiveId,
        operation: &Operation,
        layers: &mut Layers,
    ) -> Result<(), Error> {
        let (schedule, algorithm) = team.schedule(name, operation, Origin::Program)?;
        layers.counters.count(operation.key.collective, Layer::Generic, algorithm);
        self.queue
            .stages
            .extend([Stage::Launch(schedule, (operation.send.clone(), operation.recv.clone())), Stage::Await]);
        Ok(())
    }

    /// Ends all calls with `verdict`, and takes no more. Returns whether there were any.
    pub(crate) fn fail(&mut self, verdict: &Error, layers: &mut Layers) -> bool {
        let had_calls = self.oldest().is_some();
        self.table.fill(Entry::default());
        self.queue.condemn(verdict);
        for Deferred { request, .. } in self.deferred.drain(..) {
            layers.complete(request, Completion::failed(verdict.clone()));
        }
        // Peers and the provider may yet write to these, so they never go back.
        (self.resources.cube, self.resources.group) = (None, None);
        had_calls
    }

    /// The number, signature and request of each call that has not ended.
    fn calls(&self) -> impl Iterator<Item = (u32, Signature, RequestId)> {
        let deferred =
            self.deferred.iter().map(|Deferred { name, request, .. }| (name.number, name.signature, *request));
        self.queue.calls().chain(deferred)
    }

    pub(crate) fn oldest(&self) -> Option<u32> {
        self.calls().next().map(|(number, ..)| number)
    }

    pub(crate) fn call_of(&self, request: RequestId) -> Option<(u32, Signature)> {
        self.calls().find(|&(.., own)| own == request).map(|(number, signature, _)| (number, signature))
    }

    /// The processes that the oldest call waits for.
    pub(crate) fn awaited(&self, layers: &Layers) -> Vec<PeerId> {
        match self.agreement.run() {
            Some(run) => layers.awaited_by(run),
            None => self.queue.awaited(&self.resources, layers),
        }
    }

    /// The plan that must end before anything else here can advance, if there is one.
    pub(crate) fn awaited_run(&self) -> Option<RequestId> {
        if self.queue.is_empty() { self.agreement.run() } else { self.queue.awaited_run() }
    }

    /// Gives back the resources of a communicator that is [idle](Self::is_idle).
    pub(crate) fn release(&mut self, layers: &mut Layers, shared: &mut Shared) {
        let resources = std::mem::take(&mut self.resources);
        if let Some(cube) = resources.cube {
            cube.release(&mut shared.pool);
        }
        if let Some((local, shm)) = resources.local.zip(layers.messaging.transport.shm.as_mut()) {
            shm.leave(local.board);
        }
        if let Some((group, mut offloader)) = resources.group.zip(layers.messaging.transport.offloader()) {
            offloader.leave(group);
        }
    }
}
