//! One call of a collective, as the device is given it.

use std::hash::BuildHasher;

use rankwise_algorithms::{Collective, Form, Key, NodeMap, Root};

use super::RankMap;
use super::shm::is_short_for_user;
use crate::context::Signature;
use crate::memory::{Reducer, Region, memcheck};

/// Whose collective it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// The program's: the user's settings choose its algorithm, and the statistics list it.
    Program,
    /// Rankwise's own, such as the one that makes a communicator. No setting can make it fail.
    Library,
}

/// A collective call whose arguments have been checked. The fields mean what those of a [`Call`](rankwise_algorithms::Call) do.
///
/// A reduction's buffers are each one run of packed elements.
#[derive(Clone)]
pub struct Operation<'a> {
    /// Its shape.
    pub key: Key,
    /// The packed bytes of each block sent, where there is a list of them.
    pub send_counts: &'a [u64],
    /// The packed bytes of each block received, where there is a list of them.
    pub recv_counts: &'a [u64],
    /// The input.
    pub send: Region,
    /// The output.
    pub recv: Region,
    /// A reduction's operation.
    pub reducer: Option<Reducer>,
}

impl Operation<'_> {
    /// The bytes of a rank's block, or in a reduce_scatter of the average one. It is 0 where ranks may differ in it.
    #[inline(always)]
    pub(crate) fn block_bytes(&self) -> u64 {
        match self.key.collective {
            Collective::ReduceScatter => self.recv_counts.iter().sum::<u64>() / self.recv_counts.len() as u64,
            collective if collective.has_counts() || collective.is_neighborhood() => 0,
            _ => self.key.bytes,
        }
    }

    /// The collective that the program has called. A gather that has a reducer collects the operands of a reduction, which
    /// its caller then combines.
    #[inline(always)]
    pub fn called(&self) -> Collective {
        match self.key.collective {
            Collective::Allgather if self.reducer.is_some() => Collective::Allreduce,
            Collective::Gather if self.reducer.is_some() => Collective::Reduce,
            collective => collective,
        }
    }

    pub(super) fn without_counts(&self) -> Operation<'static> {
        let Operation { key, send, recv, reducer, .. } = self.clone();
        Operation { key, send_counts: &[], recv_counts: &[], send, recv, reducer }
    }

    /// What all ranks must agree on.
    ///
    /// Between two groups, ranks spell the root differently, may differ in size and need not all give an operation, so
    /// those are left out. So are the sizes of calls with a count for each rank, except in reduce_scatter, where all ranks
    /// give the same list.
    #[inline(always)]
    pub(super) fn signature(&self, between_groups: bool, origin: Origin) -> Signature {
        let Self { key, recv_counts, reducer, .. } = self;
        let bytes = match key.collective {
            _ if between_groups => 0,
            Collective::ReduceScatter => rustc_hash::FxBuildHasher.hash_one(recv_counts),
            collective if collective.has_counts() || collective.is_neighborhood() => 0,
            _ => key.bytes,
        };
        let root = match key.root {
            Root::Rank(root) if !between_groups => root,
            _ => 0,
        };
        let op = match reducer {
            Some(Reducer::Builtin { op, .. }) if !between_groups => Some(Some(*op)),
            Some(Reducer::User(_)) if !between_groups => Some(None),
            _ => None,
        };
        Signature::new(self.called(), bytes, root, op, origin == Origin::Library)
    }

    /// The bytes that the caller contributes.
    #[inline]
    pub(super) fn input(&self, ranks: &RankMap) -> Region {
        let (Self { key, send, recv, recv_counts, .. }, rank) = (self, ranks.rank as usize);
        let is_root = key.root == Root::Here || key.root == Root::Rank(ranks.rank) && ranks.remote_size().is_none();
        match key.collective {
            Collective::Bcast if is_root => recv.clone(),
            Collective::Scatter | Collective::Scatterv => send.clone(),
            _ if !key.in_place => send.clone(),
            Collective::Gather | Collective::Allgather => recv.slice(rank * key.bytes as usize, key.bytes as usize),
            Collective::Gatherv | Collective::Allgatherv => {
                recv.slice(recv_counts[..rank].iter().sum::<u64>() as usize, recv_counts[rank] as usize)
            }
            _ => recv.clone(),
        }
    }
}

/// The collective with which a reduction by a user's function collects its operands, if it is short enough for a rank to
/// combine them all. That takes one round of shared memory, and the function runs after it, outside the device.
#[inline(always)]
pub fn gather_for_operands(key: &Key, nodes: &NodeMap) -> Option<Collective> {
    let collective = match key.collective {
        _ if key.builtin_op || key.form != Form::Blocking => return None,
        Collective::Allreduce => Collective::Allgather,
        Collective::Reduce => Collective::Gather,
        _ => return None,
    };
    (nodes.node_count() == 1 && is_short_for_user(nodes.size() as usize, key.bytes as usize)).then_some(collective)
}

/// What the caller contributes to a collective, for valgrind to check. Without the `memchecker` feature it is empty.
#[derive(Clone)]
pub(super) struct CheckedInput([Region; memcheck::IS_ON as usize]);

impl CheckedInput {
    #[inline(always)]
    pub(super) fn of(operation: &Operation, ranks: &RankMap) -> Self {
        Self(std::array::from_fn(|_| operation.input(ranks)))
    }

    #[inline(always)]
    pub(super) fn check(&self) {
        self.0.iter().for_each(memcheck::check);
    }
}
