//! Alltoall in which each rank's whole buffer travels round a ring and every rank takes its block as it passes. It
//! needs only two connections a rank, and moves p times the bytes.

use super::arguments;
use crate::pattern::Slots;
use crate::registry::Params;
use crate::{Builder, Call};

pub(super) fn plan(call: &Call, _: &Params, plan: &mut Builder) {
    let (team, (outgoing, incoming)) = (call.team(), arguments(call, plan));
    let mut slots = Slots::new(2, outgoing.span.len);
    let mut passing = outgoing.span;
    for hop in 0..team.size {
        let held = outgoing.over(passing);
        if hop + 1 < team.size {
            plan.send(team.ahead(1), passing);
            passing = slots.get(plan, hop, passing.len);
            plan.recv(team.behind(1), passing);
        }
        plan.copy(incoming.get(team.behind(hop)), held.get(team.me));
    }
}
