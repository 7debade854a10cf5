//! Reduce as a reduce-scatter and a gather (Rabenseifner), for long vectors: all ranks share the arithmetic, and none
//! sends or receives much more than twice the vector. Operands stay in rank order.

use super::{into_output, up};
use crate::pattern::butterfly::{self, Round};
use crate::pattern::{Blocks, Fold, Team, reverse_digits};
use crate::registry::Params;
use crate::{Builder, Call, Span};

pub(super) fn plan(call: &Call, _: &Params, plan: &mut Builder) {
    into_output(call, plan, |plan, work| reduce(call, plan, &call.team(), call.root(), call.input(), work));
}

pub(super) fn reduce(call: &Call, plan: &mut Builder, team: &Team, root: u32, input: Span, work: Option<Span>) -> Span {
    let fold = Fold::new(team, 2, root);
    let Some(leaders) = fold.leaders(team).filter(|leaders| leaders.size > 1) else {
        return up(plan, &fold.tree(team), input, work);
    };
    let work = work.unwrap_or_else(|| plan.scratch(input.len));
    let partial = up(plan, &fold.tree(team), input, Some(work));
    let leaders = leaders.digit_reversed(2);
    let blocks = Blocks::split(work, leaders.size, call.element_bytes());
    butterfly::reduce_scatter(plan, &leaders, 2, &blocks.over(partial), Some(work), None);

    // Retrace the halving. In each round, the partner that is less like the root hands over what it holds.
    let root = reverse_digits(fold.group_of(root), 2, leaders.size);
    for (bit, round) in Round::all(&leaders, 2).into_iter().enumerate() {
        let (other, partner) = (1 - round.digit, leaders.peer(round.partner(1 - round.digit)));
        if root >> bit & 1 == other {
            plan.send(partner, blocks.range(round.part(round.digit)));
            break;
        }
        plan.recv(partner, blocks.range(round.part(other)));
    }
    work
}
