//! Failed peers on this host: detecting them, and skipping a FIFO cell that one has abandoned.

use std::sync::atomic::Ordering::Acquire;

use super::{Area, CAPABILITIES, Doorbell, OtherJobs, REMOTE, Shm};
use crate::peer::PeerId;
use crate::transport::HEADER_BYTES;

/// The FIFO cell that a writer is about to reserve. No frame is empty, so a length of zero stands for none.
#[derive(Clone, Copy)]
pub(super) struct Reservation {
    pub(super) reader: usize,
    pub(super) cell: u32,
    pub(super) len: usize,
}

const _: () = assert!(CAPABILITIES.frame_bytes + HEADER_BYTES < 1 << 16);

impl Reservation {
    /// Stands for the reader that [`Area::reader_in_other_job`] names.
    pub(super) const OTHER_JOB: usize = 0xffff;

    #[inline(always)]
    pub(super) fn pack(self) -> u64 {
        (self.reader as u64) << 48 | (self.len as u64) << 32 | u64::from(self.cell)
    }

    fn unpack(word: u64) -> Self {
        Self { reader: (word >> 48) as usize, len: usize::from((word >> 32) as u16), cell: word as u32 }
    }
}

/// This process among those of its host, for a lock in shared memory whose holder may die. It needs no device's lock.
#[derive(Clone, Copy, Default)]
pub(crate) struct LocalProcess {
    pub(crate) local_rank: u32,
    pub(super) areas: &'static [Area],
}

impl LocalProcess {
    /// Whether the process with this local rank has ended.
    pub(crate) fn has_ended(&self, local_rank: u32) -> bool {
        self.areas.get(local_rank as usize).is_some_and(Doorbell::is_gone)
    }
}

impl Shm {
    pub(crate) fn local_process(&self) -> LocalProcess {
        LocalProcess { local_rank: self.me as u32, areas: self.areas }
    }

    /// Those of `processes` that were on this host and have ended. With none given, all on this host are looked at.
    pub(crate) fn dead_among(&self, processes: &[PeerId]) -> Vec<PeerId> {
        let all =
            (0..).zip(&self.local_ranks).filter(|&(_, &local)| local != REMOTE).map(|(rank, _)| PeerId::of_rank(rank));
        let suspects = all.filter(|process| processes.is_empty() || processes.binary_search(process).is_ok());
        suspects.filter(|&process| Doorbell::is_gone(&self.areas[self.local_ranks[process.index()] as usize])).collect()
    }

    /// Unblocks the receive FIFO if a writer has died between reserving a cell and completing its frame.
    ///
    /// A writer publishes its [`Reservation`] before it tries for a cell. Several may have tried for the same cell, so
    /// it is skipped only once all of them are dead.
    pub(crate) fn skip_abandoned_cell(&mut self, other_jobs: &OtherJobs) {
        let fifo = &self.areas[self.me].fifo;
        let Some(cell) = fifo.unfinished(self.head) else { return };
        let own_id = self.areas[self.me].doorbell_id()[0];
        let writers = self.areas.iter().map(|area| (area, self.me));
        let writers = writers.chain(other_jobs.areas().map(|area| (area, Reservation::OTHER_JOB)));
        let contenders = Vec::from_iter(writers.filter_map(|(area, me)| {
            let reservation = Reservation::unpack(area.reservation.0.load(Acquire));
            let is_for_me =
                reservation.reader == me && (me == self.me || area.reader_in_other_job.load(Acquire) == own_id);
            (reservation.len > 0 && reservation.cell == cell && is_for_me).then_some((area, reservation))
        }));
        // A live writer names another cell only after it has finished this one, so the cell is looked at again.
        if let Some((_, reservation)) = contenders.first()
            && contenders.iter().all(|(area, _)| Doorbell::is_gone(area))
            && fifo.unfinished(self.head).is_some()
        {
            fifo.skip(&mut self.head, reservation.len);
            self.wake_all();
        }
    }
}
