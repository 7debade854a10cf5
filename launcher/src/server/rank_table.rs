//! The rank table: the state of each rank, and the job's PMI barrier. Free of I/O.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt::Write;

use rankwise_pmi::format_ranks;

use crate::status::{self, Activity};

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
    /// Whether a rank in the barrier needs all the others.
    is_mandatory: bool,
    /// The ranks that have exited, and that a barrier has gone on without.
    absent: BTreeSet<u32>,
    has_new_absent: bool,
}

impl RankTable {
    pub(super) fn new(size: u32) -> Self {
        let (entered, finalized, exited, lost, absent) = Default::default();
        Self { size, entered, finalized, exited, lost, is_mandatory: false, absent, has_new_absent: false }
    }

    pub(super) fn enter(&mut self, rank: u32, is_optional: bool) {
        if !self.lost.contains_key(&rank) {
            self.entered.insert(rank);
            // A session may follow `MPI_Finalize`.
            self.finalized.remove(&rank);
            self.is_mandatory |= !is_optional;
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
            return Barrier::Pending;
        }
        let has_missing = self.exited.len() > self.absent.len();
        let is_missing = |rank: &&u32| !self.entered.contains(rank) && !self.absent.contains(rank);
        let missing = Vec::from_iter(self.exited.iter().take_while(|_| has_missing).filter(is_missing).copied());
        if let (true, Some(&rank)) = (self.is_mandatory, missing.first()) {
            return Barrier::Deadlocked(rank);
        }
        if self.entered.len() + self.lost.len() + self.absent.len() + missing.len() < self.size as usize {
            return Barrier::Pending;
        }
        self.has_new_absent |= !missing.is_empty();
        self.absent.extend(missing);
        (self.entered, self.is_mandatory) = Default::default();
        Barrier::Complete
    }

    /// All the ranks that barriers have gone on without, if the last has added any.
    pub(super) fn take_absent(&mut self) -> Option<Vec<u32>> {
        std::mem::take(&mut self.has_new_absent).then(|| self.absent.iter().copied().collect())
    }

    /// What `rankwise status` shows.
    pub(super) fn report(&self, answers: &HashMap<u32, Activity>) -> String {
        // A rank in the launcher's barrier may be unable to answer, as it is while MPI_Init waits there.
        let is_blocked_in_pmi =
            |rank: &u32| self.entered.contains(rank) && !matches!(answers.get(rank), Some(Activity::Waiting(..)));
        let (blocked_in_pmi, others): (Vec<_>, Vec<_>) =
            (0..self.size).filter(|&rank| self.is_active(rank)).partition(is_blocked_in_pmi);
        let mut text = status::describe(others.into_iter().map(|rank| (rank, answers.get(&rank))));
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
            rank_table.enter(rank, false);
        }
        rank_table.lose(2, String::new());
        assert_eq!(rank_table.barrier(), Barrier::Pending);
        rank_table.enter(0, false);
        assert_eq!([rank_table.barrier(), rank_table.barrier()], [Barrier::Complete, Barrier::Pending]);
        rank_table.enter(0, false);
        rank_table.lose(1, String::new());
        assert_eq!(rank_table.barrier(), Barrier::Complete);
    }

    #[test]
    fn a_barrier_deadlocks_if_a_rank_has_exited() {
        let mut rank_table = RankTable::new(2);
        rank_table.exit(1);
        assert_eq!(rank_table.barrier(), Barrier::Pending);
        rank_table.enter(0, false);
        assert_eq!(rank_table.barrier(), Barrier::Deadlocked(1));
    }

    #[test]
    fn a_barrier_that_all_find_optional_goes_on_without_the_ranks_that_have_exited() {
        let mut rank_table = RankTable::new(3);
        rank_table.enter(1, true);
        rank_table.exit(0);
        assert_eq!(rank_table.barrier(), Barrier::Pending);
        rank_table.enter(2, true);
        assert_eq!((rank_table.barrier(), rank_table.take_absent()), (Barrier::Complete, Some(vec![0])));
        [1, 2].into_iter().for_each(|rank| rank_table.enter(rank, false));
        assert_eq!((rank_table.barrier(), rank_table.take_absent()), (Barrier::Complete, None));
    }
}
