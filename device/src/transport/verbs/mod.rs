//! The native transport for InfiniBand and RoCE: a reliable pair to each peer in use, all on one shared receive queue.

mod adapter;
mod connection;
mod greeter;
mod links;
mod objects;
mod port;
mod reads;
mod ring;

use std::mem::MaybeUninit;
use std::slice;

pub use port::Port;
pub(crate) use port::too_little_locked_memory;
use verbs_sys as sys;

use self::adapter::{Adapter, Event, Pool};
use self::connection::State;
use self::greeter::Greeter;
use self::links::{Links, Target};
use self::objects::{Registration, Work};
use self::reads::Reads;
use self::ring::{Rings, Writer};
use super::{Cause, Intake, Key, Memory, Path, Rest, Sink, Transport, Window};
use crate::Error;
use crate::copy::Stores;
use crate::launcher::Launcher;
use crate::memory::{Cache, Registrations};
use crate::protocol::HEADER_BYTES;
use crate::reducer::GRAIN;
use crate::seal::{SEAL_BYTES, seal};
use crate::settings::Settings;

const BUFFER_BYTES: usize = 8 << 10;
const FRAME_BYTES: usize = BUFFER_BYTES - HEADER_BYTES;
/// The buffers in each of the two pools, where the device and the limit on locked memory allow it.
const BUFFERS: u32 = 128;
/// The most signalled requests in flight.
const REQUESTS: u32 = 2048;
/// Events cost a system call to read, so that is done before a sleep and once in this many polls.
const EVENT_POLLS: u32 = 1 << 14;

/// The fields are in the order in which they must close: pairs, then the memory that they may touch, then the adapter.
pub(crate) struct Verbs {
    links: Links,
    reads: Reads,
    rings: Rings,
    inbound: Pool,
    /// The overrides' slots.
    slots: Option<Registration>,
    adapter: Adapter,
    /// Receive buffers that are to be posted again.
    consumed: Vec<u32>,
    path: Path,
    polls: u32,
}

impl Verbs {
    /// Opens `port` and publishes its address.
    pub(crate) fn open(port: Port, settings: &Settings, launcher: &Launcher, key: Key) -> Result<Self, Error> {
        let name = port.to_string();
        tracing::info!(port = name, "opening verbs");
        let verbs = Self::try_open(port, settings, launcher, key).map_err(|cause| {
            Error::Setup(format!(
                "{name}: {cause}; check `ulimit -l`, or choose another adapter with RANKWISE_VERBS_DEVICE"
            ))
        })?;
        launcher.lock().put(links::ADDRESS_KEY, bytemuck::bytes_of(&verbs.links.greeter.address))?;
        Ok(verbs)
    }

    fn try_open(port: Port, settings: &Settings, launcher: &Launcher, key: Key) -> Result<Self, Cause> {
        // The pools take at most half of what may be locked.
        let locked = rustix::process::getrlimit(rustix::process::Resource::Memlock).current;
        let affordable = locked.map_or(u64::MAX, |bytes| bytes / 4 / BUFFER_BYTES as u64).max(16);
        let buffers = affordable.min(BUFFERS.into()).min(port.limits.max_srq_wr as u64) as u32;
        // A pair that fails completes its silent requests too.
        let reserved = buffers + 2 * greeter::SLOTS + 4 * connection::DEPTH;
        let budget = (port.limits.max_cqe as u32).saturating_sub(reserved).clamp(1, REQUESTS);
        let largest = (port.attributes.max_msg_sz as usize).min(settings.largest_message);

        let adapter = Adapter::open(port, &settings.verbs, buffers, reserved + budget)?;
        let (inbound, outbound) = (adapter.pool(buffers, BUFFER_BYTES, 0)?, adapter.pool(buffers, BUFFER_BYTES, 0)?);
        let (rings, greeter) = (Rings::new(&adapter)?, Greeter::open(&adapter, key)?);
        let eager_bytes = settings.eager_bytes.unwrap_or(16 << 10);
        let frame_bytes = FRAME_BYTES.min(eager_bytes.max(GRAIN));
        let mut verbs = Self {
            links: Links::new(greeter, (outbound, buffers), budget, launcher.clone()),
            reads: Reads::new(Cache::new(settings, launcher.rank), largest),
            rings,
            inbound,
            slots: None,
            adapter,
            consumed: (0..buffers).collect(),
            path: Path {
                frame_bytes,
                piece_bytes: frame_bytes,
                eager_bytes,
                copied_bytes: usize::MAX,
                window: 256,
                bulk: true,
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

    /// The bytes sent, written or offered for reading, and the registrations of callers' buffers.
    pub(crate) fn totals(&self) -> (u64, Registrations) {
        (self.links.sent_bytes + self.reads.offered_bytes, self.reads.registrations())
    }

    pub(crate) fn is_drained(&self) -> bool {
        self.links.outstanding == 0
    }

    pub(crate) fn warn_of_silence(&mut self, matter: impl Fn(u32) -> bool) {
        self.links.warn_of_silence(matter);
    }

    /// Begins the last pass before a sleep.
    pub(crate) fn doze(&mut self) {
        self.adapter.arm();
        self.polls = 0;
    }

    /// What to sleep on. Writes into rings wake nobody, and greetings are repeated by the clock.
    pub(crate) fn rest(&self) -> Rest {
        let fd = self.adapter.fd();
        Rest { fd, brief: fd.is_none() || self.rings.len() > 0 || !self.links.calling.is_empty() }
    }

    /// Lets peers write to `memory`, for as long as the transport is open.
    pub(crate) fn open_slots(&mut self, memory: Memory) -> Result<Window, Cause> {
        let slots = self.adapter.register(memory, sys::IBV_ACCESS_LOCAL_WRITE | sys::IBV_ACCESS_REMOTE_WRITE)?;
        Ok(Window { address: memory.start.addr() as u64, key: self.slots.insert(slots).remote_key().into() })
    }

    /// Writes the `len` bytes that `fill` gives to a peer's slots. Returns `false` if there is no room now.
    #[inline]
    pub(crate) fn put(
        &mut self,
        peer: u32,
        at: Window,
        len: usize,
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<bool, Cause> {
        self.links.transmit(&self.adapter, peer, Target::Write(at), len, fill)
    }

    #[inline]
    fn repost(&mut self) -> Result<(), Cause> {
        while let Some(buffer) = self.consumed.pop() {
            // SAFETY: the pool outlives every pair that receives through the queue.
            unsafe { self.adapter.post_receive(buffer, self.inbound.part(buffer, BUFFER_BYTES)) }?;
        }
        Ok(())
    }

    #[cold]
    fn fail(&mut self, peer: u32, cause: &str, sink: &mut impl Sink) {
        if self.links.get(peer).is_none_or(|connection| connection.state != State::Failed) {
            self.links.get(peer).into_iter().for_each(|connection| connection.fail());
            sink.lost(peer, self.links.blame(peer, cause));
        }
    }

    /// Fails the connection on the pair with `number`, or all of them.
    #[cold]
    fn fail_pairs(&mut self, number: Option<u32>, cause: &str, sink: &mut impl Sink) {
        for (peer, _) in self.links.pairs().into_iter().filter(|&(_, pair)| number.is_none_or(|number| number == pair))
        {
            self.fail(peer, cause, sink);
        }
    }

    #[inline]
    fn receive(&mut self, buffer: u32, completion: &sys::ibv_wc, sink: &mut impl Sink) {
        // SAFETY: every send carries immediate data, and the adapter has written `byte_len` bytes and let go of them.
        let (mark, bytes) = unsafe {
            (
                completion.__bindgen_anon_1.imm_data,
                slice::from_raw_parts(self.inbound.start(buffer), completion.byte_len as usize),
            )
        };
        let Some(connection) = self.links.get(mark >> 1) else { return };
        if connection.state == State::Connected {
            connection.state = State::Open;
        }
        if mark & 1 != 0 {
            return bytemuck::try_pod_read_unaligned(bytes)
                .into_iter()
                .for_each(|report| Writer::update(&mut connection.ring, report));
        }
        if bytes.len() <= ring::FRAME_BYTES && connection.short_frames < ring::BUSY {
            connection.short_frames += 1;
            if connection.short_frames == ring::BUSY {
                tracing::debug!(peer = mark >> 1, "a peer is busy enough for a ring");
                self.rings.grant(mark >> 1);
            }
        }
        sink.frame(&self.path, bytes);
    }

    #[inline]
    fn complete(&mut self, completion: &sys::ibv_wc, sink: &mut impl Sink) -> Result<(), Cause> {
        let failure = (completion.status != sys::IBV_WC_SUCCESS).then(|| self.adapter.describe(completion.status));
        match (Work::of(completion.wr_id), failure) {
            (Work::Frame(buffer), failure) => {
                self.consumed.push(buffer);
                match failure {
                    None => self.receive(buffer, completion, sink),
                    Some(cause) => self.fail_pairs(Some(completion.qp_num), &cause, sink),
                }
            }
            (Work::Signalled(peer), failure) => {
                failure.iter().for_each(|cause| self.fail(peer, cause, sink));
                if let Some(token) = self.links.retire(peer) {
                    self.reads.complete(token, failure.map_or(Ok(()), Err), sink);
                }
            }
            (Work::Silent(peer), failure) => failure.iter().for_each(|cause| self.fail(peer, cause, sink)),
            (Work::Greeting(slot), _) => self.links.greeter.sent(slot),
            (Work::Greeted(_), Some(cause)) => return Err(format!("the datagram pair has failed: {cause}")),
            (Work::Greeted(slot), None) => {
                let greeting = self.links.greeter.read(slot, completion.byte_len)?;
                if let Some(greeting) = greeting.filter(|greeting| self.links.has(greeting.from))
                    && let Err(cause) = self.links.answer(&self.adapter, greeting)
                {
                    self.fail(greeting.from, &cause, sink);
                }
            }
        }
        Ok(())
    }

    #[inline]
    fn poll_rings(&mut self, sink: &mut impl Sink) -> bool {
        let mut busy = false;
        for ring in 0..self.rings.len() {
            // Its writer can be no more than a ring ahead of the last report.
            while let Some(more) = self.rings.pop(ring, |frame| sink.frame(&self.path, frame)) {
                busy = true;
                if !more {
                    break;
                }
            }
            if let Some((peer, report)) = self.rings.owed(ring) {
                let bytes = bytemuck::bytes_of(&report);
                // On a failed connection there is nobody left to tell.
                if self
                    .links
                    .transmit(&self.adapter, peer, Target::Report, bytes.len(), |out| out.copy_from_slice(bytes))
                    != Ok(false)
                {
                    self.rings.reported(ring);
                }
            }
        }
        busy
    }

    /// Repeats greetings, and reads events if that is due. Returns whether anything failed.
    #[cold]
    fn tend(&mut self, sink: &mut impl Sink) -> bool {
        let mut failed = false;
        for place in (0..self.links.calling.len()).rev() {
            let peer = self.links.calling[place];
            if self.links.get(peer).is_some_and(|connection| matches!(connection.state, State::Open | State::Failed)) {
                self.links.calling.swap_remove(place);
            } else if let Err(cause) = self.links.call(peer) {
                self.fail(peer, &cause, sink);
                failed = true;
            }
        }
        while let Some(event) = self.polls.is_multiple_of(EVENT_POLLS).then(|| self.adapter.next_event()).flatten() {
            match event {
                Event::Pair(number, cause) => self.fail_pairs(Some(number), &cause, sink),
                Event::Fatal(cause) => self.fail_pairs(None, &cause, sink),
            }
            failed = true;
        }
        failed
    }
}

impl Transport for Verbs {
    #[inline]
    fn path(&self, _: u32) -> Path {
        self.path
    }

    #[inline]
    fn send(&mut self, peer: u32, len: usize, fill: impl FnOnce(&mut [u8], Stores)) -> Result<bool, Cause> {
        let slot = self
            .links
            .get(peer)
            .and_then(|connection| connection.ring.as_ref()?.next())
            .filter(|_| len <= ring::FRAME_BYTES);
        let (target, skip) = slot.map_or((Target::Frame, 0), |(_, window)| (Target::Write(window), SEAL_BYTES));
        let sent = self.links.transmit(&self.adapter, peer, target, skip + len, |message| {
            fill(&mut message[skip..], Stores::Cached);
            slot.inspect(|&(number, _)| seal(message, number));
        })?;
        if let Some(ring) =
            self.links.get(peer).and_then(|connection| connection.ring.as_mut()).filter(|_| sent && slot.is_some())
        {
            ring.advance();
        }
        Ok(sent)
    }

    #[inline]
    fn poll(&mut self, sink: &mut impl Sink) -> bool {
        let mut busy = self.poll_rings(sink);
        let mut room = [const { MaybeUninit::uninit() }; 16];
        let polled = self.repost().and_then(|()| self.adapter.poll(&mut room)).and_then(|completions| {
            busy |= !completions.is_empty();
            completions.iter().map(|completion| self.complete(completion, sink)).fold(Ok(()), Result::and)
        });
        if let Err(cause) = polled {
            self.fail_pairs(None, &cause, sink);
        }
        if self.reads.has_backlog() {
            busy |= self.reads.post_waiting(&self.adapter, &mut self.links, Some(sink));
        }
        if self.polls.is_multiple_of(EVENT_POLLS) || !self.links.calling.is_empty() {
            busy |= self.tend(sink);
        }
        self.polls = self.polls.wrapping_add(1);
        busy
    }

    fn offer(&mut self, _: u32, token: u32, memory: Memory) -> Option<Window> {
        self.reads.offer(&self.adapter, token, memory)
    }

    fn accept(&mut self, peer: u32, token: u32, memory: Memory, window: Window) -> Intake {
        let intake = self.reads.accept(&self.adapter, peer, token, memory, window);
        self.reads.post_waiting(&self.adapter, &mut self.links, None);
        intake
    }

    fn deliver(&mut self, _: u32, _: u32, _: usize, _: u64) {
        unreachable!("a receiver on verbs fetches or declines, and never expects");
    }

    fn withdraw(&mut self, peer: u32, token: u32) {
        if !self.reads.withdraw(token) {
            self.links.get(peer).into_iter().for_each(|connection| connection.fail());
        }
    }
}
