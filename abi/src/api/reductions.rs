//! The collectives that combine data.

use std::ffi::c_int;

use rankwise_core::Collective::{self, *};

use crate::Abi;
use crate::collective::Side::{Even, Listed};
use crate::collective::{Call, block};
use crate::error::Result;
use crate::handle::Handle;
use crate::integer::Integers;
use crate::objects::{Comm, Datatype, Form, Op};
use crate::pointer::Address;

#[inline(always)]
fn reduction<'call, A: Abi>(
    collective: Collective,
    sendbuf: Address,
    recvbuf: Address,
    count: isize,
    datatype: Handle<A, Datatype>,
    op: Handle<A, Op>,
) -> Call<'call, A> {
    Call::new(collective, Even(sendbuf, count, datatype), Even(recvbuf, count, datatype)).reducing(op, datatype)
}

#[inline(always)]
pub fn reduce<A: Abi>(
    sendbuf: Address,
    recvbuf: Address,
    count: isize,
    datatype: Handle<A, Datatype>,
    op: Handle<A, Op>,
    root: c_int,
    comm: Handle<A, Comm>,
    form: Form<A>,
) -> Result {
    reduction(Reduce, sendbuf, recvbuf, count, datatype, op).rooted(root).run(comm, form)
}

#[inline(always)]
pub fn allreduce<A: Abi>(
    sendbuf: Address,
    recvbuf: Address,
    count: isize,
    datatype: Handle<A, Datatype>,
    op: Handle<A, Op>,
    comm: Handle<A, Comm>,
    form: Form<A>,
) -> Result {
    reduction(Allreduce, sendbuf, recvbuf, count, datatype, op).run(comm, form)
}

#[inline(always)]
pub fn reduce_scatter_block<A: Abi>(
    sendbuf: Address,
    recvbuf: Address,
    count: isize,
    datatype: Handle<A, Datatype>,
    op: Handle<A, Op>,
    comm: Handle<A, Comm>,
    form: Form<A>,
) -> Result {
    reduction(ReduceScatterBlock, sendbuf, recvbuf, count, datatype, op).run(comm, form)
}

#[inline(always)]
pub fn scan<A: Abi>(
    sendbuf: Address,
    recvbuf: Address,
    count: isize,
    datatype: Handle<A, Datatype>,
    op: Handle<A, Op>,
    comm: Handle<A, Comm>,
    form: Form<A>,
) -> Result {
    reduction(Scan, sendbuf, recvbuf, count, datatype, op).run(comm, form)
}

#[inline(always)]
pub fn exscan<A: Abi>(
    sendbuf: Address,
    recvbuf: Address,
    count: isize,
    datatype: Handle<A, Datatype>,
    op: Handle<A, Op>,
    comm: Handle<A, Comm>,
    form: Form<A>,
) -> Result {
    let recvbuf = recvbuf.unused_if(comm.get()?.rank() == 0 && !sendbuf.is_in_place::<A>());
    reduction(Exscan, sendbuf, recvbuf, count, datatype, op).run(comm, form)
}

pub fn reduce_scatter<A: Abi>(
    sendbuf: Address,
    recvbuf: Address,
    counts: Integers,
    datatype: Handle<A, Datatype>,
    op: Handle<A, Op>,
    comm: Handle<A, Comm>,
    form: Form<A>,
) -> Result {
    let (rank, input) = (comm.get()?.rank() as usize, if sendbuf.is_in_place::<A>() { recvbuf } else { sendbuf });
    // The input holds every share, and the output only this rank's.
    let shares = |index| {
        let share = block(counts, index, datatype)?;
        input.ensure_holds::<A>(share.count, share.layout, 0)?;
        recvbuf.ensure_holds::<A>(if index == rank { share.count } else { 0 }, share.layout, 0)?;
        Ok(share)
    };
    Call::new(ReduceScatter, Even(sendbuf, 0, datatype), Listed(recvbuf, &shares))
        .reducing(op, datatype)
        .run(comm, form)
}
