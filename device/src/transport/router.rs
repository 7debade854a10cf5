//! All of a process's transports as one, which reaches each peer through the nearest.

use bytemuck::Pod;

use super::loopback::Loopback;
use super::ofi::Offloader;
use super::shm::{OtherJobs, Shm};
use super::{
    Capabilities, Handler, Network, Polled, Posted, Receiver, Registration, RemoteAddress, Token, Transport, Usage,
    WaitObject,
};
use crate::memory::{IoVec, Stores};
use crate::peer::{Cause, PeerId};

pub(crate) struct Router {
    me: PeerId,
    loopback: Loopback,
    /// Present if other processes share the host.
    pub(crate) shm: Option<Shm>,
    /// Present if some do not.
    pub(crate) network: Option<Network>,
    pub(crate) other_jobs: OtherJobs,
}

/// Calls a method of the transport that reaches `$peer`.
macro_rules! route {
    ($router:expr, $peer:ident, $method:ident($($argument:expr),*)) => {
        match $router {
            Router { me, loopback, .. } if *me == $peer => loopback.$method($peer, $($argument),*),
            Router { shm: Some(shm), .. } if shm.local($peer).is_some() => shm.$method($peer, $($argument),*),
            Router { network: Some(network), other_jobs, .. } if !other_jobs.reaches($peer) => {
                network.$method($peer, $($argument),*)
            }
            Router { other_jobs, .. } => other_jobs.$method($peer, $($argument),*),
        }
    };
}

impl Router {
    pub(crate) fn new(me: PeerId, shm: Option<Shm>, network: Option<Network>) -> Self {
        Self { me, loopback: Loopback::default(), shm, network, other_jobs: OtherJobs::default() }
    }

    /// The provider's collectives, if it has them.
    pub(crate) fn offloader(&mut self) -> Option<Offloader<'_>> {
        self.network.as_mut()?.offloader()
    }

    /// Asks to be woken by what arrives from now on. Poll once more, and then [`arm`](Self::arm). Returns `false` if there
    /// is work.
    pub(crate) fn request_wakeup(&mut self) -> bool {
        self.network.iter_mut().for_each(Network::request_wakeup);
        self.shm.as_mut().is_none_or(Shm::request_wakeup)
    }

    /// What to sleep on for shared memory and for the network, or `None` if there is work after all.
    pub(crate) fn arm(&mut self) -> Option<[WaitObject; 2]> {
        let mut near = self.shm.as_mut().map(Shm::arm).unwrap_or_default();
        near.needs_polling |= self.other_jobs.needs_polling();
        let far = self.network.as_mut().map_or(Some(WaitObject::default()), Network::arm)?;
        self.loopback.is_idle().then_some([near, far])
    }

    /// Ends a sleep, or the attempt at one.
    pub(crate) fn disarm(&mut self) {
        self.shm.iter_mut().for_each(Shm::disarm);
    }
}

impl Transport for Router {
    fn capabilities(&self, peer: PeerId) -> Capabilities {
        route!(self, peer, capabilities())
    }

    #[inline(always)]
    fn send(&mut self, peer: PeerId, len: usize, fill: impl FnOnce(&mut [u8], Stores)) -> Result<bool, Cause> {
        route!(self, peer, send(len, fill))
    }

    #[inline(always)]
    fn inject<H: Pod>(&mut self, peer: PeerId, header: impl Fn() -> H, payload: IoVec) -> bool {
        match self {
            Self { me, .. } if *me == peer => false,
            Self { shm: Some(shm), .. } if shm.local(peer).is_some() => shm.inject(peer, header, payload),
            Self { network, .. } => network.as_mut().is_some_and(
                #[inline(always)]
                |network| network.inject(peer, header, payload),
            ),
        }
    }

    #[inline(always)]
    fn poll(&mut self, handler: &mut impl Handler) -> bool {
        let own = !self.loopback.is_idle() && self.loopback.poll(handler);
        own | self.shm.as_mut().is_some_and(|shm| shm.poll(handler))
            | self.network.as_mut().is_some_and(|network| network.poll(handler))
    }

    #[inline(always)]
    fn poll_one<H: Handler>(&mut self, handler: &mut H, receiver: &mut impl Receiver<H>) -> Polled {
        match self {
            Self { loopback, .. } if !loopback.is_idle() => Polled::Other,
            Self { shm: None, network: Some(network), .. } => network.poll_one(handler, receiver),
            Self { shm: Some(shm), network, .. } => {
                let far =
                    network.as_mut().map_or(Polled::Nothing, |network| network.poll_one_outlined(handler, receiver));
                if far == Polled::Nothing {
                    return shm.poll_one(handler, receiver);
                }
                // A steady stream from the network must not starve the peers on this host.
                shm.poll_outlined(handler);
                far
            }
            Self { .. } => Polled::Nothing,
        }
    }

    fn send_zero_copy(&mut self, peer: PeerId, header: &[u8], payload: IoVec, token: Token) -> Result<Posted, Cause> {
        route!(self, peer, send_zero_copy(header, payload, token))
    }

    fn register(&mut self, peer: PeerId, buffer: IoVec, usage: Usage) -> Option<Registration> {
        route!(self, peer, register(buffer, usage))
    }

    fn path_speeds(&mut self, peer: PeerId) -> Option<&[u32]> {
        let is_near = self.shm.as_ref().is_some_and(|shm| shm.local(peer).is_some()) || self.other_jobs.reaches(peer);
        self.network.as_mut().filter(|_| self.me != peer && !is_near).map_or(Some(&[]), |far| far.path_speeds(peer))
    }

    fn register_stripe(&mut self, peer: PeerId, path: usize, buffer: IoVec, usage: Usage) -> Option<Registration> {
        route!(self, peer, register_stripe(path, buffer, usage))
    }

    fn note_read(&mut self, peer: PeerId, source: &Registration, bytes: usize) {
        route!(self, peer, note_read(source, bytes));
    }

    fn deregister(&mut self, peer: PeerId, registration: Registration) {
        route!(self, peer, deregister(registration));
    }

    fn get(
        &mut self,
        peer: PeerId,
        local: (&Registration, usize, usize),
        remote: RemoteAddress,
        token: Token,
    ) -> Result<Posted, Cause> {
        route!(self, peer, get(local, remote, token))
    }

    fn eager_tag(&mut self, peer: PeerId) -> Option<u64> {
        route!(self, peer, eager_tag())
    }

    fn tagged_receive(&mut self, peer: PeerId, local: &Registration, tag: Option<u64>, token: Token) -> Option<u64> {
        route!(self, peer, tagged_receive(local, tag, token))
    }

    fn tagged_send(
        &mut self,
        peer: PeerId,
        local: (&Registration, usize),
        tag: u64,
        token: Token,
    ) -> Result<Posted, Cause> {
        route!(self, peer, tagged_send(local, tag, token))
    }

    fn abort(&mut self, peer: PeerId, token: Token) {
        route!(self, peer, abort(token));
    }

    fn flush(&mut self) -> bool {
        self.shm.as_mut().is_none_or(Shm::flush)
            & self.network.as_mut().is_none_or(Network::flush)
            & self.other_jobs.flush()
    }
}
