//! Reduce-scatters by recursive exchange. Ranks past a power of the radix hand their vectors to a neighbour first, and
//! get their shares from it at the end.

use super::{into_output, workspace};
use crate::collectives::reduce;
use crate::pattern::butterfly::{self, Round};
use crate::pattern::{Blocks, Fold, Slots, Team, reverse_digits};
use crate::registry::Param::Radix;
use crate::registry::Params;
use crate::{Builder, Call, Side, Span};

/// Starts with the farthest partner, so it reorders operands.
pub(super) fn halving(call: &Call, params: &Params, plan: &mut Builder) {
    folded(call, params, plan, |plan, leaders, radix, blocks, result| {
        butterfly::reduce_scatter(plan, leaders, radix, blocks, workspace(blocks.span), result)
    });
}

/// Starts with the nearest partner, which keeps rank order. Each rank then ends with the block at its own number
/// reversed, so the blocks are put in that order first (Träff).
pub(super) fn ordered_halving(call: &Call, params: &Params, plan: &mut Builder) {
    folded(call, params, plan, |plan, leaders, _, blocks, result| {
        let mut blocks = blocks.clone();
        if leaders.size > 2 {
            let pieces: Vec<_> =
                (0..leaders.size).map(|place| blocks.get(reverse_digits(place, 2, leaders.size))).collect();
            let permuted = plan.scratch(blocks.span.len);
            plan.pack(permuted, &pieces);
            blocks = Blocks::listed(permuted.buffer, pieces.iter().map(|piece| piece.len)).over(permuted);
        }
        butterfly::reduce_scatter(plan, &leaders.digit_reversed(2), 2, &blocks, workspace(blocks.span), result)
    });
}

/// Keeps rank order with no permutation, but sends most of the vector in every round.
pub(super) fn doubling(call: &Call, params: &Params, plan: &mut Builder) {
    folded(call, params, plan, |plan, leaders, _, blocks, result| {
        let mut partials = Slots::new(2, blocks.span.len);
        let (mut held, mut mine) = (blocks.clone(), blocks.get(leaders.me));
        for (turn, round) in (0..).zip(Round::all(leaders, 2)) {
            let (partner, met) = (round.partner(1 - round.digit), round.whole());
            let (peer, side) = (leaders.peer(partner), if round.digit == 0 { Side::Right } else { Side::Left });
            // A rank still needs its own block, and those of the ranks that it has yet to hear from.
            let needed = |of: &Blocks, member| [of.range(0..met.start), of.get(member), of.range(met.end..of.count)];
            plan.send_pieces(peer, &needed(&held, partner));
            if met == (0..leaders.size) {
                mine = result.unwrap_or_else(|| plan.scratch(mine.len));
                plan.recv_reduce(peer, mine, held.get(leaders.me), side);
            } else {
                let next = held.over(partials.get(plan, turn, held.span.len));
                plan.recv_reduce_pieces(peer, &needed(&next, leaders.me), &needed(&held, leaders.me), side);
                held = next;
            }
        }
        mine
    });
}

/// Lets the leaders of a [`Fold`] `exchange` one block for each group. It is told where the caller's block would best
/// end, if that matters, and gives where it did.
fn folded(
    call: &Call,
    params: &Params,
    plan: &mut Builder,
    exchange: impl FnOnce(&mut Builder, &Team, u32, &Blocks, Option<Span>) -> Span,
) {
    let team = call.team();
    let fold = Fold::new(&team, params.count(Radix), 0);
    let tree = fold.tree(&team);
    into_output(call, plan, |plan, blocks, result| {
        let partial = reduce::up(plan, &tree, blocks.span, workspace(blocks.span));
        if let Some(leaders) = fold.leaders(&team) {
            let grouped = blocks.over(partial).grouped(fold.groups, |group| fold.members(group));
            let shares = exchange(plan, &leaders, fold.radix, &grouped, tree.children.is_empty().then_some(result));
            for child in &tree.children {
                plan.send(child.peer, blocks.within(shares, team.me, child.member..child.member + 1));
            }
            plan.copy(result, shares.slice(0, result.len));
        }
        if let Some(leader) = tree.parent {
            plan.recv(leader, result);
        }
    });
}
