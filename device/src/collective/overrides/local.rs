//! A communicator's share of its host's memory.

use super::exchange::{Combiner, Seat, TEMPORARY_BYTES};
use crate::collective::Operation;
use crate::collective::RankMap;
use crate::memory::Reducer;
use crate::memory::Region;
use crate::transport::shm::{Board, Shm};

pub(super) struct Local {
    pub(super) board: Board,
    pub(super) seat: Seat,
    temporary: Region,
    /// What `temporary` points into. Exchanges run one at a time, so they share it.
    _memory: Vec<u8>,
}

impl Local {
    /// The board of the caller's node, on which each rank has the lane that `lane_of` gives.
    pub(super) fn new(shm: &Shm, ranks: &RankMap, lane_of: impl Fn(u32) -> u8) -> Self {
        let members = ranks.nodes.ranks_on(ranks.nodes.node_of(ranks.rank));
        let board = shm.board(members.iter().map(|&rank| (ranks.processes[rank as usize], lane_of(rank))));
        let me = ranks.nodes.local_rank(ranks.rank) as usize;
        let seat = Seat { me, members: members.len(), cuts_finely: shm.cuts_finely() };
        let mut memory = vec![0; TEMPORARY_BYTES];
        // SAFETY: the memory is kept, untouched, for as long as the board on which the exchanges run.
        Self { board, seat, temporary: unsafe { Region::bytes(memory.as_mut_ptr(), memory.len()) }, _memory: memory }
    }

    #[inline(always)]
    pub(super) fn combiner(&self, operation: &Operation) -> Combiner {
        let Some(Reducer::Builtin { kernel, element, .. }) = operation.reducer else {
            unreachable!("overrides decline user operations")
        };
        Combiner { kernel, element_bytes: element.size(), temporary: self.temporary.clone() }
    }
}
