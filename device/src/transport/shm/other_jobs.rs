//! Frames for the processes of other jobs on this host.
//!
//! They go into the receive FIFO that the peer has in its own job's segment, so receiving needs nothing new. This process
//! maps the peer's area through `/proc`, which only the same user may do. Exchange buffers belong to one segment, and are
//! not used.

use std::collections::BTreeMap;
use std::fs::File;
use std::sync::atomic::Ordering::{Relaxed, Release};

use memmap2::{MmapOptions, MmapRaw};
use serde::{Deserialize, Serialize};

use super::fifo::{Pushed, WriterCache};
use super::peer_failure::Reservation;
use super::{Area, CAPABILITIES, Doorbell, Shm};
use crate::memory::{IoVec, Stores};
use crate::os::{LocalSocket, SocketId};
use crate::peer::{Cause, PeerId};
use crate::transport::{Capabilities, Handler, Posted, Registration, RemoteAddress, Token, Transport, Usage};

/// Where a process of another job finds this one's area.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct AreaAddress {
    pid: u32,
    /// The descriptor of the segment in that process.
    fd: i32,
    index: usize,
    doorbell: SocketId,
}

struct Neighbour {
    mapping: MmapRaw,
    fifo: WriterCache,
    /// Whether its doorbell must be rung again, because the socket had no room.
    needs_wakeup: bool,
}

fn area_of(mapping: &MmapRaw) -> &Area {
    // SAFETY: the mapping is one area of a segment, which begins on a page. Any bytes are valid there, and other processes
    // change them only through their atomics and cells.
    unsafe { &*mapping.as_ptr().cast() }
}

/// It is also where the router sends the peers that no transport reaches, and refuses those.
#[derive(Default)]
pub(crate) struct OtherJobs {
    neighbours: BTreeMap<PeerId, Neighbour>,
    /// This process's area, and the socket from which it rings doorbells.
    own: Option<(&'static Area, LocalSocket)>,
    /// Whether something has found no room since the last sleep. A reader wakes only the writers of its own job.
    was_refused: bool,
    pub(crate) sent_bytes: u64,
}

impl Shm {
    pub(crate) fn area_address(&self) -> AreaAddress {
        let doorbell = self.areas[self.me].doorbell_id();
        AreaAddress { pid: std::process::id(), fd: self.doorbell.segment_fd(), index: self.me, doorbell }
    }
}

impl OtherJobs {
    /// Maps the area of `peer`, unless that has been done.
    pub(crate) fn admit(&mut self, peer: PeerId, address: AreaAddress, shm: &Shm) -> std::io::Result<()> {
        let AreaAddress { pid, fd, index, doorbell } = address;
        if self.own.is_none() {
            self.own = Some((&shm.areas[shm.me], LocalSocket::open()?));
        }
        let file = File::options().read(true).write(true).open(format!("/proc/{pid}/fd/{fd}"))?;
        let (len, other_version) = (size_of::<Area>(), || std::io::Error::other("it runs another version of Rankwise"));
        if index as u64 >= file.metadata()?.len() / len as u64 {
            return Err(other_version());
        }
        let mapping = MmapOptions::new().offset((index * len) as u64).len(len).map_raw(&file)?;
        if area_of(&mapping).doorbell_id() != doorbell {
            return Err(other_version());
        }
        self.neighbours.entry(peer).or_insert(Neighbour { mapping, fifo: WriterCache::default(), needs_wakeup: false });
        Ok(())
    }

    pub(crate) fn forget(&mut self, peer: PeerId) {
        self.neighbours.remove(&peer);
    }

    #[inline(always)]
    pub(crate) fn reaches(&self, peer: PeerId) -> bool {
        !self.neighbours.is_empty() && self.neighbours.contains_key(&peer)
    }

    pub(super) fn areas(&self) -> impl Iterator<Item = &Area> {
        self.neighbours.values().map(|neighbour| area_of(&neighbour.mapping))
    }

    pub(crate) fn has_ended(&self, peer: PeerId) -> bool {
        self.neighbours.get(&peer).is_some_and(|neighbour| Doorbell::is_gone(area_of(&neighbour.mapping)))
    }

    /// Whether a sleep must be short.
    pub(crate) fn needs_polling(&mut self) -> bool {
        !self.flush() | std::mem::take(&mut self.was_refused)
    }
}

impl Transport for OtherJobs {
    fn capabilities(&self, _: PeerId) -> Capabilities {
        CAPABILITIES
    }

    #[inline(never)]
    fn send(&mut self, peer: PeerId, len: usize, fill: impl FnOnce(&mut [u8], Stores)) -> Result<bool, Cause> {
        let (Some(neighbour), Some((own, socket))) = (self.neighbours.get_mut(&peer), &self.own) else {
            return Err("it has ended".to_owned());
        };
        let area = area_of(&neighbour.mapping);
        own.reservation.0.store(0, Release);
        own.reader_in_other_job.store(area.doorbell_id()[0], Relaxed);
        let reserve =
            |cell| own.reservation.0.store(Reservation { reader: Reservation::OTHER_JOB, cell, len }.pack(), Release);
        match area.fifo.push(&mut neighbour.fifo, false, len, reserve, |frame| fill(frame, Stores::Cached)) {
            Pushed::Full => {
                own.reservation.0.store(0, Release);
                self.was_refused = true;
                return Ok(false);
            }
            Pushed::Queued => {}
            Pushed::Wake => neighbour.needs_wakeup = !socket.wake(area.doorbell_id()),
        }
        self.sent_bytes += len as u64;
        Ok(true)
    }

    /// What they send arrives through [`Shm`].
    fn poll(&mut self, _: &mut impl Handler) -> bool {
        false
    }

    fn register(&mut self, _: PeerId, _: IoVec, _: Usage) -> Option<Registration> {
        None
    }

    fn get(
        &mut self,
        _: PeerId,
        _: (&Registration, usize, usize),
        _: RemoteAddress,
        _: Token,
    ) -> Result<Posted, Cause> {
        Ok(Posted::Unsupported)
    }

    fn flush(&mut self) -> bool {
        let Some((_, socket)) = &self.own else { return true };
        self.neighbours.values_mut().fold(true, |is_flushed, Neighbour { mapping, needs_wakeup, .. }| {
            *needs_wakeup = *needs_wakeup && !socket.wake(area_of(mapping).doorbell_id());
            is_flushed && !*needs_wakeup
        })
    }
}
