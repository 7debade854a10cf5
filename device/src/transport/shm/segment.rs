//! The host's shared memory, and how its processes come to share it.
//!
//! It is one anonymous file, so it has no name for another user to find, takes no room in `/dev/shm`, and is gone with
//! the last process however that ends. The host's first process makes it and passes it to the others through their
//! doorbells: datagram sockets with random abstract names, which later wake them from sleep.

use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

use bytemuck::{Pod, Zeroable};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::{fs, mm};

use super::exchange_buffer::{BUFFERS_PER_PROCESS, BufferMemory};
use super::shared_copy::SharedCopy;
use super::{FIFO_CELLS, FIFO_HEAP, SlotRing, fifo::Fifo, limits, wake_flag::CachePadded};
use crate::error::Error;
use crate::os::{Deadline, Launcher, LocalSocket, SocketId, anonymous_file};

const DOORBELL_KEY: &str = "doorbell";

/// How often a process that waits for the segment checks that its sender is still alive.
const LIVENESS_PERIOD: Timespec = Timespec { tv_sec: 0, tv_nsec: 250_000_000 };

/// One process's part of the segment. All zeros is its state at the start.
#[repr(C, align(4096))]
pub(super) struct Area {
    doorbell_id: [AtomicU64; 2],
    /// The address of the doorbell id in the process's private memory. A peer that reads the right id there knows that
    /// `pid` names this process.
    pub(super) doorbell_id_address: AtomicU64,
    pub(super) pid: AtomicU32,
    /// In the first area only: the number of cores if the host is oversubscribed, and otherwise 0.
    pub(super) oversubscribed_cores: AtomicU32,
    /// The [cache domain](crate::os::cache_domain) that the process is bound within.
    pub(super) cache_domain: AtomicU64,
    /// The FIFO cell that the process last tried to reserve. If it dies while writing there, the reader uses this to
    /// skip the cell.
    pub(super) reservation: CachePadded<AtomicU64>,
    /// The first half of the doorbell id of that FIFO's reader, if it is of another job.
    pub(super) reader_in_other_job: AtomicU64,
    /// One more than the local rank whose window the process is copying to or from, or 0.
    pub(super) copy_target: CachePadded<AtomicU32>,
    /// 1 once peers may no longer copy to or from the process's windows.
    pub(super) refuses_copies: AtomicU32,
    /// The copy of one of the process's messages that it can help with.
    pub(super) shared_copy: CachePadded<SharedCopy>,
    pub(super) fifo: Fifo<FIFO_CELLS, FIFO_HEAP>,
    pub(super) buffers: [BufferMemory; BUFFERS_PER_PROCESS],
}

impl Area {
    pub(super) fn doorbell_id(&self) -> SocketId {
        self.doorbell_id.each_ref().map(|half| half.load(Relaxed))
    }
}

fn failure(action: &str) -> impl Fn(Errno) -> Error {
    move |errno| {
        let remedy = limits::remedy(errno)
            .unwrap_or_else(|| "ranks of a host must share a user and a network namespace".to_owned());
        Error::Setup(format!(
            "cannot {action}: {}; {remedy}, or else set MPIR_CVAR_NOLOCAL=1 to do without shared memory",
            io::Error::from(errno)
        ))
    }
}

/// What the host's first process must know of each of the others.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Published {
    doorbell_id: SocketId,
    cache_domain: u64,
}

fn published_by(launcher: &Launcher, process: u32) -> Result<Published, Error> {
    bytemuck::try_pod_read_unaligned(&launcher.lock().get(process, DOORBELL_KEY)?)
        .map_err(|_| Error::Setup(format!("rank {process} runs another version of Rankwise")))
}

/// The datagram socket on which a process sleeps, and through which it receives the segment.
pub(crate) struct Doorbell {
    socket: LocalSocket,
    /// It stays open, so that the processes of other jobs can map it.
    segment: Option<OwnedFd>,
    cache_domain: u64,
}

impl Doorbell {
    /// Opens one and publishes its name, which the host's first process can read after the launcher's next barrier.
    pub(crate) fn open(launcher: &Launcher, cache_domain: u64) -> Result<Self, Error> {
        let doorbell = Self { cache_domain, ..Self::unpublished()? };
        launcher.lock().put(DOORBELL_KEY, bytemuck::bytes_of(&doorbell.to_publish()))?;
        Ok(doorbell)
    }

    fn to_publish(&self) -> Published {
        Published { doorbell_id: *self.socket.id(), cache_domain: self.cache_domain }
    }

    /// One for a process that is alone in its segment.
    pub(crate) fn unpublished() -> Result<Self, Error> {
        Ok(Self {
            socket: LocalSocket::open().map_err(failure("open a local socket"))?,
            segment: None,
            cache_domain: 0,
        })
    }

    pub(super) fn segment_fd(&self) -> RawFd {
        self.segment.as_ref().expect("the transport has shared a segment").as_raw_fd()
    }

    /// Maps the segment of the processes `locals`, of which this is number `me`. It holds their areas and then their
    /// slot rings, and stays mapped until the process ends.
    pub(super) fn share(
        &mut self,
        launcher: &Launcher,
        locals: &[u32],
        me: usize,
        cores: Option<usize>,
        deadline: Deadline,
    ) -> Result<(&'static [Area], &'static [SlotRing]), Error> {
        let (areas_len, row_len) = (size_of::<Area>() * locals.len(), size_of::<SlotRing>() * locals.len());
        let file = if me == 0 {
            let len = areas_len + row_len * limits::slot_rings(areas_len, row_len)?;
            anonymous_file("rankwise", len).map_err(failure("make shared memory"))?
        } else {
            self.await_file(launcher, locals[0], deadline)?
        };
        let len = fs::fstat(&file).map_err(failure("get shared memory"))?.st_size as usize;
        let rings = len.saturating_sub(areas_len) / row_len * locals.len();
        if rings == 0 {
            return Err(Error::Setup(format!("rank {} runs another version of Rankwise", locals[0])));
        }
        let protection = mm::ProtFlags::READ | mm::ProtFlags::WRITE;
        // SAFETY: this is a new mapping of a file that holds both slices, and is never unmapped. An area is a whole
        // number of pages, so the slot rings are aligned. Zeros are valid in both, and other processes change them only
        // through their atomics and cells.
        let (areas, rings) = unsafe {
            let start = mm::mmap(std::ptr::null_mut(), len, protection, mm::MapFlags::SHARED, &file, 0);
            let start = start.map_err(failure(&format!("map {} MiB of shared memory", len >> 20)))?.cast::<Area>();
            let areas = std::slice::from_raw_parts(start, locals.len());
            (areas, std::slice::from_raw_parts(start.add(locals.len()).cast::<SlotRing>(), rings))
        };
        // Peers read these only after a frame from this process.
        areas[me].pid.store(std::process::id(), Relaxed);
        areas[me].doorbell_id_address.store(std::ptr::from_ref(self.socket.id()).expose_provenance() as u64, Relaxed);
        if me == 0 {
            areas[0].oversubscribed_cores.store(cores.unwrap_or(0) as u32, Relaxed);
            for (area, &process) in areas.iter().zip(locals) {
                let published =
                    if process == launcher.rank { self.to_publish() } else { published_by(launcher, process)? };
                area.doorbell_id.iter().zip(published.doorbell_id).for_each(|(half, value)| half.store(value, Relaxed));
                area.cache_domain.store(published.cache_domain, Relaxed);
            }
            for (area, process) in areas.iter().zip(locals).skip(1) {
                LocalSocket::send_file(&file, area.doorbell_id())
                    .map_err(failure(&format!("pass shared memory to rank {process}")))?;
            }
        }
        self.segment = Some(file);
        Ok((areas, rings))
    }

    /// Waits for the segment from process `first`, for as long as that lives.
    fn await_file(&self, launcher: &Launcher, first: u32, deadline: Deadline) -> Result<OwnedFd, Error> {
        let (action, mut sender) = (format!("get shared memory from rank {first}"), None);
        loop {
            // A signal only ends the sleep early.
            let _ = poll(&mut [PollFd::new(&self.socket, PollFlags::IN)], Some(&LIVENESS_PERIOD));
            // The sender may send the file and then die, so its liveness is checked before the socket is read.
            let has_gone = sender.is_some_and(LocalSocket::is_closed);
            match self.socket.receive_file() {
                Err(Errno::AGAIN) if has_gone => return Err(failure(&action)(Errno::CONNREFUSED)),
                Err(Errno::AGAIN) => deadline.check(&format!("rank {first}"))?,
                received => return received.map_err(failure(&action)),
            }
            sender = Some(sender.map_or_else(|| published_by(launcher, first).map(|it| it.doorbell_id), Ok)?);
        }
    }

    pub(super) fn fd(&self) -> RawFd {
        self.socket.as_fd().as_raw_fd()
    }

    /// Wakes the owner of `area`. Returns `false` if this socket has no room now; a process that has ended needs no
    /// waking.
    pub(super) fn ring(&self, area: &Area) -> bool {
        self.socket.wake(area.doorbell_id())
    }

    /// Whether the owner of `area` has ended.
    pub(super) fn is_gone(area: &Area) -> bool {
        LocalSocket::is_closed(area.doorbell_id())
    }

    /// Discards the wake-ups that have arrived.
    pub(super) fn drain(&self) {
        self.socket.drain();
    }
}
