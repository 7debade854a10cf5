//! Reductions made of smaller ones, each of which follows MPICH's threshold.

use super::{binomial, into_output, scatter_gather};
use crate::pattern::Team;
use crate::registry::Param::ShortSize;
use crate::registry::{Knob, Params};
use crate::{Builder, Call, Root, Span};

pub(crate) const SHORT: Knob = Knob::new(ShortSize, "REDUCE_SHORT_MSG_SIZE", 2048);

/// Reduces by the method that suits the size. Kept in rank order, both methods associate alike.
pub(crate) fn by_size(
    call: &Call,
    params: &Params,
    plan: &mut Builder,
    (team, root): (&Team, u32),
    input: Span,
    work: Option<Span>,
) -> Span {
    if input.len > params.get(ShortSize) && team.size > 3 {
        scatter_gather::reduce(call, plan, team, root, input, work)
    } else {
        binomial(call, plan, team, root, input, work)
    }
}

/// Reduces the local group's `input` and sends the result to `to`.
pub(crate) fn to_remote(call: &Call, params: &Params, plan: &mut Builder, input: Span, to: u32) {
    let result = by_size(call, params, plan, (&call.team(), 0), input, None);
    if call.group.rank == 0 {
        plan.send(to, result);
    }
}

pub(super) fn smp(call: &Call, params: &Params, plan: &mut Builder) {
    let ((node, delegate), delegates) = Team::levels(&call.group, call.root());
    into_output(call, plan, |plan, work| {
        let partial = by_size(call, params, plan, (&node, delegate), call.input(), work);
        let Some((delegates, root)) = delegates else { return partial };
        by_size(call, params, plan, (&delegates, root), partial, work.or(partial.writable()))
    });
}

pub(super) fn between_groups(call: &Call, params: &Params, plan: &mut Builder) {
    match call.key.root {
        Root::Here => _ = plan.recv(call.far_peer(0), call.output()),
        Root::Rank(root) => to_remote(call, params, plan, call.input(), call.far_peer(root)),
        Root::None => {}
    }
}
