//! A team: the members of a communicator, or its hosts' leaders, whose collectives are numbered, recorded and planned.

use std::sync::Arc;

use rankwise_algorithms::{Call, Controls, Form, Group, Level, Neighbors, NodeMap, Plan};

use super::plan_cache::PlanCache;
use super::{History, Operation, Origin, Schedule};
use crate::context::{Channel, ChannelId, ContextId, Signature};
use crate::error::Error;
use crate::memory::Reducer;
use crate::peer::PeerId;

/// What a collective and its messages are known by.
#[derive(Clone, Copy)]
pub(crate) struct CollectiveId {
    pub(crate) channel: ChannelId,
    pub(crate) number: u32,
    pub(crate) signature: Signature,
}

impl CollectiveId {
    /// The tag of one of its messages. It depends on the history, so that ranks which have disagreed wait, and have their
    /// histories compared.
    #[inline]
    pub(super) fn tag(&self, message: u32) -> u64 {
        u64::from(self.number) << 32 | u64::from(message ^ u32::from(self.signature.history) << 16)
    }
}

/// A persistent collective has this many numbers: one for its plan, two that its leaders' plans use in turn, and one unused.
const NUMBERS_OF_PERSISTENT: u32 = 4;

/// A rank's edges in a topology, in the order of its blocks. `None` is `MPI_PROC_NULL`.
#[derive(Clone, Debug, Default)]
pub struct Edges {
    /// The ranks that it receives from.
    pub sources: Vec<Option<u32>>,
    /// The ranks that it sends to.
    pub destinations: Vec<Option<u32>>,
    /// Whether they come in pairs, down and up along each dimension.
    pub cartesian: bool,
}

/// A communicator's ranks, and the process of each. Duplicates share one.
#[derive(Clone, Debug)]
pub struct RankMap {
    /// The caller's rank.
    pub rank: u32,
    /// The process of each local rank, and then of each remote one.
    pub processes: Arc<[PeerId]>,
    /// The nodes of the local ranks.
    pub nodes: NodeMap,
    /// The caller's edges, if there is a topology.
    pub edges: Edges,
    /// Whether its processes are of more than one job.
    pub spans_jobs: bool,
}

impl RankMap {
    /// The size of the remote group, if there is one.
    #[inline]
    pub fn remote_size(&self) -> Option<u32> {
        Some(self.processes.len() as u32 - self.nodes.size()).filter(|&size| size > 0)
    }

    pub(crate) fn group(&self, level: Level) -> Group<'_> {
        let Edges { sources, destinations, cartesian } = &self.edges;
        let neighbors = Neighbors { sources, destinations, cartesian: *cartesian };
        Group { rank: self.rank, nodes: &self.nodes, remote_size: self.remote_size(), neighbors, level }
    }
}

/// A group of processes with a context, whose collectives are numbered and planned.
pub(crate) struct Team {
    pub(crate) context: ContextId,
    pub(crate) ranks: Arc<RankMap>,
    level: Level,
    plan_cache: PlanCache,
    pub(crate) history: History,
    /// The next number on each [`Channel`] but that of collectives, which the history counts.
    numbers: [u32; 5],
    /// Set if it serves one persistent collective, whose starts all go by this id.
    pub(crate) persistent: Option<CollectiveId>,
    /// Once it is set, the team's collectives all end with it.
    pub(crate) failure: Option<Failure>,
}

/// Why a communicator's ranks can no longer keep in step.
pub(crate) struct Failure {
    pub(crate) error: Error,
    /// Whether some call has returned it.
    pub(crate) is_reported: bool,
}

impl Team {
    pub(crate) fn new(context: ContextId, ranks: Arc<RankMap>, level: Level, controls: Arc<Controls>) -> Self {
        Self {
            context,
            ranks,
            level,
            plan_cache: PlanCache::new(controls),
            history: History::default(),
            numbers: [0; 5],
            persistent: None,
            failure: None,
        }
    }

    /// A team with the same context, settings and `persistent` collective, for these `ranks`.
    pub(super) fn derive(&self, ranks: Arc<RankMap>, level: Level, persistent: Option<CollectiveId>) -> Self {
        Self { persistent, ..Self::new(self.context, ranks, level, self.controls().clone()) }
    }

    pub(crate) fn set_controls(&mut self, controls: Arc<Controls>) {
        self.plan_cache = PlanCache::new(controls);
    }

    pub(crate) fn controls(&self) -> &Arc<Controls> {
        self.plan_cache.controls()
    }

    /// Names the next collective on `channel`.
    #[inline]
    pub(crate) fn next(&mut self, channel: Channel, signature: Signature) -> CollectiveId {
        let number = self.numbers[channel as usize];
        self.numbers[channel as usize] = number.wrapping_add(1);
        let (channel, number) = match (self.persistent, channel) {
            (None, _) => (channel, number),
            // The communicator's own votes are few, and never get as far.
            (Some(own), Channel::Setup) => (channel, own.number | 1 << 31),
            (Some(own), _) => (Channel::Persistent, own.number + 1 + number % 2),
        };
        CollectiveId { channel: self.context.channel(channel), number, signature }
    }

    /// The signature that `operation` has if it is the next to be [recorded](Self::record).
    #[inline(always)]
    pub(crate) fn signature_of(&self, operation: &Operation, between_groups: bool, origin: Origin) -> Signature {
        if operation.key.form == Form::Persistent
            && let Some(own) = self.persistent
        {
            return own.signature;
        }
        self.history.with_digest(operation.signature(between_groups, origin))
    }

    /// Records and names a call of the program's or the core's.
    #[inline(always)]
    pub(crate) fn record(&mut self, form: Form, signature: Signature) -> CollectiveId {
        let number = self.history.record(signature) as u32;
        if form == Form::Persistent && self.persistent.is_none() {
            let id = self.next(Channel::Persistent, signature);
            return CollectiveId { number: id.number.wrapping_mul(NUMBERS_OF_PERSISTENT), ..id };
        }
        self.id_of(number, signature)
    }

    /// The id of the call that has this number in the history.
    #[inline(always)]
    pub(super) fn id_of(&self, number: u32, signature: Signature) -> CollectiveId {
        self.persistent.unwrap_or(CollectiveId {
            channel: self.context.channel(Channel::Collective),
            number,
            signature,
        })
    }

    /// The number of processes, in both groups if there are two.
    pub(crate) fn members(&self) -> u32 {
        self.ranks.processes.len() as u32
    }

    /// The process that lies `distance` further round a ring of all members. Both groups see the same ring.
    pub(crate) fn successor(&self, distance: u32) -> PeerId {
        self.ranks.processes[((self.ranks.rank + distance) % self.members()) as usize]
    }

    /// Says which collective has this number. People count from 1.
    pub(crate) fn describe_call(&self, number: Option<u64>) -> String {
        let which = number.map_or("a collective".to_owned(), |number| format!("collective {}", number.wrapping_add(1)));
        let size =
            if self.context == ContextId::WORLD { String::new() } else { format!(" of {} ranks", self.members()) };
        format!("{which} on {}{size}", self.context.describe())
    }

    /// The generic layer's way to do `operation`, and its algorithm's name.
    #[inline]
    pub(super) fn schedule(
        &mut self,
        id: CollectiveId,
        operation: &Operation,
        origin: Origin,
    ) -> Result<(Schedule, &'static str), Error> {
        let Operation { key, send_counts, recv_counts, .. } = *operation;
        let (plan, name) = self
            .plan_cache
            .plan(&Call { key, group: self.ranks.group(self.level), send_counts, recv_counts }, origin)?;
        Ok((self.bind(id, plan, operation.reducer.clone()), name))
    }

    /// Binds a plan to the team's members.
    #[inline]
    pub(super) fn bind(&self, id: CollectiveId, plan: Arc<Plan>, reducer: Option<Reducer>) -> Schedule {
        let CollectiveId { channel, number, signature } = id;
        Schedule {
            plan,
            peers: self.ranks.processes.clone(),
            rank: self.ranks.rank,
            channel,
            number,
            signature,
            reducer,
        }
    }
}
