//! Finalize: sends that nobody will receive, and operations that other threads are still blocked in.
//!
//! A process that finalizes says so to each peer for which it has an unfinished send. Once both are finalizing, no
//! receive can be posted and no send can be cancelled, so the receiver refuses each RTS that has not matched.

use std::collections::{BTreeMap, BTreeSet};

use super::wire::Packet;
use super::{Awaited, Messaging, Pt2pt, Stage};
use crate::am::Worker;
use crate::context::ChannelId;
use crate::error::Error;
use crate::peer::PeerId;
use crate::transport::Transport;

/// The number and the bytes of the program's messages that were never received, by channel, sender and tag.
pub(crate) type Unreceived = BTreeMap<(ChannelId, PeerId, u32), (u64, u64)>;

/// How far this process has come in finalize.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Phase {
    #[default]
    Running,
    /// The program can start no more sends.
    Finalizing,
    /// The transports have closed.
    Closed,
}

impl<T: Transport> Messaging<T> {
    pub(crate) fn begin_finalize(&mut self) {
        if self.pt2pt.phase != Phase::Running {
            return;
        }
        self.pt2pt.phase = Phase::Finalizing;
        self.restrict();
        let sends = self.pt2pt.transfers.iter().filter(|(_, transfer)| transfer.envelope.is_point_to_point());
        let receivers: BTreeSet<_> = sends
            .filter_map(|(id, _)| if let Awaited::Receiver(key) = self.awaited(id)? { Some(key.peer) } else { None })
            .collect();
        receivers.into_iter().for_each(|peer| self.worker.reply(peer, &Packet::Finalizing));
        let places = self.pt2pt.unexpected.rts_from(|peer| self.pt2pt.are_both_finalizing(peer));
        places.into_iter().for_each(|place| self.pt2pt.refuse(&mut self.worker, place));
        self.flush();
    }

    /// Stops all traffic, and returns what was never received.
    pub(crate) fn close(&mut self) -> Unreceived {
        let pt2pt = &mut self.pt2pt;
        (pt2pt.phase, pt2pt.is_restricted) = (Phase::Closed, true);
        for place in pt2pt.unexpected.messages.iter().map(|(place, ..)| place).collect::<Vec<_>>() {
            pt2pt.count_unreceived(place);
        }
        pt2pt.pending.clear();
        pt2pt.backlog.clear();
        pt2pt.zero_copy.retries.clear();
        pt2pt.queues.values_mut().for_each(|queues| queues.clear());
        self.worker.close();
        std::mem::take(&mut pt2pt.unreceived)
    }

    /// Fails every transfer that has not completed. Unless the network `is_shut`, those whose buffers it holds never do.
    pub(crate) fn fail_unfinished(&mut self, is_shut: bool) {
        let pt2pt = &mut self.pt2pt;
        for id in 0..pt2pt.transfers.capacity() {
            match pt2pt.transfers.get(id).map(|transfer| transfer.stage) {
                // One that follows another completes with it.
                None | Some(Stage::Done | Stage::Following(_)) => continue,
                Some(Stage::ZeroCopy) if !is_shut => continue,
                Some(Stage::Posted(place)) => _ = pt2pt.posted.remove(place),
                Some(_) => {}
            }
            pt2pt.transfers[id].completion.error = Some(Box::new(Error::Finalized));
            pt2pt.finish(&mut self.worker, id);
        }
    }
}

impl Pt2pt {
    pub(super) fn on_finalizing(&mut self, worker: &mut Worker, peer: PeerId) {
        if !std::mem::replace(&mut self.queues(peer).is_finalizing, true) && self.phase != Phase::Running {
            self.unexpected.rts_from(|sender| sender == peer).into_iter().for_each(|place| self.refuse(worker, place));
        }
    }

    /// Whether a receive can no longer be posted for an RTS from `peer`, nor `peer` cancel it.
    pub(super) fn are_both_finalizing(&self, peer: PeerId) -> bool {
        self.phase != Phase::Running && self.queues.get(peer).is_some_and(|queues| queues.is_finalizing)
    }

    /// Refuses the queued RTS at `place`, if it is of one of the program's sends.
    pub(super) fn refuse(&mut self, worker: &mut Worker, place: u32) {
        if self.count_unreceived(place) {
            let dequeued = self.dequeue(worker, place);
            let send = dequeued.rts.expect("only an RTS is refused").send;
            worker.reply(dequeued.key.peer, &Packet::Refused { send });
        }
    }

    /// Returns whether the message at `place` is one of the program's sends.
    fn count_unreceived(&mut self, place: u32) -> bool {
        let (key, arrival) = self.unexpected.messages.get(place);
        let envelope = arrival.envelope(key);
        if envelope.is_point_to_point() {
            let (count, bytes) = self.unreceived.entry((key.channel, key.peer, envelope.tag as u32)).or_default();
            (*count, *bytes) = (*count + 1, bytes.saturating_add(arrival.content.len() as u64));
        }
        envelope.is_point_to_point()
    }
}
