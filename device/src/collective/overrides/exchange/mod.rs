//! Collectives among the members of a [`Board`], as rounds of posts and reads with no matching.
//!
//! A long vector is cut into pieces, one a round, so that one core fills a slot while others empty the last. Operands are
//! combined in rank order straight out of the slots, so all ranks get the same bits.

mod chain;
mod flat;
mod shape;
mod short;
mod split;

use crate::peer::PeerId;
use std::ops::Range;

use rankwise_datatype::Kernel;
pub(super) use shape::{Merge, Shape};
pub(super) use short::{Attempt, Short};

use self::chain::Chain;
use self::flat::Flat;
use self::split::Split;
use crate::memory::Region;
use crate::memory::copy;
use crate::transport::shm::{Board, Posts, Shm, Standing};

/// The size of the private memory that an exchange may use.
pub(super) const TEMPORARY_BYTES: usize = 2 * Board::POST_BYTES;
/// The most members whose pieces all fit in one post.
pub(super) const MOST_MEMBERS: usize = Board::POST_BYTES / 64;

/// Cutting a vector into shorter posts would spend more time on flags than pipelining saves.
const SHORTEST_POST: usize = 8 << 10;
/// The rounds by which the copy of a member's own block may lag, and still find its input in the cache.
const KEEP_LAG: u64 = 4;
/// Up to this many bytes from all members together, each member combines all operands itself.
const SHORT_REDUCTION: usize = 16 << 10;

/// The caller's place on its board.
#[derive(Clone, Copy)]
pub(super) struct Seat {
    pub(super) me: usize,
    pub(super) members: usize,
    /// As [`Shm::cuts_finely`].
    pub(super) cuts_finely: bool,
}

/// The buffers of one exchange.
pub(super) struct Data {
    pub(super) input: Region,
    pub(super) output: Region,
    /// The length of one member's block; where they differ, of the longest.
    pub(super) bytes: usize,
    /// Where they differ, where each begins in the input, and then the end.
    pub(super) starts: Option<Box<[usize]>>,
    /// Whether the input lies in the output buffer.
    pub(super) in_place: bool,
}

/// The operation of a reduction.
#[derive(Clone)]
pub(super) struct Combiner {
    pub(super) kernel: Kernel,
    pub(super) element_bytes: usize,
    /// [`TEMPORARY_BYTES`] of private memory.
    pub(super) temporary: Region,
}

/// Stores the combination of `operands`, in their order, at `dst`.
///
/// # Safety
/// All are valid for `len` bytes. The first or second operand may be exactly `dst`; otherwise they are apart from it.
#[inline(always)]
unsafe fn fold(kernel: Kernel, dst: *mut u8, len: usize, mut operands: impl Iterator<Item = *const u8>) {
    let Some(first) = operands.next() else { return };
    // SAFETY: the caller's promise.
    unsafe {
        match operands.next() {
            None => copy(first, dst, len),
            Some(second) => kernel.apply(dst, first, second, len),
        }
        operands.for_each(|next| kernel.apply(dst, dst, next, len));
    }
}

impl Combiner {
    fn fold(&self, into: &Region, operands: impl Iterator<Item = *const u8>) {
        // SAFETY: every operand is as long as `into`, in a slot or in the caller's input, and the patterns stash an input
        // that the result would clobber.
        unsafe { fold(self.kernel, into.at(0, into.len()), into.len(), operands) }
    }

    /// The address of the caller's own operand, moved out of the result's way if `stash` says so.
    #[inline(always)]
    fn own(&self, operand: &Region, stash: bool) -> *const u8 {
        if stash {
            self.temporary.copy_from(operand);
        }
        if stash { &self.temporary } else { operand }.at(0, operand.len())
    }
}

/// The bytes of a block that one round carries, where a post holds a piece of `parts` blocks.
#[inline(always)]
fn piece_bytes(bytes: usize, parts: usize, element_bytes: usize, is_fine: bool) -> usize {
    let shortest = if is_fine { SHORTEST_POST } else { Board::POST_BYTES };
    if bytes.saturating_mul(parts) <= shortest {
        return bytes;
    }
    let piece = (bytes / 4).clamp(shortest / parts, Board::POST_BYTES / parts).max(element_bytes);
    let lines = 64 * element_bytes;
    piece - piece % if piece >= lines { lines } else { element_bytes }
}

#[inline(always)]
fn rounds_for(bytes: usize, piece: usize) -> u64 {
    if bytes <= piece { 1 } else { bytes.div_ceil(piece) as u64 }
}

/// The offset and length of piece `index` of `bytes`, which past the end is empty.
#[inline(always)]
fn piece_of(bytes: usize, piece: usize, index: u64) -> (usize, usize) {
    let offset = (index as usize * piece).min(bytes);
    (offset, piece.min(bytes - offset))
}

/// The posts that a member has waited for in one round.
struct Incoming<'a> {
    posts: Posts<'a>,
    sources: Range<usize>,
    me: usize,
}

impl<'a> Incoming<'a> {
    #[inline(always)]
    fn of(&self, member: usize) -> &'a [u8] {
        assert!(self.sources.contains(&member) && member != self.me, "a pattern reads only from its sources");
        // SAFETY: the member is among those that were waited for.
        unsafe { self.posts.of(member) }
    }
}

/// When a member posts and reads. The rounds and their widths are the same on all members.
struct Rhythm {
    rounds: u64,
    /// The length of a post.
    width: usize,
    /// That of the last round's.
    last_width: usize,
    posts: bool,
    /// Whose posts it reads in each round, itself apart.
    sources: Range<usize>,
    /// How many rounds its posts may run ahead of its reads. With 0, a post is made from the round's sources.
    lead: u64,
}

impl Rhythm {
    #[inline(always)]
    fn width_in(&self, round: u64) -> usize {
        if round + 1 == self.rounds { self.last_width } else { self.width }
    }
}

enum Pattern {
    Flat(Flat),
    Split(Split),
    Chain(Chain),
}

/// One member's part in a collective on its board.
pub(super) struct Exchange {
    pattern: Pattern,
    rhythm: Rhythm,
    me: usize,
    posted: u64,
    taken: u64,
    /// The sources before this one have posted in round `taken`.
    heard: usize,
    /// The rounds whose pieces of the caller's own block have been copied to its output.
    kept: u64,
}

impl Exchange {
    #[inline(always)]
    fn new(seat: Seat, (pattern, rhythm): (Pattern, Rhythm)) -> Self {
        Self { heard: rhythm.sources.start, pattern, rhythm, me: seat.me, posted: 0, taken: 0, kept: 0 }
    }

    /// The name of those that go straight from poster to reader.
    pub(super) const FLAT: &str = "shm_flat";

    /// A shape that folds needs a `combiner`.
    pub(super) fn flat(seat: Seat, shape: Shape, data: Data, combiner: Option<Combiner>) -> Self {
        Self::new(seat, Flat::plan(seat, shape, data, combiner))
    }

    /// To `root`, or to all.
    pub(super) fn reduce(seat: Seat, root: Option<usize>, data: Data, combiner: Combiner) -> Self {
        if is_long(seat, data.bytes) {
            return Self::new(seat, Split::plan(seat, root, data, combiner));
        }
        Self::flat(seat, Shape::toward(seat, root, Merge::Fold), data, Some(combiner))
    }

    pub(super) fn scan(seat: Seat, inclusive: bool, data: Data, combiner: Combiner) -> Self {
        if is_long(seat, data.bytes) {
            return Self::new(seat, Chain::plan(seat, inclusive, data, combiner));
        }
        Self::flat(seat, Shape::scan(seat, inclusive), data, Some(combiner))
    }

    /// Goes on from where a [`Short`] attempt at the same call stopped.
    pub(super) fn after(self, attempt: Attempt) -> Self {
        Self { posted: (attempt == Attempt::Posted).into(), ..self }
    }

    /// The name that the statistics give it.
    pub(super) fn name(&self) -> &'static str {
        match self.pattern {
            Pattern::Flat(_) => Self::FLAT,
            Pattern::Split(_) => "shm_split",
            Pattern::Chain(_) => "shm_chain",
        }
    }

    #[inline(always)]
    fn has_heard_all(&mut self, board: &mut Board, shm: &Shm, standing: &mut Standing) -> bool {
        while self.heard < self.rhythm.sources.end {
            if self.heard != self.me && board.awaits(shm, self.taken, self.heard, standing) {
                return false;
            }
            self.heard += 1;
        }
        true
    }

    #[inline(always)]
    fn incoming<'a>(&self, board: &'a Board) -> Incoming<'a> {
        Incoming {
            posts: board.posts(self.taken, self.rhythm.width_in(self.taken)),
            sources: self.rhythm.sources.start..self.heard,
            me: self.me,
        }
    }

    #[inline(always)]
    fn try_post(&mut self, board: &mut Board, shm: &mut Shm, standing: &mut Standing) -> bool {
        let (Rhythm { rounds, posts, lead, .. }, round) = (&self.rhythm, self.posted);
        let (width, relays) = (self.rhythm.width_in(round), *lead == 0);
        if round == *rounds || round >= self.taken + lead.max(&1) {
            return false;
        }
        if *posts {
            if relays && !self.has_heard_all(board, shm, standing) || !board.is_clear(shm, round) {
                return false;
            }
            board.post(shm, round, width, standing, |slot, stores| match &self.pattern {
                Pattern::Flat(flat) => flat.post(round, slot, stores),
                Pattern::Split(split) => split.post(round, slot, stores),
                Pattern::Chain(chain) => chain.post(round, slot, &self.incoming(board)),
            });
        }
        self.posted += 1;
        true
    }

    #[inline(always)]
    fn try_take(&mut self, board: &mut Board, shm: &mut Shm, standing: &mut Standing) -> bool {
        if self.taken == self.posted || !self.has_heard_all(board, shm, standing) {
            return false;
        }
        let incoming = self.incoming(board);
        match &self.pattern {
            Pattern::Flat(flat) => flat.take(self.taken, &incoming),
            Pattern::Split(split) => split.take(self.taken, &incoming),
            Pattern::Chain(chain) => chain.take(self.taken, &incoming),
        }
        board.finish(shm, self.taken, self.rhythm.width_in(self.taken));
        (self.taken, self.heard) = (self.taken + 1, self.rhythm.sources.start);
        true
    }

    /// Copies a piece of the caller's own block, which holds up nobody and so can fill a wait.
    #[inline(always)]
    fn try_keep(&mut self) -> bool {
        let Pattern::Flat(flat) = &self.pattern else { return false };
        let keeps = self.kept < self.rhythm.rounds && flat.keep(self.kept);
        self.kept += u64::from(keeps);
        keeps
    }

    /// Goes as far as the other members allow. Returns whether it moved, and whether it is over.
    #[inline(always)]
    pub(super) fn advance(&mut self, board: &mut Board, shm: &mut Shm, standing: &mut Standing) -> (bool, bool) {
        let mut moved = false;
        while self.taken < self.rhythm.rounds {
            let went = self.try_post(board, shm, standing) | self.try_take(board, shm, standing);
            moved |= went;
            let kept = (!went || self.taken > self.kept + KEEP_LAG) && self.try_keep();
            if !(went || kept) {
                break;
            }
        }
        let done = self.taken == self.rhythm.rounds;
        if done {
            board.conclude(self.rhythm.rounds);
        }
        if moved {
            board.announce(shm);
        }
        while done && self.try_keep() {}
        (moved, done)
    }

    /// The processes whose posts it lacks, or else those that have yet to clear the slot of its own.
    pub(super) fn awaited(&self, board: &Board) -> Vec<PeerId> {
        let silent = board.silent(self.taken, self.rhythm.sources.clone());
        if silent.is_empty() { board.laggards(self.posted) } else { silent }
    }
}

/// Whether a reduction is worth dividing. Between two members there is nothing to divide.
#[inline(always)]
fn is_long(seat: Seat, bytes: usize) -> bool {
    seat.members > 2 && bytes.saturating_mul(seat.members) > SHORT_REDUCTION
}
