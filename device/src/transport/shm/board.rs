//! The lanes of one communicator's members on this host, and the pool that they come from.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use super::segment::Area;
use super::tray::{self, Load, Tray};
use super::{Lane, SLOT_BYTES, Shm};
use crate::context::Signature;
use crate::error::Error;
use crate::memory::Stores;
use crate::peer::PeerId;

/// What every post begins with.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Note {
    signature: Signature,
    /// The collective has failed on the poster, so the data is worthless.
    has_error: u32,
    /// Where the data is, if not in the slot.
    tray: Tray,
}

/// Where data begins if it fits in the flag's cache line, and where if not: at the next line.
const SHORT_START: usize = size_of::<Note>();
pub(super) const LONG_START: usize = 64 - 8;

#[inline(always)]
fn data_range(width: usize) -> Range<usize> {
    let start = if width <= LONG_START - SHORT_START { SHORT_START } else { LONG_START };
    start..start + width
}

/// The state of one of this process's own lanes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Tenancy {
    Free,
    Taken,
    /// This process has let go, and the lane is free once this many have.
    Vacated(u32),
}

struct Member {
    lane: &'static Lane,
    /// Its number on the host.
    local: usize,
    process: PeerId,
}

impl Member {
    /// # Safety
    /// The caller has seen `round` posted, and has not finished it.
    #[inline(always)]
    unsafe fn note(&self, round: u64) -> Note {
        // SAFETY: the caller's promise.
        bytemuck::pod_read_unaligned(unsafe { self.lane.read(round, 0..SHORT_START) })
    }
}

/// What a collective call tells its peers, and has learnt from them.
pub(crate) struct Standing {
    pub(crate) signature: Signature,
    /// Once set, this rank's posts and messages are marked as has_error.
    pub(crate) error: Option<Box<Error>>,
}

impl Standing {
    /// Keeps the first error, or the first grave one.
    #[cold]
    pub(crate) fn fail(&mut self, error: Box<Error>) {
        if self.error.as_ref().is_none_or(|first| error.fails_communicator() && !first.fails_communicator()) {
            self.error = Some(error);
        }
    }

    /// Whether the call may go on with what process `peer` has sent under `signature`, which is then of the same size.
    #[inline(always)]
    pub(crate) fn hear(&mut self, signature: Signature, has_error: bool, peer: PeerId) -> bool {
        let Err(error) = Error::check_signature(self.signature, signature, has_error, peer) else { return true };
        // A disagreement in the past is left to the histories, which can say what it was.
        if signature.history == self.signature.history {
            self.fail(error);
        }
        signature == self.signature
    }
}

/// One member's view of the lanes. Rounds are counted from the start of the exchange under way.
pub(crate) struct Board {
    areas: &'static [Area],
    members: Box<[Member]>,
    me: usize,
    own_lane: u8,
    /// The number of the first round of the exchange under way.
    base: u64,
    /// All members have cleared the rounds before this one.
    horizon: u64,
}

/// The posts of one round.
#[derive(Clone, Copy)]
pub(crate) struct Posts<'a> {
    board: &'a Board,
    round: u64,
    width: usize,
}

impl<'a> Posts<'a> {
    /// # Safety
    /// [`Board::awaits`] has passed `member` in this round, or it is the caller, has posted, and is one of three or more.
    #[inline(always)]
    pub(crate) unsafe fn of(&self, member: usize) -> &'a [u8] {
        let Self { board, round, width } = *self;
        let member = &board.members[member];
        // SAFETY: the round is posted, and finishing it needs the board, which is borrowed meanwhile.
        unsafe {
            match if board.uses_trays(width) { member.note(round).tray } else { Tray::NONE } {
                Tray::NONE => member.lane.read(round, data_range(width)),
                tray => tray.bytes(board.areas).read(0..width),
            }
        }
    }
}

impl Shm {
    fn lanes_of(&self, local: usize) -> &'static [Lane] {
        let count = self.lanes.len() / self.areas.len();
        &self.lanes[local * count..][..count]
    }

    /// Takes a lane from this process's pool, if one is free. The first that is ever taken is lane 0.
    pub(crate) fn take_lane(&mut self) -> Option<u8> {
        let lanes = self.tenancies.iter().zip(self.lanes_of(self.me));
        let index = lanes.into_iter().position(|(tenancy, lane)| match *tenancy {
            Tenancy::Free => true,
            Tenancy::Taken => false,
            Tenancy::Vacated(members) => lane.reclaim(members),
        })?;
        self.tenancies[index] = Tenancy::Taken;
        Some(index as u8)
    }

    /// Returns a lane that no board has used.
    pub(crate) fn return_lane(&mut self, lane: u8) {
        self.tenancies[usize::from(lane)] = Tenancy::Free;
    }

    /// The board of these `(process, lane)`s, of which this process is one.
    pub(crate) fn board(&self, members: impl Iterator<Item = (PeerId, u8)>) -> Board {
        let mut own = None;
        let members = members.enumerate().map(|(place, (process, lane))| {
            let local = self.local(process).expect("a board's members share the host");
            own = own.or((local == self.me).then_some((place, lane)));
            let lanes = self.lanes_of(local);
            Member { lane: &lanes[usize::from(lane) % lanes.len()], local, process }
        });
        let members = members.collect();
        let (me, own_lane) = own.expect("this process is a member");
        Board { areas: self.areas, members, me, own_lane, base: 0, horizon: 0 }
    }

    /// Lets go of a board. Each lane returns to its pool once all members have.
    pub(crate) fn leave(&mut self, board: Board) {
        board.members.iter().for_each(|member| member.lane.leave());
        self.tenancies[usize::from(board.own_lane)] = Tenancy::Vacated(board.members.len() as u32);
    }
}

impl Board {
    /// The most data in one post.
    pub(crate) const POST_BYTES: usize = SLOT_BYTES;

    /// The processes of those other `members` that have not posted in `round`.
    pub(crate) fn silent(&self, round: u64, members: Range<usize>) -> Vec<PeerId> {
        let others = members.filter(|&member| member != self.me).map(|member| &self.members[member]);
        others.filter(|member| !member.lane.has_posted(self.base + round, false)).map(|member| member.process).collect()
    }

    /// The processes that have not finished with the slot of `round`.
    pub(crate) fn laggards(&self, round: u64) -> Vec<PeerId> {
        let lagging = self.members.iter().filter(|member| member.lane.clears(self.base + round, false).is_none());
        lagging.map(|member| member.process).collect()
    }

    /// Whether all members have finished with the slot of `round`.
    #[inline(always)]
    pub(crate) fn is_clear(&mut self, shm: &Shm, round: u64) -> bool {
        let round = self.base + round;
        if round >= self.horizon {
            let mut horizons = self.members.iter().map(|member| member.lane.clears(round, shm.drowsy));
            self.horizon =
                horizons.try_fold(u64::MAX, |least, horizon| Some(least.min(horizon?))).unwrap_or(self.horizon);
        }
        round < self.horizon
    }

    /// A tray goes to its reader, so it can carry only a post that has no more than one.
    #[inline(always)]
    fn uses_trays(&self, width: usize) -> bool {
        tray::LENGTHS.contains(&width) && self.members.len() == 2
    }

    /// Posts the `width` bytes that `fill` writes. The round must be [clear](Self::is_clear), and is posted once.
    #[inline(always)]
    pub(crate) fn post(
        &self,
        shm: &mut Shm,
        round: u64,
        width: usize,
        standing: &Standing,
        fill: impl FnOnce(&mut [u8], Stores),
    ) {
        shm.sent_bytes += width as u64;
        assert!(self.base + round < self.horizon, "a post waits for its slot");
        let is_on_tray = self.uses_trays(width) && shm.trays.can_carry(width);
        let (tray, is_warm) = if is_on_tray { shm.trays.take(width) } else { (Tray::NONE, false) };
        let note = Note { signature: standing.signature, has_error: standing.error.is_some().into(), tray };
        let data = data_range(if is_on_tray { 0 } else { width });
        // SAFETY: the lane and the tray are this process's, and all members have cleared the round.
        unsafe {
            self.members[self.me].lane.post(
                self.base + round,
                data.end,
                #[inline(always)]
                |slot| {
                    // Readers poll the first line, so it is written last.
                    let room = if is_on_tray { tray.bytes(self.areas).write(0..width) } else { &mut slot[data] };
                    shm.gauge.write(
                        if is_warm { 0 } else { width },
                        #[inline(always)]
                        |stores| fill(room, stores),
                    );
                    slot[..SHORT_START].copy_from_slice(bytemuck::bytes_of(&note));
                },
            );
        }
    }

    /// Whether `member` has yet to post in `round`. A post of another collective does not count, and fails the call.
    #[inline(always)]
    pub(crate) fn awaits(&self, shm: &Shm, round: u64, member: usize, standing: &mut Standing) -> bool {
        let member = &self.members[member];
        if !member.lane.has_posted(self.base + round, shm.drowsy) {
            return true;
        }
        // SAFETY: the round is posted, and this member has not finished it.
        let note = unsafe { member.note(self.base + round) };
        !standing.hear(note.signature, note.has_error != 0, member.process)
    }

    #[inline(always)]
    pub(crate) fn posts(&self, round: u64, width: usize) -> Posts<'_> {
        Posts { board: self, round: self.base + round, width }
    }

    /// Ends a round of posts of `width` bytes, which is done once, and keeps the tray that the other member has sent.
    #[inline(always)]
    pub(crate) fn finish(&mut self, shm: &mut Shm, round: u64, width: usize) {
        let round = self.base + round;
        if self.uses_trays(width) && self.members[1 - self.me].lane.has_posted(round, false) {
            // SAFETY: the round is posted, and not yet finished.
            let Note { tray, .. } = unsafe { self.members[1 - self.me].note(round) };
            if tray != Tray::NONE {
                shm.trays.keep(Load { tray, len: width as u16 });
            }
        }
        self.members[self.me].lane.finish_before(round + 1);
    }

    /// Ends an exchange of this many rounds.
    #[inline(always)]
    pub(crate) fn conclude(&mut self, rounds: u64) {
        self.base += rounds;
    }

    /// Wakes the members that sleep until this one posts or finishes. Call after doing either.
    #[inline(always)]
    pub(crate) fn announce(&self, shm: &mut Shm) {
        if self.members[self.me].lane.bell.is_watched() {
            self.rouse_all(shm);
        }
    }

    #[cold]
    fn rouse_all(&self, shm: &mut Shm) {
        self.members.iter().for_each(|member| shm.rouse(member.local));
    }
}
