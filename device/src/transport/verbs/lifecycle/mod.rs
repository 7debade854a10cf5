//! When RC queue pairs are set up and closed, so that a process keeps no more than a limit. It has no I/O and no clock of
//! its own: a [`Driver`] does the work, and tests drive it through a simulated network.
//!
//! The two ends of a connection send each other [`Announcement`]s as datagrams, which may be lost, repeated or reordered.
//! Each end repeats its own until it hears that the other has come as far. The steps are symmetric, so it does not matter
//! who starts, or whether both do at once.
//!
//! | Step | How |
//! |---|---|
//! | Set-up | Each end makes a queue pair, announces its number, and connects it to the other's. |
//! | Draining | Each end posts a FIN as its last request on the queue pair. An end is drained once its own FIN has completed and the other's has arrived, for then it has polled everything in both directions. |
//! | Closing | An end destroys its queue pair once both are drained. Any sooner, the other's adapter might still need an acknowledgement. |
//!
//! Both ends count their closed connections as the *epoch*, which tells a late announcement from a current one.
//!
//! A process that needs a queue pair and has none to spare closes its least recently used connection. At most half of the
//! limit goes to connections that the peer has not accepted yet. Otherwise a cycle of processes could each use up their
//! queue pairs on requests, and none could accept.

#[cfg(test)]
mod simulation;

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use bytemuck::{Pod, Zeroable};

use crate::peer::{Cause, PeerId, PerPeer};

/// The pauses between announcements double from the first of these to the second.
const RETRY_PAUSES: [Duration; 2] = [Duration::from_millis(5), Duration::from_millis(500)];
/// A connection stays open at least this long, so that it carries something however short the queue pairs are.
const LEAST_LIFETIME: Duration = Duration::from_millis(2);
/// Set-up and closing need the peer to be in MPI. A queue pair that has waited this long for it stops counting against the
/// limit, so that ranks that compute cannot keep this one from the others.
const ANSWER_TIME: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    Closed,
    /// One end or the other wants a connection, and this process has no queue pair to spare yet.
    Waiting,
    /// The peer's queue pair is not known yet.
    Connecting,
    /// This end is connected, and the other may not be.
    Connected,
    Open,
    /// Nothing more is posted but the FIN.
    Draining,
    /// This end is drained, and the other may not be.
    Drained,
    Failed,
}

/// How far the sender of an announcement has come.
mod stage {
    pub(super) const CONNECTING: u32 = 0;
    pub(super) const CONNECTED: u32 = 1;
    pub(super) const DRAINED: u32 = 2;
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Announcement {
    epoch: u32,
    stage: u32,
    /// The number of the sender's queue pair for the receiver.
    pair: u32,
    /// 1 if the sender has yet to hear that the receiver has come as far.
    asks: u32,
}

/// The operations on what a process keeps for one peer.
pub(super) trait Driver {
    type Link;

    /// Makes a queue pair, and returns its number.
    fn create(&mut self, link: &mut Self::Link) -> Result<u32, Cause>;

    fn connect(&mut self, peer: PeerId, link: &mut Self::Link, remote_pair: u32, epoch: u32) -> Result<(), Cause>;

    /// Sends a datagram. Returns `false` if there is no room now.
    fn announce(&mut self, link: &Self::Link, announcement: Announcement) -> Result<bool, Cause>;

    /// Posts the FIN. Returns `false` if there is no room now.
    fn post_fin(&mut self, peer: PeerId, link: &mut Self::Link) -> Result<bool, Cause>;

    /// Whether the FIN has completed, and so every request before it.
    fn has_fin_completed(&self, link: &Self::Link) -> bool;

    fn destroy(&mut self, link: &mut Self::Link);
}

/// What each end has learnt in one epoch.
#[derive(Clone, Copy, Default)]
struct Handshake {
    pair: u32,
    remote_pair: Option<u32>,
    has_posted_fin: bool,
    has_received_fin: bool,
    is_peer_drained: bool,
}

pub(super) struct Connection<L> {
    pub(super) link: L,
    state: State,
    epoch: u32,
    handshake: Handshake,
    /// When it entered its state.
    since: Instant,
    /// How long after that the next announcement is due.
    due: Duration,
    last_use: u64,
    has_opened: bool,
}

impl<L> Connection<L> {
    #[inline]
    pub(super) fn state(&self) -> State {
        self.state
    }

    /// Whether it has ever been open.
    pub(super) fn has_opened(&self) -> bool {
        self.has_opened
    }

    /// For how long it has asked in vain for the peer's queue pair.
    pub(super) fn unanswered_for(&self) -> Option<Duration> {
        matches!(self.state, State::Connecting | State::Connected).then_some(self.due)
    }

    fn enter(&mut self, state: State, now: Instant) {
        (self.state, self.since, self.due) = (state, now, Duration::ZERO);
        self.has_opened |= state == State::Open;
    }

    fn announcement(&self) -> Announcement {
        let (stage, asks) = match self.state {
            State::Connecting => (stage::CONNECTING, 1),
            State::Connected => (stage::CONNECTED, 1),
            State::Drained => (stage::DRAINED, 1),
            _ => (stage::CONNECTED, 0),
        };
        Announcement { epoch: self.epoch, stage, pair: self.handshake.pair, asks }
    }

    fn announce_if_due(&mut self, driver: &mut impl Driver<Link = L>, now: Instant) -> Result<(), Cause> {
        let (waited, [shortest, longest]) = (now - self.since, RETRY_PAUSES);
        // One that could not leave must not lengthen the pause.
        if waited >= self.due && driver.announce(&self.link, self.announcement())? {
            self.due = waited + waited.clamp(shortest, longest);
        }
        Ok(())
    }

    fn may_close(&self, now: Instant) -> bool {
        self.state == State::Open && now - self.since >= LEAST_LIFETIME
    }

    fn is_changing(&self) -> bool {
        match self.state {
            State::Open => self.handshake.has_received_fin,
            State::Closed | State::Waiting | State::Failed => false,
            State::Connecting | State::Connected | State::Draining | State::Drained => true,
        }
    }
}

/// The answer to a peer that is drained, from an end that has closed.
fn closed_in(epoch: u32) -> Announcement {
    Announcement { epoch, stage: stage::DRAINED, pair: 0, asks: 0 }
}

/// How the queue pairs are in use.
#[derive(Default)]
struct Usage {
    /// Those that count against the limit, and of those the ones that are in these states.
    counted: usize,
    connecting: usize,
    closing: usize,
    /// Those that do not count, and have not been accepted.
    unanswered: usize,
}

pub(super) struct Lifecycle<L> {
    by_peer: PerPeer<Box<Connection<L>>>,
    limit: usize,
    /// The most that the adapter has turned out to give, whether they count or not.
    capacity: usize,
    /// The peers that have a queue pair, unless it has failed.
    holders: Vec<PeerId>,
    /// Those of them whose connections are being set up or closed.
    changing: Vec<PeerId>,
    /// The peers that wait for a queue pair: those that have asked, and those that this process would ask.
    waiting: [VecDeque<PeerId>; 2],
    /// Which of the two is served next, if both can be.
    turn: usize,
    uses: u64,
    /// The peers whose connections a driver's error has stopped. The caller fails them.
    pub(super) errors: Vec<(PeerId, Cause)>,
}

const INCOMING: usize = 0;
const OUTGOING: usize = 1;

impl<L> Lifecycle<L> {
    /// It keeps at most `limit` queue pairs, which is 2 or more.
    pub(super) fn new(limit: usize) -> Self {
        let (by_peer, holders, changing, waiting, errors) = Default::default();
        Self { by_peer, limit, capacity: usize::MAX, holders, changing, waiting, turn: INCOMING, uses: 0, errors }
    }

    pub(super) fn insert(&mut self, peer: PeerId, link: L, now: Instant) {
        let (state, handshake, due) = (State::Closed, Handshake::default(), Duration::ZERO);
        let connection =
            Connection { link, state, epoch: 0, handshake, since: now, due, last_use: 0, has_opened: false };
        *self.by_peer.entry(peer) = Some(Box::new(connection));
    }

    #[inline]
    pub(super) fn get(&mut self, peer: PeerId) -> Option<&mut Connection<L>> {
        self.by_peer.get_mut(peer).map(|connection| &mut **connection)
    }

    /// As [`get`](Self::get), for a connection that is about to carry something, or just has.
    #[inline]
    pub(super) fn get_for_use(&mut self, peer: PeerId) -> Option<&mut Connection<L>> {
        let connection = self.by_peer.get_mut(peer)?;
        self.uses += 1;
        connection.last_use = self.uses;
        Some(connection)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (PeerId, &Connection<L>)> {
        self.by_peer.iter().map(|(peer, connection)| (peer, &**connection))
    }

    /// The peers whose connections are being set up or closed.
    pub(super) fn changing(&self) -> &[PeerId] {
        &self.changing
    }

    fn known(&mut self, peer: PeerId) -> &mut Connection<L> {
        self.get(peer).expect("a peer is inserted before anything else")
    }

    /// Whether [`advance`](Self::advance) has nothing to do.
    #[inline]
    pub(super) fn is_settled(&self) -> bool {
        self.changing.is_empty()
            && self.waiting.iter().all(VecDeque::is_empty)
            && self.holders.len() <= self.limit
            && self.errors.is_empty()
    }

    /// Asks for a connection, if it is closed.
    pub(super) fn want(&mut self, peer: PeerId, now: Instant) {
        if self.known(peer).state == State::Closed {
            self.known(peer).enter(State::Waiting, now);
            self.waiting[OUTGOING].push_back(peer);
        }
    }

    /// Something has arrived on the queue pair, so the peer's end is connected.
    pub(super) fn on_arrival(&mut self, peer: PeerId, now: Instant) {
        if self.known(peer).state == State::Connected {
            self.known(peer).enter(State::Open, now);
        }
    }

    pub(super) fn on_fin(&mut self, peer: PeerId, now: Instant) {
        self.on_arrival(peer, now);
        self.known(peer).handshake.has_received_fin = true;
        self.watch(peer);
    }

    /// Gives a connection up for good. Its queue pair stays, so that its requests can complete with errors.
    pub(super) fn fail(&mut self, peer: PeerId) {
        self.known(peer).state = State::Failed;
        self.holders.retain(|&other| other != peer);
        self.waiting.iter_mut().for_each(|queue| queue.retain(|&other| other != peer));
    }

    fn watch(&mut self, peer: PeerId) {
        if !self.changing.contains(&peer) {
            self.changing.push(peer);
        }
    }

    pub(super) fn on_announcement(
        &mut self,
        driver: &mut impl Driver<Link = L>,
        peer: PeerId,
        heard: Announcement,
        now: Instant,
    ) -> Result<(), Cause> {
        let connection = self.known(peer);
        match (heard.epoch.wrapping_sub(connection.epoch).cast_signed(), connection.state) {
            (_, State::Failed) => return Ok(()),
            (0, _) => {}
            // The peer has closed, so it had heard that this end is drained.
            (1, State::Drained) => self.close(driver, peer, now),
            (-1, _) if heard.stage == stage::DRAINED && heard.asks != 0 => {
                return driver.announce(&connection.link, closed_in(heard.epoch)).map(drop);
            }
            _ => return Ok(()),
        }
        let connection = self.known(peer);
        match (connection.state, heard.stage) {
            (State::Closed | State::Waiting, stage::CONNECTING) if connection.handshake.remote_pair.is_none() => {
                connection.handshake.remote_pair = Some(heard.pair);
                connection.enter(State::Waiting, now);
                self.waiting[OUTGOING].retain(|&other| other != peer);
                self.waiting[INCOMING].push_back(peer);
            }
            (State::Connecting | State::Connected | State::Open, stage::CONNECTING | stage::CONNECTED) => {
                if connection.state == State::Connecting {
                    driver.connect(peer, &mut connection.link, heard.pair, connection.epoch)?;
                    connection.state = State::Connected;
                }
                if connection.state == State::Connected && heard.stage == stage::CONNECTED {
                    connection.enter(State::Open, now);
                }
                if heard.asks != 0 {
                    driver.announce(&connection.link, connection.announcement())?;
                }
            }
            (State::Draining | State::Drained, stage::DRAINED) => connection.handshake.is_peer_drained = true,
            _ => {}
        }
        Ok(())
    }

    fn close(&mut self, driver: &mut impl Driver<Link = L>, peer: PeerId, now: Instant) {
        let connection = self.known(peer);
        driver.destroy(&mut connection.link);
        (connection.epoch, connection.handshake) = (connection.epoch.wrapping_add(1), Handshake::default());
        connection.enter(State::Closed, now);
        self.holders.retain(|&other| other != peer);
    }

    /// Takes every connection as far as it can go. Returns whether one has closed, and so may be asked for again.
    pub(super) fn advance(&mut self, driver: &mut impl Driver<Link = L>, now: Instant) -> bool {
        let (held, mut usage, mut overdue) = (self.holders.len(), Usage::default(), 0);
        for place in (0..self.changing.len()).rev() {
            let peer = self.changing[place];
            self.step(driver, peer, now);
            match self.known(peer) {
                connection if !connection.is_changing() => _ = self.changing.swap_remove(place),
                connection if connection.state != State::Open && now - connection.since > ANSWER_TIME => {
                    overdue += 1;
                    usage.unanswered += usize::from(connection.state == State::Connecting);
                }
                Connection { state: State::Connecting, .. } => usage.connecting += 1,
                Connection { state: State::Connected, .. } => {}
                _ => usage.closing += 1,
            }
        }
        let has_closed = self.holders.len() < held;
        usage.counted = self.holders.len() - overdue;
        self.serve(driver, &mut usage, now);
        self.evict(driver, &usage, now);
        has_closed
    }

    fn step(&mut self, driver: &mut impl Driver<Link = L>, peer: PeerId, now: Instant) {
        if let Err(cause) = self.try_step(driver, peer, now) {
            self.errors.push((peer, cause));
        }
    }

    fn try_step(&mut self, driver: &mut impl Driver<Link = L>, peer: PeerId, now: Instant) -> Result<(), Cause> {
        let connection = self.known(peer);
        if connection.handshake.has_received_fin && connection.may_close(now) {
            connection.enter(State::Draining, now);
        }
        if connection.state == State::Draining {
            let Connection { handshake, link, .. } = connection;
            handshake.has_posted_fin = handshake.has_posted_fin || driver.post_fin(peer, link)?;
            if handshake.has_posted_fin && handshake.has_received_fin && driver.has_fin_completed(link) {
                connection.enter(State::Drained, now);
            }
        }
        match connection.state {
            State::Drained if connection.handshake.is_peer_drained => {
                // If this is lost, the peer asks again.
                driver.announce(&connection.link, closed_in(connection.epoch))?;
                self.close(driver, peer, now);
                Ok(())
            }
            State::Connecting | State::Connected | State::Drained => connection.announce_if_due(driver, now),
            _ => Ok(()),
        }
    }

    /// How many of the peers in each queue could be served, were there queue pairs to spare.
    fn demand(&self, usage: &Usage) -> [usize; 2] {
        let may_ask = (self.limit / 2).saturating_sub(usage.connecting);
        [self.waiting[INCOMING].len(), self.waiting[OUTGOING].len().min(may_ask)]
    }

    /// Gives the spare queue pairs to the peers that wait.
    fn serve(&mut self, driver: &mut impl Driver<Link = L>, usage: &mut Usage, now: Instant) {
        // If every queue pair waits to be accepted, none can be closed, and the peers may be in the same state.
        let is_stuck = usage.unanswered == self.holders.len();
        while usage.counted < self.limit
            && (self.holders.len() < self.capacity || is_stuck)
            && let demand = self.demand(usage)
            && let Some(queue) = [self.turn, 1 - self.turn].into_iter().find(|&queue| demand[queue] > 0)
        {
            let (peer, held) = (self.waiting[queue][0], self.holders.len());
            let connection = self.known(peer);
            match driver.create(&mut connection.link) {
                Ok(pair) => connection.handshake.pair = pair,
                // The adapter, or the locked-memory limit, allows fewer than was thought.
                Err(cause) if held >= 2 && usage.unanswered < held => {
                    tracing::info!(cause, limit = held, "lowering the limit on queue pairs");
                    (self.capacity, self.limit) = (held, held.min(self.limit));
                    return;
                }
                Err(cause) => {
                    let remedy = "raise `ulimit -l`, or lower RANKWISE_VERBS_MAX_CONNECTIONS";
                    return self.errors.push((peer, format!("{cause}, beside {held} others ({remedy})")));
                }
            }
            let Connection { link, handshake, epoch, .. } = connection;
            let connected = handshake.remote_pair.map(|remote_pair| driver.connect(peer, link, remote_pair, *epoch));
            connection.enter(if connected == Some(Ok(())) { State::Connected } else { State::Connecting }, now);
            self.errors.extend(connected.and_then(Result::err).map(|cause| (peer, cause)));
            self.waiting[queue].pop_front();
            self.holders.push(peer);
            self.watch(peer);
            self.step(driver, peer, now);
            (self.turn, usage.counted) = (1 - queue, usage.counted + 1);
            usage.connecting += usize::from(queue == OUTGOING);
        }
    }

    /// Starts to close as many connections as the peers that wait need, least recently used first.
    fn evict(&mut self, driver: &mut impl Driver<Link = L>, usage: &Usage, now: Instant) {
        let spare = self.limit.saturating_sub(usage.counted).min(self.capacity.saturating_sub(self.holders.len()));
        let needed = self.demand(usage).iter().sum::<usize>() + usage.counted.saturating_sub(self.limit);
        for _ in spare + usage.closing..needed {
            let candidates = self.holders.iter().filter_map(|&peer| {
                let connection = self.by_peer.get(peer).filter(|connection| connection.may_close(now))?;
                Some((connection.last_use, peer))
            });
            let Some((_, peer)) = candidates.min() else { return };
            tracing::debug!(%peer, "closing the least recently used connection");
            self.known(peer).enter(State::Draining, now);
            self.watch(peer);
            self.step(driver, peer, now);
        }
    }
}
