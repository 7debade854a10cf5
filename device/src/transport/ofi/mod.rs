//! The transport over one libfabric RDM endpoint.
//!
//! Frames are untagged messages into a pool of receives that are always posted and always large enough, so the provider
//! neither matches nor truncates anything of the program's. It connects to a peer at first use.

mod bulk;
mod collective;
mod endpoint;
mod express;
mod failure;
mod fid;
mod pool;
mod preference;
mod sever;
mod survey;

use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::time::Instant;
use std::{ptr, slice};

pub(crate) use collective::{Offloaded, Offloader};
use libfabric_sys as sys;
pub(crate) use preference::has_rdma_adapter;
pub(crate) use survey::frugal_rxm_buffer_bytes;
pub use survey::{Candidate, Survey};

use self::bulk::Bulk;
use self::collective::Collectives;
use self::endpoint::{Context, Endpoint, Purpose, Registration};
use self::failure::Failures;
use self::fid::call;
use self::pool::Pool;
use super::{CONNECT_PATIENCE, Cause, Intake, Key, Memory, Path, Rest, Sink, Transport, Window, warn_unconnected};
use crate::Error;
use crate::copy::Stores;
use crate::launcher::Launcher;
use crate::memory::{Cache, Registrations, lockable_bytes};
use crate::protocol::HEADER_BYTES;
use crate::reducer::GRAIN;
use crate::settings::{BulkMethod, Settings};

/// The longest frame that is injected. The provider would only copy a longer one again.
const INJECT_BYTES: usize = 256;
/// Copying more into a frame takes longer than waiting for the socket to take it from its owner.
const COPIED_BYTES: usize = 8 << 10;

/// How far the connection to a peer has come.
#[derive(Clone, Copy)]
enum Contact {
    None,
    /// Refused so far.
    Trying,
    Made,
}

/// The fields are in the order in which they must close, once the endpoint is shut.
pub(crate) struct Ofi {
    collectives: Option<Collectives>,
    bulk: Bulk,
    /// The overrides' slots.
    slots: Option<Registration>,
    inbound: Pool,
    outbound: Pool,
    endpoint: Endpoint,
    path: Path,
    inject_bytes: usize,
    on_sockets: bool,
    /// Whether a frame has been sent without being injected.
    warm: bool,
    me: u32,
    contacts: Vec<Contact>,
    /// The addresses of the peers for which an injected frame needs no bookkeeping.
    injectable: Vec<sys::fi_addr_t>,
    /// On a fabric, the peers that have been sent injected frames since the last sleep.
    unconfirmed: Vec<u32>,
    /// The peers that have refused their first frames and have not been warned about, and since when.
    trying: Vec<(u32, Instant)>,
    failures: Failures,
    /// Whether the provider has refused a frame since the last sleep. Nothing announces that it has room again.
    refused: bool,
    sent_bytes: u64,
}

impl Drop for Ofi {
    fn drop(&mut self) {
        self.collectives.iter_mut().for_each(Collectives::leave_all);
        self.endpoint.shut();
    }
}

impl Ofi {
    /// Opens `candidate` and publishes its address.
    pub(crate) fn open(
        candidate: Candidate,
        settings: &Settings,
        launcher: &Launcher,
        key: Key,
    ) -> Result<Self, Error> {
        candidate.check_locked_memory(settings)?;
        let (frame_bytes, largest) = (candidate.frame_bytes(settings), candidate.largest_message(settings));
        if frame_bytes < GRAIN {
            let (provider, least) = (candidate.provider(), GRAIN + HEADER_BYTES);
            return Err(Error::Setup(format!(
                "{provider} must carry eager messages of {least} bytes; raise its buffer size"
            )));
        }
        let (reads, sends) = (candidate.info.has(sys::FI_RMA), candidate.info.has(sys::FI_TAGGED));
        let method = match settings.bulk {
            BulkMethod::Auto | BulkMethod::Send if sends && candidate.known.sockets => BulkMethod::Send,
            BulkMethod::Auto | BulkMethod::Read if reads => BulkMethod::Read,
            BulkMethod::Auto | BulkMethod::Send if sends => BulkMethod::Send,
            _ => BulkMethod::Copy,
        };
        let eager_bytes = settings.eager_bytes.unwrap_or(if candidate.known.sockets { 64 << 10 } else { 16 << 10 });
        let kept_bytes = if candidate.caches { 0 } else { settings.registered_bytes };
        let bulk = Bulk::new(method, largest, Cache::bounded(kept_bytes, launcher.rank));
        let piece_bytes = frame_bytes.min(eager_bytes.max(GRAIN));
        let copied_bytes = if candidate.gathers() { COPIED_BYTES } else { usize::MAX };
        let path = Path {
            frame_bytes: piece_bytes,
            piece_bytes,
            eager_bytes,
            copied_bytes,
            window: 256,
            bulk: bulk.is_enabled(),
        };
        tracing::info!(
            provider = candidate.provider(),
            interface = candidate.interface(),
            ?path,
            ?method,
            "opening libfabric"
        );

        let (me, processes, on_sockets) = (launcher.rank, launcher.size, candidate.is_on_sockets());
        let mut endpoint = Endpoint::open(candidate, launcher.clone(), processes, key)?;
        let buffer_bytes = path.frame_bytes + HEADER_BYTES;
        let pool_bytes = Pool::bytes(&endpoint);
        let count = |queue: usize| (pool_bytes / buffer_bytes).clamp(8, 256).min(queue.div_ceil(2).max(1));
        let (receives, sends) = (count(endpoint.info.receive().size), count(endpoint.info.transmit().size));
        let mut ofi = Self {
            collectives: endpoint
                .events
                .is_some()
                .then(|| Collectives::new(&endpoint.info, frame_bytes + HEADER_BYTES)),
            bulk,
            slots: None,

            warm: false,
            on_sockets,
            inbound: Pool::new(&mut endpoint, receives, buffer_bytes)?,
            outbound: Pool::new(&mut endpoint, sends, buffer_bytes)?,
            inject_bytes: endpoint.info.transmit().inject_size.min(INJECT_BYTES),
            endpoint,
            path,
            me,
            contacts: vec![Contact::None; processes as usize],
            injectable: vec![sys::FI_ADDR_NOTAVAIL; processes as usize],
            unconfirmed: Vec::new(),
            trying: Vec::new(),
            failures: Failures::default(),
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

    /// The bytes of frames and bulk sends, and how the look-ups of callers' buffers ended.
    pub(crate) fn totals(&self) -> (u64, Registrations) {
        (self.sent_bytes + self.bulk.sent_bytes, self.bulk.registrations())
    }

    /// Whether the provider has finished with all frames, and no [confirmation](Self::confirm) is still to be sent.
    pub(crate) fn is_drained(&self) -> bool {
        self.outbound.is_all_idle() && self.unconfirmed.is_empty()
    }

    /// Prepares for sleep. `None` means that there is work.
    pub(crate) fn arm(&mut self) -> Option<Rest> {
        self.confirm();
        let fd = self.endpoint.arm().ok().filter(|_| !self.failures.is_pending())?;
        let collecting = self.collectives.as_ref().is_some_and(Collectives::is_busy);
        let stalled = std::mem::take(&mut self.refused) || self.bulk.has_backlog() || !self.inbound.idle.is_empty();
        Some(Rest { fd, brief: fd.is_none() || stalled || collecting })
    }

    /// Whether [`put`](Self::put) works, and if so whether an adapter does it.
    pub(crate) fn writes(&self) -> Option<bool> {
        self.endpoint.info.has(sys::FI_RMA).then_some(!self.on_sockets)
    }

    pub(crate) fn open_slots(&mut self, memory: Memory) -> Result<Window, Cause> {
        self.slots = self.endpoint.register(memory, sys::FI_REMOTE_WRITE)?;
        let address = if self.endpoint.info.needs(sys::FI_MR_VIRT_ADDR) { memory.start.addr() as u64 } else { 0 };
        Ok(Window { address, key: self.slots.as_ref().map_or(0, Registration::key) })
    }

    #[inline]
    pub(crate) fn put(
        &mut self,
        peer: u32,
        at: Window,
        len: usize,
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<bool, Cause> {
        self.transmit(peer, Some(at), len, fill)
    }

    /// Sends a frame, or writes it `at` a place in the peer's slots.
    #[inline]
    fn transmit(
        &mut self,
        peer: u32,
        at: Option<Window>,
        len: usize,
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<bool, Cause> {
        let address = self.endpoint.address(peer)?;
        let Some(&buffer) = self.outbound.idle.last() else { return Ok(false) };
        assert!(len <= self.path.frame_bytes + HEADER_BYTES, "the protocol cuts frames to size");
        let start = self.outbound.start(buffer);
        // SAFETY: the buffer is idle, and holds a whole frame.
        fill(unsafe { slice::from_raw_parts_mut(start, len) });
        let inject = (1..=self.inject_bytes).contains(&len);
        let (endpoint, start) = (self.endpoint.raw(), start.cast());
        let (desc, context) =
            (self.outbound.descriptor(), self.outbound.context(buffer, Purpose::Send { buffer, peer }));
        // SAFETY: the provider copies what is injected. Otherwise the buffer and its context rest until the completion.
        let code = unsafe {
            match at {
                None if inject => call!(endpoint, msg.inject(start, len, address)),
                None => call!(endpoint, msg.send(start, len, desc, address, context)),
                Some(at) if inject => call!(endpoint, rma.inject(start, len, address, at.address, at.key)),
                Some(at) => call!(endpoint, rma.write(start, len, desc, address, at.address, at.key, context)),
            }
        };
        let sent = self.note_attempt(peer, len, code)?;
        if sent {
            self.outbound.idle.pop_if(|_| !inject);
            self.warm |= !inject;
            if inject && std::mem::replace(&mut self.injectable[peer as usize], address) != address && !self.on_sockets
            {
                self.unconfirmed.push(peer);
            }
        }
        Ok(sent)
    }

    /// Whether the frame for which the provider has returned `code` has left.
    #[inline]
    fn note_attempt(&mut self, peer: u32, len: usize, code: isize) -> Result<bool, Cause> {
        let sent = self.endpoint.posted(code).map_err(|cause| self.blame(peer, &cause))?;
        if !matches!(self.contacts[peer as usize], Contact::Made) {
            self.note_contact(peer, sent);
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
            self.injectable[peer as usize] = sys::FI_ADDR_NOTAVAIL;
            self.unconfirmed.pop();
        }
    }

    #[inline]
    fn repost(&mut self) {
        while self.inbound.idle.last().copied().is_some_and(|buffer| self.post_receive(buffer)) {}
    }

    /// Gives the provider the last of the idle buffers. Returns whether it took it.
    #[inline(always)]
    fn post_receive(&mut self, buffer: usize) -> bool {
        let (start, len) = (self.inbound.start(buffer).cast(), self.path.frame_bytes + HEADER_BYTES);
        let (descriptor, context) = (self.inbound.descriptor(), self.inbound.receiving(buffer));
        // SAFETY: the pool keeps the buffer and its context until the endpoint is shut.
        let code =
            unsafe { call!(self.endpoint.raw(), msg.recv(start, len, descriptor, sys::FI_ADDR_UNSPEC, context)) };
        if code == 0 {
            self.inbound.idle.pop();
        } else {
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
    fn fail(&mut self, code: isize, sink: &mut impl Sink) {
        let (context, cause) = self.endpoint.read_failure(code);
        self.complete(context, Err(cause), sink);
    }

    /// A first send is refused until the connection stands.
    #[cold]
    fn note_contact(&mut self, peer: u32, sent: bool) {
        match std::mem::replace(&mut self.contacts[peer as usize], if sent { Contact::Made } else { Contact::Trying }) {
            Contact::None if !sent => self.trying.push((peer, Instant::now())),
            _ if sent => self.trying.retain(|&(other, _)| other != peer),
            _ => {}
        }
    }

    pub(crate) fn warn_of_silence(&mut self, matter: impl Fn(u32) -> bool) {
        for (peer, _) in self.trying.extract_if(.., |(peer, since)| since.elapsed() > CONNECT_PATIENCE && matter(*peer))
        {
            let (here, there) = (self.endpoint.spell(self.me), self.endpoint.spell(peer));
            warn_unconnected((self.me, &here), (peer, &there), "FI_TCP_IFACE or FI_VERBS_IFACE");
        }
    }

    #[inline(never)]
    fn complete(&mut self, context: *mut c_void, result: Result<usize, Cause>, sink: &mut impl Sink) {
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
                        match self.endpoint.key.check(unsafe { slice::from_raw_parts(self.inbound.start(buffer), len) })
                        {
                            Some(frame) => drop(sink.frame(&self.path, frame)),
                            None => tracing::warn!(len, "dropped a frame that lacks the job's key"),
                        }
                    }
                    // It is a stranger's and too long, or its sender died part-way, which the launcher knows more about.
                    Err(cause) => tracing::warn!(cause, "a frame broke off"),
                }
                self.inbound.idle.push(buffer);
            }
            Purpose::Send { buffer, peer } => {
                self.outbound.idle.push(buffer);
                if let Err(cause) = result {
                    sink.lost(peer, self.blame(peer, &cause));
                }
            }
            Purpose::Borrowed { buffer, peer, token } => {
                self.outbound.idle.push(buffer);
                sink.moved(token, result.map(drop).map_err(|cause| self.blame(peer, &cause)));
            }
            Purpose::Bulk { token } => self.bulk.complete(&mut self.endpoint, token, result.map(drop), sink),
            Purpose::Released => {}
            Purpose::Collective { group } => {
                self.collectives.as_mut().expect("only it posts collectives").complete(group, result.map(drop));
            }
        }
    }

    /// Notes that the provider has failed an operation on the connection to `peer`, and describes that.
    #[cold]
    fn blame(&mut self, peer: u32, cause: &str) -> Cause {
        self.bulk.note_disconnection(peer);
        format!("{cause}, from {} to {}", self.endpoint.spell(self.me), self.endpoint.spell(peer))
    }
}

impl Transport for Ofi {
    #[inline]
    fn path(&self, _: u32) -> Path {
        self.path
    }

    #[inline]
    fn send(&mut self, peer: u32, len: usize, fill: impl FnOnce(&mut [u8], Stores)) -> Result<bool, Cause> {
        let key = self.endpoint.key;
        self.transmit(peer, None, len + Key::BYTES, |frame| fill(key.sign(frame), Stores::Cached))
    }

    #[inline]
    fn poll(&mut self, sink: &mut impl Sink) -> bool {
        // Receives go back at the next poll, which keeps that work out of a message's latency.
        self.repost();
        let mut entries = [MaybeUninit::uninit(); 8];
        let mut busy = true;
        match self.endpoint.read(&mut entries) {
            Ok([]) => busy = false,
            Ok(entries) => entries.iter().for_each(|entry| self.complete(entry.op_context, Ok(entry.len), sink)),
            Err(code) => self.fail(code, sink),
        }
        if self.bulk.has_backlog() {
            busy |= self.bulk.retry(&mut self.endpoint, sink);
        }
        if self.failures.is_pending() {
            self.report_failures(sink);
        }
        busy
    }

    fn lend(&mut self, peer: u32, token: u32, header: &[u8], payload: Memory) -> Result<bool, Cause> {
        let address = self.endpoint.address(peer)?;
        let Some(&buffer) = self.outbound.idle.last() else { return Ok(false) };
        let (start, len) = (self.outbound.start(buffer), Key::BYTES + header.len());
        // SAFETY: the buffer is idle, and holds a whole frame.
        self.endpoint.key.sign(unsafe { slice::from_raw_parts_mut(start, len) }).copy_from_slice(header);
        let parts =
            [Memory { start, len }, payload].map(|part| libc::iovec { iov_base: part.start.cast(), iov_len: part.len });
        let context = self.outbound.context(buffer, Purpose::Borrowed { buffer, peer, token });
        // SAFETY: the provider copies the list, and needs no descriptors. The buffer and its context rest until the completion,
        // and the protocol keeps the payload as long.
        let code = unsafe {
            call!(self.endpoint.raw(), msg.sendv(parts.as_ptr(), ptr::null_mut(), parts.len(), address, context))
        };
        let sent = self.note_attempt(peer, len + payload.len, code)?;
        self.outbound.idle.pop_if(|_| sent);
        Ok(sent)
    }

    fn offer(&mut self, peer: u32, token: u32, memory: Memory) -> Option<Window> {
        // rxm registers its own buffers at the first send that is not injected, and hangs if a long message has used up the limit by then.
        if !self.on_sockets && !self.warm && lockable_bytes().is_some() {
            return None;
        }
        self.bulk.offer(&mut self.endpoint, peer, token, memory)
    }

    fn accept(&mut self, peer: u32, token: u32, memory: Memory, window: Window) -> Intake {
        self.bulk.accept(&mut self.endpoint, peer, token, memory, window)
    }

    fn deliver(&mut self, _: u32, token: u32, len: usize, key: u64) {
        self.bulk.deliver(&mut self.endpoint, token, len, key);
    }

    fn withdraw(&mut self, _: u32, token: u32) {
        self.bulk.withdraw(&mut self.endpoint, token);
    }
}
