//! One operation at one size: its buffers, its call and the check of its result.

use std::fmt::Display;
use std::ops::Range;

use rankwise::op::{self, Sum};
use rankwise::{Class, Communicator, Element, Error, Result};

use super::options::Operation::{self, *};

/// How many messages `bandwidth` has in flight.
const WINDOW: usize = 16;

/// An element that holds sums of inputs exactly.
pub(crate) trait Sample: Element + PartialEq + Display {
    fn of(value: u32) -> Self;
}

impl Sample for u8 {
    fn of(value: u32) -> Self {
        value as u8
    }
}

impl Sample for f64 {
    fn of(value: u32) -> Self {
        value.into()
    }
}

/// An element of a rank's input in some round. It is 1 to 255, so that an output of 0 has not been written.
fn input(round: u32, rank: usize, index: usize) -> u32 {
    let mixed = (index as u32).wrapping_mul(0x9e37_79b1)
        ^ (rank as u32).wrapping_mul(0x85eb_ca6b).wrapping_add(round.wrapping_mul(0xc2b2_ae35));
    (mixed >> 24).max(1)
}

pub(crate) struct Workload<T> {
    operation: Operation,
    rank: usize,
    ranks: usize,
    /// The elements in a block.
    count: usize,
    counts: Vec<usize>,
    /// One buffer, or one for each message in flight.
    send: Vec<Vec<T>>,
    recv: Vec<Vec<T>>,
    round: u32,
    /// The root of the last call.
    root: usize,
}

impl<T: Sample> Workload<T>
where
    Sum: op::Operation<T>,
{
    pub(crate) fn new(operation: Operation, bytes: usize, rank: usize, ranks: usize) -> Result<Self> {
        let count = bytes.div_ceil(size_of::<T>());
        let (sends, receives) = match operation {
            Gather | Gatherv | Allgather | Allgatherv => (1, ranks),
            Scatter | Scatterv | ReduceScatter | ReduceScatterBlock => (ranks, 1),
            Alltoall | Alltoallv => (ranks, ranks),
            Latency | Bandwidth if rank != 0 && rank != ranks - 1 => (0, 0),
            _ => (1, 1),
        };
        let buffer = |blocks: usize| {
            let (mut buffer, len) = (Vec::new(), count.saturating_mul(blocks));
            let failed = |_| Error::new(Class::NoMem, "the buffers do not fit in memory; give smaller --sizes");
            buffer.try_reserve_exact(len).map_err(failed)?;
            buffer.resize(len, T::of(0));
            Ok(buffer)
        };
        let window = if operation == Bandwidth { WINDOW } else { 1 };
        let buffers = |blocks| (0..window).map(|_| buffer(blocks)).collect::<Result<_>>();
        let (send, recv) = (buffers(sends)?, buffers(receives)?);
        Ok(Self { operation, rank, ranks, count, counts: vec![count; ranks], send, recv, round: 0, root: 0 })
    }

    /// How many calls it takes for every rank to have been the root.
    pub(crate) fn calls_per_cycle(&self) -> usize {
        if self.operation.is_rooted() { self.ranks } else { 1 }
    }

    /// The size of a block.
    pub(super) fn bytes(&self) -> usize {
        self.count * size_of::<T>()
    }

    /// How many operations one [`call`](Self::call) counts as.
    pub(super) fn operations_per_call(&self) -> usize {
        if self.operation == Latency { 2 } else { self.send.len() }
    }

    /// Writes fresh input. All ranks do so equally often.
    pub(super) fn rewrite(&mut self) {
        self.round = self.round.wrapping_add(1);
        for (place, buffer) in self.send.iter_mut().enumerate() {
            for (index, element) in buffer.iter_mut().enumerate() {
                *element = T::of(input(self.round, self.rank, place * self.count + index));
            }
        }
    }

    /// Stores to every cache line of the input, which takes it from the other cores' caches as fresh input would.
    pub(super) fn touch(&mut self) {
        for element in self.send.iter_mut().flat_map(|buffer| buffer.iter_mut().step_by(64 / size_of::<T>())) {
            *element = std::hint::black_box(*element);
        }
    }

    pub(super) fn clear_output(&mut self) {
        self.recv.iter_mut().for_each(|buffer| buffer.fill(T::of(0)));
    }

    /// Runs the operation once, from the next root.
    pub(crate) fn call(&mut self, comm: &mut Communicator) -> Result<()> {
        self.root = if self.root + 1 == self.ranks { 0 } else { self.root + 1 };
        let (root, last, counts) = (self.root, self.ranks - 1, &self.counts);
        let (send, recv) = (&mut self.send[0][..], &mut self.recv[0][..]);
        match self.operation {
            Latency if self.rank == 0 => comm.send(send, last, 0).and_then(|()| comm.recv(recv, last, 0).map(drop)),
            Latency if self.rank == last => comm.recv(recv, 0, 0).and_then(|_| comm.send(send, 0, 0)),
            Bandwidth if self.rank == 0 => {
                let sends: Result<Vec<_>> = self.send.drain(..).map(|data| comm.isend(data, last, 0)).collect();
                sends?.into_iter().try_for_each(|send| send.wait().map(|data| self.send.push(data)))?;
                comm.recv::<u8>(&mut [], last, 0).map(drop)
            }
            Bandwidth if self.rank == last => {
                let receives: Result<Vec<_>> = self.recv.drain(..).map(|room| comm.irecv(room, 0, 0)).collect();
                receives?.into_iter().try_for_each(|receive| receive.wait().map(|(data, _)| self.recv.push(data)))?;
                comm.send::<u8>(&[], 0, 0)
            }
            Latency | Bandwidth => Ok(()),
            Barrier => comm.barrier(),
            Bcast => comm.bcast(if self.rank == root { send } else { recv }, root),
            Gather => comm.gather(send, recv, root),
            Gatherv => comm.gatherv(send, recv, counts, root),
            Scatter => comm.scatter(send, recv, root),
            Scatterv => comm.scatterv(send, counts, recv, root),
            Allgather => comm.allgather(send, recv),
            Allgatherv => comm.allgatherv(send, recv, counts),
            Alltoall => comm.alltoall(send, recv),
            Alltoallv => comm.alltoallv(send, counts, recv, counts),
            Reduce => comm.reduce(send, recv, Sum, root),
            Allreduce => comm.allreduce(send, recv, Sum),
            ReduceScatter => comm.reduce_scatter(send, recv, counts, Sum),
            ReduceScatterBlock => comm.reduce_scatter_block(send, recv, Sum),
            Scan => comm.scan(send, recv, Sum),
            Exscan => comm.exscan(send, recv, Sum),
        }
    }

    /// The ranks whose inputs add up to a block of the last call's output, and which block of theirs that is.
    fn origin(&self, block: usize) -> Option<(Range<usize>, usize)> {
        let (rank, root, all, only) = (self.rank, self.root, 0..self.ranks, |rank| rank..rank + 1);
        match self.operation {
            Latency => Some((only(self.ranks - 1 - rank), 0)),
            Bandwidth => (rank > 0).then_some((only(0), block)),
            Barrier => None,
            Bcast => (rank != root).then_some((only(root), 0)),
            Gather | Gatherv => (rank == root).then_some((only(block), 0)),
            Scatter | Scatterv => Some((only(root), rank)),
            Allgather | Allgatherv => Some((only(block), 0)),
            Alltoall | Alltoallv => Some((only(block), rank)),
            Reduce => (rank == root).then_some((all, 0)),
            Allreduce => Some((all, 0)),
            ReduceScatter | ReduceScatterBlock => Some((all, rank)),
            Scan => Some((0..rank + 1, 0)),
            Exscan => Some((0..rank, 0)),
        }
    }

    /// Compares this rank's output of the last call with what the inputs should give.
    pub(super) fn check(&self) -> Result<()> {
        for (block, output) in self.recv.iter().flat_map(|buffer| buffer.chunks(self.count.max(1))).enumerate() {
            let Some((ranks, theirs)) = self.origin(block) else { continue };
            for (index, &found) in output.iter().enumerate() {
                let inputs = ranks.clone().map(|rank| input(self.round, rank, theirs * self.count + index));
                let expected = T::of(inputs.sum());
                if found != expected {
                    let message = format!("wrong result: element {index} of block {block} is {found}, not {expected}");
                    return Err(Error::new(Class::Other, message));
                }
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use clap::ValueEnum;

    use super::*;

    #[test]
    fn an_output_that_was_never_written_is_wrong() {
        for &operation in Operation::value_variants().iter().filter(|&&operation| operation != Barrier) {
            let wrong = |rank| Workload::<f64>::new(operation, 8, rank, 2).unwrap().check().is_err();
            assert!(wrong(0) || wrong(1), "{operation:?}");
        }
    }

    #[test]
    fn a_stale_output_and_one_wrong_element_are_found() {
        let mut work = Workload::<u8>::new(Allgather, 100, 0, 1).unwrap();
        work.rewrite();
        work.recv = work.send.clone();
        work.check().unwrap();
        work.recv[0][99] ^= 1;
        assert!(work.check().unwrap_err().to_string().contains("element 99 of block 0"));
        work.recv = work.send.clone();
        work.rewrite();
        assert!(work.check().is_err());
    }
}
