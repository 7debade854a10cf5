//! Sends, receives and probes.

use std::cell::Cell;
use std::ffi::c_int;

use rankwise_core::{Buffer, Matched, Mode, Request, Source, Status};

use crate::class::Class;
use crate::error::Result;
use crate::handle::{Handle, Reservation};
use crate::objects::{Comm, Datatype, ErrorTarget, Form, Message, NewRequest, Reserved};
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

/// Runs a call whose arguments are no plain message's, out of line, where it takes none of the common case's registers.
#[cold]
#[inline(never)]
fn outlined(call: impl FnOnce() -> Result) -> Result {
    call()
}

/// The communicator of a plain message. Only a blocking one needs it once it has started, when another thread may free it.
#[inline(always)]
fn plain_comm<'call, A: Abi>(comm: Handle<A, Comm>, form: &Form<A>) -> Option<&'call rankwise_core::Comm> {
    if matches!(form, Form::Nonblocking(_)) { Some(comm.find()?) } else { comm.unheld() }
}

#[inline(always)]
fn send_in_mode<A: Abi>(
    mode: Mode,
    data: Buffer,
    (to, tag): (Option<u32>, u32),
    comm: Handle<A, Comm>,
    form: Reserved<A>,
) -> Result {
    comm.while_held(
        #[inline(always)]
        // SAFETY: MPI forbids the program to change or free the buffer until the send has completed.
        |core| unsafe {
            match form {
                Form::Blocking(_) => Ok(core.send(data, to, tag, mode)?),
                Form::Nonblocking(request) => request.publish(core.isend(data, to, tag, mode)?),
                Form::Persistent(request) => request.publish(core.send_init(data, to, tag, mode)?),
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
    // A negative rank or tag is out of range as an unsigned number.
    let plain = if let Some(core) = plain_comm(comm, &form)
        && let Some(data) = buf.plain(count, datatype)
    {
        // SAFETY: MPI forbids the program to change or free the buffer until the send has completed.
        unsafe { core.plain_send(data, dest.cast_unsigned(), tag.cast_unsigned()) }
    } else {
        None
    };
    let general = move |form: Form<A>| {
        let form = form.reserve(|| ErrorTarget::of(comm))?;
        send_in_mode(Mode::Standard, buf.buffer(count, datatype)?, destination::<A>(dest, tag)?, comm, form)
    };
    match (plain, form) {
        (Some(message), Form::Blocking(_)) => Ok(message.complete().result().map(drop)?),
        (Some(message), Form::Nonblocking(out)) => {
            let instance = lifecycle::instance()?;
            NewRequest::reserve(out, ErrorTarget::of(comm))?.publish(message.start(instance))
        }
        (None, Form::Blocking(status)) => outlined(move || general(Form::Blocking(status))),
        (None, Form::Nonblocking(out)) => outlined(move || general(Form::Nonblocking(out))),
        (_, form @ Form::Persistent(_)) => general(form),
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
    let form = form.reserve(|| ErrorTarget::of(comm))?;
    send_in_mode(Mode::Synchronous, buf.buffer(count, datatype)?, destination::<A>(dest, tag)?, comm, form)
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
    // Any other negative source or tag is out of range as an unsigned number.
    let unless = |value: c_int, wildcard| (value != wildcard).then_some(value.cast_unsigned());
    let plain = if let Some(core) = plain_comm(comm, &form)
        && let Some(into) = buf.plain(count, datatype)
    {
        // SAFETY: MPI forbids the program to touch the buffer until the receive has completed.
        unsafe { core.plain_receive(into, unless(source, A::ANY_SOURCE), unless(tag, A::ANY_TAG)) }
    } else {
        None
    };
    let general = move |form| recv_general(buf, count, datatype, source, tag, comm, form);
    match (plain, form) {
        (Some(message), Form::Blocking(status)) => status.report(message.complete()),
        (Some(message), Form::Nonblocking(out)) => {
            let instance = lifecycle::instance()?;
            NewRequest::reserve(out, ErrorTarget::of(comm))?.publish(message.start(instance))
        }
        (None, Form::Blocking(status)) => outlined(move || general(Form::Blocking(status))),
        (None, Form::Nonblocking(out)) => outlined(move || general(Form::Nonblocking(out))),
        (_, form @ Form::Persistent(_)) => general(form),
    }
}

#[inline(always)]
fn recv_general<A: Abi>(
    buf: Address,
    count: isize,
    datatype: Handle<A, Datatype>,
    source: c_int,
    tag: c_int,
    comm: Handle<A, Comm>,
    form: Form<A>,
) -> Result {
    let form = form.reserve(|| ErrorTarget::of(comm))?;
    comm.while_held(
        #[inline(always)]
        |core| {
            let (into, (source, tag)) = (buf.buffer(count, datatype)?, pattern::<A>(source, tag)?);
            // SAFETY: MPI forbids the program to touch the buffer until the receive has completed.
            unsafe {
                match form {
                    Form::Blocking(status) => status.report(core.recv(into, source, tag)?),
                    Form::Nonblocking(request) => request.publish(core.irecv(into, source, tag)?),
                    Form::Persistent(request) => request.publish(core.recv_init(into, source, tag)?),
                }
            }
        },
    )
}

/// Runs `call` with a receive buffer whose datatype is kept until it returns. The receive starts after the send, whose
/// arrival may tell another thread that it can free the datatype.
#[inline(always)]
fn with_datatype_held(into: Buffer, call: impl FnOnce(Buffer) -> Result) -> Result {
    let held = table::is_shared().then(|| into.layout.clone());
    call(Buffer { layout: held.as_ref().unwrap_or(into.layout), ..into })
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
    with_datatype_held(
        into,
        #[inline(always)]
        |into| {
            comm.while_held(
                #[inline(always)]
                |core| {
                    let ((to, sendtag), (from, recvtag)) =
                        (destination::<A>(dest, sendtag)?, pattern::<A>(source, recvtag)?);
                    let (send, receive) = ((data, to, sendtag), (into, from, recvtag));
                    // SAFETY: MPI forbids the program to touch the buffers until the operation has completed.
                    unsafe {
                        match form.reserve(|| ErrorTarget::of(comm))? {
                            Form::Blocking(status) => status.report(core.sendrecv(send, receive)?),
                            Form::Nonblocking(request) => request.publish(core.isendrecv(send, receive)?),
                            Form::Persistent(_) => unreachable!("MPI has no persistent sendrecv"),
                        }
                    }
                },
            )
        },
    )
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
    with_datatype_held(buf.buffer(count, datatype)?, |buffer| {
        comm.while_held(|core| {
            let (to, from) = (destination::<A>(dest, sendtag)?, pattern::<A>(source, recvtag)?);
            // SAFETY: MPI forbids the program to touch the buffer until the operation has completed.
            unsafe {
                match form.reserve(|| ErrorTarget::of(comm))? {
                    Form::Blocking(status) => status.report(core.sendrecv_replace(buffer, to, from)?),
                    Form::Nonblocking(request) => request.publish(core.isendrecv_replace(buffer, to, from)?),
                    Form::Persistent(_) => unreachable!("MPI has no persistent sendrecv"),
                }
            }
        })
    })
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
fn publish_message<A: Abi>(
    (matched, found): (Matched, Status),
    (reservation, target): (Reservation<A, Message>, Option<ErrorTarget>),
    message: &Cell<Handle<A, Message>>,
    status: StatusOut<A>,
) -> Result {
    message.set(match found.source {
        Source::Null => Handle::from_bits(A::MESSAGE_NO_PROC),
        _ => reservation.fill(Message { matched, target }),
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
    let reserved = (Handle::reserve()?, ErrorTarget::of(comm));
    comm.while_held(|core| publish_message(core.mprobe(source, tag)?, reserved, message, status))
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
    let reserved = (Handle::reserve()?, ErrorTarget::of(comm));
    let found = comm.get()?.improbe(source, tag)?;
    flag.set(found.is_some().into());
    message.set(Handle::null());
    found.map_or(Ok(()), |found| publish_message(found, reserved, message, status))
}

pub fn mrecv<A: Abi>(
    buf: Address,
    count: isize,
    datatype: Handle<A, Datatype>,
    message: &Cell<Handle<A, Message>>,
    form: Form<A>,
) -> Result {
    let is_real = message.get().bits() != A::MESSAGE_NO_PROC;
    let target = if is_real { message.get().get()?.target } else { None };
    let receive = || {
        let (into, form) = (buf.unused_if(!is_real).buffer(count, datatype)?, form.reserve(|| target)?);
        let started = if is_real {
            // SAFETY: this call holds no reference to the message, and MPI forbids the program to touch the buffer until
            // the receive has completed.
            unsafe { Handle::take(message)?.matched.irecv(into) }?
        } else {
            message.set(Handle::null());
            Request::completed(Status::NULL)
        };
        match form {
            Form::Blocking(status) => status.report(started.wait_and_advance(lifecycle::instance()?)),
            Form::Nonblocking(request) => request.publish(started),
            Form::Persistent(_) => unreachable!("MPI has no persistent matched receive"),
        }
    };
    receive().map_err(|error| error.raised_on(target))
}
