//! A rail on one InfiniBand or RoCE port: an RC queue pair to each peer in use, all on one shared receive queue.

mod adapter;
mod choice;
mod connection_manager;
mod connections;
mod discovery;
mod eager_ring;
mod lifecycle;
mod objects;
mod port;
mod queue_pair;
mod sender;
mod sizes;

use std::mem::MaybeUninit;
use std::slice;
use std::time::Instant;

pub(super) use discovery::describe_ports;
#[cfg(test)]
pub(super) use port::Gid;
pub use port::Port;
pub(super) use sizes::Sharing;
use verbs_sys as sys;

use self::adapter::{Adapter, Event, Pool, RECEIVE_BATCH};
use self::connection_manager::ConnectionManager;
use self::connections::Connections;
use self::eager_ring::{Rings, Writer};
use self::lifecycle::State;
use self::objects::{MemoryRegion, Work};
use self::sender::{Content, Sender, Target};
use self::sizes::{BUFFER_BYTES, Sizes};
use super::checksum::{CHECKSUM_BYTES, write_checksum};
use super::rail::{Rail, Rights};
use super::{
    Capabilities, HEADER_BYTES, Handler, JobKey, Polled, Posted, Put, Rdma, Receiver, RemoteAddress, Token, WaitObject,
    ZeroCopy, fallback,
};
use crate::error::Error;
use crate::memory::{FRAGMENT_ALIGN, IoVec, Stores};
use crate::peer::{Addresses, Cause, PeerId};
use crate::settings::Settings;

const FRAME_BYTES: usize = BUFFER_BYTES - HEADER_BYTES;
/// Events cost a system call to read, so that is done before a sleep and once in this many polls.
const EVENT_POLLS: u32 = 1 << 14;

/// The fields are in the order in which they must close: queue pairs, then the memory that they may touch, then the adapter.
pub(crate) struct Verbs {
    connections: Connections,
    rings: Rings,
    inbound: Pool,
    adapter: Adapter,
    /// Receive buffers that are to be posted again, once there are a batch of them.
    consumed: Vec<u32>,
    batch: usize,
    capabilities: Capabilities,
    polls: u32,
}

impl Verbs {
    pub(super) fn open(
        port: Port,
        settings: &Settings,
        me: PeerId,
        sharing: Sharing,
        key: JobKey,
    ) -> Result<Self, Error> {
        let name = port.to_string();
        let sizes = Sizes::new(&port.limits, sharing);
        tracing::info!(port = name, ?sizes, "opening verbs");
        Self::try_open(port, settings, me, &sizes, key).map_err(|cause| {
            Error::Setup(format!(
                "{name}: {cause}; check `ulimit -l`, or choose another adapter with RANKWISE_VERBS_DEVICE"
            ))
        })
    }

    fn try_open(port: Port, settings: &Settings, me: PeerId, sizes: &Sizes, key: JobKey) -> Result<Self, Cause> {
        let largest = (port.attributes.max_msg_sz as usize).min(settings.largest_message);
        let adapter = Adapter::open(port, &settings.verbs, sizes.receives, sizes.completions)?;
        let inbound = adapter.pool(sizes.receives, BUFFER_BYTES, 0)?;
        let outbound = adapter.pool(sizes.send_buffers, BUFFER_BYTES, 0)?;
        let sender = Sender::new(outbound, sizes.send_buffers, sizes.signalled, me);
        let (rings, manager) =
            (Rings::new(&adapter)?, ConnectionManager::open(&adapter, sizes.datagram_receives, key)?);
        let eager_bytes = settings.eager_bytes.unwrap_or(16 << 10);
        let frame_bytes = FRAME_BYTES.min(eager_bytes.max(FRAGMENT_ALIGN));
        let mut verbs = Self {
            connections: Connections::new(manager, sender, sizes.connections),
            rings,
            inbound,
            adapter,
            consumed: (0..sizes.receives).collect(),
            batch: (sizes.receives as usize / 8).clamp(1, RECEIVE_BATCH),
            capabilities: Capabilities {
                frame_bytes,
                fragment_bytes: frame_bytes,
                eager_bytes,
                zero_copy_eager_bytes: 0,
                bundled_bytes: eager_ring::FRAME_BYTES,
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

    /// Each call rings the adapter's doorbell, so receives are posted in batches.
    #[inline(never)]
    fn repost(&mut self) -> Result<(), Cause> {
        while let Some(kept) = self.consumed.len().checked_sub(self.batch) {
            // SAFETY: the pool outlives every queue pair, and a buffer is listed here only while nothing uses it.
            let posted = unsafe { self.adapter.post_receives(&self.inbound, &self.consumed[kept..]) };
            self.consumed.truncate(kept);
            posted?;
        }
        Ok(())
    }

    #[cold]
    fn fail(&mut self, peer: PeerId, cause: &str, handler: &mut impl Handler) {
        let (cause, is_needed) = (self.connections.describe_failure(peer, cause), self.connections.is_needed(peer));
        if self.connections.fail(peer, &cause) && is_needed {
            handler.on_peer_failure(peer, cause);
        }
    }

    /// Fails the connection on the queue pair with `number`, or all of them.
    #[cold]
    fn fail_queue_pairs(&mut self, number: Option<u32>, cause: &str, handler: &mut impl Handler) {
        for peer in self.connections.peers_on(number) {
            self.fail(peer, cause, handler);
        }
    }

    #[inline]
    fn receive(&mut self, buffer: u32, completion: &sys::ibv_wc, handler: &mut impl Handler) {
        // SAFETY: every send carries immediate data, and the adapter has written `byte_len` bytes and let go of them.
        let ((content, peer), bytes) = unsafe {
            (
                Content::with_sender_of(completion.__bindgen_anon_1.imm_data),
                slice::from_raw_parts(self.inbound.start(buffer), completion.byte_len as usize),
            )
        };
        let lifecycle = &mut self.connections.lifecycle;
        let Some(connection) = lifecycle.get_for_use(peer) else { return };
        let (is_first, link) = (connection.state() == State::Connected, &mut connection.link);
        match content {
            Content::Fin => return lifecycle.on_fin(peer, Instant::now()),
            Content::RingUpdate => {
                if let Ok(update) = bytemuck::try_pod_read_unaligned(bytes) {
                    Writer::update(&mut link.ring, update);
                }
            }
            Content::Frame => {
                if bytes.len() <= eager_ring::FRAME_BYTES && link.short_frames < eager_ring::BUSY {
                    link.short_frames += 1;
                    if link.short_frames == eager_ring::BUSY {
                        tracing::debug!(%peer, "a peer is busy enough for a ring");
                        self.rings.grant(peer);
                    }
                }
                handler.on_frame(&self.capabilities, bytes);
            }
        }
        if is_first {
            lifecycle.on_arrival(peer, Instant::now());
        }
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
            (Work::DatagramSent(slot), _) => self.connections.manager.sent(slot),
            (Work::DatagramReceived(_), Some(cause)) => {
                return Err(format!("the connection manager's queue pair has failed: {cause}"));
            }
            (Work::DatagramReceived(slot), None) => {
                if let Some((peer, datagram)) = self.connections.manager.read(slot, completion.byte_len)?
                    && let Err(cause) = self.connections.on_datagram(&self.adapter, peer, datagram)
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
            // An update is not worth a connection, since a writer whose ring is full sends in the usual way.
            if let Some((peer, update)) = self.rings.due_update(ring)
                && self.connections.lifecycle.get(peer).is_some_and(|connection| connection.state() == State::Open)
            {
                let (target, bytes) = (Target::Send(Content::RingUpdate), bytemuck::bytes_of(&update));
                let fill = |out: &mut [u8]| out.copy_from_slice(bytes);
                match self.connections.transmit(&self.adapter, peer, target, bytes.len(), fill) {
                    Ok(true) => self.rings.note_update_sent(ring),
                    Ok(false) => {}
                    Err(cause) => self.fail(peer, &cause, handler),
                }
            }
        }
        busy
    }

    /// Shows the first frame in any ring to `receiver`. A ring that is due an update is left to a full poll, so a stream of
    /// such frames cannot starve the completion queue or the other rings.
    #[inline(always)]
    fn poll_rings_for<H: Handler>(&mut self, handler: &mut H, receiver: &mut impl Receiver<H>) -> Option<Polled> {
        for ring in 0..self.rings.len() {
            if self.rings.is_update_due(ring) {
                return None;
            }
            let polled = self.rings.pop(
                ring,
                #[inline(always)]
                |frame| {
                    if receiver.try_receive(handler, frame) {
                        return Polled::Received;
                    }
                    handler.on_frame(&self.capabilities, frame);
                    Polled::Other
                },
            );
            if polled.is_some() {
                return polled;
            }
        }
        None
    }

    /// Goes on with set-up and closing, and reads events if that is due. Returns whether anything closed or failed.
    #[cold]
    fn maintain(&mut self, handler: &mut impl Handler) -> bool {
        let mut busy = self.connections.advance(&self.adapter);
        for (peer, cause) in std::mem::take(&mut self.connections.lifecycle.errors) {
            self.fail(peer, &cause, handler);
            busy = true;
        }
        while let Some(event) = self.polls.is_multiple_of(EVENT_POLLS).then(|| self.adapter.next_event()).flatten() {
            match event {
                Event::QueuePair(number, cause) => self.fail_queue_pairs(Some(number), &cause, handler),
                Event::Fatal(cause) => self.fail_queue_pairs(None, &cause, handler),
            }
            busy = true;
        }
        busy
    }
}

impl Rail for Verbs {
    type Region = MemoryRegion;

    #[inline]
    fn capabilities(&self) -> Capabilities {
        self.capabilities
    }

    fn own_address(&self) -> &[u8] {
        bytemuck::bytes_of(&self.connections.manager.address)
    }

    #[inline]
    fn addresses(&mut self) -> &mut Addresses {
        &mut self.connections.addresses
    }

    fn admit(&mut self, peer: PeerId, key_and_rank: (JobKey, u32)) {
        self.connections.manager.other_jobs.insert(key_and_rank, peer);
    }

    fn forget(&mut self, peer: PeerId) {
        self.connections.forget(peer);
    }

    fn make_optional(&mut self, peer: PeerId) {
        self.connections.optional.insert(peer);
    }

    fn has_connected(&mut self, peer: PeerId) -> bool {
        self.connections.lifecycle.get(peer).is_some_and(|connection| connection.has_opened())
    }

    fn sent_bytes(&self) -> u64 {
        self.connections.sender.sent_bytes
    }

    #[inline(always)]
    fn send(&mut self, peer: PeerId, len: usize, fill: impl FnOnce(&mut [u8], Stores)) -> Result<bool, Cause> {
        self.connections.post(
            &self.adapter,
            peer,
            #[inline(always)]
            |sender, ring, to| {
                let slot = ring.as_ref().and_then(Writer::next).filter(|_| len <= eager_ring::FRAME_BYTES);
                let (target, skip) = slot
                    .map_or((Target::Send(Content::Frame), 0), |(_, remote)| (Target::Write(remote), CHECKSUM_BYTES));
                let sent = sender.transmit(
                    to,
                    target,
                    skip + len,
                    #[inline(always)]
                    |message| {
                        fill(&mut message[skip..], Stores::Cached);
                        slot.inspect(|&(number, _)| write_checksum(message, number));
                    },
                )?;
                if let Some(ring) = ring.as_mut().filter(|_| sent && slot.is_some()) {
                    ring.advance();
                }
                Ok(sent)
            },
        )
    }

    #[inline]
    fn poll(&mut self, handler: &mut impl Handler) -> bool {
        let mut busy = self.poll_rings(handler);
        let mut room = [const { MaybeUninit::uninit() }; 16];
        let reposted = if self.consumed.len() >= self.batch { self.repost() } else { Ok(()) };
        let polled = reposted.and_then(|()| self.adapter.poll(&mut room)).and_then(|completions| {
            busy |= !completions.is_empty();
            completions.iter().map(|completion| self.complete(completion, handler)).fold(Ok(()), Result::and)
        });
        if let Err(cause) = polled {
            self.fail_queue_pairs(None, &cause, handler);
        }
        if self.polls.is_multiple_of(EVENT_POLLS) || !self.connections.lifecycle.is_settled() {
            busy |= self.maintain(handler);
        }
        self.polls = self.polls.wrapping_add(1);
        busy
    }

    /// A busy peer's short frames come through its ring, and need no look at the completion queue.
    #[inline(never)]
    fn poll_one<H: Handler>(&mut self, handler: &mut H, receiver: &mut impl Receiver<H>) -> Polled {
        self.poll_rings_for(handler, receiver)
            .unwrap_or_else(|| fallback::poll_one(handler, receiver, |all| self.poll(all)))
    }

    fn register(&mut self, start: *mut u8, len: usize, rights: Rights) -> Result<MemoryRegion, Cause> {
        let atomics = if matches!(rights, Rights::Window) { self.adapter.atomic_access() } else { 0 };
        self.adapter.register(start, len, objects::access_flags(rights) | atomics)
    }

    fn remote_address(&self, region: &MemoryRegion, _: usize, address: usize) -> RemoteAddress {
        RemoteAddress { address: address as u64, rkey: region.remote_key().into() }
    }

    fn has_atomics(&self) -> bool {
        self.adapter.atomic_access() != 0
    }

    fn rdma(
        &mut self,
        peer: PeerId,
        operation: Rdma,
        (local, region): (IoVec, Option<&MemoryRegion>),
        remote: RemoteAddress,
        token: Token,
    ) -> Result<Posted, Cause> {
        let len = if matches!(operation, Rdma::Atomic(_)) { size_of::<u64>() } else { local.len() };
        let sge = region.expect("verbs registers every buffer").sge(local.start(), len);
        // SAFETY: the buffer is an `IoVec`'s, which stays valid until the operation has completed.
        let is_posted = self
            .connections
            .post(&self.adapter, peer, |sender, _, to| unsafe { sender.rdma(to, operation, sge, remote, token) })?;
        Ok(if is_posted { Posted::InFlight } else { Posted::NoRoom })
    }

    #[inline]
    fn put(
        &mut self,
        peer: PeerId,
        remote: RemoteAddress,
        len: usize,
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<bool, Cause> {
        self.connections.transmit(&self.adapter, peer, Target::Write(remote), len, fill)
    }

    /// An operation ends only with its queue pair.
    fn abort(&mut self, peer: PeerId, _: Token) {
        self.connections.fail(peer, "it has failed");
    }

    /// Its queue pair could never be drained, so it must not count against the limit.
    fn note_death(&mut self, peer: PeerId) {
        self.connections.fail(peer, "it has failed");
    }

    fn flush(&mut self) -> bool {
        self.connections.sender.outstanding == 0
    }

    /// Asks for a completion event, and has the next poll read the asynchronous events.
    fn request_wakeup(&mut self) {
        self.adapter.arm();
        self.polls = 0;
    }

    /// Writes into eager rings wake nobody, and the connection manager repeats its datagrams by the clock.
    fn arm(&mut self) -> Option<WaitObject> {
        let fd = self.adapter.fd();
        let needs_polling = fd.is_none() || self.rings.len() > 0 || !self.connections.lifecycle.is_settled();
        Some(WaitObject { fd, needs_polling })
    }

    fn warn_of_unconnected(&mut self, matter: impl Fn(PeerId) -> bool) {
        self.connections.warn_of_unconnected(matter);
    }

    fn shut(&mut self) {
        self.connections.shut();
    }
}
