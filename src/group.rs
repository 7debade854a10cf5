//! Ordered sets of ranks.

use std::fmt;

use rankwise_core as core;

use crate::{Class, Error, Result};

/// An ordered set of the job's processes, from [`Communicator::group`](crate::Communicator::group). None of its calls
/// communicates. Groups are equal if they have the same members in the same order.
///
#[doc = example!(
    "let all = world.group();"
    "let (ends, rest) = (all.include(&[size - 1, 0])?, all.exclude(&[0])?);"
    "assert_eq!(ends.union(&rest).size(), size);"
    "assert_eq!(ends.intersection(&rest), all.include(&[size - 1])?);"
    "assert_eq!(ends.difference(&rest).rank(), (rank == 0).then_some(0));"
    "assert_eq!(ends.translate(&[0, 1], &rest)?, [Some(size - 2), None]);"
)]
#[derive(Clone)]
pub struct Group(pub(crate) core::Group);

/// Ranks as the core takes them. It checks them against their group.
pub(crate) fn narrow(ranks: &[usize]) -> Result<Vec<u32>> {
    let too_great = |rank| Error::new(Class::Rank, format_args!("rank {rank} is out of range"));
    ranks.iter().map(|&rank| u32::try_from(rank).map_err(|_| too_great(rank))).collect()
}

/// A rank from the core.
pub(crate) fn widen(rank: u32) -> usize {
    rank as usize
}

impl Group {
    /// The caller's place in it, if it is a member.
    pub fn rank(&self) -> Option<usize> {
        self.0.rank().map(widen)
    }

    /// The number of members.
    pub fn size(&self) -> usize {
        widen(self.0.size())
    }

    /// The members with these ranks, in this order. No rank may come twice.
    pub fn include(&self, ranks: &[usize]) -> Result<Self> {
        self.0.include(&narrow(ranks)?).map(Self)
    }

    /// The members with other ranks than these. No rank may come twice.
    pub fn exclude(&self, ranks: &[usize]) -> Result<Self> {
        self.0.exclude(&narrow(ranks)?).map(Self)
    }

    /// Its members, and then the rest of `other`'s.
    pub fn union(&self, other: &Self) -> Self {
        Self(self.0.union(&other.0))
    }

    /// Its members that are also in `other`.
    pub fn intersection(&self, other: &Self) -> Self {
        Self(self.0.intersection(&other.0))
    }

    /// Its members that are not in `other`.
    pub fn difference(&self, other: &Self) -> Self {
        Self(self.0.difference(&other.0))
    }

    /// The rank in `other`, if any, of each of these members.
    pub fn translate(&self, ranks: &[usize], other: &Self) -> Result<Vec<Option<usize>>> {
        Ok(self.0.translate(&narrow(ranks)?, &other.0)?.into_iter().map(|rank| rank.map(widen)).collect())
    }
}

impl PartialEq for Group {
    fn eq(&self, other: &Self) -> bool {
        self.0.processes() == other.0.processes()
    }
}

impl Eq for Group {}

/// Shows each member's rank in the job.
impl fmt::Debug for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Group").field(self.0.processes()).finish()
    }
}
