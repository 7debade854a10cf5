//! Communicators. Their constructors, which communicate, are in `comm_create`.

mod hints;
mod topology;

use std::sync::{Arc, Mutex};

use rankwise_algorithms::NodeMap;
use rankwise_device::{CommunicatorId, ContextId, Device, PeerId, RankMap};

pub use self::hints::CommHints;
pub use self::topology::{Cartesian, DistributedGraph, Graph, Topology};
use crate::context::UNION;
use crate::ensure;
use crate::error::Result;
use crate::group::{Comparison, Group};
use crate::instance::Instance;

/// A group of processes, or two, with a context id of its own. Operations in flight outlive it.
pub struct Comm {
    instance: Instance,
    pub(crate) context: ContextId,
    pub(crate) id: CommunicatorId,
    pub(crate) ranks: Arc<RankMap>,
    group: Group,
    /// The group that ranks name in messages: the remote one if there is one, else the local one.
    peers: Group,
    /// An intercommunicator's two groups as one, first the one that starts with the lower process.
    union: Option<Box<Comm>>,
    topology: Option<Arc<Topology>>,
    pub(crate) failures: Mutex<Failures>,
    /// What the profile calls it.
    pub label: crate::profile::Label,
}

/// The failed members that the program has been told of, in that order.
#[derive(Default)]
pub(crate) struct Failures {
    pub(crate) processes: Vec<PeerId>,
    /// How many of the first it has acknowledged.
    pub(crate) acknowledged: usize,
}

impl Comm {
    /// An intracommunicator. All its ranks make it, with one `context`.
    pub(crate) fn intra(instance: &Instance, context: ContextId, group: Group, topology: Option<Topology>) -> Self {
        let ranks = rank_map(instance, &group, group.processes().clone(), topology.as_ref());
        Self::assemble(instance, context, ranks, [group.clone(), group], None, topology.map(Arc::new))
    }

    /// An intercommunicator.
    pub(crate) fn inter(instance: &Instance, context: ContextId, local: Group, remote: Group) -> Self {
        let both = local.union(&remote);
        let ranks = rank_map(instance, &local, both.processes().clone(), None);
        let [ours, theirs] = [&local, &remote].map(|group| instance.device().global_name(group.processes()[0]));
        let ordered = if ours < theirs { both } else { remote.union(&local) };
        let union = Box::new(Self::intra(instance, context.plus(UNION), ordered, None));
        Self::assemble(instance, context, ranks, [local, remote], Some(union), None)
    }

    fn assemble(
        instance: &Instance,
        context: ContextId,
        ranks: Arc<RankMap>,
        [group, peers]: [Group; 2],
        union: Option<Box<Self>>,
        topology: Option<Arc<Topology>>,
    ) -> Self {
        let id = instance.device().create_communicator(context, ranks.clone());
        Self {
            instance: instance.clone(),
            context,
            id,
            ranks,
            group,
            peers,
            union,
            topology,
            failures: Mutex::default(),
            label: Default::default(),
        }
    }

    /// Has it keep this process connected to those of other jobs no longer.
    pub(crate) fn release_other_jobs(&self) {
        if self.ranks.spans_jobs && !self.instance.is_finalized() {
            self.device().disconnect(&self.ranks);
            self.union.iter().for_each(|union| union.release_other_jobs());
        }
    }

    /// The same groups and topology under another context.
    pub(crate) fn with_context(&self, context: ContextId) -> Self {
        let union = self.union.as_ref().map(|union| Box::new(union.with_context(context.plus(UNION))));
        let groups = [self.group.clone(), self.peers.clone()];
        Self::assemble(&self.instance, context, self.ranks.clone(), groups, union, self.topology.clone())
    }

    #[inline(always)]
    pub(crate) fn device(&self) -> &Device {
        self.instance.device()
    }

    /// The instance that it belongs to.
    #[inline(always)]
    pub fn instance(&self) -> &Instance {
        &self.instance
    }

    /// The intracommunicator of all its processes: itself, or the union of its two groups.
    pub(crate) fn all_processes(&self) -> &Self {
        self.union.as_deref().unwrap_or(self)
    }

    /// The caller's rank in the (local) group.
    #[inline(always)]
    pub fn rank(&self) -> u32 {
        self.ranks.rank
    }

    /// The size of the (local) group.
    #[inline(always)]
    pub fn size(&self) -> u32 {
        self.group.size()
    }

    /// The (local) group.
    pub fn group(&self) -> &Group {
        &self.group
    }

    /// Whether it joins two groups.
    #[inline(always)]
    pub fn is_inter(&self) -> bool {
        self.union.is_some()
    }

    /// An intercommunicator's other group.
    #[inline]
    pub fn remote_group(&self) -> Option<&Group> {
        self.is_inter().then_some(&self.peers)
    }

    /// Its topology, if it has one.
    #[inline]
    pub fn topology(&self) -> Option<&Topology> {
        self.topology.as_deref()
    }

    /// The processes that ranks name in a message.
    #[inline(always)]
    pub fn peers(&self) -> &[PeerId] {
        self.peers.processes()
    }

    /// The process that `rank` names in a message.
    #[inline(always)]
    pub(crate) fn peer(&self, rank: u32) -> Result<PeerId> {
        let peers = self.peers();
        ensure!((rank as usize) < peers.len(), Rank, "rank {rank} is out of range; use 0 to {}", peers.len() - 1);
        Ok(peers[rank as usize])
    }

    /// `MPI_Comm_compare`.
    pub fn compare(&self, other: &Self) -> Comparison {
        if self.context == other.context {
            Comparison::Identical
        } else if self.is_inter() != other.is_inter() {
            Comparison::Unequal
        } else {
            self.group.compare(&other.group).max(self.peers.compare(&other.peers)).max(Comparison::Congruent)
        }
    }
}

fn rank_map(instance: &Instance, local: &Group, processes: Arc<[PeerId]>, topology: Option<&Topology>) -> Arc<RankMap> {
    let rank = local.rank().expect("a process makes only communicators that it is in");
    let nodes = NodeMap::new(local.processes().iter().map(|&member| instance.device().node_of(member)));
    Arc::new(RankMap {
        rank,
        spans_jobs: !processes.iter().all(|&process| instance.device().is_in_own_job(process)),
        processes,
        nodes,
        edges: topology.map(|topology| topology.edges(rank)).unwrap_or_default(),
    })
}

impl Drop for Comm {
    fn drop(&mut self) {
        if !self.instance.is_finalized() {
            self.device().free_communicator(self.id);
        }
    }
}
