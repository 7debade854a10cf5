//! The shared-memory component: collectives among the ranks of one host, through slot rings and with no matching.
//!
//! It serves a communicator on one host by itself, and does the work inside each host for `hier`.
//!
//! | File | Job |
//! |---|---|
//! | `call` | Turns a call into the fast path or a pipeline. |
//! | `pipeline/` | The algorithms, as rounds of posts and reads. |
//! | `listed` | The calls whose blocks differ in length, or follow a topology's edges. |
//! | `team` | The slot rings of a communicator's ranks on this host, and the layout of a post. |
//! | `ring_pool` | Which of this process's slot rings are in use. |
//! | `resources` | A team, and the private memory of its reductions. |

mod call;
pub(super) mod listed;
mod pipeline;
mod resources;
mod ring_pool;
mod team;

use std::sync::Arc;

use rankwise_algorithms::{Collective, NodeMap};

use self::listed::{Blocks, ListedTask, Skips, Steps};
pub(super) use self::pipeline::{Data, Merge, Pipeline, Shape, name_for};
pub(super) use self::resources::ShmResources;
use self::ring_pool::RingPool;
use super::component::{
    Attempt, Call, CallState, Component, Components, Progress, SetUpStep, Stage, Task, Vote, Votes,
};
use super::team::CollectiveId;
use super::{Layer, Layers, Operation, Origin, RankMap, Team};
use crate::context::Channel;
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
    Listed(ListedTask),
}

impl From<Pipeline> for Stage {
    #[inline(always)]
    fn from(pipeline: Pipeline) -> Self {
        Self::Task(Task::Shm(ShmTask::Pipeline(pipeline)))
    }
}

pub(super) struct ShmComponent {
    ranks: Arc<RankMap>,
    /// The memory of finished tasks' counts.
    spare_counts: Vec<Vec<u64>>,
    skips: Skips,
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

    /// Only now is it known which layer has done the call.
    fn end_listed(&mut self, task: &ListedTask, state: &mut CallState, layers: &mut Layers) {
        let key = &task.operation.key;
        if state.is_served {
            return layers.counters.count(key.collective, Layer::Device, listed::NAME);
        }
        self.skips.note_unfit(key);
        match &task.fallback {
            Ok(algorithm) => layers.counters.count(key.collective, Layer::Generic, algorithm),
            Err(error) => state.fail(error.clone()),
        }
    }

    /// Queues the round, and the generic plan in case some member's blocks do not fit.
    #[inline(never)]
    fn start_listed(&mut self, call: &mut Call) -> &'static str {
        let (operation, width) = (call.operation, Blocks::new(call.operation, &self.ranks).width());
        let channel = call.team.context.channel(Channel::Collective);
        let id = CollectiveId { channel, number: call.number, signature: call.state.signature };
        let planned = call.team.schedule(id, operation, Origin::Program);
        let mut task = |steps| {
            let mut task = ListedTask::new(
                operation,
                self.ranks.clone(),
                steps,
                width,
                self.spare_counts.pop().unwrap_or_default(),
            );
            task.fallback = planned.as_ref().map(|&(_, algorithm)| algorithm).map_err(|error| Box::new(error.clone()));
            Stage::Task(Task::Shm(ShmTask::Listed(task)))
        };
        let before = match (call.is_started, width > 0) {
            (true, fits) => fits.then_some(Steps::Finish),
            (false, fits) => Some(if fits { Steps::PostAndFinish } else { Steps::Post }),
        };
        call.stages.extend(before.map(&mut task));
        let after = (width == 0).then(|| task(Steps::Finish));
        if let Ok((schedule, _)) = planned {
            call.stages
                .extend([Stage::Launch(schedule, (operation.send.clone(), operation.recv.clone())), Stage::Await]);
        }
        call.stages.extend(after);
        call.is_counted = false;
        listed::NAME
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
            spare_counts: Vec::new(),
            skips: Skips::default(),
            is_one_node,
            reserved: None,
            is_ready: false,
            resources: None,
        })
    }

    fn supports(&self, collective: Collective) -> bool {
        let is_listed = listed::serves(collective, self.ranks.processes.len(), self.ranks.edges.cartesian);
        self.is_one_node && (serves(collective) || is_listed)
    }

    /// On an oversubscribed host a long message is copied once, by its receiver. A block with a single reader would be
    /// copied both into a slot and out of it, so messages are quicker.
    fn declined_sizes(&self, collective: Collective, layers: &Layers) -> Sizes {
        let shm = layers.messaging.transport.shm.as_ref();
        let is_oversubscribed = shm.is_some_and(|shm| shm.oversubscribed_cores().is_some());
        match collective {
            Collective::Scatter | Collective::Gather | Collective::Alltoall if is_oversubscribed => {
                Sizes::above(64 << 10)
            }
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
            self.reserved = pool.reserve(shm);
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
        if listed::is_listed(operation.key.collective) {
            if self.skips.is_due(&operation.key) {
                return Attempt::NotStarted;
            }
            let attempt = call::try_listed(
                Blocks::new(operation, &self.ranks),
                &mut resources.team,
                shm,
                state,
                layers.spin_count,
            );
            if matches!(attempt, Attempt::Declined) {
                self.skips.note_unfit(&operation.key);
            }
            return attempt;
        }
        call::try_fast_path(resources, shm, operation, state, layers.spin_count)
    }

    #[inline]
    fn start(components: &mut Components, call: &mut Call, _: &mut Layers) -> Option<&'static str> {
        if listed::is_listed(call.operation.key.collective) {
            let this = components.shm.as_mut().filter(|this| this.resources.is_some())?;
            return (!this.skips.take(&call.operation.key)).then(|| this.start_listed(call));
        }
        let resources = components.shm.as_ref()?.resources()?;
        let pipeline = call::pipeline(resources, call.operation).after_fast_path(call.is_started);
        let name = name_for(&call.operation.key, resources.local.members);
        call.stages.push_back(pipeline.into());
        Some(name)
    }

    #[inline(always)]
    fn progress(
        &mut self,
        task: &mut ShmTask,
        state: &mut CallState,
        _: &mut RingPool,
        layers: &mut Layers,
    ) -> Progress {
        let both = self.resources.as_mut().zip(layers.messaging.transport.shm.as_mut());
        let (resources, shm) = both.expect("a pipeline is queued only where there is a shared-memory team");
        match task {
            ShmTask::Pipeline(pipeline) => pipeline.advance(&mut resources.team, shm, state),
            ShmTask::Listed(task) => {
                let (finishes, progress) = (task.steps != Steps::Post, task.advance(&mut resources.team, shm, state));
                if progress == Progress::Done {
                    self.spare_counts.push(std::mem::take(&mut task.counts));
                }
                if progress == Progress::Done && finishes {
                    self.end_listed(task, state, layers);
                }
                progress
            }
        }
    }

    fn awaited(&self, task: &ShmTask) -> Vec<PeerId> {
        self.resources().map_or_else(Vec::new, |resources| match task {
            ShmTask::Pipeline(pipeline) => pipeline.awaited(&resources.team),
            ShmTask::Listed(task) => task.awaited(&resources.team),
        })
    }

    fn release(self, pool: &mut RingPool, _: &mut Layers) {
        if let Some(resources) = self.resources {
            resources.team.detach(pool);
        }
    }
}
