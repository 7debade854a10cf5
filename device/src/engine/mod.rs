//! Everything that the device's lock guards. Nothing here blocks.

mod audit;
mod collectives;
mod failure;
mod messages;
mod post;
mod requests;
mod shutdown;
mod whereabouts;

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::Arc;

use rankwise_algorithms::Controls;

use self::audit::Audit;
pub use self::collectives::{Prepared, TeamId};
pub use self::messages::{Claim, Label};
#[cfg(any(test, feature = "fuzzing"))]
pub(crate) use self::post::Letter;
use self::post::Post;
pub use self::requests::Request;
use self::whereabouts::{Asked, Inquiries};
use crate::executor::{Callback, Called, Executor, Schedule};
use crate::ledger::Statement;
use crate::overrides::{Overrides, Shared};
use crate::protocol::Protocol;
use crate::slab::Slab;
use crate::tally::Tally;
use crate::team::Team;
use crate::transport::{Network, Rest, Routes};
use crate::{Error, Launcher, Outcome, Region, Registrations, Settings, Usage};

/// What the transports have carried.
#[derive(Clone, Debug, Default)]
pub struct Traffic {
    /// The bytes that this process has put in shared memory.
    pub shm_bytes: u64,
    /// libfabric's provider and the bytes that this process has sent through it, or had read, if the job uses it.
    pub ofi: Option<(String, u64)>,
    /// The adapter and the same for native verbs.
    pub verbs: Option<(String, u64)>,
    /// How the program's buffers came to be registered.
    pub registrations: Registrations,
}

/// The layers on which overrides stand.
pub(crate) struct Machinery {
    pub(crate) routes: Routes,
    pub(crate) protocol: Protocol,
    pub(crate) executor: Executor,
    pub(crate) tally: Tally,
    /// How many times the call that is starting may look for its data, before it is queued.
    pub(crate) patience: u32,
}

impl Machinery {
    /// Starts a run, and as many of its steps as can start.
    #[inline]
    pub(crate) fn run(
        &mut self,
        schedule: Schedule,
        buffers: (Region, Region),
        error: Option<Box<Error>>,
    ) -> Result<u32, Error> {
        let run = self.executor.start(&mut self.protocol, schedule, buffers, error)?;
        self.executor.advance(&mut self.protocol, &mut self.routes);
        Ok(run)
    }

    #[inline]
    pub(crate) fn take_run(&mut self, run: u32) -> Option<Outcome> {
        self.executor.take(&mut self.protocol, run)
    }

    /// The processes that a run waits for.
    pub(crate) fn awaited_by(&self, run: u32) -> Vec<u32> {
        self.executor.awaited(&self.protocol, run)
    }
}

struct Communicator {
    team: Team,
    overrides: Overrides,
    /// Whether its overrides are at work. It is then in the engine's list of those, or suspended until a run ends.
    active: bool,
    dissolved: bool,
    audit: Audit,
}

/// Starts operations and advances them.
pub struct Engine {
    machinery: Machinery,
    controls: Arc<Controls>,
    communicators: Slab<Box<Communicator>>,
    /// Their ids, by their contexts.
    places: BTreeMap<u64, u32>,
    active: Vec<u32>,
    /// How many communicators have overrides at work: those in that list, and those that are suspended.
    at_work: usize,
    /// Counts the blocking calls that end at once. When it wraps, one makes a pass even with nothing in flight, since peers
    /// may be waiting for credits, for room, or for the answer to a cancel.
    immediate_calls: u8,
    /// After the machinery, so that its slots outlive the network.
    shared: Shared,
    /// The traffic of transports that have closed.
    closed: Option<Traffic>,
    /// How many messages have been claimed.
    claims: u64,
    post: Post,
    /// How many of the protocol's losses have been dealt with.
    mourned: usize,
    /// Whether the launcher has told of any.
    is_told: bool,
    /// Last statements, with their senders, on communicators that this process has yet to make.
    early: BTreeMap<u64, (u32, Statement)>,
    /// The contexts and errors of mismatches that no call has reported.
    unheard: Vec<(u64, Error)>,
    asked: Cell<Asked>,
    inquiries: Inquiries,
}

impl Engine {
    pub(crate) fn new(launcher: &Launcher, settings: &Settings, controls: Arc<Controls>, routes: Routes) -> Self {
        let protocol = Protocol::new(launcher.rank, launcher.size, settings.unexpected_bytes);
        let shared = Shared::new(settings, &routes);
        let machinery =
            Machinery { routes, protocol, executor: Executor::default(), tally: Tally::default(), patience: 0 };
        Self {
            machinery,
            controls,
            communicators: Slab::default(),
            active: Vec::new(),
            at_work: 0,
            immediate_calls: 0,
            shared,
            closed: None,
            claims: 0,
            places: BTreeMap::new(),
            post: Post::default(),
            mourned: 0,
            is_told: false,
            early: BTreeMap::new(),
            unheard: Vec::new(),
            asked: Cell::default(),
            inquiries: Inquiries::default(),
        }
    }

    /// Advances all transports, plans and overrides. Returns whether anything happened.
    #[inline]
    pub(crate) fn progress(&mut self) -> bool {
        let Machinery { routes, protocol, executor, .. } = &mut self.machinery;
        let busy = protocol.progress(routes) | executor.advance(protocol, routes);
        let busy = busy | (!self.active.is_empty() && self.advance_overrides());
        if self.machinery.protocol.alert {
            let has_resumed = !self.machinery.executor.resumed.is_empty();
            self.attend();
            return busy || has_resumed || !self.post.is_expecting();
        }
        busy
    }

    /// Whether a blocking call that has ended without a pass of progress must make one: if another operation is in flight,
    /// and otherwise now and then.
    #[inline(always)]
    pub(crate) fn is_pass_due(&mut self) -> bool {
        self.immediate_calls = self.immediate_calls.wrapping_add(1);
        self.immediate_calls == 0 || self.has_unfinished() || self.machinery.protocol.has_backlog()
    }

    /// Whether some operation is in flight.
    #[inline(always)]
    pub(crate) fn has_unfinished(&self) -> bool {
        let Machinery { protocol, executor, .. } = &self.machinery;
        protocol.unfinished() | executor.unfinished() | self.at_work != 0
    }

    #[inline]
    pub(crate) fn next_callback(&mut self) -> Option<Callback> {
        self.machinery.executor.callbacks.pop_front()
    }

    pub(crate) fn called(&mut self, called: Called) {
        let Machinery { routes, protocol, executor, .. } = &mut self.machinery;
        executor.called(protocol, called);
        executor.advance(protocol, routes);
    }

    /// Makes a last pass in which every wait asks to be woken. Returns what to sleep on, or `None` if there is work.
    pub(crate) fn prepare_to_sleep(&mut self) -> Option<[Rest; 2]> {
        let quiet = self.machinery.routes.doze() && !self.progress();
        let mut rests = quiet.then(|| self.machinery.routes.arm()).flatten();
        match &mut rests {
            Some([_, far]) => far.brief |= self.active.iter().any(|&id| self.communicators[id].overrides.is_writing()),
            None => self.wake(),
        }
        rests
    }

    pub(crate) fn wake(&mut self) {
        self.machinery.routes.wake();
    }

    /// Looks for trouble that announces itself to nobody. A caller that has waited long gives the peers that it waits for.
    pub(crate) fn inspect_routes(&mut self, awaited: Option<Vec<u32>>) {
        let Machinery { protocol, routes, .. } = &mut self.machinery;
        if let Some(network) = &mut routes.network {
            network.warn_of_silence(|peer| !protocol.has_only_letters_for(peer));
            network.check_failures(protocol);
        }
        let Some(shm) = &mut routes.shm else { return };
        shm.clear_wreckage();
        for peer in awaited.map(|awaited| shm.departed(&awaited)).unwrap_or_default() {
            if self.machinery.protocol.losses().iter().all(|&(lost, _)| lost != peer) {
                self.lose(peer, "its process has ended".to_owned());
            }
        }
    }

    /// What the transports have carried so far.
    pub fn traffic(&self) -> Traffic {
        self.closed.clone().unwrap_or_else(|| {
            let Routes { shm, network, .. } = &self.machinery.routes;
            let (bytes, registrations) = network.as_ref().map(Network::totals).unwrap_or_default();
            let (ofi, verbs) = match network {
                Some(Network::Ofi(ofi)) => (Some((ofi.provider().to_owned(), bytes)), None),
                Some(Network::Verbs(verbs)) => (None, Some((verbs.device().to_owned(), bytes))),
                None => (None, None),
            };
            Traffic { shm_bytes: shm.as_ref().map_or(0, |shm| shm.sent_bytes()), ofi, verbs, registrations }
        })
    }

    /// The algorithms that have served the program's collectives so far.
    pub fn usage(&self) -> Vec<Usage> {
        self.machinery.tally.usage()
    }
}
