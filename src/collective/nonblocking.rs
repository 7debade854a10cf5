//! The collectives that return when they have started.

use super::call::Call;
use crate::op::Operation;
use crate::raw::Collective::{Allreduce, Barrier, Exscan, Scan};
use crate::{Communicator, Element, Pending, Result};

/// A collective in flight that hands back `(send, recv)`.
type Both<'u, T> = Pending<'u, (Vec<T>, Vec<T>)>;

/// Starts a call, and gives the vectors that it borrows, which must all be named, to a [`Pending`].
macro_rules! start {
    ($call:expr, $vectors:expr) => {{
        let call = $call;
        // SAFETY: the `Pending` keeps the vectors, whose elements do not move with them, until the collective has ended.
        let request = unsafe { call.start() }?;
        Ok(Pending::new(request, $vectors))
    }};
}

/// Nonblocking collectives. Each takes vectors of the lengths that its blocking form asks for, and its [`Pending`] hands
/// them back in the same order. Several may be in flight. A nonblocking collective does not match a blocking one.
impl<'u> Communicator<'u> {
    /// Starts a [`barrier`](Self::barrier).
    ///
    #[doc = example!("world.ibarrier()?.wait()?;")]
    pub fn ibarrier(&mut self) -> Result<Pending<'u, ()>> {
        start!(Call::<u8>::new(self, Barrier), ())
    }

    /// Starts a [`bcast`](Self::bcast).
    ///
    #[doc = example!("assert_eq!(world.ibcast(vec![rank; 3], 0)?.wait()?, [0; 3]);")]
    pub fn ibcast<T: Element>(&mut self, mut data: Vec<T>, root: usize) -> Result<Pending<'u, Vec<T>>> {
        start!(Call::bcast(self, &mut data, root)?, data)
    }

    /// Starts a [`gather`](Self::gather).
    ///
    #[doc = example!(
        "let (_, all) = world.igather(vec![rank], vec![0; size], 0)?.wait()?;"
        "assert!(rank > 0 || all.into_iter().eq(0..size));"
    )]
    pub fn igather<T: Element>(&mut self, send: Vec<T>, mut recv: Vec<T>, root: usize) -> Result<Both<'u, T>> {
        start!(Call::gather(self, &send, &mut recv, root)?, (send, recv))
    }

    /// Starts a [`gatherv`](Self::gatherv).
    ///
    #[doc = example!(
        "let (_, all) = world.igatherv(vec![7], vec![0; size], &vec![1; size], 0)?.wait()?;"
        "assert!(rank > 0 || all == vec![7; size]);"
    )]
    pub fn igatherv<T: Element>(
        &mut self,
        send: Vec<T>,
        mut recv: Vec<T>,
        counts: &[usize],
        root: usize,
    ) -> Result<Both<'u, T>> {
        start!(Call::gatherv(self, &send, &mut recv, counts, root)?, (send, recv))
    }

    /// Starts a [`scatter`](Self::scatter).
    ///
    #[doc = example!(
        "let (_, mine) = world.iscatter((0..size).collect(), vec![0], 0)?.wait()?;"
        "assert_eq!(mine, [rank]);"
    )]
    pub fn iscatter<T: Element>(&mut self, send: Vec<T>, mut recv: Vec<T>, root: usize) -> Result<Both<'u, T>> {
        start!(Call::scatter(self, &send, &mut recv, root)?, (send, recv))
    }

    /// Starts a [`scatterv`](Self::scatterv).
    ///
    #[doc = example!(
        "let (_, mine) = world.iscatterv((0..size).collect(), &vec![1; size], vec![0], 0)?.wait()?;"
        "assert_eq!(mine, [rank]);"
    )]
    pub fn iscatterv<T: Element>(
        &mut self,
        send: Vec<T>,
        counts: &[usize],
        mut recv: Vec<T>,
        root: usize,
    ) -> Result<Both<'u, T>> {
        start!(Call::scatterv(self, &send, counts, &mut recv, root)?, (send, recv))
    }

    /// Starts an [`allgather`](Self::allgather).
    ///
    #[doc = example!(
        "let (_, all) = world.iallgather(vec![rank], vec![0; size])?.wait()?;"
        "assert!(all.into_iter().eq(0..size));"
    )]
    pub fn iallgather<T: Element>(&mut self, send: Vec<T>, mut recv: Vec<T>) -> Result<Both<'u, T>> {
        start!(Call::allgather(self, &send, &mut recv)?, (send, recv))
    }

    /// Starts an [`allgather_in_place`](Self::allgather_in_place).
    ///
    #[doc = example!("assert!(world.iallgather_in_place(vec![rank; size])?.wait()?.into_iter().eq(0..size));")]
    pub fn iallgather_in_place<T: Element>(&mut self, mut data: Vec<T>) -> Result<Pending<'u, Vec<T>>> {
        start!(Call::allgather_in_place(self, &mut data)?, data)
    }

    /// Starts an [`allgatherv`](Self::allgatherv).
    ///
    #[doc = example!(
        "let (_, all) = world.iallgatherv(vec![rank], vec![0; size], &vec![1; size])?.wait()?;"
        "assert!(all.into_iter().eq(0..size));"
    )]
    pub fn iallgatherv<T: Element>(&mut self, send: Vec<T>, mut recv: Vec<T>, counts: &[usize]) -> Result<Both<'u, T>> {
        start!(Call::allgatherv(self, &send, &mut recv, counts)?, (send, recv))
    }

    /// Starts an [`allgatherv_in_place`](Self::allgatherv_in_place).
    ///
    #[doc = example!(
        "let all = world.iallgatherv_in_place(vec![rank; size], &vec![1; size])?.wait()?;"
        "assert!(all.into_iter().eq(0..size));"
    )]
    pub fn iallgatherv_in_place<T: Element>(
        &mut self,
        mut data: Vec<T>,
        counts: &[usize],
    ) -> Result<Pending<'u, Vec<T>>> {
        start!(Call::allgatherv_in_place(self, &mut data, counts)?, data)
    }

    /// Starts an [`alltoall`](Self::alltoall).
    ///
    #[doc = example!(
        "let (_, arrived) = world.ialltoall(vec![rank; size], vec![0; size])?.wait()?;"
        "assert!(arrived.into_iter().eq(0..size));"
    )]
    pub fn ialltoall<T: Element>(&mut self, send: Vec<T>, mut recv: Vec<T>) -> Result<Both<'u, T>> {
        start!(Call::alltoall(self, &send, &mut recv)?, (send, recv))
    }

    /// Starts an [`alltoall_in_place`](Self::alltoall_in_place).
    ///
    #[doc = example!("assert!(world.ialltoall_in_place(vec![rank; size])?.wait()?.into_iter().eq(0..size));")]
    pub fn ialltoall_in_place<T: Element>(&mut self, mut data: Vec<T>) -> Result<Pending<'u, Vec<T>>> {
        start!(Call::alltoall_in_place(self, &mut data)?, data)
    }

    /// Starts an [`alltoallv`](Self::alltoallv).
    ///
    #[doc = example!(
        "let ones = vec![1; size];"
        "let (_, arrived) = world.ialltoallv(vec![rank; size], &ones, vec![0; size], &ones)?.wait()?;"
        "assert!(arrived.into_iter().eq(0..size));"
    )]
    pub fn ialltoallv<T: Element>(
        &mut self,
        send: Vec<T>,
        send_counts: &[usize],
        mut recv: Vec<T>,
        recv_counts: &[usize],
    ) -> Result<Both<'u, T>> {
        start!(Call::alltoallv(self, &send, send_counts, &mut recv, recv_counts)?, (send, recv))
    }

    /// Starts a [`reduce`](Self::reduce).
    ///
    #[doc = example!(
        "let (_, sum) = world.ireduce(vec![1], vec![0], op::Sum, 0)?.wait()?;"
        "assert!(rank > 0 || sum == [size]);"
    )]
    pub fn ireduce<T: Element>(
        &mut self,
        send: Vec<T>,
        mut recv: Vec<T>,
        op: impl Operation<T>,
        root: usize,
    ) -> Result<Both<'u, T>> {
        start!(Call::reduce(self, &send, &mut recv, &op, root)?, (send, recv))
    }

    /// Starts a [`reduce_in_place`](Self::reduce_in_place).
    ///
    #[doc = example!(
        "let sum = world.ireduce_in_place(vec![1], op::Sum, 0)?.wait()?;"
        "assert!(rank > 0 || sum == [size]);"
    )]
    pub fn ireduce_in_place<T: Element>(
        &mut self,
        mut data: Vec<T>,
        op: impl Operation<T>,
        root: usize,
    ) -> Result<Pending<'u, Vec<T>>> {
        start!(Call::reduce_in_place(self, &mut data, &op, root)?, data)
    }

    /// Starts an [`allreduce`](Self::allreduce).
    ///
    #[doc = example!(
        "let (_, sum) = world.iallreduce(vec![1], vec![0], op::Sum)?.wait()?;"
        "assert_eq!(sum, [size]);"
    )]
    pub fn iallreduce<T: Element>(
        &mut self,
        send: Vec<T>,
        mut recv: Vec<T>,
        op: impl Operation<T>,
    ) -> Result<Both<'u, T>> {
        start!(Call::elementwise(self, Allreduce, &send, &mut recv, &op)?, (send, recv))
    }

    /// Starts an [`allreduce_in_place`](Self::allreduce_in_place).
    ///
    #[doc = example!("assert_eq!(world.iallreduce_in_place(vec![1], op::Sum)?.wait()?, [size]);")]
    pub fn iallreduce_in_place<T: Element>(
        &mut self,
        mut data: Vec<T>,
        op: impl Operation<T>,
    ) -> Result<Pending<'u, Vec<T>>> {
        start!(Call::elementwise_in_place(self, Allreduce, &mut data, &op)?, data)
    }

    /// Starts a [`reduce_scatter`](Self::reduce_scatter).
    ///
    #[doc = example!(
        "let (_, mine) = world.ireduce_scatter(vec![1; size], vec![0], &vec![1; size], op::Sum)?.wait()?;"
        "assert_eq!(mine, [size]);"
    )]
    pub fn ireduce_scatter<T: Element>(
        &mut self,
        send: Vec<T>,
        mut recv: Vec<T>,
        counts: &[usize],
        op: impl Operation<T>,
    ) -> Result<Both<'u, T>> {
        start!(Call::reduce_scatter(self, &send, &mut recv, counts, &op)?, (send, recv))
    }

    /// Starts a [`reduce_scatter_block`](Self::reduce_scatter_block).
    ///
    #[doc = example!(
        "let (_, mine) = world.ireduce_scatter_block(vec![1; size], vec![0], op::Sum)?.wait()?;"
        "assert_eq!(mine, [size]);"
    )]
    pub fn ireduce_scatter_block<T: Element>(
        &mut self,
        send: Vec<T>,
        mut recv: Vec<T>,
        op: impl Operation<T>,
    ) -> Result<Both<'u, T>> {
        start!(Call::reduce_scatter_block(self, &send, &mut recv, &op)?, (send, recv))
    }

    /// Starts a [`scan`](Self::scan).
    ///
    #[doc = example!("assert_eq!(world.iscan(vec![1], vec![0], op::Sum)?.wait()?.1, [rank + 1]);")]
    pub fn iscan<T: Element>(&mut self, send: Vec<T>, mut recv: Vec<T>, op: impl Operation<T>) -> Result<Both<'u, T>> {
        start!(Call::elementwise(self, Scan, &send, &mut recv, &op)?, (send, recv))
    }

    /// Starts a [`scan_in_place`](Self::scan_in_place).
    ///
    #[doc = example!("assert_eq!(world.iscan_in_place(vec![1], op::Sum)?.wait()?, [rank + 1]);")]
    pub fn iscan_in_place<T: Element>(
        &mut self,
        mut data: Vec<T>,
        op: impl Operation<T>,
    ) -> Result<Pending<'u, Vec<T>>> {
        start!(Call::elementwise_in_place(self, Scan, &mut data, &op)?, data)
    }

    /// Starts an [`exscan`](Self::exscan).
    ///
    #[doc = example!("assert_eq!(world.iexscan(vec![1], vec![0], op::Sum)?.wait()?.1, [rank]);")]
    pub fn iexscan<T: Element>(
        &mut self,
        send: Vec<T>,
        mut recv: Vec<T>,
        op: impl Operation<T>,
    ) -> Result<Both<'u, T>> {
        start!(Call::elementwise(self, Exscan, &send, &mut recv, &op)?, (send, recv))
    }

    /// Starts an [`exscan_in_place`](Self::exscan_in_place).
    ///
    #[doc = example!("assert_eq!(world.iexscan_in_place(vec![1], op::Sum)?.wait()?, [rank.max(1)]);")]
    pub fn iexscan_in_place<T: Element>(
        &mut self,
        mut data: Vec<T>,
        op: impl Operation<T>,
    ) -> Result<Pending<'u, Vec<T>>> {
        start!(Call::elementwise_in_place(self, Exscan, &mut data, &op)?, data)
    }
}
