//! Collectives whose blocks differ in length or follow a topology's edges, in one round.
//!
//! A post is a list of where its blocks end, and then the blocks. A member knows only its own lengths, so one whose blocks do
//! not fit a slot posts nothing at all. Every member reads every post, and if one is empty they all run the generic plan.

use std::sync::Arc;

use rankwise_algorithms::{Collective, Form, Key};

use super::team::ShmTeam;
use crate::collective::component::{CallState, Progress};
use crate::collective::{Operation, RankMap};
use crate::error::Error;
use crate::memory::{Region, Stores};
use crate::peer::PeerId;
use crate::transport::shm::Shm;

/// Its name in the statistics.
pub(in crate::collective) const NAME: &str = "shm_listed";
/// Among more members, waiting for all would cost a neighbourhood call more than its messages do.
const MOST_WITH_NEIGHBORS: usize = 8;
/// After a blocking call that has not fitted, this many more of its kind go straight to the generic layer. All members know
/// of it before they make their next call, which does not hold for a nonblocking one.
const SKIPPED_CALLS: u8 = 15;

/// The offset at which a block ends, among those of its post.
type End = u16;

/// The blocks of a neighbourhood alltoall can be paired by their places only if the topology `is_cartesian`.
pub(in crate::collective) fn serves(collective: Collective, members: usize, is_cartesian: bool) -> bool {
    use Collective::*;
    match collective {
        Allgatherv | Alltoallv | Alltoallw => true,
        NeighborAllgather | NeighborAllgatherv => members <= MOST_WITH_NEIGHBORS,
        NeighborAlltoall | NeighborAlltoallv | NeighborAlltoallw => members <= MOST_WITH_NEIGHBORS && is_cartesian,
        _ => false,
    }
}

#[inline(always)]
pub(super) fn is_listed(collective: Collective) -> bool {
    collective.is_neighborhood() || collective.has_counts() && !collective.is_reduction()
}

/// By collective, how many more blocking calls skip the round.
#[derive(Default)]
pub(super) struct Skips([u8; Collective::ALL.len()]);

impl Skips {
    #[inline(always)]
    pub(super) fn is_due(&self, key: &Key) -> bool {
        key.form == Form::Blocking && self.0[key.collective as usize] > 0
    }

    /// Counts the call, if it is to skip the round.
    pub(super) fn take(&mut self, key: &Key) -> bool {
        let is_due = self.is_due(key);
        self.0[key.collective as usize] -= u8::from(is_due);
        is_due
    }

    pub(super) fn note_unfit(&mut self, key: &Key) {
        if key.form == Form::Blocking {
            self.0[key.collective as usize] = SKIPPED_CALLS;
        }
    }
}

/// One member's view of a call. The communicator is on one host, so a member's number is its rank.
pub(super) struct Blocks<'a> {
    operation: &'a Operation<'a>,
    ranks: &'a RankMap,
    /// Whether the input has a block for each receiver, rather than one for all.
    is_personalized: bool,
    input: Region,
}

impl<'a> Blocks<'a> {
    #[inline(always)]
    pub(super) fn new(operation: &'a Operation<'a>, ranks: &'a RankMap) -> Self {
        use Collective::*;
        let is_personalized = !matches!(operation.key.collective, Allgatherv | NeighborAllgather | NeighborAllgatherv);
        Self { operation, ranks, is_personalized, input: operation.input(ranks) }
    }

    #[inline(always)]
    fn has_edges(&self) -> bool {
        self.operation.key.collective.is_neighborhood()
    }

    /// How many blocks the input has. It is the same on all members.
    #[inline(always)]
    fn count(&self) -> usize {
        match (self.is_personalized, self.has_edges()) {
            (false, _) => 1,
            (true, false) => self.ranks.processes.len(),
            (true, true) => self.ranks.edges.destinations.len(),
        }
    }

    #[inline(always)]
    fn input_len(&self, index: usize) -> usize {
        let Operation { key, send_counts, recv_counts, .. } = self.operation;
        let counts = if key.in_place { recv_counts } else { send_counts };
        if self.is_personalized { counts.get(index).copied().unwrap_or(key.bytes) as usize } else { self.input.len() }
    }

    /// As [`input_len`](Self::input_len), or 0 for a block that no other member needs.
    #[inline(always)]
    fn posted_len(&self, index: usize) -> usize {
        let (me, destinations) = (self.ranks.rank, &self.ranks.edges.destinations);
        let is_other = |rank: &Option<u32>| rank.is_some_and(|rank| rank != me);
        let is_needed = match (self.is_personalized, self.has_edges()) {
            (false, false) => true,
            (false, true) => destinations.iter().any(is_other),
            (true, false) => index != me as usize,
            (true, true) => is_other(&destinations[index]),
        };
        if is_needed { self.input_len(index) } else { 0 }
    }

    /// The length of the member's post, which is 0 if its blocks do not fit.
    #[inline(always)]
    pub(super) fn width(&self) -> usize {
        let width = (0..self.count()).map(|index| size_of::<End>() + self.posted_len(index)).sum();
        if width <= ShmTeam::POST_BYTES { width } else { 0 }
    }

    #[inline(always)]
    fn fill(&self, slot: &mut [u8], stores: Stores) {
        let Some((ends, data)) = slot.split_at_mut_checked(self.count() * size_of::<End>()) else { return };
        let (mut from, mut end) = (0, 0);
        for (index, listed) in ends.as_chunks_mut().0.iter_mut().enumerate() {
            let len = self.posted_len(index);
            self.input.read_with(from, &mut data[end..end + len], stores);
            (from, end) = (from + self.input_len(index), end + len);
            *listed = (end as End).to_ne_bytes();
        }
    }

    /// Returns `false` if the slot is not free yet.
    #[inline(always)]
    pub(super) fn try_post(&self, width: usize, team: &mut ShmTeam, shm: &mut Shm, state: &CallState) -> bool {
        let is_free = team.is_slot_free(shm, 0);
        if is_free {
            team.post(shm, 0, width, state, |slot, stores| self.fill(slot, stores));
        }
        is_free
    }

    /// Copies each block of the output from its sender's post, or from the member's own input.
    ///
    /// # Safety
    /// All the other members have posted.
    #[inline(always)]
    unsafe fn read(&self, team: &ShmTeam, state: &mut CallState) {
        let (Operation { key, recv, recv_counts, .. }, me, mut offset) = (self.operation, self.ranks.rank, 0);
        let (has_edges, sources) = (self.has_edges(), &self.ranks.edges.sources);
        let senders = (0..).take(if has_edges { 0 } else { self.ranks.processes.len() }).map(Some);
        for (place, sender) in senders.chain(sources.iter().copied().take_while(|_| has_edges)).enumerate() {
            let room = recv_counts.get(place).copied().or(key.recv_bytes).unwrap_or(key.bytes) as usize;
            offset += room;
            let Some(sender) = sender else { continue };
            // What a neighbour sends up a dimension arrives from below.
            let index = if !self.is_personalized {
                0
            } else if has_edges {
                place ^ 1
            } else {
                me as usize
            };
            let sent = if sender != me {
                // SAFETY: the caller has seen this post.
                let (ends, data) =
                    unsafe { team.whole_post(sender as usize) }.split_at(self.count() * size_of::<End>());
                let end = |index: usize| usize::from(End::from_ne_bytes(ends.as_chunks().0[index]));
                let block = &data[index.checked_sub(1).map_or(0, end)..end(index)];
                recv.write(offset - room, &block[..block.len().min(room)]);
                block.len()
            } else if key.in_place {
                0
            } else {
                let (from, len) = ((0..index).map(|before| self.input_len(before)).sum(), self.input_len(index));
                recv.slice(offset - room, room).copy_from(&self.input.slice(from, len.min(room)));
                len
            };
            if sent > room {
                state.fail(Box::new(Error::Truncated { sender, sent, room }));
            }
        }
    }

    /// Ends the round if all members have posted, and serves the call if all their blocks fit. The members before `next` are
    /// known to have posted, and so has the caller, with `width` bytes.
    #[inline(always)]
    pub(super) fn try_finish(
        &self,
        (width, next): (usize, &mut usize),
        team: &mut ShmTeam,
        shm: &mut Shm,
        state: &mut CallState,
    ) -> bool {
        let (me, members) = (self.ranks.rank as usize, self.ranks.processes.len());
        while *next < members {
            if *next != me && team.is_waiting_for(shm, 0, *next, state) {
                return false;
            }
            *next += 1;
        }
        // SAFETY: the loop has seen every other member's post.
        let mut widths =
            (0..members).filter(|&member| member != me).map(|member| unsafe { team.whole_post(member) }.len());
        let first = widths.next().unwrap_or(0);
        state.is_served = width > 0 && first > 0 && widths.all(|width| width > 0);
        if state.is_served {
            // SAFETY: as above.
            unsafe { self.read(team, state) };
        }
        team.finish(shm, 0, first);
        team.end_collective(1);
        team.wake_waiters(shm);
        true
    }
}

/// What a queued call has yet to do.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Steps {
    PostAndFinish,
    /// The member's blocks do not fit, so its plan can start before the others have posted.
    Post,
    Finish,
}

/// A call, or a part of one, in the queue.
pub(in crate::collective) struct ListedTask {
    /// Without its counts, which it only borrowed.
    pub(super) operation: Operation<'static>,
    /// Those of the send side, of which there are `sends`, and then those of the receive side.
    pub(super) counts: Vec<u64>,
    sends: usize,
    /// The algorithm of the generic plan, or why there is none, which is an error only if one is needed.
    pub(super) fallback: Result<&'static str, Box<Error>>,
    ranks: Arc<RankMap>,
    pub(super) steps: Steps,
    width: usize,
    next: usize,
}

impl ListedTask {
    /// `counts` is memory to reuse.
    pub(super) fn new(call: &Operation, ranks: Arc<RankMap>, steps: Steps, width: usize, mut counts: Vec<u64>) -> Self {
        counts.clear();
        counts.extend(call.send_counts.iter().chain(call.recv_counts));
        Self {
            operation: call.without_counts(),
            counts,
            sends: call.send_counts.len(),
            fallback: Ok(NAME),
            ranks,
            steps,
            width,
            next: 0,
        }
    }

    pub(super) fn advance(&mut self, team: &mut ShmTeam, shm: &mut Shm, state: &mut CallState) -> Progress {
        let (send_counts, recv_counts) = self.counts.split_at(self.sends);
        let operation = Operation { send_counts, recv_counts, ..self.operation.clone() };
        let (blocks, posts) = (Blocks::new(&operation, &self.ranks), self.steps != Steps::Finish);
        if posts {
            if !blocks.try_post(self.width, team, shm, state) {
                return Progress::Waiting;
            }
            team.wake_waiters(shm);
            if std::mem::replace(&mut self.steps, Steps::Finish) == Steps::Post {
                return Progress::Done;
            }
        }
        match (blocks.try_finish((self.width, &mut self.next), team, shm, state), posts) {
            (true, _) => Progress::Done,
            (false, true) => Progress::Advanced,
            (false, false) => Progress::Waiting,
        }
    }

    pub(super) fn awaited(&self, team: &ShmTeam) -> Vec<PeerId> {
        if self.steps == Steps::Finish {
            team.missing_posts(0, 0..self.ranks.processes.len())
        } else {
            team.slow_readers(0)
        }
    }
}
