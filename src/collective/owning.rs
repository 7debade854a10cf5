//! The nonblocking and the persistent form of each collective, which own their buffers.

use super::call::Call;
use crate::op::Operation;
use crate::{Buffer, Communicator, Element, Pending, Persistent, Result, Root};

/// Both forms, from their names, their parameters, what they lend to [`Call`], the buffers among that (which must all be
/// named), and an example: a communicator, arguments, and what then holds of the output.
macro_rules! forms {
    ($($names:tt $parameters:tt => $lent:tt $buffers:tt $example:tt;)+) => {
        $(forms!(@one $buffers $names $parameters $lent $example);)+
    };
    (@one [$data:ident] $($rest:tt)+) => { forms!(@both B, "output", $data, [$data] $($rest)+); };
    (@one [$send:ident, $recv:ident] $($rest:tt)+) => {
        forms!(@both (B, B), "(_, output)", ($send, $recv), [$send, $recv] $($rest)+);
    };
    (
        @both $output:ty, $pattern:literal, $returned:expr, [$($buffer:ident),+]
        [$blocking:ident $start:ident $init:ident] ($($parameter:tt)+) ($($lent:expr),+)
        {$comm:literal, $arguments:literal, $check:literal}
    ) => {
        #[doc = concat!("Starts [`", stringify!($blocking), "`](Self::", stringify!($blocking), ").\n")]
        #[doc = example!(
            concat!("let ", $pattern, " = ", $comm, ".", stringify!($start), "(", $arguments, ")?.wait()?;")
            concat!("assert!(", $check, ");")
        )]
        #[inline]
        pub fn $start<T: Element, B: Buffer<T>>(&mut self, $($parameter)+) -> Result<Pending<$output>> {
            let call = Call::<T>::$blocking(self, $($lent),+)?;
            // SAFETY: the `Pending` keeps the buffers, whose elements do not move with them, until the collective has ended.
            let request = unsafe { call.start() }?;
            Ok(Pending::new(request, $returned))
        }

        #[doc = concat!("Sets up [`", stringify!($blocking), "`](Self::", stringify!($blocking), ") to run many times.\n")]
        #[doc = example!(
            concat!("let mut call = ", $comm, ".", stringify!($init), "(", $arguments, ")?;")
            "call.run()?;"
            "let output = call.output();"
            concat!("assert!(", $check, ");")
        )]
        pub fn $init<T: Element, B: Buffer<T>>(&mut self, $($parameter)+) -> Result<Persistent<T>> {
            let prepared = Call::<T>::$blocking(self, $($lent),+)?.prepare()?;
            // SAFETY: these are the buffers that it was prepared with.
            Ok(unsafe { Persistent::new(prepared, [$($buffer),+]) })
        }
    };
}

/// Nonblocking and [persistent](Persistent) collectives. Each takes buffers of the lengths that its blocking form asks
/// for. A [`Pending`] hands them back in the same order, and several may be in flight. All ranks use the same form.
impl Communicator {
    /// Starts [`barrier`](Self::barrier).
    ///
    #[doc = example!("world.ibarrier()?.wait()?;")]
    #[inline]
    pub fn ibarrier(&mut self) -> Result<Pending<()>> {
        self.ibarrier_keeping(())
    }

    /// Starts a barrier, and keeps `value` until that has ended.
    pub(crate) fn ibarrier_keeping<O: Send + 'static>(&mut self, value: O) -> Result<Pending<O>> {
        // SAFETY: it has no buffers.
        Ok(Pending::new(unsafe { Call::barrier(self)?.start() }?, value))
    }

    /// Sets up [`barrier`](Self::barrier) to run many times. Its input and output are empty.
    ///
    #[doc = example!("world.barrier_init()?.run()?;")]
    pub fn barrier_init(&mut self) -> Result<Persistent<u8>> {
        // SAFETY: it has no buffers.
        Ok(unsafe { Persistent::new(Call::barrier(self)?.prepare()?, [Vec::new()]) })
    }

    forms! {
        [bcast ibcast bcast_init] (mut data: B, root: impl Into<Root>) => (&mut data, root) [data]
            {"world", "vec![rank; 3], 0", "output == [0; 3]"};
        [gather igather gather_init] (send: B, mut recv: B, root: impl Into<Root>)
            => (&send, &mut recv, root) [send, recv]
            {"world", "vec![rank], vec![0; size], 0", "rank > 0 || output == Vec::from_iter(0..size)"};
        [gatherv igatherv gatherv_init] (send: B, mut recv: B, counts: &[usize], root: impl Into<Root>)
            => (&send, &mut recv, counts, root) [send, recv]
            {"world", "vec![7], vec![0; size], &vec![1; size], 0", "rank > 0 || output == vec![7; size]"};
        [scatter iscatter scatter_init] (send: B, mut recv: B, root: impl Into<Root>)
            => (&send, &mut recv, root) [send, recv]
            {"world", "Vec::from_iter(0..size), vec![0], 0", "output == [rank]"};
        [scatterv iscatterv scatterv_init] (send: B, counts: &[usize], mut recv: B, root: impl Into<Root>)
            => (&send, counts, &mut recv, root) [send, recv]
            {"world", "Vec::from_iter(0..size), &vec![1; size], vec![0], 0", "output == [rank]"};
        [allgather iallgather allgather_init] (send: B, mut recv: B) => (&send, &mut recv) [send, recv]
            {"world", "vec![rank], vec![0; size]", "output == Vec::from_iter(0..size)"};
        [allgather_in_place iallgather_in_place allgather_in_place_init] (mut data: B) => (&mut data) [data]
            {"world", "vec![rank; size]", "output == Vec::from_iter(0..size)"};
        [allgatherv iallgatherv allgatherv_init] (send: B, mut recv: B, counts: &[usize])
            => (&send, &mut recv, counts) [send, recv]
            {"world", "vec![rank], vec![0; size], &vec![1; size]", "output == Vec::from_iter(0..size)"};
        [allgatherv_in_place iallgatherv_in_place allgatherv_in_place_init] (mut data: B, counts: &[usize])
            => (&mut data, counts) [data]
            {"world", "vec![rank; size], &vec![1; size]", "output == Vec::from_iter(0..size)"};
        [alltoall ialltoall alltoall_init] (send: B, mut recv: B) => (&send, &mut recv) [send, recv]
            {"world", "vec![rank; size], vec![0; size]", "output == Vec::from_iter(0..size)"};
        [alltoall_in_place ialltoall_in_place alltoall_in_place_init] (mut data: B) => (&mut data) [data]
            {"world", "vec![rank; size]", "output == Vec::from_iter(0..size)"};
        [alltoallv ialltoallv alltoallv_init] (send: B, send_counts: &[usize], mut recv: B, recv_counts: &[usize])
            => (&send, send_counts, &mut recv, recv_counts) [send, recv]
            {"world", "vec![rank; size], &vec![1; size], vec![0; size], &vec![1; size]", "output == Vec::from_iter(0..size)"};
        [reduce ireduce reduce_init] (send: B, mut recv: B, op: impl Operation<T>, root: impl Into<Root>)
            => (&send, &mut recv, &op, root) [send, recv]
            {"world", "vec![1], vec![0], op::Sum, 0", "rank > 0 || output == [size]"};
        [reduce_in_place ireduce_in_place reduce_in_place_init] (mut data: B, op: impl Operation<T>, root: impl Into<Root>)
            => (&mut data, &op, root) [data]
            {"world", "vec![1], op::Sum, 0", "rank > 0 || output == [size]"};
        [allreduce iallreduce allreduce_init] (send: B, mut recv: B, op: impl Operation<T>)
            => (&send, &mut recv, &op) [send, recv]
            {"world", "vec![1], vec![0], op::Sum", "output == [size]"};
        [allreduce_in_place iallreduce_in_place allreduce_in_place_init] (mut data: B, op: impl Operation<T>)
            => (&mut data, &op) [data]
            {"world", "vec![1], op::Sum", "output == [size]"};
        [reduce_scatter ireduce_scatter reduce_scatter_init] (send: B, mut recv: B, counts: &[usize], op: impl Operation<T>)
            => (&send, &mut recv, counts, &op) [send, recv]
            {"world", "vec![1; size], vec![0], &vec![1; size], op::Sum", "output == [size]"};
        [reduce_scatter_block ireduce_scatter_block reduce_scatter_block_init] (send: B, mut recv: B, op: impl Operation<T>)
            => (&send, &mut recv, &op) [send, recv]
            {"world", "vec![1; size], vec![0], op::Sum", "output == [size]"};
        [scan iscan scan_init] (send: B, mut recv: B, op: impl Operation<T>) => (&send, &mut recv, &op) [send, recv]
            {"world", "vec![1], vec![0], op::Sum", "output == [rank + 1]"};
        [scan_in_place iscan_in_place scan_in_place_init] (mut data: B, op: impl Operation<T>) => (&mut data, &op) [data]
            {"world", "vec![1], op::Sum", "output == [rank + 1]"};
        [exscan iexscan exscan_init] (send: B, mut recv: B, op: impl Operation<T>) => (&send, &mut recv, &op) [send, recv]
            {"world", "vec![1], vec![0], op::Sum", "output == [rank]"};
        [exscan_in_place iexscan_in_place exscan_in_place_init] (mut data: B, op: impl Operation<T>)
            => (&mut data, &op) [data]
            {"world", "vec![1], op::Sum", "output == [rank.max(1)]"};
        [neighbor_allgather ineighbor_allgather neighbor_allgather_init] (send: B, mut recv: B)
            => (&send, &mut recv) [send, recv]
            {"world.cart_create(&[size], &[true])?.unwrap()", "vec![rank], vec![0; 2]", "output[1] == (rank + 1) % size"};
        [neighbor_allgatherv ineighbor_allgatherv neighbor_allgatherv_init] (send: B, mut recv: B, counts: &[usize])
            => (&send, &mut recv, counts) [send, recv]
            {"world.cart_create(&[size], &[true])?.unwrap()", "vec![7], vec![0; 2], &[1, 1]", "output == [7, 7]"};
        [neighbor_alltoall ineighbor_alltoall neighbor_alltoall_init] (send: B, mut recv: B)
            => (&send, &mut recv) [send, recv]
            {"world.cart_create(&[size], &[true])?.unwrap()", "vec![1, 2], vec![0; 2]", "output == [2, 1]"};
        [neighbor_alltoallv ineighbor_alltoallv neighbor_alltoallv_init]
            (send: B, send_counts: &[usize], mut recv: B, recv_counts: &[usize])
            => (&send, send_counts, &mut recv, recv_counts) [send, recv]
            {"world.cart_create(&[size], &[true])?.unwrap()", "vec![1, 2, 2], &[1, 2], vec![0; 3], &[2, 1]", "output == [2, 2, 1]"};
    }
}
