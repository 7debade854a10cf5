//! Sending active messages.
//!
//! A transport's error fails the peer, which the layers above learn from the event queue. To the caller it looks as if
//! there were no room.

use bytemuck::Pod;

use super::Worker;
use super::endpoint::{Blocker, Endpoint, Reply};
use super::header::{CONTROL, CREDITS, Header, OTHER_JOB, Packet, Writer};
use crate::memory::{IoVec, Stores};
use crate::peer::{JobId, PeerId};
use crate::transport::{HEADER_BYTES, Posted, Token, Transport};

/// In a piece of a control message: it is the last.
pub(super) const LAST_PIECE: u8 = 1;

impl Worker {
    /// The fast path: sends an eager message in one frame, if nothing is in its way. `header` completes the frame's header.
    /// On `false` nothing has happened.
    #[inline(always)]
    pub(crate) fn inject_eager<H: Pod>(
        &mut self,
        transport: &mut impl Transport,
        peer: PeerId,
        (id, header): (u8, impl Fn(Header) -> H),
        payload: IoVec,
    ) -> bool {
        let Some(endpoint) = self.endpoints.get_mut(peer) else { return false };
        let endpoint: &mut Endpoint = endpoint;
        if !endpoint.is_clear_for_inject(payload.len()) {
            return false;
        }
        let sent = transport.inject(
            peer,
            #[inline(always)]
            || header(endpoint.credits.header((id, 0), self.peers.me().number())),
            payload,
        );
        if sent {
            endpoint.credits.sent(true);
            endpoint.credits.spend_eager(payload.len());
        }
        sent
    }

    /// Sends `packet` with `len` bytes of payload, which `fill` writes, if there is a credit and room. Queued replies leave
    /// first. The peer's endpoint is open.
    #[inline(always)]
    pub(crate) fn try_send(
        &mut self,
        transport: &mut impl Transport,
        peer: PeerId,
        packet: &impl Packet,
        len: usize,
        fill: impl FnOnce(&mut [u8], Stores),
    ) -> bool {
        self.may_send_data(transport, peer) && self.send_frame(transport, peer, packet, len, fill)
    }

    /// As [`try_send`](Self::try_send), of a payload that the transport reads where it is until `token` completes.
    pub(crate) fn try_send_zero_copy(
        &mut self,
        transport: &mut impl Transport,
        peer: PeerId,
        packet: &impl Packet,
        payload: IoVec,
        token: Token,
    ) -> Posted {
        if !self.may_send_data(transport, peer) {
            return Posted::NoRoom;
        }
        self.send_bundle(transport, peer);
        let ((header, job), mut room) = (self.next_header(peer, packet), [0; HEADER_BYTES]);
        let unused = write_headers(header, job, packet, &mut room).len();
        match transport.send_zero_copy(peer, &room[..HEADER_BYTES - unused], payload, token) {
            Ok(posted @ (Posted::Completed | Posted::InFlight)) => {
                self.endpoint(peer).credits.sent(true);
                posted
            }
            Ok(refusal) => refusal,
            Err(cause) => {
                self.fail_peer(peer, cause);
                Posted::NoRoom
            }
        }
    }

    /// Queues a packet without payload, which leaves ahead of any later data and may use the reserve of credits.
    pub(crate) fn reply(&mut self, peer: PeerId, packet: &impl Packet) {
        let endpoint = self.endpoint(peer);
        if !endpoint.is_down() {
            endpoint.replies.push_back(Reply::new(packet));
            self.schedule(peer);
        }
    }

    /// Sends a control message, which arrives as an [event](crate::request::Event::Control). One to a peer that has failed
    /// is dropped.
    pub(crate) fn send_control(&mut self, transport: &mut impl Transport, peer: PeerId, bytes: Vec<u8>) {
        if !self.is_closed()
            && let endpoint = self.open(peer, || transport.capabilities(peer))
            && !endpoint.is_down()
        {
            endpoint.control_out.push_back((bytes, 0));
            self.schedule(peer);
            self.send_queued(transport, peer);
        }
    }

    /// Sends what the endpoints have queued, as far as there is room. Returns whether anything left.
    pub(crate) fn flush(&mut self, transport: &mut impl Transport) -> bool {
        let mut busy = false;
        for place in (0..self.backlog.len()).rev() {
            let peer = self.backlog[place];
            busy |= self.send_queued(transport, peer);
            let endpoint = self.endpoint(peer);
            if !endpoint.has_output() {
                endpoint.is_in_backlog = false;
                self.backlog.swap_remove(place);
            }
        }
        busy
    }

    /// Sends the queued replies to `peer` and its bundle, as far as there is room. Returns whether any left.
    #[inline(never)]
    pub(crate) fn send_replies(&mut self, transport: &mut impl Transport, peer: PeerId) -> bool {
        let has_several = self.endpoint(peer).replies.len() > 1;
        let (was_bundling, mut busy) = (std::mem::replace(&mut self.is_bundling, has_several), false);
        while let endpoint = self.endpoint(peer)
            && let Some(&reply) = endpoint.replies.front().filter(|_| endpoint.credits.may_reply())
            && self.send_frame(transport, peer, &reply, 0, |_, _| {})
        {
            self.endpoint(peer).replies.pop_front();
            busy = true;
        }
        self.is_bundling = was_bundling;
        busy | self.send_bundle(transport, peer)
    }

    /// Sends replies, then control messages, and then the credits that none of them has carried.
    fn send_queued(&mut self, transport: &mut impl Transport, peer: PeerId) -> bool {
        let mut busy = self.send_replies(transport, peer);
        while let Some((bytes, offset)) = self.endpoint(peer).control_out.pop_front() {
            let end = bytes.len().min(offset + self.endpoint(peer).capabilities.frame_bytes);
            let packet = (CONTROL, if end == bytes.len() { LAST_PIECE } else { 0 });
            let sent = self
                .try_send(transport, peer, &packet, end - offset, |out, _| out.copy_from_slice(&bytes[offset..end]));
            let endpoint = self.endpoint(peer);
            if !endpoint.is_down() && (!sent || end < bytes.len()) {
                endpoint.control_out.push_front((bytes, if sent { end } else { offset }));
            }
            if !sent {
                break;
            }
            busy = true;
        }
        let endpoint = self.endpoint(peer);
        let is_update_due = endpoint.credits.is_update_due() && !endpoint.is_down();
        busy | (is_update_due && self.send_frame(transport, peer, &(CREDITS, 0), 0, |_, _| {}))
    }

    #[inline(always)]
    fn may_send_data(&mut self, transport: &mut impl Transport, peer: PeerId) -> bool {
        if !self.endpoint(peer).replies.is_empty() {
            self.send_replies(transport, peer);
        }
        let endpoint = self.endpoint(peer);
        endpoint.replies.is_empty() && endpoint.credits.may_send_data() && !endpoint.is_down()
    }

    /// The header of the next frame to `peer`, and this job's id if the frame must carry it.
    #[inline(always)]
    fn next_header(&mut self, peer: PeerId, packet: &impl Packet) -> (Header, Option<JobId>) {
        let (me, job, (id, flags)) = (self.peers.me(), self.peers.job(), packet.id_and_flags());
        let endpoint = self.endpoint(peer);
        let job = endpoint.is(Blocker::OtherJob).then_some(job);
        (endpoint.credits.header((id, flags | if job.is_some() { OTHER_JOB } else { 0 }), me.number()), job)
    }

    /// The caller has checked the credits.
    #[inline(always)]
    fn send_frame(
        &mut self,
        transport: &mut impl Transport,
        peer: PeerId,
        packet: &impl Packet,
        len: usize,
        fill: impl FnOnce(&mut [u8], Stores),
    ) -> bool {
        let (header, job) = self.next_header(peer, packet);
        let len = size_of::<Header>() + job.map_or(0, |job| size_of_val(&job)) + packet.len() + len;
        if (self.is_bundling || self.endpoint(peer).is(Blocker::Bundled)) && self.may_bundle(transport, peer, len) {
            self.add_to_bundle(transport, peer, len, |frame| {
                fill(write_headers(header, job, packet, frame), Stores::Cached)
            });
            self.endpoint(peer).credits.sent(header.id != CREDITS);
            return true;
        }
        let sent = transport.send(
            peer,
            len,
            #[inline(always)]
            |frame, stores| fill(write_headers(header, job, packet, frame), stores),
        );
        match sent {
            Ok(true) => self.endpoint(peer).credits.sent(header.id != CREDITS),
            Ok(false) => return false,
            Err(cause) => {
                self.fail_peer(peer, cause);
                return false;
            }
        }
        true
    }
}

/// Writes all headers at the start of `frame`, and returns the rest.
#[inline(always)]
fn write_headers<'a>(header: Header, job: Option<JobId>, packet: &impl Packet, frame: &'a mut [u8]) -> &'a mut [u8] {
    let mut out = Writer(frame);
    out.put(header);
    if let Some(job) = job {
        out.put(job.get());
    }
    packet.write(&mut out);
    out.0
}
