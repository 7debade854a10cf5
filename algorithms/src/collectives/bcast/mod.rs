//! Broadcast.

mod composed;
mod scatter_allgather;
mod tree;

pub(crate) use composed::{Method, THRESHOLDS, by_size};
pub(super) use tree::{binomial, down, pipeline};

use crate::registry::Param::*;
use crate::registry::{Knob, Restriction, Row};

const TREE_RADIX: Knob = Knob::new(TreeRadix, "BCAST_TREE_KVAL", 2).nonblocking("IBCAST_TREE_KVAL", 2);
const TREE_TYPE: Knob = Knob::new(TreeType, "BCAST_TREE_TYPE", 0).nonblocking("IBCAST_TREE_TYPE", 0);
const CONCURRENT: Knob = Knob::new(ConcurrentSends, "BCAST_IS_NON_BLOCKING", 1);
const SCATTER_RADIX: Knob = Knob::new(ScatterRadix, "IBCAST_SCATTERV_KVAL", 2);

const SCATTER_RING: Row = Row::new(
    "scatter_ring_allgather",
    scatter_allgather::ring_plan,
    "Scatter down a tree, then allgather round a ring.",
    "(lg p + p) α + 2nβ",
);
const SCATTER_DOUBLING: Row = Row::new(
    "scatter_recursive_doubling_allgather",
    scatter_allgather::doubling_plan,
    "Scatter down a tree, then allgather by recursive exchange.",
    "2 lg p · α + 2nβ; nβ more off a power of the radix",
);
const BETWEEN_GROUPS: Row = Row::new(
    "remote_send_local_bcast",
    composed::between_groups,
    "The root sends to the other group's rank 0, which broadcasts.",
    "α + nβ + bcast",
)
.inter()
.knobs(THRESHOLDS);

pub(super) const TABLE: &[Row] = &[
    Row::new("binomial", tree::plan, "Down a binomial tree.", "lg p (α + nβ)"),
    Row::new("tree", tree::plan, "Down a tree of any type and radix.", "(k-1) log_k p (α + nβ)").knobs(&[
        TREE_RADIX,
        TREE_TYPE,
        CONCURRENT,
        Knob::unnamed(ChunkSize).nonblocking("IBCAST_TREE_PIPELINE_CHUNK_SIZE", 0),
    ]),
    Row::new("pipelined_tree", tree::plan, "Down a tree in c chunks.", "k (log_k p + c)(α + nβ/c)").knobs(&[
        TREE_RADIX,
        TREE_TYPE,
        CONCURRENT,
        Knob::new(ChunkSize, "BCAST_TREE_PIPELINE_CHUNK_SIZE", 8192),
        Knob::new(RecvPrePosted, "BCAST_RECV_PRE_POST", 0),
    ]),
    Row::new("ring", tree::chain_plan, "Along a chain in c chunks.", "(p + c - 2)(α + nβ/c)").knobs(&[Knob::new(
        ChunkSize,
        "IBCAST_RING_CHUNK_SIZE",
        0,
    )]),
    Row::new(
        "two_tree",
        tree::two_tree_plan,
        "Half of c chunks down each of two binary trees.",
        "(2 lg p + c)(α + nβ/c)",
    )
    .knobs(&[Knob::new(ChunkSize, "BCAST_TWO_TREE_CHUNK_SIZE", 64 << 10)])
    .beyond_mpich(),
    SCATTER_DOUBLING,
    SCATTER_DOUBLING
        .named("scatterv_recexch_allgatherv")
        .knobs(&[SCATTER_RADIX, Knob::new(AllgatherRadix, "IBCAST_ALLGATHERV_RECEXCH_KVAL", 2)]),
    SCATTER_RING,
    SCATTER_RING.named("scatterv_ring_allgatherv").knobs(&[SCATTER_RADIX]),
    Row::new("smp", composed::smp, "Among one rank of each host, then inside each host.", "bcast(hosts) + bcast(ppn)")
        .needs(&[Restriction::SharedNode])
        .knobs(THRESHOLDS),
    BETWEEN_GROUPS,
    BETWEEN_GROUPS.named("flat"),
];
