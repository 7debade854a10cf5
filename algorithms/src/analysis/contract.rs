//! What MPI promises of each collective, written from the standard and apart from every algorithm.

use std::ops::Range;

use super::Job;
use crate::Collective::*;
use crate::{Buffer, Span};

/// A stretch of a process's output.
pub(super) struct Promise {
    pub(super) span: Span,
    /// The processes whose inputs it combines; a single one outside reductions.
    pub(super) operands: Range<u32>,
    /// Where it begins in their inputs.
    pub(super) offset: u64,
}

/// One process's buffers before and after.
pub(super) struct Contract {
    /// Where its input lies.
    pub(super) input: Span,
    pub(super) promises: Vec<Promise>,
}

pub(super) fn contracts(job: &Job) -> Vec<Contract> {
    let offsets: Vec<_> = (0..job.processes()).map(|process| input_offsets(job, process)).collect();
    (0..job.processes()).map(|process| contract(job, process, &offsets)).collect()
}

/// Where each block of a process's input begins, and then its end.
fn input_offsets(job: &Job, process: u32) -> Vec<u64> {
    let is_root = job.root() == Some(process);
    let lengths: Vec<_> = match job.key.collective {
        Barrier => Vec::new(),
        Bcast | Scatter | Scatterv if !is_root => Vec::new(),
        Gather | Gatherv | Reduce if !job.root().is_some_and(|root| job.far(root).contains(&process)) => Vec::new(),
        Scatter | Scatterv | Alltoall | Alltoallv | Alltoallw | NeighborAlltoall | NeighborAlltoallv
        | NeighborAlltoallw => job.destinations(process).map(|to| job.block(process, to.unwrap_or(process))).collect(),
        ReduceScatter | ReduceScatterBlock => job.near(process).map(|member| job.share(member)).collect(),
        _ => vec![job.block(process, process)],
    };
    let ends = lengths.into_iter().scan(0, |end, length| {
        *end += length;
        Some(*end)
    });
    std::iter::once(0).chain(ends).collect()
}

fn contract(job: &Job, me: u32, offsets: &[Vec<u64>]) -> Contract {
    let (collective, in_place, is_root) = (job.key.collective, job.is_in_place(me), job.root() == Some(me));
    let (rank, bytes) = ((me - job.near(me).start) as usize, job.key.bytes);
    let rooted_source = job.root().filter(|&root| job.far(root).contains(&me));
    let one = |from: u32| from..from + 1;
    let gathered = |offset: &dyn Fn(usize, u32) -> u64| {
        let block = |(edge, from): (usize, Option<u32>)| match from {
            Some(from) => (job.block(from, me), one(from), offset(edge, from)),
            None => (job.block(me, me), 0..0, 0),
        };
        job.sources(me).enumerate().map(block).collect()
    };
    // The output's stretches in order: length, operands, and offset in their inputs.
    let stretches: Vec<(u64, Range<u32>, u64)> = match (collective, rooted_source) {
        (Bcast, Some(root)) if !is_root => vec![(bytes, one(root), 0)],
        (Scatter | Scatterv, Some(root)) if !in_place => {
            vec![(job.block(root, me), one(root), offsets[root as usize][rank])]
        }
        (Gather | Gatherv, _) if is_root => gathered(&|_, _| 0),
        (Reduce, _) if is_root => vec![(bytes, job.far(me), 0)],
        (Barrier | Bcast | Scatter | Scatterv | Gather | Gatherv | Reduce, _) => Vec::new(),
        (Allgather | Allgatherv | NeighborAllgather | NeighborAllgatherv, _) => gathered(&|_, _| 0),
        (Alltoall | Alltoallv | Alltoallw, _) => gathered(&|_, from| offsets[from as usize][rank]),
        (NeighborAlltoall | NeighborAlltoallv | NeighborAlltoallw, _) => {
            gathered(&|edge, from| offsets[from as usize][other_end(job, me, edge, from)])
        }
        (Allreduce, _) => vec![(bytes, job.far(me), 0)],
        (ReduceScatter | ReduceScatterBlock, _) => vec![(job.share(me), job.far(me), offsets[me as usize][rank])],
        (Scan, _) => vec![(bytes, 0..me + 1, 0)],
        (Exscan, _) => vec![(bytes, 0..me, 0)],
    };
    let mut end = 0;
    let promises = stretches.into_iter().filter_map(|(len, operands, offset)| {
        end += len;
        (!operands.is_empty()).then_some(Promise {
            span: Span { buffer: Buffer::Recv, offset: end - len, len },
            operands,
            offset,
        })
    });
    let promises: Vec<_> = promises.collect();

    let len = *offsets[me as usize].last().expect("offsets end with the length");
    let input = match collective {
        Gather | Gatherv | Allgather | Allgatherv if in_place => promises[rank].span,
        Scatter | Scatterv => Span::whole(Buffer::Send, len),
        _ => Span::whole(if in_place || collective == Bcast { Buffer::Recv } else { Buffer::Send }, len),
    };
    Contract { input, promises }
}

/// Which of the outgoing edges of `from` is the incoming `edge` of `me`.
fn other_end(job: &Job, me: u32, edge: usize, from: u32) -> usize {
    if job.topology.cartesian {
        return edge ^ 1;
    }
    let earlier = job.sources(me).take(edge).filter(|&source| source == Some(from)).count();
    let mut to_me = job.destinations(from).enumerate().filter(|&(_, to)| to == Some(me));
    to_me.nth(earlier).expect("both ends of an edge list it").0
}
