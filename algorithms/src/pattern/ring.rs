//! Passing blocks round a ring, in which each member talks only to the next. Block `i` belongs to member `i`.

use super::{Blocks, Team};
use crate::{Builder, Done, Side, Span};

/// Gives every member all of `blocks`, in messages of at most `chunk_bytes` (0 for no limit). The caller's block starts
/// in `own`, and member `i` has `holds(i)` blocks from its own onwards already.
pub(crate) fn allgather(
    plan: &mut Builder,
    team: &Team,
    (blocks, own): (&Blocks, Span),
    holds: impl Fn(u32) -> u32,
    chunk_bytes: u64,
) {
    let (next, previous) = (team.ahead(1), team.behind(1));
    let lacks = |member: u32, block: u32| !(member..member + holds(member)).contains(&block);
    let mut sent = Done::default();
    for hop in 0..team.size - 1 {
        let (leaving, arriving) = (team.behind(hop), team.behind(hop + 1));
        if lacks(next, leaving) {
            for chunk in Blocks::chunks(if hop == 0 { own } else { blocks.get(leaving) }, chunk_bytes, 1, 1).iter() {
                // A block that was here from the start keeps its turn, or it would hold up those that have farther to go.
                sent = plan.after((hop > 0 && !lacks(team.me, leaving)).then_some(sent)).send(team.peer(next), chunk);
            }
        }
        if lacks(team.me, arriving) {
            for chunk in Blocks::chunks(blocks.get(arriving), chunk_bytes, 1, 1).iter() {
                plan.recv(team.peer(previous), chunk);
            }
        }
    }
    plan.copy(blocks.get(team.me), own);
}

/// Reduces `input` under a commutative operation, so that each member ends with its own block of `work`, and tells
/// where that is.
pub(crate) fn reduce_scatter(plan: &mut Builder, team: &Team, input: &Blocks, work: &Blocks) -> Span {
    let mut partial = input.get(team.behind(1));
    for hop in 2..=team.size {
        plan.send(team.peer(team.ahead(1)), partial);
        partial = work.get(team.behind(hop));
        plan.recv_reduce(team.peer(team.behind(1)), partial, input.get(team.behind(hop)), Side::Left);
    }
    partial
}
