//! New communicators from old. Each call is collective, and the new context is one that its first member proposes.

use std::collections::HashSet;
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};

use super::{Comm, Topology};
use crate::ensure;
use crate::{Class, Error, Result};
use crate::{Group, Request};

/// A rank's part in a split.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Wish {
    /// Negative for none.
    color: i64,
    key: i64,
    context: u64,
}

/// What is left to do of a [`Comm::idup`].
pub struct Duplication {
    parent: Arc<Comm>,
    /// Where the context arrives. A vector keeps its memory in place when it moves.
    context: Vec<u64>,
}

impl Duplication {
    /// The new communicator.
    ///
    /// # Safety
    /// The request that came with this has ended without an error.
    pub unsafe fn finish(self) -> Comm {
        self.parent.twin(self.context[0])
    }
}

impl Comm {
    /// The intracommunicator of all its processes.
    fn everyone(&self) -> &Self {
        self.union.as_deref().unwrap_or(self)
    }

    fn group_of(&self, processes: impl IntoIterator<Item = u32>) -> Group {
        Group::of(processes.into_iter().collect(), self.device().launcher().rank)
    }

    pub(super) fn require_one_group(&self, call: &str) -> Result<()> {
        ensure!(!self.is_inter(), Comm, "{call} needs an intracommunicator; merge the two groups first");
        Ok(())
    }

    pub(super) fn require_members(&self, group: &Group) -> Result<()> {
        let outsiders = group.difference(&self.group).size();
        ensure!(outsiders == 0, Group, "the group has members that are not in the communicator");
        Ok(())
    }

    pub(super) fn agree_on_context(&self) -> Result<u64> {
        let mut context = [self.process.fresh_context()];
        self.everyone().share(0, &mut context)?;
        Ok(context[0])
    }

    /// A communicator with the same groups and topology.
    pub fn dup(&self) -> Result<Self> {
        Ok(self.twin(self.agree_on_context()?))
    }

    /// Starts a [`dup`](Self::dup).
    ///
    /// # Safety
    /// The request ends, or is dropped, before the duplication is dropped.
    pub unsafe fn idup(self: &Arc<Self>) -> Result<(Request, Duplication)> {
        let mut context = vec![self.process.fresh_context()];
        // SAFETY: the caller's promise.
        let request = unsafe { self.everyone().start_sharing(0, &mut context) }?;
        Ok((request, Duplication { parent: self.clone(), context }))
    }

    /// The context of the caller's color, and its processes in the order of their keys and then of their ranks.
    fn sort_out(&self, color: Option<u32>, key: i64) -> Result<Option<(u64, Vec<u32>)>> {
        let (everyone, color) = (self.everyone(), color.map_or(-1, i64::from));
        let wishes = everyone.collect(Wish { color, key, context: self.process.fresh_context() })?;
        let mut alike: Vec<_> = wishes.iter().zip(everyone.peers()).filter(|(wish, _)| wish.color == color).collect();
        alike.sort_by_key(|(wish, _)| wish.key);
        Ok((color >= 0).then(|| (alike[0].0.context, alike.iter().map(|(_, process)| **process).collect())))
    }

    pub(super) fn split_with(&self, color: Option<u32>, key: i64, topology: Option<Topology>) -> Result<Option<Self>> {
        let Some((context, processes)) = self.sort_out(color, key)? else { return Ok(None) };
        if !self.is_inter() {
            return Ok(Some(Self::within(self.process, context, self.group_of(processes), topology)));
        }
        let ours: HashSet<_> = self.group.processes().iter().collect();
        let (local, remote): (Vec<_>, Vec<_>) = processes.iter().partition(|process| ours.contains(process));
        Ok((!remote.is_empty())
            .then(|| Self::between(self.process, context, self.group_of(local), self.group_of(remote))))
    }

    /// The communicator of the ranks that give the caller's `color`, in the order of their keys. There is none for no color
    /// or, between two groups, for one that the other group does not give.
    pub fn split(&self, color: Option<u32>, key: i32) -> Result<Option<Self>> {
        self.split_with(color, key.into(), None)
    }

    /// [`split`](Self::split) by the memory that ranks share, among those that take part.
    pub fn split_shared(&self, takes_part: bool, key: i32) -> Result<Option<Self>> {
        self.split(takes_part.then(|| self.device().node_of(self.device().launcher().rank)), key)
    }

    /// The communicator of `group`, for its members. On an intracommunicator, ranks may give groups that are disjoint.
    pub fn create(&self, group: &Group) -> Result<Option<Self>> {
        self.require_members(group)?;
        let color = group.rank().map(|_| if self.is_inter() { 0 } else { group.processes()[0] });
        self.split_with(color, group.rank().unwrap_or(0).into(), None)
    }

    /// Joins this group to another. `bridge` matters on `leader` alone: a communicator, the other group's leader in it, and
    /// a tag.
    pub fn intercomm_create(&self, leader: u32, bridge: Option<(&Self, u32, u32)>) -> Result<Self> {
        self.require_one_group("making an intercommunicator")?;
        self.peer(leader)?;
        // The context and the size of the other group.
        let mut terms = [0; 2];
        let mut remote = Vec::new();
        let met = if self.rank() == leader { self.meet(bridge, &mut terms, &mut remote) } else { Ok(()) };
        self.share(leader, &mut terms)?;
        met?;
        ensure!(terms[1] > 0, Other, "the leader, rank {leader}, could not meet the other group; see its error");
        remote.resize(terms[1] as usize, 0);
        self.share(leader, &mut remote)?;
        let remote = self.group_of(remote);
        ensure!(
            remote.intersection(&self.group).size() == 0,
            Comm,
            "the two groups of an intercommunicator must not overlap"
        );
        Ok(Self::between(self.process, terms[0], self.group.clone(), remote))
    }

    fn meet(&self, bridge: Option<(&Self, u32, u32)>, terms: &mut [u64; 2], remote: &mut Vec<u32>) -> Result<()> {
        let (bridge, rank, tag) =
            bridge.ok_or_else(|| Error::new(Class::Comm, "the leader needs a communicator to the other leader"))?;
        let (ours, mut theirs) = ([self.process.fresh_context(), self.size().into()], [0; 2]);
        bridge.swap(rank, tag, &ours, &mut theirs)?;
        remote.resize(theirs[1] as usize, 0);
        bridge.swap(rank, tag, self.group.processes(), remote)?;
        *terms = [ours[0].min(theirs[0]), theirs[1]];
        Ok(())
    }

    /// An intercommunicator's groups as one. A group that is `high` comes after one that is not.
    pub fn merge(&self, high: bool) -> Result<Self> {
        ensure!(self.is_inter(), Comm, "only an intercommunicator can be merged");
        Ok(self.everyone().split(Some(0), high.into())?.expect("every rank has given a color"))
    }
}
