//! The transport between the processes of one host, and the lanes that collective overrides use beside it.

mod bell;
mod board;
mod death;
mod gauge;
mod inbox;
mod lane;
mod limits;
mod segment;
mod sync;
mod tray;

use std::sync::atomic::Ordering::{Relaxed, Release};

pub(crate) use board::{Board, Posts, Standing};
pub(crate) use segment::Doorbell;

use self::board::Tenancy;
use self::death::Intent;
use self::gauge::Gauge;
use self::inbox::{Known, Position, Pushed};
use self::segment::Area;
use self::tray::{Load, Stack};
use super::{
    Capabilities, HEADER_BYTES, Handler, Polled, Posted, Receiver, Registration, RemoteAddress, Token, Transport,
    Usage, WaitObject,
};
use crate::error::Error;
use crate::memory::{FRAGMENT_ALIGN, IoVec, Stores};
use crate::os::{Deadline, Launcher};
use crate::peer::{Cause, PeerId};
use crate::settings::Switch;

const INBOX_CELLS: usize = 1024;
const INBOX_HEAP: usize = 512 << 10;
/// How many communicators of a process can have shared-memory collectives at once, unless a resource limit allows fewer.
const LANES: usize = 32;
const SLOTS: usize = 16;
const SLOT_BYTES: usize = 32 << 10;

type Lane = lane::Lane<SLOTS, { board::LONG_START + SLOT_BYTES }>;

const CAPABILITIES: Capabilities = Capabilities {
    fragment_bytes: 16 * FRAGMENT_ALIGN,
    prefers_zero_copy: false,
    ..Capabilities::in_memory(32 * FRAGMENT_ALIGN)
};
const _: () = assert!(CAPABILITIES.frame_bytes + HEADER_BYTES <= *tray::LENGTHS.end());
const FINE_CAPABILITIES: Capabilities = Capabilities { fragment_bytes: 8 * FRAGMENT_ALIGN, ..CAPABILITIES };
/// The most frames taken in one poll, so that a flood starves nothing else.
const BATCH: usize = 64;

const ELSEWHERE: u32 = u32::MAX;

#[derive(Clone, Copy, Default)]
struct Peer {
    inbox: Known,
    /// Whether its memory can be read, once that has been tried.
    readable: Option<bool>,
}

pub(crate) struct Shm {
    areas: &'static [Area],
    /// Equally many for each process, in the order of the areas.
    lanes: &'static [Lane],
    capabilities: Capabilities,
    me: usize,
    /// Each process's number on this host, or `ELSEWHERE`.
    numbers: Vec<u32>,
    peers: Vec<Peer>,
    head: Position,
    tenancies: [Tenancy; LANES],
    doorbell: Doorbell,
    /// Sleepers whose doorbells could not be rung yet.
    unrung: Vec<usize>,
    /// Set for the last pass before a sleep, in which every wait asks to be woken.
    drowsy: bool,
    /// Whether long messages are read straight from their senders, where the kernel allows that.
    single_copy: Switch,
    gauge: Gauge,
    trays: Stack,
    sent_bytes: u64,
}

impl Shm {
    /// Joins the processes `locals`, all of which opened their doorbells before the launcher's last barrier. If the
    /// host is crowded, they have `cores` between them.
    pub(crate) fn attach(
        doorbell: Doorbell,
        launcher: &Launcher,
        locals: &[u32],
        single_copy: Switch,
        cores: Option<usize>,
        deadline: Deadline,
    ) -> Result<Self, Error> {
        let mut numbers = vec![ELSEWHERE; launcher.size as usize];
        (0..).zip(locals).for_each(|(number, &process)| numbers[process as usize] = number);
        let me = numbers[launcher.rank as usize] as usize;
        let (areas, lanes) = doorbell.share(launcher, locals, me, cores, deadline)?;
        Ok(Self {
            areas,
            lanes,
            capabilities: if areas[0].cuts_finely.load(Relaxed) == 0 { CAPABILITIES } else { FINE_CAPABILITIES },
            me,
            numbers,
            peers: vec![Peer::default(); locals.len()],
            head: Position::default(),
            tenancies: [Tenancy::Free; LANES],
            doorbell,
            unrung: Vec::new(),
            drowsy: false,
            single_copy,
            gauge: Gauge::default(),
            trays: Stack::first_of(me),
            sent_bytes: 0,
        })
    }

    /// The number of `peer` on this host, if it is here.
    #[inline]
    pub(crate) fn local(&self, peer: PeerId) -> Option<usize> {
        self.numbers.get(peer.index()).filter(|&&number| number != ELSEWHERE).map(|&number| number as usize)
    }

    /// The bytes of frames and posts.
    pub(crate) fn sent_bytes(&self) -> u64 {
        self.sent_bytes
    }

    fn is_drained(&self) -> bool {
        self.unrung.is_empty()
    }

    /// Begins the last pass before a sleep. Returns `false` if a frame is on its way.
    pub(crate) fn request_wakeup(&mut self) -> bool {
        self.doorbell.silence();
        self.drowsy = self.areas[self.me].inbox.fall_asleep(self.head);
        self.drowsy
    }

    /// Ends that pass.
    pub(crate) fn arm(&mut self) -> WaitObject {
        self.drowsy = false;
        WaitObject { fd: Some(self.doorbell.fd()), needs_polling: !self.is_drained() }
    }

    /// Spares peers the cost of waking a process that is awake.
    pub(crate) fn disarm(&mut self) {
        self.drowsy = false;
        self.areas[self.me].inbox.rouse();
    }

    #[cold]
    fn ring(&mut self, local: usize) {
        if !self.doorbell.ring(&self.areas[local]) {
            self.unrung.push(local);
        }
    }

    fn rouse(&mut self, local: usize) {
        if local != self.me && self.areas[local].inbox.rouse() {
            self.ring(local);
        }
    }

    #[cold]
    fn rouse_all(&mut self) {
        (0..self.areas.len()).for_each(|local| self.rouse(local));
    }

    /// A poll that is not inlined.
    #[inline(never)]
    pub(crate) fn poll_outlined(&mut self, handler: &mut impl Handler) {
        self.poll(handler);
    }

    /// How many cores the processes have, if that is too few. All of them get the same answer.
    pub(crate) fn scarce_cores(&self) -> Option<usize> {
        Some(self.areas[0].scarce_cores.load(Relaxed) as usize).filter(|&cores| cores > 0)
    }

    /// Whether data of a few pages is worth cutting up, so that its reader copies one piece while its writer copies the
    /// next. All processes get the same answer.
    pub(crate) fn cuts_finely(&self) -> bool {
        self.areas[0].cuts_finely.load(Relaxed) != 0
    }

    /// Two copies on two cores are quicker than the kernel's one, but only while the cores are free.
    fn wants_single_copy(&self) -> bool {
        let are_taken = |cores| self.areas.iter().filter(|area| !area.inbox.is_asleep()).nth(cores).is_some();
        self.single_copy == Switch::On || self.single_copy == Switch::Auto && self.scarce_cores().is_some_and(are_taken)
    }

    /// Copies from the address space of process `local`. Fails where the kernel forbids that.
    fn read_from(&self, local: usize, address: u64, memory: IoVec) -> bool {
        let (pid, mut done) = (self.areas[local].pid.load(Relaxed), 0);
        while done < memory.len() {
            let iov_len = memory.len() - done;
            let here = libc::iovec { iov_base: memory.start().wrapping_add(done).cast(), iov_len };
            let there = libc::iovec { iov_base: std::ptr::without_provenance_mut(address as usize + done), iov_len };
            // SAFETY: the kernel writes only within `memory`, which its owner keeps writable.
            match unsafe { libc::process_vm_readv(pid as i32, &raw const here, 1, &raw const there, 1, 0) } {
                ..=0 => return false,
                count => done += count as usize,
            }
        }
        true
    }

    /// A process id means another process in another namespace, so the first read is of something that we know.
    fn is_readable(&mut self, local: usize) -> bool {
        let readable = self.peers[local].readable.unwrap_or_else(|| {
            let (area, mut token) = (&self.areas[local], segment::Token::default());
            // SAFETY: `token` outlives the read, which is over when `read_from` returns.
            let memory = unsafe { IoVec::new(token.as_mut_ptr().cast(), size_of_val(&token)) };
            self.read_from(local, area.token_address.load(Relaxed), memory) && token == area.token()
        });
        *self.peers[local].readable.insert(readable)
    }
}

impl Transport for Shm {
    #[inline]
    fn capabilities(&self, _: PeerId) -> Capabilities {
        self.capabilities
    }

    #[inline(always)]
    fn send(&mut self, peer: PeerId, len: usize, fill: impl FnOnce(&mut [u8], Stores)) -> Result<bool, Cause> {
        let local = self.numbers[peer.index()] as usize;
        let (inbox, known, gauge) = (&self.areas[local].inbox, &mut self.peers[local].inbox, &mut self.gauge);
        let (areas, trays, intent) = (self.areas, &mut self.trays, &self.areas[self.me].intent.0);
        let is_on_tray = trays.can_carry(len);
        let entry_len = if is_on_tray { size_of::<Load>() } else { len };
        match inbox.push(
            known,
            self.drowsy,
            entry_len,
            #[inline(always)]
            |cell| intent.store(Intent { reader: local, cell, len: entry_len }.pack(), Release),
            #[inline(always)]
            |mut frame| {
                let mut is_warm = false;
                if is_on_tray {
                    let tray;
                    (tray, is_warm) = trays.take(len);
                    frame.copy_from_slice(bytemuck::bytes_of(&Load { tray, len: len as u16 }));
                    // SAFETY: this process held the tray.
                    frame = unsafe { tray.bytes(areas).write(0..len) };
                }
                gauge.write(
                    if is_warm { 0 } else { len },
                    #[inline(always)]
                    |stores| fill(frame, stores),
                )
            },
        ) {
            Pushed::Full => {
                intent.store(0, Release);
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
        let (inbox, before) = (&self.areas[self.me].inbox, self.head);
        for _ in 0..BATCH {
            // SAFETY: this process is its inbox's one reader.
            if unsafe {
                inbox.pop(
                    &mut self.head,
                    #[inline(always)]
                    |entry| handler.on_frame(&self.capabilities, self.trays.open(entry, self.areas)),
                )
            } != Some(true)
            {
                break;
            }
        }
        let busy = self.head != before;
        if busy && inbox.room.is_watched() {
            self.rouse_all();
        }
        if !self.is_drained() {
            std::mem::take(&mut self.unrung).into_iter().for_each(|local| self.ring(local));
        }
        busy
    }

    #[inline(always)]
    fn poll_one<H: Handler>(&mut self, handler: &mut H, receiver: &mut impl Receiver<H>) -> Polled {
        let inbox = &self.areas[self.me].inbox;
        // SAFETY: this process is its inbox's one reader.
        let popped = unsafe {
            inbox.pop(
                &mut self.head,
                #[inline(always)]
                |entry| {
                    let frame = self.trays.open(entry, self.areas);
                    if receiver.try_receive(handler, frame) {
                        return Polled::Received;
                    }
                    handler.on_frame(&self.capabilities, frame);
                    Polled::Other
                },
            )
        };
        let Some(polled) = popped else { return Polled::Nothing };
        if inbox.room.is_watched() {
            self.rouse_all();
        }
        polled
    }

    fn register(&mut self, _: PeerId, buffer: IoVec, usage: Usage) -> Option<Registration> {
        (usage == Usage::Source || self.wants_single_copy()).then(|| Registration::by_address(buffer))
    }

    fn get(
        &mut self,
        peer: PeerId,
        (local, offset, len): (&Registration, usize, usize),
        remote: RemoteAddress,
        _: Token,
    ) -> Result<Posted, Cause> {
        let (source, into) = (self.numbers[peer.index()] as usize, local.buffer.slice(offset, len));
        let is_done = self.is_readable(source) && self.read_from(source, remote.address, into);
        Ok(if is_done { Posted::Completed } else { Posted::Unsupported })
    }

    fn flush(&mut self) -> bool {
        self.is_drained()
    }
}
