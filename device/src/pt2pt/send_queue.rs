//! What the protocol keeps for a peer that has left the fast path: sends that wait, and a message that has arrived in part.

use std::collections::VecDeque;

use super::Pt2pt;
use super::eager::Reassembly;
use crate::am::Worker;
use crate::peer::PeerId;

/// Sends in the order of their calls, from which any can be removed in constant time.
#[derive(Default)]
pub(super) struct SendQueue {
    /// A send that was removed leaves `None`, but never at the front.
    sends: VecDeque<Option<usize>>,
    /// The position of the front. Positions count on as sends leave, and wrap.
    front: u32,
}

impl SendQueue {
    pub(super) fn front(&self) -> Option<usize> {
        *self.sends.front()?
    }
}

#[derive(Default)]
pub(super) struct PeerQueues {
    /// Sends whose envelopes, or eager data, have yet to leave.
    pub(super) sends: SendQueue,
    /// Sends that have had their CTS, and whose data leaves in frames.
    pub(super) streams: VecDeque<usize>,
    pub(super) reassembly: Option<Reassembly>,
    pub(super) is_in_backlog: bool,
    /// Whether the peer has said that it is in finalize.
    pub(super) is_finalizing: bool,
}

impl PeerQueues {
    /// The send whose frame is next.
    pub(super) fn next_send(&self) -> Option<usize> {
        self.sends.front().or(self.streams.front().copied())
    }

    pub(super) fn clear(&mut self) {
        (self.sends, self.streams, self.reassembly) = Default::default();
    }
}

impl Pt2pt {
    #[inline]
    pub(super) fn queues(&mut self, peer: PeerId) -> &mut PeerQueues {
        self.queues.entry(peer).get_or_insert_default()
    }

    /// Puts `peer` in the backlog.
    pub(super) fn schedule(&mut self, worker: &mut Worker, peer: PeerId) {
        worker.needs_flush = true;
        if !std::mem::replace(&mut self.queues(peer).is_in_backlog, true) {
            self.backlog.push(peer);
        }
    }

    /// Appends to the send queue of `peer`, and returns the position.
    pub(super) fn push_send(&mut self, worker: &mut Worker, peer: PeerId, send: usize) -> u32 {
        worker.set_queued(peer, true);
        self.schedule(worker, peer);
        let SendQueue { sends, front } = &mut self.queues(peer).sends;
        sends.push_back(Some(send));
        front.wrapping_add(sends.len() as u32 - 1)
    }

    /// Removes the send at `position`, or else the first, from the send queue of `peer`.
    pub(super) fn remove_send(&mut self, worker: &mut Worker, peer: PeerId, position: Option<u32>) {
        let SendQueue { sends, front } = &mut self.queues(peer).sends;
        sends[position.map_or(0, |position| position.wrapping_sub(*front) as usize)] = None;
        while sends.pop_front_if(|send| send.is_none()).is_some() {
            *front = front.wrapping_add(1);
        }
        worker.set_queued(peer, !sends.is_empty());
    }
}
