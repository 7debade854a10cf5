//! The process's RDMA slots: one registered block, from which each communicator gets the slots of its links.

use std::ops::Range;
use std::sync::atomic::AtomicU64;

use bytemuck::{Pod, Zeroable};

use crate::memory::IoVec;
use crate::peer::PeerId;
use crate::transport::{Network, RemoteAddress, Transport, Usage};

/// A write of this size is still sent inline.
pub(super) const SLOT_BYTES: usize = 256;
pub(super) const SLOTS_PER_LINK: usize = 8;
const LINK_BYTES: usize = SLOTS_PER_LINK * SLOT_BYTES;
const LINKS: usize = (512 << 10) / LINK_BYTES;

#[repr(align(256))]
struct Slot([AtomicU64; SLOT_BYTES / 8]);

/// What a peer must know to write to a member's slots.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub(super) struct SlotAddress {
    start: u64,
    rkey: u64,
    /// The sequence number of the first call. Every write to an earlier user of these slots had a lower one.
    pub(super) first_sequence: u64,
}

impl SlotAddress {
    pub(super) fn of_slot(self, link: usize, slot: usize) -> RemoteAddress {
        RemoteAddress { address: self.start + (link * LINK_BYTES + slot * SLOT_BYTES) as u64, rkey: self.rkey }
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
    /// Empty until the first need.
    slots: Box<[Slot]>,
    /// `None` also if they could not be registered.
    remote: Option<RemoteAddress>,
    is_reserved: Vec<bool>,
    /// Higher than the sequence number of every write to a range that has been released.
    next_sequence: u64,
}

impl SlotPool {
    pub(super) fn reserve(&mut self, links: usize, network: &mut Network) -> Option<SlotRange> {
        if self.slots.is_empty() {
            self.slots = (0..LINKS * SLOTS_PER_LINK).map(|_| Slot(Default::default())).collect();
            self.is_reserved = vec![false; LINKS];
            // SAFETY: the slots outlive the network, and are atomics, which peers may write at any time.
            let slots = unsafe { IoVec::new(self.slots.as_ptr().cast_mut().cast(), size_of_val(&*self.slots)) };
            self.remote =
                network.register(PeerId::ANY, slots, Usage::PutTarget).map(|registration| registration.remote);
        }
        let RemoteAddress { address, rkey } = self.remote?;
        let start = self.is_reserved.windows(links).position(|run| !run.contains(&true))?;
        self.is_reserved[start..start + links].fill(true);
        let address =
            SlotAddress { start: address + (start * LINK_BYTES) as u64, rkey, first_sequence: self.next_sequence };
        Some(SlotRange { links: start..start + links, address })
    }

    /// Takes back a range to which peers have written for no more than `calls` calls.
    pub(super) fn release(&mut self, range: &SlotRange, calls: u64) {
        self.is_reserved[range.links.clone()].fill(false);
        self.next_sequence = self.next_sequence.max(range.address.first_sequence + calls);
    }

    #[inline]
    pub(super) fn slot(&self, range: &SlotRange, link: usize, slot: usize) -> &[AtomicU64] {
        &self.slots[(range.links.start + link) * SLOTS_PER_LINK + slot].0
    }
}
