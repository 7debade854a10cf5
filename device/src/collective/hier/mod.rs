//! The hierarchical component, for a communicator with several hosts and several ranks on some of them.
//!
//! It composes the others: `shm` inside each host, then `rdma` or a generic plan among the hosts' leaders, then `shm`
//! again. It has no resources of its own.

mod compose;
mod local;
pub(super) mod short;
mod vector;

use std::sync::Arc;

use rankwise_algorithms::{Collective, Key, Level, NodeMap};

use self::compose::Composer;
pub(super) use self::compose::{name, segments};
use self::local::LocalWork;
use self::vector::{Unpack, Vectors};
use super::component::{Call, CallState, Component, Components, Progress, SetUpStep, Votes};
use super::shm::{OnNode, ShmResources};
use super::vector::{can_pair_blocks, is_vector};
use super::{Edges, Layers, Operation, RankMap, Team, shm};

pub(super) struct HierComponent {
    /// The team of the nodes' leaders, if the caller is one. It is made at the first call.
    leaders: Option<Box<Team>>,
    layout: short::Layout,
    is_cartesian: bool,
    /// Memory for the counts of the leaders' plans.
    counts: Vec<u64>,
    /// It is made at the first vector collective.
    vectors: Option<Box<Vectors>>,
}

pub(super) enum HierTask {
    Reorder(LocalWork),
    Unpack(Unpack),
}

impl HierComponent {
    /// Queues the stages of `operation`, which is the call's own or carries its data.
    fn compose(
        &mut self,
        operation: &Operation,
        (shm, uses_rdma): (Option<&ShmResources>, bool),
        call: &mut Call,
        layers: &mut Layers,
    ) -> &'static str {
        shm::check_elements(call, self.layout.most_on_a_node as usize);
        if self.leaders.is_none() {
            self.leaders = leaders_of(call.team);
        }
        let composer = Composer {
            operation,
            ranks: &call.team.ranks,
            node: OnNode { shm, operation, stages: call.stages },
            leaders: self.leaders.as_deref_mut(),
            uses_rdma,
            state: call.state,
        };
        let is_short = short::serves(operation.key.collective);
        let composed =
            if is_short { composer.compose_short(&mut self.counts, layers) } else { composer.compose(layers) };
        composed.unwrap_or_else(|error| {
            call.state.error = Some(Box::new(error));
            "hier"
        })
    }
}

/// Whether it takes a call of a collective that it supports, other than a vector collective.
pub(super) fn accepts(operation: &Operation, layout: short::Layout) -> bool {
    let key = Key { bytes: operation.block_bytes(), ..operation.key };
    (!short::serves(key.collective) || layout.accepts(&key))
        && layout.keeps_order(&key)
        && shm::accepts_operation(operation, layout.most_on_a_node as usize)
}

/// The team of the nodes' leaders, if the caller is one of them.
fn leaders_of(whole: &Team) -> Option<Box<Team>> {
    let RankMap { rank, processes, nodes, .. } = &*whole.ranks;
    (nodes.local_rank(*rank) == 0).then(|| {
        let processes = nodes.leaders().iter().map(|&leader| processes[leader as usize]).collect();
        let (rank, nodes) = (nodes.node_of(*rank), NodeMap::one_per_node(nodes.node_count()));
        let ranks = Arc::new(RankMap { rank, processes, nodes, edges: Edges::default(), spans_jobs: false });
        Box::new(whole.derive(ranks, Level::Leaders, whole.persistent))
    })
}

pub(super) fn serves(collective: Collective) -> bool {
    use Collective::*;
    matches!(collective, Barrier | Bcast | Reduce | Allreduce | Allgather)
}

impl Component for HierComponent {
    type Shared = ();
    type Task = HierTask;

    const SETS_UP_WORLD: bool = true;

    fn new(team: &Team, (): &(), _: &mut Layers) -> Option<Self> {
        (team.ranks.nodes.is_hierarchical() && shm::fits(&team.ranks.nodes)).then(|| Self {
            leaders: None,
            layout: short::Layout::of(&team.ranks.nodes),
            is_cartesian: team.ranks.edges.cartesian,
            counts: Vec::new(),
            vectors: None,
        })
    }

    fn supports(&self, collective: Collective) -> bool {
        serves(collective) || short::serves(collective) || can_pair_blocks(collective, self.is_cartesian)
    }

    fn set_up(&mut self, _: Option<Votes>, _: &Team, (): &mut (), _: &mut Layers) -> SetUpStep {
        SetUpStep::Done
    }

    #[inline(never)]
    fn start(components: &mut Components, call: &mut Call, layers: &mut Layers) -> Option<&'static str> {
        let (shm, this) =
            (components.shm.as_ref().filter(|shm| shm.is_ready())?.resources(), components.hier.as_mut()?);
        let operation = call.operation;
        if is_vector(operation.key.collective) {
            return this.start_vector(shm, call, layers);
        }
        let uses_rdma = components.rdma.as_ref().is_some_and(|rdma| rdma.accepts(&operation.key));
        accepts(operation, this.layout).then(|| this.compose(operation, (shm, uses_rdma), call, layers))
    }

    #[inline(never)]
    fn progress(&mut self, task: &mut HierTask, state: &mut CallState, (): &mut (), layers: &mut Layers) -> Progress {
        match task {
            HierTask::Reorder(work) => work.run(),
            HierTask::Unpack(unpack) => self.unpack(unpack, state, layers),
        }
        Progress::Done
    }

    fn release(self, (): &mut (), _: &mut Layers) {}
}
