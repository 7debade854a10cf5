//! Buffered sends, and the buffers of the process and of communicators.

use std::cell::Cell;
use std::ffi::c_int;
use std::ptr;
use std::sync::Arc;

use rankwise_core::{Buffer, Mode, Status};

use super::point_to_point::destination;
use crate::buffered::{Pool, SHARED, wait_for};
use crate::class::Class;
use crate::error::{Result, ensure};
use crate::handle::Handle;
use crate::integer::Integer;
use crate::objects::{Comm, Datatype, Extra, Form, NewRequest, Request, Route, State};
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
    match form {
        Form::Blocking(_) => comm.pool.send::<A>(comm, data, to, tag),
        Form::Nonblocking(request) => {
            let request = NewRequest::reserve(request, Route::of(handle))?;
            comm.pool.send::<A>(comm, data, to, tag)?;
            request.publish(State::Ended(Status::EMPTY), None)
        }
        Form::Persistent(request) => {
            // Only the checks are wanted.
            comm.send_init(data, to, tag, Mode::Standard)?;
            let (core, pool, layout) = (Arc::clone(comm), comm.pool.clone(), data.layout.clone());
            let (address, count) = (buf.opaque(), data.count);
            let send = move || {
                pool.send::<A>(
                    &core,
                    Buffer { base: ptr::with_exposed_provenance(address), count, layout: &layout },
                    to,
                    tag,
                )
            };
            Request::publish(State::Inactive, Some(Extra::Buffered(Box::new(send))), Route::of(handle), request)
        }
    }
}

fn shared() -> Result<&'static Pool> {
    lifecycle::running().map(|_| &SHARED)
}

fn attach<A: Abi>(pool: &Pool, buffer: Address, size: isize) -> Result {
    let is_automatic = buffer.opaque() == A::BUFFER_AUTOMATIC;
    let size = if is_automatic { None } else { Some(unsigned(size, "size", Class::Arg)?) };
    ensure!(buffer.opaque() != 0 || size == Some(0), Buffer, "buffer is a null pointer");
    pool.attach(buffer.opaque(), size)
}

fn detach<A: Abi>(pool: &Pool, address: Address, size: Integer) -> Result {
    let address = address.pointer_cell()?;
    let (buffer, bytes) = pool.detach()?;
    address.set(buffer);
    size.set_or_undefined::<A>(Some(bytes));
    Ok(())
}

fn iflush<A: Abi>(pool: &Pool, route: Option<Route>, request: &Cell<Handle<A, Request>>) -> Result {
    Request::publish(State::Ended(Status::EMPTY), Some(Extra::Flush(pool.sends())), route, request)
}

pub fn buffer_attach<A: Abi>(buffer: Address, size: isize) -> Result {
    attach::<A>(shared()?, buffer, size)
}

pub fn buffer_detach<A: Abi>(address: Address, size: Integer) -> Result {
    detach::<A>(shared()?, address, size)
}

pub fn buffer_flush<A: Abi>() -> Result {
    wait_for(&shared()?.sends())
}

pub fn buffer_iflush<A: Abi>(request: &Cell<Handle<A, Request>>) -> Result {
    iflush(shared()?, None, request)
}

pub fn comm_attach_buffer<A: Abi>(comm: Handle<A, Comm>, buffer: Address, size: isize) -> Result {
    attach::<A>(&comm.get()?.pool, buffer, size)
}

pub fn comm_detach_buffer<A: Abi>(comm: Handle<A, Comm>, address: Address, size: Integer) -> Result {
    detach::<A>(&comm.get()?.pool, address, size)
}

pub fn comm_flush_buffer<A: Abi>(comm: Handle<A, Comm>) -> Result {
    wait_for(&comm.get()?.pool.sends())
}

pub fn comm_iflush_buffer<A: Abi>(comm: Handle<A, Comm>, request: &Cell<Handle<A, Request>>) -> Result {
    iflush(&comm.get()?.pool, Route::of(comm), request)
}
