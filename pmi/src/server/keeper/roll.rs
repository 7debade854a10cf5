//! What has become of each rank, and whom the barrier still waits for. Free of I/O.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt::Write;

use crate::Whereabouts;
use crate::whereabouts::{name_ranks, report_on};

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Barrier {
    /// Nobody has entered, or others still may.
    Open,
    Over,
    /// Ranks wait for this one, which has exited.
    Hopeless(u32),
}

pub(super) struct Roll {
    size: u32,
    /// The ranks in the barrier, except any that are lost.
    entered: BTreeSet<u32>,
    finalised: BTreeSet<u32>,
    /// The ranks that have exited without being lost.
    exited: BTreeSet<u32>,
    lost: BTreeMap<u32, String>,
}

impl Roll {
    pub(super) fn new(size: u32) -> Self {
        let (entered, finalised, exited, lost) = Default::default();
        Self { size, entered, finalised, exited, lost }
    }

    pub(super) fn enter(&mut self, rank: u32) {
        if !self.lost.contains_key(&rank) {
            self.entered.insert(rank);
        }
    }

    pub(super) fn finalise(&mut self, rank: u32) {
        self.finalised.insert(rank);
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
        !(self.finalised.contains(&rank) || self.exited.contains(&rank) || self.lost.contains_key(&rank))
    }

    /// How the barrier stands. One that is over is told once, and the next begins.
    pub(super) fn barrier(&mut self) -> Barrier {
        if self.entered.is_empty() {
            Barrier::Open
        } else if self.entered.len() + self.lost.len() == self.size as usize {
            self.entered.clear();
            Barrier::Over
        } else {
            self.exited.difference(&self.entered).next().map_or(Barrier::Open, |&rank| Barrier::Hopeless(rank))
        }
    }

    /// What `rankwise status` shows.
    pub(super) fn report(&self, answers: &HashMap<u32, Whereabouts>) -> String {
        // A rank in the launcher's barrier may be unable to answer, as it is while MPI_Init waits there.
        let is_mute = |rank: &u32| self.entered.contains(rank) && !answers.contains_key(rank);
        let (mute, others): (Vec<_>, Vec<_>) = (0..self.size).filter(|&rank| self.is_active(rank)).partition(is_mute);
        let mut text = report_on(others.into_iter().map(|rank| (rank, answers.get(&rank))));
        let finished = self.finalised.union(&self.exited).copied().filter(|rank| !self.lost.contains_key(rank));
        for (ranks, state) in [(mute, "in MPI_Init or MPI_Finalize, waiting for all"), (finished.collect(), "finished")]
        {
            if !ranks.is_empty() {
                let _ = writeln!(text, "  {}: {state}", name_ranks(ranks));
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
        let mut roll = Roll::new(3);
        for rank in [1, 1, 2] {
            roll.enter(rank);
        }
        roll.lose(2, String::new());
        assert_eq!(roll.barrier(), Barrier::Open);
        roll.enter(0);
        assert_eq!([roll.barrier(), roll.barrier()], [Barrier::Over, Barrier::Open]);
        roll.enter(0);
        roll.lose(1, String::new());
        assert_eq!(roll.barrier(), Barrier::Over);
    }

    #[test]
    fn a_barrier_is_hopeless_without_a_rank_that_has_exited() {
        let mut roll = Roll::new(2);
        roll.exit(1);
        assert_eq!(roll.barrier(), Barrier::Open);
        roll.enter(0);
        assert_eq!(roll.barrier(), Barrier::Hopeless(1));
    }
}
