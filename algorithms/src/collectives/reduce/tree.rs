//! Reduce up trees: the broadcasts down them, run backwards.
//!
//! An operation that does not commute takes a tree whose subtrees are runs of ranks, whatever type was asked for. That
//! tree reaches any root, so there is no last hop from rank 0.

use super::into_output;
use crate::pattern::{Blocks, Slots, Team, Tree};
use crate::registry::Param::{BufferPerPeer, ChunkSize, TreeRadix};
use crate::registry::Params;
use crate::{Builder, Call, Span};

pub(super) fn plan(call: &Call, params: &Params, plan: &mut Builder) {
    let trees = [shaped(call, &call.team(), call.root(), params)];
    into_output(call, plan, |plan, work| pipeline(plan, &trees, call.input(), work, call.element_bytes(), params));
}

pub(super) fn chain_plan(call: &Call, params: &Params, builder: &mut Builder) {
    plan(call, &params.with(TreeRadix, 1), builder);
}

pub(super) fn two_tree_plan(call: &Call, params: &Params, plan: &mut Builder) {
    let trees = Tree::pair(&call.team().rooted_at(call.root()));
    into_output(call, plan, |plan, work| pipeline(plan, &trees, call.input(), work, call.element_bytes(), params));
}

/// The tree that `params` ask for, or as near as the operation allows.
pub(crate) fn shaped(call: &Call, team: &Team, root: u32, params: &Params) -> Tree {
    if call.key.commutative {
        Tree::of_type(&team.rooted_at(root), params.tree_type(), params.count(TreeRadix))
    } else {
        Tree::ordered(team, params.count(TreeRadix), root)
    }
}

pub(super) fn binomial(
    call: &Call,
    plan: &mut Builder,
    team: &Team,
    root: u32,
    input: Span,
    work: Option<Span>,
) -> Span {
    up(plan, &shaped(call, team, root, &Params::PLAIN), input, work)
}

/// Reduces up `tree` in one piece.
pub(crate) fn up(plan: &mut Builder, tree: &Tree, input: Span, work: Option<Span>) -> Span {
    pipeline(plan, std::slice::from_ref(tree), input, work, 1, &Params::PLAIN)
}

/// Reduces in chunks, which take `trees` in turn. The trees have one root.
pub(crate) fn pipeline(
    plan: &mut Builder,
    trees: &[Tree],
    input: Span,
    work: Option<Span>,
    element_bytes: u64,
    params: &Params,
) -> Span {
    let combines_last = trees[0].parent.is_none() && !trees[0].children.is_empty();
    let work = work.or_else(|| combines_last.then(|| plan.scratch(input.len)));
    let chunks = Blocks::chunks(input, params.get(ChunkSize), element_bytes, trees.len() as u32);
    let longest = chunks.iter().next().map_or(0, |chunk| chunk.len);
    let fan_in = trees.iter().map(|tree| tree.children.len() as u32).max().unwrap_or(0);
    let (mut partials, mut arrivals) =
        (Slots::new(Slots::PIPELINE, longest), Slots::new(Slots::PIPELINE * fan_in, longest));
    for (turn, tree) in (0..chunks.count).zip(trees.iter().cycle()) {
        let mut partial = chunks.get(turn);
        for (nth, child) in (0..).zip(&tree.children) {
            let dst = match work {
                Some(work) => chunks.over(work).get(turn),
                None => partials.get(plan, turn, partial.len),
            };
            if params.is_on(BufferPerPeer) {
                let arrival = arrivals.get(plan, turn % Slots::PIPELINE * fan_in + nth, partial.len);
                plan.recv(child.peer, arrival);
                plan.reduce_with(dst, partial, arrival, child.side);
            } else {
                plan.recv_reduce(child.peer, dst, partial, child.side);
            }
            partial = dst;
        }
        if let Some(parent) = tree.parent {
            plan.send(parent, partial);
        }
    }
    work.filter(|_| combines_last).unwrap_or(input)
}
