//! Allreduce by exchanging whole vectors, which takes the fewest rounds and so is best for short ones.
//!
//! Partners combine the same operands in rank order, so they get the same bits.

use crate::collectives::{bcast, reduce};
use crate::pattern::butterfly::Round;
use crate::pattern::{Alternating, Fold, Slots, Team};
use crate::registry::Param::{Radix, SinglePhaseRecv};
use crate::registry::Params;
use crate::{Builder, Call, Side, Span};

pub(super) fn doubling_plan(call: &Call, _: &Params, plan: &mut Builder) {
    doubling(plan, &call.team(), call.input(), call.output());
}

pub(super) fn doubling(plan: &mut Builder, team: &Team, input: Span, output: Span) {
    let fold = Fold::new(team, 2, 0);
    let tree = fold.tree(team);
    if let Some(leaders) = fold.leaders(team) {
        let rounds = Round::all(&leaders, 2);
        let mut results = Alternating::new(output, (tree.children.len() + rounds.len()) as u32);
        let work = tree.children.first().map(|_| results.next(plan));
        let mut partial = reduce::up(plan, &tree, input, work);
        for round in rounds {
            let partner = leaders.peer(round.partner(1 - round.digit));
            plan.send(partner, partial);
            let side = if round.digit == 0 { Side::Right } else { Side::Left };
            partial = plan.recv_reduce_beside_send(partner, &mut results, partial, side);
        }
        plan.copy(output, partial);
    } else {
        reduce::up(plan, &tree, input, None);
    }
    bcast::down(plan, &tree, output);
}

pub(super) fn single_buffer_plan(call: &Call, params: &Params, plan: &mut Builder) {
    radix_plan(call, &params.with(SinglePhaseRecv, 1), plan);
}

pub(super) fn radix_plan(call: &Call, params: &Params, plan: &mut Builder) {
    let (team, output) = (call.team(), call.output());
    let fold = Fold::new(&team, params.count(Radix), 0);
    let (tree, radix) = (fold.tree(&team), fold.radix);
    let mut partial = reduce::up(plan, &tree, call.input(), Some(output));
    if let Some(leaders) = fold.leaders(&team) {
        let rounds = Round::all(&leaders, radix);
        let posted_rounds = if params.is_on(SinglePhaseRecv) { 1 } else { rounds.len() as u32 };
        let mut arrivals = Slots::new(posted_rounds * (radix - 1), output.len);
        let mut turns = 0..;
        for round in rounds {
            let mut operands = vec![partial; radix as usize];
            for (digit, turn) in round.others().zip(&mut turns) {
                operands[digit as usize] = arrivals.get(plan, turn, output.len);
                plan.send(leaders.peer(round.partner(digit)), partial);
                plan.recv(leaders.peer(round.partner(digit)), operands[digit as usize]);
            }
            // The running total overwrites an operand that arrived, since the caller's own is still being sent.
            let total = operands[usize::from(round.digit == 0)];
            partial = (1..radix).fold(operands[0], |left, digit| {
                let dst = if digit + 1 == radix { output } else { total };
                plan.reduce(dst, left, operands[digit as usize]);
                dst
            });
        }
        plan.copy(output, partial);
    }
    bcast::down(plan, &tree, output);
}
