//! A process's connections on one port: the verbs calls that their [life cycle](super::lifecycle) asks for, and the way
//! from a peer to its queue pair.

use std::time::Instant;

use rustc_hash::{FxHashMap, FxHashSet};
use verbs_sys as sys;

use super::adapter::{Adapter, Address};
use super::connection_manager::{ConnectionManager, Datagram};
use super::eager_ring::Writer;
use super::lifecycle::{Announcement, Connection, Driver, Lifecycle, State};
use super::objects::Owned;
use super::queue_pair::RcQueuePair;
use super::sender::{Content, Sender, Target};
use crate::peer::{Addresses, Cause, PeerId};
use crate::transport::{CONNECT_WARNING_TIME, Token, warn_unconnected};

/// What a process keeps for one peer. All but the queue pair outlasts a connection.
pub(super) struct Link {
    queue_pair: Option<RcQueuePair>,
    handle: Owned<sys::ibv_ah>,
    address: Address,
    /// The id by which this process knows the peer, and that by which the peer knows this process, once it has said so.
    ids: [u32; 2],
    /// Whether the user has been told that the peer does not answer.
    is_warned_of: bool,
    /// The ring that the peer has given this process.
    pub(super) ring: Option<Writer>,
    /// The peer's short frames that have come through the shared queue.
    pub(super) short_frames: u32,
}

impl Link {
    #[inline]
    fn queue_pair(&mut self) -> &mut RcQueuePair {
        self.queue_pair.as_mut().expect("a connection in this state has a queue pair")
    }
}

struct Calls<'a> {
    adapter: &'a Adapter,
    manager: &'a mut ConnectionManager,
    sender: &'a mut Sender,
}

impl Driver for Calls<'_> {
    type Link = Link;

    fn create(&mut self, link: &mut Link) -> Result<u32, Cause> {
        Ok(link.queue_pair.insert(RcQueuePair::new(self.adapter)?).pair.number())
    }

    fn connect(&mut self, _: PeerId, link: &mut Link, remote_pair: u32, epoch: u32) -> Result<(), Cause> {
        // Adapters reuse the numbers of queue pairs, and a late packet of an earlier one must not be in sequence.
        let connection = (link.ids[0] + link.ids[1]).wrapping_add(epoch.wrapping_mul(0x0001_0001));
        let (psn, there) = (connection.wrapping_mul(0x9e37_79b9) >> 8, link.address);
        link.queue_pair().alias = link.ids[1];
        link.queue_pair().connect(self.adapter, (&self.manager.address, &there), remote_pair, psn)
    }

    fn announce(&mut self, link: &Link, announcement: Announcement) -> Result<bool, Cause> {
        let datagram =
            Datagram { from: self.sender.me.number(), alias: link.ids[0], announcement, address: self.manager.address };
        self.manager.send(&link.address, &link.handle, datagram)
    }

    fn post_fin(&mut self, peer: PeerId, link: &mut Link) -> Result<bool, Cause> {
        // Some adapters take a length of 0 to mean 2 GiB.
        self.sender.transmit((peer, link.queue_pair()), Target::Send(Content::Fin), 1, |byte| byte.fill(0))
    }

    fn has_fin_completed(&self, link: &Link) -> bool {
        link.queue_pair.as_ref().is_some_and(RcQueuePair::is_idle)
    }

    fn destroy(&mut self, link: &mut Link) {
        link.queue_pair = None;
    }
}

/// The fields are in the order in which they must close.
pub(super) struct Connections {
    pub(super) manager: ConnectionManager,
    pub(super) lifecycle: Lifecycle<Link>,
    pub(super) sender: Sender,
    pub(super) addresses: Addresses,
    /// The peers that another rail reaches too.
    pub(super) optional: FxHashSet<PeerId>,
    /// The peers that have been given up, and why.
    failures: FxHashMap<PeerId, Cause>,
}

impl Connections {
    /// They have at most `limit` queue pairs.
    pub(super) fn new(manager: ConnectionManager, sender: Sender, limit: usize) -> Self {
        let (addresses, optional, failures) = Default::default();
        Self { manager, lifecycle: Lifecycle::new(limit), sender, addresses, optional, failures }
    }

    /// The peers with which the queue pair `number` or, without one, any has been used.
    pub(super) fn peers_on(&self, number: Option<u32>) -> Vec<PeerId> {
        let has_it = |link: &Link| number.is_none() || link.queue_pair.as_ref().map(|own| own.pair.number()) == number;
        self.lifecycle.iter().filter(|(_, connection)| has_it(&connection.link)).map(|(peer, _)| peer).collect()
    }

    /// Names both ends in `cause`.
    #[cold]
    pub(super) fn describe_failure(&mut self, peer: PeerId, cause: &str) -> Cause {
        let there = self.lifecycle.get(peer).map(|connection| format!(" to {}", connection.link.address));
        format!("{cause}, from {}{}", self.manager.address, there.unwrap_or_default())
    }

    /// Whether a failure of the connection to `peer` is a failure of the peer.
    pub(super) fn is_needed(&mut self, peer: PeerId) -> bool {
        !self.optional.contains(&peer) || self.lifecycle.get(peer).is_some_and(|connection| connection.has_opened())
    }

    /// Gives the connection up, and makes its requests complete with errors. Returns `false` if it had failed before.
    pub(super) fn fail(&mut self, peer: PeerId, cause: &str) -> bool {
        if self.failures.contains_key(&peer) {
            return false;
        }
        self.failures.insert(peer, cause.to_owned());
        if let Some(connection) = self.lifecycle.get(peer) {
            connection.link.queue_pair.iter().for_each(RcQueuePair::fail);
            self.lifecycle.fail(peer);
        }
        true
    }

    /// Gives up a process of another job that has ended. A queue pair with requests in flight must stay for their completions.
    pub(super) fn forget(&mut self, peer: PeerId) {
        self.fail(peer, "it has ended");
        self.manager.other_jobs.retain(|_, other| *other != peer);
        if let Some(Connection { link, .. }) = self.lifecycle.get(peer) {
            link.queue_pair.take_if(|queue_pair| queue_pair.holds_nothing());
        }
    }

    fn insert(&mut self, adapter: &Adapter, peer: PeerId, address: Address) -> Result<(), Cause> {
        let handle = adapter
            .create_address_handle(&address)
            .map_err(|cause| format!("{cause}, from {} to {address}", self.manager.address))?;
        let link = Link {
            queue_pair: None,
            handle,
            address,
            ids: [peer.number(), 0],
            is_warned_of: false,
            ring: None,
            short_frames: 0,
        };
        self.lifecycle.insert(peer, link, Instant::now());
        Ok(())
    }

    /// Starts to connect, unless that is under way or the peer's address has yet to be fetched.
    #[cold]
    fn connect(&mut self, adapter: &Adapter, peer: PeerId) -> Result<(), Cause> {
        if let Some(cause) = self.failures.get(&peer) {
            return Err(cause.clone());
        }
        match self.lifecycle.get(peer).map(|connection| connection.state()) {
            Some(State::Closed) => {}
            Some(_) => return Ok(()),
            None => {
                let Some(published) = self.addresses.resolve(peer)? else { return Ok(()) };
                let address = bytemuck::try_pod_read_unaligned(published);
                self.insert(adapter, peer, address.map_err(|_| "it runs another version of Rankwise")?)?;
            }
        }
        self.lifecycle.want(peer, Instant::now());
        self.advance(adapter);
        Ok(())
    }

    /// Goes on with the connections that are being set up or closed. Returns whether one has closed.
    pub(super) fn advance(&mut self, adapter: &Adapter) -> bool {
        let mut calls = Calls { adapter, manager: &mut self.manager, sender: &mut self.sender };
        self.lifecycle.advance(&mut calls, Instant::now())
    }

    pub(super) fn on_datagram(&mut self, adapter: &Adapter, peer: PeerId, datagram: Datagram) -> Result<(), Cause> {
        if self.failures.contains_key(&peer) {
            return Ok(());
        }
        if self.lifecycle.get(peer).is_none() {
            self.insert(adapter, peer, datagram.address)?;
        }
        self.lifecycle.get(peer).expect("it has just been inserted").link.ids[1] = datagram.alias;
        let mut calls = Calls { adapter, manager: &mut self.manager, sender: &mut self.sender };
        self.lifecycle.on_announcement(&mut calls, peer, datagram.announcement, Instant::now())
    }

    pub(super) fn warn_of_unconnected(&mut self, matter: impl Fn(PeerId) -> bool) {
        for peer in self.lifecycle.changing().to_vec() {
            let connection = self.lifecycle.get(peer).expect("it has a connection");
            if connection.unanswered_for().is_some_and(|time| time > CONNECT_WARNING_TIME)
                && matter(peer)
                && !std::mem::replace(&mut connection.link.is_warned_of, true)
            {
                let (here, there) = (&self.manager.address, &connection.link.address);
                warn_unconnected((self.sender.me, here), (peer, there), "RANKWISE_VERBS_DEVICE");
            }
        }
    }

    /// Has `post` post on the connection to `peer` if that is open, and otherwise starts to connect. Returns `false` if
    /// there is no room now.
    #[inline(always)]
    pub(super) fn post(
        &mut self,
        adapter: &Adapter,
        peer: PeerId,
        post: impl FnOnce(&mut Sender, &mut Option<Writer>, (PeerId, &mut RcQueuePair)) -> Result<bool, Cause>,
    ) -> Result<bool, Cause> {
        match self.lifecycle.get_for_use(peer).filter(|connection| connection.state() == State::Open) {
            Some(Connection { link: Link { queue_pair: Some(queue_pair), ring, .. }, .. }) => {
                post(&mut self.sender, ring, (peer, queue_pair)).map_err(|cause| self.describe_failure(peer, &cause))
            }
            _ => self.connect(adapter, peer).map(|()| false),
        }
    }

    /// Sends the `len` bytes that `fill` writes. Returns `false` if there is no room now.
    #[inline]
    pub(super) fn transmit(
        &mut self,
        adapter: &Adapter,
        peer: PeerId,
        target: Target,
        len: usize,
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<bool, Cause> {
        self.post(adapter, peer, |sender, _, to| sender.transmit(to, target, len, fill))
    }

    /// The oldest signalled request to `peer` has completed. Returns its token, if it has one.
    #[inline]
    pub(super) fn retire(&mut self, peer: PeerId) -> Option<Token> {
        self.sender.retire(self.lifecycle.get(peer)?.link.queue_pair.as_mut()?)
    }

    /// Destroys every queue pair, after which the adapter touches none of the program's memory for this process.
    pub(super) fn shut(&mut self) {
        for peer in self.peers_on(None) {
            self.lifecycle.fail(peer);
            self.lifecycle.get(peer).into_iter().for_each(|connection| connection.link.queue_pair = None);
        }
    }
}
