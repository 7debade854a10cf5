//! Alltoall in which each block goes straight to its rank, so that no byte travels twice. The algorithms differ in
//! who meets whom in each round, and in how many rounds are in flight.

use super::arguments;
use crate::pattern::Slots;
use crate::registry::Param::{Batch, Window};
use crate::registry::Params;
use crate::{Builder, Call, Done};

/// The scratch that swapping in place may use, unless two blocks are larger.
const REPLACE_BYTES: u64 = 1 << 20;
/// The most swaps in flight.
const REPLACE_SLOTS: u64 = 32;

pub(super) fn scattered(call: &Call, params: &Params, plan: &mut Builder) {
    let or = |count, otherwise| if count == 0 { otherwise } else { count };
    let window = or(params.count(Window), u32::MAX);
    exchange(call, plan, false, window, or(params.count(Batch), window).min(window));
}

pub(super) fn pairwise(call: &Call, _: &Params, plan: &mut Builder) {
    exchange(call, plan, call.group.size().max(call.far_size()).is_power_of_two(), 1, 1);
}

/// Runs `window` rounds at once, and starts `batch` more whenever the oldest `batch` have finished. In each round a
/// rank sends some distance ahead and hears from as far behind, or with `mutual` swaps with one partner.
fn exchange(call: &Call, plan: &mut Builder, mutual: bool, window: u32, batch: u32) {
    let (outgoing, incoming) = arguments(call, plan);
    let (me, within_group) = (call.group.rank, call.group.remote_size.is_none());
    let size = call.group.size().max(call.far_size());
    let mut rounds: Vec<[Done; 2]> = Vec::new();
    let mut gate = Done::default();
    for (round, distance) in (0u32..).zip(u32::from(within_group)..size) {
        if let Some(oldest) = round.checked_sub(window).filter(|oldest| oldest.is_multiple_of(batch)) {
            gate = plan.join(rounds[oldest as usize..][..batch as usize].iter().flatten().copied());
        }
        let (to, from) = if mutual {
            (me ^ distance, me ^ distance)
        } else {
            ((me + distance) % size, (me + size - distance) % size)
        };
        let mut steps = [gate; 2];
        if to < outgoing.count {
            steps[0] = plan.after([gate]).send(call.far_peer(to), outgoing.get(to));
        }
        if from < incoming.count {
            steps[1] = plan.after([gate]).recv(call.far_peer(from), incoming.get(from));
        }
        rounds.push(steps);
    }
    if within_group {
        plan.copy(incoming.get(me).slice(0, outgoing.get(me).len), outgoing.get(me));
    }
}

/// In round `r`, the ranks whose numbers add up to `r` swap. Each sends from a copy, so that it can receive in place.
pub(super) fn replace(call: &Call, _: &Params, plan: &mut Builder) {
    let (team, blocks) = (call.team(), call.recv_blocks(call.group.size()));
    let partners =
        (0..team.size).map(|round| (round + team.size - team.me) % team.size).filter(|&partner| partner != team.me);
    let longest = partners.clone().map(|partner| blocks.get(partner).len).max().unwrap_or(0);
    let mut slots = Slots::new((REPLACE_BYTES / longest.max(1)).clamp(2, REPLACE_SLOTS) as u32, longest);
    for (turn, partner) in (0..).zip(partners) {
        let block = blocks.get(partner);
        let copy = slots.get(plan, turn, block.len);
        plan.copy(copy, block);
        plan.send(partner, copy);
        plan.recv(partner, block);
    }
}
