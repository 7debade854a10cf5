//! The shape of one collective call, as one rank sees it.

use crate::{Collective, Form, NodeMap};

/// The root of a collective.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Root {
    /// This rank of the group or, between two groups, of the remote one.
    Rank(u32),
    /// Between two groups, the caller (`MPI_ROOT`).
    Here,
    /// The collective has no root or, between two groups, the caller takes no part (`MPI_PROC_NULL`).
    None,
}

impl Root {
    /// The root's rank, if it is given as one.
    #[inline(always)]
    pub fn rank(self) -> Option<u32> {
        if let Self::Rank(rank) = self { Some(rank) } else { None }
    }
}

/// The fixed-size part of a [`Call`].
///
/// On one communicator, calls with equal keys and equal counts have equal plans.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Key {
    /// The operation.
    pub collective: Collective,
    /// How it is called.
    pub form: Form,
    /// Its root.
    pub root: Root,
    /// The packed size of one rank's block: the whole buffer in bcast, reduce, allreduce and the scans, and one
    /// rank's share in gather, scatter, allgather, alltoall and reduce_scatter_block. In gatherv, scatterv and the
    /// allgathervs, the size of the caller's single block. Otherwise 0.
    pub bytes: u64,
    /// The size of each block received, where it may differ from that of each block sent: in allgather and alltoall
    /// between two groups or among neighbours. `None` means `bytes`.
    pub recv_bytes: Option<u64>,
    /// The packed size of one element of a reduction, which plans never split. Otherwise 1.
    pub element_bytes: u64,
    /// Whether the caller passed `MPI_IN_PLACE`.
    pub in_place: bool,
    /// Whether the reduction's operands may be reordered.
    pub commutative: bool,
    /// Whether the reduction's operation is one of MPI's own.
    pub builtin_op: bool,
}

impl Key {
    /// A blocking call with no root, not in place, on single bytes under a built-in operation.
    pub const fn new(collective: Collective, bytes: u64) -> Self {
        Self {
            collective,
            form: Form::Blocking,
            root: Root::None,
            bytes,
            recv_bytes: None,
            element_bytes: 1,
            in_place: false,
            commutative: true,
            builtin_op: true,
        }
    }
}

/// A rank's edges in a topology, in the order of its blocks. `None` is `MPI_PROC_NULL`, whose block is left alone.
#[derive(Clone, Copy, Debug, Default)]
pub struct Neighbors<'a> {
    /// The ranks that it receives from.
    pub sources: &'a [Option<u32>],
    /// The ranks that it sends to.
    pub destinations: &'a [Option<u32>],
    /// Whether the edges come in pairs, down and up along each dimension. What a rank sends down then arrives from
    /// above, even where both neighbours are one rank.
    pub cartesian: bool,
}

/// A group's place in the hierarchy of hosts, which tuning files can test.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Level {
    /// A communicator of the program's.
    Whole,
    /// One rank from each of a communicator's hosts.
    Leaders,
    /// A communicator's ranks on one host.
    Node,
}

/// What a plan needs to know of its communicator.
#[derive(Clone, Copy, Debug)]
pub struct Group<'a> {
    /// The caller's rank.
    pub rank: u32,
    /// The hosts of the (local) group's ranks, and so its size.
    pub nodes: &'a NodeMap,
    /// The size of an intercommunicator's remote group. Plans call remote rank `r` peer `size + r`.
    pub remote_size: Option<u32>,
    /// The caller's edges, where the communicator has a topology.
    pub neighbors: Neighbors<'a>,
    /// Its place in the hierarchy.
    pub level: Level,
}

impl<'a> Group<'a> {
    /// An intracommunicator with no topology.
    pub fn new(rank: u32, nodes: &'a NodeMap) -> Self {
        Self { rank, nodes, remote_size: None, neighbors: Neighbors::default(), level: Level::Whole }
    }

    /// The number of ranks in the (local) group.
    pub fn size(&self) -> u32 {
        self.nodes.size()
    }
}

/// Everything that a plan depends on. The caller has checked the arguments: the root is in range, each list of
/// counts has one entry for each rank of the (remote) group or for each neighbour, a block that a rank sends to itself
/// is no longer than its place (and as long, unless the collective has counts), and each buffer's packed size fits 63 bits.
#[derive(Clone, Copy, Debug)]
pub struct Call<'a> {
    /// The fixed-size part.
    pub key: Key,
    /// The communicator.
    pub group: Group<'a>,
    /// The packed bytes of each block sent: at scatterv's root, and in the alltoallvs and alltoallws unless in place.
    pub send_counts: &'a [u64],
    /// The packed bytes of each block received: at gatherv's root, and in the allgathervs, alltoallvs and alltoallws.
    /// In reduce_scatter, the share of each rank of the local group.
    pub recv_counts: &'a [u64],
}

impl<'a> Call<'a> {
    /// A call with no lists of counts.
    pub fn new(key: Key, group: Group<'a>) -> Self {
        Self { key, group, send_counts: &[], recv_counts: &[] }
    }
}
