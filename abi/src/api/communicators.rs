//! Communicators, within one group and between two.

use std::cell::Cell;
use std::ffi::c_int;
use std::ptr;

use rankwise::raw::{self, TAG_UB};

use super::groups::{comparison, publish};
use crate::Abi;
use crate::class::Class;
use crate::error::{Result, error};
use crate::handle::Handle;
use crate::objects::{Comm, Group, Route};
use crate::pointer::{Address, unsigned};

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

pub fn comm_dup<A: Abi>(comm: Old<A>, new: New<A>) -> Result {
    comm.derive(new, raw::Comm::dup)
}

pub fn comm_split<A: Abi>(comm: Old<A>, color: c_int, key: c_int, new: New<A>) -> Result {
    let color = if color == A::UNDEFINED { None } else { Some(unsigned(color, "color", Class::Arg)? as u32) };
    comm.derive(new, |comm| comm.split(color, key))
}

pub fn comm_create<A: Abi>(comm: Old<A>, group: Handle<A, Group>, new: New<A>) -> Result {
    let group = group.get()?;
    comm.derive(new, |comm| comm.create(group))
}

pub fn comm_free<A: Abi>(comm: New<A>) -> Result {
    // SAFETY: this call holds no reference to it, and operations in progress need none.
    unsafe { Handle::take(comm) }.map(drop).map_err(|error| error.routed(Route::of(comm.get())))
}

/// Every communicator has the predefined attributes.
pub fn comm_get_attr<A: Abi>(comm: Old<A>, key: c_int, value: Address, flag: &Cell<c_int>) -> Result {
    comm.get()?;
    let attributes: &'static [(c_int, Option<c_int>)] = const {
        &[
            (A::TAG_UB, Some(TAG_UB.cast_signed())),
            (A::HOST, Some(A::PROC_NULL)),
            (A::IO, Some(A::ANY_SOURCE)),
            (A::WTIME_IS_GLOBAL, Some(0)),
            (A::LASTUSEDCODE, Some(A::ERR_LASTCODE)),
            (A::UNIVERSE_SIZE, None),
            (A::APPNUM, None),
        ]
    };
    let found = attributes.iter().find(|(known, _)| *known == key);
    let (_, attribute) =
        found.ok_or_else(|| error!(Keyval, "{key:#x} is not the key of a communicator's attribute"))?;
    if let Some(attribute) = attribute {
        value.pointer_cell()?.set(ptr::from_ref(attribute).cast_mut().cast());
    }
    flag.set(attribute.is_some().into());
    Ok(())
}

pub fn comm_test_inter<A: Abi>(comm: Old<A>, flag: &Cell<c_int>) -> Result {
    flag.set(comm.get()?.is_inter().into());
    Ok(())
}

fn remote_group(comm: &Comm) -> Result<&raw::Group> {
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
    let bridge = || -> Result<(&raw::Comm, u32, u32)> {
        let remote_leader = unsigned(remote_leader, "remote_leader", Class::Rank)?;
        Ok((peer_comm.get()?, remote_leader as u32, unsigned(tag, "tag", Class::Tag)? as u32))
    };
    local.derive(new, |local| match (local.rank() == leader).then(bridge).transpose() {
        Ok(bridge) => local.intercomm_create(leader, bridge),
        // The rest of the group is waiting to hear from its leader.
        Err(error) => local.intercomm_create(leader, None).map_err(|_| error.into()),
    })
}

pub fn intercomm_merge<A: Abi>(comm: Old<A>, high: c_int, new: New<A>) -> Result {
    comm.derive(new, |comm| comm.merge(high != 0))
}
