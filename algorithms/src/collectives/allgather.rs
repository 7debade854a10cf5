//! Allgather and allgatherv.
//!
//! Every algorithm receives blocks straight into their places, and sends the caller's own from the user's buffer
//! while it is copied to its place.

use super::{bcast, gather};
use crate::pattern::{Blocks, Fold, Team, butterfly, circulant, reverse_digits, ring};
use crate::registry::Param::{ChunkSize, Radix, SinglePhaseRecv};
use crate::registry::{Knob, Params, Restriction, Row};
use crate::{Builder, Call, Span};

const BRUCKS: Row =
    Row::new("brucks", brucks, "Each rank fetches all that the rank 1, k, k², ... places on has.", "log_k p · α + nβ");
const RECURSIVE_DOUBLING: Row = Row::new(
    "recursive_doubling",
    doubling,
    "Pairs swap all that they have, twice as far each round.",
    "lg p · α + nβ",
)
.needs(&[Restriction::PowerOfTwo]);
const RING: Row = Row::new("ring", ring, "Blocks travel round a ring.", "(p-1) α + nβ");
const RECEXCH_COST: &str = "log_k p · α + nβ; 2α + nβ more off a power of k";
const DOUBLING: Row =
    Row::new("recexch_doubling", doubling, "Recursive exchange, the nearest ranks first.", RECEXCH_COST)
        .aliases(&["recexch_distance_doubling"]);
const HALVING: Row =
    Row::new("recexch_halving", halving, "One swap, then recursive exchange, the farthest ranks first.", RECEXCH_COST)
        .aliases(&["recexch_distance_halving"]);
const CIRCULANT: Row =
    Row::new("circ_graph", circulant, "Like Bruck's, with distances that halve p, rounding up.", "lg p · α + nβ")
        .aliases(&["circulant"])
        .beyond_mpich();

const RECEXCH: &[Knob] = &[
    Knob::radix("ALLGATHER_RECEXCH_KVAL", "IALLGATHER_RECEXCH_KVAL"),
    Knob::new(SinglePhaseRecv, "ALLGATHER_RECEXCH_SINGLE_PHASE_RECV", 0),
];
const V_RECEXCH: &[Knob] = &[Knob::new(Radix, "IALLGATHERV_RECEXCH_KVAL", 2)];

pub(super) const TABLE: &[Row] = &[
    RECURSIVE_DOUBLING,
    BRUCKS.knobs(&[Knob::unnamed(Radix).tsp("IALLGATHER_BRUCKS_KVAL", 2)]),
    BRUCKS.named("k_brucks").knobs(&[Knob::radix("ALLGATHER_BRUCKS_KVAL", "IALLGATHER_BRUCKS_KVAL")]),
    CIRCULANT,
    RING,
    DOUBLING.knobs(RECEXCH),
    HALVING.knobs(RECEXCH),
    Row::new(
        "local_gather_remote_bcast",
        local_gather,
        "Each group gathers on its rank 0, which broadcasts to the other.",
        "gather + α + nβ + bcast",
    )
    .inter()
    .knobs(bcast::THRESHOLDS),
];

pub(super) const V_TABLE: &[Row] = &[
    RECURSIVE_DOUBLING,
    BRUCKS.knobs(&[Knob::unnamed(Radix).tsp("IALLGATHERV_BRUCKS_KVAL", 2)]),
    CIRCULANT,
    RING.knobs(&[Knob::new(ChunkSize, "ALLGATHERV_PIPELINE_MSG_SIZE", 32768)]),
    DOUBLING.knobs(V_RECEXCH),
    HALVING.knobs(V_RECEXCH),
    Row::new(
        "remote_gather_local_bcast",
        remote_gather,
        "Each rank sends to the other group's rank 0, which broadcasts.",
        "p α + nβ + bcast",
    )
    .inter()
    .knobs(bcast::THRESHOLDS),
];

/// A contribution that is shorter than its place is copied there first, and the whole place travels.
fn arguments<'a>(call: &Call<'a>, plan: &mut Builder) -> (Team<'a>, Blocks, Span) {
    let blocks = call.recv_blocks(call.group.size());
    let (mut own, place) = (call.own_block(&blocks), blocks.get(call.group.rank));
    if own.len < place.len {
        plan.copy(place.slice(0, own.len), std::mem::replace(&mut own, place));
    }
    (call.team(), blocks, own)
}

fn brucks(call: &Call, params: &Params, plan: &mut Builder) {
    let (team, blocks, own) = arguments(call, plan);
    circulant::allgather(plan, &team, circulant::bruck_hops(team.size, params.count(Radix)), (&blocks, own));
}

fn circulant(call: &Call, _: &Params, plan: &mut Builder) {
    let (team, blocks, own) = arguments(call, plan);
    circulant::allgather(plan, &team, circulant::halving_hops(team.size), (&blocks, own));
}

fn ring(call: &Call, params: &Params, plan: &mut Builder) {
    let (team, blocks, own) = arguments(call, plan);
    ring::allgather(plan, &team, (&blocks, own), |_| 1, params.get(ChunkSize));
}

fn doubling(call: &Call, params: &Params, plan: &mut Builder) {
    folded(call, params, plan, |plan, leaders, radix, data| {
        butterfly::allgather(plan, leaders, radix, data, |_| 1, params.is_on(SinglePhaseRecv));
    });
}

/// The longest messages go to the nearest ranks. For what a rank holds to stay in one piece, it starts with the block
/// whose number is its own with the digits reversed.
fn halving(call: &Call, params: &Params, plan: &mut Builder) {
    folded(call, params, plan, |plan, leaders, radix, (blocks, mut own)| {
        let mirror = reverse_digits(leaders.me, radix, leaders.size);
        if mirror != leaders.me {
            plan.send(leaders.peer(mirror), own);
            own = blocks.get(mirror);
            plan.recv(leaders.peer(mirror), own);
        }
        let reversed = leaders.digit_reversed(radix);
        butterfly::allgather(plan, &reversed, radix, (blocks, own), |_| 1, params.is_on(SinglePhaseRecv));
    });
}

/// Lets the leaders of a [`Fold`] `exchange` their groups' blocks.
fn folded(
    call: &Call,
    params: &Params,
    plan: &mut Builder,
    exchange: impl FnOnce(&mut Builder, &Team, u32, (&Blocks, Span)),
) {
    let (team, blocks, mut own) = arguments(call, plan);
    let fold = Fold::new(&team, params.count(Radix), 0);
    let tree = fold.tree(&team);
    if let Some(leader) = tree.parent {
        plan.send(leader, own);
    }
    if let Some(leaders) = fold.leaders(&team) {
        let grouped = blocks.grouped(fold.groups, |group| fold.members(group));
        if !tree.children.is_empty() {
            tree.children.iter().for_each(|child| _ = plan.recv(child.peer, blocks.get(child.member)));
            plan.copy(blocks.get(team.me), std::mem::replace(&mut own, grouped.get(leaders.me)));
        }
        exchange(plan, &leaders, fold.radix, (&grouped, own));
    }
    bcast::down(plan, &tree, blocks.span);
}

fn local_gather(call: &Call, params: &Params, plan: &mut Builder) {
    let (team, remote) = (call.team(), call.recv_blocks(call.far_size()).span);
    gather::forward(plan, &team, 2, call.input(), Some(call.far_peer(0)), None);
    if team.me == 0 {
        plan.recv(call.far_peer(0), remote);
    }
    bcast::by_size(plan, &team, 0, remote, params);
}

fn remote_gather(call: &Call, params: &Params, plan: &mut Builder) {
    let (team, remote) = (call.team(), call.recv_blocks(call.far_size()));
    plan.send(call.far_peer(0), call.input());
    if team.me == 0 {
        (0..remote.count).for_each(|rank| _ = plan.recv(call.far_peer(rank), remote.get(rank)));
    }
    bcast::by_size(plan, &team, 0, remote.span, params);
}
