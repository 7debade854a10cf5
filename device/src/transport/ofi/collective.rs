//! The provider's own collectives (`FI_COLLECTIVE`): groups, and one operation at a time on each.
//!
//! rxm runs them in software and has faults that corrupt data. To avoid those, no transfer exceeds its eager size,
//! operations work on padded buffers of ours, joins go one at a time, and group ids are never exhausted.

use std::cell::Cell;
use std::{ptr, slice};

use libfabric_sys as sys;
use memmap2::MmapRaw;
use rankwise_datatype::{Op, Primitive};
use slab::Slab;

use super::endpoint::{Context, Endpoint, MemoryRegion, Purpose};
use super::fid::{Fid, Info, call};
use crate::memory::map_for_adapter;
use crate::peer::{Cause, PeerId};

/// The most that cxi's switches carry in one operation.
const CXI_BYTES: usize = 32;

/// An operation, on a group's input and output buffers.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Offloaded {
    Barrier,
    /// In the output buffer.
    Bcast {
        root: u32,
        bytes: usize,
    },
    Allreduce {
        op: Op,
        element: Primitive,
        bytes: usize,
    },
    Allgather {
        bytes: usize,
    },
    Scatter {
        root: u32,
        bytes: usize,
    },
}

/// Where a join stores its multicast group. rxm does so in the call. cxi stores null there, keeps the address, and stores
/// the group when the join ends.
struct JoinSlot(Box<Cell<*mut sys::fid_mc>>);

// SAFETY: the provider writes the slot and uses the group only inside calls, which are made under the device's lock.
unsafe impl Send for JoinSlot {}

impl Drop for JoinSlot {
    fn drop(&mut self) {
        // SAFETY: the slot holds null or an open group, which nothing else owns.
        drop(unsafe { Fid::adopt(self.0.get()) });
    }
}

/// The fields are in the order in which they must close.
struct Group {
    joined: JoinSlot,
    set: Fid<sys::fid_av_set>,
    /// The collective address that is passed to the join.
    coll_addr: sys::fi_addr_t,
    registration: Option<MemoryRegion>,
    /// The input buffer and then the output buffer, aligned for any element.
    buffers: MmapRaw,
    context: Box<Context>,
    members: Vec<sys::fi_addr_t>,
    /// `None` while the provider works on the join or an operation.
    result: Option<Result<(), Cause>>,
}

pub(super) struct Collectives {
    groups: Slab<Group>,
    hardware: bool,
    /// The most bytes that an operation's buffers may hold.
    limit: usize,
    /// The group whose join is under way.
    joining: Option<usize>,
    busy: usize,
    /// Whether the last attempt to post found no room.
    needs_retry: bool,
}

impl Collectives {
    pub(super) fn new(info: &Info, eager_bytes: usize) -> Self {
        let hardware = info.provider() == "cxi";
        Self {
            groups: Slab::default(),
            hardware,
            limit: if hardware { CXI_BYTES } else { eager_bytes },
            joining: None,
            busy: 0,
            needs_retry: false,
        }
    }

    /// rxm takes a collective's next step only when polled, and no descriptor says when that is due.
    pub(super) fn is_busy(&self) -> bool {
        self.busy > 0 || self.needs_retry
    }

    pub(super) fn complete(&mut self, group: usize, result: Result<(), Cause>) {
        self.groups[group].result = Some(result);
        self.busy -= 1;
    }

    pub(super) fn leave_all(&mut self) {
        self.groups = Slab::default();
    }
}

fn datatype(element: Primitive) -> Option<sys::fi_datatype> {
    Some(match element {
        Primitive::I8 => sys::FI_INT8,
        Primitive::I16 => sys::FI_INT16,
        Primitive::I32 => sys::FI_INT32,
        Primitive::I64 => sys::FI_INT64,
        Primitive::U8 | Primitive::Byte => sys::FI_UINT8,
        Primitive::U16 => sys::FI_UINT16,
        Primitive::U32 => sys::FI_UINT32,
        Primitive::U64 => sys::FI_UINT64,
        Primitive::F32 => sys::FI_FLOAT,
        Primitive::F64 => sys::FI_DOUBLE,
        _ => return None,
    })
}

fn operation(op: Op) -> Option<sys::fi_op> {
    Some(match op {
        Op::Max => sys::FI_MAX,
        Op::Min => sys::FI_MIN,
        Op::Sum => sys::FI_SUM,
        Op::Prod => sys::FI_PROD,
        Op::LogicalAnd => sys::FI_LAND,
        Op::LogicalOr => sys::FI_LOR,
        Op::LogicalXor => sys::FI_LXOR,
        Op::BitAnd => sys::FI_BAND,
        Op::BitOr => sys::FI_BOR,
        Op::BitXor => sys::FI_BXOR,
        Op::MinLoc | Op::MaxLoc => return None,
    })
}

/// Access to the provider's collectives.
pub(crate) struct Offloader<'a> {
    pub(super) state: &'a mut Collectives,
    pub(super) endpoint: &'a mut Endpoint,
}

impl Offloader<'_> {
    /// rxm has this many group ids, and past them it mixes the data of different groups.
    pub(crate) const GROUP_IDS: u8 = u8::MAX;

    /// rxm scatters a broadcast in equal shares, and writes whole shares even past the end.
    fn padded(&self, bytes: usize, members: usize) -> usize {
        if self.state.hardware { bytes } else { bytes.next_multiple_of(members) }
    }

    /// Whether the provider has the operation, and it is safe. The answer is the same on all ranks.
    pub(crate) fn supports(&self, call: Offloaded, members: usize) -> bool {
        let raw = Some((sys::FI_NOOP, sys::FI_UINT8));
        let (collective, types, bytes) = match call {
            Offloaded::Barrier => (sys::FI_BARRIER, Some((sys::FI_NOOP, sys::FI_VOID)), 1),
            Offloaded::Bcast { bytes, .. } => (sys::FI_BROADCAST, raw, self.padded(bytes, members)),
            // With a NaN among the operands, ranks would get different results.
            Offloaded::Allreduce { op: Op::Min | Op::Max, element: Primitive::F32 | Primitive::F64, .. } => {
                return false;
            }
            Offloaded::Allreduce { op, element, bytes } => {
                (sys::FI_ALLREDUCE, operation(op).zip(datatype(element)), bytes)
            }
            Offloaded::Allgather { bytes } => (sys::FI_ALLGATHER, raw, bytes.saturating_mul(members)),
            Offloaded::Scatter { bytes, .. } => (sys::FI_SCATTER, raw, bytes.saturating_mul(members)),
        };
        let Some((op, datatype)) = types.filter(|_| (1..=self.state.limit).contains(&bytes)) else { return false };
        let mut attributes = sys::fi_collective_attr { op, datatype, ..Default::default() };
        // SAFETY: the domain is open, and was opened with collectives.
        let code =
            unsafe { call!(self.endpoint.domain.raw(), ops.query_collective(collective, &raw mut attributes, 0)) };
        code == 0 && members <= attributes.max_members
    }

    /// Makes a group of these processes, ready to join. It does every step that can fail locally, so that the ranks can
    /// vote before any of them joins.
    pub(crate) fn prepare(&mut self, processes: &[PeerId]) -> Result<usize, Cause> {
        // A communicator that fails leaves its join behind. cxi refuses others until that has ended.
        if self.state.joining.is_some_and(|group| self.result(group).is_none()) {
            return Err("an earlier join has not ended".into());
        }
        let endpoint = &mut *self.endpoint;
        let address_of =
            |&peer: &PeerId| endpoint.address(peer)?.ok_or_else(|| format!("rank {peer} has no address yet"));
        let members = processes.iter().map(address_of).collect::<Result<Vec<_>, _>>()?;
        // libfabric 1.17 cannot make an empty set, so it starts with the first member.
        let (start_addr, end_addr) = (members[0], members[0]);
        let mut attributes =
            sys::fi_av_set_attr { count: members.len(), start_addr, end_addr, stride: 1, ..Default::default() };
        // SAFETY: the vector is open, and the attributes outlive the call.
        let set = unsafe {
            Fid::open(|out| call!(endpoint.vector.raw(), ops.av_set(&raw mut attributes, out, ptr::null_mut())))
        };
        let set = set.map_err(|code| endpoint.describe(code.into()))?;
        let check =
            |endpoint: &Endpoint, code: i32| if code == 0 { Ok(()) } else { Err(endpoint.describe(code.into())) };
        for &member in &members[1..] {
            // SAFETY: the set is open, and the address is in its vector.
            check(endpoint, unsafe { call!(set.raw(), ops.insert(member)) })?;
        }
        // cxi must be given no collective address for a join, and rxm crashes without one.
        let mut coll_addr = sys::FI_ADDR_NOTAVAIL;
        if !self.state.hardware {
            // SAFETY: the set is open.
            check(endpoint, unsafe { call!(set.raw(), ops.addr(&raw mut coll_addr)) })?;
        }
        let buffers = map_for_adapter(2 * self.state.limit.next_multiple_of(16)).map_err(|error| error.to_string())?;
        let registration = endpoint.register(buffers.as_mut_ptr(), buffers.len(), sys::FI_SEND | sys::FI_RECV)?;

        let context = Box::new(Context::new(Purpose::Collective { group: 0 }));
        let joined = JoinSlot(Box::new(Cell::new(ptr::null_mut())));
        let group = Group { joined, set, coll_addr, registration, buffers, context, members, result: None };
        let id = self.state.groups.insert(group);
        self.state.groups[id].context.purpose = Purpose::Collective { group: id };
        Ok(id)
    }

    /// Starts the join, as all members do, with no other under way on any of them. Returns `false` if there is no room now.
    pub(crate) fn join(&mut self, id: usize) -> Result<bool, Cause> {
        let group = &mut self.state.groups[id];
        let address = sys::fi_collective_addr { set: group.set.raw(), coll_addr: group.coll_addr };
        let (address, context) = ((&raw const address).cast(), group.context.raw());
        let slot = group.joined.0.as_ptr();
        // SAFETY: the group keeps the set, the slot and the context until the join has completed.
        let code = unsafe { call!(self.endpoint.raw(), cm.join(address, sys::FI_COLLECTIVE, slot, context)) } as isize;
        self.state.joining = (code == 0).then_some(id);
        self.record_post(id, code)
    }

    /// Records whether the provider has taken an operation.
    fn record_post(&mut self, group: usize, code: isize) -> Result<bool, Cause> {
        let posted = self.endpoint.posted(code)?;
        self.state.needs_retry = !posted;
        if posted {
            self.state.groups[group].result = None;
            self.state.busy += 1;
        }
        Ok(posted)
    }

    /// How the group's join or last operation ended, once it has.
    pub(crate) fn result(&mut self, group: usize) -> Option<Result<(), Cause>> {
        if self.state.joining == Some(group)
            && let Some(result) = self.read_join()
        {
            self.state.joining = None;
            let has_group = !self.state.groups[group].joined.0.get().is_null();
            let stored = if has_group { Ok(()) } else { Err("the join has given no group".into()) };
            self.state.complete(group, result.and(stored));
        }
        self.state.groups[group].result.clone()
    }

    /// Reading the event queue is also what advances a join on cxi.
    fn read_join(&mut self) -> Option<Result<(), Cause>> {
        let events = self.endpoint.events.as_ref()?.raw();
        let (mut event, mut entry) = (0, sys::fi_eq_err_entry::default());
        // SAFETY: the queue is open, and an error entry is larger than any other that this endpoint produces.
        let code = unsafe { call!(events, ops.read(&raw mut event, (&raw mut entry).cast(), size_of_val(&entry), 0)) };
        if code == -(sys::FI_EAVAIL as isize) {
            // SAFETY: the event queue is open, and `entry` is the error entry that this call fills.
            unsafe { call!(events, ops.readerr(&raw mut entry, 0)) };
            return Some(Err(self.endpoint.describe(entry.err.into())));
        }
        (code >= 0 && event == sys::FI_JOIN_COMPLETE).then_some(Ok(()))
    }

    /// The input and output buffers of a group on which nothing is under way.
    pub(crate) fn buffers(&mut self, group: usize) -> (&mut [u8], &mut [u8]) {
        let group = &mut self.state.groups[group];
        assert!(group.result.is_some(), "the provider holds the buffers");
        // SAFETY: the group owns the mapping, and the provider has let go of it.
        let bytes = unsafe { slice::from_raw_parts_mut(group.buffers.as_mut_ptr(), group.buffers.len()) };
        bytes.split_at_mut(bytes.len() / 2)
    }

    /// Starts an operation that the group [`supports`](Self::supports). Returns `false` if there is no room now.
    pub(crate) fn post(&mut self, id: usize, call: Offloaded) -> Result<bool, Cause> {
        let (input, output) = self.buffers(id);
        let (input, output) = (input.as_ptr().cast(), output.as_mut_ptr().cast());
        let (endpoint, members) = (self.endpoint.raw(), self.state.groups[id].members.len());
        let padded = if let Offloaded::Bcast { bytes, .. } = call { self.padded(bytes, members) } else { 0 };
        let (hardware, group) = (self.state.hardware, &mut self.state.groups[id]);
        let (desc, context) = (MemoryRegion::descriptor(group.registration.as_ref()), group.context.raw());
        // rxm takes a root's place in the set for its address.
        let address_of = |root: u32| if hardware { group.members[root as usize] } else { root.into() };
        let joined = group.joined.0.get();
        assert!(!joined.is_null(), "a group is kept only if its join has succeeded");
        // SAFETY: the group is joined, and keeps its buffers and context until the completion; `supports` bounds the sizes.
        let code = unsafe {
            let (to, raw) = ((*joined).fi_addr, sys::FI_UINT8);
            match call {
                Offloaded::Barrier => call!(endpoint, collective.barrier(to, context)),
                Offloaded::Bcast { root, .. } => {
                    call!(endpoint, collective.broadcast(output, padded, desc, to, address_of(root), raw, 0, context))
                }
                Offloaded::Allreduce { op, element, bytes } => {
                    let (op, kind) = operation(op).zip(datatype(element)).expect("it is supported");
                    let count = bytes / element.size();
                    call!(endpoint, collective.allreduce(input, count, desc, output, desc, to, kind, op, 0, context))
                }
                Offloaded::Allgather { bytes } => {
                    call!(endpoint, collective.allgather(input, bytes, desc, output, desc, to, raw, 0, context))
                }
                Offloaded::Scatter { root, bytes } => {
                    call!(
                        endpoint,
                        collective.scatter(input, bytes, desc, output, desc, to, address_of(root), raw, 0, context)
                    )
                }
            }
        };
        self.record_post(id, code)
    }

    /// Closes a group on which nothing is under way.
    pub(crate) fn leave(&mut self, group: usize) {
        let Group { joined, set, .. } = self.state.groups.remove(group);
        drop((joined, set));
    }
}
