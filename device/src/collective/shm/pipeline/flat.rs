//! Every member that has data posts it, and every member that needs data reads it from the poster.
//!
//! Cost: one flag's latency, and two copies of which the first is shared by all readers.

use super::shape::{Merge, Shape};
use super::{Algorithm, Combiner, Data, Incoming, LocalRank, RoundLayout, piece_bytes, piece_of, rounds_for};
use crate::memory::Stores;

pub(super) struct Flat {
    local: LocalRank,
    shape: Shape,
    data: Data,
    combiner: Option<Combiner>,
    piece: usize,
}

impl Flat {
    pub(super) fn plan(
        local: LocalRank,
        shape: Shape,
        data: Data,
        combiner: Option<Combiner>,
    ) -> (Algorithm, RoundLayout) {
        let parts = shape.parts(local);
        let element_bytes = combiner.as_ref().map_or(1, |combiner| combiner.element_bytes);
        // Small chunks let an idle reader overlap with its writer. Where all members post, none is idle.
        let piece = piece_bytes(data.bytes, parts, element_bytes, local.uses_small_chunks && !shape.all_post);
        let rounds = rounds_for(data.bytes, piece);
        let last_width = piece * (parts - 1) + piece_of(data.bytes, piece, rounds - 1).1;
        let layout = RoundLayout {
            rounds,
            width: piece * parts,
            last_width,
            posts: shape.posts,
            sources: shape.sources.clone(),
            lead: rounds,
        };
        (Algorithm::Flat(Self { local, shape, data, combiner, piece }), layout)
    }

    /// For the piece that `member` gets in `round`: its offset in an input, its offset in the block, and its length.
    fn locate(&self, member: usize, round: u64) -> (usize, usize, usize) {
        let (start, bytes) = match &self.data.starts {
            Some(starts) => (starts[member], starts[member + 1] - starts[member]),
            None => (if self.shape.is_personalized { member * self.data.bytes } else { 0 }, self.data.bytes),
        };
        let (offset, len) = piece_of(bytes, self.piece, round);
        (start + offset, offset, len)
    }

    pub(super) fn post(&self, round: u64, slot: &mut [u8], stores: Stores) {
        let me = self.local.me;
        let mut fill = |member| {
            let ((from, _, len), at) = (self.locate(member, round), self.shape.part(me, member) * self.piece);
            self.data.input.read_with(from, &mut slot[at..at + len], stores);
        };
        if self.shape.is_personalized {
            (0..self.local.members).filter(|&to| to != me).for_each(fill);
        } else {
            fill(me);
        }
    }

    pub(super) fn read(&self, round: u64, incoming: &Incoming) {
        let (Data { input, output, in_place, .. }, me) = (&self.data, self.local.me);
        let ((from, offset, len), sources) = (self.locate(me, round), self.shape.sources.clone());
        if len == 0 || sources.is_empty() {
            return;
        }
        let posted = |member| &incoming.of(member)[self.shape.part(member, me) * self.piece..][..len];
        if let Some(combiner) = &self.combiner {
            let needs_copy = *in_place && self.shape.overwrites_operand(self.local);
            let own = sources.contains(&me).then(|| combiner.own(&input.slice(from, len), needs_copy));
            let operand = |member| own.filter(|_| member == me).unwrap_or_else(|| posted(member).as_ptr());
            return combiner.fold(&output.slice(offset, len), sources.map(operand));
        }
        for member in sources.filter(|&member| member != me) {
            output.write(self.output_offset(member) + offset, posted(member));
        }
    }

    /// Copies a piece of the caller's own block, if that goes to its output as it is.
    pub(super) fn copy_own(&self, round: u64) -> bool {
        let (Data { input, output, in_place, .. }, me) = (&self.data, self.local.me);
        let copies = self.combiner.is_none() && !in_place && self.shape.sources.contains(&me);
        if copies {
            let (from, offset, len) = self.locate(me, round);
            output.slice(self.output_offset(me) + offset, len).copy_from(&input.slice(from, len));
        }
        copies
    }

    /// Where a member's block goes in the output.
    fn output_offset(&self, member: usize) -> usize {
        if self.shape.merge == Merge::Concatenate { member * self.data.bytes } else { 0 }
    }
}
