//! The collectives that return when they have ended.

use super::call::Call;
use crate::op::Operation;
use crate::{Communicator, Element, Result, Root};

/// Collectives. Every rank calls each, with the same root and operation; see also [lengths](Self#lengths).
impl Communicator {
    /// Returns once all ranks have called it.
    ///
    #[doc = example!("world.barrier()?;")]
    #[inline]
    pub fn barrier(&mut self) -> Result<()> {
        Call::barrier(self)?.run()
    }

    /// Copies the root's `data` to all ranks.
    ///
    #[doc = example!(
        "let mut data = [rank; 3];"
        "world.bcast(&mut data, 0)?;"
        "assert_eq!(data, [0; 3]);"
    )]
    #[inline]
    pub fn bcast<T: Element>(&mut self, data: &mut [T], root: impl Into<Root>) -> Result<()> {
        Call::bcast(self, data, root)?.run()
    }

    /// Collects every rank's `send`, all of one length, in the root's `recv`.
    ///
    #[doc = example!(
        "let mut all = vec![0; if rank == 0 { size } else { 0 }];"
        "world.gather(&[rank], &mut all, 0)?;"
        "assert!(rank > 0 || all.into_iter().eq(0..size));"
    )]
    #[inline]
    pub fn gather<T: Element>(&mut self, send: &[T], recv: &mut [T], root: impl Into<Root>) -> Result<()> {
        Call::gather(self, send, recv, root)?.run()
    }

    /// Collects `counts[r]` elements from each rank `r` in the root's `recv`.
    ///
    #[doc = example!(
        "let counts: Vec<_> = (1..=size).collect();"
        "let mut all = vec![0; counts.iter().sum()];"
        "world.gatherv(&vec![rank; rank + 1], &mut all, &counts, 0)?;"
        "assert!(rank > 0 || all.ends_with(&[size - 1]));"
    )]
    #[inline]
    pub fn gatherv<T: Element>(
        &mut self,
        send: &[T],
        recv: &mut [T],
        counts: &[usize],
        root: impl Into<Root>,
    ) -> Result<()> {
        Call::gatherv(self, send, recv, counts, root)?.run()
    }

    /// Deals the root's `send` to the ranks in equal blocks.
    ///
    #[doc = example!(
        "let mut mine = [0];"
        "world.scatter(&Vec::from_iter(0..size), &mut mine, 0)?;"
        "assert_eq!(mine, [rank]);"
    )]
    #[inline]
    pub fn scatter<T: Element>(&mut self, send: &[T], recv: &mut [T], root: impl Into<Root>) -> Result<()> {
        Call::scatter(self, send, recv, root)?.run()
    }

    /// Deals `counts[r]` elements of the root's `send` to each rank `r`.
    ///
    #[doc = example!(
        "let counts: Vec<_> = (1..=size).collect();"
        "let mut mine = vec![0; rank + 1];"
        "world.scatterv(&vec![7; counts.iter().sum()], &counts, &mut mine, 0)?;"
        "assert_eq!(mine[rank], 7);"
    )]
    #[inline]
    pub fn scatterv<T: Element>(
        &mut self,
        send: &[T],
        counts: &[usize],
        recv: &mut [T],
        root: impl Into<Root>,
    ) -> Result<()> {
        Call::scatterv(self, send, counts, recv, root)?.run()
    }

    /// Collects every rank's `send`, all of one length, in every rank's `recv`.
    ///
    #[doc = example!(
        "let mut all = vec![0; size];"
        "world.allgather(&[rank], &mut all)?;"
        "assert!(all.into_iter().eq(0..size));"
    )]
    #[inline]
    pub fn allgather<T: Element>(&mut self, send: &[T], recv: &mut [T]) -> Result<()> {
        Call::allgather(self, send, recv)?.run()
    }

    /// An [`allgather`](Self::allgather) in which each rank's input is its own block of `data`.
    ///
    #[doc = example!(
        "let mut all = vec![rank; size];"
        "world.allgather_in_place(&mut all)?;"
        "assert!(all.into_iter().eq(0..size));"
    )]
    #[inline]
    pub fn allgather_in_place<T: Element>(&mut self, data: &mut [T]) -> Result<()> {
        Call::allgather_in_place(self, data)?.run()
    }

    /// Collects `counts[r]` elements from each rank `r` in every rank's `recv`.
    ///
    #[doc = example!(
        "let counts: Vec<_> = (1..=size).collect();"
        "let mut all = vec![0; counts.iter().sum()];"
        "world.allgatherv(&vec![rank; rank + 1], &mut all, &counts)?;"
        "assert!(all.ends_with(&[size - 1]));"
    )]
    #[inline]
    pub fn allgatherv<T: Element>(&mut self, send: &[T], recv: &mut [T], counts: &[usize]) -> Result<()> {
        Call::allgatherv(self, send, recv, counts)?.run()
    }

    /// An [`allgatherv`](Self::allgatherv) in which each rank's input is its own block of `data`.
    ///
    #[doc = example!(
        "let counts: Vec<_> = (1..=size).collect();"
        "let mut all = vec![rank; counts.iter().sum()];"
        "world.allgatherv_in_place(&mut all, &counts)?;"
        "assert!(all.ends_with(&[size - 1]));"
    )]
    #[inline]
    pub fn allgatherv_in_place<T: Element>(&mut self, data: &mut [T], counts: &[usize]) -> Result<()> {
        Call::allgatherv_in_place(self, data, counts)?.run()
    }

    /// Sends block `r` of `send` to rank `r`, and receives block `r` of `recv` from it. All blocks have one length.
    ///
    #[doc = example!(
        "let mut arrived = vec![0; size];"
        "world.alltoall(&vec![rank; size], &mut arrived)?;"
        "assert!(arrived.into_iter().eq(0..size));"
    )]
    #[inline]
    pub fn alltoall<T: Element>(&mut self, send: &[T], recv: &mut [T]) -> Result<()> {
        Call::alltoall(self, send, recv)?.run()
    }

    /// An [`alltoall`](Self::alltoall) in which each block of `data` is replaced by the one that arrives.
    ///
    #[doc = example!(
        "let mut data = vec![rank; size];"
        "world.alltoall_in_place(&mut data)?;"
        "assert!(data.into_iter().eq(0..size));"
    )]
    #[inline]
    pub fn alltoall_in_place<T: Element>(&mut self, data: &mut [T]) -> Result<()> {
        Call::alltoall_in_place(self, data)?.run()
    }

    /// Sends `send_counts[r]` elements to each rank `r`, and receives `recv_counts[r]` from it.
    ///
    /// On bytes this does the work of `MPI_Alltoallw`, since a slice has only one type.
    ///
    #[doc = example!(
        "let counts: Vec<_> = (1..=size).collect();"
        "let mut arrived = vec![0; size * (rank + 1)];"
        "world.alltoallv(&vec![rank; counts.iter().sum()], &counts, &mut arrived, &vec![rank + 1; size])?;"
        "assert!(arrived.ends_with(&[size - 1]));"
    )]
    #[inline]
    pub fn alltoallv<T: Element>(
        &mut self,
        send: &[T],
        send_counts: &[usize],
        recv: &mut [T],
        recv_counts: &[usize],
    ) -> Result<()> {
        Call::alltoallv(self, send, send_counts, recv, recv_counts)?.run()
    }

    /// Combines all ranks' `send`, element by element, in the root's `recv`.
    ///
    #[doc = example!(
        "let mut sum = [0];"
        "world.reduce(&[1], &mut sum, op::Sum, 0)?;"
        "assert!(rank > 0 || sum == [size]);"
    )]
    #[inline]
    pub fn reduce<T: Element>(
        &mut self,
        send: &[T],
        recv: &mut [T],
        op: impl Operation<T>,
        root: impl Into<Root>,
    ) -> Result<()> {
        Call::reduce(self, send, recv, &op, root)?.run()
    }

    /// A [`reduce`](Self::reduce) whose result replaces the root's `data`. The other ranks' does not change.
    ///
    #[doc = example!(
        "let mut data = [1];"
        "world.reduce_in_place(&mut data, op::Sum, 0)?;"
        "assert_eq!(data, [if rank == 0 { size } else { 1 }]);"
    )]
    #[inline]
    pub fn reduce_in_place<T: Element>(
        &mut self,
        data: &mut [T],
        op: impl Operation<T>,
        root: impl Into<Root>,
    ) -> Result<()> {
        Call::reduce_in_place(self, data, &op, root)?.run()
    }

    /// Combines all ranks' `send`, element by element, in every rank's `recv`.
    ///
    #[doc = example!(
        "let mut greatest = [0];"
        "world.allreduce(&[rank], &mut greatest, op::Max)?;"
        "assert_eq!(greatest, [size - 1]);"
    )]
    #[inline]
    pub fn allreduce<T: Element>(&mut self, send: &[T], recv: &mut [T], op: impl Operation<T>) -> Result<()> {
        Call::allreduce(self, send, recv, &op)?.run()
    }

    /// An [`allreduce`](Self::allreduce) whose result replaces `data`.
    ///
    #[doc = example!(
        "let mut data = [1, 2];"
        "world.allreduce_in_place(&mut data, op::Sum)?;"
        "assert_eq!(data, [size, 2 * size]);"
    )]
    #[inline]
    pub fn allreduce_in_place<T: Element>(&mut self, data: &mut [T], op: impl Operation<T>) -> Result<()> {
        Call::allreduce_in_place(self, data, &op)?.run()
    }

    /// Combines all ranks' `send`, and deals `counts[r]` elements of the result to each rank `r`.
    ///
    #[doc = example!(
        "let counts: Vec<_> = (1..=size).collect();"
        "let mut mine = vec![0; rank + 1];"
        "world.reduce_scatter(&vec![1; counts.iter().sum()], &mut mine, &counts, op::Sum)?;"
        "assert_eq!(mine[rank], size);"
    )]
    #[inline]
    pub fn reduce_scatter<T: Element>(
        &mut self,
        send: &[T],
        recv: &mut [T],
        counts: &[usize],
        op: impl Operation<T>,
    ) -> Result<()> {
        Call::reduce_scatter(self, send, recv, counts, &op)?.run()
    }

    /// Combines all ranks' `send`, and deals the result to the ranks in equal blocks.
    ///
    #[doc = example!(
        "let mut mine = [0; 2];"
        "world.reduce_scatter_block(&vec![1; 2 * size], &mut mine, op::Sum)?;"
        "assert_eq!(mine, [size; 2]);"
    )]
    #[inline]
    pub fn reduce_scatter_block<T: Element>(
        &mut self,
        send: &[T],
        recv: &mut [T],
        op: impl Operation<T>,
    ) -> Result<()> {
        Call::reduce_scatter_block(self, send, recv, &op)?.run()
    }

    /// Combines the `send` of this rank and all lower ones in `recv`.
    ///
    #[doc = example!(
        "let mut end = [0];"
        "world.scan(&[10], &mut end, op::Sum)?;"
        "assert_eq!(end, [10 * (rank + 1)]);"
    )]
    #[inline]
    pub fn scan<T: Element>(&mut self, send: &[T], recv: &mut [T], op: impl Operation<T>) -> Result<()> {
        Call::scan(self, send, recv, &op)?.run()
    }

    /// A [`scan`](Self::scan) whose result replaces `data`.
    ///
    #[doc = example!(
        "let mut data = [1];"
        "world.scan_in_place(&mut data, op::Sum)?;"
        "assert_eq!(data, [rank + 1]);"
    )]
    #[inline]
    pub fn scan_in_place<T: Element>(&mut self, data: &mut [T], op: impl Operation<T>) -> Result<()> {
        Call::scan_in_place(self, data, &op)?.run()
    }

    /// Combines the `send` of all lower ranks in `recv`. Rank 0's `recv` does not change.
    ///
    #[doc = example!(
        "let mut offset = [0];"
        "world.exscan(&[10], &mut offset, op::Sum)?;"
        "assert_eq!(offset, [10 * rank]);"
    )]
    #[inline]
    pub fn exscan<T: Element>(&mut self, send: &[T], recv: &mut [T], op: impl Operation<T>) -> Result<()> {
        Call::exscan(self, send, recv, &op)?.run()
    }

    /// An [`exscan`](Self::exscan) whose result replaces `data`, except on rank 0.
    ///
    #[doc = example!(
        "let mut data = [1];"
        "world.exscan_in_place(&mut data, op::Sum)?;"
        "assert_eq!(data, [rank.max(1)]);"
    )]
    #[inline]
    pub fn exscan_in_place<T: Element>(&mut self, data: &mut [T], op: impl Operation<T>) -> Result<()> {
        Call::exscan_in_place(self, data, &op)?.run()
    }
}

/// Collectives among the [neighbours](Self::neighbors) in a topology. `recv` has a block for each source, and one that
/// lies off the edge of a grid leaves its block as it was.
impl Communicator {
    /// Sends `send` to every destination, and receives a block of `recv` from each source.
    ///
    #[doc = example!(
        "let mut ring = world.cart_create(&[size], &[true])?.unwrap();"
        "let mut around = [0; 2];"
        "ring.neighbor_allgather(&[rank], &mut around)?;"
        "assert_eq!(around, [(rank + size - 1) % size, (rank + 1) % size]);"
    )]
    #[inline]
    pub fn neighbor_allgather<T: Element>(&mut self, send: &[T], recv: &mut [T]) -> Result<()> {
        Call::neighbor_allgather(self, send, recv)?.run()
    }

    /// A [`neighbor_allgather`](Self::neighbor_allgather) with a count for each source.
    ///
    #[doc = example!(
        "let mut ring = world.cart_create(&[size], &[true])?.unwrap();"
        "let counts = [(rank + size - 1) % size, (rank + 1) % size];"
        "let mut around = vec![0; counts[0] + counts[1]];"
        "ring.neighbor_allgatherv(&vec![7; rank], &mut around, &counts)?;"
        "assert!(around.iter().all(|&value| value == 7));"
    )]
    #[inline]
    pub fn neighbor_allgatherv<T: Element>(&mut self, send: &[T], recv: &mut [T], counts: &[usize]) -> Result<()> {
        Call::neighbor_allgatherv(self, send, recv, counts)?.run()
    }

    /// Sends a block of `send` to each destination, and receives a block of `recv` from each source: a halo exchange.
    ///
    #[doc = example!(
        "let mut line = world.cart_create(&[size], &[false])?.unwrap();"
        "let (first, last, mut halo) = (1.0, 2.0, [0.0; 2]);"
        "line.neighbor_alltoall(&[first, last], &mut halo)?;"
        "assert_eq!(halo, [if rank > 0 { last } else { 0.0 }, if rank < size - 1 { first } else { 0.0 }]);"
    )]
    #[inline]
    pub fn neighbor_alltoall<T: Element>(&mut self, send: &[T], recv: &mut [T]) -> Result<()> {
        Call::neighbor_alltoall(self, send, recv)?.run()
    }

    /// A [`neighbor_alltoall`](Self::neighbor_alltoall) with a count for each destination and each source.
    ///
    /// On bytes this does the work of `MPI_Neighbor_alltoallw`.
    ///
    #[doc = example!(
        "let mut ring = world.cart_create(&[size], &[true])?.unwrap();"
        "let mut halo = [0; 3];"
        "ring.neighbor_alltoallv(&[1, 2, 2], &[1, 2], &mut halo, &[2, 1])?;"
        "assert_eq!(halo, [2, 2, 1]);"
    )]
    #[inline]
    pub fn neighbor_alltoallv<T: Element>(
        &mut self,
        send: &[T],
        send_counts: &[usize],
        recv: &mut [T],
        recv_counts: &[usize],
    ) -> Result<()> {
        Call::neighbor_alltoallv(self, send, send_counts, recv, recv_counts)?.run()
    }
}
