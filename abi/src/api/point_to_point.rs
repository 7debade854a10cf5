//! Sends, receives and probes.

use std::cell::Cell;
use std::ffi::c_int;

use rankwise::raw::{Buffer, Matched, Mode, Source, Status};

use crate::Abi;
use crate::buffered::{Sending, as_buffer, packed_copy};
use crate::class::Class;
use crate::error::Result;
use crate::handle::Handle;
use crate::objects::{Comm, Datatype, Extra, Form, Message, Request, Route, State};
use crate::pointer::{Address, StatusOut, unsigned};

/// Whom a message goes to, and its tag.
#[inline(always)]
pub(super) fn destination<A: Abi>(rank: c_int, tag: c_int) -> Result<(Option<u32>, u32)> {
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

/// Runs the general form of a call whose quick attempt has given way, where it cannot take that attempt's registers.
#[cold]
#[inline(never)]
fn apart(call: impl FnOnce() -> Result) -> Result {
    call()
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
            Form::Blocking(_) => Ok(core.send_in_full(data, to, tag, mode)?),
            Form::Nonblocking(request) => Request::started(core.isend_in_full(data, to, tag, mode)?, comm, request),
            Form::Persistent(request) => Request::persistent(core.send_init(data, to, tag, mode)?, comm, request),
        }
    }
}

#[inline(always)]
pub fn send<A: Abi>(
    buf: Address,
    count: isize,
    datatype: Handle<A, Datatype>,
    dest: c_int,
    tag: c_int,
    comm: Handle<A, Comm>,
    form: Form<A>,
) -> Result {
    // A negative rank or tag is out of range here too.
    if !matches!(form, Form::Persistent(_)) && let Some(data) = buf.plain(count, datatype) && let Some(core) = comm.find()
 // SAFETY: the program vouches for its buffer.
 && unsafe { core.send_at_once(data, dest.cast_unsigned(), tag.cast_unsigned(), matches!(form, Form::Blocking(_))) }
    {
        return if let Form::Nonblocking(request) = form {
            Request::started(core.sent(), comm, request)
        } else {
            Ok(())
        };
    }
    apart(move || send_in(Mode::Standard, buf.buffer(count, datatype)?, destination::<A>(dest, tag)?, comm, form))
}

#[inline(always)]
pub fn ssend<A: Abi>(
    buf: Address,
    count: isize,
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
    count: isize,
    datatype: Handle<A, Datatype>,
    source: c_int,
    tag: c_int,
    comm: Handle<A, Comm>,
    form: Form<A>,
) -> Result {
    if let Some(into) = buf.plain(count, datatype)
        && let Some(core) = comm.find()
    {
        // Any other negative source or tag is out of range there too.
        let unless = |value: c_int, wildcard| (value != wildcard).then_some(value.cast_unsigned());
        let (source, tag) = (unless(source, A::ANY_SOURCE), unless(tag, A::ANY_TAG));
        // SAFETY: the program vouches for its buffer until the operation ends.
        unsafe {
            match form {
                Form::Blocking(status) if let Some((source, tag, bytes)) = core.recv_at_once(into, source, tag) => {
                    status.set(source.cast_signed(), tag.cast_signed(), bytes, false);
                    return Ok(());
                }
                Form::Nonblocking(request) if let Some(active) = core.irecv_at_once(into, source, tag) => {
                    return Request::started(active, comm, request);
                }
                _ => {}
            }
        }
    }
    apart(move || recv_in_full(buf, count, datatype, source, tag, comm, form))
}

#[inline(always)]
fn recv_in_full<A: Abi>(
    buf: Address,
    count: isize,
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
            Form::Blocking(status) => status.report(core.recv_in_full(into, source, tag)?),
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
                let send = Extra::Exchange(Sending { request: send.start(), copy });
                Request::publish(State::Active(receive), Some(send), Route::of(comm), request)
            }
            Form::Persistent(_) => unreachable!("MPI has no persistent exchange"),
        }
    }
}

#[inline(always)]
pub fn sendrecv<A: Abi>(
    sendbuf: Address,
    sendcount: isize,
    sendtype: Handle<A, Datatype>,
    dest: c_int,
    sendtag: c_int,
    recvbuf: Address,
    recvcount: isize,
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
    count: isize,
    datatype: Handle<A, Datatype>,
    dest: c_int,
    sendtag: c_int,
    source: c_int,
    recvtag: c_int,
    comm: Handle<A, Comm>,
    form: Form<A>,
) -> Result {
    let into = buf.buffer(count, datatype)?;
    let copy = packed_copy(into)?;
    let data = as_buffer::<A>(&copy)?;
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

fn hand_over<A: Abi>(
    (matched, found): (Matched, Status),
    comm: Handle<A, Comm>,
    message: &Cell<Handle<A, Message>>,
    status: StatusOut<A>,
) -> Result {
    message.set(match found.source {
        Source::Null => Handle::from_bits(A::MESSAGE_NO_PROC),
        _ => Handle::new(Message { matched, route: Route::of(comm) })?,
    });
    status.report(found)
}

pub fn mprobe<A: Abi>(
    source: c_int,
    tag: c_int,
    comm: Handle<A, Comm>,
    message: &Cell<Handle<A, Message>>,
    status: StatusOut<A>,
) -> Result {
    let (source, tag) = pattern::<A>(source, tag)?;
    hand_over(comm.get()?.mprobe(source, tag)?, comm, message, status)
}

pub fn improbe<A: Abi>(
    source: c_int,
    tag: c_int,
    comm: Handle<A, Comm>,
    flag: &Cell<c_int>,
    message: &Cell<Handle<A, Message>>,
    status: StatusOut<A>,
) -> Result {
    let (source, tag) = pattern::<A>(source, tag)?;
    let found = comm.get()?.improbe(source, tag)?;
    flag.set(found.is_some().into());
    message.set(Handle::null());
    found.map_or(Ok(()), |found| hand_over(found, comm, message, status))
}

pub fn mrecv<A: Abi>(
    buf: Address,
    count: isize,
    datatype: Handle<A, Datatype>,
    message: &Cell<Handle<A, Message>>,
    form: Form<A>,
) -> Result {
    let is_real = message.get().bits() != A::MESSAGE_NO_PROC;
    let route = if is_real { message.get().get()?.route } else { None };
    let receive = || {
        let into = buf.unused_if(!is_real).buffer(count, datatype)?;
        let state = if is_real {
            // SAFETY: this call holds no reference to the message, and the program vouches for its buffer.
            State::Active(unsafe { Handle::take(message)?.matched.irecv(into) }?)
        } else {
            message.set(Handle::null());
            State::Ended(Status { source: Source::Null, ..Status::EMPTY })
        };
        match form {
            Form::Blocking(status) => status.report(state.wait()),
            Form::Nonblocking(request) => Request::publish(state, None, route, request),
            Form::Persistent(_) => unreachable!("MPI has no persistent matched receive"),
        }
    };
    receive().map_err(|error| error.routed(route))
}
