//! A short collective among many members, in two levels. All members post, the first of each group merges its group's posts and
//! posts that, and whoever needs a result reads those.
//!
//! A group's members are consecutive, so operands stay in rank order. They share a cache where the ranks are placed so.
//!
//! Cost: two flags' latency, and about 2√p posts to read instead of p.

use std::ops::Range;

use rankwise_datatype::Kernel;

use super::{Data, fold};
use crate::collective::component::{CallState, Progress};
use crate::collective::shm::team::ShmTeam;
use crate::peer::PeerId;
use crate::transport::shm::Shm;

/// The round in which all members post, and the one in which the groups' leaders do.
const MEMBERS: u64 = 0;
const GROUPS: u64 = 1;

/// The first member of each group, and then the number of members, whose cache `domains` these are.
///
/// Groups have about √p members, and none spans two domains, unless consecutive members seldom share one.
pub(in crate::collective::shm) fn groups(domains: &[u64]) -> Box<[usize]> {
    let (wanted, mut runs) = (domains.len().isqrt(), Vec::from_iter(domains.chunk_by(|a, b| a == b).map(<[u64]>::len)));
    if runs.len() > 2 * wanted {
        runs = vec![domains.len()];
    }
    let (mut starts, mut start) = (Vec::new(), 0);
    for len in runs {
        let parts = ((len + wanted / 2) / wanted).max(1);
        starts.extend((0..parts).map(|part| start + part * len / parts));
        start += len;
    }
    starts.into_iter().chain([start]).collect()
}

/// What a member gets.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::collective) enum Output {
    /// All blocks side by side. With no bytes it is a barrier.
    Concatenation,
    /// The combination of all operands, if it is this root or there is none.
    Total(Option<usize>),
    /// That of the operands before its own, and of its own if this is set.
    Prefix(bool),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Step {
    Post,
    /// A leader waits for its group, from this member on.
    Lead(usize),
    /// It waits for the leaders from this group on, and then for members of its own group from this one on.
    Read(usize, usize),
}

pub(in crate::collective) struct Tree {
    kernel: Option<Kernel>,
    data: Data,
    own_group: Range<usize>,
    /// The caller's result is made of the posts of so many groups, and then of these members.
    groups: usize,
    members: Range<usize>,
    step: Step,
}

impl Tree {
    /// An `output` that combines needs a `kernel`.
    pub(in crate::collective::shm) fn new(team: &ShmTeam, output: Output, kernel: Option<Kernel>, data: Data) -> Self {
        let (me, starts) = (team.me(), team.groups());
        let own = starts.partition_point(|&start| start <= me) - 1;
        let (groups, members) = match output {
            Output::Prefix(is_inclusive) => (own, starts[own]..me + usize::from(is_inclusive)),
            Output::Total(Some(root)) if root != me => (0, 0..0),
            _ => (starts.len() - 1, 0..0),
        };
        Self { kernel, data, own_group: starts[own]..starts[own + 1], groups, members, step: Step::Post }
    }

    /// The length of the post of a group with so many `members`.
    fn merged_len(&self, members: usize) -> usize {
        self.data.bytes * if self.kernel.is_some() { 1 } else { members }
    }

    /// # Safety
    /// All of the caller's group have posted.
    unsafe fn merge_group(&self, team: &ShmTeam, out: &mut [u8]) {
        let (posts, bytes) = (team.posts(MEMBERS, self.data.bytes), self.data.bytes);
        // SAFETY: the caller has seen these posts, and a team with groups has no single reader.
        let blocks = self.own_group.clone().map(|member| unsafe { posts.of(member) });
        match self.kernel {
            // SAFETY: all have `bytes` bytes, and lie in different slots.
            Some(kernel) => unsafe { fold(kernel, out.as_mut_ptr(), bytes, blocks.map(<[u8]>::as_ptr)) },
            None => blocks.enumerate().for_each(|(index, block)| out[index * bytes..][..bytes].copy_from_slice(block)),
        }
    }

    /// # Safety
    /// All whose posts make the result have posted.
    unsafe fn read(&self, team: &ShmTeam) {
        let Data { output, bytes, .. } = &self.data;
        // SAFETY: the caller has seen these posts, and a team with groups has no single reader.
        let post = |round, member, len| unsafe { team.posts(round, len).of(member) };
        let groups = team
            .groups()
            .windows(2)
            .take(self.groups)
            .map(|it| (it[0], post(GROUPS, it[0], self.merged_len(it[1] - it[0]))));
        let Some(kernel) = self.kernel else {
            return groups.for_each(|(first, blocks)| output.write(first * bytes, blocks));
        };
        if self.groups + self.members.len() > 0 {
            let operands = groups
                .map(|(_, merged)| merged)
                .chain(self.members.clone().map(|member| post(MEMBERS, member, *bytes)));
            // SAFETY: all have `bytes` bytes, and the operands lie in slots.
            unsafe { fold(kernel, output.at(0, *bytes), *bytes, operands.map(<[u8]>::as_ptr)) };
        }
    }

    /// Goes as far as the other members allow.
    pub(in crate::collective::shm) fn advance(
        &mut self,
        team: &mut ShmTeam,
        shm: &mut Shm,
        state: &mut CallState,
    ) -> Progress {
        let (before, me) = (self.step, team.me());
        if self.step == Step::Post && team.is_slot_free(shm, GROUPS) {
            team.post(shm, MEMBERS, self.data.bytes, state, |slot, stores| self.data.input.read_with(0, slot, stores));
            team.wake_waiters(shm);
            self.step = if me == self.own_group.start { Step::Lead(me + 1) } else { Step::Read(0, self.members.start) };
        }
        if let Step::Lead(next) = self.step {
            let missing = (next..self.own_group.end).find(|&member| team.is_waiting_for(shm, MEMBERS, member, state));
            self.step = missing.map_or(Step::Read(0, self.members.start), Step::Lead);
            if missing.is_none() {
                // SAFETY: all of the group have posted.
                let merge = |slot: &mut [u8], _| unsafe { self.merge_group(team, slot) };
                team.post(shm, GROUPS, self.merged_len(self.own_group.len()), state, merge);
                team.wake_waiters(shm);
            }
        }
        if let Step::Read(group, member) = self.step {
            let mut is_missing = |round, member| member != me && team.is_waiting_for(shm, round, member, state);
            let group =
                (group..self.groups).find(|&group| is_missing(GROUPS, team.groups()[group])).unwrap_or(self.groups);
            let member =
                (member..self.members.end).find(|&member| is_missing(MEMBERS, member)).unwrap_or(self.members.end);
            self.step = Step::Read(group, member);
            if self.step == Step::Read(self.groups, self.members.end) {
                // SAFETY: all whose posts make the result have posted.
                unsafe { self.read(team) };
                team.finish(shm, GROUPS, 0);
                team.end_collective(2, self.groups + 1 == team.groups().len());
                team.wake_waiters(shm);
                return Progress::Done;
            }
        }
        if self.step == before { Progress::Waiting } else { Progress::Advanced }
    }

    /// A leader that has posted in the first round waits in turn, so the members that have not are named.
    pub(in crate::collective::shm) fn awaited(&self, team: &ShmTeam) -> Vec<PeerId> {
        let needed = 0..team.groups()[self.groups].max(self.members.end);
        match self.step {
            Step::Post => team.slow_readers(GROUPS),
            Step::Lead(_) => team.missing_posts(MEMBERS, self.own_group.clone()),
            Step::Read(..) => {
                let leaders = team.groups()[..self.groups]
                    .iter()
                    .flat_map(|&leader| team.missing_posts(GROUPS, leader..leader + 1));
                Some(team.missing_posts(MEMBERS, needed))
                    .filter(|late| !late.is_empty())
                    .unwrap_or_else(|| leaders.collect())
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn groups_follow_the_caches_where_consecutive_ranks_share_them() {
        let sizes = |domain: fn(u64) -> u64| {
            Vec::from_iter(groups(&Vec::from_iter((0..128).map(domain))).windows(2).map(|it| it[1] - it[0]))
        };
        assert_eq!(sizes(|rank| rank / 8), [8; 16]);
        assert_eq!(sizes(|rank| rank / 64), [10, 11, 11, 10, 11, 11].repeat(2));
        assert_eq!(sizes(|rank| rank % 2), sizes(|_| 0));
    }

    proptest! {
        #[test]
        fn groups_tile_the_members_and_none_is_too_long(runs in prop::collection::vec(1..60usize, 1..12)) {
            let domains = Vec::from_iter((0..).zip(runs).flat_map(|(domain, len)| vec![domain; len]));
            let starts = groups(&domains);
            prop_assert_eq!((starts[0], starts[starts.len() - 1]), (0, domains.len()));
            prop_assert!(starts.windows(2).all(|it| (1..=2 * domains.len().isqrt()).contains(&(it[1] - it[0]))));
        }
    }
}
