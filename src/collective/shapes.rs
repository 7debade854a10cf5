//! What each collective asks of its slices, for its blocking and its nonblocking form alike.

use super::call::Call;
use super::call::Parts::{Counts, Each, One};
use crate::op::Operation;
use crate::raw::Collective::{self, *};
use crate::{Communicator, Element, Result};

impl<'a, T: Element> Call<'a, T> {
    #[inline(always)]
    pub(super) fn bcast(comm: &'a Communicator, data: &'a mut [T], root: usize) -> Result<Self> {
        let len = data.len();
        Self::rooted(comm, Bcast, root)?.recv(data, One(len))
    }

    #[inline(always)]
    pub(super) fn gather(comm: &'a Communicator, send: &'a [T], recv: &'a mut [T], root: usize) -> Result<Self> {
        let call = Self::rooted(comm, Gather, root)?.send(send, One(send.len()))?;
        if comm.rank() == root { call.recv(recv, Each(send.len())) } else { Ok(call) }
    }

    #[inline(always)]
    pub(super) fn gatherv(
        comm: &'a Communicator,
        send: &'a [T],
        recv: &'a mut [T],
        counts: &'a [usize],
        root: usize,
    ) -> Result<Self> {
        let call = Self::rooted(comm, Gatherv, root)?.send(send, One(send.len()))?;
        if comm.rank() == root { call.recv(recv, Counts(counts)) } else { Ok(call) }
    }

    #[inline(always)]
    pub(super) fn scatter(comm: &'a Communicator, send: &'a [T], recv: &'a mut [T], root: usize) -> Result<Self> {
        let len = recv.len();
        let call = Self::rooted(comm, Scatter, root)?.recv(recv, One(len))?;
        if comm.rank() == root { call.send(send, Each(len)) } else { Ok(call) }
    }

    #[inline(always)]
    pub(super) fn scatterv(
        comm: &'a Communicator,
        send: &'a [T],
        counts: &'a [usize],
        recv: &'a mut [T],
        root: usize,
    ) -> Result<Self> {
        let len = recv.len();
        let call = Self::rooted(comm, Scatterv, root)?.recv(recv, One(len))?;
        if comm.rank() == root { call.send(send, Counts(counts)) } else { Ok(call) }
    }

    #[inline(always)]
    pub(super) fn allgather(comm: &'a Communicator, send: &'a [T], recv: &'a mut [T]) -> Result<Self> {
        Self::new(comm, Allgather).send(send, One(send.len()))?.recv(recv, Each(send.len()))
    }

    #[inline(always)]
    pub(super) fn allgather_in_place(comm: &'a Communicator, data: &'a mut [T]) -> Result<Self> {
        let call = Self::new(comm, Allgather);
        let parts = call.equal_parts(data.len())?;
        call.in_place(data, parts)
    }

    #[inline(always)]
    pub(super) fn allgatherv(
        comm: &'a Communicator,
        send: &'a [T],
        recv: &'a mut [T],
        counts: &'a [usize],
    ) -> Result<Self> {
        Self::new(comm, Allgatherv).send(send, One(send.len()))?.recv(recv, Counts(counts))
    }

    #[inline(always)]
    pub(super) fn allgatherv_in_place(comm: &'a Communicator, data: &'a mut [T], counts: &'a [usize]) -> Result<Self> {
        Self::new(comm, Allgatherv).in_place(data, Counts(counts))
    }

    #[inline(always)]
    pub(super) fn alltoall(comm: &'a Communicator, send: &'a [T], recv: &'a mut [T]) -> Result<Self> {
        let call = Self::new(comm, Alltoall);
        let parts = call.equal_parts(send.len())?;
        call.send(send, parts)?.recv(recv, parts)
    }

    #[inline(always)]
    pub(super) fn alltoall_in_place(comm: &'a Communicator, data: &'a mut [T]) -> Result<Self> {
        let call = Self::new(comm, Alltoall);
        let parts = call.equal_parts(data.len())?;
        call.in_place(data, parts)
    }

    #[inline(always)]
    pub(super) fn alltoallv(
        comm: &'a Communicator,
        send: &'a [T],
        send_counts: &'a [usize],
        recv: &'a mut [T],
        recv_counts: &'a [usize],
    ) -> Result<Self> {
        Self::new(comm, Alltoallv).send(send, Counts(send_counts))?.recv(recv, Counts(recv_counts))
    }

    #[inline(always)]
    pub(super) fn reduce(
        comm: &'a Communicator,
        send: &'a [T],
        recv: &'a mut [T],
        op: &'a impl Operation<T>,
        root: usize,
    ) -> Result<Self> {
        let call = Self::rooted(comm, Reduce, root)?.combining(op).send(send, One(send.len()))?;
        if comm.rank() == root { call.recv(recv, One(send.len())) } else { Ok(call) }
    }

    #[inline(always)]
    pub(super) fn reduce_in_place(
        comm: &'a Communicator,
        data: &'a mut [T],
        op: &'a impl Operation<T>,
        root: usize,
    ) -> Result<Self> {
        let (call, parts) = (Self::rooted(comm, Reduce, root)?.combining(op), One(data.len()));
        if comm.rank() == root { call.in_place(data, parts) } else { call.send(data, parts) }
    }

    #[inline(always)]
    pub(super) fn reduce_scatter(
        comm: &'a Communicator,
        send: &'a [T],
        recv: &'a mut [T],
        counts: &'a [usize],
        op: &'a impl Operation<T>,
    ) -> Result<Self> {
        Self::new(comm, ReduceScatter).combining(op).shares(send, recv, counts)
    }

    #[inline(always)]
    pub(super) fn reduce_scatter_block(
        comm: &'a Communicator,
        send: &'a [T],
        recv: &'a mut [T],
        op: &'a impl Operation<T>,
    ) -> Result<Self> {
        let len = recv.len();
        Self::new(comm, ReduceScatterBlock).combining(op).send(send, Each(len))?.recv(recv, One(len))
    }

    /// An allreduce, a scan or an exscan.
    #[inline(always)]
    pub(super) fn elementwise(
        comm: &'a Communicator,
        collective: Collective,
        send: &'a [T],
        recv: &'a mut [T],
        op: &'a impl Operation<T>,
    ) -> Result<Self> {
        Self::new(comm, collective).combining(op).send(send, One(send.len()))?.recv(recv, One(send.len()))
    }

    #[inline(always)]
    pub(super) fn elementwise_in_place(
        comm: &'a Communicator,
        collective: Collective,
        data: &'a mut [T],
        op: &'a impl Operation<T>,
    ) -> Result<Self> {
        let parts = One(data.len());
        Self::new(comm, collective).combining(op).in_place(data, parts)
    }
}
