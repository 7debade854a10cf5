//! What a peer's failure means for sends and receives.

use std::collections::BTreeSet;

use super::matching::Pattern;
use super::{Messaging, Stage};
use crate::context::{Channel, ChannelId, ContextId};
use crate::error::Error;
use crate::peer::PeerId;
use crate::request::Completion;
use crate::transport::Transport;

impl<T: Transport> Messaging<T> {
    /// Fails every transfer with `peer`, which has failed. One whose buffer the transport holds fails when that lets go.
    #[cold]
    pub(crate) fn fail_transfers_with(&mut self, peer: PeerId) {
        self.run_pending_operations();
        let pt2pt = &mut self.pt2pt;
        pt2pt.queues.get_mut(peer).into_iter().for_each(|queues| queues.clear());
        pt2pt.zero_copy.retries.retain(|&id| pt2pt.transfers[id].peer != peer);
        let involved = pt2pt.transfers.iter().filter(|(_, transfer)| transfer.peer == peer);
        for (id, stage) in involved.map(|(id, transfer)| (id, transfer.stage)).collect::<Vec<_>>() {
            match stage {
                // One that follows another completes with it.
                Stage::Done | Stage::Following(_) => {}
                Stage::ZeroCopy if self.abort_zero_copy(id) => {}
                _ => self.fail_transfer(id),
            }
        }
        self.flush();
    }

    /// Frees what is kept for a peer that has ended, unless a transfer or a message of its is still here.
    pub(crate) fn free_peer(&mut self, peer: PeerId) {
        let pt2pt = &mut self.pt2pt;
        if pt2pt.transfers.iter().all(|(_, transfer)| transfer.peer != peer)
            && pt2pt.unexpected.messages.iter().all(|(_, key, _)| key.peer != peer)
            && !pt2pt.backlog.contains(&peer)
        {
            *pt2pt.queues.entry(peer) = None;
            self.worker.free_endpoint(peer);
        }
    }

    /// Completes a transfer with the failure of its peer. It is in no send queue, and has no operation in flight.
    pub(super) fn fail_transfer(&mut self, id: usize) {
        self.end_zero_copy(id);
        let transfer = &mut self.pt2pt.transfers[id];
        if let Stage::Posted(place) = transfer.stage {
            self.pt2pt.posted.remove(place);
        }
        // The end of a process of another job may be no failure, and so have no cause on record.
        let (peer, cause) = (transfer.peer, self.worker.failures().get(&transfer.peer));
        let cause = cause.map_or(crate::request::HAS_FINALIZED.to_owned(), Clone::clone);
        transfer.completion.error = Some(Box::new(Error::Peer { peer, cause }));
        self.pt2pt.finish(&mut self.worker, id);
    }

    /// Fails the receives from any source that wait on `channels`, whose message may have been the failed peer's to send.
    /// On a channel that has none, the next that would wait fails. Later ones go on, so that a program can carry on without
    /// the peer.
    pub(crate) fn fail_wildcards(&mut self, channels: &BTreeSet<ChannelId>, error: &Error) {
        let mut unreported = channels.clone();
        let waiting: Vec<_> = self.wildcard_receives().filter(|(_, channel)| channels.contains(channel)).collect();
        for (id, channel) in waiting {
            unreported.remove(&channel);
            let transfer = &mut self.pt2pt.transfers[id];
            if let Stage::Posted(place) = transfer.stage {
                self.pt2pt.posted.remove(place);
            }
            transfer.completion = Completion::failed(error.clone());
            self.pt2pt.finish(&mut self.worker, id);
        }
        for channel in unreported {
            self.pt2pt.unreported_failures.entry(channel).or_default().push_back(error.clone());
        }
    }

    pub(crate) fn acknowledge_failures(&mut self, context: ContextId, peers: &[PeerId]) {
        if let Some(unreported) = self.pt2pt.unreported_failures.get_mut(&context.channel(Channel::PointToPoint)) {
            unreported.retain(|error| error.failed_peer().is_none_or(|peer| !peers.contains(&peer)));
        }
    }

    /// Whether no peer has failed, and nothing else may rule out an operation.
    #[inline(always)]
    pub(super) fn is_sound(&self) -> bool {
        self.worker.failures().is_empty() && !self.pt2pt.is_restricted
    }

    /// The result of a receive that has found no message, if a failure, a revocation or finalize rules one out.
    #[inline(always)]
    pub(super) fn failure_of(&mut self, pattern: &Pattern) -> Option<Completion> {
        if self.is_sound() { None } else { self.find_failure(*pattern).map(Completion::failed) }
    }

    #[cold]
    fn find_failure(&mut self, Pattern { channel, peer, .. }: Pattern) -> Option<Error> {
        if let Some(error) = self.pt2pt.refusal(channel, false) {
            Some(error)
        } else if peer == PeerId::ANY {
            self.pt2pt.unreported_failures.get_mut(&channel)?.pop_front()
        } else {
            Some(Error::Peer { peer, cause: self.worker.failures().get(&peer)?.clone() })
        }
    }
}
