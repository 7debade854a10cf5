//! Scan and exscan. Every algorithm keeps rank order, and data flows only towards higher ranks, or inside a host.

mod chain;
mod doubling;
mod smp;

use crate::registry::Param::ChunkSize;
use crate::registry::Restriction::{Commutative, ConsecutiveNodes, SharedNode};
use crate::registry::{Knob, Row};

const DOUBLING: &str = "Each rank passes its running total twice as far each round.";
const CHAIN: &str = "Along the ranks in c chunks.";
const CHAIN_COST: &str = "(p + c - 2)(α + n(β + γ)/c)";

pub(super) const TABLE: &[Row] = &[
    Row::new("recursive_doubling", doubling::scan_plan, DOUBLING, "lg p (α + nβ + nγ)").reproducible(),
    Row::new("pipelined_chain", chain::scan, CHAIN, CHAIN_COST)
        .aliases(&["chain"])
        .knobs(&[Knob::new(ChunkSize, "SCAN_CHAIN_CHUNK_SIZE", 64 << 10)])
        .beyond_mpich(),
    Row::new(
        "smp",
        smp::plan,
        "Scan inside each host, scan the hosts' totals, fold the earlier hosts in.",
        "scan(ppn) + exscan(hosts) + bcast(ppn)",
    )
    .needs(&[SharedNode, ConsecutiveNodes])
    .blocking_needs(&[Commutative])
    .stand_in("recursive_doubling"),
];

pub(super) const EXCLUSIVE_TABLE: &[Row] = &[
    Row::new("recursive_doubling", doubling::exscan_plan, DOUBLING, "lg p (α + nβ + 2nγ)").reproducible(),
    Row::new(
        "doubling_123",
        doubling::exscan_123_plan,
        "Distances 1, 2, 3, 6, 12, ..., with one reduction a round.",
        "lg(4(p-1)/3) (α + nβ + nγ)",
    )
    .beyond_mpich(),
    Row::new("pipelined_chain", chain::exscan, CHAIN, CHAIN_COST)
        .aliases(&["chain"])
        .knobs(&[Knob::new(ChunkSize, "EXSCAN_CHAIN_CHUNK_SIZE", 64 << 10)])
        .beyond_mpich(),
];
