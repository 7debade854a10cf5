//! Finding the mismatches that no data shows, by comparing ledgers.
//!
//! A rank sends a statement to the next member of a communicator when that ends, and when one of its collectives has
//! waited for a second. Unless all members agree, two that are next to each other differ.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use super::Engine;
use super::post::Letter;
use crate::ledger::{Discrepancy, Statement};
use crate::team::Channel;
use crate::{Error, Signature};

/// How long a collective waits before its rank sends statements.
const SUSPICION: Duration = Duration::from_secs(1);
/// And before messages that nothing has received count as evidence. Statements say more, so they get a start.
const CONVICTION: Duration = Duration::from_secs(3);
/// Besides the next member, this many of those that are waited for get a statement, in case that one lags.
const MOST_AWAITED: usize = 2;

/// A communicator's oldest collective that has not ended, as last seen.
struct Stall {
    number: u32,
    since: Instant,
    stated: bool,
}

#[derive(Default)]
pub(super) struct Audit {
    /// Statements that reach beyond this rank's ledger, by their senders.
    held: BTreeMap<u32, Statement>,
    /// Whether the last statement of the member before has been compared in full, or will never be.
    settled: bool,
    stall: Option<Stall>,
    /// A number and a run, found and used within one audit, which thus allocates nothing.
    oldest_run: Option<(u32, u32)>,
}

impl Audit {
    pub(super) fn settle(&mut self) {
        (self.settled, self.held) = (true, BTreeMap::new());
    }

    pub(super) fn is_settled(&self) -> bool {
        self.settled
    }
}

impl Engine {
    /// Takes in a statement. One may come before this rank has made the communicator, or after it has forgotten it.
    pub(super) fn file(&mut self, context: u64, from: u32, statement: Statement) {
        match self.places.get(&context) {
            _ if self.machinery.executor.verdict(context).is_some() => {}
            Some(&id) => {
                self.communicators[id].audit.held.insert(from, statement);
                self.review(id);
            }
            None if statement.is_final() => drop(self.early.insert(context, (from, statement))),
            None => {}
        }
    }

    /// Compares the statements that a communicator holds with its ledger.
    fn review(&mut self, id: u32) {
        let super::Communicator { team, audit, .. } = &mut *self.communicators[id];
        let found = audit.held.iter().find_map(|(&peer, statement)| Some((peer, team.ledger.compare(statement)?)));
        if let Some((peer, discrepancy)) = found {
            let (context, error) = (team.context, team.accuse(peer, discrepancy));
            return self.condemn(context, error);
        }
        audit.held.retain(|_, statement| {
            let is_ahead = statement.count() > team.ledger.count();
            audit.settled |= !is_ahead && statement.is_final();
            is_ahead
        });
        self.sweep(id);
    }

    /// Ends a communicator's ledger, unless it has ended, and sends it on.
    pub(super) fn close_ledger(&mut self, id: u32) {
        let super::Communicator { team, audit, .. } = &mut *self.communicators[id];
        if team.members() == 1 {
            audit.settle();
        } else if !team.ledger.is_closed() && self.machinery.executor.verdict(team.context).is_none() {
            team.ledger.record(team.ledger.date(Signature::END));
            self.post.send(
                &mut self.machinery,
                team.after(1),
                &Letter::Statement(team.context, team.ledger.statement()),
            );
        }
        self.review(id);
    }

    pub(crate) fn close_ledgers(&mut self) {
        self.for_each_communicator(Self::close_ledger);
    }

    /// Whether every closed ledger has been compared. A caller that waits keeps `cursor`, at first 0, from call to call.
    pub(crate) fn is_audited(&self, cursor: &mut u32) -> bool {
        let is_open = |&id: &u32| self.communicators.get(id).is_some_and(|communicator| !communicator.audit.settled);
        (*cursor..self.communicators.ids().end).find(is_open).inspect(|&id| *cursor = id).is_none()
    }

    /// A mismatch that no call has reported.
    pub(crate) fn unheard(&mut self) -> Option<Error> {
        self.unheard.drain(..).next().map(|(_, error)| error)
    }

    /// `action` may remove communicators.
    fn for_each_communicator(&mut self, mut action: impl FnMut(&mut Self, u32)) {
        for id in self.communicators.ids() {
            if self.communicators.get(id).is_some() {
                action(self, id);
            }
        }
    }

    /// Looks into the collectives that have been waiting, in time linear in communicators, runs and unexpected messages.
    pub(crate) fn audit(&mut self, now: Instant) {
        for (run, schedule) in self.machinery.executor.running() {
            if let Some(&id) = self.places.get(&Channel::context_of(schedule.context)) {
                let oldest = self.communicators[id].audit.oldest_run.get_or_insert((schedule.number, run));
                *oldest = (schedule.number, run).min(*oldest);
            }
        }
        let mut suspects = BTreeSet::new();
        self.for_each_communicator(|engine, id| {
            let super::Communicator { team, overrides, audit, .. } = &mut *engine.communicators[id];
            let run = audit.oldest_run.take();
            let number = overrides.oldest().or(run.map(|(number, _)| number));
            audit.stall = number.map(|number| {
                let same = audit.stall.take().filter(|stall| stall.number == number);
                same.unwrap_or(Stall { number, since: now, stated: false })
            });
            match &mut audit.stall {
                Some(stall) if !stall.stated && now - stall.since >= SUSPICION => {
                    stall.stated = true;
                    engine.send_statements(id, run.map(|(_, run)| run));
                }
                Some(stall) if now - stall.since >= CONVICTION => _ = suspects.insert(team.context),
                _ => {}
            }
            engine.review(id);
        });
        if !suspects.is_empty() {
            self.search_leftovers(&suspects);
        }
    }

    fn send_statements(&mut self, id: u32, run: Option<u32>) {
        let super::Communicator { team, overrides, .. } = &*self.communicators[id];
        let mut peers = overrides.awaited(&self.machinery);
        peers.extend(run.into_iter().flat_map(|run| self.machinery.awaited_by(run)));
        peers.retain(|&peer| peer != team.after(1));
        peers.truncate(MOST_AWAITED);
        let letter = Letter::Statement(team.context, team.ledger.statement());
        peers.into_iter().chain([team.after(1)]).for_each(|peer| self.post.send(&mut self.machinery, peer, &letter));
    }

    /// A peer may have run too far ahead for statements to overlap. What it sent on the way is still here.
    fn search_leftovers(&mut self, contexts: &BTreeSet<u64>) {
        let found = self.machinery.protocol.unreceived().filter_map(|(key, signature)| {
            let context = Channel::context_of(key.context);
            if key.context != Channel::Collective.of(context) || !contexts.contains(&context) {
                return None;
            }
            let team = &self.communicators[*self.places.get(&context)?].team;
            let statement = Statement { first: team.ledger.widen((key.tag >> 32) as u32), entries: vec![signature] };
            let discrepancy =
                team.ledger.compare(&statement).filter(|found| matches!(found, Discrepancy::At { .. }))?;
            Some((statement.first, context, team.accuse(key.peer, discrepancy)))
        });
        let mut found: Vec<_> = found.collect();
        found.sort_by_key(|&(number, ..)| number);
        self.condemn_all(found.into_iter().map(|(_, context, error)| (context, error)).collect());
    }
}
