//! Barriers. No data orders their steps, so each stage takes the completion that it must wait for and gives its own.

use crate::pattern::butterfly::Round;
use crate::pattern::{Fold, Team, Tree, powers};
use crate::registry::Param::{Radix, SinglePhaseRecv};
use crate::registry::{Knob, Params, Restriction, Row};
use crate::{Builder, Call, Done};

pub(super) const TABLE: &[Row] = &[
    Row::new(
        "k_dissemination",
        dissemination,
        "Each rank signals k-1 others, k times farther each round.",
        "log_k p · α",
    )
    .aliases(&["dissemination", "k_dissem"])
    .knobs(&[Knob::radix("BARRIER_DISSEM_KVAL", "IBARRIER_DISSEM_KVAL")]),
    Row::new("recursive_doubling", dissemination, "Dissemination at radix 2.", "lg p · α"),
    Row::new(
        "recexch",
        recexch,
        "Recursive exchange; ranks past a power of k report to a neighbour.",
        "(log_k p + 2) α",
    )
    .knobs(&[
        Knob::radix("BARRIER_RECEXCH_KVAL", "IBARRIER_RECEXCH_KVAL"),
        Knob::new(SinglePhaseRecv, "BARRIER_RECEXCH_SINGLE_PHASE_RECV", 0),
    ]),
    Row::new(
        "smp",
        smp,
        "Ranks report to their host's leader, and the leaders disseminate.",
        "(lg hosts + 2 lg ppn) α",
    )
    .needs(&[Restriction::SharedNode]),
    Row::new(
        "bcast",
        between_groups,
        "Each group reports to its rank 0, which releases the other group.",
        "(2 lg p + 1) α",
    )
    .inter(),
];

fn dissemination(call: &Call, params: &Params, plan: &mut Builder) {
    disseminate(plan, &call.team(), params.count(Radix), Done::default());
}

fn recexch(call: &Call, params: &Params, plan: &mut Builder) {
    let team = call.team();
    let fold = Fold::new(&team, params.count(Radix), 0);
    gathered(plan, &fold.tree(&team), fold.leaders(&team), |plan, leaders, ready| {
        let mut heard = vec![ready];
        for round in Round::all(leaders, fold.radix) {
            let gate = plan.join(heard.drain(..));
            heard.push(gate);
            for partner in round.others().map(|digit| leaders.peer(round.partner(digit))) {
                plan.after([gate]).signal(partner);
                heard.push(plan.after(params.is_on(SinglePhaseRecv).then_some(gate)).await_signal(partner));
            }
        }
        heard
    });
}

fn smp(call: &Call, _: &Params, plan: &mut Builder) {
    let ((node, _), leaders) = Team::levels(&call.group, 0);
    let leaders = leaders.map(|(leaders, _)| leaders);
    gathered(plan, &Tree::knomial(&node, 2), leaders, |plan, leaders, ready| disseminate(plan, leaders, 2, ready));
}

fn between_groups(call: &Call, _: &Params, plan: &mut Builder) {
    let remote_leader = (call.group.rank == 0).then(|| call.far_peer(0));
    gathered(plan, &Tree::knomial(&call.team(), 2), remote_leader, |plan, &remote_leader, ready| {
        plan.after([ready]).signal(remote_leader);
        vec![ready, plan.await_signal(remote_leader)]
    });
}

/// Gives the steps after which the caller knows that every member was `ready`.
fn disseminate(plan: &mut Builder, team: &Team, radix: u32, ready: Done) -> Vec<Done> {
    let mut heard = vec![ready];
    for width in powers(radix, team.size) {
        let gate = plan.join(heard.drain(..));
        heard.push(gate);
        for distance in (width..team.size).step_by(width as usize).take(radix as usize - 1) {
            plan.after([gate]).signal(team.peer(team.ahead(distance)));
            heard.push(plan.await_signal(team.peer(team.behind(distance))));
        }
    }
    heard
}

/// Signals up `tree`, lets its root, which alone has `peers`, `meet` them, and signals back down.
fn gathered<T>(
    plan: &mut Builder,
    tree: &Tree,
    peers: Option<T>,
    meet: impl FnOnce(&mut Builder, &T, Done) -> Vec<Done>,
) {
    let reports: Vec<_> = tree.children.iter().map(|child| plan.await_signal(child.peer)).collect();
    let ready = plan.join(reports);
    let mut released = peers.map(|peers| meet(plan, &peers, ready)).unwrap_or_default();
    if let Some(parent) = tree.parent {
        plan.after([ready]).signal(parent);
        released.push(plan.await_signal(parent));
    }
    for child in tree.children.iter().rev() {
        plan.after(released.iter().copied()).signal(child.peer);
    }
}
