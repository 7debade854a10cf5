//! Allreduce. In every algorithm all ranks get one association of the operands, and so the same bits.

mod composed;
mod exchange;
mod scatter_allgather;

pub(crate) use composed::SHORT;

use super::reduce;
use crate::registry::Param::*;
use crate::registry::Restriction::{BuiltinOp, Commutative, EnoughElements, SharedNode, VendorLibrary};
use crate::registry::{Knob, Row};

const RECEXCH_RADIX: Knob = Knob::radix("ALLREDUCE_RECEXCH_KVAL", "IALLREDUCE_RECEXCH_KVAL");

const RECEXCH: Row = Row::new(
    "recexch",
    exchange::radix_plan,
    "Sets of k ranks exchange whole vectors, k times farther each round.",
    "log_k p (α + (k-1) n(β + γ)); 2 rounds more off a power of k",
)
.knobs(&[RECEXCH_RADIX])
.reproducible();
const HALVING: Row = Row::new(
    "reduce_scatter_allgather",
    scatter_allgather::halving_plan,
    "Reduce-scatter, then allgather, both by recursive exchange.",
    "2 log_k p · α + 2nβ + nγ; 2nβ + nγ more off a power of k",
)
.reproducible();
const BETWEEN_GROUPS: Row = Row::new(
    "reduce_exchange_bcast",
    composed::between_groups,
    "Each group reduces on its rank 0; the two swap, and broadcast.",
    "reduce + α + nβ + bcast",
)
.inter()
.knobs(&[reduce::SHORT])
.reproducible();

pub(super) const TABLE: &[Row] = &[
    Row::new(
        "recursive_doubling",
        exchange::doubling_plan,
        "Pairs exchange whole vectors, twice as far each round.",
        "lg p (α + nβ + nγ); 1 round more off a power of two",
    )
    .reproducible(),
    RECEXCH.knobs(&[RECEXCH_RADIX, Knob::new(SinglePhaseRecv, "ALLREDUCE_RECEXCH_SINGLE_PHASE_RECV", 0)]),
    Row { build: exchange::single_buffer_plan, ..RECEXCH }.named("recexch_single_buffer"),
    RECEXCH.named("recexch_multiple_buffer"),
    RECEXCH.named("recursive_multiplying").needs(&[Commutative]).knobs(&[Knob::new(
        Radix,
        "ALLREDUCE_RECURSIVE_MULTIPLYING_KVAL",
        2,
    )]),
    HALVING.needs(&[BuiltinOp, EnoughElements]),
    HALVING.named("k_reduce_scatter_allgather").needs(&[Commutative]).knobs(&[RECEXCH_RADIX]),
    HALVING.named("recexch_reduce_scatter_recexch_allgatherv").knobs(&[RECEXCH_RADIX]),
    Row::new(
        "circ_graph",
        scatter_allgather::circulant_plan,
        "Reduce-scatter, then allgather, on a circulant graph.",
        "2 lg p · α + 2nβ + nγ",
    )
    .aliases(&["circulant"])
    .needs(&[Commutative])
    .beyond_mpich(),
    Row::new(
        "ring",
        scatter_allgather::ring_plan,
        "Reduce-scatter, then allgather, round a ring.",
        "2(p-1) α + 2nβ + nγ",
    )
    .needs(&[Commutative]),
    Row::new("tree", composed::tree, "Up a tree and down again, in c chunks.", "k (2 log_k p + c)(α + n(β + γ)/c)")
        .knobs(&[
            Knob::new(TreeRadix, "ALLREDUCE_TREE_KVAL", 2).nonblocking("IALLREDUCE_TREE_KVAL", 2),
            Knob::new(TreeType, "ALLREDUCE_TREE_TYPE", 1).nonblocking("IALLREDUCE_TREE_TYPE", 0),
            Knob::new(ChunkSize, "ALLREDUCE_TREE_PIPELINE_CHUNK_SIZE", 0)
                .nonblocking("IALLREDUCE_TREE_PIPELINE_CHUNK_SIZE", 0),
            Knob::new(BufferPerPeer, "ALLREDUCE_TREE_BUFFER_PER_CHILD", 0)
                .nonblocking("IALLREDUCE_TREE_BUFFER_PER_CHILD", 0),
        ])
        .reproducible(),
    Row::new("naive", composed::tree, "Binomial reduce, then binomial broadcast.", "lg p (2α + 2nβ + nγ)")
        .reproducible(),
    Row::new(
        "smp",
        composed::smp,
        "Reduce inside each host, allreduce among the leaders, broadcast.",
        "reduce(ppn) + allreduce(hosts) + bcast(ppn)",
    )
    .needs(&[Commutative, SharedNode])
    .knobs(&[SHORT]),
    Row::new(
        "ccl",
        |_, _, _| unreachable!("no call meets its restriction"),
        "A GPU vendor's library; always falls back.",
        "",
    )
    .needs(&[VendorLibrary]),
    BETWEEN_GROUPS,
    BETWEEN_GROUPS.named("remote_reduce_local_bcast"),
];
