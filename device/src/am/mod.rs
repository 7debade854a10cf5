//! Active messages: frames that name a handler, delivered in order and under flow control.
//!
//! This layer numbers the frames to each peer, puts those that arrive back in order, counts credits, and dispatches each
//! message to the [`Protocol`] above it. It has no I/O and no clock of its own, so tests drive it through a simulated
//! network.

mod bundle;
mod credits;
mod dispatch;
mod endpoint;
mod header;
mod send;

use std::collections::BTreeMap;

use self::credits::EagerBudget;
pub(crate) use self::credits::QUEUE_ENTRY_BYTES;
pub(crate) use self::dispatch::{
    Dispatcher, FIRST_ONE_SIDED_TOKEN, Fault, MALFORMED, Message, NO_MEMORY, OneSidedHandlers, Protocol,
};
use self::endpoint::Blocker;
pub(crate) use self::endpoint::Endpoint;
pub(crate) use self::header::{FIRST_PROTOCOL_ID, Header, ONE_SIDED, Packet, Reader, Writer};
use crate::context::ContextId;
use crate::error::Error;
use crate::memory::BufferPool;
use crate::peer::{Cause, PeerId, PeerTable, PerPeer};
use crate::request::{Event, EventQueue, RequestTable};
use crate::transport::Capabilities;

/// What all protocols of a process share: its peers and their endpoints, its requests, and its event queue.
pub(crate) struct Worker {
    pub(crate) peers: PeerTable,
    pub(crate) requests: RequestTable,
    pub(crate) events: EventQueue,
    endpoints: PerPeer<Box<Endpoint>>,
    /// The context ids that other jobs have made begin here.
    first_foreign_context: ContextId,
    budget: EagerBudget,
    /// The peers whose endpoints have replies, control messages or credits to send.
    backlog: Vec<PeerId>,
    /// Whether this layer or a protocol has something queued. It is one flag, so that the fast path tests one.
    pub(crate) needs_flush: bool,
    /// Set while the caller knows that more frames follow.
    pub(crate) is_bundling: bool,
    pub(crate) one_sided: Option<Box<dyn OneSidedHandlers>>,
    /// Whether those have something queued.
    pub(crate) has_one_sided_work: bool,
    failures: BTreeMap<PeerId, Cause>,
    /// What every new endpoint starts with.
    blockers: u8,
    /// For the frames that overtake an earlier one.
    pool: BufferPool,
}

impl Worker {
    /// `unexpected_bytes` bounds the unexpected data that a process keeps, and is the same on all of them.
    pub(crate) fn new(peers: PeerTable, unexpected_bytes: usize) -> Self {
        let budget = EagerBudget::new(unexpected_bytes, peers.job_size());
        let first_foreign_context = ContextId::first_of(PeerId::of_rank(peers.job_size()));
        let (requests, events, endpoints, backlog, failures, pool) = Default::default();
        Self {
            peers,
            requests,
            events,
            endpoints,
            first_foreign_context,
            budget,
            backlog,
            needs_flush: false,
            is_bundling: false,
            one_sided: None,
            has_one_sided_work: false,
            failures,
            blockers: 0,
            pool,
        }
    }

    /// Whether a process of this job has made `context`, so that all of the job know it by the same id.
    #[inline(always)]
    pub(crate) fn is_own_context(&self, context: ContextId) -> bool {
        context < self.first_foreign_context
    }

    /// The endpoint of `peer`, which is created at first use.
    #[inline(always)]
    pub(crate) fn open(&mut self, peer: PeerId, capabilities: impl FnOnce() -> Capabilities) -> &mut Endpoint {
        if self.endpoints.get(peer).is_none() {
            self.create_endpoint(peer, &capabilities());
        }
        self.endpoint(peer)
    }

    #[cold]
    fn create_endpoint(&mut self, peer: PeerId, capabilities: &Capabilities) {
        let is_foreign = !self.peers.is_in_own_job(peer);
        let mut endpoint = Endpoint::new(capabilities, self.budget.initial_grant(is_foreign), self.blockers);
        endpoint.set(Blocker::OtherJob, is_foreign);
        let has_ended = self.peers.foreign(peer).is_some_and(|foreign| foreign.has_ended);
        endpoint.set(Blocker::Failed, has_ended || self.failures.contains_key(&peer));
        *self.endpoints.entry(peer) = Some(Box::new(endpoint));
    }

    #[inline(always)]
    pub(crate) fn endpoint(&mut self, peer: PeerId) -> &mut Endpoint {
        self.endpoints.get_mut(peer).expect("an endpoint is created by the first frame in either direction")
    }

    /// Puts `peer` in the backlog.
    #[inline(never)]
    fn schedule(&mut self, peer: PeerId) {
        self.needs_flush = true;
        if !std::mem::replace(&mut self.endpoint(peer).is_in_backlog, true) {
            self.backlog.push(peer);
        }
    }

    /// The peers for which this layer has something queued.
    pub(crate) fn backlog(&self) -> &[PeerId] {
        &self.backlog
    }

    /// Whether control messages wait for `peer`, and no protocol's messages do.
    pub(crate) fn has_only_control_for(&self, peer: PeerId) -> bool {
        self.endpoints
            .get(peer)
            .is_some_and(|endpoint| !endpoint.control_out.is_empty() && !endpoint.is(Blocker::Queued))
    }

    /// Says whether a protocol has queued messages for `peer`, which no later one may overtake.
    #[inline]
    pub(crate) fn set_queued(&mut self, peer: PeerId, is_queued: bool) {
        self.endpoint(peer).set(Blocker::Queued, is_queued);
    }

    /// Returns the eager credits of a message that has met its receive on arrival.
    #[inline(always)]
    pub(crate) fn release_eager(&mut self, peer: PeerId, len: usize) {
        let credits = &mut self.endpoint(peer).credits;
        credits.release(len);
        if credits.is_update_due() {
            self.schedule(peer);
        }
    }

    /// Returns the eager credits of a message that has left the unexpected queue.
    #[inline(always)]
    pub(crate) fn release_queued_eager(&mut self, peer: PeerId, len: usize) {
        let credits = &mut self.endpoint(peer).credits;
        credits.release_queued(len);
        if credits.is_update_due() {
            self.schedule(peer);
        }
    }

    /// Grants more eager credits to a peer that has run out, as far as the budget goes.
    pub(crate) fn grow_eager_grant(&mut self, peer: PeerId) {
        if let Some(endpoint) = self.endpoints.get_mut(peer) {
            endpoint.credits.grow_grant(&mut self.budget);
            self.schedule(peer);
        }
    }

    /// Stops all traffic with `peer`, and reports that as an event. Only the first cause is kept.
    #[cold]
    pub(crate) fn fail_peer(&mut self, peer: PeerId, cause: Cause) {
        if self.failures.contains_key(&peer) {
            return;
        }
        tracing::debug!(%peer, cause, "lost a peer");
        self.shut_endpoint(peer);
        if self.peers.foreign(peer).is_some_and(|foreign| foreign.may_end) {
            return;
        }
        self.failures.insert(peer, cause.clone());
        self.events.push(Event::PeerFailed { peer, cause });
    }

    /// Has nothing more sent to `peer` or taken from it.
    pub(crate) fn shut_endpoint(&mut self, peer: PeerId) {
        self.endpoints.get_mut(peer).into_iter().for_each(|endpoint| endpoint.fail());
    }

    /// Frees the endpoint of a peer that has ended, and that nothing refers to.
    pub(crate) fn free_endpoint(&mut self, peer: PeerId) {
        self.backlog.retain(|&other| other != peer);
        *self.endpoints.entry(peer) = None;
    }

    /// Whether [`shut_endpoint`](Self::shut_endpoint) or a failure has ended the traffic with `peer`.
    pub(crate) fn is_shut(&self, peer: PeerId) -> bool {
        self.endpoints.get(peer).is_some_and(|endpoint| endpoint.is_down())
    }

    /// Whether a frame has come from `peer`, or has been meant for it.
    pub(crate) fn has_endpoint(&self, peer: PeerId) -> bool {
        self.endpoints.get(peer).is_some()
    }

    /// Whether a frame has left for `peer`.
    pub(crate) fn has_sent_to(&self, peer: PeerId) -> bool {
        self.endpoints.get(peer).is_some_and(|endpoint| endpoint.credits.has_sent())
    }

    /// The peers that have failed.
    #[inline(always)]
    pub(crate) fn failures(&self) -> &BTreeMap<PeerId, Cause> {
        &self.failures
    }

    /// The failure of one of `peers`, if any has failed.
    pub(crate) fn failure_among(&self, peers: &[PeerId]) -> Option<Error> {
        let (&peer, cause) = self.failures.iter().find(|(peer, _)| peers.contains(peer))?;
        Some(Error::Peer { peer, cause: cause.clone() })
    }

    /// Has every message from now on take the slow path, which refuses some of the program's.
    pub(crate) fn disable_fast_path(&mut self) {
        self.blockers |= Blocker::Restricted as u8;
        self.endpoints.values_mut().for_each(|endpoint| endpoint.set(Blocker::Restricted, true));
    }

    /// Has no endpoint send or dispatch anything again.
    pub(crate) fn close(&mut self) {
        self.blockers |= Blocker::Closed as u8;
        self.backlog.clear();
        for endpoint in self.endpoints.values_mut() {
            endpoint.fail();
            endpoint.is_in_backlog = false;
        }
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.blockers & Blocker::Closed as u8 != 0
    }
}
