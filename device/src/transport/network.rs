//! The transport between hosts, of either kind, and the choice between them.

use super::ofi::{Offloader, Ofi, Survey, has_rdma_adapter};
use super::verbs::{self, Port, Verbs};
use super::{Catch, Cause, Haul, Intake, Key, Memory, Path, Rest, Sink, Transport, Window, express};
use crate::copy::Stores;
use crate::memory::Registrations;
use crate::protocol::Plain;
use crate::settings::{NetworkKind, Settings, Switch};
use crate::{Error, Launcher};

/// What a process would use between hosts, and the alternatives of that kind, best first.
pub enum Prospect {
    /// Native verbs. Never empty.
    Verbs(Vec<Port>),
    /// libfabric, with a warning if that means sockets on a host that has an RDMA adapter.
    Ofi(Survey, Option<String>),
}

impl Prospect {
    /// Looks at this host. `one_host` says that loopback would reach all the job's `processes`.
    pub fn find(settings: &Settings, processes: u32, one_host: bool) -> Result<Self, Error> {
        let through_libfabric = || Survey::take(settings, processes, one_host);
        // Naming a provider, or asking for its collectives, is asking for libfabric.
        let steered =
            settings.offload == Switch::On || settings.fabric_filters.iter().any(|(name, _)| *name == "FI_PROVIDER");
        let obstacle = match settings.network {
            NetworkKind::Verbs => return Self::ports(settings).map(Self::Verbs),
            NetworkKind::Auto if !steered && has_rdma_adapter() => match Port::survey(&settings.verbs) {
                Ok(ports) if !ports[0].is_better_through_libfabric() => return Ok(Self::Verbs(ports)),
                Ok(_) => "libfabric has no provider for it".to_owned(),
                Err(obstacle) => obstacle,
            },
            _ => return Ok(Self::Ofi(through_libfabric()?, None)),
        };
        let mut survey = through_libfabric()?;
        if verbs::too_little_locked_memory().is_some() {
            survey.keep_to_sockets();
        }
        let warning = format!(
            "this host has an RDMA adapter, but the job runs over tcp: {obstacle} (RANKWISE_NETWORK=ofi accepts that quietly)"
        );
        let on_sockets = survey.candidates[0].is_on_sockets();
        Ok(Self::Ofi(survey, on_sockets.then_some(warning)))
    }

    fn ports(settings: &Settings) -> Result<Vec<Port>, Error> {
        Port::survey(&settings.verbs)
            .map_err(|cause| Error::Setup(format!("cannot use native verbs: {cause}; or set RANKWISE_NETWORK=ofi")))
    }

    /// What another rank needs in order to talk to this one.
    pub(crate) fn terms(&self, settings: &Settings) -> String {
        match self {
            Self::Verbs(ports) => ports[0].terms(),
            Self::Ofi(survey, _) => survey.candidates[0].terms(settings),
        }
    }

    /// Opens the best way to talk to a rank on `terms`, on the same subnet if there is one.
    pub(crate) fn meet(
        self,
        terms: &str,
        settings: &Settings,
        launcher: &Launcher,
        one_host: bool,
        key: Key,
    ) -> Result<Network, Error> {
        if terms.starts_with("native verbs") {
            let ports = if let Self::Verbs(ports) = self { ports } else { Self::ports(settings)? };
            return Ok(Network::Verbs(Box::new(Verbs::open(
                pick(ports, terms, Port::terms)?,
                settings,
                launcher,
                key,
            )?)));
        }
        let survey =
            if let Self::Ofi(survey, _) = self { survey } else { Survey::take(settings, launcher.size, one_host)? };
        let candidate = pick(survey.candidates, terms, |candidate| candidate.terms(settings))?;
        Ok(Network::Ofi(Box::new(Ofi::open(candidate, settings, launcher, key)?)))
    }
}

fn pick<T>(mut candidates: Vec<T>, terms: &str, terms_of: impl Fn(&T) -> String) -> Result<T, Error> {
    let essentials = |terms: &str| terms.split(" on ").next().map(str::to_owned);
    let own: Vec<_> = candidates.iter().map(terms_of).collect();
    let same = own.iter().position(|own| own == terms);
    match same.or_else(|| own.iter().position(|own| essentials(own) == essentials(terms))) {
        Some(place) => Ok(candidates.swap_remove(place)),
        None => Err(Error::Setup(format!(
            "rank 0 uses {terms}, which this host lacks (its best is {}); set FI_PROVIDER to a provider that all hosts have",
            own[0]
        ))),
    }
}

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

    /// The bytes that it has carried, and the registrations of callers' buffers.
    pub(crate) fn totals(&self) -> (u64, Registrations) {
        either!(self, transport => transport.totals())
    }

    pub(crate) fn is_drained(&self) -> bool {
        either!(self, transport => transport.is_drained())
    }

    /// Hastens the failure of what is under way to `peers`, which are all the processes of a host that is lost.
    pub(crate) fn sever(&self, peers: &[u32]) {
        // An adapter gives up within seconds by itself.
        if let Self::Ofi(ofi) = self {
            ofi.sever(peers);
        }
    }

    /// Notes the launcher's word that `peer` has died, or that its host is lost.
    pub(crate) fn note_death(&mut self, peer: u32) {
        if let Self::Ofi(ofi) = self {
            ofi.note_death(peer);
        }
    }

    /// Deals with the failures that only time shows. Call it a few times a second.
    pub(crate) fn check_failures(&mut self, sink: &mut impl Sink) {
        // An adapter flushes the work requests of a queue pair that has failed.
        if let Self::Ofi(ofi) = self {
            ofi.check_failures(sink);
        }
    }

    /// Warns, once each, of the peers that `matter` and have long been called in vain.
    pub(crate) fn warn_of_silence(&mut self, matter: impl Fn(u32) -> bool) {
        either!(self, transport => transport.warn_of_silence(matter))
    }

    /// A [`snatch`](Transport::snatch) that is not inlined.
    #[inline(never)]
    pub(crate) fn snatch_apart<S: Sink>(&mut self, sink: &mut S, catch: &mut impl Catch<S>) -> Haul {
        self.snatch(sink, catch)
    }

    /// Begins the last pass of progress before a sleep.
    pub(crate) fn doze(&mut self) {
        if let Self::Verbs(verbs) = self {
            verbs.doze();
        }
    }

    /// Ends that pass. Returns what to sleep on, or `None` if there is work.
    pub(crate) fn arm(&mut self) -> Option<Rest> {
        match self {
            Self::Ofi(ofi) => ofi.arm(),
            Self::Verbs(verbs) => Some(verbs.rest()),
        }
    }

    /// Whether [`put`](Self::put) works: `Some(true)` if an adapter does it, and `Some(false)` if it is emulated.
    pub(crate) fn writes(&self) -> Option<bool> {
        if let Self::Ofi(ofi) = self { ofi.writes() } else { Some(true) }
    }

    /// Lets peers write to `memory`, which must outlive the transport. It is called at most once.
    pub(crate) fn open_slots(&mut self, memory: Memory) -> Result<Window, Cause> {
        either!(self, transport => transport.open_slots(memory))
    }

    /// Writes the `len` bytes that `fill` gives, no more than a frame's, at `at` in a peer's slots. They land in any order
    /// and wake nobody. Returns `false` if there is no room now; a later failure is reported as the loss of the peer.
    #[inline]
    pub(crate) fn put(
        &mut self,
        peer: u32,
        at: Window,
        len: usize,
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<bool, Cause> {
        either!(self, transport => transport.put(peer, at, len, fill))
    }
}

impl Transport for Network {
    fn path(&self, peer: u32) -> Path {
        either!(self, transport => transport.path(peer))
    }

    #[inline]
    fn send(&mut self, peer: u32, len: usize, fill: impl FnOnce(&mut [u8], Stores)) -> Result<bool, Cause> {
        either!(self, transport => transport.send(peer, len, fill))
    }

    #[inline]
    fn poll(&mut self, sink: &mut impl Sink) -> bool {
        either!(self, transport => transport.poll(sink))
    }

    #[inline(always)]
    fn send_plain(&mut self, peer: u32, header: impl Fn() -> Plain, payload: Memory) -> bool {
        if let Self::Ofi(ofi) = self
            && let Some(sent) = ofi.inject(peer, &header, payload)
        {
            return sent;
        }
        express::send_apart(self, (peer, header(), payload))
    }

    #[inline(always)]
    fn snatch<S: Sink>(&mut self, sink: &mut S, catch: &mut impl Catch<S>) -> Haul {
        match self {
            Self::Ofi(ofi) => ofi.snatch_one(sink, catch),
            Self::Verbs(verbs) => verbs.snatch(sink, catch),
        }
    }

    fn lend(&mut self, peer: u32, token: u32, header: &[u8], payload: Memory) -> Result<bool, Cause> {
        either!(self, transport => transport.lend(peer, token, header, payload))
    }

    fn offer(&mut self, peer: u32, token: u32, memory: Memory) -> Option<Window> {
        either!(self, transport => transport.offer(peer, token, memory))
    }

    fn accept(&mut self, peer: u32, token: u32, memory: Memory, window: Window) -> Intake {
        either!(self, transport => transport.accept(peer, token, memory, window))
    }

    fn deliver(&mut self, peer: u32, token: u32, len: usize, key: u64) {
        either!(self, transport => transport.deliver(peer, token, len, key));
    }

    fn withdraw(&mut self, peer: u32, token: u32) {
        either!(self, transport => transport.withdraw(peer, token));
    }
}
