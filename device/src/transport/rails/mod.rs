//! A network transport over one or more rails, each an endpoint on one adapter's port.
//!
//! A *path* to a peer is a rail of this rank's and the rail of the peer's that it is [paired](pairing) with. Frames, puts
//! and tagged messages take the first path. The layer above stripes long reads over the others too.

mod health;
pub(super) mod pairing;
mod registration;
mod windows;

use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::time::Instant;

use rustix::event::epoll;
use slab::Slab;

use self::health::Health;
use self::pairing::{Pair, RailAddress};
pub use self::registration::RemoteKeys;
pub(crate) use self::windows::{LocalMemory, PinnedId};
use super::nic::Nic;
use super::rail::Rail;
use super::{
    Capabilities, Handler, JobKey, Polled, Posted, Rdma, Receiver, Registration, RemoteAddress, Token, Transport,
    Usage, WaitObject, fallback,
};
use crate::memory::{CacheCounters, IoVec, RegistrationCache, Stores};
use crate::peer::{Addresses, Cause, PeerId, PerPeer};

/// A rail that no path uses yet is polled once in this many polls, for the peers that may begin to.
const UNUSED_POLLS: u32 = 16;

struct Route {
    paths: Box<[(Pair, Health)]>,
    /// The rate of each path that takes a stripe.
    speeds: Box<[u32]>,
}

/// What is kept for each rail, beside the rail itself.
struct RailState {
    nic: Nic,
    is_in_use: bool,
    /// The bytes that peers have read through it.
    read_bytes: u64,
}

/// The fields are in the order in which they must close, once the rails are shut.
pub(crate) struct Rails<R: Rail> {
    cache: RegistrationCache<R::Region>,
    /// Memory that is registered with every rail, in their order.
    pinned: Slab<Vec<R::Region>>,
    /// The one that this rank prefers. If it is the only one, it reaches every peer, and nothing is looked up for that.
    pub(super) first: R,
    others: Vec<R>,
    states: Vec<RailState>,
    own_addresses: Vec<RailAddress>,
    routes: PerPeer<Box<Route>>,
    me: PeerId,
    /// The most paths that a route has, if not as many as the ranks have pairs.
    most_stripes: Option<usize>,
    polls: u32,
    /// Watches the descriptors of several rails, and which those are.
    watcher: Option<(OwnedFd, Vec<RawFd>)>,
}

impl<R: Rail> Drop for Rails<R> {
    fn drop(&mut self) {
        self.all().for_each(R::shut);
    }
}

impl<R: Rail> Rails<R> {
    /// `opened` has each rail with its port and that port's position on the host, the most preferred first.
    pub(super) fn new(
        opened: Vec<(R, Nic, usize)>,
        cache: RegistrationCache<R::Region>,
        me: PeerId,
        most_stripes: Option<usize>,
    ) -> Self {
        let address = |(rail, nic, position): &(R, Nic, usize)| RailAddress::new(nic, *position, rail.own_address());
        let own_addresses = opened.iter().map(address).collect();
        let split = |(rail, nic, _)| (rail, RailState { nic, is_in_use: false, read_bytes: 0 });
        let (mut others, states): (Vec<_>, _) = opened.into_iter().map(split).unzip();
        let (first, routes) = (others.remove(0), PerPeer::default());
        Self {
            cache,
            pinned: Slab::new(),
            first,
            others,
            states,
            own_addresses,
            routes,
            me,
            most_stripes,
            polls: 0,
            watcher: None,
        }
    }

    pub(super) fn all(&mut self) -> impl Iterator<Item = &mut R> {
        std::iter::once(&mut self.first).chain(&mut self.others)
    }

    #[inline(always)]
    fn rail(&mut self, index: usize) -> &mut R {
        pick(&mut self.first, &mut self.others, index)
    }

    /// Each rail's port, and the bytes that this process has sent, put or had read through it.
    pub(super) fn traffic(&self) -> Vec<(Nic, u64)> {
        let rails = std::iter::once(&self.first).chain(&self.others);
        rails.zip(&self.states).map(|(rail, state)| (state.nic.clone(), rail.sent_bytes() + state.read_bytes)).collect()
    }

    pub(super) fn cache_counters(&self) -> CacheCounters {
        self.cache.counters()
    }

    /// What this process publishes, so that others can reach it.
    pub(super) fn own_address(&self) -> Vec<u8> {
        postcard::to_allocvec(&self.own_addresses).expect("numbers and bytes can be encoded")
    }

    /// Whichever rail needs a peer's address, the first one's table asks for it.
    #[inline(always)]
    pub(super) fn wanted_addresses(&mut self) -> &mut Addresses {
        self.first.addresses()
    }

    /// Takes what `peer` has published, and tells each rail that is paired with one of the peer's.
    pub(super) fn insert_address(&mut self, peer: PeerId, published: Result<Vec<u8>, Cause>) {
        self.add_route(peer, published, [self.me, peer]);
    }

    /// The same for a process of another job, with its key and rank. One of the two `is_lower`, by an order that both know.
    pub(super) fn admit(&mut self, peer: PeerId, key_and_rank: (JobKey, u32), published: Vec<u8>, is_lower: bool) {
        self.all().for_each(|rail| rail.admit(peer, key_and_rank));
        self.add_route(peer, Ok(published), [!is_lower, is_lower].map(|is_higher| PeerId::of_rank(is_higher.into())));
    }

    /// `ids` are those of this process and of the peer, in a numbering that both share.
    fn add_route(&mut self, peer: PeerId, published: Result<Vec<u8>, Cause>, ids: [PeerId; 2]) {
        let decoded = published.and_then(|bytes| {
            let rails = postcard::from_bytes::<Vec<RailAddress>>(&bytes).ok().filter(|rails| !rails.is_empty());
            rails.ok_or_else(|| "it runs another version of Rankwise".to_owned())
        });
        let mut remote = match decoded {
            Ok(remote) => remote,
            Err(cause) => return self.first.addresses().insert(peer, Err(cause)),
        };
        let mut pairs = pairing::pair((ids[0], &self.own_addresses), (ids[1], &remote));
        pairs.truncate(self.most_stripes.map_or(usize::MAX, |most| pairing::stripes(&pairs, most)));
        for (path, pair) in pairs.iter().enumerate() {
            if path > 0 {
                self.rail(pair.own).make_optional(peer);
            }
            self.rail(pair.own).addresses().insert(peer, Ok(std::mem::take(&mut remote[pair.remote].address)));
            self.states[pair.own].is_in_use = true;
        }
        let speeds = pairs.iter().map(|pair| pair.megabits).collect();
        let paths = pairs.into_iter().map(|pair| (pair, Health::Untried)).collect();
        *self.routes.entry(peer) = Some(Box::new(Route { paths, speeds }));
    }

    /// The places of the two rails of each path to `peer`, among this rank's and among the peer's.
    pub(super) fn paths(&self, peer: PeerId) -> Vec<(usize, usize)> {
        self.routes.get(peer).iter().flat_map(|route| &route.paths).map(|(pair, _)| (pair.own, pair.remote)).collect()
    }

    /// The rails of this path to `peer`, or `None` while its address is being fetched.
    #[inline]
    fn pair(&mut self, peer: PeerId, path: usize) -> Result<Option<Pair>, Cause> {
        match self.routes.get(peer) {
            Some(route) => Ok(Some(route.paths[path].0)),
            None => self.first.addresses().resolve(peer).map(|_| None),
        }
    }

    /// This rank's rail of that path.
    #[inline(always)]
    fn own_rail(&mut self, peer: PeerId, path: usize) -> Result<Option<usize>, Cause> {
        if self.others.is_empty() { Ok(Some(0)) } else { Ok(self.pair(peer, path)?.map(|pair| pair.own)) }
    }

    /// Sends a frame on any of the [paths](Self::paths) to `peer`.
    #[inline(always)]
    pub(super) fn send_on(
        &mut self,
        (peer, path): (PeerId, usize),
        len: usize,
        fill: impl FnOnce(&mut [u8], Stores),
    ) -> Result<bool, Cause> {
        let Some(rail) = self.own_rail(peer, path)? else { return Ok(false) };
        self.rail(rail).send(peer, len, fill)
    }

    /// An RDMA write of the `len` bytes that `fill` builds, no more than a frame's, to `offset` in a target of the peer's.
    /// They land in any order and wake nobody. Returns `false` if there is no room now. A later failure is the peer's.
    #[inline]
    pub(super) fn put(
        &mut self,
        peer: PeerId,
        (target, offset): (&RemoteKeys, usize),
        len: usize,
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<bool, Cause> {
        let Some(pair) = self.pair(peer, 0)? else { return Ok(false) };
        self.rail(pair.own).put(peer, target.through(pair.remote).offset(offset), len, fill)
    }

    #[inline(never)]
    fn poll_others(&mut self, handler: &mut impl Handler) -> bool {
        let (is_turn_of_unused, mut busy) = (self.polls.is_multiple_of(UNUSED_POLLS), false);
        self.polls = self.polls.wrapping_add(1);
        for (rail, state) in self.others.iter_mut().zip(&mut self.states[1..]) {
            if (state.is_in_use || is_turn_of_unused) && rail.poll(handler) {
                (state.is_in_use, busy) = (true, true);
            }
        }
        busy
    }

    /// Asks to be woken by what arrives from now on, and has the next poll look at every rail.
    pub(super) fn request_wakeup(&mut self) {
        self.all().for_each(R::request_wakeup);
        self.polls = 0;
    }

    /// What to sleep on, or `None` if there is work.
    pub(super) fn arm(&mut self) -> Option<WaitObject> {
        if self.others.is_empty() {
            return self.first.arm();
        }
        let mut needs_polling = false;
        for index in 0..self.states.len() {
            let Some(object) = self.rail(index).arm() else {
                // The work may be a connection's set-up, which no poll reports.
                self.states[index].is_in_use = true;
                return None;
            };
            needs_polling |= object.needs_polling || object.fd.is_some_and(|fd| self.watch(fd).is_err());
        }
        Some(WaitObject { fd: self.watcher.as_ref().map(|(watcher, _)| watcher.as_raw_fd()), needs_polling })
    }

    fn watch(&mut self, fd: RawFd) -> rustix::io::Result<()> {
        let (watcher, watched) = match &mut self.watcher {
            Some(watcher) => watcher,
            none => none.insert((epoll::create(epoll::CreateFlags::CLOEXEC)?, Vec::new())),
        };
        if !watched.contains(&fd) {
            // SAFETY: a rail keeps its descriptor open for as long as it lives.
            let borrowed = unsafe { BorrowedFd::borrow_raw(fd) };
            epoll::add(watcher, borrowed, epoll::EventData::new_u64(0), epoll::EventFlags::IN)?;
            watched.push(fd);
        }
        Ok(())
    }

    /// Only the first path is needed to get on. [`read_stripe`](Self::read_stripe) warns of the others.
    pub(super) fn warn_of_unconnected(&mut self, matter: impl Fn(PeerId) -> bool) {
        let Self { first, others, routes, .. } = self;
        for (index, rail) in std::iter::once(first).chain(others).enumerate() {
            rail.warn_of_unconnected(|peer| {
                routes.get(peer).is_none_or(|route| route.paths[0].0.own == index) && matter(peer)
            });
        }
    }

    /// A read on a path other than the first.
    fn read_stripe(
        &mut self,
        peer: PeerId,
        local: (&Registration, usize, usize),
        remote: RemoteAddress,
        token: Token,
    ) -> Result<Posted, Cause> {
        let path = usize::from(local.0.path);
        let (pair, mut health) = self.routes.get(peer).expect("a stripe has a route").paths[path];
        match health {
            Health::Unreachable => return Ok(Posted::Unsupported),
            _ if self.rail(pair.own).has_connected(peer) => health = Health::Working,
            _ => {}
        }
        let (told, warning) = health.judge(self.read(peer, local, remote, token), Instant::now());
        self.routes.get_mut(peer).expect("a stripe has a route").paths[path].1 = health;
        if let Some(cause) = warning {
            eprintln!(
                "rankwise: warning: rank {} cannot reach rank {peer} through {}, so their long messages use fewer \
                 adapters ({cause}); run `rankwise check`, or set RANKWISE_RAILS=1",
                self.me, self.states[pair.own].nic.name
            );
        }
        told
    }

    fn read(
        &mut self,
        peer: PeerId,
        (local, offset, len): (&Registration, usize, usize),
        remote: RemoteAddress,
        token: Token,
    ) -> Result<Posted, Cause> {
        let (rail, into) = self.resolve(local, offset, len);
        rail.rdma(peer, Rdma::Read, into, remote, token)
    }
}

#[inline(always)]
fn pick<'a, R>(first: &'a mut R, others: &'a mut [R], index: usize) -> &'a mut R {
    if index == 0 { first } else { &mut others[index - 1] }
}

impl<R: Rail> Transport for Rails<R> {
    /// Negotiation has made the frames of all rails alike.
    #[inline]
    fn capabilities(&self, _: PeerId) -> Capabilities {
        let largest = self.others.iter().map(|rail| rail.capabilities().largest_operation);
        let first = self.first.capabilities();
        Capabilities { largest_operation: largest.fold(first.largest_operation, usize::min), ..first }
    }

    #[inline(always)]
    fn send(&mut self, peer: PeerId, len: usize, fill: impl FnOnce(&mut [u8], Stores)) -> Result<bool, Cause> {
        self.send_on((peer, 0), len, fill)
    }

    fn send_zero_copy(&mut self, peer: PeerId, header: &[u8], payload: IoVec, token: Token) -> Result<Posted, Cause> {
        let Some(rail) = self.own_rail(peer, 0)? else { return Ok(Posted::NoRoom) };
        self.rail(rail).send_zero_copy(peer, header, payload, token)
    }

    #[inline]
    fn poll(&mut self, handler: &mut impl Handler) -> bool {
        self.first.poll(handler) | (!self.others.is_empty() && self.poll_others(handler))
    }

    #[inline(always)]
    fn poll_one<H: Handler>(&mut self, handler: &mut H, receiver: &mut impl Receiver<H>) -> Polled {
        if self.others.is_empty() {
            return self.first.poll_one(handler, receiver);
        }
        std::hint::cold_path();
        fallback::poll_one(handler, receiver, |interceptor| self.poll(interceptor))
    }

    fn path_speeds(&mut self, peer: PeerId) -> Option<&[u32]> {
        // A failed look-up is reported when something is sent.
        let is_pending = self.own_rail(peer, 0) == Ok(None);
        (!is_pending).then(|| self.routes.get(peer).map_or(&[][..], |route| &route.speeds))
    }

    fn register(&mut self, peer: PeerId, buffer: IoVec, usage: Usage) -> Option<Registration> {
        self.register_on((peer, 0), buffer, usage)
    }

    fn register_stripe(&mut self, peer: PeerId, path: usize, buffer: IoVec, usage: Usage) -> Option<Registration> {
        let is_reachable = !matches!(self.routes.get(peer)?.paths[path].1, Health::Unreachable);
        (is_reachable && self.cache.could_hold(buffer.len().saturating_mul(path + 1)))
            .then(|| self.register_on((peer, path), buffer, usage))?
    }

    fn deregister(&mut self, _: PeerId, registration: Registration) {
        registration.lease.into_iter().for_each(|lease| self.cache.release(lease));
    }

    fn note_read(&mut self, _: PeerId, source: &Registration, bytes: usize) {
        self.states[usize::from(source.rail)].read_bytes += bytes as u64;
    }

    fn get(
        &mut self,
        peer: PeerId,
        local: (&Registration, usize, usize),
        remote: RemoteAddress,
        token: Token,
    ) -> Result<Posted, Cause> {
        if local.0.path == 0 {
            self.read(peer, local, remote, token)
        } else {
            self.read_stripe(peer, local, remote, token)
        }
    }

    fn eager_tag(&mut self, _: PeerId) -> Option<u64> {
        self.first.eager_tag()
    }

    fn tagged_receive(&mut self, peer: PeerId, local: &Registration, tag: Option<u64>, token: Token) -> Option<u64> {
        let (rail, into) = self.resolve(local, 0, local.buffer.len());
        rail.tagged_receive(peer, into, tag, token)
    }

    fn tagged_send(
        &mut self,
        peer: PeerId,
        (local, len): (&Registration, usize),
        tag: u64,
        token: Token,
    ) -> Result<Posted, Cause> {
        let (rail, from) = self.resolve(local, 0, len);
        rail.tagged_send(peer, from, tag, token)
    }

    fn abort(&mut self, peer: PeerId, token: Token) {
        self.all().for_each(|rail| rail.abort(peer, token));
    }

    fn flush(&mut self) -> bool {
        self.all().fold(true, |is_flushed, rail| rail.flush() & is_flushed)
    }
}
