//! Every member that has data posts it, and every member that needs data reads it from the poster.
//!
//! Cost: one flag's latency, and two copies of which the first is shared by all readers.

use std::ops::Range;

use super::{Combiner, Data, Incoming, Pattern, Rhythm, Seat, piece_bytes, piece_of, rounds_for};

/// An input with a block for each member.
pub(in super::super) enum Blocks {
    Equal,
    /// Where each begins, and then the end.
    At(Box<[usize]>),
}

/// What a reader does with the blocks of its sources.
pub(super) enum Merge {
    /// The one block is the output.
    Place,
    /// They go side by side.
    Spread,
    Fold(Combiner),
}

pub(super) struct Flat {
    seat: Seat,
    data: Data,
    piece: usize,
    blocks: Option<Blocks>,
    merge: Merge,
}

impl Flat {
    #[inline(always)]
    pub(super) fn plan(
        seat: Seat,
        data: Data,
        blocks: Option<Blocks>,
        merge: Merge,
        posts: bool,
        sources: Range<usize>,
    ) -> (Pattern, Rhythm) {
        let parts = if blocks.is_some() { seat.members } else { 1 };
        let piece =
            piece_bytes(data.bytes, parts, if let Merge::Fold(combiner) = &merge { combiner.element_bytes } else { 1 });
        let rounds = rounds_for(data.bytes, piece);
        (
            Pattern::Flat(Self { seat, data, piece, blocks, merge }),
            Rhythm { rounds, width: piece * parts, posts, sources, lead: rounds },
        )
    }

    /// Where the piece that `member` gets in `round` lies in an input, where in its block, and its length.
    #[inline(always)]
    fn locate(&self, member: usize, round: u64) -> (usize, usize, usize) {
        let (start, bytes) = match &self.blocks {
            None => (0, self.data.bytes),
            Some(Blocks::Equal) => (member * self.data.bytes, self.data.bytes),
            Some(Blocks::At(starts)) => (starts[member], starts[member + 1] - starts[member]),
        };
        let (offset, len) = piece_of(bytes, self.piece, round);
        (start + offset, offset, len)
    }

    #[inline(always)]
    pub(super) fn post(&self, round: u64, slot: &mut [u8]) {
        let mut fill = |member, at: usize| {
            let (from, _, len) = self.locate(member, round);
            self.data.input.read(from, &mut slot[at..at + len]);
        };
        match self.blocks {
            None => fill(self.seat.me, 0),
            Some(_) => (0..self.seat.members).filter(|&to| to != self.seat.me).for_each(|to| fill(to, to * self.piece)),
        }
    }

    #[inline(always)]
    pub(super) fn take(&self, round: u64, incoming: &Incoming) {
        let (Data { input, output, bytes, in_place }, me) = (&self.data, self.seat.me);
        let (from, offset, len) = self.locate(me, round);
        if len == 0 || incoming.sources.is_empty() {
            return;
        }
        let at = if self.blocks.is_some() { me * self.piece } else { 0 };
        let posted = |member| &incoming.of(member)[at..at + len];
        let stride = match &self.merge {
            Merge::Place => 0,
            Merge::Spread => *bytes,
            Merge::Fold(combiner) => {
                // In place, the result overwrites the caller's operand before its turn, or overlaps it in part.
                let stash = *in_place && (me >= 2 || self.blocks.is_some());
                let own = incoming.sources.contains(&me).then(|| combiner.own(&input.slice(from, len), stash));
                let operand = |member| own.filter(|_| member == me).unwrap_or_else(|| posted(member).as_ptr());
                return combiner.fold(&output.slice(offset, len), incoming.sources.clone().map(operand));
            }
        };
        for member in incoming.sources.clone() {
            if member != me {
                output.write(member * stride + offset, posted(member));
            } else if !in_place {
                output.slice(member * stride + offset, len).copy_from(&input.slice(from, len));
            }
        }
    }
}
