//! Ordered sets of processes.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use rankwise_device::PeerId;

use crate::ensure;
use crate::error::Result;

/// The result of comparing two groups or communicators.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Comparison {
    /// The same communicator, or groups of the same processes in the same order.
    Identical,
    /// Two communicators with identical groups.
    Congruent,
    /// The same processes in another order.
    Similar,
    /// Other processes.
    Unequal,
}

/// An ordered set of processes. Clones are cheap, and the default is the empty group.
#[derive(Clone, Debug, Default)]
pub struct Group {
    processes: Arc<[PeerId]>,
    /// The caller's rank in it.
    rank: Option<u32>,
    session: Option<usize>,
}

impl Group {
    /// The group of `processes`, as process `me` sees it.
    pub(crate) fn new(processes: Arc<[PeerId]>, me: Option<PeerId>) -> Self {
        Self {
            rank: processes.iter().position(|&process| Some(process) == me).map(|rank| rank as u32),
            processes,
            session: None,
        }
    }

    pub(crate) fn in_session(self, session: Option<usize>) -> Self {
        Self { session, ..self }
    }

    /// The binding's number for the session that it comes from, unless it is of the world model.
    pub fn session(&self) -> Option<usize> {
        self.session
    }

    /// A group of some of the processes of `sources`, which know whether the caller is one.
    fn derived(processes: impl IntoIterator<Item = PeerId>, sources: [&Self; 2]) -> Self {
        let me = sources.iter().find_map(|source| Some(source.processes[source.rank? as usize]));
        Self::new(processes.into_iter().collect(), me).in_session(sources[0].session.or(sources[1].session))
    }

    /// The process of each member.
    #[inline]
    pub fn processes(&self) -> &Arc<[PeerId]> {
        &self.processes
    }

    /// The number of members.
    #[inline]
    pub fn size(&self) -> u32 {
        self.processes.len() as u32
    }

    /// The caller's rank, if it is a member.
    #[inline]
    pub fn rank(&self) -> Option<u32> {
        self.rank
    }

    fn set(&self) -> HashSet<PeerId> {
        self.processes.iter().copied().collect()
    }

    fn process(&self, rank: u32) -> Result<PeerId> {
        ensure!(rank < self.size(), Rank, "rank {rank} is not in the group, which has {} members", self.size());
        Ok(self.processes[rank as usize])
    }

    /// The members with these ranks, in this order.
    pub fn include(&self, ranks: &[u32]) -> Result<Self> {
        let mut seen = HashSet::new();
        let processes = ranks.iter().map(|&rank| {
            ensure!(seen.insert(rank), Rank, "rank {rank} is listed twice");
            self.process(rank)
        });
        Ok(Self::derived(processes.collect::<Result<Vec<_>>>()?, [self; 2]))
    }

    /// The members with other ranks than these.
    pub fn exclude(&self, ranks: &[u32]) -> Result<Self> {
        Ok(self.difference(&self.include(ranks)?))
    }

    /// The members of this group, and then the rest of `other`'s.
    pub fn union(&self, other: &Self) -> Self {
        Self::derived(self.processes.iter().chain(&*other.difference(self).processes).copied(), [self, other])
    }

    /// The members that are also in `other`.
    pub fn intersection(&self, other: &Self) -> Self {
        self.filter(other, true)
    }

    /// The members that are not in `other`.
    pub fn difference(&self, other: &Self) -> Self {
        self.filter(other, false)
    }

    fn filter(&self, other: &Self, is_in_other: bool) -> Self {
        let others = other.set();
        Self::derived(
            self.processes.iter().copied().filter(|process| others.contains(process) == is_in_other),
            [self; 2],
        )
    }

    /// The rank in `other` of each of these ranks' processes.
    pub fn translate(&self, ranks: &[u32], other: &Self) -> Result<Vec<Option<u32>>> {
        let there: HashMap<_, _> = other.processes.iter().copied().zip(0..).collect();
        ranks.iter().map(|&rank| Ok(there.get(&self.process(rank)?).copied())).collect()
    }

    /// Never [`Comparison::Congruent`].
    pub fn compare(&self, other: &Self) -> Comparison {
        if self.processes == other.processes {
            Comparison::Identical
        } else if self.set() == other.set() {
            Comparison::Similar
        } else {
            Comparison::Unequal
        }
    }
}
