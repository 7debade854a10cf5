//! Reduce.
//!
//! The stages here take the caller's `input` and, if it has one, a `work` span of the same length that they may write,
//! which may be the input itself. They give the span in which the root then finds the result, so that a rank with
//! nothing to combine copies nothing.

mod composed;
mod scatter_gather;
mod tree;

pub(crate) use composed::SHORT;
pub(super) use composed::{by_size, to_remote};
use tree::binomial;
pub(super) use tree::{pipeline, shaped, up};

use crate::registry::Param::*;
use crate::registry::Restriction::{BuiltinOp, Commutative, EnoughElements, SharedNode};
use crate::registry::{Knob, Row};
use crate::{Builder, Call, Span};

pub(super) const TABLE: &[Row] = &[
    Row::new("binomial", tree::plan, "Up a binomial tree.", "lg p (α + nβ + nγ)").reproducible(),
    Row::new("tree", tree::plan, "Up a tree of any type and radix, in c chunks.", "k (log_k p + c)(α + n(β + γ)/c)")
        .knobs(&[
            Knob::new(TreeRadix, "IREDUCE_TREE_KVAL", 2),
            Knob::new(TreeType, "IREDUCE_TREE_TYPE", 0),
            Knob::new(ChunkSize, "IREDUCE_TREE_PIPELINE_CHUNK_SIZE", 0),
            Knob::new(BufferPerPeer, "IREDUCE_TREE_BUFFER_PER_CHILD", 0),
        ])
        .reproducible(),
    Row::new("ring", tree::chain_plan, "Along a chain in c chunks.", "(p + c - 2)(α + n(β + γ)/c)").knobs(&[
        Knob::new(ChunkSize, "IREDUCE_RING_CHUNK_SIZE", 0),
        Knob::new(BufferPerPeer, "IREDUCE_TREE_BUFFER_PER_CHILD", 0),
    ]),
    Row::new(
        "two_tree",
        tree::two_tree_plan,
        "Half of c chunks up each of two binary trees.",
        "(2 lg p + c)(α + n(β + γ)/c)",
    )
    .needs(&[Commutative])
    .knobs(&[Knob::new(ChunkSize, "REDUCE_TWO_TREE_CHUNK_SIZE", 64 << 10)])
    .beyond_mpich(),
    Row::new(
        "reduce_scatter_gather",
        scatter_gather::plan,
        "Reduce-scatter by recursive halving, then gather.",
        "2 lg p · α + 2nβ + nγ; n(β + γ) more off a power of two",
    )
    .needs(&[BuiltinOp, EnoughElements])
    .reproducible(),
    Row::new("smp", composed::smp, "Inside each host, then among one rank of each.", "reduce(ppn) + reduce(hosts)")
        .needs(&[Commutative, SharedNode])
        .knobs(&[SHORT]),
    Row::new(
        "local_reduce_remote_send",
        composed::between_groups,
        "The group reduces on its rank 0, which sends to the root.",
        "reduce + α + nβ",
    )
    .inter()
    .knobs(&[SHORT])
    .reproducible(),
];

/// Runs `reduce` with the root's output as its `work`, and sees that the result ends there.
fn into_output(call: &Call, plan: &mut Builder, reduce: impl FnOnce(&mut Builder, Option<Span>) -> Span) {
    let output = (call.group.rank == call.root()).then(|| call.output());
    let result = reduce(plan, output);
    if let Some(output) = output {
        plan.copy(output, result);
    }
}
