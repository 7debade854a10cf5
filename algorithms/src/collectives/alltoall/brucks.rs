//! Bruck's alltoall, for short blocks on many ranks: far fewer messages, for more bytes.
//!
//! A block that must go `d` ranks ahead makes one hop for each nonzero digit of `d`. Between hops it rests where the
//! block that comes from `d` ranks behind will end, so no rotation is needed before or after.

use super::arguments;
use crate::pattern::{Slots, powers};
use crate::registry::Param::{BufferPerPeer, Radix};
use crate::registry::Params;
use crate::{Builder, Call};

pub(super) fn overlapped_plan(call: &Call, params: &Params, builder: &mut Builder) {
    plan(call, &params.with(BufferPerPeer, 1), builder);
}

pub(super) fn plan(call: &Call, params: &Params, plan: &mut Builder) {
    let (team, (outgoing, incoming)) = (call.team(), arguments(call, plan));
    let radix = params.count(Radix).min(team.size).max(2);
    let bundle = |width: u32, digit: u32| {
        let runs = (width.saturating_mul(digit)..team.size).step_by(width as usize * radix as usize);
        runs.flat_map(move |first| first..(first + width).min(team.size))
    };
    let largest = powers(radix, team.size).map(|width| bundle(width, 1).count()).max().unwrap_or(0);
    let peers = if params.is_on(BufferPerPeer) { radix - 1 } else { 1 };
    let mut slots = Slots::new(2 * peers, largest as u64 * call.key.bytes);
    for width in powers(radix, team.size) {
        for (digit, hop) in (1..radix).zip((width..team.size).step_by(width as usize)) {
            let (to, from) = (team.ahead(hop), team.behind(hop));
            let resting: Vec<_> = bundle(width, digit).map(|distance| incoming.get(team.behind(distance))).collect();
            if let [only] = resting[..] {
                plan.send(to, outgoing.get(to));
                plan.recv(from, only);
                continue;
            }
            let leaving = bundle(width, digit).zip(&resting).map(|(distance, &rested)| {
                if distance.is_multiple_of(width) { outgoing.get(team.ahead(distance)) } else { rested }
            });
            let [sent, received] =
                [0, 1].map(|slot| slots.get(plan, 2 * digit + slot, resting.len() as u64 * call.key.bytes));
            plan.pack(sent, &leaving.collect::<Vec<_>>());
            plan.send(to, sent);
            plan.recv(from, received);
            plan.unpack(&resting, received);
        }
    }
    plan.copy(incoming.get(team.me), outgoing.get(team.me));
}
