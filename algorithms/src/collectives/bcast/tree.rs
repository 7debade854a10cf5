//! Broadcast down trees.
//!
//! A binomial tree takes the fewest rounds, so it is best for short messages. In chunks, a chain moves a long message
//! at the speed of one link once it has filled; two trees, in which each rank forwards only half of the data, do the
//! same and fill in logarithmic time (Sanders, Speck and Träff).

use crate::pattern::{Blocks, Slots, Team, Tree};
use crate::registry::Param::{ChunkSize, ConcurrentSends, RecvPrePosted, TreeRadix};
use crate::registry::Params;
use crate::{Builder, Call, Done, Span};

pub(super) fn plan(call: &Call, params: &Params, plan: &mut Builder) {
    let tree = Tree::of_type(&call.team().rooted_at(call.root()), params.tree_type(), params.count(TreeRadix));
    pipeline(plan, &[tree], call.output(), 1, params);
}

pub(super) fn chain_plan(call: &Call, params: &Params, builder: &mut Builder) {
    plan(call, &params.with(TreeRadix, 1), builder);
}

pub(super) fn two_tree_plan(call: &Call, params: &Params, plan: &mut Builder) {
    pipeline(plan, &Tree::pair(&call.team().rooted_at(call.root())), call.output(), 1, params);
}

pub(crate) fn binomial(plan: &mut Builder, team: &Team, root: u32, data: Span) {
    down(plan, &Tree::knomial(&team.rooted_at(root), 2), data);
}

/// Passes `data` down `tree` whole.
pub(crate) fn down(plan: &mut Builder, tree: &Tree, data: Span) {
    pipeline(plan, std::slice::from_ref(tree), data, 1, &Params::PLAIN);
}

/// Passes `data` down in chunks of whole elements, which take `trees` in turn.
pub(crate) fn pipeline(plan: &mut Builder, trees: &[Tree], data: Span, element_bytes: u64, params: &Params) {
    let chunks = Blocks::chunks(data, params.get(ChunkSize), element_bytes, trees.len() as u32);
    let mut arrived = [Done::default(); Slots::PIPELINE as usize];
    let mut sent = Done::default();
    for (turn, (chunk, tree)) in chunks.iter().zip(trees.iter().cycle()).enumerate() {
        if let Some(parent) = tree.parent {
            let earlier = &mut arrived[turn % Slots::PIPELINE as usize];
            *earlier = plan.after((!params.is_on(RecvPrePosted)).then_some(*earlier)).recv(parent, chunk);
        }
        for child in tree.children.iter().rev() {
            sent = plan.after((!params.is_on(ConcurrentSends)).then_some(sent)).send(child.peer, chunk);
        }
    }
}
