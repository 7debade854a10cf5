//! The native transport for InfiniBand and RoCE: an RC queue pair to each peer in use, all on one shared receive queue.

mod adapter;
mod choice;
mod connection_manager;
mod connections;
mod eager_ring;
mod objects;
mod port;
mod queue_pair;
mod sizes;

use std::mem::MaybeUninit;
use std::slice;

pub use port::Port;
pub(crate) use port::too_little_locked_memory;
use verbs_sys as sys;

use self::adapter::{Adapter, Event, Pool};
use self::connection_manager::ConnectionManager;
use self::connections::{Connections, Target};
use self::eager_ring::{Rings, Writer};
use self::objects::{MemoryRegion, Work};
use self::queue_pair::{Holds, State};
use self::sizes::{BUFFER_BYTES, Sizes};
use super::checksum::{CHECKSUM_BYTES, write_checksum};
use super::{
    Capabilities, HEADER_BYTES, Handler, JobKey, Posted, Put, Registration, RemoteAddress, Token, Transport, Usage,
    WaitObject, ZeroCopy,
};
use crate::error::Error;
use crate::memory::{Access, CacheCounters, FRAGMENT_ALIGN, IoVec, RegistrationCache, Stores};
use crate::os::{Launcher, lockable_bytes};
use crate::peer::{Addresses, Cause, PeerId};
use crate::settings::Settings;

const FRAME_BYTES: usize = BUFFER_BYTES - HEADER_BYTES;
/// Events cost a system call to read, so that is done before a sleep and once in this many polls.
const EVENT_POLLS: u32 = 1 << 14;

/// The fields are in the order in which they must close: queue pairs, then the memory that they may touch, then the adapter.
pub(crate) struct Verbs {
    connections: Connections,
    cache: RegistrationCache<MemoryRegion>,
    rings: Rings,
    inbound: Pool,
    adapter: Adapter,
    /// Receive buffers that are to be posted again.
    consumed: Vec<u32>,
    capabilities: Capabilities,
    polls: u32,
}

impl Verbs {
    pub(crate) fn open(port: Port, settings: &Settings, launcher: &Launcher, key: JobKey) -> Result<Self, Error> {
        let name = port.to_string();
        tracing::info!(port = name, "opening verbs");
        Self::try_open(port, settings, launcher, key).map_err(|cause| {
            Error::Setup(format!(
                "{name}: {cause}; check `ulimit -l`, or choose another adapter with RANKWISE_VERBS_DEVICE"
            ))
        })
    }

    fn try_open(port: Port, settings: &Settings, launcher: &Launcher, key: JobKey) -> Result<Self, Cause> {
        let (sizes, rank) = (Sizes::new(&port.limits, lockable_bytes(), launcher.size), launcher.rank);
        let largest = (port.attributes.max_msg_sz as usize).min(settings.largest_message);

        let adapter = Adapter::open(port, &settings.verbs, sizes.receives, sizes.completions)?;
        let inbound = adapter.pool(sizes.receives, BUFFER_BYTES, 0)?;
        let outbound = (adapter.pool(sizes.send_buffers, BUFFER_BYTES, 0)?, sizes.send_buffers);
        let (rings, manager) = (Rings::new(&adapter)?, ConnectionManager::open(&adapter, sizes.request_receives, key)?);
        let eager_bytes = settings.eager_bytes.unwrap_or(16 << 10);
        let frame_bytes = FRAME_BYTES.min(eager_bytes.max(FRAGMENT_ALIGN));
        let mut verbs = Self {
            connections: Connections::new(manager, outbound, sizes.signalled, PeerId::of_rank(rank)),
            cache: RegistrationCache::new(settings.registered_bytes, rank),
            rings,
            inbound,
            adapter,
            consumed: (0..sizes.receives).collect(),
            capabilities: Capabilities {
                frame_bytes,
                fragment_bytes: frame_bytes,
                eager_bytes,
                copied_bytes: usize::MAX,
                credits: 256,
                zero_copy: ZeroCopy::Get,
                prefers_zero_copy: true,
                largest_operation: largest,
                put: Put::Native,
            },
            polls: 0,
        };
        verbs.repost()?;
        Ok(verbs)
    }

    /// The adapter's name.
    pub(crate) fn device(&self) -> &str {
        &self.adapter.port.device
    }

    pub(crate) fn own_address(&self) -> &[u8] {
        bytemuck::bytes_of(&self.connections.manager.address)
    }

    #[inline]
    pub(crate) fn addresses(&mut self) -> &mut Addresses {
        &mut self.connections.addresses
    }

    /// The bytes that it has sent, written or let peers read, and the look-ups in its registration cache.
    pub(crate) fn counters(&self) -> (u64, CacheCounters) {
        (self.connections.sent_bytes, self.cache.counters())
    }

    pub(crate) fn warn_of_unconnected(&mut self, matter: impl Fn(PeerId) -> bool) {
        self.connections.warn_of_unconnected(matter);
    }

    /// Asks for a completion event, and has the next poll read the asynchronous events.
    pub(crate) fn request_wakeup(&mut self) {
        self.adapter.arm();
        self.polls = 0;
    }

    /// Writes into eager rings wake nobody, and connection requests are repeated by the clock.
    pub(crate) fn wait_object(&self) -> WaitObject {
        let fd = self.adapter.fd();
        WaitObject {
            fd,
            needs_polling: fd.is_none() || self.rings.len() > 0 || !self.connections.connecting.is_empty(),
        }
    }

    #[inline]
    fn repost(&mut self) -> Result<(), Cause> {
        while let Some(buffer) = self.consumed.pop() {
            // SAFETY: the pool outlives every queue pair that receives through the queue.
            unsafe { self.adapter.post_receive(buffer, self.inbound.sge(buffer, BUFFER_BYTES)) }?;
        }
        Ok(())
    }

    #[cold]
    fn fail(&mut self, peer: PeerId, cause: &str, handler: &mut impl Handler) {
        if self.connections.get(peer).is_none_or(|connection| connection.state != State::Failed) {
            self.connections.get(peer).into_iter().for_each(|connection| connection.fail());
            handler.on_peer_failure(peer, self.connections.describe_failure(peer, cause));
        }
    }

    /// Fails the connection on the queue pair with `number`, or all of them.
    #[cold]
    fn fail_queue_pairs(&mut self, number: Option<u32>, cause: &str, handler: &mut impl Handler) {
        for (peer, _) in
            self.connections.queue_pairs().into_iter().filter(|&(_, pair)| number.is_none_or(|number| number == pair))
        {
            self.fail(peer, cause, handler);
        }
    }

    #[inline]
    fn receive(&mut self, buffer: u32, completion: &sys::ibv_wc, handler: &mut impl Handler) {
        // SAFETY: every send carries immediate data, and the adapter has written `byte_len` bytes and let go of them.
        let (mark, bytes) = unsafe {
            (
                completion.__bindgen_anon_1.imm_data,
                slice::from_raw_parts(self.inbound.start(buffer), completion.byte_len as usize),
            )
        };
        let peer = PeerId::of_rank(mark >> 1);
        let Some(connection) = self.connections.get(peer) else { return };
        if connection.state == State::Connected {
            connection.state = State::Open;
        }
        if mark & 1 != 0 {
            return bytemuck::try_pod_read_unaligned(bytes)
                .into_iter()
                .for_each(|update| Writer::update(&mut connection.ring, update));
        }
        if bytes.len() <= eager_ring::FRAME_BYTES && connection.short_frames < eager_ring::BUSY {
            connection.short_frames += 1;
            if connection.short_frames == eager_ring::BUSY {
                tracing::debug!(%peer, "a peer is busy enough for a ring");
                self.rings.grant(peer);
            }
        }
        handler.on_frame(&self.capabilities, bytes);
    }

    #[inline]
    fn complete(&mut self, completion: &sys::ibv_wc, handler: &mut impl Handler) -> Result<(), Cause> {
        let failure = (completion.status != sys::IBV_WC_SUCCESS).then(|| self.adapter.describe(completion.status));
        match (Work::of(completion.wr_id), failure) {
            (Work::Frame(buffer), failure) => {
                self.consumed.push(buffer);
                match failure {
                    None => self.receive(buffer, completion, handler),
                    Some(cause) => self.fail_queue_pairs(Some(completion.qp_num), &cause, handler),
                }
            }
            (Work::Signalled(peer), failure) => {
                failure.iter().for_each(|cause| self.fail(peer, cause, handler));
                if let Some(token) = self.connections.retire(peer) {
                    handler.on_completion(token, failure.map_or(Ok(()), Err));
                }
            }
            (Work::Unsignalled(peer), failure) => failure.iter().for_each(|cause| self.fail(peer, cause, handler)),
            (Work::RequestSent(slot), _) => self.connections.manager.sent(slot),
            (Work::RequestReceived(_), Some(cause)) => {
                return Err(format!("the connection manager's queue pair has failed: {cause}"));
            }
            (Work::RequestReceived(slot), None) => {
                let request = self.connections.manager.read(slot, completion.byte_len)?;
                if let Some(request) = request.filter(|request| request.from < PeerId::LIMIT)
                    && let peer = PeerId::of_rank(request.from)
                    && let Err(cause) = self.connections.accept(&self.adapter, peer, request)
                {
                    self.fail(peer, &cause, handler);
                }
            }
        }
        Ok(())
    }

    #[inline]
    fn poll_rings(&mut self, handler: &mut impl Handler) -> bool {
        let mut busy = false;
        for ring in 0..self.rings.len() {
            // Its writer can be no more than a ring ahead of the last update.
            while let Some(more) = self.rings.pop(ring, |frame| handler.on_frame(&self.capabilities, frame)) {
                busy = true;
                if !more {
                    break;
                }
            }
            if let Some((peer, update)) = self.rings.due_update(ring) {
                let bytes = bytemuck::bytes_of(&update);
                // On a failed connection there is nobody left to tell.
                if self
                    .connections
                    .transmit(&self.adapter, peer, Target::RingUpdate, bytes.len(), |out| out.copy_from_slice(bytes))
                    != Ok(false)
                {
                    self.rings.note_update_sent(ring);
                }
            }
        }
        busy
    }

    /// Repeats connection requests, and reads events if that is due. Returns whether anything failed.
    #[cold]
    fn maintain(&mut self, handler: &mut impl Handler) -> bool {
        let mut failed = false;
        for place in (0..self.connections.connecting.len()).rev() {
            let peer = self.connections.connecting[place];
            if self
                .connections
                .get(peer)
                .is_some_and(|connection| matches!(connection.state, State::Open | State::Failed))
            {
                self.connections.connecting.swap_remove(place);
            } else if let Err(cause) = self.connections.request_connection(peer) {
                self.fail(peer, &cause, handler);
                failed = true;
            }
        }
        while let Some(event) = self.polls.is_multiple_of(EVENT_POLLS).then(|| self.adapter.next_event()).flatten() {
            match event {
                Event::QueuePair(number, cause) => self.fail_queue_pairs(Some(number), &cause, handler),
                Event::Fatal(cause) => self.fail_queue_pairs(None, &cause, handler),
            }
            failed = true;
        }
        failed
    }
}

impl Transport for Verbs {
    #[inline]
    fn capabilities(&self, _: PeerId) -> Capabilities {
        self.capabilities
    }

    #[inline]
    fn send(&mut self, peer: PeerId, len: usize, fill: impl FnOnce(&mut [u8], Stores)) -> Result<bool, Cause> {
        let slot = self
            .connections
            .get(peer)
            .and_then(|connection| connection.ring.as_ref()?.next())
            .filter(|_| len <= eager_ring::FRAME_BYTES);
        let (target, skip) = slot.map_or((Target::Frame, 0), |(_, remote)| (Target::Write(remote), CHECKSUM_BYTES));
        let sent = self.connections.transmit(&self.adapter, peer, target, skip + len, |message| {
            fill(&mut message[skip..], Stores::Cached);
            slot.inspect(|&(number, _)| write_checksum(message, number));
        })?;
        if let Some(ring) = self
            .connections
            .get(peer)
            .and_then(|connection| connection.ring.as_mut())
            .filter(|_| sent && slot.is_some())
        {
            ring.advance();
        }
        Ok(sent)
    }

    #[inline]
    fn poll(&mut self, handler: &mut impl Handler) -> bool {
        let mut busy = self.poll_rings(handler);
        let mut room = [const { MaybeUninit::uninit() }; 16];
        let polled = self.repost().and_then(|()| self.adapter.poll(&mut room)).and_then(|completions| {
            busy |= !completions.is_empty();
            completions.iter().map(|completion| self.complete(completion, handler)).fold(Ok(()), Result::and)
        });
        if let Err(cause) = polled {
            self.fail_queue_pairs(None, &cause, handler);
        }
        if self.polls.is_multiple_of(EVENT_POLLS) || !self.connections.connecting.is_empty() {
            busy |= self.maintain(handler);
        }
        self.polls = self.polls.wrapping_add(1);
        busy
    }

    fn register(&mut self, _: PeerId, buffer: IoVec, usage: Usage) -> Option<Registration> {
        let lease = if usage == Usage::PutTarget {
            let access = sys::IBV_ACCESS_LOCAL_WRITE | sys::IBV_ACCESS_REMOTE_WRITE;
            let region = self.adapter.register(buffer.start(), buffer.len(), access);
            let region = region.inspect_err(|cause| tracing::info!(cause, "cannot register a put target")).ok()?;
            self.cache.adopt(region, buffer.start().addr())
        } else {
            let access = if usage == Usage::Source { Access::Read } else { Access::Write };
            self.cache.acquire(buffer, access, |start, len, access| {
                let writing = if access == Access::Write { sys::IBV_ACCESS_LOCAL_WRITE } else { 0 };
                // Nobody looks at the buffer before a completion, so PCIe may reorder the transfers to and from it.
                self.adapter.register(
                    start,
                    len,
                    sys::IBV_ACCESS_REMOTE_READ | sys::IBV_ACCESS_RELAXED_ORDERING | writing,
                )
            })?
        };
        self.connections.sent_bytes += if usage == Usage::Source { buffer.len() as u64 } else { 0 };
        let remote =
            RemoteAddress { address: buffer.start().addr() as u64, rkey: self.cache.get(&lease).0.remote_key().into() };
        Some(Registration { buffer, remote, lease: Some(lease) })
    }

    fn deregister(&mut self, _: PeerId, registration: Registration) {
        self.cache.release(registration.lease.expect("verbs registers every buffer"));
    }

    fn get(
        &mut self,
        peer: PeerId,
        (local, offset, len): (&Registration, usize, usize),
        remote: RemoteAddress,
        token: Token,
    ) -> Result<Posted, Cause> {
        if !self.connections.has_room(&self.adapter, peer)? {
            return Ok(Posted::NoRoom);
        }
        let mut request = sys::ibv_send_wr { opcode: sys::IBV_WR_RDMA_READ, ..Default::default() };
        (request.wr.rdma.remote_addr, request.wr.rdma.rkey) = (remote.address, remote.rkey as u32);
        let (region, _) = self.cache.get(local.lease.as_ref().expect("verbs registers every buffer"));
        let sge = region.sge(local.buffer.slice(offset, len).start(), len);
        // SAFETY: the buffer is an `IoVec`'s, which stays valid until the read has completed.
        unsafe { self.connections.post(peer, request, sge, Holds::Read(token)) }?;
        Ok(Posted::InFlight)
    }

    #[inline]
    fn put(
        &mut self,
        peer: PeerId,
        remote: RemoteAddress,
        len: usize,
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<Posted, Cause> {
        let sent = self.connections.transmit(&self.adapter, peer, Target::Write(remote), len, fill)?;
        Ok(if sent { Posted::Completed } else { Posted::NoRoom })
    }

    /// A read ends only with its queue pair.
    fn abort(&mut self, peer: PeerId, _: Token) {
        self.connections.get(peer).into_iter().for_each(|connection| connection.fail());
    }

    fn flush(&mut self) -> bool {
        self.connections.outstanding == 0
    }
}
