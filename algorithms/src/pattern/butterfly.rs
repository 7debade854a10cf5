//! Recursive exchange on a team whose size is a power of the radix.
//!
//! In each round a member deals with those whose numbers differ from its own in one digit. Block `i` belongs to
//! member `i`.

use std::ops::Range;

use super::{Blocks, Team, outward, powers};
use crate::{Builder, Done, Span};

/// The caller's view of the round for the digit of weight `width`.
#[derive(Clone, Copy)]
pub(crate) struct Round {
    me: u32,
    width: u32,
    radix: u32,
    /// The caller's digit.
    pub(crate) digit: u32,
}

impl Round {
    /// The rounds, from the nearest partners to the farthest.
    pub(crate) fn all(team: &Team, radix: u32) -> Vec<Self> {
        powers(radix, team.size)
            .map(|width| Self { me: team.me, width, radix, digit: team.me / width % radix })
            .collect()
    }

    /// The member that has `digit` and is otherwise like the caller.
    pub(crate) fn partner(self, digit: u32) -> u32 {
        self.me - self.digit * self.width + digit * self.width
    }

    /// The other digits, starting after the caller's so that no partner is everyone's first.
    pub(crate) fn others(self) -> impl Iterator<Item = u32> {
        (1..self.radix).map(move |step| (self.digit + step) % self.radix)
    }

    /// The members that the partner with `digit` meets in nearer rounds.
    pub(crate) fn part(self, digit: u32) -> Range<u32> {
        let first = self.partner(digit) - self.me % self.width;
        first..first + self.width
    }

    /// All of the round's parts together.
    pub(crate) fn whole(self) -> Range<u32> {
        self.part(0).start..self.part(self.radix - 1).end
    }
}

/// Gives every member all of `blocks`, doubling the distance. The caller's block starts in `own`, and member `i` has
/// `holds(i)` blocks from its own onwards already. With `round_by_round`, a round's receives wait for the last's.
pub(crate) fn allgather(
    plan: &mut Builder,
    team: &Team,
    radix: u32,
    (blocks, own): (&Blocks, Span),
    holds: impl Fn(u32) -> u32,
    round_by_round: bool,
) {
    let lacking = |member: u32, part: Range<u32>| {
        let start = if part.start < member { part.start } else { (member + holds(member)).clamp(part.start, part.end) };
        blocks.range(start..part.end)
    };
    let mut arrived: Vec<Done> = Vec::new();
    for round in Round::all(team, radix) {
        let gate = plan.join(arrived.drain(..).filter(|_| round_by_round));
        for digit in round.others() {
            let partner = round.partner(digit);
            let data = lacking(partner, round.part(round.digit));
            plan.send(team.peer(partner), if round.width == 1 { own.slice(0, data.len) } else { data });
            arrived.push(plan.after([gate]).recv(team.peer(partner), lacking(team.me, round.part(digit))));
        }
        if round.width == 1 {
            plan.copy(blocks.get(team.me), own);
        }
    }
    if team.size == 1 {
        plan.copy(blocks.get(0), own);
    }
}

/// Reduces `blocks` so that each member ends with its own, halving the distance and the data, and tells where that is.
///
/// Partial results go to their places in `work`, which may be the input, or else to scratch; the last goes to `result`
/// if there is one. On a digit-reversed team, operands stay in rank order.
pub(crate) fn reduce_scatter(
    plan: &mut Builder,
    team: &Team,
    radix: u32,
    blocks: &Blocks,
    work: Option<Span>,
    result: Option<Span>,
) -> Span {
    let mut held = blocks.span;
    for round in Round::all(team, radix).into_iter().rev() {
        let part = |digit| blocks.within(held, round.whole().start, round.part(digit));
        for digit in round.others() {
            plan.send(team.peer(round.partner(digit)), part(digit));
        }
        let mut kept = part(round.digit);
        let dst = match (result, work) {
            (Some(result), _) if round.width == 1 => result,
            (_, Some(work)) => blocks.within(work, 0, round.part(round.digit)),
            _ if held == blocks.span => plan.scratch(kept.len),
            _ => kept,
        };
        for (digit, side) in outward(round.digit, radix) {
            plan.recv_reduce(team.peer(round.partner(digit)), dst, kept, side);
            kept = dst;
        }
        held = dst;
    }
    held
}
