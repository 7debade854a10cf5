//! One rank's part in an agreement that holds however many ranks fail. It has no I/O.
//!
//! The coordinator is the lowest rank that has not failed. Each rank sends it a vote, and it sends all ranks their merger,
//! which is the decision. When the coordinator fails, each rank sends the next one its decision if it has one, and else its
//! vote. So a coordinator decides anew only if no living rank has a decision.
//!
//! That needs every rank to learn of every failure in the end, and no living rank to be taken for dead.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

/// A rank's vote, or the merger of several.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Vote {
    /// These are combined by a bitwise and. An intercommunicator has one for each group.
    pub flags: [u32; 2],
    /// The ranks that any voter knows to have failed.
    pub failed: BTreeSet<u32>,
    /// Those whose failure every voter has acknowledged.
    pub acknowledged: BTreeSet<u32>,
    /// One voter's rank, and its count of a context id that nothing uses.
    pub(crate) context: (u32, u64),
    /// Every voter has decided the communicator's agreements before this one.
    pub(crate) first_open: u64,
}

impl Vote {
    fn merge(&mut self, other: Self) {
        self.flags = [0, 1].map(|group| self.flags[group] & other.flags[group]);
        self.failed.extend(other.failed);
        self.acknowledged.retain(|rank| other.acknowledged.contains(rank));
        (self.context, self.first_open) = (self.context.min(other.context), self.first_open.min(other.first_open));
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Ballot {
    Vote(Vote),
    Decision(Vote),
}

/// Ballots, with the ranks to which they go.
pub(crate) type Outbox = Vec<(u32, Ballot)>;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Agreement {
    rank: u32,
    size: u32,
    failed: BTreeSet<u32>,
    /// This rank's, with those that it has received.
    votes: Vote,
    voters: BTreeSet<u32>,
    decision: Option<Vote>,
    /// The last coordinator that this rank has written to. It is this rank once that has told all the decision.
    served: Option<u32>,
}

impl Agreement {
    pub(crate) fn start(rank: u32, size: u32, vote: Vote, out: &mut Outbox) -> Self {
        let (failed, voters) = (vote.failed.clone(), BTreeSet::from([rank]));
        let mut this = Self { rank, size, failed, votes: vote, voters, decision: None, served: None };
        this.advance(out);
        this
    }

    pub(crate) fn decision(&self) -> Option<&Vote> {
        self.decision.as_ref()
    }

    fn living(&self) -> impl Iterator<Item = u32> {
        (0..self.size).filter(|rank| !self.failed.contains(rank))
    }

    /// A rank that this one must hear from.
    pub(crate) fn awaited(&self) -> Option<u32> {
        let coordinator = self.living().next()?;
        // Votes tend to come in the order of their ranks, so the search starts from the end.
        let is_missing = |rank: &u32| !self.voters.contains(rank) && !self.failed.contains(rank);
        if coordinator == self.rank { (0..self.size).rev().find(is_missing) } else { Some(coordinator) }
    }

    pub(crate) fn on_failure(&mut self, rank: u32, out: &mut Outbox) {
        self.failed.insert(rank);
        self.advance(out);
    }

    pub(crate) fn on_ballot(&mut self, from: u32, ballot: Ballot, out: &mut Outbox) {
        match ballot {
            // A later coordinator may have been told that this rank has no decision.
            _ if self.failed.contains(&from) || self.decision.is_some() => return,
            Ballot::Decision(decision) => self.decision = Some(decision),
            Ballot::Vote(vote) => {
                self.votes.merge(vote);
                self.voters.insert(from);
            }
        }
        self.advance(out);
    }

    fn advance(&mut self, out: &mut Outbox) {
        let coordinator = self.living().next().unwrap_or(self.rank);
        if coordinator == self.rank && self.decision.is_none() && self.awaited().is_none() {
            self.decision = Some(Vote { failed: &self.votes.failed | &self.failed, ..self.votes.clone() });
        }
        let ballot = match &self.decision {
            _ if self.served == Some(coordinator) => return,
            Some(decision) => Ballot::Decision(decision.clone()),
            None if coordinator == self.rank => return,
            None => Ballot::Vote(self.votes.clone()),
        };
        self.served = Some(coordinator);
        if coordinator == self.rank {
            out.extend(self.living().filter(|&rank| rank != self.rank).map(|rank| (rank, ballot.clone())));
        } else {
            out.push((coordinator, ballot));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::{BTreeMap, HashSet, VecDeque};

    use super::*;

    /// A job at one moment. What a dead rank has sent may arrive late, or never.
    #[derive(Clone, PartialEq, Eq, Hash)]
    struct Job {
        /// A dead rank has none.
        ranks: Vec<Option<Agreement>>,
        /// The ballots on their way to living ranks, by sender and receiver.
        links: BTreeMap<(u32, u32), VecDeque<Ballot>>,
    }

    impl Job {
        fn after(&self, rank: u32, step: impl FnOnce(&mut Option<Agreement>, &mut Outbox)) -> Self {
            let (mut next, mut out) = (self.clone(), Outbox::new());
            step(&mut next.ranks[rank as usize], &mut out);
            out.into_iter().for_each(|(to, ballot)| next.links.entry((rank, to)).or_default().push_back(ballot));
            let Self { ranks, links } = &mut next;
            // A rank that has decided, or knows the sender to be dead, takes no notice of a ballot.
            let listens = |from, it: &Agreement| it.decision.is_none() && !it.failed.contains(&from);
            links.retain(|&(from, to), link| {
                !link.is_empty() && ranks[to as usize].as_ref().is_some_and(|it| listens(from, it))
            });
            next
        }

        /// The moments that must come next unless a rank dies, and those that may.
        fn successors(&self, most_deaths: usize) -> [Vec<Self>; 2] {
            let dead = Vec::from_iter((0..).zip(&self.ranks).filter(|(_, it)| it.is_none()).map(|(rank, _)| rank));
            let (mut certain, mut possible) = (Vec::new(), Vec::new());
            for &(from, to) in self.links.keys() {
                let mut taken = self.clone();
                let ballot = taken.links.get_mut(&(from, to)).unwrap().pop_front().unwrap();
                let next = taken.after(to, |it, out| it.as_mut().unwrap().on_ballot(from, ballot, out));
                if dead.contains(&from) { &mut possible } else { &mut certain }.push(next);
            }
            for living in self.ranks.iter().flatten() {
                let unknown = dead.iter().filter(|rank| !living.failed.contains(rank));
                certain.extend(
                    unknown.map(|&rank| self.after(living.rank, |it, out| it.as_mut().unwrap().on_failure(rank, out))),
                );
                possible.extend((dead.len() < most_deaths).then(|| self.after(living.rank, |it, _| *it = None)));
            }
            [certain, possible]
        }
    }

    /// Tries every order of arrivals, deaths and notices of them. Returns how many moments there are.
    fn explore(size: u32, most_deaths: usize) -> usize {
        let mut first = Job { ranks: vec![None; size as usize], links: BTreeMap::new() };
        let mut sent = BTreeMap::new();
        for rank in 0..size {
            let (failed, acknowledged, mut out) = Default::default();
            let vote = Vote { flags: [!(1 << rank); 2], failed, acknowledged, context: (rank, 0), first_open: 0 };
            first.ranks[rank as usize] = Some(Agreement::start(rank, size, vote, &mut out));
            sent.extend(out.into_iter().map(|(to, ballot)| ((rank, to), VecDeque::from([ballot]))));
        }
        first.links = sent;
        let (mut seen, mut open) = (HashSet::from([first.clone()]), vec![first]);
        while let Some(job) = open.pop() {
            let [certain, possible] = job.successors(most_deaths);
            let decisions = Vec::from_iter(job.ranks.iter().flatten().map(Agreement::decision));
            assert!(!certain.is_empty() || decisions.iter().all(Option::is_some), "a rank waits for ever");
            let decided = HashSet::<_>::from_iter(decisions.into_iter().flatten());
            assert!(decided.len() <= 1, "living ranks disagree: {decided:?}");
            for (decision, rank) in decided.into_iter().flat_map(|it| (0..size).map(move |rank| (it, rank))) {
                assert!(decision.failed.contains(&rank) || decision.flags[0] >> rank & 1 == 0, "a vote is lost");
                assert!(!decision.failed.contains(&rank) || job.ranks[rank as usize].is_none());
            }
            open.extend(certain.into_iter().chain(possible).filter(|next| seen.insert(next.clone())));
        }
        seen.len()
    }

    #[test]
    fn the_living_agree_in_every_run_of_a_small_job() {
        for (size, most_deaths, least_moments) in [(1, 0, 1), (2, 1, 5), (3, 2, 100), (4, 3, 3000), (5, 2, 10_000)] {
            assert!(explore(size, most_deaths) >= least_moments, "{size} ranks");
        }
    }
}
