//! Sends, receives and probes.

use std::cell::Cell;
use std::ffi::c_int;

use rankwise::raw::{Buffer, Mode, Source};

use crate::Abi;
use crate::class::Class;
use crate::error::{Result, error};
use crate::handle::Handle;
use crate::objects::{Comm, Datatype, Form, PendingSend, Request};
use crate::pointer::{Address, StatusOut, unsigned};

/// Whom a message goes to, and its tag.
#[inline(always)]
fn destination<A: Abi>(rank: c_int, tag: c_int) -> Result<(Option<u32>, u32)> {
    let rank = if rank == A::PROC_NULL { None } else { Some(unsigned(rank, "dest", Class::Rank)? as u32) };
    Ok((rank, unsigned(tag, "tag", Class::Tag)? as u32))
}

/// Which messages a receive takes.
#[inline(always)]
fn pattern<A: Abi>(rank: c_int, tag: c_int) -> Result<(Source, Option<u32>)> {
    let source = match rank {
        _ if rank == A::ANY_SOURCE => Source::Any,
        _ if rank == A::PROC_NULL => Source::Null,
        _ => Source::Rank(unsigned(rank, "source", Class::Rank)? as u32),
    };
    Ok((source, if tag == A::ANY_TAG { None } else { Some(unsigned(tag, "tag", Class::Tag)? as u32) }))
}

#[inline(always)]
fn send_in<A: Abi>(
    mode: Mode,
    data: Buffer,
    (to, tag): (Option<u32>, u32),
    comm: Handle<A, Comm>,
    form: Form<A>,
) -> Result {
    let core = comm.get()?;
    // SAFETY: the program vouches for its buffer until the operation ends.
    unsafe {
        match form {
            Form::Blocking(_) => Ok(core.send(data, to, tag, mode)?),
            Form::Nonblocking(request) => Request::started(core.isend(data, to, tag, mode)?, comm, request),
            Form::Persistent(request) => Request::persistent(core.send_init(data, to, tag, mode)?, comm, request),
        }
    }
}

#[inline(always)]
pub fn send<A: Abi>(
    buf: Address,
    count: c_int,
    datatype: Handle<A, Datatype>,
    dest: c_int,
    tag: c_int,
    comm: Handle<A, Comm>,
    form: Form<A>,
) -> Result {
    send_in(Mode::Standard, buf.buffer(count, datatype)?, destination::<A>(dest, tag)?, comm, form)
}

#[inline(always)]
pub fn ssend<A: Abi>(
    buf: Address,
    count: c_int,
    datatype: Handle<A, Datatype>,
    dest: c_int,
    tag: c_int,
    comm: Handle<A, Comm>,
    form: Form<A>,
) -> Result {
    send_in(Mode::Synchronous, buf.buffer(count, datatype)?, destination::<A>(dest, tag)?, comm, form)
}

/// Knowing that the receive is ready would save nothing.
pub use send as rsend;

#[inline(always)]
pub fn recv<A: Abi>(
    buf: Address,
    count: c_int,
    datatype: Handle<A, Datatype>,
    source: c_int,
    tag: c_int,
    comm: Handle<A, Comm>,
    form: Form<A>,
) -> Result {
    let (core, into) = (comm.get()?, buf.buffer(count, datatype)?);
    let (source, tag) = pattern::<A>(source, tag)?;
    // SAFETY: the program vouches for its buffer until the operation ends.
    unsafe {
        match form {
            Form::Blocking(status) => status.report(core.recv(into, source, tag)?),
            Form::Nonblocking(request) => Request::started(core.irecv(into, source, tag)?, comm, request),
            Form::Persistent(request) => Request::persistent(core.recv_init(into, source, tag)?, comm, request),
        }
    }
}

/// A send and a receive at once. `copy` owns the data to send, if the program does not.
#[inline(always)]
fn exchange<A: Abi>(
    (data, dest, send_tag): (Buffer, c_int, c_int),
    (into, source, recv_tag): (Buffer, c_int, c_int),
    copy: Vec<u8>,
    comm: Handle<A, Comm>,
    form: Form<A>,
) -> Result {
    let (core, (to, send_tag)) = (comm.get()?, destination::<A>(dest, send_tag)?);
    let (source, recv_tag) = pattern::<A>(source, recv_tag)?;
    // SAFETY: the program vouches for its buffers until the operation ends, and `copy` is kept as long.
    unsafe {
        match form {
            Form::Blocking(status) => status.report(core.sendrecv((data, to, send_tag), (into, source, recv_tag))?),
            Form::Nonblocking(request) => {
                // Both halves are checked before either starts.
                let send = core.send_init(data, to, send_tag, Mode::Standard)?;
                let receive = core.irecv(into, source, recv_tag)?;
                Request::exchange(receive, PendingSend { request: send.start(), copy }, comm, request)
            }
            Form::Persistent(_) => unreachable!("MPI has no persistent exchange"),
        }
    }
}

#[inline(always)]
pub fn sendrecv<A: Abi>(
    sendbuf: Address,
    sendcount: c_int,
    sendtype: Handle<A, Datatype>,
    dest: c_int,
    sendtag: c_int,
    recvbuf: Address,
    recvcount: c_int,
    recvtype: Handle<A, Datatype>,
    source: c_int,
    recvtag: c_int,
    comm: Handle<A, Comm>,
    form: Form<A>,
) -> Result {
    let (data, into) = (sendbuf.buffer(sendcount, sendtype)?, recvbuf.buffer(recvcount, recvtype)?);
    exchange((data, dest, sendtag), (into, source, recvtag), Vec::new(), comm, form)
}

pub fn sendrecv_replace<A: Abi>(
    buf: Address,
    count: c_int,
    datatype: Handle<A, Datatype>,
    dest: c_int,
    sendtag: c_int,
    source: c_int,
    recvtag: c_int,
    comm: Handle<A, Comm>,
    form: Form<A>,
) -> Result {
    let into = buf.buffer(count, datatype)?;
    let (mut copy, bytes) = (Vec::new(), into.bytes()?);
    copy.try_reserve_exact(bytes)
        .map_err(|_| error!(NoMem, "cannot copy the {bytes} bytes to send; use MPI_Sendrecv"))?;
    copy.resize(bytes, 0);
    // SAFETY: the program vouches for its buffer.
    unsafe { into.layout.pack(into.base, 0, &mut copy) };
    let layout = Handle::<A, Datatype>::from_bits(A::PACKED).committed()?;
    let data = Buffer { base: copy.as_ptr(), count: bytes, layout };
    exchange((data, dest, sendtag), (into, source, recvtag), copy, comm, form)
}

pub fn probe<A: Abi>(source: c_int, tag: c_int, comm: Handle<A, Comm>, status: StatusOut<A>) -> Result {
    let (source, tag) = pattern::<A>(source, tag)?;
    status.report(comm.get()?.probe(source, tag)?)
}

pub fn iprobe<A: Abi>(
    source: c_int,
    tag: c_int,
    comm: Handle<A, Comm>,
    flag: &Cell<c_int>,
    status: StatusOut<A>,
) -> Result {
    let (source, tag) = pattern::<A>(source, tag)?;
    let found = comm.get()?.iprobe(source, tag)?;
    flag.set(found.is_some().into());
    found.map_or(Ok(()), |found| status.report(found))
}
