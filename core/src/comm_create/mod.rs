//! The constructors of communicators. Each is collective, and the new context id is one that the first member proposes.

mod from_group;
pub(crate) mod internal;
mod topology;

use std::collections::HashSet;
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use rankwise_device::{ContextId, PeerId};

use self::internal::Partner;
use crate::comm::{Comm, Topology};
use crate::error::{Class, Error, Result};
use crate::group::Group;
use crate::request::Request;
use crate::{context, ensure};

/// What each rank contributes to a split.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct SplitEntry {
    /// Negative for none.
    color: i64,
    key: i64,
    context: ContextId,
}

/// An `MPI_Comm_idup` that has started. Dropping it waits for its broadcast.
pub struct Idup {
    /// It is dropped before `context`, which it writes.
    bcast: Request,
    /// Where the context id arrives. A vector keeps its memory in place when it moves.
    context: Vec<ContextId>,
    parent: Arc<Comm>,
}

impl Idup {
    /// Its request. If that ends without an error, the first call to report so passes the communicator to `deliver`.
    pub fn into_request(self, deliver: impl FnOnce(Comm) + Send + 'static) -> Request {
        let Self { bcast, context, parent } = self;
        bcast.with_callback(move |status| {
            if status.error.is_none() {
                deliver(parent.with_context(context[0]));
            }
        })
    }
}

/// What a leader says of a group before it lists the members.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct GroupHeader {
    context: ContextId,
    size: u64,
}

impl Comm {
    fn group_of(&self, processes: impl IntoIterator<Item = PeerId>) -> Group {
        Group::new(processes.into_iter().collect(), Some(self.device().me()))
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
        let mut context = [self.instance().new_context()];
        internal::bcast(self.all_processes(), 0, &mut context)?;
        Ok(context[0])
    }

    /// A communicator with the same groups and topology.
    pub fn dup(&self) -> Result<Self> {
        Ok(self.with_context(self.agree_on_context()?))
    }

    /// Starts a [`dup`](Self::dup).
    pub fn idup(self: &Arc<Self>) -> Result<Idup> {
        let mut context = vec![self.instance().new_context()];
        // SAFETY: the `Idup`, and then its request, owns the vector and drops it only after the broadcast has ended.
        let bcast = unsafe { internal::ibcast(self.all_processes(), 0, &mut context) }?;
        Ok(Idup { bcast, context, parent: self.clone() })
    }

    /// The context of the caller's color, and its processes in the order of their keys and then of their ranks.
    fn members_of_color(&self, color: Option<u32>, key: i64) -> Result<Option<(ContextId, Vec<PeerId>)>> {
        let (all, color) = (self.all_processes(), color.map_or(-1, i64::from));
        let entries = internal::allgather(all, SplitEntry { color, key, context: self.instance().new_context() })?;
        let mut members: Vec<_> = entries.iter().zip(all.peers()).filter(|(entry, _)| entry.color == color).collect();
        members.sort_by_key(|(entry, _)| entry.key);
        Ok((color >= 0).then(|| (members[0].0.context, members.iter().map(|(_, process)| **process).collect())))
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
        self.split(Some(self.device().node_of(self.device().me())), 0)
    }

    /// The communicator of `group`, for its members. On an intracommunicator, ranks may give groups that are disjoint.
    pub fn create(&self, group: &Group) -> Result<Option<Self>> {
        self.require_members(group)?;
        let color = group.rank().map(|_| if self.is_inter() { 0 } else { group.processes()[0].number() });
        self.split_with(color, group.rank().unwrap_or(0).into(), None)
    }

    /// Joins this group to another. `bridge` matters only on `leader`: a communicator, the other group's leader in it, and
    /// a tag.
    pub fn intercomm_create(&self, leader: u32, bridge: Option<(&Self, u32, u32)>) -> Result<Self> {
        self.join_remote_group(leader, || {
            let (bridge, rank, tag) =
                bridge.ok_or_else(|| Error::new(Class::Comm, "the leader needs a communicator to the other leader"))?;
            let context_and_tag = (bridge.context.plus(context::INTERNAL), tag);
            Ok(Partner { instance: bridge.instance(), process: bridge.peer(rank)?, context_and_tag })
        })
    }

    /// Makes an intercommunicator. Only `leader` calls `remote_leader`, and it tells the others what it has learnt.
    fn join_remote_group<'a>(&self, leader: u32, remote_leader: impl FnOnce() -> Result<Partner<'a>>) -> Result<Self> {
        self.require_intra("making an intercommunicator")?;
        self.peer(leader)?;
        let exchanged = (self.rank() == leader).then(|| self.exchange_groups(remote_leader()?)).transpose();
        let (context, mut remote) = exchanged.clone().ok().flatten().unwrap_or_default();
        let mut header = [GroupHeader { context, size: remote.len() as u64 }];
        internal::bcast(self, leader, &mut header)?;
        exchanged?;
        let [GroupHeader { context, size: remote_size }] = header;
        ensure!(remote_size > 0, Other, "the leader, rank {leader}, could not meet the other group; see its error");
        remote.resize(remote_size as usize, PeerId::default());
        internal::bcast(self, leader, &mut remote)?;
        let remote = self.group_of(remote);
        ensure!(
            remote.intersection(self.group()).size() == 0,
            Comm,
            "the two groups of an intercommunicator must not overlap"
        );
        Ok(Self::inter(self.instance(), context, self.group().clone(), remote))
    }

    /// The leaders' exchange. Returns the lower of the context ids that they propose, and the other group's processes.
    fn exchange_groups(&self, remote_leader: Partner) -> Result<(ContextId, Vec<PeerId>)> {
        let ours = [GroupHeader { context: self.instance().new_context(), size: self.size().into() }];
        let mut theirs = ours;
        remote_leader.sendrecv(&ours, &mut theirs)?;
        let mut remote = vec![PeerId::default(); theirs[0].size as usize];
        remote_leader.sendrecv(self.group().processes(), &mut remote)?;
        Ok((ours[0].context.min(theirs[0].context), remote))
    }

    /// An intercommunicator's groups as one. A group that is `high` comes after one that is not.
    pub fn merge(&self, high: bool) -> Result<Self> {
        ensure!(self.is_inter(), Comm, "only an intercommunicator can be merged");
        Ok(self.all_processes().split(Some(0), high.into())?.expect("every rank has given a color"))
    }
}
