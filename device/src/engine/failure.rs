//! What becomes of a communicator whose ranks disagree about a collective, or one of whose members is lost.
//!
//! Its ranks can no longer keep in step, so it is *condemned*: its collectives, under way or to come, end with one error.
//! Each rank that learns of the verdict passes it to ⌈log₂ p⌉ others, so it gets round the dead and the busy.

use super::Engine;
use super::post::Letter;
use crate::Error;
use crate::team::Channel;
use crate::transport::{Cause, Sink};

impl Engine {
    /// Deals with the letters, losses and grave errors that the layers below have met.
    #[cold]
    pub(super) fn attend(&mut self) {
        while std::mem::take(&mut self.machinery.protocol.alert) {
            while let Some((peer, cause)) = self.machinery.protocol.losses().get(self.mourned).cloned() {
                self.mourned += 1;
                self.mourn(peer, cause);
            }
            for (context, error) in std::mem::take(&mut self.machinery.protocol.alarms) {
                let team = self.places.get(&context).map(|&id| &self.communicators[id].team);
                self.condemn(context, team.map_or(error.clone(), |team| team.explain(error)));
            }
            for (from, letter) in self.post.collect(&mut self.machinery) {
                match letter {
                    Letter::Statement(context, statement) => self.file(context, from, statement),
                    Letter::Verdict(context, error) => self.condemn(context, error),
                    Letter::Inquiry => self.inquiries.askers.push(from),
                    Letter::Whereabouts(whereabouts) => self.inquiries.hear(from, whereabouts),
                }
            }
        }
        self.machinery.protocol.alert = self.post.is_expecting();
    }

    /// Takes the launcher's word that a process is gone.
    pub(crate) fn hear_of_loss(&mut self, peer: u32, cause: Cause) {
        self.is_told = true;
        self.lose(peer, cause);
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
        for &context in &bereft {
            self.machinery.protocol.fail_wildcards(Channel::PointToPoint.of(context), &error);
        }
        // A plan may have outlived its communicator.
        let running = self.machinery.executor.running().filter(|(_, schedule)| schedule.peers.contains(&peer));
        let running: Vec<_> = running.map(|(_, schedule)| Channel::context_of(schedule.context)).collect();
        bereft.into_iter().chain(running).for_each(|context| self.condemn(context, error.clone()));
    }

    /// Applies to a new communicator what is known already.
    pub(super) fn inherit(&mut self, id: u32) {
        let team = &self.communicators[id].team;
        let losses = self.machinery.protocol.losses().iter();
        if self.machinery.executor.verdict(team.context).is_some() {
            self.sentence(id);
        } else if let Some((peer, cause)) = losses.clone().find(|(peer, _)| team.roster.processes.contains(peer)) {
            self.condemn(team.context, Error::Peer { peer: *peer, cause: cause.clone() });
        }
    }

    pub(super) fn condemn(&mut self, context: u64, error: Error) {
        let super::Machinery { routes, protocol, executor, .. } = &mut self.machinery;
        if executor.verdict(context).is_some() {
            return;
        }
        tracing::info!(context, %error, "a communicator's collectives are over");
        let is_heard = executor.halt(protocol, routes, context, error.clone());
        let is_heard = is_heard | self.places.get(&context).copied().is_some_and(|id| self.sentence(id));
        if !is_heard && matches!(error, Error::Mismatch(_)) {
            self.unheard.push((context, error));
        }
    }

    /// Ends a condemned communicator's overrides, and passes the verdict on. Returns whether that ended any call.
    fn sentence(&mut self, id: u32) -> bool {
        let communicator = &mut *self.communicators[id];
        let context = communicator.team.context;
        let error = self.machinery.executor.verdict(context).expect("it has been condemned").clone();
        let ended = communicator.overrides.condemn(&error, &mut self.shared);
        let (team, letter) = (&communicator.team, Letter::Verdict(context, error));
        let distances = (0..u32::BITS).map(|bit| 1 << bit).take_while(|&distance| distance < team.members());
        distances.for_each(|distance| self.post.send(&mut self.machinery, team.after(distance), &letter));
        communicator.audit.settle();
        self.sweep(id);
        ended
    }
}
