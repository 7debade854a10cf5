//! What each collective asks of its slices, in all its forms alike.

use rankwise_core::Collective::*;

use super::call::Call;
use super::call::Parts::{Counts, Each, Equal, One};
use crate::op::Operation;
use crate::{Communicator, Element, Result, Root};

impl<'a> Call<'a, u8> {
    #[inline(always)]
    pub(super) fn barrier(comm: &'a Communicator) -> Result<Self> {
        Self::new(comm, Barrier)
    }
}

/// The reductions whose output is as long as their input on every rank.
macro_rules! elementwise {
    ($($collective:ident: $apart:ident, $in_place:ident;)+) => {$(
        #[inline(always)]
        pub(super) fn $apart(
            comm: &'a Communicator,
            send: &'a [T],
            recv: &'a mut [T],
            op: &'a impl Operation<T>,
        ) -> Result<Self> {
            Self::new(comm, $collective)?.with_op(op).send(send, One(send.len()))?.recv(recv, One(send.len()))
        }

        #[inline(always)]
        pub(super) fn $in_place(comm: &'a Communicator, data: &'a mut [T], op: &'a impl Operation<T>) -> Result<Self> {
            let parts = One(data.len());
            Self::new(comm, $collective)?.with_op(op).in_place(data, parts)
        }
    )+};
}

impl<'a, T: Element> Call<'a, T> {
    #[inline(always)]
    pub(super) fn bcast(comm: &'a Communicator, data: &'a mut [T], root: impl Into<Root>) -> Result<Self> {
        let len = data.len();
        Self::rooted(comm, Bcast, root)?.recv(data, One(len))
    }

    #[inline(always)]
    pub(super) fn gather(
        comm: &'a Communicator,
        send: &'a [T],
        recv: &'a mut [T],
        root: impl Into<Root>,
    ) -> Result<Self> {
        let call = Self::rooted(comm, Gather, root)?;
        let parts = call.blocks_like_own(send.len());
        call.send(send, One(send.len()))?.recv(recv, parts)
    }

    #[inline(always)]
    pub(super) fn gatherv(
        comm: &'a Communicator,
        send: &'a [T],
        recv: &'a mut [T],
        counts: &'a [usize],
        root: impl Into<Root>,
    ) -> Result<Self> {
        Self::rooted(comm, Gatherv, root)?.send(send, One(send.len()))?.recv(recv, Counts(counts))?.check_own_block()
    }

    #[inline(always)]
    pub(super) fn scatter(
        comm: &'a Communicator,
        send: &'a [T],
        recv: &'a mut [T],
        root: impl Into<Root>,
    ) -> Result<Self> {
        let (call, len) = (Self::rooted(comm, Scatter, root)?, recv.len());
        let parts = call.blocks_like_own(len);
        call.recv(recv, One(len))?.send(send, parts)
    }

    #[inline(always)]
    pub(super) fn scatterv(
        comm: &'a Communicator,
        send: &'a [T],
        counts: &'a [usize],
        recv: &'a mut [T],
        root: impl Into<Root>,
    ) -> Result<Self> {
        let len = recv.len();
        Self::rooted(comm, Scatterv, root)?.recv(recv, One(len))?.send(send, Counts(counts))?.check_own_block()
    }

    #[inline(always)]
    pub(super) fn allgather(comm: &'a Communicator, send: &'a [T], recv: &'a mut [T]) -> Result<Self> {
        let call = Self::new(comm, Allgather)?;
        let parts = call.blocks_like_own(send.len());
        call.send(send, One(send.len()))?.recv(recv, parts)
    }

    #[inline(always)]
    pub(super) fn allgather_in_place(comm: &'a Communicator, data: &'a mut [T]) -> Result<Self> {
        Self::new(comm, Allgather)?.in_place(data, Equal)
    }

    #[inline(always)]
    pub(super) fn allgatherv(
        comm: &'a Communicator,
        send: &'a [T],
        recv: &'a mut [T],
        counts: &'a [usize],
    ) -> Result<Self> {
        Self::new(comm, Allgatherv)?.send(send, One(send.len()))?.recv(recv, Counts(counts))?.check_own_block()
    }

    #[inline(always)]
    pub(super) fn allgatherv_in_place(comm: &'a Communicator, data: &'a mut [T], counts: &'a [usize]) -> Result<Self> {
        Self::new(comm, Allgatherv)?.in_place(data, Counts(counts))
    }

    #[inline(always)]
    pub(super) fn alltoall(comm: &'a Communicator, send: &'a [T], recv: &'a mut [T]) -> Result<Self> {
        let call = Self::new(comm, Alltoall)?;
        let parts = call.blocks_like_own(send.len() / comm.size());
        call.send(send, Equal)?.recv(recv, parts)
    }

    #[inline(always)]
    pub(super) fn alltoall_in_place(comm: &'a Communicator, data: &'a mut [T]) -> Result<Self> {
        Self::new(comm, Alltoall)?.in_place(data, Equal)
    }

    #[inline(always)]
    pub(super) fn alltoallv(
        comm: &'a Communicator,
        send: &'a [T],
        send_counts: &'a [usize],
        recv: &'a mut [T],
        recv_counts: &'a [usize],
    ) -> Result<Self> {
        Self::new(comm, Alltoallv)?.send(send, Counts(send_counts))?.recv(recv, Counts(recv_counts))?.check_own_block()
    }

    #[inline(always)]
    pub(super) fn reduce(
        comm: &'a Communicator,
        send: &'a [T],
        recv: &'a mut [T],
        op: &'a impl Operation<T>,
        root: impl Into<Root>,
    ) -> Result<Self> {
        let call = Self::rooted(comm, Reduce, root)?.with_op(op);
        let parts = One(if call.sides.send { send.len() } else { recv.len() });
        call.send(send, parts)?.recv(recv, parts)
    }

    #[inline(always)]
    pub(super) fn reduce_in_place(
        comm: &'a Communicator,
        data: &'a mut [T],
        op: &'a impl Operation<T>,
        root: impl Into<Root>,
    ) -> Result<Self> {
        let (call, parts) = (Self::rooted(comm, Reduce, root)?.with_op(op), One(data.len()));
        if call.sides.recv { call.in_place(data, parts) } else { call.send(data, parts) }
    }

    #[inline(always)]
    pub(super) fn reduce_scatter(
        comm: &'a Communicator,
        send: &'a [T],
        recv: &'a mut [T],
        counts: &'a [usize],
        op: &'a impl Operation<T>,
    ) -> Result<Self> {
        Self::new(comm, ReduceScatter)?.with_op(op).reduce_scatter_sides(send, recv, counts)
    }

    #[inline(always)]
    pub(super) fn reduce_scatter_block(
        comm: &'a Communicator,
        send: &'a [T],
        recv: &'a mut [T],
        op: &'a impl Operation<T>,
    ) -> Result<Self> {
        let len = recv.len();
        Self::new(comm, ReduceScatterBlock)?.with_op(op).send(send, Each(len))?.recv(recv, One(len))
    }

    elementwise! {
        Allreduce: allreduce, allreduce_in_place;
        Scan: scan, scan_in_place;
        Exscan: exscan, exscan_in_place;
    }

    #[inline(always)]
    pub(super) fn neighbor_allgather(comm: &'a Communicator, send: &'a [T], recv: &'a mut [T]) -> Result<Self> {
        Self::new(comm, NeighborAllgather)?.send(send, One(send.len()))?.recv(recv, Equal)
    }

    #[inline(always)]
    pub(super) fn neighbor_allgatherv(
        comm: &'a Communicator,
        send: &'a [T],
        recv: &'a mut [T],
        counts: &'a [usize],
    ) -> Result<Self> {
        Self::new(comm, NeighborAllgatherv)?.send(send, One(send.len()))?.recv(recv, Counts(counts))
    }

    #[inline(always)]
    pub(super) fn neighbor_alltoall(comm: &'a Communicator, send: &'a [T], recv: &'a mut [T]) -> Result<Self> {
        Self::new(comm, NeighborAlltoall)?.send(send, Equal)?.recv(recv, Equal)
    }

    #[inline(always)]
    pub(super) fn neighbor_alltoallv(
        comm: &'a Communicator,
        send: &'a [T],
        send_counts: &'a [usize],
        recv: &'a mut [T],
        recv_counts: &'a [usize],
    ) -> Result<Self> {
        Self::new(comm, NeighborAlltoallv)?.send(send, Counts(send_counts))?.recv(recv, Counts(recv_counts))
    }
}
