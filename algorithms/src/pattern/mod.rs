//! Peer arithmetic and communication patterns that several collectives share.

mod blocks;
pub(crate) mod butterfly;
pub(crate) mod circulant;
mod fold;
mod hypercube;
mod pieces;
pub(crate) mod ring;
mod scratch;
mod team;
mod tree;

pub(crate) use blocks::Blocks;
pub(crate) use fold::Fold;
pub use hypercube::{Hypercube, LinkStep};
pub(crate) use scratch::{Alternating, Slots};
pub(crate) use team::{Team, reverse_digits};
pub(crate) use tree::{Tree, knomial_subtree};

use crate::Side;

/// 1, `radix`, `radix`², ... below `limit`.
pub(crate) fn powers(radix: u32, limit: u32) -> impl Iterator<Item = u32> {
    std::iter::successors(Some(1u32), move |power| power.checked_mul(radix)).take_while(move |&power| power < limit)
}

/// The places in `0..count` other than `mine`, in an order in which each adjoins those before it, and on which side.
fn outward(mine: u32, count: u32) -> impl Iterator<Item = (u32, Side)> {
    (0..mine).rev().map(|place| (place, Side::Left)).chain((mine + 1..count).map(|place| (place, Side::Right)))
}
