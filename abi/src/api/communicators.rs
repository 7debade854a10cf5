//! Communicators, within one group and between two.

use std::cell::Cell;
use std::ffi::c_int;
use std::sync::Arc;

use rankwise_core::{self as core, HardwareSplit, Resource};

use super::groups::{comparison, publish};
use crate::class::Class;
use crate::error::{Result, ensure, error};
use crate::handle::Handle;
use crate::objects::{Comm, Errhandler, ErrorTarget, Group, Info, NewRequest, Request, check_hints};
use crate::pointer::{ArrayOut, unsigned};
use crate::{Abi, lifecycle, lock};

type Old<A> = Handle<A, Comm>;
type New<'call, A> = &'call Cell<Handle<A, Comm>>;

#[inline]
pub fn comm_size<A: Abi>(comm: Old<A>, size: &Cell<c_int>) -> Result {
    size.set(comm.get()?.size().cast_signed());
    Ok(())
}

#[inline]
pub fn comm_rank<A: Abi>(comm: Old<A>, rank: &Cell<c_int>) -> Result {
    rank.set(comm.get()?.rank().cast_signed());
    Ok(())
}

pub fn comm_group<A: Abi>(comm: Old<A>, group: &Cell<Handle<A, Group>>) -> Result {
    publish(comm.get()?.group().clone(), group)
}

pub fn comm_compare<A: Abi>(left: Old<A>, right: Old<A>, result: &Cell<c_int>) -> Result {
    result.set(comparison::<A>(left.get()?.compare(right.get()?)));
    Ok(())
}

/// A handle for `core`, with what a duplicate of `comm` inherits.
fn duplicate<A: Abi>(comm: Old<A>, core: Arc<core::Comm>, info: Handle<A, Info>, new: New<A>) -> Result {
    let parent = comm.get()?;
    new.set(Handle::created(core, parent.errhandler.get())?);
    comm_set_info(new.get(), info)?;
    parent.attributes.copy_to(comm.bits(), &new.get().get()?.attributes).map_err(|error| {
        // The first error is the one to report.
        let _ = comm_free(new);
        new.set(Handle::null());
        error.into()
    })
}

pub fn comm_dup<A: Abi>(comm: Old<A>, new: New<A>) -> Result {
    comm_dup_with_info(comm, Handle::null(), new)
}

pub fn comm_dup_with_info<A: Abi>(comm: Old<A>, info: Handle<A, Info>, new: New<A>) -> Result {
    check_hints(info)?;
    duplicate(comm, comm.get()?.dup()?.into(), info, new)
}

pub fn comm_idup<A: Abi>(comm: Old<A>, new: New<A>, request: &Cell<Handle<A, Request>>) -> Result {
    comm_idup_with_info(comm, Handle::null(), new, request)
}

pub fn comm_idup_with_info<A: Abi>(
    comm: Old<A>,
    info: Handle<A, Info>,
    new: New<A>,
    request: &Cell<Handle<A, Request>>,
) -> Result {
    check_hints(info)?;
    let parent: &Arc<core::Comm> = comm.get()?;
    let request = NewRequest::reserve(request, ErrorTarget::of(comm))?;
    let idup = parent.idup()?;
    duplicate(comm, parent.clone(), info, new)?;
    // SAFETY: the request runs it.
    request.publish(idup.into_request(unsafe { new.get().completion() }))
}

pub fn comm_split<A: Abi>(comm: Old<A>, color: c_int, key: c_int, new: New<A>) -> Result {
    let color = if color == A::UNDEFINED { None } else { Some(unsigned(color, "color", Class::Arg)? as u32) };
    comm.create_child(new, |comm| comm.split(color, key))
}

pub fn comm_split_type<A: Abi>(comm: Old<A>, kind: c_int, key: c_int, info: Handle<A, Info>, new: New<A>) -> Result {
    const KEY: &str = "mpi_hw_resource_type";
    let set = info.hint("mpi_pset_name")?.filter(|_| kind == A::COMM_TYPE_RESOURCE_GUIDED);
    if let Some(set) = set {
        return comm.create_child(new, |comm| comm.split_by_process_set(&set, key));
    }
    let named = info.hint(KEY)?.and_then(|name| Resource::named(&name));
    let split = if kind == A::COMM_TYPE_SHARED {
        HardwareSplit::Guided(Resource::SHARED_MEMORY)
    } else if kind == A::COMM_TYPE_HW_GUIDED || kind == A::COMM_TYPE_RESOURCE_GUIDED {
        named.map_or(HardwareSplit::Absent, HardwareSplit::Guided)
    } else if kind == A::COMM_TYPE_HW_UNGUIDED {
        HardwareSplit::Unguided
    } else {
        let is_known = kind == A::UNDEFINED || Some(kind) == A::MPIX_COMM_TYPE_NEIGHBORHOOD;
        ensure!(is_known, Arg, "split_type is {kind}, which is no MPI_COMM_TYPE_ constant");
        HardwareSplit::Absent
    };
    comm.create_child(new, |comm| {
        let (part, resource) = comm.split_by_hardware(split, key)?.unzip();
        if let (HardwareSplit::Unguided, Some(info), Some(resource)) = (split, info.find(), resource) {
            info.set(KEY, resource.name());
        }
        Ok(part)
    })
}

pub fn comm_create<A: Abi>(comm: Old<A>, group: Handle<A, Group>, new: New<A>) -> Result {
    let group = group.get()?;
    comm.create_child(new, |comm| comm.create(group))
}

pub fn comm_create_group<A: Abi>(comm: Old<A>, group: Handle<A, Group>, tag: c_int, new: New<A>) -> Result {
    let (group, tag) = (group.get()?, unsigned(tag, "tag", Class::Tag)? as u32);
    comm.create_child(new, |comm| comm.create_group(group, tag))
}

/// Makes a communicator that has no parent. An error goes to `handler`.
fn create_without_parent<A: Abi>(
    tag: &[u8],
    info: Handle<A, Info>,
    handler: Handle<A, Errhandler>,
    new: New<A>,
    make: &dyn Fn(&core::Instance) -> Result<Option<core::Comm>>,
) -> Result {
    // MPICH takes a null handler for the default one.
    let handler = if handler.is_null() { core::Errhandler::FATAL } else { handler.handler()? };
    let made = || {
        ensure!(tag.len() <= A::MAX_STRINGTAG_LEN as usize, Arg, "stringtag is longer than MPI_MAX_STRINGTAG_LEN");
        check_hints(info)?;
        Handle::publish(make(lifecycle::instance()?)?, handler, new)?;
        if new.get().is_null() { Ok(()) } else { comm_set_info(new.get(), info) }
    };
    made().map_err(|error| error.raised_on(Some(ErrorTarget::of_handler::<A>(handler))))
}

pub fn comm_create_from_group<A: Abi>(
    group: Handle<A, Group>,
    tag: &[u8],
    info: Handle<A, Info>,
    handler: Handle<A, Errhandler>,
    new: New<A>,
) -> Result {
    create_without_parent(tag, info, handler, new, &|instance| Ok(core::Comm::from_group(instance, group.get()?, tag)?))
}

pub fn intercomm_create_from_groups<A: Abi>(
    local: Handle<A, Group>,
    leader: c_int,
    remote: Handle<A, Group>,
    remote_leader: c_int,
    tag: &[u8],
    info: Handle<A, Info>,
    handler: Handle<A, Errhandler>,
    new: New<A>,
) -> Result {
    create_without_parent(tag, info, handler, new, &|instance| {
        let (local, remote) = (local.get()?, remote.get()?);
        if local.size() == 0 || remote.size() == 0 {
            return Ok(None);
        }
        let leader = unsigned(leader, "local_leader", Class::Rank)? as u32;
        let remote_leader = unsigned(remote_leader, "remote_leader", Class::Rank)? as u32;
        Ok(Some(core::Comm::from_groups(instance, (local, leader), (remote, remote_leader), tag)?))
    })
}

pub fn comm_free<A: Abi>(comm: New<A>) -> Result {
    let free = || -> Result {
        let this = comm.get().get()?;
        comm.get().ensure_not_predefined()?;
        this.attributes.clear(comm.get().bits())?;
        this.buffer.detach();
        // SAFETY: `this` is not used again, and operations in progress need no reference.
        drop(unsafe { Handle::take(comm) }?);
        Errhandler::destroy_unreferenced();
        Ok(())
    };
    free().map_err(|error| error.raised_on(ErrorTarget::of(comm.get())))
}

pub fn comm_disconnect<A: Abi>(comm: New<A>) -> Result {
    let disconnect = || -> Result {
        let this = comm.get().get()?;
        comm.get().ensure_not_predefined()?;
        // The callbacks and the buffered sends may still need the other side.
        this.attributes.clear(comm.get().bits())?;
        this.buffer.flush();
        Ok(this.disconnect()?)
    };
    disconnect().map_err(|error| error.raised_on(ErrorTarget::of(comm.get())))?;
    comm_free(comm)
}

pub fn comm_set_name<A: Abi>(comm: Old<A>, name: &[u8]) -> Result {
    *lock(&comm.get()?.name) = name.trim_ascii_end().into();
    comm.get()?.label.reset();
    Ok(())
}

pub fn comm_get_name<A: Abi>(comm: Old<A>, out: ArrayOut<u8>, len: &Cell<c_int>) -> Result {
    let name = if comm.is_null() { "MPI_COMM_NULL".into() } else { lock(&comm.get()?.name).clone() };
    len.set(out.write_text(A::MAX_OBJECT_NAME, &name)?);
    Ok(())
}

pub fn comm_set_info<A: Abi>(comm: Old<A>, info: Handle<A, Info>) -> Result {
    let hints = &comm.get()?.hints;
    if !info.is_null() {
        hints.update(info.readable()?);
    }
    Ok(())
}

pub fn comm_get_info<A: Abi>(comm: Old<A>, info: &Cell<Handle<A, Info>>) -> Result {
    super::info::publish(comm.get()?.hints.to_info(), info)
}

pub fn comm_test_inter<A: Abi>(comm: Old<A>, flag: &Cell<c_int>) -> Result {
    flag.set(comm.get()?.is_inter().into());
    Ok(())
}

fn remote_group(comm: &Comm) -> Result<&core::Group> {
    comm.remote_group().ok_or_else(|| error!(Comm, "only an intercommunicator has a remote group"))
}

pub fn comm_remote_size<A: Abi>(comm: Old<A>, size: &Cell<c_int>) -> Result {
    size.set(remote_group(comm.get()?)?.size().cast_signed());
    Ok(())
}

pub fn comm_remote_group<A: Abi>(comm: Old<A>, group: &Cell<Handle<A, Group>>) -> Result {
    publish(remote_group(comm.get()?)?.clone(), group)
}

pub fn intercomm_create<A: Abi>(
    local: Old<A>,
    leader: c_int,
    peer_comm: Old<A>,
    remote_leader: c_int,
    tag: c_int,
    new: New<A>,
) -> Result {
    let leader = unsigned(leader, "local_leader", Class::Rank)? as u32;
    let bridge = || -> Result<(&core::Comm, u32, u32)> {
        let remote_leader = unsigned(remote_leader, "remote_leader", Class::Rank)?;
        Ok((peer_comm.get()?, remote_leader as u32, unsigned(tag, "tag", Class::Tag)? as u32))
    };
    local.create_child(new, |local| match (local.rank() == leader).then(bridge).transpose() {
        Ok(bridge) => local.intercomm_create(leader, bridge),
        // The rest of the group is waiting to hear from its leader.
        Err(error) => local.intercomm_create(leader, None).map_err(|_| error.into()),
    })
}

pub fn intercomm_merge<A: Abi>(comm: Old<A>, high: c_int, new: New<A>) -> Result {
    comm.create_child(new, |comm| comm.merge(high != 0))
}
