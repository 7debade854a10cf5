//! Everything that the device's lock guards. Nothing here blocks.

mod audit;
mod failure;
mod post;
mod whereabouts;

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::Arc;

use rankwise_algorithms::{Collective, Controls, Level};

use self::audit::Audit;
#[cfg(any(test, feature = "fuzzing"))]
pub(crate) use self::post::Letter;
use self::post::Post;
use self::whereabouts::{Asked, Inquiries};
use crate::executor::{Callback, Called, Executor, Schedule};
use crate::ledger::Statement;
use crate::overrides::{Overrides, Shared};
use crate::protocol::{ANY_PEER, ANY_TAG, Ambush, Envelope, Key, Owner, Protocol, Receive, Started};
use crate::slab::Slab;
use crate::tally::Tally;
use crate::team::{Channel, Team};
use crate::transport::{Memory, Network, Rest, Routes};
use crate::{
    Error, Launcher, Layer, Operation, Origin, Outcome, Region, Registrations, Roster, Settings, Usage, memcheck,
};

/// What a message is known by. `T` is the tag: a number on a send, and perhaps a wildcard on a receive.
#[derive(Clone, Copy, Debug)]
pub struct Label<T> {
    /// The communicator's context, below 2^61.
    pub context: u64,
    /// The tag.
    pub tag: T,
}

/// An operation that has been started. Until its outcome is taken, the device may use its buffers.
#[derive(Debug)]
#[must_use]
pub struct Request(Progress);

#[derive(Debug)]
enum Progress {
    Done(Outcome),
    Transfer(u32),
    Run(u32),
    Override(u32),
    Taken,
}

impl Request {
    /// One that has ended already.
    #[inline]
    pub fn done(outcome: Outcome) -> Self {
        Self(Progress::Done(outcome))
    }

    /// The outcome, if the operation ended within the call that started it. This needs no lock.
    #[inline(always)]
    pub fn into_outcome(self) -> Result<Outcome, Self> {
        match self.0 {
            Progress::Done(outcome) => Ok(outcome),
            progress => Err(Self(progress)),
        }
    }

    #[inline]
    fn new(started: Started, pending: fn(u32) -> Progress) -> Self {
        match started {
            Started::Done(outcome) => Self::done(outcome),
            Started::Pending(id) => Self(pending(id)),
        }
    }
}

/// A message that only [`Engine::receive_claimed`] can take.
#[derive(Debug)]
pub struct Claim(Key);

/// A communicator's place in the engine.
#[derive(Clone, Copy, Debug)]
pub struct TeamId(u32);

/// A collective with its plan and number, ready to start. A persistent one starts a clone each time.
#[derive(Clone)]
pub struct Prepared {
    schedule: Schedule,
    /// What the statistics list it as, if it is the program's.
    listing: Option<(Collective, &'static str)>,
    input: memcheck::Input,
}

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
}

struct Communicator {
    team: Team,
    overrides: Overrides,
    /// Whether it is in the engine's list of those with overrides at work.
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

#[inline]
fn pattern(from: Option<u32>, label: Label<Option<u32>>) -> Key {
    let tag = label.tag.map_or(ANY_TAG, u64::from);
    Key { context: Channel::PointToPoint.of(label.context), tag, peer: from.unwrap_or(ANY_PEER) }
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

    /// Starts a send to process `to`, from the communicator's rank `rank`.
    #[inline(always)]
    pub fn send(&mut self, to: u32, rank: u32, label: Label<u32>, data: &Region, synchronous: bool) -> Request {
        memcheck::check(data);
        let Machinery { protocol, routes, .. } = &mut self.machinery;
        let (context, tag) = (Channel::PointToPoint.of(label.context), label.tag.into());
        let envelope = Envelope { context, tag, rank, signature: None, spoilt: false };
        Request::new(protocol.send(routes, to, envelope, data, synchronous, Owner::Caller), Progress::Transfer)
    }

    #[inline(always)]
    pub(crate) fn dash(&mut self, to: u32, rank: u32, label: Label<u32>, data: Memory) -> bool {
        let key = Key { context: Channel::PointToPoint.of(label.context), tag: label.tag.into(), peer: to };
        let sent = self.machinery.protocol.dash(&mut self.machinery.routes, key, rank, data);
        if sent {
            // SAFETY: the region is only read, within this call.
            memcheck::check(&unsafe { Region::bytes(data.start, data.len) });
        }
        sent
    }

    /// Looking for one message alone would hold up overrides that are at work.
    #[inline(always)]
    pub(crate) fn ambush(
        &mut self,
        from: Option<u32>,
        label: Label<Option<u32>>,
        into: Memory,
        patience: u32,
    ) -> Option<(u32, u32, usize)> {
        if !self.active.is_empty() {
            return None;
        }
        let mut ambush = Ambush::new(pattern(from, label), into);
        self.machinery.protocol.ambush(&mut self.machinery.routes, &mut ambush, patience).then_some(ambush.caught)
    }

    #[inline(always)]
    pub(crate) fn lay(&mut self, from: Option<u32>, label: Label<Option<u32>>, into: Memory) -> Option<Request> {
        self.machinery.protocol.lay(pattern(from, label), into).map(|id| Request(Progress::Transfer(id)))
    }

    /// Starts a receive from process `from`, or from any.
    #[inline(always)]
    pub fn receive(&mut self, from: Option<u32>, label: Label<Option<u32>>, region: Region) -> Request {
        let (Machinery { protocol, routes, .. }, pattern) = (&mut self.machinery, pattern(from, label));
        let receive = Receive { pattern, region, signature: None, fold: None, owner: Owner::Caller };
        Request::new(protocol.receive(routes, receive), Progress::Transfer)
    }

    /// Describes the message that such a receive would take now.
    pub fn probe(&mut self, from: Option<u32>, label: Label<Option<u32>>) -> Option<Outcome> {
        self.asked.set(Asked::Probe(pattern(from, label)));
        self.machinery.protocol.probe(&pattern(from, label))
    }

    /// Keeps the message that [`probe`](Self::probe) has just described from all other probes and receives.
    pub fn claim(&mut self, from: Option<u32>, label: Label<Option<u32>>) -> Option<Claim> {
        self.claims += 1;
        self.machinery.protocol.set_aside(&pattern(from, label), Channel::Claimed.of(0), self.claims).map(Claim)
    }

    /// Starts to receive a claimed message.
    pub fn receive_claimed(&mut self, Claim(pattern): Claim, region: Region) -> Request {
        let receive = Receive { pattern, region, signature: None, fold: None, owner: Owner::Caller };
        Request::new(self.machinery.protocol.receive(&mut self.machinery.routes, receive), Progress::Transfer)
    }

    /// Whether [`take`](Self::take) would give the outcome.
    #[inline]
    pub fn is_done(&self, request: &Request) -> bool {
        match request.0 {
            Progress::Done(_) => true,
            Progress::Transfer(id) => self.machinery.protocol.is_done(id) || self.not_yet(Asked::Transfer(id)),
            Progress::Run(id) => self.machinery.executor.is_done(id) || self.not_yet(Asked::Run(id)),
            Progress::Override(ticket) => self.shared.is_done(ticket) || self.not_yet(Asked::Override(ticket)),
            Progress::Taken => false,
        }
    }

    #[inline(always)]
    fn not_yet(&self, asked: Asked) -> bool {
        self.asked.set(asked);
        false
    }

    /// The outcome of a request that has ended. It is given once.
    #[inline(always)]
    pub fn take(&mut self, request: &mut Request) -> Option<Outcome> {
        if !self.is_done(request) {
            return None;
        }
        let outcome = match &mut request.0 {
            Progress::Done(outcome) => std::mem::take(outcome),
            Progress::Transfer(id) => self.machinery.protocol.take(*id)?,
            Progress::Run(id) => self.machinery.take_run(*id)?,
            Progress::Override(ticket) => self.shared.take(*ticket)?,
            Progress::Taken => return None,
        };
        // What it held has been moved out.
        std::mem::forget(std::mem::replace(&mut request.0, Progress::Taken));
        Some(outcome)
    }

    /// Ends a send or a receive that has not matched; a send may have to hear that from its peer. Any other goes on.
    pub fn cancel(&mut self, request: &Request) {
        if let Progress::Transfer(id) = request.0 {
            let Machinery { protocol, routes, .. } = &mut self.machinery;
            protocol.cancel(routes, id);
            protocol.flush(routes);
        }
    }

    /// Lets a send or a receive run to its end unobserved. A collective cannot, and comes back.
    pub fn disown(&mut self, request: Request) -> Option<Request> {
        match request.0 {
            Progress::Transfer(id) => self.machinery.protocol.disown(id),
            Progress::Done(_) | Progress::Taken => {}
            Progress::Run(_) | Progress::Override(_) => return Some(request),
        }
        None
    }

    /// Whether a [disowned](Self::disown) operation in `context` may still touch its buffer.
    pub fn has_disowned(&self, context: u64) -> bool {
        self.machinery.protocol.has_orphans_in(Channel::PointToPoint.of(context))
    }

    /// Makes a communicator known. The first must be the whole job's.
    pub fn form_team(&mut self, context: u64, roster: Arc<Roster>) -> TeamId {
        let team = Team::new(context, roster, Level::Whole, self.controls.clone());
        let overrides = Overrides::new(&team, &mut self.machinery, &mut self.shared);
        let audit = Audit::default();
        let id = self.communicators.insert(Box::new(Communicator {
            team,
            overrides,
            active: false,
            dissolved: false,
            audit,
        }));
        self.places.insert(context, id);
        self.inherit(id);
        if let Some((from, statement)) = self.early.remove(&context) {
            self.file(context, from, statement);
        }
        TeamId(id)
    }

    /// Has a communicator's overrides take all that they can, or nothing, and `controls` choose its plans. All its ranks
    /// must do the same, before its first collective.
    pub fn steer(&mut self, TeamId(id): TeamId, device: bool, controls: Arc<Controls>) {
        self.communicators[id].overrides.steer(device);
        self.communicators[id].team.steer(controls);
    }

    /// Forgets a communicator, once its collectives have ended and its ledger has been compared.
    pub fn dissolve(&mut self, TeamId(id): TeamId) {
        self.communicators[id].dissolved = true;
        self.close_ledger(id);
        // A program that only makes and frees communicators may never wait, and so never read its letters.
        self.progress();
    }

    /// Lets go of as much of a dissolved communicator as is no longer needed.
    fn sweep(&mut self, id: u32) {
        let Communicator { team, overrides, active: false, dissolved: true, audit } = &mut *self.communicators[id]
        else {
            return;
        };
        overrides.release(&mut self.machinery, &mut self.shared);
        if audit.is_settled() {
            self.places.remove(&team.context);
            self.communicators.remove(id);
        }
    }

    /// Offers a collective to the overrides. All ranks get the same answer; on `None`, go on to [`prepare`](Self::prepare).
    #[inline(always)]
    pub fn try_override(&mut self, TeamId(id): TeamId, operation: &Operation) -> Option<Request> {
        let Communicator { team, overrides, active, .. } = &mut *self.communicators[id];
        memcheck::Input::of(operation, &team.roster).check();
        let started = overrides.offer(team, operation, &mut self.machinery, &mut self.shared);

        if !*active && !overrides.is_idle() {
            *active = true;
            self.active.push(id);
        }
        started.map(|started| Request::new(started, Progress::Override))
    }

    /// Gives a collective its number, and the generic layer's plan for it.
    #[inline(never)]
    pub fn prepare(&mut self, TeamId(id): TeamId, operation: &Operation, origin: Origin) -> Result<Prepared, Error> {
        let team = &mut self.communicators[id].team;

        let signature = team.sign(operation, team.roster.remote_size().is_some(), origin);
        let name = team.admit(operation.key.form, signature);
        let (schedule, algorithm) = team.schedule(name, operation, origin)?;
        let listing = (origin == Origin::Program).then_some((operation.key.collective, algorithm));
        Ok(Prepared { schedule, listing, input: memcheck::Input::of(operation, &team.roster) })
    }

    /// Starts a prepared collective on buffers of the shape that it was prepared for.
    #[inline(never)]
    pub fn start(&mut self, prepared: Prepared, send: Region, recv: Region) -> Request {
        if let Some((collective, algorithm)) = prepared.listing {
            prepared.input.check();
            self.machinery.tally.count(collective, Layer::Generic, algorithm);
        }
        let context = Channel::context_of(prepared.schedule.context);
        if self.mourned > 0 {
            // A persistent collective may have outlived its communicator.
            self.check_members(context, &prepared.schedule.peers);
        }
        match self.machinery.run(prepared.schedule, (send, recv), None) {
            Ok(run) => {
                // The run may have failed already, and its caller may not be back.
                if self.machinery.protocol.alert {
                    self.attend();
                }
                self.machinery.take_run(run).map_or(Request(Progress::Run(run)), Request::done)
            }
            Err(error) => {
                self.condemn(context, error.clone());
                self.unheard.retain(|&(other, _)| other != context);
                Request::done(Outcome::failed(error))
            }
        }
    }

    /// Lets a blocking call look for its data `patience` times as it starts, unless that would hold up other collectives.
    #[inline(always)]
    pub(crate) fn linger(&mut self, patience: u32) {
        self.machinery.patience = if self.active.is_empty() { patience } else { 0 };
    }

    /// Advances all transports, plans and overrides. Returns whether anything happened.
    #[inline]
    pub(crate) fn progress(&mut self) -> bool {
        let Machinery { routes, protocol, executor, .. } = &mut self.machinery;
        let busy = protocol.progress(routes) | executor.advance(protocol, routes);
        let busy = busy | (!self.active.is_empty() && self.advance_overrides());
        if self.machinery.protocol.alert {
            self.attend();
            return busy || !self.post.is_expecting();
        }
        busy
    }

    #[inline(never)]
    fn advance_overrides(&mut self) -> bool {
        let mut busy = false;
        for place in (0..self.active.len()).rev() {
            let id = self.active[place];
            let Communicator { team, overrides, active, .. } = &mut *self.communicators[id];
            busy |= overrides.advance(team, &mut self.machinery, &mut self.shared);
            if overrides.is_idle() {
                *active = false;
                self.active.swap_remove(place);
                self.sweep(id);
            }
        }
        busy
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

    /// Whether no peer is owed anything. What a transport has for a peer that is lost may never leave.
    pub(crate) fn is_drained(&mut self) -> bool {
        let is_sent = self.post.is_sent(&mut self.machinery);
        let Machinery { protocol, routes, .. } = &self.machinery;
        is_sent && self.active.is_empty() && protocol.is_drained() && (routes.is_drained() || self.mourned > 0)
    }

    /// Whether the transports have nothing left to send, even to peers that are lost.
    pub(crate) fn is_quiet(&self) -> bool {
        self.machinery.routes.is_drained()
    }

    /// Looks for trouble that announces itself to nobody. A caller that has waited long gives the peers that it waits for.
    pub(crate) fn inspect_routes(&mut self, awaited: Option<Vec<u32>>) {
        let Machinery { protocol, routes, .. } = &mut self.machinery;
        if let Some(network) = &mut routes.network {
            network.warn_of_silence(|peer| !protocol.has_only_letters_for(peer));
        }
        let Some(shm) = &mut routes.shm else { return };
        shm.clear_wreckage();
        for peer in awaited.map(|awaited| shm.departed(&awaited)).unwrap_or_default() {
            if self.machinery.protocol.losses().iter().all(|&(lost, _)| lost != peer) {
                self.lose(peer, "its process has ended".to_owned());
            }
        }
    }

    pub(crate) fn close(&mut self) {
        // rxm crashes if its endpoint is closed over a frame that has arrived and has not been polled.
        while self.progress() {}
        self.closed = Some(self.traffic());
        self.machinery.routes.network = None;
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
