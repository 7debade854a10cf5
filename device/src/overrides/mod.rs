//! Collectives that the device does itself: in shared memory, across a hierarchy of hosts, by RDMA writes, or in
//! libfabric's provider.
//!
//! Whether a call is taken depends only on what is equal on all its ranks. A communicator gets its resources once it is in
//! use: at one call its ranks start to agree on them, and from a later one they count on the result.

mod agreement;
mod choices;
mod exchange;
mod hier;
mod local;
mod offload;
mod rdma;
mod shm;
mod stage;

use std::collections::VecDeque;

use rankwise_algorithms::{Collective, Form};

use self::agreement::{Agreement, Needs, Resources};
pub(crate) use self::choices::Choices;
use self::choices::Sizes;
pub use self::choices::{SizeRange, write_choices};
use self::exchange::{Attempt, Exchange};
use self::local::Local;
use self::offload::Offload;
use self::stage::{Queue, Stage};
use crate::engine::Machinery;
use crate::protocol::Started;
use crate::settings::Switch;
use crate::slab::Slab;
use crate::team::{Name, Team};
use crate::transport::shm::Standing;
use crate::transport::{Network, Routes};
use crate::{Error, Layer, Operation, Origin, Outcome, Reducer, Settings, Signature};

/// Among the calls that an override could serve, the one at which the ranks start to agree. A communicator that is made
/// for a call or two never takes anything.
const ASKING_CALL: u64 = 2;
/// The first that is served, by when the agreement has usually ended.
const SERVING_CALL: u64 = 4;

/// Where the outcome of a call goes.
enum Ticket {
    /// With the token to report when it ends, if it is watched.
    Open(Option<u64>),
    Ended(Outcome),
}

/// What the overrides of all communicators have in common.
#[derive(Default)]
pub(crate) struct Shared {
    tickets: Slab<Ticket>,
    /// The tokens of watched calls that have ended.
    pub(crate) ended: VecDeque<u64>,
    /// Whether the job's own communicator has been made.
    has_world: bool,
    /// Whether a communicator has voted to join a provider's group, and has not finished with that.
    joining: bool,
    /// No provider's group of this process has had a higher id.
    highest_group: u8,
    /// Whether the job does short collectives by RDMA writes.
    writes: bool,
    pool: rdma::Pool,
    choices: Choices,
}

impl Shared {
    pub(crate) fn new(settings: &Settings, routes: &Routes) -> Self {
        let writes = routes.network.as_ref().and_then(Network::writes).is_some_and(|by_adapter| {
            settings.rdma_collectives == Switch::On || settings.rdma_collectives == Switch::Auto && by_adapter
        });
        Self { writes, choices: settings.choices.clone(), ..Self::default() }
    }

    #[inline]
    pub(crate) fn is_done(&self, ticket: u32) -> bool {
        matches!(self.tickets[ticket], Ticket::Ended(_))
    }

    #[inline]
    pub(crate) fn take(&mut self, ticket: u32) -> Option<Outcome> {
        let Ticket::Ended(outcome) = self.is_done(ticket).then(|| self.tickets.remove(ticket))? else { return None };
        Some(outcome)
    }

    /// Has `token` put in [`ended`](Self::ended) when a call, which has not ended, does.
    pub(crate) fn watch(&mut self, ticket: u32, token: u64) {
        self.tickets[ticket] = Ticket::Open(Some(token));
    }

    #[inline]
    fn end(&mut self, ticket: u32, outcome: Outcome) {
        if let Ticket::Open(Some(token)) = std::mem::replace(&mut self.tickets[ticket], Ticket::Ended(outcome)) {
            self.ended.push_back(token);
        }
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
    name: Name,
    ticket: u32,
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
    pub(crate) fn new(team: &Team, machinery: &mut Machinery, shared: &mut Shared) -> Self {
        let (roster, nodes) = (&team.roster, &team.roster.nodes);
        let within = roster.remote_size().is_none() && nodes.size() > 1;
        let fits = within && (0..nodes.node_count()).all(|node| nodes.ranks_on(node).len() <= exchange::MOST_MEMBERS);
        let offloads = within && nodes.node_count() > 1 && machinery.routes.offloader().is_some();
        let writes = shared.writes && fits && nodes.node_count() > 1;
        let table = Collective::ALL.map(|collective| Entry {
            offload: offloads && offload::serves(collective),
            shm: fits && nodes.node_count() == 1 && shm::serves(collective),
            hier: fits && nodes.is_hierarchical() && hier::serves(collective),
            rdma: writes && rdma::serves(collective),
        });
        let is_crowded =
            nodes.node_count() == 1 && machinery.routes.shm.as_ref().is_some_and(|shm| shm.scarce_cores().is_some());
        let declined = Collective::ALL.map(|collective| {
            shared.choices.declined(nodes, collective).unwrap_or_else(|| shm::declined(collective, is_crowded))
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
        if !std::mem::replace(&mut shared.has_world, true) && !offloads && !writes && overrides.needs().boards {
            let local = machinery
                .routes
                .shm
                .as_mut()
                .and_then(|shm| shm.take_lane().map(|lane| Local::new(shm, roster, |_| lane)));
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
        machinery: &mut Machinery,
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
            return self.offer_early(team, operation, machinery, shared);
        }
        let signature = team.sign(operation, false, Origin::Program);
        let (mut standing, mut attempt) = (Standing { signature, error: None }, Attempt::Untouched);
        if let (Some(local), Some(shm)) = (&mut self.resources.local, &mut machinery.routes.shm)
            && entry.shm
            && self.queue.is_empty()
        {
            attempt = shm::attempt(local, shm, operation, &mut standing, machinery.patience);
        }
        let started = if attempt == Attempt::Done {
            machinery.tally.count(key.collective, Layer::Device, Exchange::FLAT);
            Started::Done(Outcome::of(standing.error))
        } else {
            self.enqueue(team, operation, (standing, attempt), machinery, shared)?
        };
        team.admit(key.form, signature);
        Some(started)
    }

    #[inline(never)]
    fn enqueue(
        &mut self,
        team: &Team,
        operation: &Operation,
        (mut standing, attempt): (Standing, Attempt),
        machinery: &mut Machinery,
        shared: &mut Shared,
    ) -> Option<Started> {
        self.compose(team, operation, attempt, &mut standing, machinery)?;
        let ticket = shared.tickets.insert(Ticket::Open(None));
        self.queue.end_call(standing, team.ledger.count() as u32, ticket);
        self.advance_queue(team, machinery, shared);
        Some(shared.take(ticket).map_or(Started::Pending(ticket), Started::Done))
    }

    #[cold]
    fn offer_early(
        &mut self,
        team: &mut Team,
        operation: &Operation,
        machinery: &mut Machinery,
        shared: &mut Shared,
    ) -> Option<Started> {
        if self.calls == ASKING_CALL {
            self.agreement = Agreement::ask(self.needs(), team, machinery, shared);
        }
        self.calls += 1;
        (self.calls > SERVING_CALL).then(|| {
            let name = team.admit(operation.key.form, team.sign(operation, false, Origin::Program));
            let Operation { key, send, recv, reducer, recv_counts, .. } = operation.clone();
            let operation = Operation { key, send_counts: &[], recv_counts: &[], send, recv, reducer };
            let ticket = shared.tickets.insert(Ticket::Open(None));
            self.deferred.push_back(Deferred { operation, recv_counts: recv_counts.to_vec(), name, ticket });
            Started::Pending(ticket)
        })
    }

    /// Queues the stages of the first override that takes the call, if one does.
    fn compose(
        &mut self,
        team: &Team,
        operation: &Operation,
        attempt: Attempt,
        standing: &mut Standing,
        machinery: &mut Machinery,
    ) -> Option<()> {
        let (collective, entry) = (operation.key.collective, self.table[operation.key.collective as usize]);
        let name = match &self.resources.local {
            Some(local) if entry.shm => {
                let exchange = shm::exchange(local, operation).after(attempt);
                let name = exchange.name();
                self.queue.stages.push_back(Stage::Exchange(exchange));
                name
            }
            _ => self.compose_across_hosts(entry, team, operation, machinery, standing)?,
        };
        machinery.tally.count(collective, Layer::Device, name);
        Some(())
    }

    #[inline(never)]
    fn compose_across_hosts(
        &mut self,
        entry: Entry,
        team: &Team,
        operation: &Operation,
        machinery: &mut Machinery,
        standing: &mut Standing,
    ) -> Option<&'static str> {
        let group = self.resources.group.filter(|_| entry.offload).zip(machinery.routes.offloader());
        if let Some(offload) =
            group.and_then(|(group, offloader)| Offload::new(&offloader, group, &team.roster, operation))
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
        let composed = hier::Composer { operation, roster: &team.roster, local, leaders, writes, stages, standing }
            .compose(&mut machinery.protocol);
        Some(composed.unwrap_or_else(|error| {
            standing.error = Some(Box::new(error));
            "hier"
        }))
    }

    #[inline(always)]
    fn advance_queue(&mut self, team: &Team, machinery: &mut Machinery, shared: &mut Shared) -> bool {
        self.queue.advance(team.context, &mut self.resources, machinery, shared)
    }

    /// Returns whether anything happened.
    #[inline(always)]
    pub(crate) fn advance(&mut self, team: &mut Team, machinery: &mut Machinery, shared: &mut Shared) -> bool {
        let agreed = self.agreement.is_under_way() && self.advance_agreement(team, machinery, shared);
        agreed | self.advance_queue(team, machinery, shared)
    }

    #[cold]
    fn advance_agreement(&mut self, team: &mut Team, machinery: &mut Machinery, shared: &mut Shared) -> bool {
        let busy = self.agreement.advance(&mut self.resources, team, machinery, shared);
        while let Some(Deferred { operation, recv_counts, name, ticket }) =
            self.deferred.pop_front_if(|_| !self.agreement.is_under_way())
        {
            let operation = Operation { recv_counts: &recv_counts, ..operation };
            let mut standing = Standing { signature: name.signature, error: None };
            if self.compose(team, &operation, Attempt::Untouched, &mut standing, machinery).is_none() {
                standing.error = self.queue_generic(team, name, &operation, machinery).err().map(Box::new);
            }
            self.queue.end_call(standing, name.number, ticket);
        }
        busy
    }

    /// Queues the plan that other ranks, whose agreement ended sooner, have started for a call that they declined.
    fn queue_generic(
        &mut self,
        team: &mut Team,
        name: Name,
        operation: &Operation,
        machinery: &mut Machinery,
    ) -> Result<(), Error> {
        let (schedule, algorithm) = team.schedule(name, operation, Origin::Program)?;
        machinery.tally.count(operation.key.collective, Layer::Generic, algorithm);
        self.queue
            .stages
            .extend([Stage::Launch(schedule, (operation.send.clone(), operation.recv.clone())), Stage::Await]);
        Ok(())
    }

    /// Ends all calls with `verdict`, and takes no more. Returns whether there were any.
    pub(crate) fn condemn(&mut self, verdict: &Error, shared: &mut Shared) -> bool {
        let had_calls = self.oldest().is_some();
        self.table.fill(Entry::default());
        self.queue.condemn(verdict);
        for Deferred { ticket, .. } in self.deferred.drain(..) {
            shared.end(ticket, Outcome::failed(verdict.clone()));
        }
        // Peers and the provider may yet write to these, so they never go back.
        (self.resources.cube, self.resources.group) = (None, None);
        had_calls
    }

    /// The number, signature and ticket of each call that has not ended.
    fn calls(&self) -> impl Iterator<Item = (u32, Signature, u32)> {
        let deferred = self.deferred.iter().map(|Deferred { name, ticket, .. }| (name.number, name.signature, *ticket));
        self.queue.calls().chain(deferred)
    }

    pub(crate) fn oldest(&self) -> Option<u32> {
        self.calls().next().map(|(number, ..)| number)
    }

    pub(crate) fn call_of(&self, ticket: u32) -> Option<(u32, Signature)> {
        self.calls().find(|&(.., own)| own == ticket).map(|(number, signature, _)| (number, signature))
    }

    /// The processes that the oldest call waits for.
    pub(crate) fn awaited(&self, machinery: &Machinery) -> Vec<u32> {
        match self.agreement.run() {
            Some(run) => machinery.awaited_by(run),
            None => self.queue.awaited(&self.resources, machinery),
        }
    }

    /// The plan that must end before anything else here can advance, if there is one.
    pub(crate) fn awaited_run(&self) -> Option<u32> {
        if self.queue.is_empty() { self.agreement.run() } else { self.queue.awaited_run() }
    }

    /// Gives back the resources of a communicator that is [idle](Self::is_idle).
    pub(crate) fn release(&mut self, machinery: &mut Machinery, shared: &mut Shared) {
        let resources = std::mem::take(&mut self.resources);
        if let Some(cube) = resources.cube {
            cube.release(&mut shared.pool);
        }
        if let Some((local, shm)) = resources.local.zip(machinery.routes.shm.as_mut()) {
            shm.leave(local.board);
        }
        if let Some((group, mut offloader)) = resources.group.zip(machinery.routes.offloader()) {
            offloader.leave(group);
        }
    }
}
