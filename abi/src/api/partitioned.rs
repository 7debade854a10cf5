//! Partitioned communication.

use std::cell::Cell;
use std::ffi::c_int;

use rankwise_core::{self as core, Buffer};

use crate::Abi;
use crate::class::Class;
use crate::error::{Result, ensure, error};
use crate::handle::Handle;
use crate::objects::{Comm, Datatype, ErrorTarget, NewRequest, Request};
use crate::pointer::{Address, Array, unsigned};

type Init = fn(&core::Comm, Buffer, usize, Option<u32>, u32) -> core::Result<core::Request>;

fn init<A: Abi>(
    make: Init,
    (buf, partitions, count, datatype): (Address, c_int, isize, Handle<A, Datatype>),
    (rank, tag, comm): (c_int, c_int, Handle<A, Comm>),
    request: &Cell<Handle<A, Request>>,
) -> Result {
    let (partitions, count) =
        (unsigned(partitions, "partitions", Class::Arg)?, unsigned(count, "count", Class::Count)?);
    let total = count.checked_mul(partitions).and_then(|total| isize::try_from(total).ok());
    let total = total.ok_or_else(|| error!(Count, "{partitions} partitions of {count} elements fit in no memory"))?;
    ensure!(rank != A::ANY_SOURCE, Rank, "a partitioned operation takes no MPI_ANY_SOURCE; name the rank");
    ensure!(tag != A::ANY_TAG, Tag, "a partitioned operation takes no MPI_ANY_TAG; name the tag");
    let rank = if rank == A::PROC_NULL { None } else { Some(unsigned(rank, "the rank", Class::Rank)? as u32) };
    let (buffer, tag) = (buf.buffer(total, datatype)?, unsigned(tag, "tag", Class::Tag)? as u32);
    NewRequest::reserve(request, ErrorTarget::of(comm))?.publish(make(comm.get()?, buffer, partitions, rank, tag)?)
}

pub fn psend_init<A: Abi>(
    buf: Address,
    partitions: c_int,
    count: isize,
    datatype: Handle<A, Datatype>,
    dest: c_int,
    tag: c_int,
    comm: Handle<A, Comm>,
    request: &Cell<Handle<A, Request>>,
) -> Result {
    init(core::Comm::psend_init, (buf, partitions, count, datatype), (dest, tag, comm), request)
}

pub fn precv_init<A: Abi>(
    buf: Address,
    partitions: c_int,
    count: isize,
    datatype: Handle<A, Datatype>,
    source: c_int,
    tag: c_int,
    comm: Handle<A, Comm>,
    request: &Cell<Handle<A, Request>>,
) -> Result {
    init(core::Comm::precv_init, (buf, partitions, count, datatype), (source, tag, comm), request)
}

pub fn pready<A: Abi>(partition: c_int, request: Handle<A, Request>) -> Result {
    request.get()?.raising(|core| Ok(core.mark_ready(unsigned(partition, "partition", Class::Arg)?)?))
}

pub fn pready_range<A: Abi>(low: c_int, high: c_int, request: Handle<A, Request>) -> Result {
    (low..=high).try_for_each(|partition| pready(partition, request))
}

pub fn pready_list<A: Abi>(length: c_int, partitions: Array<c_int>, request: Handle<A, Request>) -> Result {
    let partitions = partitions.first(unsigned(length, "length", Class::Arg)?)?;
    partitions.iter().try_for_each(|&partition| pready(partition, request))
}

pub fn parrived<A: Abi>(request: Handle<A, Request>, partition: c_int, flag: &Cell<c_int>) -> Result {
    let ask = |core: &core::Request| Ok(core.has_arrived(unsigned(partition, "partition", Class::Arg)?)?);
    flag.set((request.is_null() || request.get()?.raising(ask)?).into());
    Ok(())
}
