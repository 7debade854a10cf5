//! Buffered sends, and the buffers of the process, of sessions and of communicators.

use std::cell::Cell;
use std::ffi::c_int;
use std::sync::Arc;

use rankwise_core::{self as core, AttachedBuffer, Status};

use super::point_to_point::destination;
use crate::class::Class;
use crate::error::{Result, ensure};
use crate::handle::Handle;
use crate::integer::Integer;
use crate::objects::{Comm, Datatype, ErrorTarget, Form, NewRequest, Request, Session};
use crate::pointer::{Address, unsigned};
use crate::{Abi, lifecycle};

pub fn bsend<A: Abi>(
    buf: Address,
    count: isize,
    datatype: Handle<A, Datatype>,
    dest: c_int,
    tag: c_int,
    handle: Handle<A, Comm>,
    form: Form<A>,
) -> Result {
    let (comm, data, (to, tag)) = (handle.get()?, buf.buffer(count, datatype)?, destination::<A>(dest, tag)?);
    let session = comm.group().session().and_then(|session| Handle::<A, Session>::from_bits(session).find());
    let (own, process) = (&comm.buffer, &lifecycle::running()?.buffer);
    let buffers = [own, session.map_or(process, |session| &session.buffer), process];
    // SAFETY: MPI requires the buffer to be readable during the call, in which it is copied.
    let send = || unsafe { comm.bsend(buffers.map(|buffer| &**buffer), data, to, tag) };
    match form.reserve(|| ErrorTarget::of(handle))? {
        Form::Blocking(_) => Ok(send()?),
        Form::Nonblocking(request) => request.publish(send().map(|()| core::Request::completed(Status::EMPTY))?),
        Form::Persistent(request) => request.publish(comm.bsend_init(buffers.map(Arc::clone), data, to, tag)?),
    }
}

fn process_buffer() -> Result<&'static AttachedBuffer> {
    Ok(&lifecycle::running()?.buffer)
}

fn attach<A: Abi>(attached: &AttachedBuffer, buffer: Address, size: isize) -> Result {
    let is_automatic = buffer.opaque() == A::BUFFER_AUTOMATIC;
    let size = if is_automatic { None } else { Some(unsigned(size, "size", Class::Arg)?) };
    ensure!(buffer.opaque() != 0 || size == Some(0), Buffer, "buffer is a null pointer");
    Ok(attached.attach(buffer.opaque(), size, A::BSEND_OVERHEAD as usize)?)
}

fn detach<A: Abi>(attached: &AttachedBuffer, address: Address, size: Integer) -> Result {
    let address = address.pointer_cell()?;
    let (buffer, bytes) = attached.detach();
    address.set(buffer);
    size.set_or_undefined::<A>(Some(bytes));
    Ok(())
}

fn iflush<A: Abi>(
    attached: &AttachedBuffer,
    target: Option<ErrorTarget>,
    request: &Cell<Handle<A, Request>>,
) -> Result {
    NewRequest::reserve(request, target)?.publish(attached.iflush())
}

fn flush(attached: &AttachedBuffer) -> Result {
    attached.flush();
    Ok(())
}

pub fn buffer_attach<A: Abi>(buffer: Address, size: isize) -> Result {
    attach::<A>(process_buffer()?, buffer, size)
}

pub fn buffer_detach<A: Abi>(address: Address, size: Integer) -> Result {
    detach::<A>(process_buffer()?, address, size)
}

pub fn buffer_flush<A: Abi>() -> Result {
    flush(process_buffer()?)
}

pub fn buffer_iflush<A: Abi>(request: &Cell<Handle<A, Request>>) -> Result {
    iflush(process_buffer()?, None, request)
}

pub fn comm_attach_buffer<A: Abi>(comm: Handle<A, Comm>, buffer: Address, size: isize) -> Result {
    attach::<A>(&comm.get()?.buffer, buffer, size)
}

pub fn comm_detach_buffer<A: Abi>(comm: Handle<A, Comm>, address: Address, size: Integer) -> Result {
    detach::<A>(&comm.get()?.buffer, address, size)
}

pub fn comm_flush_buffer<A: Abi>(comm: Handle<A, Comm>) -> Result {
    flush(&comm.get()?.buffer)
}

pub fn comm_iflush_buffer<A: Abi>(comm: Handle<A, Comm>, request: &Cell<Handle<A, Request>>) -> Result {
    iflush(&comm.get()?.buffer, ErrorTarget::of(comm), request)
}

pub fn session_attach_buffer<A: Abi>(session: Handle<A, Session>, buffer: Address, size: isize) -> Result {
    attach::<A>(&session.get()?.buffer, buffer, size)
}

pub fn session_detach_buffer<A: Abi>(session: Handle<A, Session>, address: Address, size: Integer) -> Result {
    detach::<A>(&session.get()?.buffer, address, size)
}

pub fn session_flush_buffer<A: Abi>(session: Handle<A, Session>) -> Result {
    flush(&session.get()?.buffer)
}

pub fn session_iflush_buffer<A: Abi>(session: Handle<A, Session>, request: &Cell<Handle<A, Request>>) -> Result {
    iflush(&session.get()?.buffer, ErrorTarget::of(session), request)
}
