//! Broadcast as a scatter and an allgather (van de Geijn), for long messages: no rank sends much more than twice the
//! data, however many there are.
//!
//! The allgather leaves out what a rank has from the scatter already, so the root's buffer is never written.

use crate::pattern::{Blocks, Fold, Team, Tree, butterfly, knomial_subtree, ring};
use crate::registry::Param::{AllgatherRadix, ScatterRadix};
use crate::registry::Params;
use crate::{Builder, Call, Span};

pub(super) fn ring_plan(call: &Call, params: &Params, plan: &mut Builder) {
    by_ring(plan, &call.team().rooted_at(call.root()), call.output(), params);
}

pub(super) fn doubling_plan(call: &Call, params: &Params, plan: &mut Builder) {
    by_doubling(plan, &call.team().rooted_at(call.root()), call.output(), params);
}

/// Broadcasts from member 0.
pub(super) fn by_ring(plan: &mut Builder, team: &Team, data: Span, params: &Params) {
    let (blocks, holds) = scatter(plan, team, data, params.count(ScatterRadix));
    ring::allgather(plan, team, (&blocks, blocks.get(team.me)), holds, 0);
}

/// Broadcasts from member 0.
pub(super) fn by_doubling(plan: &mut Builder, team: &Team, data: Span, params: &Params) {
    let fold = Fold::new(team, params.count(AllgatherRadix), 0);
    if let Some(leaders) = fold.leaders(team) {
        let (blocks, holds) = scatter(plan, &leaders, data, params.count(ScatterRadix));
        butterfly::allgather(plan, &leaders, fold.radix, (&blocks, blocks.get(leaders.me)), holds, false);
    }
    super::down(plan, &fold.tree(team), data);
}

/// Scatters `data` down a k-nomial tree. Gives its blocks, and how many of them each member then holds.
fn scatter(plan: &mut Builder, team: &Team, data: Span, radix: u32) -> (Blocks, impl Fn(u32) -> u32 + use<>) {
    let (blocks, size) = (Blocks::split(data, team.size, 1), team.size);
    let holds = move |member| knomial_subtree(member, size, radix);
    let tree = Tree::knomial(team, radix);
    if let Some(parent) = tree.parent {
        plan.recv(parent, blocks.range(team.me..team.me + holds(team.me)));
    }
    for child in tree.children.iter().rev() {
        plan.send(child.peer, blocks.range(child.member..child.member + holds(child.member)));
    }
    (blocks, holds)
}
