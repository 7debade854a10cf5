//! A long reduction, divided among the members' cores.
//!
//! Each round takes a chunk of the vector, of which each member combines one piece. A member's post holds its operands
//! for the others' pieces and, in the place of its own, the result that it worked out `lag` rounds before. So members
//! need not keep in step, which matters most when they share cores.
//!
//! Cost: each member copies the vector in once and out once, and combines as many bytes as it has, whatever their
//! number.

use super::{Algorithm, Combiner, Data, Incoming, LocalRank, RoundLayout, TEMPORARY_BYTES, piece_of, rounds_for};
use crate::collective::shm::team::ShmTeam;
use crate::memory::{Region, Stores};

const LAG: u64 = 4;

// The temporary memory holds a copy of an operand and `LAG` results, of at least three members' pieces.
const _: () = assert!((LAG as usize + 1) * (ShmTeam::POST_BYTES / 3) <= TEMPORARY_BYTES);

pub(super) struct Split {
    local: LocalRank,
    data: Data,
    combiner: Combiner,
    piece: usize,
    chunks: u64,
    lag: u64,
    /// Whether the caller gets the result.
    needs_result: bool,
    /// Whether any other member needs the result.
    posts_result: bool,
}

impl Split {
    pub(super) fn plan(
        local: LocalRank,
        root: Option<usize>,
        data: Data,
        combiner: Combiner,
    ) -> (Algorithm, RoundLayout) {
        let element = combiner.element_bytes;
        let most = ShmTeam::POST_BYTES / local.members;
        let most = most - most % if most >= 64 * element { 64 * element } else { element };
        let piece = data.bytes.div_ceil(local.members).next_multiple_of(element).min(most);
        let chunks = rounds_for(data.bytes, piece * local.members);
        let (lag, needs_result, posts_result) =
            (chunks.min(LAG), root.is_none_or(|root| root == local.me), root != Some(local.me));
        let layout = RoundLayout {
            rounds: chunks + lag,
            width: piece * local.members,
            last_width: piece * local.members,
            posts: true,
            sources: 0..local.members,
            lead: lag,
        };
        (Algorithm::Split(Self { local, data, combiner, piece, chunks, lag, needs_result, posts_result }), layout)
    }

    /// The offset and length of `member`'s piece of a chunk.
    fn locate(&self, chunk: u64, member: usize) -> (usize, usize) {
        piece_of(self.data.bytes, self.piece, chunk * self.local.members as u64 + member as u64)
    }

    /// Where the caller keeps its piece of a chunk's result.
    fn result(&self, chunk: u64) -> Region {
        let (offset, len) = self.locate(chunk, self.local.me);
        if self.needs_result {
            return self.data.output.slice(offset, len);
        }
        self.combiner.temporary.slice((1 + chunk % self.lag) as usize * self.piece, len)
    }

    fn others(&self) -> impl Iterator<Item = usize> {
        (0..self.local.members).filter(|&member| member != self.local.me)
    }

    pub(super) fn post(&self, round: u64, slot: &mut [u8], stores: Stores) {
        for member in self.others() {
            let (offset, len) = self.locate(round, member);
            self.data.input.read_with(offset, &mut slot[member * self.piece..][..len], stores);
        }
        if let Some(result) = round.checked_sub(self.lag).filter(|_| self.posts_result).map(|chunk| self.result(chunk))
        {
            result.read_with(0, &mut slot[self.local.me * self.piece..][..result.len()], stores);
        }
    }

    pub(super) fn read(&self, round: u64, incoming: &Incoming) {
        let me = self.local.me;
        if round < self.chunks {
            let (offset, len) = self.locate(round, me);
            let own = self.combiner.own(&self.data.input.slice(offset, len), self.data.in_place && me >= 2);
            let operand =
                |member| if member == me { own } else { incoming.of(member)[me * self.piece..][..len].as_ptr() };
            self.combiner.fold(&self.result(round), (0..self.local.members).map(operand));
        }
        if let Some(chunk) = round.checked_sub(self.lag).filter(|_| self.needs_result) {
            for member in self.others() {
                let (offset, len) = self.locate(chunk, member);
                self.data.output.write(offset, &incoming.of(member)[member * self.piece..][..len]);
            }
        }
    }
}
