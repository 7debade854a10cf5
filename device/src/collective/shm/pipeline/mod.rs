//! Collectives among the members of a [`ShmTeam`], as rounds of posts and reads with no matching.
//!
//! A long vector is cut into pieces, one for each round, so that one core fills a slot while others read the previous
//! one. Operands are combined in rank order straight out of the slots, so all ranks get the same bits.

mod chain;
mod fast_path;
mod flat;
mod model;
mod shape;
mod split;
mod tree;

use std::ops::Range;

use rankwise_datatype::Kernel;

use self::chain::Chain;
pub(super) use self::fast_path::FastPath;
use self::flat::Flat;
use self::model::is_long;
pub(super) use self::model::prefers_tree;
pub(crate) use self::model::uses_trees;
pub(in crate::collective) use self::model::{is_short_for_user, name_for};
pub(in crate::collective) use self::shape::{Merge, Shape};
use self::split::Split;
pub(super) use self::tree::{Output, Tree, groups};
use super::team::{Posts, ShmTeam};
use crate::collective::component::{CallState, Progress};
use crate::memory::{Region, copy};
use crate::peer::PeerId;
use crate::transport::shm::Shm;

/// The size of the private memory that a pipeline may use.
pub(super) const TEMPORARY_BYTES: usize = 8 * ShmTeam::POST_BYTES;
/// The most members whose pieces all fit in one post.
pub(super) const MAX_MEMBERS: usize = ShmTeam::POST_BYTES / 64;

/// The longest post of the fast path.
const FAST_PATH_POST: usize = 8 << 10;
/// Cutting a vector into shorter posts would spend more time on flags than pipelining saves.
const SHORTEST_POST: usize = 16 << 10;
/// The most rounds in one pass of progress, so that starting a long call takes no longer than filling a ring.
const ROUNDS_A_PASS: usize = 16;
/// The rounds by which the copy of a member's own block may lag, and still find its input in the cache.
const OWN_COPY_LAG: u64 = 4;

/// The caller's rank in its shared-memory team, and what all members know of the team.
#[derive(Clone, Copy)]
pub(in crate::collective) struct LocalRank {
    pub(super) me: usize,
    pub(super) members: usize,
    /// Whether each member has a core, so that a reader can copy one piece while its writer copies the next.
    pub(super) uses_small_chunks: bool,
}

/// The buffers of one pipeline.
pub(in crate::collective) struct Data {
    pub(in crate::collective) input: Region,
    pub(in crate::collective) output: Region,
    /// The length of one member's block, or of the longest if they differ.
    pub(in crate::collective) bytes: usize,
    /// If the blocks differ in length: the offset of each in the input, and then the end of the last.
    pub(in crate::collective) starts: Option<Box<[usize]>>,
    /// Whether the input lies in the output buffer.
    pub(in crate::collective) in_place: bool,
}

impl Data {
    /// With blocks as long as the input.
    pub(in crate::collective) fn new(input: Region, output: Region, in_place: bool) -> Self {
        Self { bytes: input.len(), input, output, starts: None, in_place }
    }

    /// With an input that has blocks of these lengths.
    pub(in crate::collective) fn with_shares(self, shares: impl Iterator<Item = usize> + Clone) -> Self {
        let starts = shares.clone().chain([0]).scan(0, |start, share| Some(std::mem::replace(start, *start + share)));
        Self { bytes: shares.max().unwrap_or(0), starts: Some(starts.collect()), ..self }
    }

    /// The offset and the length of the block for `member`, in an input that has one for each.
    pub(super) fn block_of(&self, member: usize) -> (usize, usize) {
        self.starts
            .as_ref()
            .map_or((member * self.bytes, self.bytes), |starts| (starts[member], starts[member + 1] - starts[member]))
    }
}

/// The blocks of an allgatherv. The input is the caller's own, and `bytes` is the length of the longest.
pub(in crate::collective) struct UnequalBlocks {
    pub(in crate::collective) data: Data,
    /// The part of the output that each member's block fills.
    pub(in crate::collective) places: Box<[Range<usize>]>,
}

/// The operation of a reduction.
#[derive(Clone)]
pub(in crate::collective) struct Combiner {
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
    // SAFETY: every pointer is valid for `len` bytes. Only the first two operands may be `dst`, and both are consumed
    // by the operation that first writes it.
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
        // SAFETY: every operand is as long as `into`, and lies in a slot or in the caller's input. The algorithms first
        // copy an input that the result would overwrite to the temporary buffer.
        unsafe { fold(self.kernel, into.at(0, into.len()), into.len(), operands) }
    }

    /// The address of the caller's own operand. With `needs_copy`, that of a copy which the result cannot overwrite.
    #[inline(always)]
    fn own(&self, operand: &Region, needs_copy: bool) -> *const u8 {
        if needs_copy {
            self.temporary.copy_from(operand);
        }
        if needs_copy { &self.temporary } else { operand }.at(0, operand.len())
    }
}

/// The bytes of a block that one round carries, where a post holds a piece of `parts` blocks.
#[inline(always)]
fn piece_bytes(bytes: usize, parts: usize, element_bytes: usize, uses_small_chunks: bool) -> usize {
    let shortest = if uses_small_chunks { SHORTEST_POST } else { ShmTeam::POST_BYTES };
    if bytes.saturating_mul(parts) <= shortest {
        return bytes;
    }
    let piece = (bytes / 4).clamp(shortest / parts, ShmTeam::POST_BYTES / parts).max(element_bytes);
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
        assert!(self.sources.contains(&member) && member != self.me, "an algorithm reads only from its sources");
        // SAFETY: `sources` holds only members whose posts in this round have been seen and accepted.
        unsafe { self.posts.of(member) }
    }

    /// The post of `member` from one of its parts on, which are `piece` bytes apart.
    #[inline(always)]
    fn part(&self, member: usize, part: usize, piece: usize) -> &'a [u8] {
        assert!(self.sources.contains(&member) && member != self.me, "an algorithm reads only from its sources");
        // SAFETY: as for `of`, and the part is the caller's.
        unsafe { self.posts.part(member, part, piece) }
    }
}

/// When a member posts and reads. The rounds and their widths are the same on all members.
struct RoundLayout {
    rounds: u64,
    /// The length of a post.
    width: usize,
    /// The length of the last round's post.
    last_width: usize,
    posts: bool,
    /// The members whose posts it reads in each round. It skips itself.
    sources: Range<usize>,
    /// How many rounds its posts may run ahead of its reads. With 0, a post is made from the round's sources.
    lead: u64,
}

impl RoundLayout {
    #[inline(always)]
    fn width_in(&self, round: u64) -> usize {
        if round + 1 == self.rounds { self.last_width } else { self.width }
    }
}

enum Algorithm {
    Flat(Flat),
    Split(Split),
    Chain(Chain),
}

/// One member's part in a collective on its shared-memory team.
pub(in crate::collective) struct Pipeline {
    algorithm: Algorithm,
    layout: RoundLayout,
    me: usize,
    posted: u64,
    finished: u64,
    /// The sources before this one have posted in round `finished`.
    next_source: usize,
    /// The rounds whose pieces of the caller's own block have been copied to its output.
    own_copied: u64,
}

impl Pipeline {
    #[inline(always)]
    fn new(local: LocalRank, (algorithm, layout): (Algorithm, RoundLayout)) -> Self {
        Self {
            next_source: layout.sources.start,
            algorithm,
            layout,
            me: local.me,
            posted: 0,
            finished: 0,
            own_copied: 0,
        }
    }

    /// The name of the flat algorithm in the statistics.
    pub(super) const FLAT: &str = "shm_flat";

    /// A shape that reduces needs a `combiner`.
    pub(in crate::collective) fn flat(local: LocalRank, shape: Shape, data: Data, combiner: Option<Combiner>) -> Self {
        Self::new(local, Flat::plan(local, shape, data, combiner, None))
    }

    pub(super) fn allgatherv(local: LocalRank, UnequalBlocks { data, places }: UnequalBlocks) -> Self {
        Self::new(local, Flat::plan(local, Shape::fan_in(local, None, Merge::Concatenate), data, None, Some(places)))
    }

    /// A reduction to `root`, or to all members.
    pub(in crate::collective) fn reduce(local: LocalRank, root: Option<usize>, data: Data, combiner: Combiner) -> Self {
        if is_long(local.members, data.bytes) {
            return Self::new(local, Split::plan(local, root, data, combiner));
        }
        Self::flat(local, Shape::fan_in(local, root, Merge::Reduce), data, Some(combiner))
    }

    pub(in crate::collective) fn scan(local: LocalRank, inclusive: bool, data: Data, combiner: Combiner) -> Self {
        if is_long(local.members, data.bytes) {
            return Self::new(local, Chain::plan(local, inclusive, data, combiner));
        }
        Self::flat(local, Shape::scan(local, inclusive), data, Some(combiner))
    }

    /// Continues a call whose only round the [`FastPath`] may have posted.
    pub(super) fn after_fast_path(self, has_posted: bool) -> Self {
        Self { posted: has_posted.into(), ..self }
    }

    #[inline(always)]
    fn have_sources_posted(&mut self, team: &mut ShmTeam, shm: &Shm, state: &mut CallState) -> bool {
        while self.next_source < self.layout.sources.end {
            if self.next_source != self.me && team.is_waiting_for(shm, self.finished, self.next_source, state) {
                return false;
            }
            self.next_source += 1;
        }
        true
    }

    #[inline(always)]
    fn incoming<'a>(&self, team: &'a ShmTeam) -> Incoming<'a> {
        Incoming {
            posts: team.posts(self.finished, self.layout.width_in(self.finished)),
            sources: self.layout.sources.start..self.next_source,
            me: self.me,
        }
    }

    #[inline(always)]
    fn try_post(&mut self, team: &mut ShmTeam, shm: &mut Shm, state: &mut CallState) -> bool {
        let (RoundLayout { rounds, posts, lead, .. }, round) = (&self.layout, self.posted);
        let (width, needs_sources) = (self.layout.width_in(round), *lead == 0);
        if round == *rounds || round >= self.finished + lead.max(&1) {
            return false;
        }
        if *posts {
            if needs_sources && !self.have_sources_posted(team, shm, state) || !team.is_slot_free(shm, round) {
                return false;
            }
            if !matches!(&self.algorithm, Algorithm::Flat(flat) if flat.try_post_parts(round, team, shm, state)) {
                team.post(shm, round, width, state, |slot, stores| match &self.algorithm {
                    Algorithm::Flat(flat) => flat.post(round, slot, stores),
                    Algorithm::Split(split) => split.post(round, slot, stores),
                    Algorithm::Chain(chain) => chain.post(round, slot, &self.incoming(team)),
                });
            }
        }
        self.posted += 1;
        true
    }

    #[inline(always)]
    fn try_read(&mut self, team: &mut ShmTeam, shm: &mut Shm, state: &mut CallState) -> bool {
        if self.finished == self.posted || !self.have_sources_posted(team, shm, state) {
            return false;
        }
        let incoming = self.incoming(team);
        match &self.algorithm {
            Algorithm::Flat(flat) => {
                flat.read(self.finished, &incoming);
                flat.keep_parts(self.finished, team, shm);
            }
            Algorithm::Split(split) => split.read(self.finished, &incoming),
            Algorithm::Chain(chain) => chain.read(self.finished, &incoming),
        }
        team.finish(shm, self.finished, self.layout.width_in(self.finished));
        (self.finished, self.next_source) = (self.finished + 1, self.layout.sources.start);
        true
    }

    /// Copies a piece of the caller's own block. No other member waits for that, so it is done while the caller would
    /// be idle.
    #[inline(always)]
    fn try_copy_own(&mut self) -> bool {
        let Algorithm::Flat(flat) = &self.algorithm else { return false };
        let copies = self.own_copied < self.layout.rounds && flat.copy_own(self.own_copied);
        self.own_copied += u64::from(copies);
        copies
    }

    /// Goes as far as the other members allow.
    #[inline(always)]
    pub(super) fn advance(&mut self, team: &mut ShmTeam, shm: &mut Shm, state: &mut CallState) -> Progress {
        let mut moved = false;
        for _ in 0..ROUNDS_A_PASS {
            let advanced = self.try_post(team, shm, state) | self.try_read(team, shm, state);
            let has_copied = (!advanced || self.finished > self.own_copied + OWN_COPY_LAG) && self.try_copy_own();
            moved |= advanced || has_copied;
            if !(advanced || has_copied) || self.finished == self.layout.rounds {
                break;
            }
        }
        let done = self.finished == self.layout.rounds;
        if done {
            team.end_collective(self.layout.rounds, false);
        }
        if moved {
            team.wake_waiters(shm);
        }
        while done && self.try_copy_own() {}
        match (done, moved) {
            (true, _) => Progress::Done,
            (false, true) => Progress::Advanced,
            (false, false) => Progress::Waiting,
        }
    }

    /// The processes whose posts it waits for, or else those that still read the slot that it needs for its own.
    pub(super) fn awaited(&self, team: &ShmTeam) -> Vec<PeerId> {
        let missing_posts = team.missing_posts(self.finished, self.layout.sources.clone());
        if missing_posts.is_empty() { team.slow_readers(self.posted) } else { missing_posts }
    }
}
