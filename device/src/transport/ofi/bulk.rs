//! Long messages, moved between the callers' buffers with no copy of ours.
//!
//! On a fabric the receiver reads the sender's memory. On sockets, where a read costs one more message, it posts a tagged
//! receive that only this transfer can match, and the sender sends to that.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::ffi::c_void;
use std::time::{Duration, Instant};

use libfabric_sys as sys;

use super::endpoint::{Context, Endpoint, Purpose, Registration};
use super::fid::call;
use crate::memory::{Access, Cache, Lease, Registrations};
use crate::settings::BulkMethod;
use crate::transport::{Cause, Intake, Memory, Sink, Window};

/// How long the provider has to fail a transfer whose peer is lost.
pub(super) const FAILING_TIME: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
enum Role {
    Offered,
    Delivering { tag: u64 },
    Expecting,
    Reading(Window),
}

struct Transfer {
    context: *mut c_void,
    peer: u32,
    role: Role,
    memory: Memory,
    /// `None` where the provider needs no registration.
    lease: Option<Lease>,
    /// The bytes of all operations posted so far, which go one at a time.
    posted: usize,
    /// Whether its next operation has yet to be posted.
    is_waiting: bool,
}

impl Transfer {
    fn descriptor(&self, cache: &Cache<Registration>) -> *mut c_void {
        Registration::descriptor(self.lease.as_ref().map(|lease| cache.get(lease).0))
    }
}

pub(super) struct Bulk {
    method: BulkMethod,
    largest: usize,
    transfers: HashMap<u32, Transfer, rustc_hash::FxBuildHasher>,
    /// The context of each token that has been used. They stay in place, and are kept for the token's next transfer.
    contexts: HashMap<u32, Box<Context>, rustc_hash::FxBuildHasher>,
    /// The transfers that are waiting, among some that have been given up since.
    waiting: VecDeque<u32>,
    /// The transfers in the provider's hands whose peers are lost, and since when.
    withdrawn: HashMap<u32, Instant, rustc_hash::FxBuildHasher>,
    /// The peers that have died, or whose connections the provider has reported broken.
    disconnected: BTreeSet<u32>,
    /// Those of them from which nothing more can arrive.
    silent: BTreeSet<u32>,
    /// The contexts of transfers that were released without a completion. The provider may use them until it is closed.
    #[expect(clippy::vec_box, reason = "a context must not move")]
    released: Vec<Box<Context>>,
    /// Transfers that have failed with nothing in the provider's hands.
    failed: Vec<(u32, Cause)>,
    pub(super) sent_bytes: u64,
    cache: Cache<Registration>,
}

// SAFETY: the memory named here is kept by its owner's promise, whichever thread progresses it.
unsafe impl Send for Bulk {}

impl Bulk {
    pub(super) fn new(method: BulkMethod, largest: usize, cache: Cache<Registration>) -> Self {
        let (transfers, contexts, waiting, withdrawn, disconnected, silent, released, failed) = Default::default();
        Self {
            method,
            largest,
            transfers,
            contexts,
            waiting,
            withdrawn,
            disconnected,
            silent,
            released,
            failed,
            sent_bytes: 0,
            cache,
        }
    }

    pub(super) fn registrations(&self) -> Registrations {
        self.cache.totals()
    }

    pub(super) fn is_enabled(&self) -> bool {
        self.method != BulkMethod::Copy
    }

    #[inline]
    pub(super) fn has_backlog(&self) -> bool {
        !(self.waiting.is_empty() && self.failed.is_empty())
    }

    /// Registers and records a transfer. Memory that cannot be registered goes through the pools instead.
    fn begin(
        &mut self,
        endpoint: &mut Endpoint,
        peer: u32,
        token: u32,
        memory: Memory,
        role: Role,
    ) -> Option<&mut Transfer> {
        let (access, reading, writing) = match (self.method, role) {
            (BulkMethod::Read, Role::Offered) => (Access::Read, sys::FI_REMOTE_READ, sys::FI_READ),
            (BulkMethod::Read, _) => (Access::Write, sys::FI_REMOTE_READ, sys::FI_READ),
            (BulkMethod::Send, Role::Offered) if memory.len <= self.largest => {
                (Access::Read, sys::FI_SEND, sys::FI_RECV)
            }
            (BulkMethod::Send, Role::Expecting) => (Access::Write, sys::FI_SEND, sys::FI_RECV),
            _ => return None,
        };
        let is_remote = self.method == BulkMethod::Read && access == Access::Read;
        let lease = if is_remote || endpoint.info.needs(sys::FI_MR_LOCAL) {
            let flags = |access| if access == Access::Write { reading | writing } else { reading };
            let register = |pages, access| Ok(endpoint.register(pages, flags(access))?.expect("the provider needs it"));
            Some(self.cache.acquire(memory, access, register)?)
        } else {
            None
        };
        let context =
            self.contexts.entry(token).or_insert_with(|| Box::new(Context::new(Purpose::Bulk { token }))).raw();
        let transfer = Transfer { context, peer, role, memory, lease, posted: 0, is_waiting: false };
        Some(self.transfers.entry(token).insert_entry(transfer).into_mut())
    }

    pub(super) fn offer(&mut self, endpoint: &mut Endpoint, peer: u32, token: u32, memory: Memory) -> Option<Window> {
        self.begin(endpoint, peer, token, memory, Role::Offered)?;
        let Some(lease) = &self.transfers[&token].lease else { return Some(Window::default()) };
        let (registration, start) = self.cache.get(lease);
        let origin = if endpoint.info.needs(sys::FI_MR_VIRT_ADDR) { 0 } else { start };
        Some(Window { address: (memory.start.addr() - origin) as u64, key: registration.key() })
    }

    pub(super) fn accept(
        &mut self,
        endpoint: &mut Endpoint,
        peer: u32,
        token: u32,
        memory: Memory,
        window: Window,
    ) -> Intake {
        if self.method == BulkMethod::Read {
            if self.begin(endpoint, peer, token, memory, Role::Reading(window)).is_none() {
                return Intake::Declined;
            }
            self.advance(endpoint, token);
            return Intake::Fetching;
        }
        let Some(transfer) = self.begin(endpoint, peer, token, memory, Role::Expecting) else {
            return Intake::Declined;
        };
        transfer.posted = memory.len;
        let (context, descriptor) = (transfer.context, self.transfers[&token].descriptor(&self.cache));
        let (Memory { start, len }, tag) =
            (memory, u64::from(token) ^ endpoint.key.derive(2) & endpoint.info.tag_mask());
        // SAFETY: the protocol keeps the memory, and `contexts` the context, until the completion.
        let code = unsafe {
            call!(endpoint.raw(), tagged.recv(start.cast(), len, descriptor, sys::FI_ADDR_UNSPEC, tag, 0, context))
        };
        if code != 0 {
            self.end(token);
            return Intake::Declined;
        }
        Intake::Expecting(tag)
    }

    pub(super) fn deliver(&mut self, endpoint: &mut Endpoint, token: u32, len: usize, tag: u64) {
        let transfer = self.transfers.get_mut(&token).expect("only an offer is delivered");
        (transfer.role, transfer.memory.len) = (Role::Delivering { tag }, len);
        self.sent_bytes += len as u64;
        self.advance(endpoint, token);
    }

    pub(super) fn withdraw(&mut self, endpoint: &mut Endpoint, token: u32) {
        let Some(transfer) = self.transfers.get_mut(&token) else { return };
        if transfer.is_waiting {
            return self.give_up(token, "the transfer was abandoned".to_owned());
        }
        match transfer.role {
            Role::Offered => {
                self.sent_bytes += if self.method == BulkMethod::Read { transfer.memory.len as u64 } else { 0 };
                return self.end(token);
            }
            // SAFETY: the context is that of a posted receive, and is kept until its completion or the endpoint's end.
            Role::Expecting => drop(unsafe { call!(endpoint.raw(), ops.cancel(transfer.context)) }),
            Role::Delivering { .. } | Role::Reading(_) => {}
        }
        self.withdrawn.entry(token).or_insert_with(Instant::now);
    }

    pub(super) fn has_withdrawn(&self) -> bool {
        !self.withdrawn.is_empty()
    }

    pub(super) fn note_disconnection(&mut self, peer: u32) {
        self.disconnected.insert(peer);
    }

    pub(super) fn has_disconnections(&self) -> bool {
        !self.disconnected.is_empty()
    }

    /// Notes that nothing more can arrive from `peer`, once the provider has read what its sockets hold.
    pub(super) fn note_silence(&mut self, peer: u32) {
        self.silent.insert(peer);
    }

    /// Ends the withdrawn transfers that the provider has had time to fail, and has not.
    ///
    /// rxm moves a long tagged message by a rendezvous of its own. When the connection breaks it forgets the operations that
    /// wait for the peer's next step, and `fi_cancel` does not find them. A send is released once its peer is
    /// disconnected, and a receive once its peer is silent.
    pub(super) fn release_stuck(&mut self, sink: &mut impl Sink) {
        let is_stuck = |token: &u32, since: &Instant| {
            let Transfer { peer, role, .. } = &self.transfers[token];
            let gone = if matches!(role, Role::Delivering { .. }) { &self.disconnected } else { &self.silent };
            since.elapsed() > FAILING_TIME && gone.contains(peer)
        };
        let stuck = self.withdrawn.iter().filter(|(token, since)| is_stuck(token, since));
        for token in stuck.map(|(&token, _)| token).collect::<Vec<_>>() {
            let mut context = self.contexts.remove(&token).expect("a transfer has a context");
            context.purpose = Purpose::Released;
            self.released.push(context);
            self.end(token);
            sink.moved(token, Err("the provider has dropped the transfer".to_owned()));
        }
    }

    fn end(&mut self, token: u32) {
        if self.has_withdrawn() {
            self.withdrawn.remove(&token);
        }
        if let Some(lease) = self.transfers.remove(&token).and_then(|transfer| transfer.lease) {
            self.cache.release(lease);
        }
    }

    fn give_up(&mut self, token: u32, cause: Cause) {
        self.end(token);
        self.failed.push((token, cause));
    }

    /// Posts a transfer's next operation, or leaves it waiting for room. Returns whether it waits.
    fn advance(&mut self, endpoint: &mut Endpoint, token: u32) -> bool {
        let transfer = self.transfers.get_mut(&token).expect("a transfer is kept until it ends");
        let (start, offset) = (transfer.memory.start.wrapping_add(transfer.posted).cast(), transfer.posted as u64);
        let len = (transfer.memory.len - transfer.posted).min(self.largest);
        let (descriptor, context) = (transfer.descriptor(&self.cache), transfer.context);
        let posted = endpoint.address(transfer.peer).and_then(|peer| {
            // SAFETY: the protocol keeps the memory, and `contexts` the context, until the completion.
            endpoint.posted(unsafe {
                match transfer.role {
                    Role::Delivering { tag } => {
                        call!(endpoint.raw(), tagged.send(start, len, descriptor, peer, tag, context))
                    }
                    Role::Reading(Window { address, key }) => {
                        call!(endpoint.raw(), rma.read(start, len, descriptor, peer, address + offset, key, context))
                    }
                    Role::Offered | Role::Expecting => unreachable!("these wait for their peer"),
                }
            })
        });
        let is_waiting = posted == Ok(false);
        transfer.is_waiting = is_waiting;
        match posted {
            Ok(true) => transfer.posted += len,
            Ok(false) => self.waiting.push_back(token),
            Err(cause) => self.give_up(token, cause),
        }
        is_waiting
    }

    /// Posts waiting transfers until one is refused. That one goes to the back, so that it holds up no other peer's.
    pub(super) fn retry(&mut self, endpoint: &mut Endpoint, sink: &mut impl Sink) -> bool {
        let before = self.waiting.len();
        while let Some(token) = self.waiting.pop_front() {
            if self.transfers.get(&token).is_some_and(|transfer| transfer.is_waiting) && self.advance(endpoint, token) {
                break;
            }
        }
        let busy = self.waiting.len() < before || !self.failed.is_empty();
        self.failed.drain(..).for_each(|(token, cause)| sink.moved(token, Err(cause)));
        busy
    }

    /// One of the transfer's operations has completed.
    pub(super) fn complete(
        &mut self,
        endpoint: &mut Endpoint,
        token: u32,
        result: Result<(), Cause>,
        sink: &mut impl Sink,
    ) {
        let transfer = &self.transfers[&token];
        if result.is_ok() && transfer.posted < transfer.memory.len {
            if self.withdrawn.contains_key(&token) {
                self.give_up(token, "the transfer was abandoned".to_owned());
            } else {
                self.advance(endpoint, token);
            }
            return;
        }
        if result.is_err() && !self.withdrawn.contains_key(&token) {
            self.note_disconnection(transfer.peer);
        }
        self.end(token);
        sink.moved(token, result);
    }
}
