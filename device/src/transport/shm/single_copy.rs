//! Copies between two address spaces, which the kernel makes where it allows them (cross-memory attach).

use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};

use super::{LocalProcess, Shm};
use crate::memory::IoVec;
use crate::os::SocketId;
use crate::peer::PeerId;
use crate::settings::Switch;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Direction {
    FromPeer,
    ToPeer,
}

impl LocalProcess {
    /// Returns once no copy to or from this process's windows is under way. None begins later.
    pub(crate) fn refuse_single_copies(&self) {
        let Some(own) = self.areas.get(self.local_rank as usize) else { return };
        own.refuses_copies.store(1, SeqCst);
        for (local_rank, area) in (0..).zip(self.areas) {
            while area.copy_target.0.load(SeqCst) == self.local_rank + 1 && !self.has_ended(local_rank) {
                std::thread::yield_now();
            }
        }
    }
}

impl Shm {
    /// Whether to read a long message with `process_vm_readv`. Two pipelined copies on two cores are quicker than the
    /// kernel's single copy, but only while each process that is awake has a core.
    pub(super) fn wants_single_copy(&self) -> bool {
        let are_all_busy = |cores| self.areas.iter().filter(|area| !area.fifo.is_asleep()).nth(cores).is_some();
        self.single_copy == Switch::On
            || self.single_copy == Switch::Auto && self.oversubscribed_cores().is_some_and(are_all_busy)
    }

    /// Copies between `memory` and `address` in the process `peer`. Returns `false` where that is forbidden.
    pub(crate) fn copy_across(&mut self, peer: PeerId, direction: Direction, address: u64, memory: IoVec) -> bool {
        self.local(peer).is_some_and(|local| {
            self.single_copy != Switch::Off && self.is_readable(local) && self.copy(local, direction, address, memory)
        })
    }

    /// As [`copy_across`](Self::copy_across), unless the peer [refuses](LocalProcess::refuse_single_copies).
    pub(crate) fn copy_to_or_from_window(
        &mut self,
        peer: PeerId,
        direction: Direction,
        address: u64,
        memory: IoVec,
    ) -> bool {
        let Some(local) = self.local(peer) else { return false };
        let (areas, me) = (self.areas, self.me);
        areas[me].copy_target.0.store(local as u32 + 1, SeqCst);
        let is_done =
            areas[local].refuses_copies.load(SeqCst) == 0 && self.copy_across(peer, direction, address, memory);
        areas[me].copy_target.0.store(0, Release);
        is_done
    }

    fn copy(&self, local: usize, direction: Direction, address: u64, memory: IoVec) -> bool {
        let call = if direction == Direction::ToPeer { libc::process_vm_writev } else { libc::process_vm_readv };
        let (pid, mut done) = (self.areas[local].pid.load(Relaxed), 0);
        while done < memory.len() {
            let iov_len = memory.len() - done;
            let here = libc::iovec { iov_base: memory.start().wrapping_add(done).cast(), iov_len };
            let there = libc::iovec { iov_base: std::ptr::without_provenance_mut(address as usize + done), iov_len };
            // SAFETY: in this process the kernel touches only `memory`, which its owner keeps writable if it is an output.
            match unsafe { call(pid as i32, &raw const here, 1, &raw const there, 1, 0) } {
                ..=0 => return false,
                count => done += count as usize,
            }
        }
        true
    }

    /// Whether this process may read the memory of `local`. In another PID namespace its process id names some other
    /// process, so the first read fetches its doorbell id, whose value is known.
    fn is_readable(&mut self, local: usize) -> bool {
        let readable = self.peers[local].readable.unwrap_or_else(|| {
            let (area, mut doorbell_id) = (&self.areas[local], SocketId::default());
            // SAFETY: `doorbell_id` outlives the read, which is over when `copy` returns.
            let memory = unsafe { IoVec::new(doorbell_id.as_mut_ptr().cast(), size_of_val(&doorbell_id)) };
            self.copy(local, Direction::FromPeer, area.doorbell_id_address.load(Relaxed), memory)
                && doorbell_id == area.doorbell_id()
        });
        *self.peers[local].readable.insert(readable)
    }
}
