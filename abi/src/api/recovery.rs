//! Carrying on after a failure (ULFM).

use std::cell::Cell;
use std::ffi::c_int;
use std::sync::Arc;

use rankwise_core as core;

use super::groups::publish;
use crate::Abi;
use crate::class::Class;
use crate::error::Result;
use crate::handle::Handle;
use crate::objects::{Comm, ErrorTarget, Group, NewRequest, Request};
use crate::pointer::unsigned;

type Old<A> = Handle<A, Comm>;

pub fn comm_revoke<A: Abi>(comm: Old<A>) -> Result {
    comm.get().map(|comm| comm.revoke())
}

pub fn comm_is_revoked<A: Abi>(comm: Old<A>, flag: &Cell<c_int>) -> Result {
    comm.get().map(|comm| flag.set(comm.is_revoked().into()))
}

pub fn comm_get_failed<A: Abi>(comm: Old<A>, group: &Cell<Handle<A, Group>>) -> Result {
    publish(comm.get()?.failed(), group)
}

pub fn comm_ack_failed<A: Abi>(comm: Old<A>, count: c_int, acknowledged: &Cell<c_int>) -> Result {
    acknowledged.set(comm.get()?.acknowledge_failures(unsigned(count, "num_to_ack", Class::Arg)?).size().cast_signed());
    Ok(())
}

pub fn comm_failure_ack<A: Abi>(comm: Old<A>) -> Result {
    comm.get().map(|comm| drop(comm.acknowledge_failures(usize::MAX)))
}

pub fn comm_failure_get_acked<A: Abi>(comm: Old<A>, group: &Cell<Handle<A, Group>>) -> Result {
    publish(comm.get()?.acknowledge_failures(0), group)
}

pub fn comm_agree<A: Abi>(comm: Old<A>, flag: &Cell<c_int>) -> Result {
    let (agreed, outcome) = comm.get()?.agree(flag.get().cast_unsigned());
    flag.set(agreed.cast_signed());
    Ok(outcome?)
}

pub fn comm_iagree<A: Abi>(comm: Old<A>, flag: &Cell<c_int>, request: &Cell<Handle<A, Request>>) -> Result {
    let (request, address) = (NewRequest::reserve(request, ErrorTarget::of(comm))?, flag.as_ptr().expose_provenance());
    // SAFETY: the program keeps its flag valid until a call has reported the request complete, and the first one runs this.
    let deliver = move |agreed| unsafe { std::ptr::with_exposed_provenance_mut::<u32>(address).write(agreed) };
    request.publish(comm.get()?.iagree(flag.get().cast_unsigned(), deliver))
}

pub fn comm_shrink<A: Abi>(comm: Old<A>, new: &Cell<Old<A>>) -> Result {
    let parent = comm.get()?;
    Handle::publish(Some(parent.shrink()?), parent.errhandler.get(), new)
}

pub fn comm_ishrink<A: Abi>(comm: Old<A>, new: &Cell<Old<A>>, request: &Cell<Handle<A, Request>>) -> Result {
    let (request, parent) = (NewRequest::reserve(request, ErrorTarget::of(comm))?, comm.get()?);
    let core: &Arc<core::Comm> = parent;
    new.set(Handle::created(core.clone(), parent.errhandler.get())?);
    // SAFETY: the request runs it.
    request.publish(core.ishrink(unsafe { new.get().completion() }))
}
