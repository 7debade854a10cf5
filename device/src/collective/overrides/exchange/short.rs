//! A flat exchange of one round between buffers without gaps, run straight from the call's arguments.
//!
//! Such a call takes little longer than a cache line needs to cross, so queueing it would double its time. Its posts are
//! those of [`Flat`](super::flat::Flat), which other members may be using, and which takes over if it has to wait.

use rankwise_datatype::Kernel;

use super::shape::{Merge, Shape};
use super::{SHORTEST_POST, Seat, fold, is_long};
use crate::memory::Region;
use crate::memory::{Stores, copy};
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
        let stashes = in_place && shape.clobbers(seat) && (shape.dealt || !shape.posts);
        if !one_round || stashes || shape.merge == Merge::Fold && is_long(seat, bytes) {
            return None;
        }
        let blocks = if shape.dealt { seat.members } else { 1 };
        let given = if shape.posts || shape.sources.contains(&seat.me) { bytes * blocks } else { 0 };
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
            board.post(
                shm,
                0,
                width,
                standing,
                #[inline(always)]
                |slot, stores| self.fill(slot, stores),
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
        board.finish(shm, 0, width);
        board.conclude(1);
        board.announce(shm);
        Attempt::Done
    }

    /// Copies the input into its post: all of it, or the blocks before and after the caller's own.
    #[inline(always)]
    fn fill(&self, slot: &mut [u8], stores: Stores) {
        let (&Self { seat, input, bytes, .. }, to) = (self, slot.as_mut_ptr());
        // SAFETY: `new` found these bytes in the input, and the slot has one block for each part.
        unsafe {
            if !self.shape.dealt {
                return stores.copy(input, to, bytes);
            }
            let (before, after) = (seat.me * bytes, (seat.members - 1 - seat.me) * bytes);
            stores.copy(input, to, before);
            stores.copy(input.add(before + bytes), to.add(before), after);
        }
    }

    /// The caller's block from one of its sources.
    #[inline(always)]
    fn block(&self, posts: &Posts, member: usize) -> *const u8 {
        let me = self.seat.me;
        // An operand that the result would clobber is read back from the caller's own post.
        if member == me && !(self.in_place && self.shape.clobbers(self.seat)) {
            return self.input.wrapping_add(if self.shape.dealt { me * self.bytes } else { 0 });
        }
        // SAFETY: every source but the caller has been waited for. The caller is read only if it has posted, and `new`
        // admits no clobbering but that of a third or later member.
        unsafe { posts.of(member) }.as_ptr().wrapping_add(self.shape.part(member, me) * self.bytes)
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
