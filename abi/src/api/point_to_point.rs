//! Sends, receives and probes.

use std::cell::Cell;
use std::ffi::c_int;

use rankwise_core::{Buffer, Matched, Mode, Source, Status};

use crate::buffered::{as_buffer, packed_copy};
use crate::class::Class;
use crate::error::Result;
use crate::handle::{Handle, Reservation};
use crate::objects::{Comm, Datatype, Exchange, Form, Message, NewRequest, Reserved, Route, State};
use crate::pointer::{Address, StatusOut, unsigned};
use crate::{Abi, lifecycle, table};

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
    form: Reserved<A>,
) -> Result {
    // SAFETY: the program vouches for its buffer until the operation ends.
    comm.while_held(
        #[inline(always)]
        |core| unsafe {
            match form {
                Form::Blocking(_) => Ok(core.send_in_full(data, to, tag, mode)?),
                Form::Nonblocking(request) => request.started(core.isend_in_full(data, to, tag, mode)?),
                Form::Persistent(request) => request.persistent(core.send_init(data, to, tag, mode)?),
            }
        },
    )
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
    let in_full =
        move |form| send_in(Mode::Standard, buf.buffer(count, datatype)?, destination::<A>(dest, tag)?, comm, form);
    // A negative rank or tag is out of range here too.
    let (to, label, plain) = (dest.cast_unsigned(), tag.cast_unsigned(), buf.plain(count, datatype).zip(comm.find()));
    match form {
        Form::Blocking(status) => match plain {
            // SAFETY: the program vouches for its buffer.
            Some((data, core)) if unsafe { core.send_at_once(data, to, label, true) } => Ok(()),
            _ => apart(move || in_full(Form::Blocking(status))),
        },
        Form::Nonblocking(out) => {
            let request = NewRequest::reserve(out, Route::of(comm))?;
            match plain {
                // SAFETY: the program vouches for its buffer.
                Some((data, core)) if unsafe { core.send_at_once(data, to, label, false) } => {
                    request.started(core.sent())
                }
                _ => apart(move || in_full(Form::Nonblocking(request))),
            }
        }
        Form::Persistent(_) => in_full(form.reserve(|| Route::of(comm))?),
    }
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
    let form = form.reserve(|| Route::of(comm))?;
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
    let in_full = move |form| recv_in_full(buf, count, datatype, source, tag, comm, form);
    // Any other negative source or tag is out of range there too.
    let unless = |value: c_int, wildcard| (value != wildcard).then_some(value.cast_unsigned());
    let (from, label) = (unless(source, A::ANY_SOURCE), unless(tag, A::ANY_TAG));
    let plain = buf.plain(count, datatype).zip(comm.find());
    match form {
        Form::Blocking(status) => {
            if let Some((into, core)) = plain
                // SAFETY: the program vouches for its buffer.
                && let Some((source, tag, bytes)) = unsafe { core.recv_at_once(into, from, label) }
            {
                status.set(source.cast_signed(), tag.cast_signed(), bytes, false);
                return Ok(());
            }
            apart(move || in_full(Form::Blocking(status)))
        }
        Form::Nonblocking(out) => {
            let request = NewRequest::reserve(out, Route::of(comm))?;
            if let Some((into, core)) = plain
                // SAFETY: the program vouches for its buffer until the operation ends.
                && let Some(active) = unsafe { core.irecv_at_once(into, from, label) }
            {
                return request.started(active);
            }
            apart(move || in_full(Form::Nonblocking(request)))
        }
        Form::Persistent(_) => in_full(form.reserve(|| Route::of(comm))?),
    }
}

#[inline(always)]
fn recv_in_full<A: Abi>(
    buf: Address,
    count: isize,
    datatype: Handle<A, Datatype>,
    source: c_int,
    tag: c_int,
    comm: Handle<A, Comm>,
    form: Reserved<A>,
) -> Result {
    comm.while_held(
        #[inline(always)]
        |core| {
            let (into, (source, tag)) = (buf.buffer(count, datatype)?, pattern::<A>(source, tag)?);
            // SAFETY: the program vouches for its buffer until the operation ends.
            unsafe {
                match form {
                    Form::Blocking(status) => status.report(core.recv_in_full(into, source, tag)?),
                    Form::Nonblocking(request) => request.started(core.irecv(into, source, tag)?),
                    Form::Persistent(request) => request.persistent(core.recv_init(into, source, tag)?),
                }
            }
        },
    )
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
    // The receive starts after the send, whose arrival may tell another thread that it can free the datatype.
    let held = table::is_shared().then(|| into.layout.clone());
    let into = Buffer { layout: held.as_ref().unwrap_or(into.layout), ..into };
    comm.while_held(
        #[inline(always)]
        |core| {
            let ((to, send_tag), (source, recv_tag)) =
                (destination::<A>(dest, send_tag)?, pattern::<A>(source, recv_tag)?);
            // SAFETY: the program vouches for its buffers until the operation ends, and `copy` is kept as long.
            unsafe {
                match form.reserve(|| Route::of(comm))? {
                    Form::Blocking(status) => {
                        status.report(core.sendrecv((data, to, send_tag), (into, source, recv_tag))?)
                    }
                    Form::Nonblocking(request) => {
                        // Both halves are checked before either starts.
                        let send = core.send_init(data, to, send_tag, Mode::Standard)?;
                        let receive = core.irecv(into, source, recv_tag)?;
                        let has_both_peers = to.is_some() && source != Source::Null;
                        let exchange = Exchange { send: send.start(), receive, copy, has_both_peers };
                        request.publish(State::Exchange(exchange.into()), None)
                    }
                    Form::Persistent(_) => unreachable!("MPI has no persistent exchange"),
                }
            }
        },
    )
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
    comm.while_held(|core| status.report(core.probe(source, tag)?))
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

/// A message that has been matched cannot be put back, so its handle was reserved before the probe.
fn hand_over<A: Abi>(
    (matched, found): (Matched, Status),
    (reservation, route): (Reservation<A, Message>, Option<Route>),
    message: &Cell<Handle<A, Message>>,
    status: StatusOut<A>,
) -> Result {
    message.set(match found.source {
        Source::Null => Handle::from_bits(A::MESSAGE_NO_PROC),
        _ => reservation.fill(Message { matched, route }),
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
    let reserved = (Handle::reserve()?, Route::of(comm));
    comm.while_held(|core| hand_over(core.mprobe(source, tag)?, reserved, message, status))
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
    let reserved = (Handle::reserve()?, Route::of(comm));
    let found = comm.get()?.improbe(source, tag)?;
    flag.set(found.is_some().into());
    message.set(Handle::null());
    found.map_or(Ok(()), |found| hand_over(found, reserved, message, status))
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
        let (into, form) = (buf.unused_if(!is_real).buffer(count, datatype)?, form.reserve(|| route)?);
        let state = if is_real {
            // SAFETY: this call holds no reference to the message, and the program vouches for its buffer.
            State::Active(unsafe { Handle::take(message)?.matched.irecv(into) }?)
        } else {
            message.set(Handle::null());
            State::Ended(Status { source: Source::Null, ..Status::EMPTY })
        };
        match form {
            Form::Blocking(status) => {
                let outcome = state.wait();
                lifecycle::running()?.runtime.advance_others();
                status.report(outcome)
            }
            Form::Nonblocking(request) => request.publish(state, None),
            Form::Persistent(_) => unreachable!("MPI has no persistent matched receive"),
        }
    };
    receive().map_err(|error| error.routed(route))
}
