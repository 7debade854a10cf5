//! Neighbours that have died: noticing it, and getting past a frame that one has left unfinished.

use std::sync::atomic::Ordering::Acquire;

use super::{CAPABILITIES, Doorbell, ELSEWHERE, Shm};
use crate::peer::PeerId;
use crate::transport::HEADER_BYTES;

/// The frame that a writer is about to reserve. No frame is empty, so zero stands for none.
#[derive(Clone, Copy)]
pub(super) struct Intent {
    pub(super) reader: usize,
    pub(super) cell: u32,
    pub(super) len: usize,
}

const _: () = assert!(CAPABILITIES.frame_bytes + HEADER_BYTES < 1 << 16);

impl Intent {
    #[inline(always)]
    pub(super) fn pack(self) -> u64 {
        (self.reader as u64) << 48 | (self.len as u64) << 32 | u64::from(self.cell)
    }

    fn unpack(word: u64) -> Self {
        Self { reader: (word >> 48) as usize, len: usize::from((word >> 32) as u16), cell: word as u32 }
    }
}

impl Shm {
    /// Those of `processes` that were on this host and have ended. With none given, all on this host are looked at.
    pub(crate) fn dead_among(&self, processes: &[PeerId]) -> Vec<PeerId> {
        let all =
            (0..).zip(&self.numbers).filter(|&(_, &number)| number != ELSEWHERE).map(|(rank, _)| PeerId::of_rank(rank));
        let suspects = all.filter(|process| processes.is_empty() || processes.binary_search(process).is_ok());
        suspects.filter(|&process| Doorbell::is_gone(&self.areas[self.numbers[process.index()] as usize])).collect()
    }

    /// Frees the inbox if a writer has died between reserving a frame and finishing it.
    ///
    /// The writer that has the cell said so before it took it. Others may have said the same and lost, so the frame is
    /// passed over only once all that name it are dead.
    pub(crate) fn skip_abandoned_cell(&mut self) {
        let inbox = &self.areas[self.me].inbox;
        let Some(cell) = inbox.unfinished(self.head) else { return };
        let intents = self.areas.iter().map(|area| (area, Intent::unpack(area.intent.0.load(Acquire))));
        let claimants: Vec<_> =
            intents.filter(|(_, intent)| intent.len > 0 && (intent.reader, intent.cell) == (self.me, cell)).collect();
        // A live writer names another cell only after it has finished this one, so the cell is looked at again.
        if let Some((_, intent)) = claimants.first()
            && claimants.iter().all(|(area, _)| Doorbell::is_gone(area))
            && inbox.unfinished(self.head).is_some()
        {
            inbox.skip(&mut self.head, intent.len);
            self.rouse_all();
        }
    }
}
