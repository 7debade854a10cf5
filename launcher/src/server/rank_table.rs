//! The rank table: the state of each rank, and the job's PMI barrier. Free of I/O.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt::Write;

use rankwise_pmi::WaitState;
use rankwise_pmi::{format_ranks, hang_report_for};

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Barrier {
    /// Nobody has entered, or others still may.
    Pending,
    Complete,
    /// Ranks wait for this one, which has exited.
    Deadlocked(u32),
}

pub(super) struct RankTable {
    size: u32,
    /// The ranks in the barrier, except any that are lost.
    entered: BTreeSet<u32>,
    finalized: BTreeSet<u32>,
    /// The ranks that have exited without being lost.
    exited: BTreeSet<u32>,
    lost: BTreeMap<u32, String>,
}

impl RankTable {
    pub(super) fn new(size: u32) -> Self {
        let (entered, finalized, exited, lost) = Default::default();
        Self { size, entered, finalized, exited, lost }
    }

    pub(super) fn enter(&mut self, rank: u32) {
        if !self.lost.contains_key(&rank) {
            self.entered.insert(rank);
        }
    }

    pub(super) fn finalize(&mut self, rank: u32) {
        self.finalized.insert(rank);
    }

    pub(super) fn exit(&mut self, rank: u32) {
        self.exited.insert(rank);
    }

    pub(super) fn lose(&mut self, rank: u32, cause: String) {
        self.entered.remove(&rank);
        self.exited.remove(&rank);
        self.lost.insert(rank, cause);
    }

    /// Whether other ranks may still count on this one.
    pub(super) fn is_active(&self, rank: u32) -> bool {
        !(self.finalized.contains(&rank) || self.exited.contains(&rank) || self.lost.contains_key(&rank))
    }

    /// The state of the barrier. `Complete` is returned once, and the next barrier then begins.
    pub(super) fn barrier(&mut self) -> Barrier {
        if self.entered.is_empty() {
            Barrier::Pending
        } else if self.entered.len() + self.lost.len() == self.size as usize {
            self.entered.clear();
            Barrier::Complete
        } else {
            self.exited.difference(&self.entered).next().map_or(Barrier::Pending, |&rank| Barrier::Deadlocked(rank))
        }
    }

    /// What `rankwise status` shows.
    pub(super) fn report(&self, answers: &HashMap<u32, WaitState>) -> String {
        // A rank in the launcher's barrier may be unable to answer, as it is while MPI_Init waits there.
        let is_blocked_in_pmi = |rank: &u32| self.entered.contains(rank) && !answers.contains_key(rank);
        let (blocked_in_pmi, others): (Vec<_>, Vec<_>) =
            (0..self.size).filter(|&rank| self.is_active(rank)).partition(is_blocked_in_pmi);
        let mut text = hang_report_for(others.into_iter().map(|rank| (rank, answers.get(&rank))));
        let finished = self.finalized.union(&self.exited).copied().filter(|rank| !self.lost.contains_key(rank));
        for (ranks, state) in
            [(blocked_in_pmi, "in MPI_Init or MPI_Finalize, waiting for all"), (finished.collect(), "finished")]
        {
            if !ranks.is_empty() {
                let _ = writeln!(text, "  {}: {state}", format_ranks(ranks));
            }
        }
        for (rank, cause) in &self.lost {
            let _ = writeln!(text, "  rank {rank}: lost ({cause})");
        }
        text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_barrier_counts_each_rank_once_and_not_the_lost() {
        let mut rank_table = RankTable::new(3);
        for rank in [1, 1, 2] {
            rank_table.enter(rank);
        }
        rank_table.lose(2, String::new());
        assert_eq!(rank_table.barrier(), Barrier::Pending);
        rank_table.enter(0);
        assert_eq!([rank_table.barrier(), rank_table.barrier()], [Barrier::Complete, Barrier::Pending]);
        rank_table.enter(0);
        rank_table.lose(1, String::new());
        assert_eq!(rank_table.barrier(), Barrier::Complete);
    }

    #[test]
    fn a_barrier_deadlocks_if_a_rank_has_exited() {
        let mut rank_table = RankTable::new(2);
        rank_table.exit(1);
        assert_eq!(rank_table.barrier(), Barrier::Pending);
        rank_table.enter(0);
        assert_eq!(rank_table.barrier(), Barrier::Deadlocked(1));
    }
}
