//! The collectives that move data without combining it.

use std::ffi::c_int;

use rankwise_core::Collective::*;

use crate::Abi;
use crate::collective::Side::{Absent, Even, Listed};
use crate::collective::{Call, typed, varying};
use crate::error::Result;
use crate::handle::Handle;
use crate::integer::Integers;
use crate::objects::{Comm, Datatype, Form};
use crate::pointer::{Address, Array};

#[inline(always)]
pub fn barrier<A: Abi>(comm: Handle<A, Comm>, form: Form<A>) -> Result {
    Call::new(Barrier, Absent, Absent).run(comm, form)
}

#[inline(always)]
pub fn bcast<A: Abi>(
    buffer: Address,
    count: isize,
    datatype: Handle<A, Datatype>,
    root: c_int,
    comm: Handle<A, Comm>,
    form: Form<A>,
) -> Result {
    Call::new(Bcast, Absent, Even(buffer, count, datatype)).rooted(root).run(comm, form)
}

#[inline(always)]
pub fn gather<A: Abi>(
    sendbuf: Address,
    sendcount: isize,
    sendtype: Handle<A, Datatype>,
    recvbuf: Address,
    recvcount: isize,
    recvtype: Handle<A, Datatype>,
    root: c_int,
    comm: Handle<A, Comm>,
    form: Form<A>,
) -> Result {
    Call::new(Gather, Even(sendbuf, sendcount, sendtype), Even(recvbuf, recvcount, recvtype))
        .rooted(root)
        .run(comm, form)
}

pub fn gatherv<A: Abi>(
    sendbuf: Address,
    sendcount: isize,
    sendtype: Handle<A, Datatype>,
    recvbuf: Address,
    recvcounts: Integers,
    rdispls: Integers,
    recvtype: Handle<A, Datatype>,
    root: c_int,
    comm: Handle<A, Comm>,
    form: Form<A>,
) -> Result {
    let recv = varying(recvbuf, recvcounts, rdispls, recvtype);
    Call::new(Gatherv, Even(sendbuf, sendcount, sendtype), Listed(recvbuf, &recv)).rooted(root).run(comm, form)
}

#[inline(always)]
pub fn scatter<A: Abi>(
    sendbuf: Address,
    sendcount: isize,
    sendtype: Handle<A, Datatype>,
    recvbuf: Address,
    recvcount: isize,
    recvtype: Handle<A, Datatype>,
    root: c_int,
    comm: Handle<A, Comm>,
    form: Form<A>,
) -> Result {
    Call::new(Scatter, Even(sendbuf, sendcount, sendtype), Even(recvbuf, recvcount, recvtype))
        .rooted(root)
        .run(comm, form)
}

pub fn scatterv<A: Abi>(
    sendbuf: Address,
    sendcounts: Integers,
    sdispls: Integers,
    sendtype: Handle<A, Datatype>,
    recvbuf: Address,
    recvcount: isize,
    recvtype: Handle<A, Datatype>,
    root: c_int,
    comm: Handle<A, Comm>,
    form: Form<A>,
) -> Result {
    let send = varying(sendbuf, sendcounts, sdispls, sendtype);
    Call::new(Scatterv, Listed(sendbuf, &send), Even(recvbuf, recvcount, recvtype)).rooted(root).run(comm, form)
}

#[inline(always)]
pub fn allgather<A: Abi>(
    sendbuf: Address,
    sendcount: isize,
    sendtype: Handle<A, Datatype>,
    recvbuf: Address,
    recvcount: isize,
    recvtype: Handle<A, Datatype>,
    comm: Handle<A, Comm>,
    form: Form<A>,
) -> Result {
    Call::new(Allgather, Even(sendbuf, sendcount, sendtype), Even(recvbuf, recvcount, recvtype)).run(comm, form)
}

pub fn allgatherv<A: Abi>(
    sendbuf: Address,
    sendcount: isize,
    sendtype: Handle<A, Datatype>,
    recvbuf: Address,
    recvcounts: Integers,
    rdispls: Integers,
    recvtype: Handle<A, Datatype>,
    comm: Handle<A, Comm>,
    form: Form<A>,
) -> Result {
    let recv = varying(recvbuf, recvcounts, rdispls, recvtype);
    Call::new(Allgatherv, Even(sendbuf, sendcount, sendtype), Listed(recvbuf, &recv)).run(comm, form)
}

#[inline(always)]
pub fn alltoall<A: Abi>(
    sendbuf: Address,
    sendcount: isize,
    sendtype: Handle<A, Datatype>,
    recvbuf: Address,
    recvcount: isize,
    recvtype: Handle<A, Datatype>,
    comm: Handle<A, Comm>,
    form: Form<A>,
) -> Result {
    Call::new(Alltoall, Even(sendbuf, sendcount, sendtype), Even(recvbuf, recvcount, recvtype)).run(comm, form)
}

pub fn alltoallv<A: Abi>(
    sendbuf: Address,
    sendcounts: Integers,
    sdispls: Integers,
    sendtype: Handle<A, Datatype>,
    recvbuf: Address,
    recvcounts: Integers,
    rdispls: Integers,
    recvtype: Handle<A, Datatype>,
    comm: Handle<A, Comm>,
    form: Form<A>,
) -> Result {
    let send = varying(sendbuf, sendcounts, sdispls, sendtype);
    let recv = varying(recvbuf, recvcounts, rdispls, recvtype);
    Call::new(Alltoallv, Listed(sendbuf, &send), Listed(recvbuf, &recv)).run(comm, form)
}

pub fn alltoallw<A: Abi>(
    sendbuf: Address,
    sendcounts: Integers,
    sdispls: Integers,
    sendtypes: Array<Handle<A, Datatype>>,
    recvbuf: Address,
    recvcounts: Integers,
    rdispls: Integers,
    recvtypes: Array<Handle<A, Datatype>>,
    comm: Handle<A, Comm>,
    form: Form<A>,
) -> Result {
    let send = typed(sendbuf, sendcounts, sdispls, sendtypes);
    let recv = typed(recvbuf, recvcounts, rdispls, recvtypes);
    Call::new(Alltoallw, Listed(sendbuf, &send), Listed(recvbuf, &recv)).run(comm, form)
}
