//! The transport between the processes of one host.
//!
//! Each process has a receive FIFO (`fifo`) in the host's shared segment (`segment`). The transport also lends slot
//! rings, exchange buffers and wake-ups to the shared-memory collectives (`lend`).

mod copy_tuner;
mod cost_estimate;
mod exchange_buffer;
mod fifo;
mod lend;
mod limits;
mod other_jobs;
mod peer_failure;
mod peer_mappings;
mod segment;
mod shared_copy;
mod single_copy;
mod single_copy_tuner;
mod slot_ring;
mod sync;
mod wake_flag;

use std::sync::atomic::Ordering::{Relaxed, Release};

pub(crate) use exchange_buffer::{BufferId, EXCHANGE_LENGTHS};
pub(crate) use lend::ExchangeBuffers;
pub(crate) use limits::remedy as remedy_for_limit;
pub(crate) use other_jobs::{AreaAddress, OtherJobs};
pub(crate) use peer_failure::LocalProcess;
pub(crate) use segment::Doorbell;
pub(crate) use single_copy::Direction;

use self::copy_tuner::CopyTuner;
use self::exchange_buffer::{BufferStack, FilledBuffer};
use self::fifo::{Position, Pushed, WriterCache, frame_range};
use self::peer_failure::Reservation;
use self::peer_mappings::PeerMappings;
use self::segment::Area;
use self::shared_copy::AwaitedCopy;
use self::single_copy_tuner::SingleCopyTuner;
use super::{
    Capabilities, HEADER_BYTES, Handler, Polled, Posted, Receiver, Registration, RemoteAddress, Token, Transport,
    Usage, WaitObject,
};
use crate::error::Error;
use crate::memory::{FRAGMENT_ALIGN, IoVec, ShareableMemory, Stores};
use crate::os::{Deadline, Launcher};
use crate::peer::{Cause, PeerId};
use crate::settings::Switch;

const FIFO_CELLS: usize = 1024;
const FIFO_HEAP: usize = 512 << 10;
/// The slot rings of each process, unless a resource limit allows fewer.
pub(crate) const MAX_SLOT_RINGS: usize = 32;
pub(crate) const SLOTS: usize = 16;
/// The bytes of a slot that share a cache line with its sequence number.
pub(crate) const SLOT_HEAD_BYTES: usize = 64 - 8;
/// The bytes of a slot after its first cache line.
pub(crate) const SLOT_BYTES: usize = 32 << 10;

pub(crate) type SlotRing = slot_ring::SlotRing<SLOTS, { SLOT_HEAD_BYTES + SLOT_BYTES }>;

/// A frame costs about as much as copying 8 KiB more, so frames are long.
const CAPABILITIES: Capabilities = Capabilities {
    fragment_bytes: 36 * FRAGMENT_ALIGN,
    prefers_zero_copy: false,
    ..Capabilities::in_memory(64 * FRAGMENT_ALIGN)
};
const _: () = assert!(CAPABILITIES.fragment_bytes + HEADER_BYTES <= *EXCHANGE_LENGTHS.end());
/// The most frames taken in one poll, so that a busy sender cannot starve the other transports.
const BATCH: usize = 64;

const REMOTE: u32 = u32::MAX;

#[derive(Clone, Copy, Default)]
struct Peer {
    fifo: WriterCache,
    /// Whether its memory can be read, once that has been tried.
    readable: Option<bool>,
}

pub(crate) struct Shm {
    areas: &'static [Area],
    /// Equally many for each process, in the order of the areas.
    rings: &'static [SlotRing],
    me: usize,
    /// Each process's local rank on this host, or `REMOTE`.
    local_ranks: Vec<u32>,
    peers: Vec<Peer>,
    head: Position,
    doorbell: Doorbell,
    /// The local ranks whose doorbells must be rung again, because the socket had no room.
    pending_wakeups: Vec<usize>,
    /// Set during the last pass of progress before a sleep. Every wait in that pass sets its wake-up flag.
    is_arming: bool,
    /// Whether long messages are read straight from their senders, where the kernel allows that.
    single_copy: Switch,
    single_copy_tuner: SingleCopyTuner,
    mappings: PeerMappings,
    /// How many long sends wait for their receivers to read them.
    sources: usize,
    awaited_copies: Vec<AwaitedCopy>,
    copy_tuner: CopyTuner,
    buffers: BufferStack,
    sent_bytes: u64,
    /// Counts the frames of full polls, which are all that carry long messages.
    received_bytes: u64,
}

impl Shm {
    /// Joins the processes `locals`, all of which opened their doorbells before the launcher's last barrier. If the
    /// host is oversubscribed, `cores` is the number of cores that they share.
    pub(crate) fn attach(
        mut doorbell: Doorbell,
        launcher: &Launcher,
        locals: &[u32],
        single_copy: Switch,
        cores: Option<usize>,
        deadline: Deadline,
    ) -> Result<Self, Error> {
        let mut local_ranks = vec![REMOTE; launcher.size as usize];
        (0..).zip(locals).for_each(|(local, &process)| local_ranks[process as usize] = local);
        let me = local_ranks[launcher.rank as usize] as usize;
        let (areas, rings) = doorbell.share(launcher, locals, me, cores, deadline)?;
        if locals.len() > 1 && single_copy != Switch::Off {
            ShareableMemory::enable(areas[me].doorbell_id()[0]);
        }
        Ok(Self {
            areas,
            rings,
            me,
            local_ranks,
            peers: vec![Peer::default(); locals.len()],
            head: Position::default(),
            doorbell,
            pending_wakeups: Vec::new(),
            is_arming: false,
            single_copy,
            single_copy_tuner: SingleCopyTuner::default(),
            mappings: PeerMappings::default(),
            sources: 0,
            awaited_copies: Vec::new(),
            copy_tuner: CopyTuner::default(),
            buffers: BufferStack::initial(me),
            sent_bytes: 0,
            received_bytes: 0,
        })
    }

    /// The local rank of `peer`, if it is on this host.
    #[inline]
    pub(crate) fn local(&self, peer: PeerId) -> Option<usize> {
        self.local_ranks.get(peer.index()).filter(|&&local| local != REMOTE).map(|&local| local as usize)
    }

    /// The bytes sent in frames and written to slot rings.
    pub(crate) fn sent_bytes(&self) -> u64 {
        self.sent_bytes
    }

    /// Whether every frame that a writer has begun for this process has been taken.
    pub(crate) fn has_received_all(&self) -> bool {
        self.areas[self.me].fifo.is_empty(self.head)
    }

    fn is_drained(&self) -> bool {
        self.pending_wakeups.is_empty() && self.awaited_copies.is_empty()
    }

    /// Begins the last pass before a sleep. Returns `false` if a frame is on its way.
    pub(crate) fn request_wakeup(&mut self) -> bool {
        self.doorbell.drain();
        self.is_arming = self.areas[self.me].fifo.mark_asleep(self.head);
        self.is_arming
    }

    /// Ends the last pass before a sleep, and returns what to sleep on.
    pub(crate) fn arm(&mut self) -> WaitObject {
        self.is_arming = false;
        WaitObject { fd: Some(self.doorbell.fd()), needs_polling: !self.is_drained() }
    }

    /// Marks this process as awake, so that peers do not pay for ringing its doorbell.
    pub(crate) fn disarm(&mut self) {
        self.is_arming = false;
        self.areas[self.me].fifo.clear_asleep();
    }

    #[cold]
    fn ring(&mut self, local: usize) {
        if !self.doorbell.ring(&self.areas[local]) {
            self.pending_wakeups.push(local);
        }
    }

    /// Wakes the process with this local rank, if it sleeps.
    pub(crate) fn wake(&mut self, local: usize) {
        if local != self.me && self.areas[local].fifo.clear_asleep() {
            self.ring(local);
        }
    }

    #[cold]
    fn wake_all(&mut self) {
        (0..self.areas.len()).for_each(|local| self.wake(local));
    }

    /// A poll that is not inlined.
    #[inline(never)]
    pub(crate) fn poll_outlined(&mut self, handler: &mut impl Handler) {
        self.poll(handler);
    }

    /// If the host is oversubscribed, the number of cores that its processes share. All of them get the same answer.
    pub(crate) fn oversubscribed_cores(&self) -> Option<usize> {
        Some(self.areas[0].oversubscribed_cores.load(Relaxed) as usize).filter(|&cores| cores > 0)
    }
}

impl Transport for Shm {
    #[inline]
    fn capabilities(&self, _: PeerId) -> Capabilities {
        CAPABILITIES
    }

    #[inline(always)]
    fn send(&mut self, peer: PeerId, len: usize, fill: impl FnOnce(&mut [u8], Stores)) -> Result<bool, Cause> {
        let local = self.local_ranks[peer.index()] as usize;
        let (fifo, cache, copy_tuner) = (&self.areas[local].fifo, &mut self.peers[local].fifo, &mut self.copy_tuner);
        let (areas, buffers, reservation) = (self.areas, &mut self.buffers, &self.areas[self.me].reservation.0);
        let uses_buffer = buffers.can_carry(len);
        let entry_len = if uses_buffer { size_of::<FilledBuffer>() } else { len };
        match fifo.push(
            cache,
            self.is_arming,
            entry_len,
            #[inline(always)]
            |cell| reservation.store(Reservation { reader: local, cell, len: entry_len }.pack(), Release),
            #[inline(always)]
            |mut frame| {
                let mut is_warm = false;
                if uses_buffer {
                    let buffer;
                    (buffer, is_warm) = buffers.take(len);
                    frame.copy_from_slice(bytemuck::bytes_of(&FilledBuffer { id: buffer, len: len as u16 }));
                    // SAFETY: the buffer came off this process's stack, so no other process uses it before this frame
                    // is published.
                    frame = unsafe { buffer.bytes(areas).write(frame_range(0, len)) };
                }
                copy_tuner.write(
                    if is_warm { 0 } else { len },
                    #[inline(always)]
                    |stores| fill(frame, stores),
                )
            },
        ) {
            Pushed::Full => {
                reservation.store(0, Release);
                return Ok(false);
            }
            Pushed::Queued => {}
            Pushed::Wake => self.ring(local),
        }
        self.sent_bytes += len as u64;
        Ok(true)
    }

    #[inline(always)]
    fn poll(&mut self, handler: &mut impl Handler) -> bool {
        let (fifo, before) = (&self.areas[self.me].fifo, self.head);
        for _ in 0..BATCH {
            // SAFETY: only its owner pops from a FIFO, and `self.head` is the owner's position.
            if unsafe {
                fifo.pop(
                    &mut self.head,
                    #[inline(always)]
                    |entry| {
                        let frame = self.buffers.resolve(entry, self.areas);
                        self.received_bytes += frame.len() as u64;
                        handler.on_frame(&CAPABILITIES, frame)
                    },
                )
            } != Some(true)
            {
                break;
            }
        }
        let mut busy = self.head != before;
        if busy {
            self.single_copy_tuner.note_frames(self.received_bytes);
            if fifo.space_flag.take_waiters() {
                self.wake_all();
            }
        } else if self.sources > 0 && self.is_help_wanted() {
            self.help_receiver();
        }
        if !self.is_drained() {
            std::mem::take(&mut self.pending_wakeups).into_iter().for_each(|local| self.ring(local));
            busy |= self.poll_awaited_copies(handler);
        }
        busy
    }

    #[inline(always)]
    fn poll_one<H: Handler>(&mut self, handler: &mut H, receiver: &mut impl Receiver<H>) -> Polled {
        let fifo = &self.areas[self.me].fifo;
        // SAFETY: only its owner pops from a FIFO, and `self.head` is the owner's position.
        let popped = unsafe {
            fifo.pop(
                &mut self.head,
                #[inline(always)]
                |entry| {
                    let frame = self.buffers.resolve(entry, self.areas);
                    if receiver.try_receive(handler, frame) {
                        return Polled::Received;
                    }
                    handler.on_frame(&CAPABILITIES, frame);
                    Polled::Other
                },
            )
        };
        let Some(polled) = popped else { return Polled::Nothing };
        if fifo.space_flag.take_waiters() {
            self.wake_all();
        }
        polled
    }

    fn register(&mut self, _: PeerId, buffer: IoVec, usage: Usage) -> Option<Registration> {
        if usage == Usage::Source {
            self.sources += 1;
            return Some(Registration::shareable(buffer));
        }
        Some(Registration { remote: RemoteAddress::default(), ..Registration::by_address(buffer) })
    }

    /// Only a source has a remote address.
    fn deregister(&mut self, _: PeerId, registration: Registration) {
        self.sources -= usize::from(registration.remote != RemoteAddress::default());
    }

    fn get(
        &mut self,
        peer: PeerId,
        (local, offset, len): (&Registration, usize, usize),
        remote: RemoteAddress,
        token: Token,
    ) -> Result<Posted, Cause> {
        Ok(self.read_if_quicker(peer, remote, local.buffer.slice(offset, len), token))
    }

    fn abort(&mut self, _: PeerId, token: Token) {
        self.abort_copy(token);
    }

    fn flush(&mut self) -> bool {
        self.is_drained()
    }
}
