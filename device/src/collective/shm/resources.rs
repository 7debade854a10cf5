//! What the shared-memory component holds for one communicator.

use super::pipeline::{Combiner, LocalRank, TEMPORARY_BYTES};
use super::team::ShmTeam;
use crate::collective::{Operation, RankMap};
use crate::memory::{Reducer, Region};
use crate::transport::shm::Shm;

pub(in crate::collective) struct ShmResources {
    pub(super) team: ShmTeam,
    pub(in crate::collective) local: LocalRank,
    pub(super) temporary: Region,
    /// The memory that `temporary` points into. Pipelines run one at a time, so they share it.
    _memory: Vec<u8>,
}

impl ShmResources {
    /// The team of the caller's node, in which each rank has the slot ring that `ring_of` gives.
    pub(super) fn new(shm: &Shm, ranks: &RankMap, ring_of: impl Fn(u32) -> u8) -> Self {
        let members = ranks.nodes.ranks_on(ranks.nodes.node_of(ranks.rank));
        let team = ShmTeam::new(shm, members.iter().map(|&rank| (ranks.processes[rank as usize], ring_of(rank))));
        let me = ranks.nodes.local_rank(ranks.rank) as usize;
        let local = LocalRank { me, members: members.len(), uses_small_chunks: shm.oversubscribed_cores().is_none() };
        let mut memory = vec![0; TEMPORARY_BYTES];
        // SAFETY: `_memory` is reached only through the region, and lives as long as the team on which pipelines run.
        Self { team, local, temporary: unsafe { Region::bytes(memory.as_mut_ptr(), memory.len()) }, _memory: memory }
    }

    #[inline(always)]
    pub(in crate::collective) fn combiner(&self, operation: &Operation) -> Combiner {
        let Some(Reducer::Builtin { kernel, element, .. }) = operation.reducer else {
            unreachable!("a user's operation is combined outside the slots")
        };
        Combiner { kernel, element_bytes: element.size(), temporary: self.temporary.clone() }
    }
}
