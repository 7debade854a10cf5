//! Scans by recursive doubling, for short vectors: each round doubles the run of earlier ranks that a rank has heard
//! from. Messages go one way, so two ranks need one.

use crate::pattern::{Alternating, Slots, Team, powers};
use crate::registry::Params;
use crate::{Builder, Call, Side, Span};

pub(super) fn scan_plan(call: &Call, _: &Params, plan: &mut Builder) {
    scan(plan, &call.team(), call.input(), call.output());
}

pub(super) fn exscan_plan(call: &Call, _: &Params, plan: &mut Builder) {
    exscan(plan, &call.team(), call.input(), call.output(), u32::MAX);
}

/// Träff's 123-doubling: after two rounds, ranks pass on their exclusive totals as they are.
pub(super) fn exscan_123_plan(call: &Call, _: &Params, plan: &mut Builder) {
    exscan(plan, &call.team(), call.input(), call.output(), 2);
}

pub(super) fn scan(plan: &mut Builder, team: &Team, input: Span, output: Span) {
    let mut results = Alternating::new(output, powers(2, team.me + 1).count() as u32);
    let mut total = input;
    for distance in powers(2, team.size) {
        let sends = team.me + distance < team.size;
        if sends {
            plan.send(team.peer(team.me + distance), total);
        }
        match team.me.checked_sub(distance).map(|from| team.peer(from)) {
            Some(from) if sends => total = plan.recv_reduce_beside_send(from, &mut results, total, Side::Left),
            Some(from) => {
                let dst = results.next(plan);
                plan.recv_reduce(from, dst, std::mem::replace(&mut total, dst), Side::Left);
            }
            None => {}
        }
    }
    plan.copy(output, total);
}

/// In the first `inclusive_rounds`, a rank adds its own input to what it passes on. That costs a second reduction, and
/// reaches one rank farther.
pub(super) fn exscan(plan: &mut Builder, team: &Team, mut input: Span, output: Span, inclusive_rounds: u32) {
    // Each round's distance, and the lowest member that has something to send in it.
    let mut rounds = Vec::new();
    let mut covered = 0;
    while covered + 1 < team.size {
        let inclusive = (rounds.len() as u32) < inclusive_rounds;
        let distance = covered + u32::from(inclusive);
        rounds.push((distance, u32::from(!inclusive)));
        covered += distance;
    }
    if input == output && 0 < team.me && team.me + 1 < team.size {
        input = plan.scratch(input.len);
        plan.copy(input, output);
    }
    let receives = rounds.iter().filter(|&&(distance, lowest)| team.me >= distance + lowest).count();
    let (mut results, mut outgoing) = (Alternating::new(output, receives as u32), Slots::new(2, output.len));
    // The total of the earlier ranks heard from, and the same with the caller's input if that is at hand.
    let (mut before, mut through) = (None, Some(input));
    for (turn, (distance, lowest)) in (0..).zip(rounds) {
        if team.me >= lowest && team.me + distance < team.size {
            if let (0, Some(before), None) = (lowest, before, through) {
                let total = *through.insert(outgoing.get(plan, turn, output.len));
                plan.reduce(total, before, input);
            }
            if let Some(total) = if lowest == 0 { through } else { before } {
                plan.send(team.peer(team.me + distance), total);
            }
        }
        if team.me >= distance + lowest {
            let (from, dst) = (team.peer(team.me - distance), results.next(plan));
            match before.replace(dst) {
                Some(before) => plan.recv_reduce(from, dst, before, Side::Left),
                None => plan.recv(from, dst),
            };
            through = None;
        }
    }
}
