//! The hierarchical component, for a communicator with several hosts and several ranks on some of them.
//!
//! It composes the others: `shm` inside each host, then `rdma` or a generic plan among the hosts' leaders, then `shm`
//! again. It has no resources of its own.

mod compose;

use std::sync::Arc;

use rankwise_algorithms::{Collective, Level, NodeMap};

use self::compose::Composer;
pub(super) use self::compose::{name, segments};
use super::component::{Call, CallState, Component, Components, Progress, SetUpStep, Votes};
use super::{Edges, Layers, RankMap, Team, shm};
use crate::memory::Region;

pub(super) struct HierComponent {
    /// The team of the nodes' leaders, if the caller is one. It is made at the first call.
    leaders: Option<Box<Team>>,
}

/// A copy within the caller's own memory.
pub(super) enum LocalCopy {
    Plain {
        to: Region,
        from: Region,
    },
    /// Copies equal pieces that lie node by node in `from` to `offset` in their ranks' blocks of `to`.
    ToRankOrder {
        to: Region,
        from: Region,
        offset: usize,
        ranks: Arc<RankMap>,
    },
}

fn copy_to_rank_order(to: &Region, from: &Region, offset: usize, nodes: &NodeMap) {
    let size = nodes.size() as usize;
    let (block, piece) = (to.len() / size, from.len() / size);
    for (index, &rank) in (0..nodes.node_count()).flat_map(|node| nodes.ranks_on(node)).enumerate() {
        to.slice(rank as usize * block + offset, piece).copy_from(&from.slice(index * piece, piece));
    }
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
    type Task = LocalCopy;

    const SETS_UP_WORLD: bool = true;

    fn new(team: &Team, (): &(), _: &mut Layers) -> Option<Self> {
        (team.ranks.nodes.is_hierarchical() && shm::fits(&team.ranks.nodes)).then_some(Self { leaders: None })
    }

    fn supports(&self, collective: Collective) -> bool {
        serves(collective)
    }

    fn set_up(&mut self, _: Option<Votes>, _: &Team, (): &mut (), _: &mut Layers) -> SetUpStep {
        SetUpStep::Done
    }

    #[inline(never)]
    fn start(components: &mut Components, call: &mut Call, layers: &mut Layers) -> Option<&'static str> {
        let shm = components.shm.as_ref().filter(|shm| shm.is_ready())?;
        let leaders = &mut components.hier.as_mut()?.leaders;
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
        Some(composer.compose(layers).unwrap_or_else(|error| {
            call.state.error = Some(Box::new(error));
            "hier"
        }))
    }

    #[inline(never)]
    fn progress(&mut self, task: &mut LocalCopy, _: &mut CallState, (): &mut (), _: &mut Layers) -> Progress {
        match task {
            LocalCopy::Plain { to, from } => to.copy_from(from),
            LocalCopy::ToRankOrder { to, from, offset, ranks } => copy_to_rank_order(to, from, *offset, &ranks.nodes),
        }
        Progress::Done
    }

    fn release(self, (): &mut (), _: &mut Layers) {}
}
