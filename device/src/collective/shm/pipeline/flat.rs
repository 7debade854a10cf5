//! Every member that has data posts it, and every member that needs data reads it from the poster.
//!
//! Cost: one flag's latency, and two copies of which the first is shared by all readers.

use std::ops::Range;

use super::shape::{Merge, Shape};
use super::{
    Algorithm, Combiner, Data, FAST_PATH_POST, Incoming, LocalRank, RoundLayout, piece_bytes, piece_of, rounds_for,
};
use crate::collective::component::CallState;
use crate::collective::shm::team::ShmTeam;
use crate::memory::Stores;
use crate::transport::shm::Shm;

pub(super) struct Flat {
    local: LocalRank,
    shape: Shape,
    data: Data,
    combiner: Option<Combiner>,
    /// As in [`UnequalBlocks`](super::UnequalBlocks).
    places: Option<Box<[Range<usize>]>>,
    piece: usize,
}

impl Flat {
    pub(super) fn plan(
        local: LocalRank,
        shape: Shape,
        data: Data,
        combiner: Option<Combiner>,
        places: Option<Box<[Range<usize>]>>,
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
        (Algorithm::Flat(Self { local, shape, data, combiner, places, piece }), layout)
    }

    /// For the piece that `member` gets in `round`: its offset in an input, its offset in the block, and its length.
    fn locate(&self, member: usize, round: u64) -> (usize, usize, usize) {
        let (start, bytes) = match self.places {
            _ if self.shape.is_personalized => self.data.block_of(member),
            None => (0, self.data.bytes),
            Some(_) => (0, self.data.input.len()),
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

    /// Whether each part of a post may go in an exchange buffer of its own. A member then gets back as many as it gives.
    #[inline(always)]
    fn exchanges_parts(&self) -> bool {
        let parts = self.shape.parts(self.local);
        parts > 1 && self.shape.all_post && parts * self.data.bytes > FAST_PATH_POST
    }

    /// Posts in that way, if the caller has the buffers.
    #[inline(always)]
    pub(super) fn try_post_parts(&self, round: u64, team: &ShmTeam, shm: &mut Shm, state: &CallState) -> bool {
        self.exchanges_parts()
            && team.try_post_parts(shm, round, self.piece, state, |part, out, stores| {
                let (from, _, len) = self.locate(part + usize::from(part >= self.local.me), round);
                self.data.input.read_with(from, &mut out[..len], stores);
            })
    }

    /// Keeps the exchange buffers that the caller has read in `round`.
    #[inline(always)]
    pub(super) fn keep_parts(&self, round: u64, team: &ShmTeam, shm: &mut Shm) {
        for member in
            self.shape.sources.clone().filter(|&member| member != self.local.me).take_while(|_| self.exchanges_parts())
        {
            // SAFETY: the pipeline has waited for all sources, and reads each round once.
            unsafe { team.keep_part(shm, round, member, self.shape.part(member, self.local.me), self.piece) };
        }
    }

    pub(super) fn read(&self, round: u64, incoming: &Incoming) {
        let (Data { input, output, in_place, .. }, me) = (&self.data, self.local.me);
        let ((from, offset, len), sources) = (self.locate(me, round), self.shape.sources.clone());
        if let Some(places) = &self.places {
            return sources.filter(|&member| member != me).for_each(|member| {
                let (offset, len) = piece_of(places[member].len(), self.piece, round);
                output.write(places[member].start + offset, &incoming.of(member)[..len]);
            });
        }
        if len == 0 || sources.is_empty() {
            return;
        }
        let posted = |member| &incoming.part(member, self.shape.part(member, me), self.piece)[..len];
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
        let stride = if self.shape.merge == Merge::Concatenate { self.data.bytes } else { 0 };
        self.places.as_ref().map_or(member * stride, |places| places[member].start)
    }
}
