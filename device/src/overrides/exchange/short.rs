//! A flat exchange of one round between buffers without gaps, run straight from the call's arguments.
//!
//! Such a call takes little longer than a cache line needs to cross, so queueing it would double its time. Its posts are
//! those of [`Flat`](super::flat::Flat), which other members may be using, and which takes over if it has to wait.

use rankwise_datatype::Kernel;

use super::shape::{Merge, Shape};
use super::{SHORTEST_POST, Seat, fold, is_long};
use crate::Region;
use crate::copy::copy;
use crate::transport::shm::{Board, Posts, Shm, Standing};

/// How far an attempt came.
#[derive(PartialEq, Eq)]
pub(in super::super) enum Attempt {
    Untouched,
    Posted,
    Done,
}

pub(in super::super) struct Short {
    seat: Seat,
    shape: Shape,
    input: *const u8,
    output: *mut u8,
    bytes: usize,
    in_place: bool,
}

impl Short {
    /// `None` unless the call is of this kind. The caller's input begins `skip` bytes into `input`.
    #[inline(always)]
    pub(in super::super) fn new(
        seat: Seat,
        shape: Shape,
        (input, skip): (&Region, usize),
        output: &Region,
        bytes: usize,
        in_place: bool,
    ) -> Option<Self> {
        let one_round = bytes <= SHORTEST_POST && bytes * shape.parts(seat) <= SHORTEST_POST;
        let stashes = in_place && shape.clobbers(seat) && !shape.posts;
        if !one_round || stashes || shape.merge == Merge::Fold && is_long(seat, bytes) {
            return None;
        }
        let given = if shape.posts || shape.sources.contains(&seat.me) { bytes * shape.parts(seat) } else { 0 };
        let taken = match shape.merge {
            _ if shape.sources.is_empty() || in_place && shape.merge == Merge::Place => 0,
            Merge::Spread => bytes * seat.members,
            Merge::Place | Merge::Fold => bytes,
        };
        let (input, output) = (input.run_at(skip, given)?.cast_const(), output.run_at(0, taken)?);
        Some(Self { seat, shape, input, output, bytes, in_place })
    }

    /// Posts, and reads if the sources post within `patience` looks.
    #[inline(always)]
    pub(in super::super) fn attempt(
        &self,
        kernel: Option<Kernel>,
        (board, shm): (&mut Board, &mut Shm),
        standing: &mut Standing,
        mut patience: u32,
    ) -> Attempt {
        let (Shape { posts, sources, .. }, me) = (&self.shape, self.seat.me);
        let width = self.bytes * self.shape.parts(self.seat);
        if *posts && !board.is_clear(shm, 0) {
            return Attempt::Untouched;
        }
        if *posts {
            // SAFETY: `new` found `width` bytes of input, and the slot has as many.
            board.post(
                shm,
                0,
                width,
                standing,
                #[inline(always)]
                |slot, stores| unsafe { stores.copy(self.input, slot.as_mut_ptr(), width) },
            );
        }
        for member in sources.clone().filter(|&member| member != me) {
            while board.awaits(shm, 0, member, standing) {
                if patience == 0 {
                    board.announce(shm);
                    return Attempt::Posted;
                }
                patience -= 1;
                std::hint::spin_loop();
            }
        }
        self.take(kernel, board, width);
        board.finish(0);
        board.conclude(1);
        board.announce(shm);
        Attempt::Done
    }

    /// The caller's block from one of its sources.
    #[inline(always)]
    fn block(&self, posts: &Posts, member: usize) -> *const u8 {
        // An operand that the result would clobber is read back from the caller's own post.
        let is_input = member == self.seat.me && !(self.in_place && self.shape.clobbers(self.seat));
        // SAFETY: every source but the caller has been waited for, and the caller is read only if it has posted.
        let start = if is_input { self.input } else { unsafe { posts.of(member) }.as_ptr() };
        start.wrapping_add(if self.shape.dealt { self.seat.me * self.bytes } else { 0 })
    }

    #[inline(always)]
    fn take(&self, kernel: Option<Kernel>, board: &Board, width: usize) {
        let Self { seat, ref shape, output, bytes, in_place, .. } = *self;
        let posts = board.posts(0, width);
        let block = |member| self.block(&posts, member);
        if let Some(kernel) = kernel {
            // SAFETY: each block and the output have `bytes` bytes, and only the first two operands can be the output.
            return unsafe { fold(kernel, output, bytes, shape.sources.clone().map(block)) };
        }
        let stride = if shape.merge == Merge::Spread { bytes } else { 0 };
        for member in shape.sources.clone().filter(|&member| member != seat.me || !in_place) {
            // SAFETY: `new` found room in the output for each source's block.
            unsafe { copy(block(member), output.add(member * stride), bytes) };
        }
    }
}
