//! One leader's links, and the call that is under way on them.
//!
//! Members count calls alike, and call `n` uses slot `n % DEPTH` of each link. Nothing is acknowledged: whoever ends an
//! exchange knows that all have read what earlier calls wrote. A bcast goes down a tree, unless it would use the last slot
//! known to be free; then it goes as an exchange. Each write is read in its own call, so none outlives the communicator.

use crate::peer::PeerId;
use bytemuck::{Pod, Zeroable};

use super::pattern::{Corner, Step};
use super::pool::{Address, Plot, Pool, SLOT_BYTES, SLOTS_PER_LINK};
use super::{Call, corner};
use crate::collective::Layers;
use crate::collective::RankMap;
use crate::context::Signature;
use crate::error::Error;
use crate::transport::checksum::{CHECKSUM_BYTES, read_checked, write_checksum};
use crate::transport::shm::Standing;
use crate::transport::{Posted, Transport};

const DEPTH: u64 = SLOTS_PER_LINK as u64;
/// In place of a tree's root.
const EXCHANGE: u32 = u32::MAX;

pub(super) const DATA_BYTES: usize = SLOT_BYTES - CHECKSUM_BYTES - size_of::<Header>();

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Header {
    signature: Signature,
    has_error: u64,
}

type Room = [u64; SLOT_BYTES / 8];

#[derive(Clone, Copy)]
struct Neighbor {
    member: u32,
    process: PeerId,
    address: Address,
}

pub(in crate::collective::overrides) struct Cube {
    corner: Corner,
    plot: Plot,
    /// By link.
    neighbors: Vec<Option<Neighbor>>,
    /// How many calls have ended here.
    calls: u64,
    /// How many have ended on all members, as far as is known.
    settled: u64,
    pattern: u32,
    /// What is left of the call under way, last step first.
    steps: Vec<Step>,
    value: [u8; DATA_BYTES],
    /// How much of `value` is known.
    len: usize,
}

impl Cube {
    /// The caller's part among the leaders of `ranks`, whose slots `address_of` gives by rank.
    pub(in crate::collective::overrides) fn new(
        ranks: &RankMap,
        plot: Plot,
        address_of: impl Fn(u32) -> Address,
    ) -> Self {
        let corner = corner(ranks);
        let neighbor = |member: u32| {
            let rank = ranks.nodes.leaders()[member as usize];
            Neighbor { member, process: ranks.processes[rank as usize], address: address_of(rank) }
        };
        let neighbors = (0..corner.links()).map(|link| corner.neighbor(link).map(neighbor)).collect();
        let (steps, value) = (Vec::new(), [0; DATA_BYTES]);
        Self { corner, plot, neighbors, calls: 0, settled: 0, pattern: EXCHANGE, steps, value, len: 0 }
    }

    pub(in crate::collective::overrides) fn release(&self, pool: &mut Pool) {
        pool.give(&self.plot, self.calls + DEPTH);
    }

    /// The process that the next step depends on.
    pub(in crate::collective::overrides) fn awaited(&self) -> Option<PeerId> {
        let (Step::Write(link) | Step::Take(link) | Step::Merge(link)) = *self.steps.last()?;
        Some(self.neighbors[link]?.process)
    }

    /// Takes `call` as far as it goes. Returns whether it is over.
    pub(in crate::collective::overrides) fn advance(
        &mut self,
        call: &Call,
        standing: &mut Standing,
        pool: &Pool,
        layers: &mut Layers,
    ) -> bool {
        self.proceed(call, standing, pool, layers).unwrap_or_else(|error| {
            standing.fail(error);
            false
        })
    }

    fn begin(&mut self, call: &Call) {
        self.pattern = call.root.filter(|_| self.calls + 1 < self.settled + DEPTH).unwrap_or(EXCHANGE);
        match self.pattern {
            EXCHANGE => self.corner.exchange(&mut self.steps),
            root => self.corner.tree(root, &mut self.steps),
        }
        self.steps.reverse();
        self.len = if call.root.is_none_or(|root| root == self.corner.me) { call.input.len() } else { 0 };
        call.input.read(0, &mut self.value[..self.len]);
    }

    /// An error is grave. One that leaves the members in step only spoils the call.
    fn proceed(
        &mut self,
        call: &Call,
        standing: &mut Standing,
        pool: &Pool,
        layers: &mut Layers,
    ) -> Result<bool, Box<Error>> {
        if self.steps.is_empty() {
            self.begin(call);
        }
        let (slot, mut room) = ((self.calls % DEPTH) as usize, Room::default());
        while let Some(&step) = self.steps.last() {
            let (Step::Write(link) | Step::Take(link) | Step::Merge(link)) = step;
            let neighbor = self.neighbors[link].expect("a pattern uses only the links that there are");
            if step == Step::Write(link) {
                if !self.write(neighbor, (link, slot), standing, layers)? {
                    return Ok(false);
                }
            } else {
                let Some((header, data)) = self.read(pool, (link, slot), &mut room) else { return Ok(false) };
                if !standing.hear(header.signature, header.has_error != 0, neighbor.process) {
                    return Ok(false);
                }
                if standing.error.is_none() {
                    self.absorb(data, step, neighbor, call);
                }
            }
            self.steps.pop();
        }
        if standing.error.is_none() && call.root != Some(self.corner.me) {
            call.output.write(0, &self.value[..self.len]);
        }
        if self.pattern == EXCHANGE {
            self.settled = self.calls;
        }
        self.calls += 1;
        Ok(true)
    }

    fn absorb(&mut self, data: &[u8], step: Step, from: Neighbor, call: &Call) {
        let value = &mut self.value[..data.len()];
        match (step, call.kernel) {
            (Step::Merge(_), Some(kernel)) => {
                let (own, theirs) = (value.as_mut_ptr(), data.as_ptr());
                // Both ends put the lower member's operand first, and so get the same bits.
                let (left, right) =
                    if from.member < self.corner.me { (theirs, own.cast_const()) } else { (own.cast_const(), theirs) };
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
        standing: &Standing,
        layers: &mut Layers,
    ) -> Result<bool, Box<Error>> {
        let header = Header { signature: standing.signature, has_error: standing.error.is_some().into() };
        let fill = |message: &mut [u8]| {
            let (head, data) = message[CHECKSUM_BYTES..].split_at_mut(size_of::<Header>());
            head.copy_from_slice(bytemuck::bytes_of(&header));
            data.copy_from_slice(&self.value[..self.len]);
            write_checksum(message, to.address.first + self.calls);
        };
        let network = layers.messaging.transport.network.as_mut().expect("slots exist only where there is a network");
        network
            .put(to.process, to.address.window(link, slot), CHECKSUM_BYTES + size_of::<Header>() + self.len, fill)
            .map(|posted| posted == Posted::Completed)
            .map_err(|cause| Box::new(Error::Peer { peer: to.process, cause }))
    }

    fn read<'a>(&self, pool: &Pool, (link, slot): (usize, usize), room: &'a mut Room) -> Option<(Header, &'a [u8])> {
        let payload = read_checked(pool.slot(&self.plot, link, slot), self.plot.address.first + self.calls, room)?;
        let (header, data) = payload.split_at_checked(size_of::<Header>())?;
        Some((bytemuck::pod_read_unaligned(header), data))
    }
}
