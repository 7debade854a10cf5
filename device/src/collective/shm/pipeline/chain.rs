//! A long scan: each member adds its operand to its predecessor's prefix, piece by piece, so that all cores work at
//! once.
//!
//! Cost: two passes over the vector on each member, and one piece's delay for each member before it.

use super::{Algorithm, Combiner, Data, Incoming, LocalRank, RoundLayout, piece_bytes, piece_of, rounds_for};
use crate::memory::Region;

pub(super) struct Chain {
    before: Option<usize>,
    inclusive: bool,
    data: Data,
    combiner: Combiner,
    piece: usize,
}

impl Chain {
    pub(super) fn plan(local: LocalRank, inclusive: bool, data: Data, combiner: Combiner) -> (Algorithm, RoundLayout) {
        let piece = piece_bytes(data.bytes, 1, combiner.element_bytes, local.uses_small_chunks);
        let before = local.me.checked_sub(1);
        let (rounds, posts) = (rounds_for(data.bytes, piece), local.me + 1 < local.members);
        let layout = RoundLayout {
            rounds,
            width: piece,
            last_width: piece,
            posts,
            sources: before.unwrap_or(0)..local.me,
            lead: 0,
        };
        (Algorithm::Chain(Self { before, inclusive, data, combiner, piece }), layout)
    }

    /// Stores the prefix of `round`'s piece up to the caller, with its own operand if `inclusive`.
    fn prefix(&self, round: u64, incoming: &Incoming, inclusive: bool, into: &Region) {
        let (offset, len) = piece_of(self.data.bytes, self.piece, round);
        let before = self.before.map(|member| incoming.of(member)[..len].as_ptr());
        let own = inclusive.then(|| self.data.input.at(offset, len).cast_const());
        self.combiner.fold(into, before.into_iter().chain(own));
    }

    pub(super) fn post(&self, round: u64, slot: &mut [u8], incoming: &Incoming) {
        let slot = &mut slot[..piece_of(self.data.bytes, self.piece, round).1];
        // SAFETY: the region is used only while the slot is borrowed.
        self.prefix(round, incoming, true, &unsafe { Region::bytes(slot.as_mut_ptr(), slot.len()) });
    }

    pub(super) fn read(&self, round: u64, incoming: &Incoming) {
        if self.inclusive || self.before.is_some() {
            let (offset, len) = piece_of(self.data.bytes, self.piece, round);
            self.prefix(round, incoming, self.inclusive, &self.data.output.slice(offset, len));
        }
    }
}
