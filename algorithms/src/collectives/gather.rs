//! Gather and gatherv.
//!
//! A tree spares the root all but lg p of its messages, at the price of forwarding; so long blocks go straight there.

use crate::pattern::{Blocks, Team, Tree, knomial_subtree};
use crate::registry::Param::Radix;
use crate::registry::{Knob, Params, Row};
use crate::{Builder, Call, Root, Span};

const LINEAR: Row = Row::new("linear", linear, "Each rank sends straight to the root.", "p α + nβ");
const VIA_LEADER: Row = Row::new(
    "local_gather_remote_send",
    via_leader,
    "The group gathers on its rank 0, which sends to the root.",
    "(lg p + 1) α + 2nβ",
)
.inter();

pub(super) const TABLE: &[Row] = &[
    Row::new("binomial", tree, "Up a binomial tree.", "lg p · α + nβ"),
    Row::new("tree", tree, "Up a k-nomial tree.", "(k-1) log_k p · α + nβ").knobs(&[Knob::new(
        Radix,
        "IGATHER_TREE_KVAL",
        2,
    )]),
    LINEAR.beyond_mpich(),
    LINEAR.inter(),
    LINEAR.inter().named("long"),
    VIA_LEADER,
    VIA_LEADER.named("short"),
];

pub(super) const V_TABLE: &[Row] = &[LINEAR, LINEAR.inter()];

fn linear(call: &Call, _: &Params, plan: &mut Builder) {
    let me = call.group.rank;
    match call.key.root {
        Root::Rank(root) if call.far_peer(root) != me => _ = plan.send(call.far_peer(root), call.input()),
        Root::None => {}
        Root::Rank(_) | Root::Here => {
            let blocks = call.recv_blocks(call.far_size());
            for rank in (0..blocks.count).filter(|&rank| call.far_peer(rank) != me) {
                plan.recv(call.far_peer(rank), blocks.get(rank));
            }
            if call.key.root != Root::Here {
                let own = call.own_block(&blocks);
                plan.copy(blocks.get(me).slice(0, own.len), own);
            }
        }
    }
}

fn tree(call: &Call, params: &Params, plan: &mut Builder) {
    let blocks = call.recv_blocks(call.group.size());
    up(plan, &call.team(), call.root(), params.count(Radix), call.own_block(&blocks), &blocks);
}

fn via_leader(call: &Call, _: &Params, plan: &mut Builder) {
    match call.key.root {
        Root::Here => _ = plan.recv(call.far_peer(0), call.recv_blocks(call.far_size()).span),
        Root::Rank(root) => forward(plan, &call.team(), 2, call.input(), Some(call.far_peer(root)), None),
        Root::None => {}
    }
}

/// Gathers each member's `own` into the root's `blocks`, up a k-nomial tree on ranks counted from the root.
fn up(plan: &mut Builder, team: &Team, root: u32, radix: u32, own: Span, blocks: &Blocks) {
    let rooted = team.rooted_at(root);
    let subtree = |member| blocks.wrapped((member + root) % team.size, knomial_subtree(member, team.size, radix));
    let tree = Tree::knomial(&rooted, radix);
    if team.me == root {
        for child in &tree.children {
            plan.recv_pieces(child.peer, &subtree(child.member));
        }
        plan.copy(blocks.get(root), own);
    } else {
        // The root takes a subtree that wraps past the last rank in two pieces.
        let split = (tree.parent == Some(rooted.peer(0))).then(|| subtree(rooted.me)[0].len);
        forward(plan, &rooted, radix, own, None, split);
    }
}

/// Collects the blocks of the caller's subtree, and sends them to its parent or, from member 0, to `beyond`.
pub(super) fn forward(plan: &mut Builder, team: &Team, radix: u32, own: Span, beyond: Option<u32>, split: Option<u64>) {
    let tree = Tree::knomial(team, radix);
    let bytes = |member| u64::from(knomial_subtree(member, team.size, radix)) * own.len;
    let held = if tree.children.is_empty() { own } else { plan.scratch(bytes(team.me)) };
    for child in &tree.children {
        plan.recv(child.peer, held.slice(u64::from(child.member - team.me) * own.len, bytes(child.member)));
    }
    plan.copy(held.slice(0, own.len), own);
    if let Some(to) = tree.parent.or(beyond) {
        plan.send_pieces(to, &held.split_at(split.unwrap_or(held.len)));
    }
}
