//! The shared-memory component: collectives among the ranks of one host, through slot rings and with no matching.
//!
//! It serves a communicator on one host by itself, and does the work inside each host for `hier`.
//!
//! | File | Job |
//! |---|---|
//! | `call` | Turns a call into the fast path or a pipeline. |
//! | `pipeline/` | The algorithms, as rounds of posts and reads. |
//! | `on_node` | One host's part in a call as stages, for `hier` and for a user's operations. |
//! | `vector` | The calls whose blocks differ in length, or follow a topology's edges. |
//! | `team` | The slot rings of a communicator's ranks on this host, and the layout of a post. |
//! | `ring_pool` | Which of this process's slot rings are in use. |
//! | `resources` | A team, and the private memory of its reductions. |

mod call;
mod on_node;
mod pipeline;
mod resources;
mod ring_pool;
mod team;
pub(super) mod vector;

use std::sync::Arc;

use rankwise_algorithms::{Collective, NodeMap};

pub(super) use self::on_node::{OnNode, accepts_operation, check_elements};
pub(crate) use self::pipeline::uses_trees;
pub(super) use self::pipeline::{Data, UnequalBlocks, is_short_for_user, name_for};
use self::pipeline::{Pipeline, Tree};
pub(super) use self::resources::ShmResources;
use self::ring_pool::RingPool;
use self::vector::{VectorTask, Vectors};
use super::component::{
    Attempt, Call, CallState, Component, Components, Progress, SetUpStep, Stage, Task, Vote, Votes,
};
use super::vector::is_vector;
use super::{Layers, Operation, RankMap, Team};
use crate::peer::PeerId;
use crate::settings::Sizes;

/// Whether no node has too many ranks for a shared-memory team.
pub(super) fn fits(nodes: &NodeMap) -> bool {
    (0..nodes.node_count()).all(|node| nodes.ranks_on(node).len() <= pipeline::MAX_MEMBERS)
}

pub(super) fn serves(collective: Collective) -> bool {
    use Collective::*;
    matches!(collective, Barrier | Bcast | Scatter | Gather | Allgather | Alltoall) || collective.is_reduction()
}

pub(super) enum ShmTask {
    Pipeline(Pipeline),
    Tree(Tree),
    Vector(VectorTask),
}

impl From<Pipeline> for Stage {
    #[inline(always)]
    fn from(pipeline: Pipeline) -> Self {
        Self::Task(Task::Shm(ShmTask::Pipeline(pipeline)))
    }
}

pub(super) struct ShmComponent {
    ranks: Arc<RankMap>,
    vectors: Vectors,
    is_one_node: bool,
    /// The slot ring that this rank has reserved, during the vote.
    reserved: Option<u8>,
    is_ready: bool,
    resources: Option<ShmResources>,
}

impl ShmComponent {
    /// Whether every node with several ranks has a team. It is the same on all ranks.
    pub(super) fn is_ready(&self) -> bool {
        self.is_ready
    }

    /// `None` also if the caller is alone on its node.
    pub(super) fn resources(&self) -> Option<&ShmResources> {
        self.resources.as_ref()
    }
}

impl Component for ShmComponent {
    type Shared = RingPool;
    type Task = ShmTask;

    const SETS_UP_WORLD: bool = true;

    fn new(team: &Team, _: &RingPool, _: &mut Layers) -> Option<Self> {
        let nodes = &team.ranks.nodes;
        let is_one_node = nodes.node_count() == 1;
        let applies = (is_one_node || nodes.is_hierarchical()) && fits(nodes);
        applies.then(|| Self {
            ranks: team.ranks.clone(),
            vectors: Vectors::default(),
            is_one_node,
            reserved: None,
            is_ready: false,
            resources: None,
        })
    }

    fn supports(&self, collective: Collective) -> bool {
        let is_vector = vector::serves(collective, self.ranks.processes.len(), self.ranks.edges.cartesian);
        self.is_one_node && (serves(collective) || is_vector)
    }

    /// On an oversubscribed host, blocks with a single reader are quicker as messages. A slot holds a piece of each and waits for
    /// all readers to have had a core, while a FIFO takes a whole block and waits for one.
    fn declined_sizes(&self, collective: Collective, layers: &Layers) -> Sizes {
        let shm = layers.messaging.transport.shm.as_ref();
        let is_oversubscribed = shm.is_some_and(|shm| shm.oversubscribed_cores().is_some());
        match collective {
            Collective::Scatter if is_oversubscribed => Sizes::above(16 << 10),
            Collective::Gather | Collective::Alltoall if is_oversubscribed => Sizes::above(64 << 10),
            // Among so many, it would wait for ranks that are no neighbours.
            _ if is_oversubscribed && collective.is_neighborhood() && self.ranks.processes.len() > 3 => Sizes::ALL,
            _ => Sizes::NONE,
        }
    }

    /// Each rank votes with the index of the slot ring that it has reserved.
    fn set_up(&mut self, votes: Option<Votes>, team: &Team, pool: &mut RingPool, layers: &mut Layers) -> SetUpStep {
        let (ranks, shm) = (&team.ranks, layers.messaging.transport.shm.as_ref());
        let Some(votes) = votes else {
            let has_neighbors = ranks.nodes.ranks_on(ranks.nodes.node_of(ranks.rank)).len() > 1;
            // A rank that is alone on its node needs no ring, and nobody reads its value.
            let Some(shm) = shm.filter(|_| has_neighbors) else { return SetUpStep::Vote(Vote::new(Some(0u8))) };
            self.reserved = if team.persistent.is_some() && pool.is_half_full(shm) { None } else { pool.reserve(shm) };
            return SetUpStep::Vote(Vote::new(self.reserved));
        };
        self.is_ready = votes.is_unanimous();
        if let Some((ring, shm)) = self.reserved.take().zip(shm) {
            if self.is_ready {
                self.resources = Some(ShmResources::new(shm, ranks, |rank| votes.value_of(rank)));
            } else if !votes.has_failed() {
                pool.cancel(ring);
            }
        }
        SetUpStep::Done
    }

    /// Every process gets its first slot ring.
    fn set_up_world(&mut self, team: &Team, pool: &mut RingPool, layers: &mut Layers) {
        let shm = layers.messaging.transport.shm.as_ref();
        self.resources =
            shm.and_then(|shm| pool.reserve(shm).map(|ring| ShmResources::new(shm, &team.ranks, |_| ring)));
        self.is_ready = true;
    }

    #[inline(always)]
    fn try_fast_path(&mut self, operation: &Operation, state: &mut CallState, layers: &mut Layers) -> Attempt {
        let (Some(resources), Some(shm)) = (&mut self.resources, &mut layers.messaging.transport.shm) else {
            return Attempt::NotStarted;
        };
        if is_vector(operation.key.collective) {
            return self.vectors.try_fast_path(
                (operation, &self.ranks),
                (&mut resources.team, shm),
                state,
                layers.spin_count,
            );
        }
        call::try_fast_path(resources, shm, operation, state, layers.spin_count)
    }

    #[inline]
    fn start(components: &mut Components, call: &mut Call, _: &mut Layers) -> Option<&'static str> {
        let Self { resources: Some(resources), vectors, .. } = components.shm.as_mut()? else { return None };
        let (operation, members) = (call.operation, resources.local.members);
        if is_vector(operation.key.collective) {
            return vectors.start(call);
        }
        if !accepts_operation(operation, members) {
            return None;
        }
        check_elements(call, members);
        call::queue(resources, call);
        Some(name_for(&operation.key, members))
    }

    #[inline(always)]
    fn progress(
        &mut self,
        task: &mut ShmTask,
        state: &mut CallState,
        _: &mut RingPool,
        layers: &mut Layers,
    ) -> Progress {
        const NO_TEAM: &str = "a task is queued only where there is a shared-memory team";
        let (resources, shm) = (self.resources.as_mut().expect(NO_TEAM), &mut layers.messaging.transport.shm);
        match task {
            ShmTask::Pipeline(pipeline) => pipeline.advance(&mut resources.team, shm.as_mut().expect(NO_TEAM), state),
            ShmTask::Tree(tree) => tree.advance(&mut resources.team, shm.as_mut().expect(NO_TEAM), state),
            ShmTask::Vector(task) => self.vectors.advance(task, resources, state, layers),
        }
    }

    fn awaited(&self, task: &ShmTask) -> Vec<PeerId> {
        self.resources().map_or_else(Vec::new, |resources| match task {
            ShmTask::Pipeline(pipeline) => pipeline.awaited(&resources.team),
            ShmTask::Tree(tree) => tree.awaited(&resources.team),
            ShmTask::Vector(task) => task.awaited(&resources.team),
        })
    }

    fn release(self, pool: &mut RingPool, _: &mut Layers) {
        if let Some(resources) = self.resources {
            resources.team.detach(pool);
        }
    }
}
