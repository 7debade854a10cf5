//! The collectives among a topology's neighbours.

use rankwise_core::Collective::*;
use rankwise_core::Topology;

use crate::Abi;
use crate::collective::Side::{Even, Listed};
use crate::collective::{Call, typed, varying};
use crate::error::Result;
use crate::handle::Handle;
use crate::integer::Integers;
use crate::objects::{Comm, Datatype, Form};
use crate::pointer::{Address, Array};

/// The two buffers, of which one may be null on a rank that has no edges in its direction.
fn buffers<A: Abi>(sendbuf: Address, recvbuf: Address, comm: Handle<A, Comm>) -> Result<(Address, Address)> {
    let comm = comm.get()?;
    let [sends_nothing, receives_nothing] = match comm.topology() {
        Some(Topology::DistributedGraph(graph)) => [graph.destinations.is_empty(), graph.sources.is_empty()],
        Some(Topology::Graph(graph)) => [graph.neighbors[comm.rank() as usize].is_empty(); 2],
        Some(Topology::Cartesian(grid)) => [grid.dimensions.is_empty(); 2],
        None => [false; 2],
    };
    Ok((sendbuf.unused_if(sends_nothing), recvbuf.unused_if(receives_nothing)))
}

pub fn neighbor_allgather<A: Abi>(
    sendbuf: Address,
    sendcount: isize,
    sendtype: Handle<A, Datatype>,
    recvbuf: Address,
    recvcount: isize,
    recvtype: Handle<A, Datatype>,
    comm: Handle<A, Comm>,
    form: Form<A>,
) -> Result {
    let (sendbuf, recvbuf) = buffers(sendbuf, recvbuf, comm)?;
    Call::new(NeighborAllgather, Even(sendbuf, sendcount, sendtype), Even(recvbuf, recvcount, recvtype)).run(comm, form)
}

pub fn neighbor_allgatherv<A: Abi>(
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
    let (sendbuf, _) = buffers(sendbuf, recvbuf, comm)?;
    let recv = varying(recvbuf, recvcounts, rdispls, recvtype);
    Call::new(NeighborAllgatherv, Even(sendbuf, sendcount, sendtype), Listed(recvbuf, &recv)).run(comm, form)
}

pub fn neighbor_alltoall<A: Abi>(
    sendbuf: Address,
    sendcount: isize,
    sendtype: Handle<A, Datatype>,
    recvbuf: Address,
    recvcount: isize,
    recvtype: Handle<A, Datatype>,
    comm: Handle<A, Comm>,
    form: Form<A>,
) -> Result {
    let (sendbuf, recvbuf) = buffers(sendbuf, recvbuf, comm)?;
    Call::new(NeighborAlltoall, Even(sendbuf, sendcount, sendtype), Even(recvbuf, recvcount, recvtype)).run(comm, form)
}

pub fn neighbor_alltoallv<A: Abi>(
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
    Call::new(NeighborAlltoallv, Listed(sendbuf, &send), Listed(recvbuf, &recv)).run(comm, form)
}

pub fn neighbor_alltoallw<A: Abi>(
    sendbuf: Address,
    sendcounts: Integers,
    sdispls: Array<isize>,
    sendtypes: Array<Handle<A, Datatype>>,
    recvbuf: Address,
    recvcounts: Integers,
    rdispls: Array<isize>,
    recvtypes: Array<Handle<A, Datatype>>,
    comm: Handle<A, Comm>,
    form: Form<A>,
) -> Result {
    let send = typed(sendbuf, sendcounts, sdispls.into(), sendtypes);
    let recv = typed(recvbuf, recvcounts, rdispls.into(), recvtypes);
    Call::new(NeighborAlltoallw, Listed(sendbuf, &send), Listed(recvbuf, &recv)).run(comm, form)
}
