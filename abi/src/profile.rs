//! What the generated exports tell the profile of their arguments. These have not been checked yet, so what is invalid is
//! left out.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::sync::Mutex;

use rankwise_core::PeerId;
pub use rankwise_core::profile::{Call, is_on, name_calls, note_call};

use crate::handle::Handle;
use crate::integer::Integers;
use crate::objects::{Comm, Datatype, Request, Win};
use crate::pointer::Array;
use crate::{Abi, lock};

/// The message of each persistent send, by its handle.
static PERSISTENT: Mutex<BTreeMap<usize, (PeerId, u64)>> = Mutex::new(BTreeMap::new());

#[inline]
pub fn label<A: Abi>(comm: Handle<A, Comm>) -> u32 {
    comm.find()
        .map_or(0, |comm| comm.label.get(comm.size(), || String::from_utf8_lossy(&lock(&comm.name)).into_owned()))
}

#[inline]
pub fn bytes<A: Abi>(count: isize, datatype: Handle<A, Datatype>) -> Option<u64> {
    u64::try_from(count).ok()?.checked_mul(datatype.find()?.layout.size() as u64)
}

#[inline]
pub fn peer<A: Abi>(comm: Handle<A, Comm>, rank: c_int) -> Option<PeerId> {
    comm.find()?.peers().get(usize::try_from(rank).ok()?).copied()
}

#[inline]
pub fn target<A: Abi>(window: Handle<A, Win>, rank: c_int) -> Option<PeerId> {
    window.find()?.group().processes().get(usize::try_from(rank).ok()?).copied()
}

/// Counts the blocks of an all-to-all call that has succeeded. Without `counts`, each has the call's size.
pub fn send_blocks<A: Abi>(call: &mut Call, comm: Handle<A, Comm>, counts: Option<(Integers, Handle<A, Datatype>)>) {
    let (Some(comm), uniform) = (comm.find(), call.bytes) else { return };
    let block = |rank| {
        counts.map_or(uniform, |(counts, datatype)| bytes(counts.at(rank).ok()?, datatype)).filter(|&bytes| bytes > 0)
    };
    call.send_all(comm.peers().iter().enumerate().filter_map(|(rank, &peer)| Some((peer, block(rank)?))));
    call.bytes =
        uniform.or_else(|| Some((0..comm.peers().len()).filter_map(block).sum::<u64>() / comm.peers().len() as u64));
}

/// The message of a persistent send counts each time that it is started.
pub fn defer_send<A: Abi>(call: &mut Call, request: Handle<A, Request>) {
    lock(&PERSISTENT).extend(call.to.take().zip(call.bytes).map(|message| (request.bits(), message)));
}

pub fn start_sends<A: Abi>(call: &mut Call, requests: Array<Handle<A, Request>>, count: c_int) {
    let sends = lock(&PERSISTENT);
    call.send_all((0..count as usize).filter_map(|index| sends.get(&requests.at(index).ok()?.bits()).copied()));
}

pub fn forget_send<A: Abi>(request: Array<Handle<A, Request>>) {
    request.at(0).into_iter().for_each(|request| _ = lock(&PERSISTENT).remove(&request.bits()));
}
