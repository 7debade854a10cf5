//! RDMA eager rings, which the busiest peers write their short frames into. That spares both sides a receive and its completion.
//!
//! The reader polls its rings, so it gives out only a few. A writer whose ring is full sends in the usual way, and the
//! active-message layer puts the frames back in order.

use std::slice;
use std::sync::atomic::AtomicU64;

use bytemuck::{Pod, Zeroable};
use verbs_sys as sys;

use super::adapter::{Adapter, Pool};
use crate::peer::{Cause, PeerId};
use crate::transport::RemoteAddress;
use crate::transport::checksum::{CHECKSUM_BYTES, read_checked};

const RINGS: u32 = 16;
const SLOTS: u64 = 32;
const SLOT_BYTES: usize = 256;
/// The longest frame that a slot holds.
pub(super) const FRAME_BYTES: usize = SLOT_BYTES - CHECKSUM_BYTES;
/// A peer gets a ring, if one is left, once it has sent this many such frames.
pub(super) const BUSY: u32 = 64;

/// What a reader tells its writer: where the ring is, and how far it has read.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct RingUpdate {
    address: u64,
    key: u64,
    read: u64,
}

pub(super) struct Writer {
    update: RingUpdate,
    written: u64,
}

impl Writer {
    pub(super) fn update(writer: &mut Option<Self>, update: RingUpdate) {
        writer.get_or_insert(Self { update, written: 0 }).update = update;
    }

    /// The next message's number and slot, if that is free.
    #[inline]
    pub(super) fn next(&self) -> Option<(u64, RemoteAddress)> {
        let RingUpdate { address, key, read } = self.update;
        (self.written - read < SLOTS).then_some((
            self.written,
            RemoteAddress { address: address + self.written % SLOTS * SLOT_BYTES as u64, rkey: key },
        ))
    }

    #[inline]
    pub(super) fn advance(&mut self) {
        self.written += 1;
    }
}

struct Reader {
    peer: PeerId,
    read: u64,
    /// The count at which the writer is next due an update.
    due: u64,
}

/// The rings that this process reads.
pub(super) struct Rings {
    pool: Pool,
    readers: Vec<Reader>,
    /// Where a frame is checked and read.
    copy: [u64; FRAME_BYTES / 8],
}

impl Rings {
    pub(super) fn new(adapter: &Adapter) -> Result<Self, Cause> {
        Ok(Self {
            pool: adapter.pool(RINGS, SLOTS as usize * SLOT_BYTES, sys::IBV_ACCESS_REMOTE_WRITE)?,
            readers: Vec::new(),
            copy: [0; _],
        })
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.readers.len()
    }

    pub(super) fn grant(&mut self, peer: PeerId) {
        if self.len() < RINGS as usize {
            self.readers.push(Reader { peer, read: 0, due: 0 });
        }
    }

    /// Calls `read` on the next frame of `ring`, if it has landed.
    #[inline(always)]
    pub(super) fn pop<R>(&mut self, ring: usize, read: impl FnOnce(&[u8]) -> R) -> Option<R> {
        let reader = &mut self.readers[ring];
        let start = self.pool.start(ring as u32).wrapping_add((reader.read % SLOTS) as usize * SLOT_BYTES);
        // SAFETY: the slot is aligned and in the pool, and only the adapter writes it.
        let slot = unsafe { slice::from_raw_parts(start.cast::<AtomicU64>(), SLOT_BYTES / 8) };
        let result = read(read_checked(slot, reader.read, &mut self.copy)?);
        reader.read += 1;
        Some(result)
    }

    #[inline]
    pub(super) fn is_update_due(&self, ring: usize) -> bool {
        self.readers[ring].read >= self.readers[ring].due
    }

    /// The update that the writer of `ring` is due, if any. Call [`note_update_sent`](Self::note_update_sent) once it has left.
    #[inline]
    pub(super) fn due_update(&self, ring: usize) -> Option<(PeerId, RingUpdate)> {
        let Reader { peer, read, .. } = self.readers[ring];
        let update = || RingUpdate {
            address: self.pool.start(ring as u32).addr() as u64,
            key: self.pool.registration.remote_key().into(),
            read,
        };
        self.is_update_due(ring).then(|| (peer, update()))
    }

    pub(super) fn note_update_sent(&mut self, ring: usize) {
        self.readers[ring].due = self.readers[ring].read + SLOTS / 2;
    }
}
