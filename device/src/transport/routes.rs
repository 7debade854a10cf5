//! All of a process's transports as one, with each peer on the nearest.

use super::loopback::Loopback;
use super::ofi::Offloader;
use super::shm::Shm;
use super::{Catch, Cause, Haul, Intake, Memory, Network, Path, Rest, Sink, Transport, Window};
use crate::copy::Stores;
use crate::protocol::Plain;

pub(crate) struct Routes {
    me: u32,
    loopback: Loopback,
    /// Present if other processes share the host.
    pub(crate) shm: Option<Shm>,
    /// Present if some do not.
    pub(crate) network: Option<Network>,
}

/// Calls a method of the transport that reaches `$peer`.
macro_rules! route {
    ($routes:expr, $peer:ident, $method:ident($($argument:expr),*)) => {
        match $routes {
            Routes { me, loopback, .. } if *me == $peer => loopback.$method($peer, $($argument),*),
            Routes { shm: Some(shm), .. } if shm.local($peer).is_some() => shm.$method($peer, $($argument),*),
            Routes { network: Some(network), .. } => network.$method($peer, $($argument),*),
            Routes { .. } => unreachable!("a job on several hosts has a network until it finalizes"),
        }
    };
}

impl Routes {
    pub(crate) fn new(me: u32, shm: Option<Shm>, network: Option<Network>) -> Self {
        Self { me, loopback: Loopback::default(), shm, network }
    }

    /// The provider's collectives, if it has them.
    pub(crate) fn offloader(&mut self) -> Option<Offloader<'_>> {
        self.network.as_mut()?.offloader()
    }

    pub(crate) fn is_drained(&self) -> bool {
        self.shm.as_ref().is_none_or(Shm::is_drained) && self.network.as_ref().is_none_or(Network::is_drained)
    }

    /// Begins the last pass of progress before a sleep. Returns `false` if there is work.
    pub(crate) fn doze(&mut self) -> bool {
        self.network.iter_mut().for_each(Network::doze);
        self.shm.as_mut().is_none_or(Shm::doze)
    }

    /// Ends that pass, which found nothing. Returns what to sleep on, or `None` if there is work after all.
    pub(crate) fn arm(&mut self) -> Option<[Rest; 2]> {
        let near = self.shm.as_mut().map(Shm::arm).unwrap_or_default();
        let far = self.network.as_mut().map_or(Some(Rest::default()), Network::arm)?;
        self.loopback.is_idle().then_some([near, far])
    }

    /// Ends a sleep, or the attempt at one.
    pub(crate) fn wake(&mut self) {
        self.shm.iter_mut().for_each(Shm::wake);
    }
}

impl Transport for Routes {
    fn path(&self, peer: u32) -> Path {
        route!(self, peer, path())
    }

    #[inline(always)]
    fn send(&mut self, peer: u32, len: usize, fill: impl FnOnce(&mut [u8], Stores)) -> Result<bool, Cause> {
        route!(self, peer, send(len, fill))
    }

    #[inline(always)]
    fn poll(&mut self, sink: &mut impl Sink) -> bool {
        let own = !self.loopback.is_idle() && self.loopback.poll(sink);
        own | self.shm.as_mut().is_some_and(|shm| shm.poll(sink))
            | self.network.as_mut().is_some_and(|network| network.poll(sink))
    }

    #[inline(always)]
    fn send_plain(&mut self, peer: u32, header: impl Fn() -> Plain, payload: Memory) -> bool {
        match self {
            Self { me, .. } if *me == peer => false,
            Self { shm: Some(shm), .. } if shm.local(peer).is_some() => shm.send_plain(peer, header, payload),
            Self { network, .. } => network.as_mut().is_some_and(
                #[inline(always)]
                |network| network.send_plain(peer, header, payload),
            ),
        }
    }

    #[inline(always)]
    fn snatch<S: Sink>(&mut self, sink: &mut S, catch: &mut impl Catch<S>) -> Haul {
        match self {
            Self { loopback, .. } if !loopback.is_idle() => Haul::Other,
            Self { shm: None, network: Some(network), .. } => network.snatch(sink, catch),
            Self { shm: Some(shm), network, .. } => {
                let far = network.as_mut().map_or(Haul::Nothing, |network| network.snatch_apart(sink, catch));
                if far == Haul::Nothing {
                    return shm.snatch(sink, catch);
                }
                // A steady stream from afar must not starve the neighbours.
                shm.poll_apart(sink);
                far
            }
            Self { .. } => Haul::Nothing,
        }
    }

    fn lend(&mut self, peer: u32, token: u32, header: &[u8], payload: Memory) -> Result<bool, Cause> {
        route!(self, peer, lend(token, header, payload))
    }

    fn offer(&mut self, peer: u32, token: u32, memory: Memory) -> Option<Window> {
        route!(self, peer, offer(token, memory))
    }

    fn accept(&mut self, peer: u32, token: u32, memory: Memory, window: Window) -> Intake {
        route!(self, peer, accept(token, memory, window))
    }

    fn deliver(&mut self, peer: u32, token: u32, len: usize, key: u64) {
        route!(self, peer, deliver(token, len, key));
    }

    fn withdraw(&mut self, peer: u32, token: u32) {
        route!(self, peer, withdraw(token));
    }
}
