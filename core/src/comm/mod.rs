//! Communicators. Their constructors, which communicate, are in `comm_create`.

mod hints;
mod topology;

use std::sync::Arc;

use rankwise_algorithms::NodeMap;
use rankwise_device::{Device, Roster, TeamId};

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
    pub(crate) context: u64,
    pub(crate) team: TeamId,
    pub(crate) roster: Arc<Roster>,
    group: Group,
    /// The group that ranks name in messages: the remote one if there is one, else the local one.
    peers: Group,
    /// An intercommunicator's two groups as one, first the one that starts with the lower process.
    union: Option<Box<Comm>>,
    topology: Option<Arc<Topology>>,
}

impl Comm {
    /// An intracommunicator. All its ranks make it, with one `context`.
    pub(crate) fn intra(instance: &Instance, context: u64, group: Group, topology: Option<Topology>) -> Self {
        let roster = roster(instance, &group, group.processes().clone(), topology.as_ref());
        Self::assemble(instance, context, roster, [group.clone(), group], None, topology.map(Arc::new))
    }

    /// An intercommunicator.
    pub(crate) fn inter(instance: &Instance, context: u64, local: Group, remote: Group) -> Self {
        let both = local.union(&remote);
        let roster = roster(instance, &local, both.processes().clone(), None);
        let ordered = if local.processes()[0] < remote.processes()[0] { both } else { remote.union(&local) };
        let union = Box::new(Self::intra(instance, context + UNION, ordered, None));
        Self::assemble(instance, context, roster, [local, remote], Some(union), None)
    }

    fn assemble(
        instance: &Instance,
        context: u64,
        roster: Arc<Roster>,
        [group, peers]: [Group; 2],
        union: Option<Box<Self>>,
        topology: Option<Arc<Topology>>,
    ) -> Self {
        let team = instance.device().with(|engine| engine.form_team(context, roster.clone()));
        Self { instance: instance.clone(), context, team, roster, group, peers, union, topology }
    }

    /// The same groups and topology under another context.
    pub(crate) fn with_context(&self, context: u64) -> Self {
        let union = self.union.as_ref().map(|union| Box::new(union.with_context(context + UNION)));
        let groups = [self.group.clone(), self.peers.clone()];
        Self::assemble(&self.instance, context, self.roster.clone(), groups, union, self.topology.clone())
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
        self.roster.rank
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

    #[inline(always)]
    pub(crate) fn peers(&self) -> &[u32] {
        self.peers.processes()
    }

    /// The process that `rank` names in a message.
    #[inline(always)]
    pub(crate) fn peer(&self, rank: u32) -> Result<u32> {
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

fn roster(instance: &Instance, local: &Group, processes: Arc<[u32]>, topology: Option<&Topology>) -> Arc<Roster> {
    let rank = local.rank().expect("a process makes only communicators that it is in");
    let nodes = NodeMap::new(local.processes().iter().map(|&member| instance.device().node_of(member)));
    Arc::new(Roster {
        rank,
        processes,
        nodes,
        edges: topology.map(|topology| topology.edges(rank)).unwrap_or_default(),
    })
}

impl Drop for Comm {
    fn drop(&mut self) {
        if !self.instance.is_finalized() {
            self.device().with(|engine| engine.dissolve(self.team));
        }
    }
}
