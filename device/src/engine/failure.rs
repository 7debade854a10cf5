//! What becomes of a communicator whose ranks disagree about a collective, or one of whose members is lost or cannot start one.
//!
//! Its ranks can no longer keep in step, so it is *condemned*: its collectives, under way or to come, end with one error.
//! Each rank that learns of the verdict passes it to ⌈log₂ p⌉ others, so it gets round the dead and the busy.

use std::collections::{BTreeMap, BTreeSet};

use super::Engine;
use super::post::Letter;
use crate::team::Channel;
use crate::transport::{Cause, Sink};
use crate::{Error, Roster};

impl Engine {
    /// Deals with the letters, losses and grave errors that the layers below have met.
    #[cold]
    pub(super) fn attend(&mut self) {
        while std::mem::take(&mut self.machinery.protocol.alert) {
            while let Some((peer, cause)) = self.machinery.protocol.losses().get(self.mourned).cloned() {
                self.mourned += 1;
                self.mourn(peer, cause);
            }
            self.resume_overrides();
            let alarms = std::mem::take(&mut self.machinery.protocol.alarms).into_iter().map(|(context, error)| {
                let team = self.places.get(&context).map(|&id| &self.communicators[id].team);
                (context, team.map_or(error.clone(), |team| team.explain(error)))
            });
            self.condemn_all(alarms.collect());
            let mut verdicts = Vec::new();
            for (from, letter) in self.post.collect(&mut self.machinery) {
                match letter {
                    Letter::Statement(context, statement) => self.file(context, from, statement),
                    Letter::Verdict(context, error) => verdicts.push((context, error)),
                    Letter::Inquiry => self.inquiries.askers.push(from),
                    Letter::WaitState(whereabouts) => self.inquiries.hear(from, whereabouts),
                }
            }
            self.condemn_all(verdicts);
        }
        self.machinery.protocol.alert = self.post.is_expecting();
    }

    /// Takes the launcher's word that a process is gone. `hosts` labels each process with its host.
    pub(crate) fn hear_of_loss(&mut self, peer: u32, cause: Cause, hosts: &[u32]) {
        self.is_told = true;
        self.machinery.routes.network.iter_mut().for_each(|network| network.note_death(peer));
        self.lose(peer, cause);
        let host = (0..).zip(hosts).filter(|&(_, host)| Some(host) == hosts.get(peer as usize));
        let (host, losses): (Vec<u32>, _) =
            (host.map(|(process, _)| process).collect(), self.machinery.protocol.losses());
        if host.iter().all(|process| losses.iter().any(|(lost, _)| lost == process)) {
            self.machinery.routes.network.iter().for_each(|network| network.sever(&host));
        }
    }

    pub(super) fn lose(&mut self, peer: u32, cause: Cause) {
        if self.machinery.protocol.has(peer) {
            self.machinery.protocol.lost(peer, cause);
            self.progress();
        }
    }

    /// A loss that this process has met or heard of from a peer, unless its launcher is one that tells of losses.
    pub(crate) fn unannounced_loss(&self) -> Option<Error> {
        // Every process is a member of the communicator whose context is 0.
        self.machinery.executor.verdict(0).filter(|error| matches!(error, Error::Peer { .. }) && !self.is_told).cloned()
    }

    fn mourn(&mut self, peer: u32, cause: Cause) {
        let error = Error::Peer { peer, cause };
        let teams = self.communicators.iter().map(|(_, communicator)| &communicator.team);
        let bereft: Vec<_> =
            teams.filter(|team| team.roster.processes.contains(&peer)).map(|team| team.context).collect();
        // A receive may have outlived its communicator, whose members are then unknown.
        let open = self.machinery.protocol.open_contexts().map(Channel::context_of);
        let forgotten: BTreeSet<_> = open.filter(|context| !self.places.contains_key(context)).collect();
        let channels = bereft.iter().chain(&forgotten).map(|&context| Channel::PointToPoint.of(context));
        self.machinery.protocol.fail_wildcards(&channels.collect(), &error);
        // So may a plan.
        let running = self.machinery.executor.running().filter(|(_, schedule)| schedule.peers.contains(&peer));
        let running: Vec<_> = running.map(|(_, schedule)| Channel::context_of(schedule.context)).collect();
        self.condemn_all(bereft.into_iter().chain(running).map(|context| (context, error.clone())).collect());
    }

    /// Applies to a new communicator what is known already.
    pub(super) fn inherit(&mut self, id: u32) {
        let (context, roster) = (self.communicators[id].team.context, self.communicators[id].team.roster.clone());
        if self.machinery.executor.verdict(context).is_some() {
            self.sentence(id);
        }
        self.check_members(context, &roster.processes);
    }

    /// Condemns the communicator of these `processes` if one of them is lost.
    #[cold]
    pub(super) fn check_members(&mut self, context: u64, processes: &[u32]) {
        let losses = self.machinery.protocol.losses();
        if let Some((peer, cause)) = losses.iter().find(|(peer, _)| processes.contains(peer)).cloned() {
            self.condemn(context, Error::Peer { peer, cause });
        }
    }

    /// Fails a communicator's collectives on all its ranks, since this one lacks `bytes` of memory to start its part in one.
    #[cold]
    pub fn fail_collectives(&mut self, context: u64, roster: &Roster, bytes: usize) {
        let error = Error::Starved { peer: self.machinery.protocol.me(), bytes };
        self.condemn(context, error.clone());
        if !self.places.contains_key(&context) {
            // A persistent collective has outlived its communicator.
            self.proclaim(context, &error, &roster.processes, roster.rank);
        }
    }

    pub(super) fn condemn(&mut self, context: u64, error: Error) {
        self.condemn_all(vec![(context, error)]);
    }

    /// Gives each of these contexts the first error that is listed for it, unless it has a verdict already.
    pub(super) fn condemn_all(&mut self, mut errors: Vec<(u64, Error)>) {
        let super::Machinery { routes, protocol, executor, .. } = &mut self.machinery;
        errors.retain(|&(context, _)| executor.verdict(context).is_none());
        if errors.is_empty() {
            return;
        }
        let mut verdicts = BTreeMap::new();
        for (context, error) in errors {
            verdicts.entry(context).or_insert(error);
        }
        let halted = executor.halt(protocol, routes, &verdicts);
        for (context, error) in verdicts {
            tracing::info!(context, %error, "a communicator's collectives are over");
            let runs = halted.get(&context);
            let mut is_heard = runs.is_some_and(|runs| runs.is_heard);
            if let Some(&id) = self.places.get(&context) {
                is_heard |= self.sentence(id);
            } else if let Some(runs) = runs {
                self.proclaim(context, &error, &runs.schedule.peers, runs.schedule.rank);
            }
            if !is_heard && matches!(error, Error::Mismatch(_)) {
                self.unheard.push((context, error));
            }
        }
    }

    /// Ends a condemned communicator's overrides, and passes the verdict on. Returns whether that ended any call.
    fn sentence(&mut self, id: u32) -> bool {
        let communicator = &mut *self.communicators[id];
        let (context, roster) = (communicator.team.context, communicator.team.roster.clone());
        let error = self.machinery.executor.verdict(context).expect("it has been condemned").clone();
        let ended = communicator.overrides.condemn(&error, &mut self.shared);
        communicator.audit.settle();
        self.proclaim(context, &error, &roster.processes, roster.rank);
        self.sweep(id);
        ended
    }

    /// Sends a verdict from `rank` to the `processes` that lie a power of two further round their ring.
    fn proclaim(&mut self, context: u64, error: &Error, processes: &[u32], rank: u32) {
        let letter = Letter::Verdict(context, error.clone());
        for distance in (0..u32::BITS).map(|bit| 1 << bit).take_while(|&distance| distance < processes.len()) {
            self.post.send(&mut self.machinery, processes[(rank as usize + distance) % processes.len()], &letter);
        }
    }
}
