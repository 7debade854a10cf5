//! The RDMA component, which writes a short collective straight into registered slots of the nodes' leaders, with no
//! matching. It serves a communicator with one rank on each host by itself, and does the work among the leaders for
//! `hier`.
//!
//! Cost: ⌊log₂ p⌋ writes in a row, and up to two more where p is not a power of two.

mod links;
mod pool;

use rankwise_algorithms::{Collective, Hypercube, Key};
use rankwise_datatype::Kernel;

use self::links::Links;
use self::pool::{SlotAddress, SlotPool, SlotRange};
use super::component::{Call, CallState, Component, Components, Progress, SetUpStep, Stage, Task, Vote, Votes};
use super::{Layers, Operation, RankMap, Team, shm};
use crate::memory::{Reducer, Region};
use crate::peer::PeerId;
use crate::settings::{Settings, Switch};
use crate::transport::{Put, Transport};

#[derive(Default)]
pub(super) struct RdmaShared {
    /// Whether the job does short collectives by RDMA writes.
    is_enabled: bool,
    pool: SlotPool,
}

pub(super) struct RdmaComponent {
    /// Whether every rank is its node's leader.
    is_one_per_node: bool,
    /// The slots that this rank has reserved, during the vote.
    reserved: Option<SlotRange>,
    /// Whether every leader has slots. It is the same on all ranks.
    is_ready: bool,
    /// `None` also if the caller is not a leader.
    links: Option<Box<Links>>,
}

/// One call among the leaders.
pub(super) struct RdmaTask {
    /// The node whose data a bcast spreads.
    root: Option<u32>,
    kernel: Option<Kernel>,
    input: Region,
    output: Region,
}

impl RdmaTask {
    /// For an `operation` that the component [accepts](RdmaComponent::accepts), whose root is given as a node.
    pub(super) fn new(Operation { key, send, recv, reducer, .. }: &Operation) -> Self {
        let root = key.root.rank();
        let kernel = if let Some(Reducer::Builtin { kernel, .. }) = reducer { Some(*kernel) } else { None };
        let input = if key.in_place || root.is_some() { recv } else { send };
        Self { root, kernel, input: input.clone(), output: recv.clone() }
    }
}

pub(super) fn serves(key: &Key) -> bool {
    is_implemented(key.collective) && key.builtin_op && key.bytes <= links::DATA_BYTES as u64
}

fn is_implemented(collective: Collective) -> bool {
    matches!(collective, Collective::Barrier | Collective::Bcast | Collective::Allreduce)
}

/// The caller's node among all nodes.
fn hypercube(RankMap { rank, nodes, .. }: &RankMap) -> Hypercube {
    Hypercube::new(nodes.node_of(*rank), nodes.node_count())
}

impl RdmaComponent {
    /// Whether the leaders can do this call by RDMA writes. It is the same on all ranks.
    pub(super) fn accepts(&self, key: &Key) -> bool {
        self.is_ready && serves(key)
    }
}

impl Component for RdmaComponent {
    type Shared = RdmaShared;
    type Task = RdmaTask;

    /// Neither a peer's write nor room to make one wakes the process.
    const NEEDS_POLLING: bool = true;

    fn init(settings: &Settings, layers: &Layers) -> RdmaShared {
        let (network, me) = (layers.messaging.transport.network.as_ref(), layers.messaging.worker.peers.me());
        let is_enabled = match network.map_or(Put::Unsupported, |network| network.capabilities(me).put) {
            Put::Unsupported => false,
            Put::Emulated => settings.rdma_collectives == Switch::On,
            Put::Native => settings.rdma_collectives != Switch::Off,
        };
        RdmaShared { is_enabled, pool: SlotPool::default() }
    }

    fn new(team: &Team, shared: &RdmaShared, _: &mut Layers) -> Option<Self> {
        let nodes = &team.ranks.nodes;
        let applies = shared.is_enabled && team.persistent.is_none() && nodes.node_count() > 1 && shm::fits(nodes);
        applies.then(|| Self {
            is_one_per_node: !nodes.is_hierarchical(),
            reserved: None,
            is_ready: false,
            links: None,
        })
    }

    fn supports(&self, collective: Collective) -> bool {
        self.is_one_per_node && is_implemented(collective)
    }

    /// Each leader votes with the address of the slots that it has reserved.
    fn set_up(&mut self, votes: Option<Votes>, team: &Team, shared: &mut RdmaShared, layers: &mut Layers) -> SetUpStep {
        let ranks = &team.ranks;
        let Some(votes) = votes else {
            if ranks.nodes.local_rank(ranks.rank) != 0 {
                return SetUpStep::Vote(Vote::new(Some(SlotAddress::default())));
            }
            let network = layers.messaging.transport.network.as_mut();
            self.reserved = network.and_then(|network| shared.pool.reserve(hypercube(ranks).links(), network));
            return SetUpStep::Vote(Vote::new(self.reserved.as_ref().map(|slots| slots.address)));
        };
        self.is_ready = votes.is_unanimous();
        match self.reserved.take() {
            Some(slots) if self.is_ready => {
                self.links = Some(Box::new(Links::new(ranks, slots, |rank| votes.value_of(rank))));
            }
            Some(slots) if !votes.has_failed() => shared.pool.release(&slots, 0),
            _ => {}
        }
        SetUpStep::Done
    }

    #[inline(never)]
    fn start(components: &mut Components, call: &mut Call, _: &mut Layers) -> Option<&'static str> {
        components.rdma.as_ref()?.accepts(&call.operation.key).then(|| {
            call.stages.push_back(Stage::Task(Task::Rdma(RdmaTask::new(call.operation))));
            "rdma"
        })
    }

    #[inline(never)]
    fn progress(
        &mut self,
        task: &mut RdmaTask,
        state: &mut CallState,
        shared: &mut RdmaShared,
        layers: &mut Layers,
    ) -> Progress {
        let links = self.links.as_mut().expect("writes are queued only where there are slots");
        match links.advance(task, state, &shared.pool, layers) {
            Ok(true) => return Progress::Done,
            Ok(false) => {}
            Err(error) => state.fail(error),
        }
        Progress::Waiting
    }

    fn awaited(&self, _: &RdmaTask) -> Vec<PeerId> {
        Vec::from_iter(self.links.as_ref().and_then(|links| links.awaited()))
    }

    fn abandon(&mut self) {
        self.links = None;
    }

    fn release(self, shared: &mut RdmaShared, _: &mut Layers) {
        if let Some(links) = self.links {
            links.release(&mut shared.pool);
        }
    }
}
