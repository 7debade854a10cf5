//! `sched_auto`: the fixed rules by which MPICH chooses a nonblocking algorithm, and their thresholds.

use crate::Collective::{self, *};
use crate::collectives::{ALLREDUCE_SHORT, REDUCE_SHORT, bcast};
use crate::registry::Param::{LongSize, ShortSize};
use crate::registry::{Knob, Params};
use crate::tuning::message_sizes;
use crate::{Algorithm, Call, Restriction, Scope};

const COMMUTATIVE_LONG: &str = "IREDUCE_SCATTER_COMMUTATIVE_LONG_MSG_SIZE";

pub(super) fn thresholds(collective: Collective) -> &'static [Knob] {
    match collective {
        Bcast => bcast::THRESHOLDS,
        Gather => const { &[Knob::new(ShortSize, "GATHER_INTER_SHORT_MSG_SIZE", 2048)] },
        Scatter => const { &[Knob::new(ShortSize, "SCATTER_INTER_SHORT_MSG_SIZE", 2048)] },
        Allgather | Allgatherv => {
            const {
                &[
                    Knob::new(ShortSize, "ALLGATHER_SHORT_MSG_SIZE", 81920),
                    Knob::new(LongSize, "ALLGATHER_LONG_MSG_SIZE", 524288),
                ]
            }
        }
        Alltoall => {
            const {
                &[
                    Knob::new(ShortSize, "ALLTOALL_SHORT_MSG_SIZE", 256),
                    Knob::new(LongSize, "ALLTOALL_MEDIUM_MSG_SIZE", 32768),
                ]
            }
        }
        Reduce => &[REDUCE_SHORT],
        Allreduce => &[ALLREDUCE_SHORT],
        ReduceScatter | ReduceScatterBlock => const { &[Knob::new(LongSize, COMMUTATIVE_LONG, 524288)] },
        _ => &[],
    }
}

/// The names that a threshold had before MPICH 5.
pub(super) fn older_names(stem: &str) -> &'static [&'static str] {
    if stem == COMMUTATIVE_LONG { &["MPIR_CVAR_REDUCE_SCATTER_COMMUTATIVE_LONG_MSG_SIZE"] } else { &[] }
}

pub(super) fn choose(call: &Call, thresholds: &Params) -> Algorithm {
    let scope = Scope::of(&call.group);
    let name = if scope == Scope::Intra { within_group(call, thresholds) } else { between_groups(call, thresholds) };
    Algorithm::named(call.key.collective, scope, name).expect("sched_auto names registered algorithms")
}

fn within_group(call: &Call, thresholds: &Params) -> &'static str {
    let (key, size, hierarchical) = (&call.key, call.group.size(), call.group.nodes.is_hierarchical());
    let (short, long) = (thresholds.get(ShortSize), thresholds.get(LongSize));
    let total = || message_sizes(call).map_or(0, |(_, total)| total);
    let splits = key.bytes > short && key.builtin_op && Restriction::EnoughElements.is_met_by(call);
    match key.collective {
        Bcast | Scan if hierarchical => "smp",
        Reduce | Allreduce if hierarchical && key.commutative => "smp",
        Bcast => match bcast::Method::choose(size, key.bytes, thresholds) {
            bcast::Method::Binomial => "binomial",
            bcast::Method::ScatterDoubling => "scatter_recursive_doubling_allgather",
            bcast::Method::ScatterRing => "scatter_ring_allgather",
        },
        Allgather | Allgatherv if total() < long && size.is_power_of_two() => "recursive_doubling",
        Allgather | Allgatherv if total() < short => "brucks",
        Allgather | Allgatherv => "ring",
        Alltoall | Alltoallv | Alltoallw if key.in_place => "inplace",
        Alltoall if key.bytes <= short && size >= 8 => "brucks",
        Alltoall if key.bytes <= long => "permuted_sendrecv",
        Alltoall => "pairwise",
        Alltoallv | Alltoallw => "blocked",
        Reduce if splits => "reduce_scatter_gather",
        Allreduce if splits => "reduce_scatter_allgather",
        ReduceScatter | ReduceScatterBlock if key.commutative && total() < long => "recursive_halving",
        ReduceScatter | ReduceScatterBlock if key.commutative => "pairwise",
        ReduceScatter | ReduceScatterBlock if size.is_power_of_two() && Restriction::EqualShares.is_met_by(call) => {
            "noncommutative"
        }
        Barrier | Allreduce | ReduceScatter | ReduceScatterBlock | Scan | Exscan => "recursive_doubling",
        Gather | Scatter | Reduce => "binomial",
        _ => "linear",
    }
}

fn between_groups(call: &Call, thresholds: &Params) -> &'static str {
    let short = || message_sizes(call).is_some_and(|(_, total)| total < thresholds.get(ShortSize));
    match call.key.collective {
        Barrier => "bcast",
        Bcast => "flat",
        Gather if short() => "short",
        Gather => "long",
        Scatter if short() => "remote_send_local_scatter",
        Allgather => "local_gather_remote_bcast",
        Allgatherv => "remote_gather_local_bcast",
        Alltoall | Alltoallv | Alltoallw => "pairwise_exchange",
        Reduce => "local_reduce_remote_send",
        Allreduce => "remote_reduce_local_bcast",
        ReduceScatter | ReduceScatterBlock => "remote_reduce_local_scatterv",
        _ => "linear",
    }
}
