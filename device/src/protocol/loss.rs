//! Peers that can no longer be reached, and errors that concern more than one transfer.

use std::collections::BTreeSet;

use super::{ANY_PEER, Chore, Key, Protocol, Stage, Transfer};
use crate::team::Channel;
use crate::transport::{Cause, Transport};
use crate::{Error, Outcome};

impl Protocol {
    /// The peers that have been lost, in order.
    pub(crate) fn losses(&self) -> &[(u32, Cause)] {
        &self.losses
    }

    /// Reports a [grave](Error::is_grave) error in a collective on any channel of a context.
    #[cold]
    pub(crate) fn raise(&mut self, channel: u64, error: &Error) {
        self.alarms.push((Channel::context_of(channel), error.clone()));
        self.alert = true;
    }

    /// Fails the receives from any source that wait in `contexts`, whose message may have been the lost peer's to send.
    /// In a context that has none, the next that would wait fails. Later ones go on, so that a program can carry on without
    /// the peer.
    pub(crate) fn fail_wildcards(&mut self, contexts: &BTreeSet<u64>, error: &Error) {
        let mut untold = contexts.clone();
        for id in self.transfers.ids() {
            if let Some(&Transfer { stage: Stage::Posted(place), .. }) = self.transfers.get(id)
                && let Key { context, peer: ANY_PEER, .. } = self.posted.pattern(place)
                && contexts.contains(&context)
            {
                untold.remove(&context);
                self.posted.remove(place);
                self.transfers[id].outcome = Outcome::failed(error.clone());
                self.finish(id);
            }
        }
        untold.into_iter().for_each(|context| self.untold.entry(context).or_default().push_back(error.clone()));
    }

    /// The end of a receive that has found no message, if a loss rules one out.
    #[inline(always)]
    pub(super) fn failure_of(&mut self, pattern: &Key) -> Option<Outcome> {
        if self.losses.is_empty() { None } else { self.blame_a_loss(pattern).map(Outcome::failed) }
    }

    #[cold]
    fn blame_a_loss(&mut self, pattern: &Key) -> Option<Error> {
        if pattern.peer != ANY_PEER {
            return Some(Error::Peer { peer: pattern.peer, cause: self.links.get(pattern.peer)?.lost.clone()? });
        }
        self.untold.get_mut(&pattern.context)?.pop_front()
    }

    pub(super) fn fail(&mut self, id: u32, cause: Cause) {
        let transfer = &mut self.transfers[id];
        transfer.outcome.error = Some(Box::new(Error::Peer { peer: transfer.peer, cause }));
        self.finish(id);
    }

    /// Ends everything that depends on `peer`. What the transport is moving ends when it says so.
    #[cold]
    pub(super) fn abandon(&mut self, transport: &mut impl Transport, peer: u32, cause: Cause) {
        tracing::debug!(peer, cause, "lost a peer");
        let link = self.links.open(peer, || transport.path(peer));
        let cause = link.lost.get_or_insert(cause).clone();
        if self.losses.iter().all(|&(other, _)| other != peer) {
            self.losses.push((peer, cause.clone()));
            self.alert = true;
        }
        link.clear();

        let involved = self.transfers.iter().filter(|(_, transfer)| transfer.peer == peer);
        let involved: Vec<_> = involved.map(|(id, transfer)| (id, transfer.stage)).collect();
        self.chores.retain(|chore| match chore {
            Chore::Accept(id) | Chore::Deliver { send: id, .. } | Chore::Withdraw { send: id, .. } => {
                self.transfers[*id].peer != peer
            }
            Chore::Abandon(other, _) => *other != peer,
            Chore::FetchHeldBack => true,
        });
        for (id, stage) in involved {
            match stage {
                // One that follows another ends with it.
                Stage::Done | Stage::Following(_) => continue,
                Stage::Moving { .. } => {
                    transport.withdraw(peer, id);
                    continue;
                }
                Stage::Exposed(_) | Stage::Offered { exposed: true, .. } => transport.withdraw(peer, id),
                Stage::Posted(place) => drop(self.posted.remove(place)),
                _ => {}
            }
            self.fail(id, cause.clone());
        }
    }
}
