//! The [vector collectives](crate::collective::vector) on one host, in one round.
//!
//! A member posts its list of blocks, or nothing at all if that does not fit a slot. In a gatherv or an allgatherv it posts its
//! record, and the long blocks of an allgatherv follow in a pipeline.

use std::ops::Range;

use rankwise_algorithms::Collective;

use super::ShmResources;
use super::pipeline::Pipeline;
use super::team::ShmTeam;
use crate::collective::component::{Attempt, Call, CallState, Progress, Stage, Task};
use crate::collective::vector::{
    Backoff, Blocks, CountPool, Fallback, LongBlocks, QueuedCall, Records, can_pair_blocks,
};
use crate::collective::{Layers, Operation, RankMap};
use crate::error::Error;
use crate::peer::PeerId;
use crate::transport::shm::Shm;

/// Its name in the statistics.
pub(in crate::collective) const NAME: &str = "shm_vector";
/// Among more members, waiting for all would cost a neighbourhood call more than its messages do.
const MOST_WITH_NEIGHBORS: usize = 8;

pub(in crate::collective) fn serves(collective: Collective, members: usize, is_cartesian: bool) -> bool {
    can_pair_blocks(collective, is_cartesian) && (!collective.is_neighborhood() || members <= MOST_WITH_NEIGHBORS)
}

#[inline(always)]
fn has_records(collective: Collective) -> bool {
    matches!(collective, Collective::Gatherv | Collective::Allgatherv)
}

enum Data<'a> {
    Lists(Blocks<'a>),
    Records(Records<'a>),
}

/// One member's part in the round. The communicator is on one host, so a member's number is its rank.
struct Round<'a> {
    data: Data<'a>,
    me: usize,
    /// The length of its post, if it makes one.
    width: Option<usize>,
    /// The members whose posts it reads. It skips itself.
    sources: Range<usize>,
}

impl<'a> Round<'a> {
    #[inline(always)]
    fn new(operation: &'a Operation<'a>, ranks: &'a RankMap) -> Self {
        let (me, all) = (ranks.rank as usize, 0..ranks.processes.len());
        if has_records(operation.key.collective) {
            let records = Records::new(operation, ranks, ShmTeam::POST_BYTES);
            let (width, sources) =
                (records.sends().then(|| records.record_len()), if records.receives() { all } else { 0..0 });
            return Self { data: Data::Records(records), me, width, sources };
        }
        let blocks = Blocks::new(operation, ranks);
        let width =
            blocks.sends().then(|| Some(blocks.list_len()).filter(|&len| len <= ShmTeam::POST_BYTES).unwrap_or(0));
        let sources = blocks.root.map_or(all, |root| root as usize..root as usize + 1);
        Self { data: Data::Lists(blocks), me, width, sources }
    }

    #[inline(always)]
    fn others(&self) -> impl Iterator<Item = usize> + use<> {
        let me = self.me;
        self.sources.clone().filter(move |&member| member != me)
    }

    /// Returns `false` if the slot is not free yet.
    #[inline(always)]
    fn try_post(&self, team: &mut ShmTeam, shm: &mut Shm, state: &CallState) -> bool {
        let Some(width) = self.width else { return true };
        let is_free = team.is_slot_free(shm, 0);
        if is_free {
            team.post(shm, 0, width, state, |slot, stores| match &self.data {
                Data::Lists(_) if width == 0 => {}
                Data::Lists(blocks) => blocks.write_list(slot, stores),
                Data::Records(records) => records.write_record(slot, stores),
            });
        }
        is_free
    }

    /// Whether all sources have posted. Those before `next` are known to have.
    #[inline(always)]
    fn have_posted(&self, next: &mut usize, team: &ShmTeam, shm: &Shm, state: &mut CallState) -> bool {
        let first = self.sources.start.max(*next);
        let mut rest = (first..self.sources.end).filter(|&member| member != self.me);
        *next = rest.find(|&member| team.is_waiting_for(shm, 0, member, state)).unwrap_or(self.sources.end);
        *next == self.sources.end
    }

    /// Reads the posts, and ends the round. Returns what a gatherv has yet to [settle](Records::settle).
    ///
    /// # Safety
    /// All sources [have posted](Self::have_posted).
    #[inline(always)]
    unsafe fn finish(&self, team: &mut ShmTeam, shm: &mut Shm, state: &mut CallState) -> Vec<(u32, bool)> {
        // SAFETY: only sources are read, and the caller has seen their posts.
        let post = |member| unsafe { team.whole_post(member) };
        let unsettled = match &self.data {
            Data::Records(records) => records.store(post, state),
            Data::Lists(blocks) => {
                state.is_served = self.width != Some(0) && self.others().all(|member| !post(member).is_empty());
                if state.is_served {
                    blocks.store(|sender, index| blocks.in_list(post(sender), index), state);
                }
                Vec::new()
            }
        };
        let width = self.others().next().map_or(0, |member| post(member).len());
        team.finish(shm, 0, width);
        team.end_collective(1, self.sources.len() > 1);
        team.wake_waiters(shm);
        unsettled
    }
}

/// What a queued call has yet to do.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Steps {
    PostAndFinish,
    /// The member's blocks do not fit, so its plan can start before the others have posted.
    Post,
    Finish,
}

/// A call, or a part of one, in the queue.
pub(in crate::collective) struct VectorTask {
    call: QueuedCall,
    steps: Steps,
    next: usize,
    /// That of an allgatherv's long blocks, once the round has ended.
    pipeline: Option<Box<Pipeline>>,
    /// A truncation that the round has found. It waits for the pipeline, whose posts would otherwise carry the error flag.
    truncation: Option<Box<Error>>,
}

impl VectorTask {
    pub(super) fn awaited(&self, team: &ShmTeam) -> Vec<PeerId> {
        if let Some(pipeline) = &self.pipeline {
            pipeline.awaited(team)
        } else if self.steps == Steps::Finish {
            team.missing_posts(0, Round::new(&self.call.operation(), &self.call.ranks).sources)
        } else {
            team.slow_readers(0)
        }
    }
}

/// What one communicator keeps from call to call.
#[derive(Default)]
pub(super) struct Vectors {
    backoffs: [Backoff; Collective::ALL.len()],
    counts: CountPool,
    long_blocks: LongBlocks,
}

impl Vectors {
    /// Runs a call at once, polling at most `spin_count` times for the other members.
    #[inline(never)]
    pub(super) fn try_fast_path(
        &mut self,
        (operation, ranks): (&Operation, &RankMap),
        (team, shm): (&mut ShmTeam, &mut Shm),
        state: &mut CallState,
        spin_count: u32,
    ) -> Attempt {
        let backoff = &mut self.backoffs[operation.key.collective as usize];
        if backoff.skips(&operation.key) {
            return Attempt::NotStarted;
        }
        let (round, mut next) = (Round::new(operation, ranks), 0);
        if matches!(&round.data, Data::Records(records) if records.has_messages()) || !round.try_post(team, shm, state)
        {
            return Attempt::NotStarted;
        }
        let mut polls = (0..=spin_count).inspect(|&poll| {
            if poll > 0 {
                std::hint::spin_loop()
            }
        });
        let has_all = round.width != Some(0) && polls.any(|_| round.have_posted(&mut next, team, shm, state));
        // SAFETY: it is used only once all sources have posted.
        let is_long = |records: &Records, member| records.parse(unsafe { team.whole_post(member) }).1.is_none();
        let has_long = |records: &Records| {
            records.receives()
                && (records.sends() && records.is_long() || round.others().any(|member| is_long(records, member)))
        };
        if !has_all || matches!(&round.data, Data::Records(records) if has_long(records)) {
            team.wake_waiters(shm);
            return Attempt::Started;
        }
        // SAFETY: all sources have posted. All blocks with records are short, as are their rooms, so nothing is left to settle.
        unsafe { round.finish(team, shm, state) };
        let is_served = state.is_served || matches!(round.data, Data::Records(_));
        backoff.note(&operation.key, is_served);
        if is_served { Attempt::Done(NAME) } else { Attempt::Declined }
    }

    /// Queues the round, and the messages in case some member's blocks do not fit.
    #[inline(never)]
    pub(super) fn start(&mut self, call: &mut Call) -> Option<&'static str> {
        let key = &call.operation.key;
        if self.backoffs[key.collective as usize].take(key) {
            return None;
        }
        let whole = if call.is_started { Steps::Finish } else { Steps::PostAndFinish };
        let mut queue = |call: &Call, steps, fallback: &Fallback| {
            Stage::Task(Task::Shm(super::ShmTask::Vector(VectorTask {
                call: self.counts.queue(call, fallback),
                steps,
                next: 0,
                pipeline: None,
                truncation: None,
            })))
        };
        if has_records(key.collective) {
            let (wait, task) =
                (self.long_blocks.launch(call, ShmTeam::POST_BYTES), queue(call, whole, &Fallback::NONE));
            call.stages.push_back(task);
            call.stages.extend(wait);
            return Some(NAME);
        }
        let (fits, fallback) = (Round::new(call.operation, &call.team.ranks).width != Some(0), Fallback::of(call));
        let before = if fits { Some(whole) } else { (!call.is_started).then_some(Steps::Post) };
        let (before, after) =
            (before.map(|steps| queue(call, steps, &fallback)), (!fits).then(|| queue(call, Steps::Finish, &fallback)));
        call.stages.extend(before);
        call.stages.extend(fallback.into_stages());
        call.stages.extend(after);
        Some(NAME)
    }

    #[inline(never)]
    pub(super) fn advance(
        &mut self,
        task: &mut VectorTask,
        ShmResources { team, local, .. }: &mut ShmResources,
        state: &mut CallState,
        layers: &mut Layers,
    ) -> Progress {
        let shm = layers.messaging.transport.shm.as_mut().expect("there is a team");
        if let Some(pipeline) = &mut task.pipeline {
            let progress = pipeline.advance(team, shm, state);
            task.truncation.take_if(|_| progress == Progress::Done).into_iter().for_each(|error| state.fail(error));
            return progress;
        }
        let (operation, steps) = (task.call.operation(), task.steps);
        let round = Round::new(&operation, &task.call.ranks);
        if steps != Steps::Finish {
            if !round.try_post(team, shm, state) {
                return Progress::Waiting;
            }
            team.wake_waiters(shm);
            task.steps = Steps::Finish;
        }
        if steps != Steps::Post {
            if !round.have_posted(&mut task.next, team, shm, state) {
                return if steps == Steps::Finish { Progress::Waiting } else { Progress::Advanced };
            }
            if let Data::Records(records) = &round.data {
                // SAFETY: all sources have posted.
                let blocks = records.long_blocks(|member| unsafe { team.whole_post(member) });
                task.pipeline = blocks.map(|blocks| Box::new(Pipeline::allgatherv(*local, blocks)));
            }
            // SAFETY: all sources have posted.
            let unsettled = unsafe { round.finish(team, shm, state) };
            if let Data::Records(records) = &round.data {
                records.settle(unsettled, task.call.id, layers);
            } else {
                self.backoffs[operation.key.collective as usize].note(&operation.key, state.is_served);
                task.call.count(NAME, state, layers);
            }
        }
        self.counts.recycle(&mut task.call);
        if task.pipeline.is_none() {
            return Progress::Done;
        }
        task.truncation = state.error.take_if(|error| matches!(**error, Error::Truncated { .. }));
        Progress::Advanced
    }
}
