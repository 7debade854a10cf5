//! The transport between hosts, of either kind.

use bytemuck::Pod;

use super::ofi::{Offloader, Ofi};
use super::verbs::Verbs;
use super::{
    Capabilities, Handler, Polled, Posted, Receiver, Registration, RemoteAddress, Token, Transport, Usage, WaitObject,
    fallback,
};
use crate::memory::{CacheCounters, IoVec, Stores};
use crate::peer::{Addresses, Cause, PeerId};

pub(crate) enum Network {
    Ofi(Box<Ofi>),
    Verbs(Box<Verbs>),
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
    /// The provider's collectives, if it has them.
    pub(crate) fn offloader(&mut self) -> Option<Offloader<'_>> {
        if let Self::Ofi(ofi) = self { ofi.offloader() } else { None }
    }

    /// What this process publishes, so that others can reach it.
    pub(crate) fn own_address(&self) -> &[u8] {
        either!(self, transport => transport.own_address())
    }

    /// Those of its peers, which the caller fetches for it.
    #[inline]
    pub(crate) fn addresses(&mut self) -> &mut Addresses {
        either!(self, transport => transport.addresses())
    }

    /// The bytes that it has carried, and the look-ups in its registration cache.
    pub(crate) fn counters(&self) -> (u64, CacheCounters) {
        either!(self, transport => transport.counters())
    }

    /// Hastens the failure of what is under way to `peers`, which are all the processes of a host that is lost.
    pub(crate) fn disconnect_host(&self, peers: &[PeerId]) {
        // An adapter gives up within seconds by itself.
        if let Self::Ofi(ofi) = self {
            ofi.disconnect_host(peers);
        }
    }

    /// Notes the launcher's report that `peer` has died, or that its host is lost.
    pub(crate) fn note_death(&mut self, peer: PeerId) {
        if let Self::Ofi(ofi) = self {
            ofi.note_death(peer);
        }
    }

    /// Deals with the failures that only a timeout shows. Call it a few times a second.
    pub(crate) fn check_timeouts(&mut self, handler: &mut impl Handler) {
        // An adapter flushes the work requests of a queue pair that has failed.
        if let Self::Ofi(ofi) = self {
            ofi.check_timeouts(handler);
        }
    }

    /// Warns, once each, of the peers that `matter` and to which a connection has long been tried in vain.
    pub(crate) fn warn_of_unconnected(&mut self, matter: impl Fn(PeerId) -> bool) {
        either!(self, transport => transport.warn_of_unconnected(matter))
    }

    #[inline(never)]
    pub(super) fn poll_one_outlined<H: Handler>(&mut self, handler: &mut H, receiver: &mut impl Receiver<H>) -> Polled {
        self.poll_one(handler, receiver)
    }

    pub(super) fn request_wakeup(&mut self) {
        if let Self::Verbs(verbs) = self {
            verbs.request_wakeup();
        }
    }

    pub(super) fn arm(&mut self) -> Option<WaitObject> {
        match self {
            Self::Ofi(ofi) => ofi.arm(),
            Self::Verbs(verbs) => Some(verbs.wait_object()),
        }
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
        if let Self::Ofi(ofi) = self
            && let Some(sent) = ofi.inject_from_stack(peer, &header, payload)
        {
            return sent;
        }
        fallback::inject_outlined(self, (peer, header(), payload))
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

    #[inline]
    fn put(
        &mut self,
        peer: PeerId,
        remote: RemoteAddress,
        len: usize,
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<Posted, Cause> {
        either!(self, transport => transport.put(peer, remote, len, fill))
    }

    fn tagged_receive(&mut self, peer: PeerId, local: &Registration, token: Token) -> Option<u64> {
        either!(self, transport => transport.tagged_receive(peer, local, token))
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
