//! The rendezvous protocol, for messages that are long or synchronous, or whose sender has no eager credits left.
//!
//! The sender registers its buffer if it can, and sends an RTS (ready to send). Once that has matched, the receiver takes
//! the first of these ways that works:
//!
//! | Way | The receiver | The sender |
//! |---|---|---|
//! | Get | Reads the data, in [stripes] where the peer has several paths, and sends a FIN. | Completes on the FIN. |
//! | Tagged | Posts a tagged receive, and sends a CTS (clear to send) with its tag. | Sends to that tag. |
//! | Frames | Sends a CTS without a tag. | Copies the data into active messages. |
//!
//! Frames serve for types with gaps, for memory that cannot be registered, and for operands that are reduced as they arrive.
//! The receiver asks for no more than fits, so no transport ever sees truncation.

use smallvec::{SmallVec, smallvec};

use super::matching::Pattern;
use super::unexpected::{Arrival, Content};
use super::wire::{Packet, Rts};
use super::zero_copy::{Kind, Stripe, StripeAddresses, Stripes, token};
use super::{Envelope, Messaging, PendingOperation, Pt2pt, Stage, stripes};
use crate::am::{Fault, MALFORMED, Worker};
use crate::memory::IoVec;
use crate::peer::PeerId;
use crate::request::Completion;
use crate::settings::MOST_RAILS;
use crate::transport::{Registration, RemoteAddress, Transport, Usage, ZeroCopy};

/// What a receiver wants of a send whose RTS it has had.
#[derive(Clone, Copy)]
pub(super) enum Answer {
    /// Nothing more.
    Done,
    /// Nothing more, since it has read the data. These paths, as bits, have carried their own stripes.
    Read {
        paths: u8,
    },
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
        payload: &[u8],
    ) -> Result<(), Fault> {
        let (addresses, rest) = payload.as_chunks::<{ size_of::<RemoteAddress>() }>();
        if self.unexpected.find_rts(peer, rts.send).is_some() || addresses.len() >= MOST_RAILS || !rest.is_empty() {
            return Err(MALFORMED);
        }
        if !addresses.is_empty() {
            let addresses = addresses.iter().map(|bytes| bytemuck::pod_read_unaligned(bytes));
            self.zero_copy.offered.insert((peer, rts.send), addresses.collect());
        } else if !self.zero_copy.offered.is_empty() {
            self.zero_copy.offered.remove(&(peer, rts.send));
        }
        if rts.lacks_credits && self.unexpected.room() > rts.len {
            worker.grow_eager_grant(peer);
        }
        let key = Pattern::of_message(peer, &envelope);
        if let Some(id) = self.posted.take(&key) {
            let endpoint = worker.endpoint(peer);
            if rts.len <= endpoint.capabilities.zero_copy_eager_bytes && !endpoint.credits.grants(2 * rts.len) {
                worker.grow_eager_grant(peer);
            }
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
            Answer::Done | Answer::Read { .. } => true,
            Answer::Tagged { len, .. } => {
                (1..=transfer.region.len()).contains(&len) && self.zero_copy.registrations(send).next().is_some()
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
        if let Some(buffer) = transfer.region.iovec().filter(|_| may_be_zero_copy)
            && self.pt2pt.zero_copy.registrations(send).next().is_none()
        {
            self.register_source(send, peer, buffer);
        }
        let mut addresses = self.pt2pt.zero_copy.registrations(send).map(|source| source.remote);
        let rts = Rts { len, send: send as u32, remote: addresses.next(), lacks_credits: !is_long && !is_synchronous };
        let (packet, others) =
            (Packet::Rts(envelope.to_wire(&self.worker.peers, peer), rts), addresses.collect::<StripeAddresses>());
        let payload: &[u8] = bytemuck::cast_slice(&others);
        let sent = self
            .worker
            .try_send(&mut self.transport, peer, &packet, payload.len(), |out, _| out.copy_from_slice(payload));
        if sent {
            self.pt2pt.transfers[send].stage = Stage::RtsSent { is_answered: false };
            self.pt2pt.remove_send(&mut self.worker, peer, None);
        }
        sent
    }

    /// Registers a send's buffer for the first path, and then for as many others as are to carry a stripe and will.
    fn register_source(&mut self, send: usize, peer: PeerId, buffer: IoVec) {
        let Some(first) = self.transport.register(peer, buffer, Usage::Source) else { return };
        let capabilities = &self.worker.endpoint(peer).capabilities;
        let speeds = self.transport.path_speeds(peer).filter(|_| capabilities.zero_copy == ZeroCopy::Get);
        let count = stripes::count(buffer.len(), speeds.map_or(1, <[u32]>::len), capabilities.eager_bytes);
        let others = (1..count).map_while(|path| self.transport.register_stripe(peer, path, buffer, Usage::Source));
        let sources = std::iter::once(first).chain(others).map(|source| Stripe::new(Some(source), 0..0));
        self.pt2pt.zero_copy.insert(send, Kind::Source, sources.collect());
    }

    /// The rates of the first `count` paths to `peer`, or of as many as there are.
    fn speeds(&mut self, peer: PeerId, count: usize) -> SmallVec<[u32; MOST_RAILS]> {
        self.transport.path_speeds(peer).unwrap_or_default().iter().copied().take(count).collect()
    }

    /// Divides a read into `first` among the paths for which the sender has given an address.
    fn plan_read(
        &mut self,
        peer: PeerId,
        first: Registration,
        remote: RemoteAddress,
        others: &[RemoteAddress],
    ) -> Stripes {
        let (buffer, mut first, speeds) = (first.buffer, Some(first), self.speeds(peer, 1 + others.len()));
        let shares = stripes::divide(buffer.len(), &speeds).zip(std::iter::once(remote).chain(others.iter().copied()));
        let stripe = |(path, (unposted, remote))| {
            let registration =
                first.take().or_else(|| self.transport.register_stripe(peer, path, buffer, Usage::Destination));
            Stripe { is_diverted: registration.is_none(), registration, remote, unposted }
        };
        shares.enumerate().map(stripe).collect()
    }

    /// Counts what the receiver of `send` has read on each path. The first has carried the stripes of those not in `paths`.
    fn note_read(&mut self, send: usize, paths: u8) {
        let (peer, len) = (self.pt2pt.transfers[send].peer, self.pt2pt.transfers[send].region.len());
        let speeds = self.speeds(peer, self.pt2pt.zero_copy.registrations(send).count());
        for (path, share) in stripes::divide(len, &speeds).enumerate().filter(|_| paths != 0) {
            let carrier = self.pt2pt.zero_copy.registrations(send).nth(if paths & 1 << path == 0 { 0 } else { path });
            carrier.into_iter().for_each(|source| self.transport.note_read(peer, source, share.len()));
        }
    }

    /// Chooses the way for a receive that has matched an RTS.
    pub(super) fn start_rendezvous(&mut self, receive: usize) {
        let transfer = &self.pt2pt.transfers[receive];
        let Stage::Matched(rts @ Rts { send, remote, .. }) = transfer.stage else {
            unreachable!("only a match starts one")
        };
        let (peer, len) = (transfer.peer, transfer.completion.bytes);
        if self.worker.failures().contains_key(&peer) {
            return self.fail_transfer(receive);
        }
        if remote.is_some() && self.transport.path_speeds(peer).is_none() {
            self.pt2pt.begin_zero_copy(receive, Kind::Unrouted(rts), Stripes::new());
            self.advance_zero_copy(receive);
            return;
        }
        let others = self.pt2pt.zero_copy.offered.remove(&(peer, send)).unwrap_or_default();
        if len == 0 {
            self.worker.reply(peer, &Packet::Fin { send, paths: 0 });
            return self.pt2pt.finish(&mut self.worker, receive);
        }
        let buffer = transfer.region.iovec().filter(|_| remote.is_some() && transfer.fold.is_none());
        let destination =
            buffer.and_then(|buffer| self.transport.register(peer, buffer.slice(0, len), Usage::Destination));
        let (Some(remote), Some(destination)) = (remote, destination) else {
            return self.request_frames(receive, send);
        };
        if self.worker.endpoint(peer).capabilities.zero_copy == ZeroCopy::Get {
            let stripes = self.plan_read(peer, destination, remote, &others);
            self.pt2pt.begin_zero_copy(receive, Kind::Get { send }, stripes);
            self.advance_zero_copy(receive);
        } else if let Some(tag) = self.transport.tagged_receive(peer, &destination, None, token(receive, 0)) {
            let stripes = smallvec![Stripe::new(Some(destination), 0..0)];
            self.pt2pt.begin_zero_copy(receive, Kind::TaggedReceive, stripes).set_in_flight();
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
            Answer::Done | Answer::Read { .. } => {
                if let Answer::Read { paths } = answer {
                    self.note_read(send, paths);
                }
                self.end_zero_copy(send);
                self.pt2pt.finish(&mut self.worker, send);
            }
            Answer::Tagged { len, tag } => {
                // On a stream socket, a reply behind this data would keep the peer from sending its own data meanwhile.
                self.worker.send_replies(&mut self.transport, peer);
                let mut stripes = self.pt2pt.zero_copy.take(send);
                stripes[0].unposted = 0..len;
                self.pt2pt.begin_zero_copy(send, Kind::TaggedSend { tag }, stripes);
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
