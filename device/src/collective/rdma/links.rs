//! One leader's links to its recursive-doubling peers, and the call that is under way on them.
//!
//! All leaders count calls in the same way, and call `n` uses slot `n % DEPTH` of each link. Writes are not
//! acknowledged. Instead, a leader that finishes a recursive doubling knows that all leaders have read the writes of
//! earlier calls. A bcast goes down a binomial tree, unless it would use the last slot known to be free; then it uses
//! recursive doubling. Each write is read in its own call, so none outlives the communicator.

use bytemuck::{Pod, Zeroable};
use rankwise_algorithms::{Hypercube, LinkStep};

use super::pool::{SLOT_BYTES, SLOTS_PER_LINK, SlotAddress, SlotPool, SlotRange};
use super::{RdmaTask, hypercube};
use crate::collective::component::CallState;
use crate::collective::{Layers, RankMap};
use crate::context::Signature;
use crate::error::Error;
use crate::peer::PeerId;
use crate::transport::checksum::{CHECKSUM_BYTES, read_checked, write_checksum};

const DEPTH: u64 = SLOTS_PER_LINK as u64;

pub(super) const DATA_BYTES: usize = SLOT_BYTES - CHECKSUM_BYTES - size_of::<Header>();

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Header {
    signature: Signature,
    has_error: u64,
}

type SlotCopy = [u64; SLOT_BYTES / 8];

#[derive(Clone, Copy)]
struct Neighbor {
    member: u32,
    process: PeerId,
    address: SlotAddress,
}

pub(super) struct Links {
    hypercube: Hypercube,
    slots: SlotRange,
    /// By link.
    neighbors: Vec<Option<Neighbor>>,
    /// How many calls have ended here.
    calls: u64,
    /// How many calls are known to have ended on all leaders.
    ended_everywhere: u64,
    /// The root of the tree that the call under way uses, or `None` for recursive doubling.
    tree_root: Option<u32>,
    /// What is left of the call under way, last step first.
    steps: Vec<LinkStep>,
    value: [u8; DATA_BYTES],
    /// How many bytes of `value` are valid.
    len: usize,
}

impl Links {
    /// The caller's part among the leaders of `ranks`, whose slots `address_of` gives by rank.
    pub(super) fn new(ranks: &RankMap, slots: SlotRange, address_of: impl Fn(u32) -> SlotAddress) -> Self {
        let hypercube = hypercube(ranks);
        let neighbor = |member: u32| {
            let rank = ranks.nodes.leaders()[member as usize];
            Neighbor { member, process: ranks.processes[rank as usize], address: address_of(rank) }
        };
        let neighbors = (0..hypercube.links()).map(|link| hypercube.neighbor(link).map(neighbor)).collect();
        let (steps, value) = (Vec::new(), [0; DATA_BYTES]);
        Self { hypercube, slots, neighbors, calls: 0, ended_everywhere: 0, tree_root: None, steps, value, len: 0 }
    }

    pub(super) fn release(&self, pool: &mut SlotPool) {
        pool.release(&self.slots, self.calls + DEPTH);
    }

    /// The process that the next step depends on.
    pub(super) fn awaited(&self) -> Option<PeerId> {
        let (LinkStep::Send(link) | LinkStep::Receive(link) | LinkStep::Reduce(link)) = *self.steps.last()?;
        Some(self.neighbors[link]?.process)
    }

    fn begin(&mut self, task: &RdmaTask) {
        self.tree_root = task.root.filter(|_| self.calls + 1 < self.ended_everywhere + DEPTH);
        match self.tree_root {
            None => self.hypercube.recursive_doubling(&mut self.steps),
            Some(root) => self.hypercube.binomial_tree(root, &mut self.steps),
        }
        self.steps.reverse();
        self.len = if task.root.is_none_or(|root| root == self.hypercube.me()) { task.input.len() } else { 0 };
        task.input.read(0, &mut self.value[..self.len]);
    }

    /// Takes `task` as far as it can go. Returns whether it is over.
    ///
    /// A returned error fails the communicator. An error that leaves the leaders in step goes into `state`, and fails
    /// only the call.
    pub(super) fn advance(
        &mut self,
        task: &RdmaTask,
        state: &mut CallState,
        pool: &SlotPool,
        layers: &mut Layers,
    ) -> Result<bool, Box<Error>> {
        if self.steps.is_empty() {
            self.begin(task);
        }
        let (slot, mut copy) = ((self.calls % DEPTH) as usize, SlotCopy::default());
        while let Some(&step) = self.steps.last() {
            let (LinkStep::Send(link) | LinkStep::Receive(link) | LinkStep::Reduce(link)) = step;
            let neighbor = self.neighbors[link].expect("steps use only links that have a neighbour");
            if step == LinkStep::Send(link) {
                if !self.write(neighbor, (link, slot), state, layers)? {
                    return Ok(false);
                }
            } else {
                let Some((header, data)) = self.read(pool, (link, slot), &mut copy) else { return Ok(false) };
                if !state.accept(header.signature, header.has_error != 0, neighbor.process) {
                    return Ok(false);
                }
                if state.error.is_none() {
                    self.apply_received(data, step, neighbor, task);
                }
            }
            self.steps.pop();
        }
        if state.error.is_none() && task.root != Some(self.hypercube.me()) {
            task.output.write(0, &self.value[..self.len]);
        }
        if self.tree_root.is_none() {
            self.ended_everywhere = self.calls;
        }
        self.calls += 1;
        Ok(true)
    }

    fn apply_received(&mut self, data: &[u8], step: LinkStep, from: Neighbor, task: &RdmaTask) {
        let value = &mut self.value[..data.len()];
        match (step, task.kernel) {
            (LinkStep::Reduce(_), Some(kernel)) => {
                let (own, theirs) = (value.as_mut_ptr(), data.as_ptr());
                // Both ends put the lower member's operand first, and so get the same bits.
                let (left, right) = if from.member < self.hypercube.me() {
                    (theirs, own.cast_const())
                } else {
                    (own.cast_const(), theirs)
                };
                // SAFETY: both hold `data.len()` bytes of whole elements, and the result replaces exactly one of them.
                unsafe { kernel.apply(own, left, right, data.len()) }
            }
            _ => value.copy_from_slice(data),
        }
        self.len = self.len.max(data.len());
    }

    /// Returns `false` if there is no room now.
    fn write(
        &self,
        to: Neighbor,
        (link, slot): (usize, usize),
        state: &CallState,
        layers: &mut Layers,
    ) -> Result<bool, Box<Error>> {
        let header = Header { signature: state.signature, has_error: state.error.is_some().into() };
        let fill = |message: &mut [u8]| {
            let (head, data) = message[CHECKSUM_BYTES..].split_at_mut(size_of::<Header>());
            head.copy_from_slice(bytemuck::bytes_of(&header));
            data.copy_from_slice(&self.value[..self.len]);
            write_checksum(message, to.address.first_sequence + self.calls);
        };
        let network = layers.messaging.transport.network.as_mut().expect("slots exist only where there is a network");
        network
            .put(to.process, to.address.of_slot(link, slot), CHECKSUM_BYTES + size_of::<Header>() + self.len, fill)
            .map_err(|cause| Box::new(Error::Peer { peer: to.process, cause }))
    }

    fn read<'a>(
        &self,
        pool: &SlotPool,
        (link, slot): (usize, usize),
        copy: &'a mut SlotCopy,
    ) -> Option<(Header, &'a [u8])> {
        let payload =
            read_checked(pool.slot(&self.slots, link, slot), self.slots.address.first_sequence + self.calls, copy)?;
        let (header, data) = payload.split_at_checked(size_of::<Header>())?;
        Some((bytemuck::pod_read_unaligned(header), data))
    }
}
