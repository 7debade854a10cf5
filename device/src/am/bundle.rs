//! Bundles: short frames to one peer that leave as one, and so share a system call or a doorbell.
//!
//! A bundle is a header, and then each frame after its length. The frames keep their own sequence numbers and credits.

use super::dispatch::{Fault, MALFORMED, Protocol};
use super::endpoint::Blocker;
use super::header::{BUNDLE, Header, Reader, Writer};
use super::{Endpoint, Worker};
use crate::peer::PeerId;
use crate::transport::{Capabilities, Transport};

type Length = u16;

impl Endpoint {
    #[inline(always)]
    pub(crate) fn has_bundle(&self) -> bool {
        self.is(Blocker::Bundled)
    }

    /// Whether a bundle or a reply waits to leave.
    pub(crate) fn holds_frames(&self) -> bool {
        self.has_bundle() || !self.replies.is_empty()
    }

    /// A first frame is not held back, since it begins the connection.
    fn is_worth_bundling(&self, len: usize) -> bool {
        len <= self.capabilities.bundled_bytes && self.credits.has_sent() && !self.is(Blocker::OtherJob)
    }

    fn has_room_in_bundle(&self, len: usize) -> bool {
        self.bundle.len() + size_of::<Length>() + len <= self.capabilities.frame_bytes
    }
}

impl Worker {
    /// Whether the transport to `peer` gains from bundles, as far as that is known.
    #[inline]
    pub(crate) fn bundles_for(&self, peer: PeerId) -> bool {
        self.endpoints.get(peer).is_some_and(|endpoint| endpoint.capabilities.bundled_bytes > 0)
    }

    /// Whether a frame of `len` bytes can join the bundle. If it cannot join those that wait there, they leave first.
    #[inline(never)]
    pub(super) fn may_bundle(&mut self, transport: &mut impl Transport, peer: PeerId, len: usize) -> bool {
        let joins = |endpoint: &Endpoint| endpoint.is_worth_bundling(len) && endpoint.has_room_in_bundle(len);
        if !joins(self.endpoint(peer)) {
            self.send_bundle(transport, peer);
        }
        joins(self.endpoint(peer)) && !self.endpoint(peer).is_down()
    }

    /// Adds a frame that [may be bundled](Self::may_bundle), and sends the bundle unless more follow.
    #[inline(never)]
    pub(super) fn add_to_bundle(
        &mut self,
        transport: &mut impl Transport,
        peer: PeerId,
        len: usize,
        fill: impl FnOnce(&mut [u8]),
    ) {
        let endpoint = self.endpoint(peer);
        endpoint.bundle.extend((len as Length).to_ne_bytes());
        let start = endpoint.bundle.len();
        endpoint.bundle.resize(start + len, 0);
        fill(&mut endpoint.bundle[start..]);
        endpoint.set(Blocker::Bundled, true);
        if self.is_bundling || !self.send_bundle(transport, peer) {
            self.schedule(peer);
        }
    }

    /// Sends the bundle that waits for `peer`, if there is one and there is room. Returns whether it left.
    pub(super) fn send_bundle(&mut self, transport: &mut impl Transport, peer: PeerId) -> bool {
        let from = self.peers.me().number();
        let endpoint = self.endpoint(peer);
        let Some((&len, first)) = endpoint.bundle.split_first_chunk() else { return false };
        let header = Header { id: BUNDLE, flags: 0, sequence: 0, credits: 0, eager_credits: 0, from };
        let is_alone = usize::from(Length::from_ne_bytes(len)) == first.len();
        let (head, body) =
            if is_alone { (&[][..], first) } else { (bytemuck::bytes_of(&header), &endpoint.bundle[..]) };
        match transport.send(peer, head.len() + body.len(), |out, _| _ = Writer(out).put_bytes(head).put_bytes(body)) {
            Ok(true) => {
                endpoint.bundle.clear();
                endpoint.set(Blocker::Bundled, false);
                return true;
            }
            Ok(false) => {}
            Err(cause) => self.fail_peer(peer, cause),
        }
        false
    }

    #[cold]
    pub(super) fn on_bundle(
        &mut self,
        protocol: &mut impl Protocol,
        limits: &Capabilities,
        body: &[u8],
    ) -> Result<(), Fault> {
        let mut input = Reader(body);
        while let Some(len) = input.get::<Length>() {
            let frame = input.0.split_off(..usize::from(len)).filter(|frame| frame.first() != Some(&BUNDLE));
            self.on_frame(protocol, limits, frame.ok_or(MALFORMED)?);
        }
        Ok(())
    }
}
