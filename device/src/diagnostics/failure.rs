//! Failure propagation: what becomes of a communicator whose ranks disagree about a collective, or one of whose members
//! has failed or cannot start one.
//!
//! Its ranks can no longer keep in step, so it fails: its collectives, under way or to come, end with one error. Each rank
//! that learns of that tells ⌈log₂ p⌉ others, so that the news gets round ranks that are dead or busy.

use std::collections::{BTreeMap, BTreeSet};

use super::control::RemoteError;
use super::{ControlMessage, consistency};
use crate::collective::{Communicators, Failure, Layers};
use crate::context::{Channel, ContextId};
use crate::error::Error;
use crate::peer::{Cause, PeerId};

#[derive(Default)]
pub(crate) struct FailurePropagation {
    /// The first failure of a process that this one has met, or heard of from a peer.
    first_peer_failure: Option<Error>,
    /// Whether the launcher has reported any.
    is_launcher_reporting: bool,
}

impl FailurePropagation {
    /// Takes the report of the launcher or the monitor that the `lost` are gone. `host` has all processes of their host.
    pub(crate) fn on_report(lost: impl Iterator<Item = PeerId>, cause: &str, host: &[PeerId], layers: &mut Layers) {
        let (worker, network) = (&mut layers.messaging.worker, &mut layers.messaging.transport.network);
        for peer in lost {
            worker.fail_peer(peer, cause.to_owned());
            network.iter_mut().for_each(|network| network.note_death(peer));
        }
        if let Some(network) = network.as_mut().filter(|_| host.iter().all(|peer| worker.failures().contains_key(peer)))
        {
            network.disconnect_host(host);
        }
    }

    /// Notes that the launcher reports failures, and so leaves the failed ranks out of its barriers.
    pub(crate) fn note_reporting_launcher(&mut self) {
        self.is_launcher_reporting = true;
    }

    /// The failure of a process, unless the launcher is one that reports failures.
    pub(crate) fn unannounced_peer_failure(&self) -> Option<&Error> {
        self.first_peer_failure.as_ref().filter(|_| !self.is_launcher_reporting)
    }

    /// Fails the transfers with `peer`, and queues the failure of each communicator that it is in.
    pub(crate) fn on_peer_failure(
        &mut self,
        peer: PeerId,
        cause: Cause,
        communicators: &Communicators,
        layers: &mut Layers,
    ) {
        let (error, messaging) = (Error::Peer { peer, cause }, &mut layers.messaging);
        self.first_peer_failure.get_or_insert_with(|| error.clone());
        messaging.fail_transfers_with(peer);
        let teams = communicators.table.iter().map(|(_, communicator)| &communicator.team);
        let affected: Vec<_> =
            teams.filter(|team| team.ranks.processes.contains(&peer)).map(|team| team.context).collect();
        // A receive may have outlived its communicator, whose members are then unknown.
        let open = messaging.wildcard_receives().map(|(_, channel)| channel.context());
        let unknown = open.filter(|&context| communicators.id_of(context).is_none());
        let channels: BTreeSet<_> =
            affected.iter().copied().chain(unknown).map(|context| context.channel(Channel::PointToPoint)).collect();
        messaging.fail_wildcards(&channels, &error);
        // So may a plan.
        let running = layers.executor.running().filter(|(_, schedule)| schedule.peers.contains(&peer));
        for context in affected.into_iter().chain(running.map(|(_, schedule)| schedule.channel.context())) {
            messaging.worker.events.push_collective_failure(context, error.clone());
        }
    }

    /// Applies to a new communicator the failures that are known already.
    pub(crate) fn on_create(id: usize, communicators: &mut Communicators, layers: &mut Layers) {
        let team = &communicators.table[id].team;
        if let Some(error) = team.failure.as_ref().map(|failure| failure.error.clone()) {
            stop_communicator(id, &error, communicators, layers);
        } else if let Some(error) = layers.messaging.worker.failure_among(&team.ranks.processes) {
            layers.messaging.worker.events.push_collective_failure(team.context, error);
        }
    }

    /// Gives each of these contexts the first error that is listed for it, unless it has failed already.
    pub(crate) fn fail_communicators(
        &mut self,
        listed: Vec<(ContextId, Error)>,
        communicators: &mut Communicators,
        layers: &mut Layers,
    ) {
        let mut errors = BTreeMap::new();
        for (context, error) in listed {
            errors.entry(context).or_insert_with(|| match communicators.failure(context) {
                Some(earlier) => earlier.error.clone(),
                None => communicators
                    .team_of(context)
                    .into_iter()
                    .fold(error, |error, team| consistency::locate(team, error)),
            });
        }
        let halted = layers.executor.halt(&mut layers.messaging, &errors);
        for (context, error) in errors {
            if communicators.failure(context).is_some() {
                continue;
            }
            tracing::info!(?context, %error, "a communicator has failed");
            if let Error::Peer { .. } = error {
                self.first_peer_failure.get_or_insert_with(|| error.clone());
            }
            let (plans, id) = (halted.get(&context), communicators.id_of(context));
            let is_reported = plans.is_some_and(|plans| plans.is_reported)
                || id.is_some_and(|id| {
                    communicators.overrides_of(id).any(|(_, overrides)| overrides.oldest().is_some())
                });
            communicators.set_failure(context, Failure { error: error.clone(), is_reported });
            match (id, plans) {
                (Some(id), _) => stop_communicator(id, &error, communicators, layers),
                (None, Some(plans)) => {
                    Self::tell_members(context, &error, (&plans.schedule.peers, plans.schedule.rank), layers)
                }
                (None, None) => {}
            }
        }
    }

    /// Sends a failure from `rank` to the `members` that lie a power of two further round their ring.
    pub(crate) fn tell_members(
        context: ContextId,
        error: &Error,
        (members, rank): (&[PeerId], u32),
        layers: &mut Layers,
    ) {
        let peers = &layers.messaging.worker.peers;
        let message =
            ControlMessage::Failure { context: context.to_global(peers), error: RemoteError::new(error, peers) };
        for distance in (0..u32::BITS).map(|bit| 1 << bit).take_while(|&distance| distance < members.len()) {
            message.send(&mut layers.messaging, members[(rank as usize + distance) % members.len()]);
        }
    }
}

/// Ends the overrides and the consistency check of a communicator that has failed, and tells its other members.
fn stop_communicator(id: usize, error: &Error, communicators: &mut Communicators, layers: &mut Layers) {
    communicators.fail_overrides(id, error, layers);
    let communicator = &mut *communicators.table[id];
    communicator.is_checked = true;
    let team = &communicator.team;
    FailurePropagation::tell_members(team.context, error, (&team.ranks.processes, team.ranks.rank), layers);
    communicators.release_if_unused(id, layers);
}
