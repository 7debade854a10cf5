//! The processes that this one can name.
//!
//! A process's [`GlobalName`] is the same everywhere. Its [`PeerId`] is an index into this process's [`PeerTable`], which
//! starts with the ranks of its own job, in order, and grows when a process of another job is met.

mod addresses;

use std::fmt;
use std::num::NonZeroU64;

use bytemuck::{Pod, Zeroable};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

pub(crate) use self::addresses::Addresses;

/// Why a peer cannot be reached, in the words of the transport or of the launcher.
pub(crate) type Cause = String;

/// A process, as this one knows it. Only within one job does an id mean the same to two processes.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Pod, Zeroable)]
#[repr(transparent)]
pub struct PeerId(u32);

impl PeerId {
    /// The most peers that a process can have. A context id has room for an id below this.
    pub const LIMIT: u32 = 1 << 24;
    /// `MPI_ANY_SOURCE`, in a receive's pattern.
    pub(crate) const ANY: Self = Self(u32::MAX);

    /// The process that has this rank in the caller's own job.
    #[inline(always)]
    pub const fn of_rank(rank: u32) -> Self {
        Self(rank)
    }

    /// Its position in the peer table, which for a process of the caller's own job is its rank there.
    #[inline(always)]
    pub const fn number(self) -> u32 {
        self.0
    }

    #[inline(always)]
    pub(crate) const fn index(self) -> usize {
        self.0 as usize
    }
}

impl fmt::Display for PeerId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.0, f)
    }
}

impl fmt::Debug for PeerId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Tells a job from all others. Its rank 0 draws it at random.
pub(crate) type JobId = NonZeroU64;

/// A process, as every process of every job knows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct GlobalName {
    pub(crate) job: JobId,
    pub(crate) rank: u32,
}

/// Translates between ids and global names. The processes of this job take no memory in it.
pub(crate) struct PeerTable {
    me: GlobalName,
    job_size: u32,
    /// The processes of other jobs, whose ids follow this job's.
    foreign: Vec<Foreign>,
    foreign_ids: FxHashMap<GlobalName, PeerId>,
}

/// A process of another job.
pub(crate) struct Foreign {
    name: GlobalName,
    /// A process of its job with which it shares memory. It is the same for all of those.
    pub(crate) node: PeerId,
    /// Whether its end is no failure, since it has said that it finalizes or the program has disconnected from it.
    pub(crate) may_end: bool,
    pub(crate) has_ended: bool,
}

impl PeerTable {
    pub(crate) fn new(me: GlobalName, job_size: u32) -> Self {
        Self { me, job_size, foreign: Vec::new(), foreign_ids: FxHashMap::default() }
    }

    #[inline(always)]
    pub(crate) fn me(&self) -> PeerId {
        PeerId(self.me.rank)
    }

    pub(crate) fn job(&self) -> JobId {
        self.me.job
    }

    #[inline(always)]
    pub(crate) fn job_size(&self) -> u32 {
        self.job_size
    }

    #[inline(always)]
    pub(crate) fn is_in_own_job(&self, peer: PeerId) -> bool {
        peer.0 < self.job_size
    }

    pub(crate) fn name(&self, peer: PeerId) -> GlobalName {
        match peer.0.checked_sub(self.job_size) {
            None => GlobalName { job: self.me.job, rank: peer.0 },
            Some(index) => self.foreign[index as usize].name,
        }
    }

    pub(crate) fn foreign(&mut self, peer: PeerId) -> Option<&mut Foreign> {
        self.foreign.get_mut(peer.0.checked_sub(self.job_size)? as usize)
    }

    /// The id of `name`, which is added if it is new. `None` if this job has no such rank, or the table is full.
    pub(crate) fn id(&mut self, name: GlobalName) -> Option<PeerId> {
        if name.job == self.me.job {
            return Some(PeerId(name.rank)).filter(|&peer| self.is_in_own_job(peer));
        }
        let next = self.job_size + self.foreign.len() as u32;
        if next < PeerId::LIMIT && !self.foreign_ids.contains_key(&name) {
            self.foreign_ids.insert(name, PeerId(next));
            self.foreign.push(Foreign { name, node: PeerId(next), may_end: false, has_ended: false });
        }
        self.foreign_ids.get(&name).copied()
    }
}

/// A value for each peer that has needed one. It grows with the highest id that is used.
pub(crate) struct PerPeer<T>(Vec<Option<T>>);

impl<T> Default for PerPeer<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> PerPeer<T> {
    #[inline(always)]
    pub(crate) fn get(&self, peer: PeerId) -> Option<&T> {
        self.0.get(peer.index())?.as_ref()
    }

    #[inline(always)]
    pub(crate) fn get_mut(&mut self, peer: PeerId) -> Option<&mut T> {
        self.0.get_mut(peer.index())?.as_mut()
    }

    #[inline(always)]
    pub(crate) fn entry(&mut self, peer: PeerId) -> &mut Option<T> {
        if peer.index() >= self.0.len() {
            self.grow(peer);
        }
        &mut self.0[peer.index()]
    }

    #[cold]
    fn grow(&mut self, peer: PeerId) {
        assert!(peer.0 < PeerId::LIMIT, "ids come from the peer table");
        self.0.resize_with(peer.index() + 1, || None);
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (PeerId, &T)> {
        (0..).zip(&self.0).filter_map(|(id, value)| Some((PeerId(id), value.as_ref()?)))
    }

    pub(crate) fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.0.iter_mut().flatten()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_table_grows_by_the_processes_of_other_jobs() {
        let name = |job, rank| GlobalName { job: JobId::new(job).unwrap(), rank };
        let mut table = PeerTable::new(name(7, 1), 3);
        let names = [name(7, 2), name(9, 2), name(8, 0), name(9, 2)];
        let ids = names.map(|name| table.id(name).unwrap());
        assert_eq!(ids.map(PeerId::number), [2, 3, 4, 3]);
        assert_eq!(ids.map(|id| table.name(id)), names);
        assert_eq!(table.id(name(7, 3)), None);
    }
}
