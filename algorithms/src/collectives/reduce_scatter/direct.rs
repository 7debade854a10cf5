//! Reduce-scatters that serve any number of ranks alike.

use super::{into_output, workspace};
use crate::collectives::reduce;
use crate::pattern::{Tree, circulant, knomial_subtree};
use crate::registry::Params;
use crate::{Builder, Call, Done, Side};

/// Needs no scratch and moves the least data, in the most messages. Blocks leave one at a time, so that
/// they arrive in the order in which they are combined.
pub(super) fn pairwise(call: &Call, _: &Params, plan: &mut Builder) {
    let team = call.team();
    into_output(call, plan, |plan, blocks, result| {
        let (mut partial, mut sent) = (blocks.get(team.me), Done::default());
        for distance in 1..team.size {
            sent = plan.after([sent]).send(team.ahead(distance), blocks.get(team.ahead(distance)));
            plan.recv_reduce(team.behind(distance), result, std::mem::replace(&mut partial, result), Side::Left);
        }
        plan.copy(result, partial);
    });
}

/// Träff's algorithm: the least data, in the fewest rounds.
pub(super) fn circulant(call: &Call, _: &Params, plan: &mut Builder) {
    into_output(call, plan, |plan, blocks, result| {
        circulant::reduce_scatter(plan, &call.team(), blocks, workspace(blocks.span), result);
    });
}

pub(super) fn between_groups(call: &Call, params: &Params, plan: &mut Builder) {
    let team = call.team();
    into_output(call, plan, |plan, blocks, result| {
        reduce::to_remote(call, params, plan, blocks.span, call.far_peer(0));
        let tree = Tree::knomial(&team, 2);
        let subtree = |member| member..member + knomial_subtree(member, team.size, 2);
        let held = if tree.children.is_empty() { result } else { plan.scratch(blocks.range(subtree(team.me)).len) };
        plan.recv(tree.parent.unwrap_or(call.far_peer(0)), held);
        for child in tree.children.iter().rev() {
            plan.send(child.peer, blocks.within(held, team.me, subtree(child.member)));
        }
        plan.copy(result, held.slice(0, result.len));
    });
}
