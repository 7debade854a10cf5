//! A shared-memory team: the slot rings of one communicator's ranks on this host, and the layout of a post in a slot.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use super::RingPool;
use super::pipeline::{groups, uses_trees};
use crate::collective::component::CallState;
use crate::context::Signature;
use crate::memory::Stores;
use crate::peer::PeerId;
use crate::transport::shm::{
    BufferId, EXCHANGE_LENGTHS, ExchangeBuffers, SLOT_BYTES, SLOT_HEAD_BYTES, SLOTS, Shm, SlotRing,
};

/// What every post begins with.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct PostHeader {
    signature: Signature,
    /// The error flag: the collective has failed on the poster, so the data is not valid.
    has_error: u16,
    /// The length of the data.
    width: u16,
    /// The exchange buffer that holds the data, unless the slot does. In a post of several parts it is the first part's, and
    /// the slot lists them all.
    buffer: BufferId,
}

/// Data follows the header if it fits in the slot's first cache line, and otherwise begins at the second line.
const SHORT_START: usize = size_of::<PostHeader>();
const LONG_START: usize = SLOT_HEAD_BYTES;
const _: () = assert!(SLOT_BYTES <= u16::MAX as usize);

/// The most parts whose exchange buffers a slot's first line can list.
const MOST_PARTS: usize = (LONG_START - SHORT_START) / size_of::<BufferId>();

#[inline(always)]
fn data_range(width: usize) -> Range<usize> {
    let start = if width <= LONG_START - SHORT_START { SHORT_START } else { LONG_START };
    start..start + width
}

struct Member {
    ring: &'static SlotRing,
    /// Its local rank in the transport.
    local: usize,
    process: PeerId,
}

impl Member {
    /// # Safety
    /// The caller has seen `round` posted, and has not finished it.
    #[inline(always)]
    unsafe fn header(&self, round: u64) -> PostHeader {
        // SAFETY: the round is posted, and the owner does not reuse the slot before this member finishes the round.
        bytemuck::pod_read_unaligned(unsafe { self.ring.read(round, 0..SHORT_START) })
    }

    /// The exchange buffer of one part of its post, if that has such parts.
    ///
    /// # Safety
    /// As for [`header`](Self::header), in a team of three or more.
    #[inline(always)]
    unsafe fn buffer_of_part(&self, round: u64, part: usize) -> Option<BufferId> {
        let start = SHORT_START + part * size_of::<BufferId>();
        // SAFETY: the round is posted, and the owner does not reuse the slot before this member finishes the round.
        unsafe {
            let is_listed = self.header(round).buffer != BufferId::NONE;
            is_listed.then(|| bytemuck::pod_read_unaligned(self.ring.read(round, start..start + size_of::<BufferId>())))
        }
    }
}

/// One member's view of the team. Its methods count rounds from the start of the collective under way.
pub(super) struct ShmTeam {
    buffers: ExchangeBuffers,
    members: Box<[Member]>,
    me: usize,
    /// As [`groups`] gives them, where trees are used.
    groups: Box<[usize]>,
    own_ring: u8,
    /// The number, on the rings, of the first round of the collective under way.
    base: u64,
    /// The slots of the rounds before this one are known to be free.
    free_until: u64,
}

/// The posts of one round.
#[derive(Clone, Copy)]
pub(super) struct Posts<'a> {
    team: &'a ShmTeam,
    round: u64,
    width: usize,
}

impl<'a> Posts<'a> {
    /// The data that `member` has posted.
    ///
    /// # Safety
    /// [`ShmTeam::is_waiting_for`] has returned `false` for `member` in this round. Or else `member` is the caller, has
    /// posted, and is one of three or more, so that it has not given the data away in an exchange buffer.
    #[inline(always)]
    pub(super) unsafe fn of(&self, member: usize) -> &'a [u8] {
        let Self { team, round, width } = *self;
        let member = &team.members[member];
        // SAFETY: the round is posted. It cannot be finished while the slice lives, because that needs the team
        // mutably.
        unsafe {
            match if team.uses_exchange_buffers(width) { member.header(round).buffer } else { BufferId::NONE } {
                BufferId::NONE => member.ring.read(round, data_range(width)),
                buffer => team.buffers.bytes(buffer).read(0..width),
            }
        }
    }

    /// The same from one of its parts on, which are `piece` bytes apart.
    ///
    /// # Safety
    /// As for [`of`](Self::of), and the part is meant for the caller.
    #[inline(always)]
    pub(super) unsafe fn part(&self, member: usize, part: usize, piece: usize) -> &'a [u8] {
        let members = &self.team.members;
        // SAFETY: the round is posted, and cannot be finished while the slice lives.
        unsafe {
            match (members.len() > 2).then(|| members[member].buffer_of_part(self.round, part)).flatten() {
                Some(buffer) => self.team.buffers.bytes(buffer).read(0..piece),
                None => &self.of(member)[part * piece..],
            }
        }
    }
}

impl ShmTeam {
    /// The most data in one post.
    pub(super) const POST_BYTES: usize = SLOT_BYTES;

    /// The team of these processes, each with the index of its ring. This process is one of them.
    pub(super) fn new(shm: &Shm, members: impl Iterator<Item = (PeerId, u8)>) -> Self {
        let mut own = None;
        let members = members.enumerate().map(|(index, (process, ring))| {
            let local = shm.local(process).expect("a team's members share the host");
            own = own.or((local == shm.local_rank()).then_some((index, ring)));
            let rings = shm.slot_rings(local);
            Member { ring: &rings[usize::from(ring) % rings.len()], local, process }
        });
        let members: Box<[Member]> = members.collect();
        let domains = members.iter().map(|member| shm.cache_domain(member.local));
        let groups = if uses_trees(members.len()) { groups(&Vec::from_iter(domains)) } else { Box::default() };
        let (me, own_ring) = own.expect("this process is a member");
        Self { buffers: shm.exchange_buffers(), members, me, groups, own_ring, base: 0, free_until: 0 }
    }

    pub(super) fn me(&self) -> usize {
        self.me
    }

    pub(super) fn groups(&self) -> &[usize] {
        &self.groups
    }

    /// Leaves the team. Each ring returns to its owner's pool once all members have left.
    pub(super) fn detach(self, pool: &mut RingPool) {
        self.members.iter().for_each(|member| member.ring.detach());
        pool.release(self.own_ring, self.members.len() as u32);
    }

    /// The processes of those other `members` that have not posted in `round`.
    pub(super) fn missing_posts(&self, round: u64, members: Range<usize>) -> Vec<PeerId> {
        let others = members.filter(|&member| member != self.me).map(|member| &self.members[member]);
        others.filter(|member| !member.ring.has_posted(self.base + round, false)).map(|member| member.process).collect()
    }

    /// The processes that have not finished with the slot of `round`.
    pub(super) fn slow_readers(&self, round: u64) -> Vec<PeerId> {
        let lagging = self.members.iter().filter(|member| member.ring.free_until(self.base + round, false).is_none());
        lagging.map(|member| member.process).collect()
    }

    /// Whether all members have finished with the slot of `round`.
    #[inline(always)]
    pub(super) fn is_slot_free(&mut self, shm: &Shm, round: u64) -> bool {
        let round = self.base + round;
        if round >= self.free_until {
            let mut limits = self.members.iter().map(|member| member.ring.free_until(round, shm.is_arming()));
            self.free_until =
                limits.try_fold(u64::MAX, |least, free_until| Some(least.min(free_until?))).unwrap_or(self.free_until);
        }
        round < self.free_until
    }

    /// An exchange buffer passes to its reader, so it can carry only what has a single reader: a whole post if there is no other
    /// member, or else a [part](Self::try_post_parts) of one.
    #[inline(always)]
    fn uses_exchange_buffers(&self, width: usize) -> bool {
        EXCHANGE_LENGTHS.contains(&width) && self.members.len() == 2
    }

    /// Posts the `width` bytes that `fill` writes. The round's slot must be [free](Self::is_slot_free), and each round
    /// is posted once.
    #[inline(always)]
    pub(super) fn post(
        &self,
        shm: &mut Shm,
        round: u64,
        width: usize,
        state: &CallState,
        fill: impl FnOnce(&mut [u8], Stores),
    ) {
        assert!(self.base + round < self.free_until, "a post waits for its slot");
        let taken = if self.uses_exchange_buffers(width) { shm.take_exchange_buffer(width) } else { None };
        let (uses_buffer, (buffer, is_warm)) = (taken.is_some(), taken.unwrap_or((BufferId::NONE, false)));
        let header = PostHeader {
            signature: state.signature,
            has_error: state.error.is_some().into(),
            width: width as u16,
            buffer,
        };
        let data = data_range(if uses_buffer { 0 } else { width });
        // SAFETY: this process owns the ring and holds the exchange buffer, and the assertion above shows that all
        // members have finished the slot's previous round.
        unsafe {
            self.members[self.me].ring.post(
                self.base + round,
                data.end,
                #[inline(always)]
                |slot| {
                    // Readers poll the first line, so it is written last.
                    let destination =
                        if uses_buffer { self.buffers.bytes(buffer).write(0..width) } else { &mut slot[data] };
                    shm.tuned_write(
                        width,
                        is_warm,
                        #[inline(always)]
                        |stores| fill(destination, stores),
                    );
                    slot[..SHORT_START].copy_from_slice(bytemuck::bytes_of(&header));
                },
            );
        }
    }

    /// As [`post`](Self::post), of one part for each other member, each in an exchange buffer. `fill` gets the part's number and
    /// `piece` bytes. Returns `false` if the caller lacks the buffers.
    #[inline(never)]
    pub(super) fn try_post_parts(
        &self,
        shm: &mut Shm,
        round: u64,
        piece: usize,
        state: &CallState,
        mut fill: impl FnMut(usize, &mut [u8], Stores),
    ) -> bool {
        let (parts, mut buffers) = (self.members.len() - 1, [BufferId::NONE; MOST_PARTS]);
        if !(2..=MOST_PARTS).contains(&parts)
            || !EXCHANGE_LENGTHS.contains(&piece)
            || shm.exchange_buffers_held() < parts
        {
            return false;
        }
        assert!(self.base + round < self.free_until, "a post waits for its slot");
        for (part, buffer) in buffers[..parts].iter_mut().enumerate() {
            let is_warm;
            (*buffer, is_warm) = shm.take_exchange_buffer(piece).expect("they have been counted");
            // SAFETY: this process holds the buffer until the post below names it.
            let out = unsafe { self.buffers.bytes(*buffer).write(0..piece) };
            shm.tuned_write(piece, is_warm, |stores| fill(part, out, stores));
        }
        let header = PostHeader {
            signature: state.signature,
            has_error: state.error.is_some().into(),
            width: 0,
            buffer: buffers[0],
        };
        // SAFETY: this process owns the ring, and all members have finished the slot's previous round.
        unsafe {
            self.members[self.me].ring.post(self.base + round, LONG_START, |slot| {
                slot[..SHORT_START].copy_from_slice(bytemuck::bytes_of(&header));
                slot[SHORT_START..].copy_from_slice(bytemuck::cast_slice(&buffers));
            });
        }
        true
    }

    /// Keeps the exchange buffer of the caller's `part` of a post, if it has one.
    ///
    /// # Safety
    /// [`is_waiting_for`](Self::is_waiting_for) has returned `false` for `member` in this round. The caller has finished reading
    /// the part, and keeps it once.
    pub(super) unsafe fn keep_part(&self, shm: &mut Shm, round: u64, member: usize, part: usize, piece: usize) {
        // SAFETY: the round is posted, and the member has passed this buffer to the caller alone.
        unsafe {
            self.members[member]
                .buffer_of_part(self.base + round, part)
                .into_iter()
                .for_each(|it| shm.keep_exchange_buffer(it, piece));
        }
    }

    /// Whether `member` has yet to post in `round`. A post of another collective does not count, and fails the call.
    #[inline(always)]
    pub(super) fn is_waiting_for(&self, shm: &Shm, round: u64, member: usize, state: &mut CallState) -> bool {
        let member = &self.members[member];
        if !member.ring.has_posted(self.base + round, shm.is_arming()) {
            return true;
        }
        // SAFETY: the round is posted, and this member has not finished it.
        let header = unsafe { member.header(self.base + round) };
        !state.accept(header.signature, header.has_error != 0, member.process)
    }

    #[inline(always)]
    pub(super) fn posts(&self, round: u64, width: usize) -> Posts<'_> {
        Posts { team: self, round: self.base + round, width }
    }

    /// What `member` has posted in the first round, where posts differ in length.
    ///
    /// # Safety
    /// [`is_waiting_for`](Self::is_waiting_for) has returned `false` for `member` in that round.
    #[inline(always)]
    pub(super) unsafe fn whole_post(&self, member: usize) -> &[u8] {
        // SAFETY: the round is posted, and this member has not finished it.
        unsafe { self.posts(0, self.members[member].header(self.base).width.into()).of(member) }
    }

    /// Finishes a round of posts of `width` bytes, once, and keeps the exchange buffer that the other member has sent.
    #[inline(always)]
    pub(super) fn finish(&mut self, shm: &mut Shm, round: u64, width: usize) {
        let round = self.base + round;
        if self.uses_exchange_buffers(width) && self.members[1 - self.me].ring.has_posted(round, false) {
            // SAFETY: the round is posted, and not yet finished.
            let PostHeader { buffer, .. } = unsafe { self.members[1 - self.me].header(round) };
            if buffer != BufferId::NONE {
                // SAFETY: the other member posted the buffer for its only reader, which finishes each round once.
                unsafe { shm.keep_exchange_buffer(buffer, width) };
            }
        }
        self.members[self.me].ring.finish_before(round + 1);
    }

    /// Ends a collective of this many rounds. If the caller has learnt that `all_have_posted` in it, they have finished all
    /// rounds before it, which spares it a look at each member's ring.
    #[inline(always)]
    pub(super) fn end_collective(&mut self, rounds: u64, all_have_posted: bool) {
        if all_have_posted {
            self.free_until = self.free_until.max(self.base + SLOTS as u64);
        }
        self.base += rounds;
    }

    /// Wakes the members that sleep until this one posts or finishes. Call after doing either.
    #[inline(always)]
    pub(super) fn wake_waiters(&self, shm: &mut Shm) {
        if self.members[self.me].ring.take_waiters() {
            self.wake_all(shm);
        }
    }

    #[cold]
    fn wake_all(&self, shm: &mut Shm) {
        self.members.iter().for_each(|member| shm.wake(member.local));
    }
}
