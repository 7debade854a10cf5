//! One collective call as all of its ranks make it.

use std::ops::Range;

use crate::Collective::*;
use crate::{Call, Group, Key, Neighbors, NodeMap, Root};

/// Every rank's edges, as in [`Neighbors`].
#[derive(Clone, Debug, Default)]
pub struct Topology {
    /// The ranks that each rank receives from.
    pub sources: Vec<Vec<Option<u32>>>,
    /// The ranks that each rank sends to.
    pub destinations: Vec<Vec<Option<u32>>>,
    /// Whether edges come in pairs along a grid's dimensions.
    pub cartesian: bool,
}

impl Topology {
    /// A grid with the given extents, each of which may wrap round. The last varies fastest.
    pub fn grid(dimensions: &[(u32, bool)]) -> Self {
        let size: u32 = dimensions.iter().map(|&(extent, _)| extent).product();
        let edges = |rank: u32| {
            let mut stride = size;
            let along = dimensions.iter().flat_map(|&(extent, wraps)| {
                stride /= extent;
                let at = rank / stride % extent;
                [(extent - 1, at > 0), (1, at + 1 < extent)].map(|(step, inside)| {
                    (wraps || inside).then_some(rank - at * stride + (at + step) % extent * stride)
                })
            });
            along.collect()
        };
        let sources: Vec<_> = (0..size).map(edges).collect();
        Self { destinations: sources.clone(), sources, cartesian: true }
    }
}

/// A collective call on all ranks. Its *processes* are the ranks of the first group, then those of the second.
#[derive(Clone, Debug)]
pub struct Job {
    /// The call. The root is a rank of the first group, `in_place` holds wherever MPI allows it, and `bytes` is the
    /// unit of all block sizes.
    pub key: Key,
    /// The first group.
    pub nodes: NodeMap,
    /// An intercommunicator's second group. So that the directions differ, its allgather and alltoall blocks are
    /// twice as long.
    pub remote: Option<NodeMap>,
    /// Where the collective takes counts, how many units go from one process to another. Where a process has one
    /// count, it is asked about itself.
    pub weight: fn(u32, u32) -> u64,
    /// Processes that pass a send buffer though the others are in place, which the scans and reduce_scatters allow.
    pub out_of_place: fn(u32) -> bool,
    /// The edges, for a neighbourhood collective.
    pub topology: Topology,
}

impl Job {
    /// A call within one group, with equal blocks and no topology.
    pub fn new(key: Key, nodes: NodeMap) -> Self {
        Self { key, nodes, remote: None, weight: |_, _| 1, out_of_place: |_| false, topology: Topology::default() }
    }

    /// The number of processes in both groups.
    pub fn processes(&self) -> u32 {
        self.nodes.size() + self.remote.as_ref().map_or(0, NodeMap::size)
    }

    /// What `visit` makes of each process's call, in order.
    pub fn map<T>(&self, mut visit: impl FnMut(&Call) -> T) -> impl Iterator<Item = T> {
        (0..self.processes()).map(move |process| self.with_call(process, &mut visit))
    }

    /// What `visit` makes of the call of `process`.
    pub fn with_call<T>(&self, process: u32, visit: impl FnOnce(&Call) -> T) -> T {
        let (collective, is_root) = (self.key.collective, self.root() == Some(process));
        let group = self.group(process);
        let root = match (self.root(), &self.remote) {
            (Some(_), Some(_)) if is_root => Root::Here,
            (Some(_), Some(_)) if process < self.nodes.size() => Root::None,
            (root, _) => root.map_or(Root::None, Root::Rank),
        };
        let bytes = match collective {
            _ if collective.is_rooted() && root == Root::None => 0,
            Barrier | Alltoallv | Alltoallw | NeighborAlltoallv | NeighborAlltoallw | ReduceScatter => 0,
            ReduceScatterBlock => self.share(process),
            _ => self.block(process, process),
        };
        let asymmetric = self.remote.is_some() && matches!(collective, Allgather | Alltoall);
        let recv_bytes = asymmetric.then(|| self.block(self.far(process).start, process));
        let key = Key { root, bytes, recv_bytes, in_place: self.is_in_place(process), ..self.key };

        let outgoing = || self.destinations(process).map(|to| self.block(process, to.unwrap_or(process))).collect();
        let incoming = || self.sources(process).map(|from| self.block(from.unwrap_or(process), process)).collect();
        let (send_counts, recv_counts): (Vec<_>, Vec<_>) = match collective {
            Scatterv if is_root => (outgoing(), Vec::new()),
            Gatherv if is_root => (Vec::new(), incoming()),
            Alltoallv | Alltoallw | NeighborAlltoallv | NeighborAlltoallw if !key.in_place => (outgoing(), incoming()),
            Alltoallv | Alltoallw | Allgatherv | NeighborAllgatherv => (Vec::new(), incoming()),
            ReduceScatter => (Vec::new(), self.near(process).map(|member| self.share(member)).collect()),
            _ => Default::default(),
        };
        visit(&Call { key, group, send_counts: &send_counts, recv_counts: &recv_counts })
    }

    fn group(&self, process: u32) -> Group<'_> {
        let near = self.near(process);
        let nodes = self.remote.as_ref().filter(|_| near.start > 0).unwrap_or(&self.nodes);
        let Topology { sources, destinations, cartesian } = &self.topology;
        let edges = sources.get(process as usize).zip(destinations.get(process as usize));
        Group {
            remote_size: self.remote.as_ref().map(|_| self.far(process).len() as u32),
            neighbors: edges
                .map(|(sources, destinations)| Neighbors { sources, destinations, cartesian: *cartesian })
                .unwrap_or_default(),
            ..Group::new(process - near.start, nodes)
        }
    }

    pub(super) fn root(&self) -> Option<u32> {
        match self.key.root {
            Root::Rank(root) if self.key.collective.is_rooted() => Some(root),
            _ => None,
        }
    }

    /// The group of `process`.
    pub(super) fn near(&self, process: u32) -> Range<u32> {
        if process < self.nodes.size() { 0..self.nodes.size() } else { self.nodes.size()..self.processes() }
    }

    /// The group with which `process` exchanges data.
    pub(super) fn far(&self, process: u32) -> Range<u32> {
        self.near(if self.remote.is_some() && process < self.nodes.size() { self.nodes.size() } else { 0 })
    }

    /// The process that the plan of `process` calls `peer`, if there is one.
    pub(super) fn process_of(&self, process: u32, peer: u32) -> Option<u32> {
        (peer < self.processes()).then(|| (self.near(process).start + peer) % self.processes())
    }

    pub(super) fn share_a_host(&self, one: u32, other: u32) -> bool {
        let (group, near) = (self.group(one), self.near(one));
        near.contains(&other) && group.nodes.node_of(group.rank) == group.nodes.node_of(other - near.start)
    }

    pub(super) fn is_in_place(&self, process: u32) -> bool {
        let allowed = match self.key.collective {
            Gather | Gatherv | Scatter | Scatterv | Reduce => self.root() == Some(process),
            Allgather | Allgatherv | Alltoall | Alltoallv | Alltoallw | Allreduce => true,
            ReduceScatter | ReduceScatterBlock | Scan | Exscan => !(self.out_of_place)(process),
            _ => false,
        };
        self.key.in_place && self.remote.is_none() && allowed
    }

    /// The owner of each block that `process` has for others.
    pub(super) fn destinations(&self, process: u32) -> impl Iterator<Item = Option<u32>> {
        self.partners(process, &self.topology.destinations)
    }

    /// The sender of each block that `process` gathers.
    pub(super) fn sources(&self, process: u32) -> impl Iterator<Item = Option<u32>> {
        self.partners(process, &self.topology.sources)
    }

    fn partners(&self, process: u32, edges: &[Vec<Option<u32>>]) -> impl Iterator<Item = Option<u32>> {
        let (group, edges) = if self.key.collective.is_neighborhood() {
            (0..0, &edges[process as usize][..])
        } else {
            (self.far(process), &[][..])
        };
        group.map(Some).chain(edges.iter().copied())
    }

    /// The bytes that go from one process to another.
    pub(super) fn block(&self, from: u32, to: u32) -> u64 {
        let units = match self.key.collective {
            Gatherv | Allgatherv | NeighborAllgatherv => (self.weight)(from, from),
            Scatterv => (self.weight)(to, to),
            Alltoallv | Alltoallw if self.is_in_place(from) => (self.weight)(from.min(to), from.max(to)),
            Alltoallv | Alltoallw | NeighborAlltoallv | NeighborAlltoallw => (self.weight)(from, to),
            Allgather | Alltoall if from >= self.nodes.size() => 2,
            _ => 1,
        };
        units * self.key.bytes
    }

    /// The bytes that `process` gets from a reduce_scatter. Two groups' shares add up to the same vector.
    pub(super) fn share(&self, process: u32) -> u64 {
        let (near, far) = (self.near(process), self.far(process));
        let units = if self.key.collective == ReduceScatterBlock {
            if self.remote.is_some() { far.len() as u64 } else { 1 }
        } else if near.start == 0 {
            (self.weight)(process, process)
        } else {
            let total: u64 = far.map(|other| (self.weight)(other, other)).sum();
            (total + u64::from(process - near.start)) / near.len() as u64
        };
        units * self.key.bytes
    }
}
