//! Allreduce as a reduce-scatter and an allgather, for long vectors: each rank sends twice the vector and reduces it
//! once, however many there are. Partial results live in the output, so none of these needs scratch for the vector.
//!
//! Recursive halving (Rabenseifner) keeps rank order but pays for ranks past a power of its radix. The circulant graph
//! (Träff) has no such penalty. The ring has the most rounds, and talks only to neighbours.

use crate::collectives::{bcast, reduce};
use crate::pattern::{Blocks, Fold, Team, butterfly, circulant, ring};
use crate::registry::Param::Radix;
use crate::registry::Params;
use crate::{Builder, Call, Span};

pub(super) fn halving_plan(call: &Call, params: &Params, plan: &mut Builder) {
    halving(call, plan, &call.team(), params.count(Radix), call.input());
}

pub(super) fn halving(call: &Call, plan: &mut Builder, team: &Team, radix: u32, input: Span) {
    let (fold, output) = (Fold::new(team, radix, 0), call.output());
    let tree = fold.tree(team);
    let partial = reduce::up(plan, &tree, input, Some(output));
    if let Some(leaders) = fold.leaders(team) {
        let leaders = leaders.digit_reversed(fold.radix);
        let blocks = Blocks::split(output, leaders.size, call.element_bytes());
        let own = butterfly::reduce_scatter(plan, &leaders, fold.radix, &blocks.over(partial), Some(output), None);
        butterfly::allgather(plan, &leaders, fold.radix, (&blocks, own), |_| 1, false);
    }
    bcast::down(plan, &tree, output);
}

pub(super) fn circulant_plan(call: &Call, _: &Params, plan: &mut Builder) {
    let team = call.team();
    let blocks = Blocks::split(call.output(), team.size, call.element_bytes());
    let own = blocks.get(team.me);
    circulant::reduce_scatter(plan, &team, &blocks.over(call.input()), Some(blocks.span), own);
    circulant::allgather(plan, &team, circulant::halving_hops(team.size), (&blocks, own));
}

pub(super) fn ring_plan(call: &Call, _: &Params, plan: &mut Builder) {
    let team = call.team();
    let blocks = Blocks::split(call.output(), team.size, call.element_bytes());
    let own = ring::reduce_scatter(plan, &team, &blocks.over(call.input()), &blocks);
    ring::allgather(plan, &team, (&blocks, own), |_| 1, 0);
}
