//! The rendezvous protocol, for messages that are long or synchronous, or whose sender has no eager credits left.
//!
//! The sender registers its buffer if it can, and sends an RTS (ready to send). Once that has matched, the receiver takes
//! the first of these ways that works:
//!
//! | Way | The receiver | The sender |
//! |---|---|---|
//! | Get | Reads the data, and sends a FIN. | Completes on the FIN. |
//! | Tagged | Posts a tagged receive, and sends a CTS (clear to send) with its tag. | Sends to that tag. |
//! | Frames | Sends a CTS without a tag. | Copies the data into active messages. |
//!
//! Frames serve for types with gaps, for memory that cannot be registered, and for operands that are reduced as they arrive.
//! The receiver asks for no more than fits, so no transport ever sees truncation.

use super::matching::Pattern;
use super::unexpected::{Arrival, Content};
use super::wire::{Packet, Rts};
use super::zero_copy::Kind;
use super::{Envelope, Messaging, PendingOperation, Pt2pt, Stage};
use crate::am::{Fault, MALFORMED, Worker};
use crate::peer::PeerId;
use crate::request::Completion;
use crate::transport::{Transport, Usage, ZeroCopy};

/// What a receiver wants of a send whose RTS it has had.
#[derive(Clone, Copy)]
pub(super) enum Answer {
    /// Nothing more.
    Done,
    Tagged {
        len: usize,
        tag: u64,
    },
    Frames {
        len: usize,
        receive: u32,
    },
}

impl Pt2pt {
    pub(super) fn on_rts(
        &mut self,
        worker: &mut Worker,
        peer: PeerId,
        envelope: Envelope,
        rts: Rts,
    ) -> Result<(), Fault> {
        if self.unexpected.find_rts(peer, rts.send).is_some() {
            return Err(MALFORMED);
        }
        if rts.lacks_credits && self.unexpected.room() > rts.len {
            worker.grow_eager_grant(peer);
        }
        let key = Pattern::of_message(peer, &envelope);
        if let Some(id) = self.posted.take(&key) {
            self.transfers[id].on_match(peer, &envelope, rts.len, self.unexpected.messages.next_sequence());
            self.accept_rts(worker, id, rts);
            return Ok(());
        }
        let arrival = Arrival::new(&envelope, Content::AtSender { send: rts.send, len: rts.len });
        let place = self.unexpected.push_rts(key, arrival, rts);
        if self.are_both_finalizing(peer) {
            self.refuse(worker, place);
        } else if rts.lacks_credits {
            self.fetch_held_back(worker);
        }
        Ok(())
    }

    /// Has `receive` take the data of `rts`.
    pub(super) fn accept_rts(&mut self, worker: &mut Worker, receive: usize, rts: Rts) {
        self.transfers[receive].stage = Stage::Matched(rts);
        self.defer(worker, PendingOperation::StartRendezvous(receive));
    }

    /// Takes the one answer to the RTS of `send`. Returns the result that the send will have.
    pub(super) fn on_answer(
        &mut self,
        worker: &mut Worker,
        peer: PeerId,
        send: u32,
        answer: Answer,
    ) -> Result<&mut Completion, Fault> {
        let send = send as usize;
        let transfer = self.transfers.get_mut(send).filter(|transfer| transfer.peer == peer).ok_or(MALFORMED)?;
        let is_valid = match answer {
            Answer::Done => true,
            Answer::Tagged { len, .. } => {
                (1..=transfer.region.len()).contains(&len) && self.zero_copy.remote(send).is_some()
            }
            Answer::Frames { len, .. } => len <= transfer.region.len(),
        };
        if !is_valid || !matches!(transfer.stage, Stage::RtsSent { is_answered: false }) {
            return Err(MALFORMED);
        }
        transfer.stage = Stage::RtsSent { is_answered: true };
        self.defer(worker, PendingOperation::Answered(send, answer));
        Ok(&mut self.transfers[send].completion)
    }
}

impl<T: Transport> Messaging<T> {
    /// Sends the RTS of the send at the front of its queue. Returns whether it left.
    pub(super) fn send_rts(&mut self, send: usize, is_synchronous: bool) -> bool {
        let transfer = &self.pt2pt.transfers[send];
        let (peer, len, envelope) = (transfer.peer, transfer.region.len(), transfer.envelope);
        let capabilities = &self.worker.endpoint(peer).capabilities;
        let is_long = len > capabilities.eager_bytes;
        let may_be_zero_copy = match capabilities.zero_copy {
            ZeroCopy::None => false,
            ZeroCopy::Get => is_long,
            ZeroCopy::Tagged => is_long && len <= capabilities.largest_operation,
        };
        if may_be_zero_copy
            && self.pt2pt.zero_copy.remote(send).is_none()
            && let Some(source) =
                transfer.region.iovec().and_then(|buffer| self.transport.register(peer, buffer, Usage::Source))
        {
            self.pt2pt.zero_copy.insert_source(send, source);
        }
        let rts = Rts {
            len,
            send: send as u32,
            remote: self.pt2pt.zero_copy.remote(send),
            lacks_credits: !is_long && !is_synchronous,
        };
        let packet = Packet::Rts(envelope.to_wire(&self.worker.peers, peer), rts);
        let sent = self.worker.try_send(&mut self.transport, peer, &packet, 0, |_, _| {});
        if sent {
            self.pt2pt.transfers[send].stage = Stage::RtsSent { is_answered: false };
            self.pt2pt.remove_send(&mut self.worker, peer, None);
        }
        sent
    }

    /// Chooses the way for a receive that has matched an RTS.
    pub(super) fn start_rendezvous(&mut self, receive: usize) {
        let transfer = &self.pt2pt.transfers[receive];
        let Stage::Matched(Rts { send, remote, .. }) = transfer.stage else { unreachable!("only a match starts one") };
        let (peer, len) = (transfer.peer, transfer.completion.bytes);
        if self.worker.failures().contains_key(&peer) {
            return self.fail_transfer(receive);
        }
        if len == 0 {
            self.worker.reply(peer, &Packet::Fin { send });
            return self.pt2pt.finish(&mut self.worker, receive);
        }
        let buffer = transfer.region.iovec().filter(|_| remote.is_some() && transfer.fold.is_none());
        let destination =
            buffer.and_then(|buffer| self.transport.register(peer, buffer.slice(0, len), Usage::Destination));
        let (Some(remote), Some(destination)) = (remote, destination) else {
            return self.request_frames(receive, send);
        };
        if self.worker.endpoint(peer).capabilities.zero_copy == ZeroCopy::Get {
            self.pt2pt.begin_zero_copy(receive, Kind::Get { remote, send }, Some(destination), len);
            self.advance_zero_copy(receive);
        } else if let Some(tag) = self.transport.tagged_receive(peer, &destination, receive) {
            self.pt2pt.begin_zero_copy(receive, Kind::TaggedReceive, Some(destination), len).set_in_flight(len);
            self.worker.reply(peer, &Packet::Cts { send, receive: receive as u32, len, tag: Some(tag) });
        } else {
            self.transport.deregister(peer, destination);
            self.request_frames(receive, send);
        }
    }

    pub(super) fn request_frames(&mut self, receive: usize, send: u32) {
        let transfer = &mut self.pt2pt.transfers[receive];
        let len = transfer.completion.bytes;
        transfer.stage = Stage::Filling { moved: 0, len };
        self.worker.reply(transfer.peer, &Packet::Cts { send, receive: receive as u32, len, tag: None });
    }

    pub(super) fn act_on_answer(&mut self, send: usize, answer: Answer) {
        let peer = self.pt2pt.transfers[send].peer;
        match answer {
            Answer::Done => {
                self.end_zero_copy(send);
                self.pt2pt.finish(&mut self.worker, send);
            }
            Answer::Tagged { len, tag } => {
                // On a stream socket, a reply behind this data would keep the peer from sending its own data meanwhile.
                self.worker.send_replies(&mut self.transport, peer);
                let source = self.pt2pt.zero_copy.take_registration(send);
                self.pt2pt.begin_zero_copy(send, Kind::TaggedSend { tag }, source, len);
                self.advance_zero_copy(send);
            }
            Answer::Frames { len, receive } => {
                self.end_zero_copy(send);
                self.pt2pt.transfers[send].stage = Stage::Streaming { receive: Some(receive), moved: 0, len };
                self.pt2pt.queues(peer).streams.push_back(send);
                self.pt2pt.schedule(&mut self.worker, peer);
            }
        }
    }
}
