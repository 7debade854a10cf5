//! The transport between hosts, of either kind.

use bytemuck::Pod;

use super::ofi::{Offloader, Ofi};
use super::rail::Rail;
use super::rails::Rails;
use super::verbs::Verbs;
use super::{
    Capabilities, Handler, JobKey, LocalMemory, Nic, PinnedId, Polled, Posted, Rdma, Receiver, Registration,
    RemoteAddress, RemoteKeys, Rights, Token, Transport, Usage, WaitObject, fallback,
};
use crate::memory::{CacheCounters, IoVec, Stores};
use crate::peer::{Addresses, Cause, PeerId};

pub(crate) enum Network {
    Ofi(Box<Rails<Ofi>>),
    Verbs(Box<Rails<Verbs>>),
}

/// Evaluates one expression on whichever transport it is.
macro_rules! either {
    ($network:expr, $transport:ident => $body:expr) => {
        match $network {
            Network::Ofi($transport) => $body,
            Network::Verbs($transport) => $body,
        }
    };
}

impl Network {
    /// libfabric's provider, unless it is native verbs.
    pub(crate) fn provider(&self) -> Option<&str> {
        if let Self::Ofi(rails) = self { Some(rails.first.provider()) } else { None }
    }

    /// The provider's collectives, if it has them. Then there is one rail.
    pub(crate) fn offloader(&mut self) -> Option<Offloader<'_>> {
        if let Self::Ofi(rails) = self { rails.first.offloader() } else { None }
    }

    /// This process's address, if the network is TCP.
    pub(crate) fn ip_address(&self) -> Option<std::net::IpAddr> {
        if let Self::Ofi(rails) = self { rails.first.ip_address() } else { None }
    }

    /// What this process publishes, so that others can reach it.
    pub(crate) fn own_address(&self) -> Vec<u8> {
        either!(self, rails => rails.own_address())
    }

    /// Has the peers whose addresses the caller must fetch, and [insert](Self::insert_address).
    #[inline]
    pub(crate) fn wanted_addresses(&mut self) -> &mut Addresses {
        either!(self, rails => rails.wanted_addresses())
    }

    pub(crate) fn insert_address(&mut self, peer: PeerId, published: Result<Vec<u8>, Cause>) {
        either!(self, rails => rails.insert_address(peer, published));
    }

    /// See [`Rails::admit`].
    pub(crate) fn admit(&mut self, peer: PeerId, key_and_rank: (JobKey, u32), published: Vec<u8>, is_lower: bool) {
        either!(self, rails => rails.admit(peer, key_and_rank, published, is_lower));
    }

    /// See [`Rail::forget`].
    pub(crate) fn forget(&mut self, peer: PeerId) {
        either!(self, rails => rails.all().for_each(|rail| rail.forget(peer)));
    }

    /// The port of each rail with the bytes that it has carried, the preferred rail first.
    pub(crate) fn traffic(&self) -> Vec<(Nic, u64)> {
        either!(self, rails => rails.traffic())
    }

    pub(crate) fn cache_counters(&self) -> CacheCounters {
        either!(self, rails => rails.cache_counters())
    }

    /// See [`Rails::pin`].
    pub(crate) fn pin(&mut self, buffer: IoVec, rights: Rights) -> Option<(PinnedId, RemoteKeys)> {
        either!(self, rails => rails.pin(buffer, rights))
    }

    pub(crate) fn unpin(&mut self, id: PinnedId) {
        either!(self, rails => rails.unpin(id));
    }

    /// See [`Rails::has_atomics`].
    pub(crate) fn has_atomics(&self) -> bool {
        either!(self, rails => rails.has_atomics())
    }

    /// See [`Rails::access`].
    pub(crate) fn access(
        &mut self,
        peer: PeerId,
        operation: Rdma,
        local: LocalMemory,
        at: (&RemoteKeys, usize),
        token: Token,
    ) -> Result<Posted, Cause> {
        either!(self, rails => rails.access(peer, operation, local, at, token))
    }

    /// See [`Rails::put`].
    #[inline]
    pub(crate) fn put(
        &mut self,
        peer: PeerId,
        at: (&RemoteKeys, usize),
        len: usize,
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<bool, Cause> {
        either!(self, rails => rails.put(peer, at, len, fill))
    }

    /// See [`Rails::paths`].
    pub(crate) fn paths(&self, peer: PeerId) -> Vec<(usize, usize)> {
        either!(self, rails => rails.paths(peer))
    }

    /// See [`Rails::send_on`].
    pub(crate) fn send_on(&mut self, path: (PeerId, usize), frame: &[u8]) -> Result<bool, Cause> {
        either!(self, rails => rails.send_on(path, frame.len(), |out, _| out.copy_from_slice(frame)))
    }

    /// See [`Rails::register_on`].
    pub(crate) fn register_on(&mut self, path: (PeerId, usize), buffer: IoVec, usage: Usage) -> Option<Registration> {
        either!(self, rails => rails.register_on(path, buffer, usage))
    }

    /// See [`Rail::disconnect_host`].
    pub(crate) fn disconnect_host(&mut self, peers: &[PeerId]) {
        either!(self, rails => rails.all().for_each(|rail| rail.disconnect_host(peers)));
    }

    /// See [`Rail::note_death`].
    pub(crate) fn note_death(&mut self, peer: PeerId) {
        either!(self, rails => rails.all().for_each(|rail| rail.note_death(peer)));
    }

    /// See [`Rail::check_timeouts`].
    pub(crate) fn check_timeouts(&mut self, handler: &mut impl Handler) {
        either!(self, rails => rails.all().for_each(|rail| rail.check_timeouts(handler)));
    }

    /// See [`Rail::warn_of_unconnected`].
    pub(crate) fn warn_of_unconnected(&mut self, matter: impl Fn(PeerId) -> bool) {
        either!(self, rails => rails.warn_of_unconnected(matter));
    }

    #[inline(never)]
    pub(super) fn poll_one_outlined<H: Handler>(&mut self, handler: &mut H, receiver: &mut impl Receiver<H>) -> Polled {
        self.poll_one(handler, receiver)
    }

    pub(crate) fn request_wakeup(&mut self) {
        either!(self, rails => rails.request_wakeup());
    }

    pub(crate) fn arm(&mut self) -> Option<WaitObject> {
        either!(self, rails => rails.arm())
    }
}

impl Transport for Network {
    fn capabilities(&self, peer: PeerId) -> Capabilities {
        either!(self, transport => transport.capabilities(peer))
    }

    #[inline]
    fn send(&mut self, peer: PeerId, len: usize, fill: impl FnOnce(&mut [u8], Stores)) -> Result<bool, Cause> {
        either!(self, transport => transport.send(peer, len, fill))
    }

    #[inline(always)]
    fn inject<H: Pod>(&mut self, peer: PeerId, header: impl Fn() -> H, payload: IoVec) -> bool {
        match self {
            // A rail injects only to the peers that it has been given frames for, so this needs no look at the route.
            Self::Ofi(rails) => rails.first.inject_from_stack(peer, &header, payload).unwrap_or_else(
                #[inline(always)]
                || fallback::inject_outlined(&mut **rails, (peer, header(), payload)),
            ),
            Self::Verbs(rails) => fallback::inject_outlined(&mut **rails, (peer, header(), payload)),
        }
    }

    #[inline]
    fn poll(&mut self, handler: &mut impl Handler) -> bool {
        either!(self, transport => transport.poll(handler))
    }

    #[inline(always)]
    fn poll_one<H: Handler>(&mut self, handler: &mut H, receiver: &mut impl Receiver<H>) -> Polled {
        either!(self, transport => transport.poll_one(handler, receiver))
    }

    fn send_zero_copy(&mut self, peer: PeerId, header: &[u8], payload: IoVec, token: Token) -> Result<Posted, Cause> {
        either!(self, transport => transport.send_zero_copy(peer, header, payload, token))
    }

    fn register(&mut self, peer: PeerId, buffer: IoVec, usage: Usage) -> Option<Registration> {
        either!(self, transport => transport.register(peer, buffer, usage))
    }

    fn path_speeds(&mut self, peer: PeerId) -> Option<&[u32]> {
        either!(self, transport => transport.path_speeds(peer))
    }

    fn register_stripe(&mut self, peer: PeerId, path: usize, buffer: IoVec, usage: Usage) -> Option<Registration> {
        either!(self, transport => transport.register_stripe(peer, path, buffer, usage))
    }

    fn note_read(&mut self, peer: PeerId, source: &Registration, bytes: usize) {
        either!(self, transport => transport.note_read(peer, source, bytes));
    }

    fn deregister(&mut self, peer: PeerId, registration: Registration) {
        either!(self, transport => transport.deregister(peer, registration));
    }

    fn get(
        &mut self,
        peer: PeerId,
        local: (&Registration, usize, usize),
        remote: RemoteAddress,
        token: Token,
    ) -> Result<Posted, Cause> {
        either!(self, transport => transport.get(peer, local, remote, token))
    }

    fn eager_tag(&mut self, peer: PeerId) -> Option<u64> {
        either!(self, transport => transport.eager_tag(peer))
    }

    fn tagged_receive(&mut self, peer: PeerId, local: &Registration, tag: Option<u64>, token: Token) -> Option<u64> {
        either!(self, transport => transport.tagged_receive(peer, local, tag, token))
    }

    fn tagged_send(
        &mut self,
        peer: PeerId,
        local: (&Registration, usize),
        tag: u64,
        token: Token,
    ) -> Result<Posted, Cause> {
        either!(self, transport => transport.tagged_send(peer, local, tag, token))
    }

    fn abort(&mut self, peer: PeerId, token: Token) {
        either!(self, transport => transport.abort(peer, token));
    }

    fn flush(&mut self) -> bool {
        either!(self, transport => transport.flush())
    }
}
