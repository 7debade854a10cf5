//! Communicators.

mod derive;
mod exchange;
mod latch;
mod subset;
mod topology;

use std::sync::Arc;

pub use derive::Duplication;
pub use latch::Latch;
use rankwise_algorithms::NodeMap;
use rankwise_device::{Device, Roster, TeamId};
pub use topology::{Cartesian, DistributedGraph, Graph, Topology};

use crate::Result;
use crate::ensure;
use crate::runtime::Process;
use crate::{Group, Likeness};

/// A communicator's context is a multiple of this. The ones after it are for its own use, below.
pub(crate) const CONTEXTS_PER_COMM: u64 = 4;
/// For the messages that make new communicators, which no receive of the program's can match.
const PRIVATE: u64 = 1;
/// For the union of an intercommunicator's groups.
const UNION: u64 = 2;
/// For the messages among some of an intracommunicator's ranks that make a communicator of their own.
const SUBSET: u64 = 3;

/// A group of processes, or two, with a space of messages of its own. Operations in flight outlive it.
pub struct Comm {
    pub(crate) process: &'static Process,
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
    pub(crate) fn within(process: &'static Process, context: u64, group: Group, topology: Option<Topology>) -> Self {
        let roster = roster(process, &group, group.processes().clone(), topology.as_ref());
        Self::assemble(process, context, roster, [group.clone(), group], None, topology.map(Arc::new))
    }

    /// An intercommunicator.
    fn between(process: &'static Process, context: u64, local: Group, remote: Group) -> Self {
        let both = local.union(&remote);
        let roster = roster(process, &local, both.processes().clone(), None);
        let ordered = if local.processes()[0] < remote.processes()[0] { both } else { remote.union(&local) };
        let union = Box::new(Self::within(process, context + UNION, ordered, None));
        Self::assemble(process, context, roster, [local, remote], Some(union), None)
    }

    fn assemble(
        process: &'static Process,
        context: u64,
        roster: Arc<Roster>,
        [group, peers]: [Group; 2],
        union: Option<Box<Self>>,
        topology: Option<Arc<Topology>>,
    ) -> Self {
        let team = process.device.with(|engine| engine.form_team(context, roster.clone()));
        Self { process, context, team, roster, group, peers, union, topology }
    }

    /// The same groups and topology under another context.
    fn twin(&self, context: u64) -> Self {
        let union = self.union.as_ref().map(|union| Box::new(union.twin(context + UNION)));
        let groups = [self.group.clone(), self.peers.clone()];
        Self::assemble(self.process, context, self.roster.clone(), groups, union, self.topology.clone())
    }

    #[inline(always)]
    pub(crate) fn device(&self) -> &'static Device {
        &self.process.device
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

    /// How alike the two are.
    pub fn compare(&self, other: &Self) -> Likeness {
        if self.context == other.context {
            Likeness::Identical
        } else if self.is_inter() != other.is_inter() {
            Likeness::Unequal
        } else {
            self.group.compare(&other.group).max(self.peers.compare(&other.peers)).max(Likeness::Congruent)
        }
    }
}

fn roster(process: &Process, local: &Group, processes: Arc<[u32]>, topology: Option<&Topology>) -> Arc<Roster> {
    let rank = local.rank().expect("a process makes only communicators that it is in");
    let nodes = NodeMap::new(local.processes().iter().map(|&member| process.device.node_of(member)));
    Arc::new(Roster {
        rank,
        processes,
        nodes,
        edges: topology.map(|topology| topology.edges(rank)).unwrap_or_default(),
    })
}

impl Drop for Comm {
    fn drop(&mut self) {
        if !self.process.is_finalized() {
            self.device().with(|engine| engine.dissolve(self.team));
        }
    }
}
