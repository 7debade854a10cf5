//! A rail over one libfabric RDM endpoint.
//!
//! Frames are untagged messages into a pool of receives that are always posted and always large enough, so the provider
//! neither matches nor truncates anything of the program's. It connects to a peer at first use.

mod candidate;
mod collective;
mod disconnect;
mod discovery;
mod endpoint;
mod failure;
mod fid;
mod inject;
mod pool;
mod preference;
mod variables;
mod zero_copy;

use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::time::Instant;
use std::{ptr, slice};

pub use candidate::Candidate;
#[cfg(test)]
pub(super) use candidate::Offer;
pub(crate) use collective::{Offloaded, Offloader};
pub use discovery::Providers;
use libfabric_sys as sys;
use rustc_hash::{FxHashMap, FxHashSet};

use self::collective::Collectives;
use self::endpoint::{Context, Endpoint, MemoryRegion, Purpose};
use self::failure::Failures;
use self::fid::{Info, call};
use self::pool::Pool;
use self::zero_copy::{Kind, Operations};
use super::rail::{Local, Rail, Rights};
use super::{
    CONNECT_WARNING_TIME, Capabilities, HEADER_BYTES, Handler, JobKey, Polled, Posted, Put, Rdma, Receiver,
    RemoteAddress, Token, Usage, WaitObject, ZeroCopy, warn_unconnected,
};
use crate::error::Error;
use crate::memory::{Access, FRAGMENT_ALIGN, IoVec, Stores};
use crate::os::{Launcher, lockable_bytes};
use crate::peer::{Addresses, Cause, PeerId, PerPeer};
use crate::settings::{BulkMethod, Settings};

/// The longest frame that is injected. The provider would only copy a longer one again.
const INJECT_BYTES: usize = 256;
/// Copying more into a frame takes longer than waiting for the socket to take it from its owner.
const COPIED_BYTES: usize = 8 << 10;
/// Beyond this, a rendezvous's round trip costs less than the copy of a message that has come before its receive.
const ZERO_COPY_EAGER_BYTES: usize = 512 << 10;

/// How far the connection to a peer has come.
#[derive(Clone, Copy)]
enum Connection {
    /// Refused so far.
    Trying,
    Made,
}

/// The fields are in the order in which they must close, once the endpoint is shut.
pub(crate) struct Ofi {
    collectives: Option<Collectives>,
    operations: Operations,
    inbound: Pool,
    /// The buffer of the frame that the fast path has consumed last. It is posted again at the next poll of either kind.
    last_consumed: Option<usize>,
    outbound: Pool,
    endpoint: Endpoint,
    capabilities: Capabilities,
    inject_bytes: usize,
    on_sockets: bool,
    /// Whether a frame has been sent without being injected.
    has_sent_from_pool: bool,
    me: PeerId,
    connections: PerPeer<Connection>,
    /// The addresses of the peers for which an injected frame needs no bookkeeping.
    injectable: Vec<sys::fi_addr_t>,
    /// On a fabric, the peers that have been sent injected frames since the last sleep.
    unconfirmed: Vec<PeerId>,
    /// The peers that have refused their first frames and have not been warned about, and since when.
    trying: Vec<(PeerId, Instant)>,
    failures: Failures,
    /// The key of each process of another job whose frames are accepted.
    other_keys: FxHashMap<PeerId, JobKey>,
    /// Those keys, each once.
    accepted_keys: FxHashSet<JobKey>,
    /// Whether the provider has refused an operation since the last sleep. Nothing announces that it has room again.
    refused: bool,
    sent_bytes: u64,
}

impl Drop for Ofi {
    fn drop(&mut self) {
        self.shut();
        (self.inbound.registration, self.outbound.registration) = (None, None);
        self.shut();
    }
}

/// Whether a frame can go from two unregistered pieces of memory into a socket, and is complete once it has.
fn gathers(candidate: &Candidate, info: &Info) -> bool {
    candidate.is_on_sockets()
        && !info.provider().ends_with("ofi_rxm")
        && !info.needs(sys::FI_MR_LOCAL)
        && info.get().mode & sys::FI_ASYNC_IOV == 0
        && info.transmit().iov_limit >= 2
        && info.transmit().op_flags & (sys::FI_TRANSMIT_COMPLETE | sys::FI_DELIVERY_COMPLETE) == 0
}

impl Ofi {
    /// Opens one of the candidates of `providers`.
    pub(super) fn open(
        (providers, candidate): (&Providers, &Candidate),
        settings: &Settings,
        launcher: &Launcher,
        key: JobKey,
    ) -> Result<Self, Error> {
        candidate.check_locked_memory(lockable_bytes())?;
        let info = providers.entry_of(candidate).clone();
        let (frame_bytes, largest) = (candidate.frame_bytes(settings), candidate.largest_message(settings));
        if frame_bytes < FRAGMENT_ALIGN {
            let (provider, least) = (candidate.provider(), FRAGMENT_ALIGN + HEADER_BYTES);
            return Err(Error::Setup(format!(
                "{provider} must carry eager messages of {least} bytes; raise its buffer size"
            )));
        }
        let (reads, sends) = (info.has(sys::FI_RMA), info.has(sys::FI_TAGGED));
        let zero_copy = match settings.bulk {
            BulkMethod::Auto | BulkMethod::Send if sends && candidate.known.sockets => ZeroCopy::Tagged,
            BulkMethod::Auto | BulkMethod::Read if reads => ZeroCopy::Get,
            BulkMethod::Auto | BulkMethod::Send if sends => ZeroCopy::Tagged,
            _ => ZeroCopy::None,
        };
        let eager_bytes = settings.eager_bytes.unwrap_or(if candidate.known.sockets { 64 << 10 } else { 16 << 10 });
        let fragment_bytes = frame_bytes.min(eager_bytes.max(FRAGMENT_ALIGN));
        // rxm would start a rendezvous of its own for the tagged send.
        let extends_eager =
            gathers(candidate, &info) && zero_copy == ZeroCopy::Tagged && settings.eager_bytes.is_none();
        let capabilities = Capabilities {
            frame_bytes: fragment_bytes,
            fragment_bytes,
            eager_bytes,
            zero_copy_eager_bytes: if extends_eager { ZERO_COPY_EAGER_BYTES.min(largest) } else { 0 },
            bundled_bytes: if candidate.is_on_sockets() { COPIED_BYTES } else { INJECT_BYTES },
            copied_bytes: if gathers(candidate, &info) { COPIED_BYTES } else { usize::MAX },
            credits: 256,
            zero_copy,
            prefers_zero_copy: zero_copy != ZeroCopy::None,
            largest_operation: largest,
            put: match (reads, candidate.is_on_sockets()) {
                (false, _) => Put::Unsupported,
                (true, true) => Put::Emulated,
                (true, false) => Put::Native,
            },
        };
        tracing::info!(
            provider = candidate.provider(),
            interface = candidate.interface(),
            ?capabilities,
            "opening libfabric"
        );

        let (me, on_sockets) = (PeerId::of_rank(launcher.rank), candidate.is_on_sockets());
        let mut endpoint = Endpoint::open(info, candidate.known.sleeps, launcher.clone(), key)?;
        let buffer_bytes = capabilities.frame_bytes + HEADER_BYTES;
        let pool_bytes = Pool::bytes(&endpoint);
        let count = |queue: usize| (pool_bytes / buffer_bytes).clamp(8, 256).min(queue.div_ceil(2).max(1));
        let (receives, sends) = (count(endpoint.info.receive().size), count(endpoint.info.transmit().size));
        let mut ofi = Self {
            collectives: endpoint
                .events
                .is_some()
                .then(|| Collectives::new(&endpoint.info, frame_bytes + HEADER_BYTES)),
            operations: Operations::default(),
            has_sent_from_pool: false,
            on_sockets,
            inbound: Pool::new(&mut endpoint, receives, buffer_bytes)?,
            last_consumed: None,
            outbound: Pool::new(&mut endpoint, sends, buffer_bytes)?,
            inject_bytes: endpoint.info.transmit().inject_size.min(INJECT_BYTES),
            endpoint,
            capabilities,
            me,
            connections: PerPeer::default(),
            injectable: Vec::new(),
            unconfirmed: Vec::new(),
            trying: Vec::new(),
            failures: Failures::default(),
            other_keys: FxHashMap::default(),
            accepted_keys: FxHashSet::default(),
            refused: false,
            sent_bytes: 0,
        };
        ofi.repost();
        ofi.failures.pop().map_or(Ok(ofi), |cause| Err(Error::Setup(cause)))
    }

    /// The provider's collectives, if it was opened with them.
    pub(crate) fn offloader(&mut self) -> Option<Offloader<'_>> {
        Some(Offloader { state: self.collectives.as_mut()?, endpoint: &mut self.endpoint })
    }

    pub(crate) fn provider(&self) -> &str {
        self.endpoint.info.provider()
    }

    /// The provider's name for `peer`. Until its address has been fetched, an operation counts as refused.
    #[inline]
    fn address(&mut self, peer: PeerId) -> Result<Option<sys::fi_addr_t>, Cause> {
        let address = self.endpoint.address(peer)?;
        self.refused |= address.is_none();
        Ok(address)
    }

    fn post(&mut self, peer: PeerId, kind: Kind, local: Local<MemoryRegion>, token: Token) -> Result<Posted, Cause> {
        let posted = self.operations.post(&mut self.endpoint, peer, kind, local, token)?;
        self.refused |= posted == Posted::NoRoom;
        Ok(posted)
    }

    /// Sends a frame, or puts it `at` a remote address.
    #[inline]
    fn transmit(
        &mut self,
        peer: PeerId,
        at: Option<RemoteAddress>,
        len: usize,
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<bool, Cause> {
        let (Some(address), Some(&buffer)) = (self.address(peer)?, self.outbound.idle.last()) else { return Ok(false) };
        assert!(len <= self.capabilities.frame_bytes + HEADER_BYTES, "the protocol cuts frames to size");
        let start = self.outbound.start(buffer);
        // SAFETY: the buffer is idle, and holds a whole frame.
        fill(unsafe { slice::from_raw_parts_mut(start, len) });
        let inject = (1..=self.inject_bytes).contains(&len);
        let (endpoint, start) = (self.endpoint.raw(), start.cast());
        let (desc, context) =
            (self.outbound.descriptor(), self.outbound.context(buffer, Purpose::Send { buffer, peer }));
        // SAFETY: the provider copies what is injected. Otherwise the buffer and its context are not reused until the completion.
        let code = unsafe {
            match at {
                None if inject => call!(endpoint, msg.inject(start, len, address)),
                None => call!(endpoint, msg.send(start, len, desc, address, context)),
                Some(at) if inject => call!(endpoint, rma.inject(start, len, address, at.address, at.rkey)),
                Some(at) => call!(endpoint, rma.write(start, len, desc, address, at.address, at.rkey, context)),
            }
        };
        let sent = self.note_attempt(peer, len, code)?;
        if sent {
            self.outbound.idle.pop_if(|_| !inject);
            self.has_sent_from_pool |= !inject;
            if inject && std::mem::replace(&mut self.injectable[peer.index()], address) != address && !self.on_sockets {
                self.unconfirmed.push(peer);
            }
        }
        Ok(sent)
    }

    /// Whether the frame for which the provider has returned `code` has left.
    #[inline]
    fn note_attempt(&mut self, peer: PeerId, len: usize, code: isize) -> Result<bool, Cause> {
        let sent = self.endpoint.posted(code).map_err(|cause| self.note_failure(peer, &cause))?;
        if !matches!(self.connections.get(peer), Some(Connection::Made)) {
            self.note_connection(peer, sent);
        }
        self.refused |= !sent;
        self.sent_bytes += if sent { len as u64 } else { 0 };
        Ok(sent)
    }

    /// The loss of an injected frame is reported to nobody. So before a sleep, an empty frame with a completion follows
    /// those, and fails if their connection has.
    fn confirm(&mut self) {
        while let Some(&peer) = self.unconfirmed.last() {
            match self.transmit(peer, None, 0, |_| {}) {
                Ok(false) => return,
                Ok(true) => {}
                Err(cause) => self.failures.push(Some(peer), cause),
            }
            self.injectable[peer.index()] = sys::FI_ADDR_NOTAVAIL;
            self.unconfirmed.pop();
        }
    }

    #[inline]
    fn repost(&mut self) {
        if let Some(buffer) = self.last_consumed.take() {
            self.inbound.idle.push(buffer);
        }
        while self.inbound.idle.last().copied().is_some_and(|buffer| self.post_receive(buffer)) {
            self.inbound.idle.pop();
        }
    }

    /// Posts a receive into an idle buffer. Returns whether it took it.
    #[inline(always)]
    fn post_receive(&mut self, buffer: usize) -> bool {
        let (start, len) = (self.inbound.start(buffer).cast(), self.capabilities.frame_bytes + HEADER_BYTES);
        let (descriptor, context) = (self.inbound.descriptor(), self.inbound.receiving(buffer));
        // SAFETY: the pool keeps the buffer and its context until the endpoint is shut.
        let code =
            unsafe { call!(self.endpoint.raw(), msg.recv(start, len, descriptor, sys::FI_ADDR_UNSPEC, context)) };
        if code != 0 {
            self.note_refusal(code);
        }
        code == 0
    }

    #[cold]
    fn note_refusal(&mut self, code: isize) {
        if let Err(cause) = self.endpoint.posted(code) {
            self.failures.push(None, format!("libfabric takes no more receives: {cause}"));
        }
    }

    /// Deals with the failed operation that a read has announced with `code`.
    #[cold]
    fn fail(&mut self, code: isize, handler: &mut impl Handler) {
        let (context, cause) = self.endpoint.read_failure(code);
        self.complete(context, Err(cause), handler);
    }

    /// A first send is refused until the connection stands.
    #[cold]
    fn note_connection(&mut self, peer: PeerId, sent: bool) {
        match self.connections.entry(peer).replace(if sent { Connection::Made } else { Connection::Trying }) {
            None if !sent => self.trying.push((peer, Instant::now())),
            _ if sent => self.trying.retain(|&(other, _)| other != peer),
            _ => {}
        }
        if peer.index() >= self.injectable.len() {
            self.injectable.resize(peer.index() + 1, sys::FI_ADDR_NOTAVAIL);
        }
    }

    #[inline(never)]
    fn complete(&mut self, context: *mut c_void, result: Result<usize, Cause>, handler: &mut impl Handler) {
        // SAFETY: every operation that is posted with a context is given one of ours, which outlives it.
        let Some(purpose) = (unsafe { context.cast::<Context>().as_ref() }).map(|context| context.purpose) else {
            // An injected frame has no context, so its loss names no peer.
            if let Err(cause) = result {
                self.failures.note_anonymous(format!("libfabric lost a message: {cause}"));
            }
            return;
        };
        match purpose {
            Purpose::Receive { buffer } => {
                match result {
                    Ok(0) => self.failures.note_empty_frame(),
                    Ok(len) => {
                        // SAFETY: the provider has written `len` bytes of this buffer, and let go of it.
                        let signed = JobKey::split(unsafe { slice::from_raw_parts(self.inbound.start(buffer), len) });
                        match signed.filter(|(key, _)| *key == self.endpoint.key || self.accepted_keys.contains(key)) {
                            Some((_, frame)) => drop(handler.on_frame(&self.capabilities, frame)),
                            None => tracing::warn!(len, "dropped a frame that lacks the job's key"),
                        }
                    }
                    // It is an outsider's and too long, or its sender died part-way, which the launcher knows more about.
                    Err(cause) => tracing::warn!(cause, "a frame broke off"),
                }
                self.inbound.idle.push(buffer);
            }
            Purpose::Send { buffer, peer } => {
                self.outbound.idle.push(buffer);
                if let Err(cause) = result {
                    handler.on_peer_failure(peer, self.note_failure(peer, &cause));
                }
            }
            Purpose::ZeroCopyFrame { buffer, peer, token } => {
                self.outbound.idle.push(buffer);
                handler.on_completion(token, result.map(drop).map_err(|cause| self.note_failure(peer, &cause)));
            }
            Purpose::ZeroCopy { token } => self.operations.complete(token, result.map(drop), handler),
            Purpose::Released => {}
            Purpose::Collective { group } => {
                self.collectives.as_mut().expect("only it posts collectives").complete(group, result.map(drop));
            }
        }
    }

    /// Notes that the provider has failed an operation on the connection to `peer`, and describes that.
    #[cold]
    fn note_failure(&mut self, peer: PeerId, cause: &str) -> Cause {
        self.operations.note_disconnection(peer);
        format!("{cause}, from {} to {}", self.endpoint.describe_address(self.me), self.endpoint.describe_address(peer))
    }
}

impl Rail for Ofi {
    type Region = MemoryRegion;

    #[inline]
    fn capabilities(&self) -> Capabilities {
        self.capabilities
    }

    fn own_address(&self) -> &[u8] {
        self.endpoint.addresses.known(self.me).expect("it is entered as the endpoint opens")
    }

    #[inline]
    fn addresses(&mut self) -> &mut Addresses {
        &mut self.endpoint.addresses
    }

    fn admit(&mut self, peer: PeerId, (key, _): (JobKey, u32)) {
        self.other_keys.insert(peer, key);
        self.accepted_keys.insert(key);
    }

    /// The provider closes its connection when the peer has.
    fn forget(&mut self, peer: PeerId) {
        self.operations.note_disconnection(peer);
        self.trying.retain(|&(other, _)| other != peer);
        self.unconfirmed.retain(|&other| other != peer);
        if let Some(key) =
            self.other_keys.remove(&peer).filter(|key| self.other_keys.values().all(|other| other != key))
        {
            self.accepted_keys.remove(&key);
        }
    }

    fn sent_bytes(&self) -> u64 {
        self.sent_bytes + self.operations.sent_bytes
    }

    #[inline]
    fn send(&mut self, peer: PeerId, len: usize, fill: impl FnOnce(&mut [u8], Stores)) -> Result<bool, Cause> {
        let key = self.endpoint.key;
        self.transmit(peer, None, len + JobKey::BYTES, |frame| fill(key.prefix(frame), Stores::Cached))
    }

    #[inline]
    fn poll(&mut self, handler: &mut impl Handler) -> bool {
        // Receives go back at the next poll, which keeps that work out of a message's latency.
        self.repost();
        let mut entries = [MaybeUninit::uninit(); 8];
        let mut busy = true;
        match self.endpoint.read(&mut entries) {
            Ok([]) => busy = false,
            Ok(entries) => entries.iter().for_each(|entry| self.complete(entry.op_context, Ok(entry.len), handler)),
            Err(code) => self.fail(code, handler),
        }
        if self.failures.is_pending() {
            self.report_failures(handler);
        }
        busy
    }

    #[inline(always)]
    fn poll_one<H: Handler>(&mut self, handler: &mut H, receiver: &mut impl Receiver<H>) -> Polled {
        self.read_one(handler, receiver)
    }

    fn send_zero_copy(&mut self, peer: PeerId, header: &[u8], payload: IoVec, token: Token) -> Result<Posted, Cause> {
        let (Some(address), Some(&buffer)) = (self.address(peer)?, self.outbound.idle.last()) else {
            return Ok(Posted::NoRoom);
        };
        let (start, len) = (self.outbound.start(buffer), JobKey::BYTES + header.len());
        // SAFETY: the buffer is idle, and holds a whole frame.
        self.endpoint.key.prefix(unsafe { slice::from_raw_parts_mut(start, len) }).copy_from_slice(header);
        let parts = [(start, len), (payload.start(), payload.len())]
            .map(|(start, iov_len)| libc::iovec { iov_base: start.cast(), iov_len });
        let context = self.outbound.context(buffer, Purpose::ZeroCopyFrame { buffer, peer, token });
        // SAFETY: the provider copies the list, and needs no descriptors. The buffer and its context are not reused until
        // the completion, and an `IoVec` stays readable as long.
        let code = unsafe {
            call!(self.endpoint.raw(), msg.sendv(parts.as_ptr(), ptr::null_mut(), parts.len(), address, context))
        };
        let sent = self.note_attempt(peer, len + payload.len(), code)?;
        self.outbound.idle.pop_if(|_| sent);
        Ok(if sent { Posted::InFlight } else { Posted::NoRoom })
    }

    fn needs_registration(&self, usage: Usage) -> bool {
        (self.capabilities.zero_copy, usage) == (ZeroCopy::Get, Usage::Source)
            || self.endpoint.info.needs(sys::FI_MR_LOCAL)
    }

    /// rxm registers its own buffers at the first send that is not injected, and hangs if a long message has used up the
    /// limit by then.
    fn may_register_source(&self) -> bool {
        self.on_sockets || self.has_sent_from_pool || lockable_bytes().is_none()
    }

    fn register(&mut self, start: *mut u8, len: usize, rights: Rights) -> Result<MemoryRegion, Cause> {
        let (reading, writing) = match self.capabilities.zero_copy {
            ZeroCopy::Get => (sys::FI_REMOTE_READ, sys::FI_READ),
            _ => (sys::FI_SEND, sys::FI_RECV),
        };
        // A buffer may also be the origin of a put or a get.
        let (putting, getting) =
            if self.capabilities.put == Put::Native { (sys::FI_WRITE, sys::FI_READ) } else { (0, 0) };
        let access = match rights {
            Rights::Transfer(Access::Read) => reading | putting,
            Rights::Transfer(Access::Write) => reading | writing | putting | getting,
            Rights::PutTarget => sys::FI_REMOTE_WRITE,
            Rights::Window => sys::FI_REMOTE_READ | sys::FI_REMOTE_WRITE,
            Rights::BounceBuffers => putting | getting,
        };
        Ok(self.endpoint.register(start, len, access)?.expect("only what needs it is registered"))
    }

    fn remote_address(&self, region: &MemoryRegion, start: usize, address: usize) -> RemoteAddress {
        let origin = if self.endpoint.info.needs(sys::FI_MR_VIRT_ADDR) { 0 } else { start };
        RemoteAddress { address: (address - origin) as u64, rkey: region.key() }
    }

    fn has_atomics(&self) -> bool {
        self.endpoint.has_atomics()
    }

    fn rdma(
        &mut self,
        peer: PeerId,
        operation: Rdma,
        local: Local<MemoryRegion>,
        remote: RemoteAddress,
        token: Token,
    ) -> Result<Posted, Cause> {
        self.post(peer, Kind::Rdma(operation, remote), local, token)
    }

    #[inline]
    fn put(
        &mut self,
        peer: PeerId,
        remote: RemoteAddress,
        len: usize,
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<bool, Cause> {
        self.transmit(peer, Some(remote), len, fill)
    }

    fn eager_tag(&mut self) -> Option<u64> {
        Some(self.operations.next_eager_tag(&self.endpoint, self.me))
    }

    fn tagged_receive(
        &mut self,
        peer: PeerId,
        into: Local<MemoryRegion>,
        tag: Option<u64>,
        token: Token,
    ) -> Option<u64> {
        let tag = tag.unwrap_or_else(|| self.operations.next_tag(&self.endpoint));
        (self.post(peer, Kind::Receive { tag }, into, token) == Ok(Posted::InFlight)).then_some(tag)
    }

    fn tagged_send(
        &mut self,
        peer: PeerId,
        from: Local<MemoryRegion>,
        tag: u64,
        token: Token,
    ) -> Result<Posted, Cause> {
        self.post(peer, Kind::Send { tag }, from, token)
    }

    fn abort(&mut self, _: PeerId, token: Token) {
        self.operations.abort(&self.endpoint, token);
    }

    fn flush(&mut self) -> bool {
        self.confirm();
        self.outbound.is_all_idle() && self.unconfirmed.is_empty()
    }

    fn arm(&mut self) -> Option<WaitObject> {
        self.confirm();
        let fd = self.endpoint.arm().ok().filter(|_| !self.failures.is_pending())?;
        let is_collecting = self.collectives.as_ref().is_some_and(Collectives::is_busy);
        let is_stalled = std::mem::take(&mut self.refused) || !self.inbound.idle.is_empty();
        Some(WaitObject { fd, needs_polling: fd.is_none() || is_stalled || is_collecting })
    }

    fn note_death(&mut self, peer: PeerId) {
        self.on_death(peer);
    }

    fn disconnect_host(&self, peers: &[PeerId]) {
        self.shut_sockets_to(peers);
    }

    fn check_timeouts(&mut self, handler: &mut impl Handler) {
        self.end_overdue(handler);
    }

    fn warn_of_unconnected(&mut self, matter: impl Fn(PeerId) -> bool) {
        for (peer, _) in
            self.trying.extract_if(.., |(peer, since)| since.elapsed() > CONNECT_WARNING_TIME && matter(*peer))
        {
            let (here, there) = (self.endpoint.describe_address(self.me), self.endpoint.describe_address(peer));
            warn_unconnected((self.me, &here), (peer, &there), "FI_TCP_IFACE or FI_VERBS_IFACE");
        }
    }

    fn shut(&mut self) {
        self.collectives.iter_mut().for_each(Collectives::leave_all);
        self.endpoint.shut();
    }
}
