//! What the transport lends to the shared-memory collectives: slot rings, exchange buffers and the copy tuner.
//!
//! The borrower decides who uses which ring and what a slot holds.

use super::exchange_buffer::{BUFFER_BYTES, BufferId, FilledBuffer};
use super::segment::Area;
use super::sync::Bytes;
use super::{Shm, SlotRing};
use crate::memory::Stores;

/// The memory of all exchange buffers on the host.
#[derive(Clone, Copy)]
pub(crate) struct ExchangeBuffers(&'static [Area]);

impl ExchangeBuffers {
    #[inline(always)]
    pub(crate) fn bytes(self, id: BufferId) -> &'static Bytes<BUFFER_BYTES> {
        id.bytes(self.0)
    }
}

impl Shm {
    /// The local rank of this process.
    pub(crate) fn local_rank(&self) -> usize {
        self.me
    }

    /// The slot rings that the process with this local rank writes. All processes have equally many.
    pub(crate) fn slot_rings(&self, local: usize) -> &'static [SlotRing] {
        let count = self.rings.len() / self.areas.len();
        &self.rings[local * count..][..count]
    }

    /// The [cache domain](crate::os::cache_domain) of the process with this local rank. All processes get the same answer.
    pub(crate) fn cache_domain(&self, local: usize) -> u64 {
        self.areas[local].cache_domain.load(std::sync::atomic::Ordering::Relaxed)
    }

    /// Whether the process is about to sleep, so that a wait on a slot ring must set the ring's wake-up flag.
    #[inline(always)]
    pub(crate) fn is_arming(&self) -> bool {
        self.is_arming
    }

    pub(crate) fn exchange_buffers(&self) -> ExchangeBuffers {
        ExchangeBuffers(self.areas)
    }

    pub(crate) fn exchange_buffers_held(&self) -> usize {
        self.buffers.len()
    }

    /// Takes an exchange buffer for `len` bytes, if this process holds one, and says whether it is in this core's
    /// cache.
    #[inline(always)]
    pub(crate) fn take_exchange_buffer(&mut self, len: usize) -> Option<(BufferId, bool)> {
        if self.buffers.can_carry(len) { Some(self.buffers.take(len)) } else { None }
    }

    /// Keeps an exchange buffer in which a peer has sent `len` bytes.
    ///
    /// # Safety
    /// The peer has passed the buffer to this process alone, which has finished reading it and keeps it only once.
    #[inline(always)]
    pub(crate) unsafe fn keep_exchange_buffer(&mut self, id: BufferId, len: usize) {
        self.buffers.keep(FilledBuffer { id, len: len as u16 });
    }

    /// Calls `write` with the kind of stores that is quicker for `len` bytes, and counts them as sent. The destination
    /// `is_warm` if it is in this core's cache.
    #[inline(always)]
    pub(crate) fn tuned_write(&mut self, len: usize, is_warm: bool, write: impl FnOnce(Stores)) {
        self.sent_bytes += len as u64;
        self.copy_tuner.write(if is_warm { 0 } else { len }, write);
    }
}
