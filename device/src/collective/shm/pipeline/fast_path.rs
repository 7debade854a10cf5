//! The fast path: a flat collective of one round between contiguous buffers, run straight from the call's arguments.
//!
//! Such a call takes little longer than a cache line needs to cross between cores, so queueing it would double its
//! time. Its posts have the layout of [`Flat`](super::flat::Flat), which other members may be using, and which takes
//! over if the call has to wait.

use rankwise_datatype::Kernel;

use super::shape::{Merge, Shape};
use super::{FAST_PATH_POST, LocalRank, Pipeline, fold, is_long, uses_trees};
use crate::collective::component::{Attempt, CallState};
use crate::collective::shm::team::{Posts, ShmTeam};
use crate::memory::{Region, Stores, copy};
use crate::transport::shm::Shm;

pub(in crate::collective::shm) struct FastPath {
    local: LocalRank,
    shape: Shape,
    input: *const u8,
    output: *mut u8,
    bytes: usize,
    in_place: bool,
}

impl FastPath {
    /// `None` if the fast path cannot serve the call. The caller's input begins `skip` bytes into `input`.
    #[inline(always)]
    pub(in crate::collective::shm) fn new(
        local: LocalRank,
        shape: Shape,
        (input, skip): (&Region, usize),
        output: &Region,
        bytes: usize,
        in_place: bool,
    ) -> Option<Self> {
        let one_round = bytes <= FAST_PATH_POST && bytes * shape.parts(local) <= FAST_PATH_POST;
        let needs_copy = in_place && shape.overwrites_operand(local) && (shape.is_personalized || !shape.posts);
        if !one_round || needs_copy || shape.merge == Merge::Reduce && is_long(local.members, bytes) {
            return None;
        }
        // Where a tree is no choice, among so many members the queue costs little.
        if uses_trees(local.members) {
            return None;
        }
        let blocks = if shape.is_personalized { local.members } else { 1 };
        let input_bytes = if shape.posts || shape.sources.contains(&local.me) { bytes * blocks } else { 0 };
        let output_bytes = match shape.merge {
            _ if shape.sources.is_empty() || in_place && shape.merge == Merge::Copy => 0,
            Merge::Concatenate => bytes * local.members,
            Merge::Copy | Merge::Reduce => bytes,
        };
        let (input, output) = (input.run_at(skip, input_bytes)?.cast_const(), output.run_at(0, output_bytes)?);
        Some(Self { local, shape, input, output, bytes, in_place })
    }

    /// Posts, and then reads if the sources post within `spin_count` polls.
    #[inline(always)]
    pub(in crate::collective::shm) fn run(
        &self,
        kernel: Option<Kernel>,
        (team, shm): (&mut ShmTeam, &mut Shm),
        state: &mut CallState,
        mut spin_count: u32,
    ) -> Attempt {
        let (Shape { posts, sources, .. }, me) = (&self.shape, self.local.me);
        let width = self.bytes * self.shape.parts(self.local);
        if *posts && !team.is_slot_free(shm, 0) {
            return Attempt::NotStarted;
        }
        if *posts {
            team.post(
                shm,
                0,
                width,
                state,
                #[inline(always)]
                |slot, stores| self.fill(slot, stores),
            );
        }
        for member in sources.clone().filter(|&member| member != me) {
            while team.is_waiting_for(shm, 0, member, state) {
                if spin_count == 0 {
                    team.wake_waiters(shm);
                    return Attempt::Started;
                }
                spin_count -= 1;
                std::hint::spin_loop();
            }
        }
        self.read(kernel, team, width);
        team.finish(shm, 0, width);
        team.end_collective(1, sources.len() == self.local.members);
        team.wake_waiters(shm);
        Attempt::Done(Pipeline::FLAT)
    }

    /// Copies the input into its post: all of it, or the blocks before and after the caller's own.
    #[inline(always)]
    fn fill(&self, slot: &mut [u8], stores: Stores) {
        let (&Self { local, input, bytes, .. }, to) = (self, slot.as_mut_ptr());
        // SAFETY: `new` found these bytes in the input, and the slot has one block for each part.
        unsafe {
            if !self.shape.is_personalized {
                return stores.copy(input, to, bytes);
            }
            let (before, after) = (local.me * bytes, (local.members - 1 - local.me) * bytes);
            stores.copy(input, to, before);
            stores.copy(input.add(before + bytes), to.add(before), after);
        }
    }

    /// The caller's block from one of its sources.
    #[inline(always)]
    fn block(&self, posts: &Posts, member: usize) -> *const u8 {
        let me = self.local.me;
        // An operand that the result would overwrite is read back from the caller's own post.
        if member == me && !(self.in_place && self.shape.overwrites_operand(self.local)) {
            return self.input.wrapping_add(if self.shape.is_personalized { me * self.bytes } else { 0 });
        }
        // SAFETY: `run` has waited for every source but the caller. The caller's own post is read only in place, where
        // `new` has checked that it posts and is the third or a later member.
        unsafe { posts.of(member) }.as_ptr().wrapping_add(self.shape.part(member, me) * self.bytes)
    }

    #[inline(always)]
    fn read(&self, kernel: Option<Kernel>, team: &ShmTeam, width: usize) {
        let Self { local, ref shape, output, bytes, in_place, .. } = *self;
        let posts = team.posts(0, width);
        let block = |member| self.block(&posts, member);
        if let Some(kernel) = kernel {
            // SAFETY: each block and the output have `bytes` bytes, and only the first two operands can be the output.
            return unsafe { fold(kernel, output, bytes, shape.sources.clone().map(block)) };
        }
        let stride = if shape.merge == Merge::Concatenate { bytes } else { 0 };
        for member in shape.sources.clone().filter(|&member| member != local.me || !in_place) {
            // SAFETY: `new` found room in the output for each source's block.
            unsafe { copy(block(member), output.add(member * stride), bytes) };
        }
    }
}
