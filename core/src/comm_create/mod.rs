//! The constructors of communicators. Each is collective, and the new context id is one that the first member proposes.

mod from_group;
mod intercomm;
pub(crate) mod internal;
mod topology;

use std::collections::HashSet;
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use rankwise_device::{ContextId, GlobalContextId, PeerId};

pub(crate) use self::intercomm::Bridge;
use crate::comm::{Comm, Topology};
use crate::ensure;
use crate::error::Result;
use crate::group::Group;
use crate::request::Request;
use crate::session::ProcessSets;

/// What each rank contributes to a split.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct SplitEntry {
    /// Negative for none.
    color: i64,
    key: i64,
    context: GlobalContextId,
}

/// An `MPI_Comm_idup` that has started. Dropping it waits for its broadcast.
pub struct Idup {
    /// It is dropped before `context`, which it writes.
    bcast: Request,
    /// Where the context id arrives. A vector keeps its memory in place when it moves.
    context: Vec<GlobalContextId>,
    parent: Arc<Comm>,
}

impl Idup {
    /// Its request. If that ends without an error, the first call to report so passes the communicator to `deliver`.
    pub fn into_request(self, deliver: impl FnOnce(Comm) + Send + 'static) -> Request {
        let Self { bcast, context, parent } = self;
        bcast.with_callback(move |status| {
            if status.error.is_none() {
                status.error =
                    parent.instance().import_context(context[0]).map(|it| deliver(parent.with_context(it))).err();
            }
        })
    }
}

impl Comm {
    fn group_of(&self, processes: impl IntoIterator<Item = PeerId>) -> Group {
        Group::new(processes.into_iter().collect(), Some(self.device().me())).in_session(self.group().session())
    }

    pub(crate) fn require_intra(&self, call: &str) -> Result<()> {
        ensure!(!self.is_inter(), Comm, "{call} needs an intracommunicator; merge the two groups first");
        Ok(())
    }

    fn require_members(&self, group: &Group) -> Result<()> {
        let outsiders = group.difference(self.group()).size();
        ensure!(outsiders == 0, Group, "the group has members that are not in the communicator");
        Ok(())
    }

    fn agree_on_context(&self) -> Result<ContextId> {
        let mut context = [self.instance().new_global_context()];
        internal::bcast(self.all_processes(), 0, &mut context)?;
        self.instance().import_context(context[0])
    }

    /// A communicator with the same groups and topology.
    pub fn dup(&self) -> Result<Self> {
        Ok(self.with_context(self.agree_on_context()?))
    }

    /// Starts a [`dup`](Self::dup).
    pub fn idup(self: &Arc<Self>) -> Result<Idup> {
        let mut context = vec![self.instance().new_global_context()];
        // SAFETY: the `Idup`, and then its request, owns the vector and drops it only after the broadcast has ended.
        let bcast = unsafe { internal::ibcast(self.all_processes(), 0, &mut context) }?;
        Ok(Idup { bcast, context, parent: self.clone() })
    }

    /// The context of the caller's color, and its processes in the order of their keys and then of their ranks.
    fn members_of_color(&self, color: Option<u32>, key: i64) -> Result<Option<(ContextId, Vec<PeerId>)>> {
        let (all, color) = (self.all_processes(), color.map_or(-1, i64::from));
        let entries =
            internal::allgather(all, SplitEntry { color, key, context: self.instance().new_global_context() })?;
        let mut members: Vec<_> = entries.iter().zip(all.peers()).filter(|(entry, _)| entry.color == color).collect();
        members.sort_by_key(|(entry, _)| entry.key);
        let context = (color >= 0).then(|| self.instance().import_context(members[0].0.context)).transpose()?;
        Ok(context.map(|context| (context, members.iter().map(|(_, process)| **process).collect())))
    }

    fn split_with(&self, color: Option<u32>, key: i64, topology: Option<Topology>) -> Result<Option<Self>> {
        let Some((context, processes)) = self.members_of_color(color, key)? else { return Ok(None) };
        if !self.is_inter() {
            return Ok(Some(Self::intra(self.instance(), context, self.group_of(processes), topology)));
        }
        let ours: HashSet<_> = self.group().processes().iter().collect();
        let (local, remote): (Vec<_>, Vec<_>) = processes.iter().partition(|process| ours.contains(process));
        Ok((!remote.is_empty())
            .then(|| Self::inter(self.instance(), context, self.group_of(local), self.group_of(remote))))
    }

    /// The communicator of the ranks that give the caller's `color`, in the order of their keys. There is none for no color
    /// or, between two groups, for one that the other group does not give.
    pub fn split(&self, color: Option<u32>, key: i32) -> Result<Option<Self>> {
        self.split_with(color, key.into(), None)
    }

    /// [`split`](Self::split) by the memory that ranks share.
    pub fn split_shared(&self) -> Result<Option<Self>> {
        let (device, all) = (self.device(), self.all_processes().peers());
        let first = all.iter().position(|&process| device.node_of(process) == device.node_of(device.me()));
        self.split(first.map(|rank| rank as u32), 0)
    }

    /// [`split`](Self::split) by the process set with this `name`, which each job or each process has its own of.
    pub fn split_by_process_set(&self, name: &[u8], key: i32) -> Result<Option<Self>> {
        let set = ProcessSets::of_job()?.group(name, 0).unwrap_or_default();
        let first = self.all_processes().group().intersection(&set).processes().first().copied();
        let color = self.all_processes().peers().iter().position(|&process| Some(process) == first);
        self.split(color.map(|rank| rank as u32), key)
    }

    /// The communicator of `group`, for its members. On an intracommunicator, ranks may give groups that are disjoint.
    pub fn create(&self, group: &Group) -> Result<Option<Self>> {
        self.require_members(group)?;
        let first_member = || self.peers().iter().position(|&process| process == group.processes()[0]);
        let color =
            group.rank().and_then(|_| if self.is_inter() { Some(0) } else { first_member() }).map(|it| it as u32);
        self.split_with(color, group.rank().unwrap_or(0).into(), None)
    }

    /// An intercommunicator's groups as one. A group that is `high` comes after one that is not.
    pub fn merge(&self, high: bool) -> Result<Self> {
        ensure!(self.is_inter(), Comm, "only an intercommunicator can be merged");
        Ok(self.all_processes().split(Some(0), high.into())?.expect("every rank has given a color"))
    }
}
