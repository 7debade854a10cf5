//! The hierarchical component, for a communicator with several hosts and several ranks on some of them.
//!
//! It composes the others: `shm` inside each host, then `rdma` or a generic plan among the hosts' leaders, then `shm`
//! again. It has no resources of its own.

mod compose;
mod local;
pub(super) mod short;

use std::sync::Arc;

use rankwise_algorithms::{Collective, Level, NodeMap};

use self::compose::Composer;
pub(super) use self::compose::{name, segments};
use self::local::LocalWork;
use super::component::{Call, CallState, Component, Components, Progress, SetUpStep, Votes};
use super::{Edges, Layers, RankMap, Team, shm};

pub(super) struct HierComponent {
    /// The team of the nodes' leaders, if the caller is one. It is made at the first call.
    leaders: Option<Box<Team>>,
    layout: short::Layout,
    /// Memory for the counts of the leaders' plans.
    counts: Vec<u64>,
}

/// The team of the nodes' leaders, if the caller is one of them.
fn leaders_of(whole: &Team) -> Option<Box<Team>> {
    let RankMap { rank, processes, nodes, .. } = &*whole.ranks;
    (nodes.local_rank(*rank) == 0).then(|| {
        let processes = nodes.leaders().iter().map(|&leader| processes[leader as usize]).collect();
        let (rank, nodes) = (nodes.node_of(*rank), NodeMap::one_per_node(nodes.node_count()));
        let ranks = Arc::new(RankMap { rank, processes, nodes, edges: Edges::default(), spans_jobs: false });
        Box::new(Team::new(whole.context, ranks, Level::Leaders, whole.controls().clone()))
    })
}

pub(super) fn serves(collective: Collective) -> bool {
    use Collective::*;
    matches!(collective, Barrier | Bcast | Reduce | Allreduce | Allgather)
}

impl Component for HierComponent {
    type Shared = ();
    type Task = LocalWork;

    const SETS_UP_WORLD: bool = true;

    fn new(team: &Team, (): &(), _: &mut Layers) -> Option<Self> {
        (team.ranks.nodes.is_hierarchical() && shm::fits(&team.ranks.nodes)).then(|| Self {
            leaders: None,
            layout: short::Layout::of(&team.ranks.nodes),
            counts: Vec::new(),
        })
    }

    fn supports(&self, collective: Collective) -> bool {
        serves(collective) || short::serves(collective)
    }

    fn set_up(&mut self, _: Option<Votes>, _: &Team, (): &mut (), _: &mut Layers) -> SetUpStep {
        SetUpStep::Done
    }

    #[inline(never)]
    fn start(components: &mut Components, call: &mut Call, layers: &mut Layers) -> Option<&'static str> {
        let shm = components.shm.as_ref().filter(|shm| shm.is_ready())?;
        let (Self { leaders, layout, counts }, is_short) =
            (components.hier.as_mut()?, short::serves(call.operation.key.collective));
        if is_short && !layout.accepts(&call.operation.key) {
            return None;
        }
        if leaders.is_none() {
            *leaders = leaders_of(call.team);
        }
        let composer = Composer {
            operation: call.operation,
            ranks: &call.team.ranks,
            shm: shm.resources(),
            leaders: leaders.as_deref_mut(),
            uses_rdma: components.rdma.as_ref().is_some_and(|rdma| rdma.accepts(&call.operation.key)),
            stages: call.stages,
            state: call.state,
        };
        let composed = if is_short { composer.compose_short(counts, layers) } else { composer.compose(layers) };
        Some(composed.unwrap_or_else(|error| {
            call.state.error = Some(Box::new(error));
            "hier"
        }))
    }

    #[inline(never)]
    fn progress(&mut self, task: &mut LocalWork, _: &mut CallState, (): &mut (), _: &mut Layers) -> Progress {
        task.run();
        Progress::Done
    }

    fn release(self, (): &mut (), _: &mut Layers) {}
}
