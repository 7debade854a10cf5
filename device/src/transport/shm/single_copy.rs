//! Copies between two address spaces: through a mapping of the peer's memory, or by the kernel where it allows that
//! (cross-memory attach).

use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};

use super::single_copy_tuner::LongMessage;
use super::{LocalProcess, Shm};
use crate::memory::{IoVec, copy};
use crate::os::SocketId;
use crate::peer::PeerId;
use crate::settings::Switch;
use crate::transport::{Posted, RemoteAddress, Token};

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
    /// Reads a long message straight from its sender, if that is allowed and is quicker than two copies.
    pub(super) fn read_if_quicker(&mut self, peer: PeerId, source: RemoteAddress, into: IoVec, token: Token) -> Posted {
        let local = self.local_ranks[peer.index()] as usize;
        let message = LongMessage { len: into.len(), is_sending: self.sources > 0, is_mapped: source.rkey != 0 };
        let choice = match (self.single_copy, self.oversubscribed_cores()) {
            (Switch::Off, _) => None,
            _ if !message.is_mapped && !self.is_readable(local) => None,
            (Switch::On, _) => Some(None),
            // Two copies overlap only while each process that is awake has a core.
            (Switch::Auto, Some(cores))
                if self.areas.iter().filter(|area| !area.fifo.is_asleep()).nth(cores).is_some() =>
            {
                self.single_copy_tuner.choose_by_work(&message, self.copy_tuner.cost_of_copy())
            }
            (Switch::Auto, Some(_)) => None,
            (Switch::Auto, None) => self.single_copy_tuner.choose(message, self.received_bytes),
        };
        choice.map_or(Posted::Unsupported, |timing| self.read_message((local, source), into, timing, token))
    }

    /// Copies between `memory` and `remote` in the process with this local rank. Returns `false` where that is forbidden.
    pub(super) fn copy_with(
        &mut self,
        local: usize,
        direction: Direction,
        remote: RemoteAddress,
        memory: IoVec,
    ) -> bool {
        let Some(mapped) = self.mappings.find((local, &self.areas[local]), remote, memory.len()) else {
            return self.is_readable(local) && self.copy(local, direction, remote.address, memory);
        };
        let (from, to) =
            if direction == Direction::ToPeer { (memory.start(), mapped) } else { (mapped, memory.start()) };
        // SAFETY: the mapping has these bytes, which are a buffer of the transfer's, as `memory` is.
        unsafe { copy(from, to, memory.len()) };
        true
    }

    /// Copies between `memory` and `address` in the process `peer`. Returns `false` where that is forbidden.
    fn copy_across(&mut self, peer: PeerId, direction: Direction, address: u64, memory: IoVec) -> bool {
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
    pub(super) fn is_readable(&mut self, local: usize) -> bool {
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
