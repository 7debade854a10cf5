//! Exchanges in which every member sends the same distance round the ring, so that any team size takes ⌈log p⌉ rounds
//! and no rank sits out. Block `i` belongs to member `i`.

use super::{Blocks, Team, powers};
use crate::{Builder, Side, Span};

/// One exchange: `count` blocks travel `distance` places.
#[derive(Clone, Copy)]
pub(crate) struct Hop {
    distance: u32,
    count: u32,
}

/// Bruck's hops: the multiples of each power of the radix.
pub(crate) fn bruck_hops(size: u32, radix: u32) -> impl Iterator<Item = Hop> {
    powers(radix, size).flat_map(move |width| {
        let distances = (width..size).step_by(width as usize).take(radix as usize - 1);
        distances.map(move |distance| Hop { distance, count: width.min(size - distance) })
    })
}

/// Träff's hops, which halve the size, rounding up, until it is 1; the shortest comes first.
pub(crate) fn halving_hops(size: u32) -> impl DoubleEndedIterator<Item = Hop> {
    let rounds = size.next_power_of_two().ilog2();
    (0..rounds).rev().map(move |round| {
        let reach = size.div_ceil(1 << round);
        Hop { distance: reach.div_ceil(2), count: reach / 2 }
    })
}

/// Gives every member all of `blocks`, each straight into its place. The caller's block starts in `own`.
pub(crate) fn allgather(
    plan: &mut Builder,
    team: &Team,
    hops: impl Iterator<Item = Hop>,
    (blocks, own): (&Blocks, Span),
) {
    let mut unplaced = own;
    for Hop { distance, count } in hops {
        let (to, from) = (team.behind(distance), team.ahead(distance));
        if count == 1 {
            plan.send(team.peer(to), own);
        } else {
            plan.copy(blocks.get(team.me), std::mem::replace(&mut unplaced, blocks.get(team.me)));
            plan.send_pieces(team.peer(to), &blocks.wrapped(team.me, count));
        }
        plan.recv_pieces(team.peer(from), &blocks.wrapped(from, count));
    }
    plan.copy(blocks.get(team.me), unplaced);
}

/// Reduces `input` under a commutative operation, so that each member ends with its own block in `result`. Partial
/// results go to their places in `work`, which may be the input, or else to scratch.
pub(crate) fn reduce_scatter(plan: &mut Builder, team: &Team, input: &Blocks, work: Option<Span>, result: Span) {
    // Up to 3 members, each hop is one block: one that is still in the input leaves, and the caller's own grows.
    let work = (team.size > 3).then(|| input.over(work.unwrap_or_else(|| plan.scratch(input.span.len))));
    let (mut held, mut mine) = (input, input.get(team.me));
    for Hop { distance, count } in halving_hops(team.size).rev() {
        let (to, from) = (team.ahead(distance), team.peer(team.behind(distance)));
        plan.send_pieces(team.peer(to), &held.wrapped(to, count));
        match &work {
            Some(work) if distance > 1 => {
                plan.recv_reduce_pieces(from, &work.wrapped(team.me, count), &held.wrapped(team.me, count), Side::Left);
                if count < distance {
                    plan.copy(work.get(team.ahead(count)), held.get(team.ahead(count)));
                }
                (held, mine) = (work, work.get(team.me));
            }
            _ => _ = plan.recv_reduce(from, result, std::mem::replace(&mut mine, result), Side::Left),
        }
    }
    plan.copy(result, mine);
}
