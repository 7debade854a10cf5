//! Broadcasts made of smaller ones, each of which follows MPICH's thresholds.

use super::{binomial, scatter_allgather};
use crate::pattern::Team;
use crate::registry::Param::{LongSize, MinRanks, ShortSize};
use crate::registry::{Knob, Params};
use crate::{Builder, Call, Root, Span};

pub(crate) const THRESHOLDS: &[Knob] = &[
    Knob::new(MinRanks, "BCAST_MIN_PROCS", 8),
    Knob::new(ShortSize, "BCAST_SHORT_MSG_SIZE", 12288),
    Knob::new(LongSize, "BCAST_LONG_MSG_SIZE", 524288),
];

/// The broadcasts among which the thresholds choose.
pub(crate) enum Method {
    Binomial,
    ScatterDoubling,
    ScatterRing,
}

impl Method {
    pub(crate) fn choose(ranks: u32, bytes: u64, params: &Params) -> Self {
        if bytes < params.get(ShortSize) || ranks < params.count(MinRanks) {
            Self::Binomial
        } else if bytes < params.get(LongSize) && ranks.is_power_of_two() {
            Self::ScatterDoubling
        } else {
            Self::ScatterRing
        }
    }
}

/// Broadcasts by the method that [`THRESHOLDS`] give.
pub(crate) fn by_size(plan: &mut Builder, team: &Team, root: u32, data: Span, params: &Params) {
    match Method::choose(team.size, data.len, params) {
        Method::Binomial => binomial(plan, team, root, data),
        Method::ScatterDoubling => scatter_allgather::by_doubling(plan, &team.rooted_at(root), data, params),
        Method::ScatterRing => scatter_allgather::by_ring(plan, &team.rooted_at(root), data, params),
    }
}

pub(super) fn smp(call: &Call, params: &Params, plan: &mut Builder) {
    let (node, delegates) = Team::levels(&call.group, call.root());
    for (team, root) in delegates.into_iter().chain([node]) {
        by_size(plan, &team, root, call.output(), params);
    }
}

pub(super) fn between_groups(call: &Call, params: &Params, plan: &mut Builder) {
    match call.key.root {
        Root::Here => _ = plan.send(call.far_peer(0), call.output()),
        Root::Rank(root) => {
            if call.group.rank == 0 {
                plan.recv(call.far_peer(root), call.output());
            }
            by_size(plan, &call.team(), 0, call.output(), params);
        }
        Root::None => {}
    }
}
