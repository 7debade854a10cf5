//! The process's RDMA slots: one registered block, from which each communicator gets the slots of its links.

use std::ops::Range;
use std::slice;
use std::sync::atomic::AtomicU64;

use bytemuck::{Pod, Zeroable};
use memmap2::MmapRaw;

use crate::memory::{IoVec, map_for_adapter};
use crate::transport::{Network, RemoteKeys, Rights};

/// A write of this size is still sent inline.
pub(super) const SLOT_BYTES: usize = 256;
pub(super) const SLOTS_PER_LINK: usize = 8;
const LINK_BYTES: usize = SLOTS_PER_LINK * SLOT_BYTES;
const LINKS: usize = (512 << 10) / LINK_BYTES;

/// What a peer must know to write to a member's slots.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub(super) struct SlotAddress {
    start: RemoteKeys,
    /// The sequence number of the first call. Every write to an earlier user of these slots had a lower one.
    pub(super) first_sequence: u64,
}

impl SlotAddress {
    pub(super) fn of_slot(&self, link: usize, slot: usize) -> (&RemoteKeys, usize) {
        (&self.start, link * LINK_BYTES + slot * SLOT_BYTES)
    }
}

/// One communicator's share of the pool.
#[derive(Clone)]
pub(super) struct SlotRange {
    links: Range<usize>,
    pub(super) address: SlotAddress,
}

/// Peers may write to the slots at any time, so the pool must outlive the network.
#[derive(Default)]
pub(super) struct SlotPool {
    /// `None` until the first need.
    slots: Option<MmapRaw>,
    /// `None` also if they could not be registered.
    remote: Option<RemoteKeys>,
    is_reserved: Vec<bool>,
    /// Higher than the sequence number of every write to a range that has been released.
    next_sequence: u64,
}

impl SlotPool {
    pub(super) fn reserve(&mut self, links: usize, network: &mut Network) -> Option<SlotRange> {
        if self.slots.is_none() {
            let memory = self.slots.insert(map_for_adapter(LINKS * LINK_BYTES).ok()?);
            self.is_reserved = vec![false; LINKS];
            // SAFETY: the slots outlive the network, and are read only as atomics, so peers may write them at any time.
            let slots = unsafe { IoVec::new(memory.as_mut_ptr(), memory.len()) };
            self.remote = network.pin(slots, Rights::PutTarget).map(|(_, keys)| keys);
        }
        let remote = self.remote?;
        let start = self.is_reserved.windows(links).position(|run| !run.contains(&true))?;
        self.is_reserved[start..start + links].fill(true);
        let address = SlotAddress { start: remote.offset(start * LINK_BYTES), first_sequence: self.next_sequence };
        Some(SlotRange { links: start..start + links, address })
    }

    /// Takes back a range to which peers have written for no more than `calls` calls.
    pub(super) fn release(&mut self, range: &SlotRange, calls: u64) {
        self.is_reserved[range.links.clone()].fill(false);
        self.next_sequence = self.next_sequence.max(range.address.first_sequence + calls);
    }

    #[inline]
    pub(super) fn slot(&self, range: &SlotRange, link: usize, slot: usize) -> &[AtomicU64] {
        let memory = self.slots.as_ref().expect("a range has been reserved");
        // SAFETY: the mapping is aligned to a page, lives as long as `self`, and is only ever accessed as atomics.
        let words = unsafe { slice::from_raw_parts(memory.as_ptr().cast::<AtomicU64>(), LINKS * LINK_BYTES / 8) };
        &words[((range.links.start + link) * SLOTS_PER_LINK + slot) * SLOT_BYTES / 8..][..SLOT_BYTES / 8]
    }
}
