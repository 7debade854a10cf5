//! The process's slots: one registered block, which communicators share out link by link.

use crate::peer::PeerId;
use std::ops::Range;
use std::sync::atomic::AtomicU64;

use bytemuck::{Pod, Zeroable};

use crate::memory::IoVec;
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
pub(in crate::collective::overrides) struct Address {
    start: u64,
    key: u64,
    /// The number of the first call. Whatever earlier owners of the slots were sent had a lower one.
    pub(super) first: u64,
}

impl Address {
    pub(super) fn window(self, link: usize, slot: usize) -> RemoteAddress {
        RemoteAddress { address: self.start + (link * LINK_BYTES + slot * SLOT_BYTES) as u64, rkey: self.key }
    }
}

/// One communicator's share of the pool.
#[derive(Clone)]
pub(in crate::collective::overrides) struct Plot {
    links: Range<usize>,
    pub(in crate::collective::overrides) address: Address,
}

/// It must outlive the network.
#[derive(Default)]
pub(in crate::collective::overrides) struct Pool {
    /// Empty until the first need.
    slots: Box<[Slot]>,
    /// `None` also if they could not be registered.
    window: Option<RemoteAddress>,
    taken: Vec<bool>,
    /// Above the number of every write to a plot that has been given back.
    fresh: u64,
}

impl Pool {
    pub(super) fn take(&mut self, links: usize, network: &mut Network) -> Option<Plot> {
        if self.slots.is_empty() {
            self.slots = (0..LINKS * SLOTS_PER_LINK).map(|_| Slot(Default::default())).collect();
            self.taken = vec![false; LINKS];
            // SAFETY: the slots outlive the network, and are atomics, which peers may write at any time.
            let slots = unsafe { IoVec::new(self.slots.as_ptr().cast_mut().cast(), size_of_val(&*self.slots)) };
            self.window =
                network.register(PeerId::ANY, slots, Usage::PutTarget).map(|registration| registration.remote);
        }
        let RemoteAddress { address, rkey: key } = self.window?;
        let start = self.taken.windows(links).position(|run| !run.contains(&true))?;
        self.taken[start..start + links].fill(true);
        let address = Address { start: address + (start * LINK_BYTES) as u64, key, first: self.fresh };
        Some(Plot { links: start..start + links, address })
    }

    /// Takes back a plot, to which peers have written for no more than `calls` calls.
    pub(in crate::collective::overrides) fn give(&mut self, plot: &Plot, calls: u64) {
        self.taken[plot.links.clone()].fill(false);
        self.fresh = self.fresh.max(plot.address.first + calls);
    }

    #[inline]
    pub(super) fn slot(&self, plot: &Plot, link: usize, slot: usize) -> &[AtomicU64] {
        &self.slots[(plot.links.start + link) * SLOTS_PER_LINK + slot].0
    }
}
