//! How the contact with a process of another job ends.
//!
//! No launcher's barrier joins two jobs, so a process that finalizes says goodbye. Over a network it then waits for the
//! answer, since closing its endpoint would discard what is in flight. A process that has ended without a goodbye has
//! failed, unless the program had disconnected from it.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::ControlMessage;
use crate::peer::PeerId;
use crate::pt2pt::Messaging;
use crate::transport::Router;

/// How long a goodbye may be refused before its receiver counts as having ended.
const REFUSAL_TIMEOUT: Duration = Duration::from_secs(10);

/// How long a connection stays open for the answer to a goodbye, which nothing acknowledges.
const ANSWER_GRACE: Duration = Duration::from_millis(500);

/// How long the launcher of a spawned job has to report a death, with its status and cause, before calls fail for it.
const DEATH_GRACE: Duration = Duration::from_secs(3);

#[derive(Default)]
struct Contact {
    /// How many communicators with it have been made and not disconnected.
    connections: u32,
    has_said_goodbye: bool,
    /// When it was first seen to have died.
    died_at: Option<Instant>,
    /// When its goodbye was answered over a network.
    answered_at: Option<Instant>,
    /// Whether this process's own goodbye needs no answer any more.
    has_answered: bool,
}

/// The processes of other jobs that a transport reaches.
#[derive(Default)]
pub(crate) struct Contacts {
    contacts: BTreeMap<PeerId, Contact>,
    /// Whether there have ever been any.
    is_used: bool,
}

fn set_may_end(peer: PeerId, may_end: bool, messaging: &mut Messaging<Router>) {
    messaging.worker.peers.foreign(peer).into_iter().for_each(|foreign| foreign.may_end = may_end);
}

impl Contacts {
    pub(crate) fn contains(&self, peer: PeerId) -> bool {
        self.contacts.contains_key(&peer)
    }

    pub(crate) fn insert(&mut self, peer: PeerId) {
        self.contacts.entry(peer).or_default();
        self.is_used = true;
    }

    pub(crate) fn is_connected(&self, peer: PeerId) -> bool {
        self.contacts.get(&peer).is_some_and(|contact| contact.connections > 0 && !contact.has_said_goodbye)
    }

    /// Counts a communicator of these `members` that has been made, for a `change` of 1, or disconnected, for one of -1.
    pub(crate) fn count_connection(&mut self, members: &[PeerId], change: i32, messaging: &mut Messaging<Router>) {
        for &peer in members {
            let Some(contact) = self.contacts.get_mut(&peer) else { continue };
            contact.connections = contact.connections.saturating_add_signed(change);
            set_may_end(peer, contact.connections == 0 || contact.has_said_goodbye, messaging);
        }
    }

    pub(super) fn on_goodbye(&mut self, from: PeerId, messaging: &mut Messaging<Router>) {
        let Some(contact) = self.contacts.get_mut(&from) else { return };
        (contact.has_said_goodbye, contact.has_answered) = (true, true);
        set_may_end(from, true, messaging);
        if !messaging.transport.other_jobs.reaches(from) {
            contact.answered_at = Some(Instant::now());
            ControlMessage::GoodbyeSeen.send(messaging, from);
        }
    }

    pub(super) fn on_goodbye_seen(&mut self, from: PeerId) {
        self.contacts.entry(from).and_modify(|contact| contact.has_answered = true);
    }

    /// Lets go of the processes that have ended, and fails what still waits for them. Events must have been handled.
    pub(crate) fn review(&mut self, messaging: &mut Messaging<Router>) {
        if !self.is_used {
            return;
        }
        self.contacts.retain(|&peer, contact| {
            let Messaging { transport, worker, .. } = messaging;
            let is_answering = contact.answered_at.is_some_and(|time| time.elapsed() < ANSWER_GRACE);
            let has_left = contact.has_said_goodbye && !is_answering && !worker.backlog().contains(&peer);
            // Its goodbye may be among the frames that have yet to be taken.
            let has_died = || {
                transport.other_jobs.has_ended(peer) && transport.shm.as_ref().is_some_and(|shm| shm.has_received_all())
            };
            let is_dead = has_died()
                && (contact.connections == 0
                    || contact.died_at.get_or_insert_with(Instant::now).elapsed() > DEATH_GRACE);
            let has_ended = has_left || worker.is_shut(peer) && !transport.other_jobs.reaches(peer) || is_dead;
            if has_ended {
                Self::forget(peer, messaging);
                messaging.free_peer(peer);
            }
            !has_ended
        });
        for peer in messaging.busy_peers() {
            if messaging.worker.is_shut(peer) && !messaging.worker.failures().contains_key(&peer) {
                messaging.fail_transfers_with(peer);
            }
        }
    }

    fn forget(peer: PeerId, Messaging { transport, worker, .. }: &mut Messaging<Router>) {
        worker.peers.foreign(peer).into_iter().for_each(|foreign| foreign.has_ended = true);
        worker.fail_peer(peer, "its process has ended".to_owned());
        match &mut transport.network {
            Some(network) if !transport.other_jobs.reaches(peer) => network.forget(peer),
            _ => transport.other_jobs.forget(peer),
        }
    }

    /// A process on this host would take silence for a death. One elsewhere needs a goodbye only if it has a connection.
    pub(crate) fn say_goodbye(&mut self, messaging: &mut Messaging<Router>) {
        for (&peer, contact) in &mut self.contacts {
            let is_near = messaging.transport.other_jobs.reaches(peer);
            let is_told = !contact.has_said_goodbye && (is_near || messaging.worker.has_endpoint(peer));
            contact.has_answered |= is_near || !is_told;
            set_may_end(peer, true, messaging);
            if is_told {
                ControlMessage::Goodbye.send(messaging, peer);
            }
        }
    }

    pub(crate) fn have_all_answered(&self, messaging: &Messaging<Router>) -> bool {
        self.contacts.iter().all(|(&peer, contact)| contact.has_answered || messaging.worker.is_shut(peer))
    }

    /// Has finalize wait no longer for the processes that are disconnected, or that no frame has ever left for. The first
    /// may compute for hours, and the second may have ended. So has one that refuses a goodbye for long.
    pub(crate) fn give_up_on_silent(&mut self, waited: Duration, messaging: &mut Messaging<Router>) {
        let worker = &mut messaging.worker;
        for (&peer, contact) in &self.contacts {
            let may_have_ended =
                !worker.has_sent_to(peer) || waited > REFUSAL_TIMEOUT && worker.backlog().contains(&peer);
            if contact.connections == 0 || may_have_ended && worker.has_only_control_for(peer) {
                worker.shut_endpoint(peer);
            }
        }
    }
}
