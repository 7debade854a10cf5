//! A long reduction, divided among the members' cores.
//!
//! Each round takes a chunk of the vector, of which each member combines one piece. A member's post holds its operands for
//! the others' pieces and, in the place of its own, the result that it worked out `lag` rounds before. So members need not
//! keep in step, which matters most when they share cores.
//!
//! Cost: each member copies the vector in once and out once, and combines as many bytes as it has, whatever their number.

use super::{Combiner, Data, Incoming, Pattern, Rhythm, Seat, TEMPORARY_BYTES, piece_of, rounds_for};
use crate::memory::Region;
use crate::memory::Stores;
use crate::transport::shm::Board;

const LAG: u64 = 4;

// The temporary memory holds a stashed operand and `LAG` results, of at least three members' pieces.
const _: () = assert!((LAG as usize + 1) * (Board::POST_BYTES / 3) <= TEMPORARY_BYTES);

pub(super) struct Split {
    seat: Seat,
    data: Data,
    combiner: Combiner,
    piece: usize,
    chunks: u64,
    lag: u64,
    /// Whether the caller gets the result.
    collects: bool,
    /// Whether any other member does.
    shares: bool,
}

impl Split {
    pub(super) fn plan(seat: Seat, root: Option<usize>, data: Data, combiner: Combiner) -> (Pattern, Rhythm) {
        let element = combiner.element_bytes;
        let most = Board::POST_BYTES / seat.members;
        let most = most - most % if most >= 64 * element { 64 * element } else { element };
        let piece = data.bytes.div_ceil(seat.members).next_multiple_of(element).min(most);
        let chunks = rounds_for(data.bytes, piece * seat.members);
        let (lag, collects, shares) = (chunks.min(LAG), root.is_none_or(|root| root == seat.me), root != Some(seat.me));
        let rhythm = Rhythm {
            rounds: chunks + lag,
            width: piece * seat.members,
            last_width: piece * seat.members,
            posts: true,
            sources: 0..seat.members,
            lead: lag,
        };
        (Pattern::Split(Self { seat, data, combiner, piece, chunks, lag, collects, shares }), rhythm)
    }

    /// The offset and length of `member`'s piece of a chunk.
    fn locate(&self, chunk: u64, member: usize) -> (usize, usize) {
        piece_of(self.data.bytes, self.piece, chunk * self.seat.members as u64 + member as u64)
    }

    /// Where the caller keeps its piece of a chunk's result.
    fn result(&self, chunk: u64) -> Region {
        let (offset, len) = self.locate(chunk, self.seat.me);
        if self.collects {
            return self.data.output.slice(offset, len);
        }
        self.combiner.temporary.slice((1 + chunk % self.lag) as usize * self.piece, len)
    }

    fn others(&self) -> impl Iterator<Item = usize> {
        (0..self.seat.members).filter(|&member| member != self.seat.me)
    }

    pub(super) fn post(&self, round: u64, slot: &mut [u8], stores: Stores) {
        for member in self.others() {
            let (offset, len) = self.locate(round, member);
            self.data.input.read_with(offset, &mut slot[member * self.piece..][..len], stores);
        }
        if let Some(result) = round.checked_sub(self.lag).filter(|_| self.shares).map(|chunk| self.result(chunk)) {
            result.read_with(0, &mut slot[self.seat.me * self.piece..][..result.len()], stores);
        }
    }

    pub(super) fn take(&self, round: u64, incoming: &Incoming) {
        let me = self.seat.me;
        if round < self.chunks {
            let (offset, len) = self.locate(round, me);
            let own = self.combiner.own(&self.data.input.slice(offset, len), self.data.in_place && me >= 2);
            let operand =
                |member| if member == me { own } else { incoming.of(member)[me * self.piece..][..len].as_ptr() };
            self.combiner.fold(&self.result(round), (0..self.seat.members).map(operand));
        }
        if let Some(chunk) = round.checked_sub(self.lag).filter(|_| self.collects) {
            for member in self.others() {
                let (offset, len) = self.locate(chunk, member);
                self.data.output.write(offset, &incoming.of(member)[member * self.piece..][..len]);
            }
        }
    }
}
