//! Scatter and scatterv.
//!
//! A tree spares the root all but lg p of its messages, at the price of forwarding; so long blocks go straight out.

use crate::pattern::{Blocks, Team, Tree, knomial_subtree};
use crate::registry::Param::Radix;
use crate::registry::{Knob, Params, Row};
use crate::{Buffer, Builder, Call, Root, Span};

const LINEAR: Row = Row::new("linear", linear, "The root sends straight to each rank.", "p α + nβ");

pub(super) const TABLE: &[Row] = &[
    Row::new("binomial", tree, "Down a binomial tree.", "lg p · α + nβ"),
    Row::new("tree", tree, "Down a k-nomial tree.", "(k-1) log_k p · α + nβ").knobs(&[Knob::new(
        Radix,
        "ISCATTER_TREE_KVAL",
        2,
    )]),
    LINEAR.beyond_mpich(),
    LINEAR.inter(),
    Row::new(
        "remote_send_local_scatter",
        via_leader,
        "The root sends to the other group's rank 0, which scatters.",
        "(lg p + 1) α + 2nβ",
    )
    .inter(),
];

pub(super) const V_TABLE: &[Row] = &[LINEAR, LINEAR.inter()];

fn linear(call: &Call, _: &Params, plan: &mut Builder) {
    let me = call.group.rank;
    match call.key.root {
        Root::Rank(root) if call.far_peer(root) != me => _ = plan.recv(call.far_peer(root), call.output()),
        Root::None => {}
        Root::Rank(_) | Root::Here => {
            let blocks = call.send_blocks(call.far_size());
            for rank in (0..blocks.count).filter(|&rank| call.far_peer(rank) != me) {
                plan.send(call.far_peer(rank), blocks.get(rank));
            }
            if call.key.root != Root::Here {
                keep_own(call, &blocks, plan);
            }
        }
    }
}

fn tree(call: &Call, params: &Params, plan: &mut Builder) {
    let (team, root, radix) = (call.team(), call.root(), params.count(Radix));
    let (rooted, blocks) = (team.rooted_at(root), call.send_blocks(team.size));
    let subtree = |member| blocks.wrapped((member + root) % team.size, knomial_subtree(member, team.size, radix));
    let tree = Tree::knomial(&rooted, radix);
    if let Some(parent) = tree.parent {
        // The root sends a subtree that wraps past the last rank in two pieces.
        let split = (parent == root).then(|| subtree(rooted.me)[0].len);
        relay(plan, &rooted, radix, parent, split, call.output());
    } else {
        for child in tree.children.iter().rev() {
            plan.send_pieces(child.peer, &subtree(child.member));
        }
        keep_own(call, &blocks, plan);
    }
}

fn via_leader(call: &Call, _: &Params, plan: &mut Builder) {
    match call.key.root {
        Root::Here => _ = plan.send(call.far_peer(0), call.send_blocks(call.far_size()).span),
        Root::Rank(root) => {
            let team = call.team();
            let from = Tree::knomial(&team, 2).parent.unwrap_or(call.far_peer(root));
            relay(plan, &team, 2, from, None, call.output());
        }
        Root::None => {}
    }
}

fn keep_own(call: &Call, blocks: &Blocks, plan: &mut Builder) {
    if !call.key.in_place {
        let own = blocks.get(call.group.rank);
        plan.copy(Span::whole(Buffer::Recv, own.len), own);
    }
}

/// Receives the blocks of the caller's k-nomial subtree, passes on the others' and keeps its own. A leaf receives
/// straight into `output`.
fn relay(plan: &mut Builder, team: &Team, radix: u32, from: u32, split: Option<u64>, output: Span) {
    let tree = Tree::knomial(team, radix);
    let bytes = |member| u64::from(knomial_subtree(member, team.size, radix)) * output.len;
    let held = if tree.children.is_empty() { output } else { plan.scratch(bytes(team.me)) };
    plan.recv_pieces(from, &held.split_at(split.unwrap_or(held.len)));
    for child in tree.children.iter().rev() {
        plan.send(child.peer, held.slice(u64::from(child.member - team.me) * output.len, bytes(child.member)));
    }
    plan.copy(output, held.slice(0, output.len));
}
