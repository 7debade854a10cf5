//! Reduce_scatter, and reduce_scatter_block as its case of equal shares.

mod direct;
mod recursive;

use super::reduce;
use crate::pattern::Blocks;
use crate::registry::Param::Radix;
use crate::registry::Restriction::{Commutative, EqualShares, PowerOfTwo};
use crate::registry::{Knob, Row};
use crate::{Buffer, Builder, Call, Span};

const HALVING: Row = Row::new(
    "recursive_halving",
    recursive::halving,
    "Partners trade the parts that the other keeps, nearer each round.",
    "log_k p · α + nβ + nγ; 2α + nβ + nγ more off a power of k",
)
.needs(&[Commutative]);
const ORDERED: Row = Row::new(
    "ordered_halving",
    recursive::ordered_halving,
    "Blocks are permuted, so that halving can start with adjacent ranks.",
    "lg p · α + nβ + nγ; 2α + nβ + nγ more off a power of two",
)
.reproducible();
const NONCOMMUTATIVE: Row =
    Row { cost: "lg p · α + nβ + nγ", ..ORDERED }.named("noncommutative").needs(&[PowerOfTwo, EqualShares]);
const DOUBLING: Row = Row::new(
    "recursive_doubling",
    recursive::doubling,
    "Pairs exchange all that is still needed, twice as far each round.",
    "lg p (α + nβ + nγ)",
)
.reproducible();
const PAIRWISE: Row =
    Row::new("pairwise", direct::pairwise, "Each block goes straight to its rank.", "(p-1) α + nβ + nγ")
        .needs(&[Commutative]);
const CIRCULANT: Row =
    Row::new("circ_graph", direct::circulant, "Halving on a circulant graph, for any p.", "lg p · α + nβ + nγ")
        .aliases(&["circulant"])
        .needs(&[Commutative])
        .beyond_mpich();
const BETWEEN_GROUPS: Row = Row::new(
    "remote_reduce_local_scatter",
    direct::between_groups,
    "Each group reduces on the other's rank 0, which scatters.",
    "reduce + α + nβ + scatter",
)
.inter()
.knobs(&[reduce::SHORT])
.reproducible();

const fn table(radix: &'static [Knob]) -> [Row; 9] {
    [
        HALVING,
        HALVING.named("recexch").knobs(radix),
        CIRCULANT,
        PAIRWISE,
        DOUBLING,
        NONCOMMUTATIVE,
        ORDERED.beyond_mpich(),
        BETWEEN_GROUPS,
        BETWEEN_GROUPS.named("remote_reduce_local_scatterv"),
    ]
}

pub(super) const TABLE: &[Row] = &table(&[Knob::new(Radix, "IREDUCE_SCATTER_RECEXCH_KVAL", 2)]);
pub(super) const BLOCK_TABLE: &[Row] = &table(&[Knob::new(Radix, "IREDUCE_SCATTER_BLOCK_RECEXCH_KVAL", 2)]);

/// Gives `reduce` the input's blocks and the span for the caller's share. In place, the share is worked out
/// aside, since programs count on the rest of the buffer staying as it was.
fn into_output(call: &Call, plan: &mut Builder, reduce: impl FnOnce(&mut Builder, &Blocks, Span)) {
    let shares = call.recv_blocks(call.group.size());
    let blocks = shares.over(Span::whole(call.input_buffer(), shares.span.len));
    let output = Span::whole(Buffer::Recv, blocks.get(call.group.rank).len);
    let result = if call.key.in_place { plan.scratch(output.len) } else { output };
    reduce(plan, &blocks, result);
    plan.copy(output, result);
}

/// `span`, if a reduction may work in it. The input is never such a place.
fn workspace(span: Span) -> Option<Span> {
    (span.buffer == Buffer::Scratch).then_some(span)
}
