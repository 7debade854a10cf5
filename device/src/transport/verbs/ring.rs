//! Rings that the busiest peers write their short frames into, which spares both sides a receive and its completion.
//!
//! The reader polls its rings, so it gives out only a few. A writer whose ring is full sends in the usual way, and the
//! protocol puts the frames back in order.

use std::slice;
use std::sync::atomic::AtomicU64;

use bytemuck::{Pod, Zeroable};
use verbs_sys as sys;

use super::adapter::{Adapter, Pool};
use crate::seal::{SEAL_BYTES, unseal};
use crate::transport::{Cause, Window};

const RINGS: u32 = 16;
const SLOTS: u64 = 32;
const SLOT_BYTES: usize = 256;
/// The longest frame that a slot holds.
pub(super) const FRAME_BYTES: usize = SLOT_BYTES - SEAL_BYTES;
/// A peer gets a ring, if one is left, once it has sent this many such frames.
pub(super) const BUSY: u32 = 64;

/// What a reader tells its writer: where the ring is, and how far it has read.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Report {
    address: u64,
    key: u64,
    read: u64,
}

pub(super) struct Writer {
    report: Report,
    written: u64,
}

impl Writer {
    pub(super) fn update(writer: &mut Option<Self>, report: Report) {
        writer.get_or_insert(Self { report, written: 0 }).report = report;
    }

    /// The next message's number and slot, if that is free.
    #[inline]
    pub(super) fn next(&self) -> Option<(u64, Window)> {
        let Report { address, key, read } = self.report;
        (self.written - read < SLOTS)
            .then_some((self.written, Window { address: address + self.written % SLOTS * SLOT_BYTES as u64, key }))
    }

    #[inline]
    pub(super) fn advance(&mut self) {
        self.written += 1;
    }
}

struct Reader {
    peer: u32,
    read: u64,
    /// The count at which the writer is next owed a report.
    due: u64,
}

/// The rings that this process reads.
pub(super) struct Rings {
    pool: Pool,
    readers: Vec<Reader>,
}

impl Rings {
    pub(super) fn new(adapter: &Adapter) -> Result<Self, Cause> {
        Ok(Self {
            pool: adapter.pool(RINGS, SLOTS as usize * SLOT_BYTES, sys::IBV_ACCESS_REMOTE_WRITE)?,
            readers: Vec::new(),
        })
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.readers.len()
    }

    pub(super) fn grant(&mut self, peer: u32) {
        if self.len() < RINGS as usize {
            self.readers.push(Reader { peer, read: 0, due: 0 });
        }
    }

    /// Lends the next frame of `ring`, if it has landed.
    #[inline]
    pub(super) fn pop<R>(&mut self, ring: usize, read: impl FnOnce(&[u8]) -> R) -> Option<R> {
        let reader = &mut self.readers[ring];
        let start = self.pool.start(ring as u32).wrapping_add((reader.read % SLOTS) as usize * SLOT_BYTES);
        // SAFETY: the slot is aligned and in the pool, and only the adapter writes it.
        let slot = unsafe { slice::from_raw_parts(start.cast::<AtomicU64>(), SLOT_BYTES / 8) };
        let result = read(unseal(slot, reader.read, &mut [0; FRAME_BYTES / 8])?);
        reader.read += 1;
        Some(result)
    }

    /// The report that the writer of `ring` is owed, if any. Call [`reported`](Self::reported) once it has left.
    #[inline]
    pub(super) fn owed(&self, ring: usize) -> Option<(u32, Report)> {
        let Reader { peer, read, due } = self.readers[ring];
        let report = || Report {
            address: self.pool.start(ring as u32).addr() as u64,
            key: self.pool.registration.remote_key().into(),
            read,
        };
        (read >= due).then(|| (peer, report()))
    }

    pub(super) fn reported(&mut self, ring: usize) {
        self.readers[ring].due = self.readers[ring].read + SLOTS / 2;
    }
}
