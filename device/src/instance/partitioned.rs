//! Partitioned sends and receives.

use super::{Device, State};
use crate::error::Error;
use crate::memory::Region;
use crate::pt2pt::{Destination, PartitionedId, Pattern, Shape};
use crate::request::Started;

impl Device {
    /// Sets up a partitioned send. It matches a receive as a message to `to` would.
    pub fn open_partitioned_send(&self, to: Destination, shape: Shape, data: Region) -> PartitionedId {
        self.start(|State { partitioned, layers, .. }| partitioned.open_sender(&mut layers.messaging, to, shape, data))
    }

    /// Sets up a partitioned receive. `from` has no wildcard.
    pub fn open_partitioned_receive(&self, from: Pattern, into: Region) -> PartitionedId {
        self.start(|State { partitioned, layers, .. }| partitioned.open_receiver(&mut layers.messaging, from, into))
    }

    /// Starts a run of either, whose previous one has ended.
    pub fn start_partitioned(&self, id: PartitionedId) -> Started {
        self.start(|State { partitioned, layers, .. }| partitioned.start(&mut layers.messaging, id))
    }

    /// Sends the message with this `number` of the current run, from this `rank` of the communicator. Each is sent once.
    pub fn send_partitions(&self, id: PartitionedId, rank: u32, number: u32) {
        self.start(|State { partitioned, layers, .. }| partitioned.send(&mut layers.messaging, id, (rank, number)));
    }

    /// Makes progress once. Returns whether the `len` packed bytes at `start` of a receive have arrived.
    pub fn has_partition_arrived(&self, id: PartitionedId, start: usize, len: usize) -> Result<bool, Error> {
        let arrival =
            |state: &mut State| Some(state.partitioned.has_arrived(id, start, len)).filter(|it| *it != Ok(false));
        self.test_state(arrival).unwrap_or(Ok(false))
    }

    /// Frees a send or a receive that has no run under way.
    pub fn free_partitioned(&self, id: PartitionedId) {
        self.start(|state| state.partitioned.free(id));
    }
}
