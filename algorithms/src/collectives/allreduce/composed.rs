//! Allreduce as a reduce and a broadcast, with or without something between them.

use super::{exchange, scatter_allgather};
use crate::collectives::{bcast, reduce};
use crate::pattern::Team;
use crate::registry::Param::ShortSize;
use crate::registry::{Knob, Params};
use crate::{Builder, Call};

pub(crate) const SHORT: Knob = Knob::new(ShortSize, "ALLREDUCE_SHORT_MSG_SIZE", 2048);

/// A chunk starts down the tree while later ones are still on their way up.
pub(super) fn tree(call: &Call, params: &Params, plan: &mut Builder) {
    let (trees, output) = ([reduce::shaped(call, &call.team(), 0, params)], call.output());
    let result = reduce::pipeline(plan, &trees, call.input(), Some(output), call.element_bytes(), params);
    if call.group.rank == 0 {
        plan.copy(output, result);
    }
    bcast::pipeline(plan, &trees, output, call.element_bytes(), params);
}

pub(super) fn smp(call: &Call, params: &Params, plan: &mut Builder) {
    let (((node, _), leaders), output) = (Team::levels(&call.group, 0), call.output());
    let partial = reduce::by_size(call, params, plan, (&node, 0), call.input(), Some(output));
    match leaders {
        Some((leaders, _)) if output.len > params.get(ShortSize) => {
            scatter_allgather::halving(call, plan, &leaders, 2, partial)
        }
        Some((leaders, _)) => exchange::doubling(plan, &leaders, partial, output),
        None => {}
    }
    bcast::binomial(plan, &node, 0, output);
}

pub(super) fn between_groups(call: &Call, params: &Params, plan: &mut Builder) {
    reduce::to_remote(call, params, plan, call.input(), call.far_peer(0));
    if call.group.rank == 0 {
        plan.recv(call.far_peer(0), call.output());
    }
    bcast::binomial(plan, &call.team(), 0, call.output());
}
