//! Communicators.

use std::fmt;
use std::sync::Arc;

use rankwise_core as core;

use crate::{Class, Error, Group, Result, universe};

/// A group of ranks with a space of messages of its own. It owns itself, so it can move to a task; once the job has
/// been [finalized](crate::Universe::finalize), its calls return errors.
///
/// # Threads and tasks
/// Sends and receives take `&self`, so threads and tasks can share a communicator for them. All ranks must start a communicator's
/// collectives in one order, so those take `&mut self`; give each a [`dup`](Self::dup).
///
#[doc = example!(
    "let mut other = world.dup()?;"
    "std::thread::scope(|scope| {"
    "    let thread = scope.spawn(|| other.barrier());"
    "    world.barrier()?;"
    "    thread.join().unwrap()"
    "})?;"
)]
///
/// ```compile_fail,E0524
/// fn race(world: &mut rankwise::Communicator) {
///     let one = async { world.ibarrier()?.await };
///     let other = async { world.ibarrier()?.await };
///     drop((one, other));
/// }
/// ```
///
/// # Lengths
/// A collective checks its slices' lengths first. If one is wrong, it returns an error and takes no part, and the other
/// ranks go on waiting. An argument that means something only on the root is ignored elsewhere, and may be empty there.
/// The blocks that `counts` describe lie end to end, in rank order, and fill their slice.
///
/// # Two groups
/// On an [intercommunicator](Self::intercomm_create), ranks in messages, blocks in collectives and [`Root`](crate::Root)s
/// are those of the other group, and each group's reduction goes to the other. There are no scans and no calls in place.
pub struct Communicator {
    pub(crate) core: Arc<core::Comm>,
    /// How many ranks a message can name.
    peers: usize,
}

impl Communicator {
    /// `core` must have no other handle that can start collectives.
    pub(crate) fn new(core: impl Into<Arc<core::Comm>>) -> Self {
        let core = core.into();
        Self { peers: core.remote_group().unwrap_or(core.group()).size() as usize, core }
    }

    /// The core's communicator, for a collective call that makes another.
    pub(crate) fn parent(&mut self) -> Result<&core::Comm> {
        universe::require_job().map(|()| &*self.core)
    }

    /// The core's communicator, for the `rankwise` command. It may change in any release.
    #[doc(hidden)]
    pub fn as_core(&self) -> &core::Comm {
        &self.core
    }

    /// The caller's place in it, from 0.
    ///
    #[doc = example!("assert!(world.rank() < world.size());")]
    #[inline]
    pub fn rank(&self) -> usize {
        self.core.rank() as usize
    }

    /// The number of ranks in it.
    ///
    #[doc = example!("let right = (world.rank() + 1) % world.size();")]
    #[inline]
    pub fn size(&self) -> usize {
        self.core.size() as usize
    }

    /// A communicator of the same ranks, whose messages never match this one's. This is a collective.
    ///
    #[doc = example!("assert_eq!(world.dup()?.rank(), world.rank());")]
    pub fn dup(&mut self) -> Result<Self> {
        self.parent()?.dup().map(Self::new)
    }

    /// The communicator of the ranks that give the same `color`, ordered by `key` and then by their rank here. A rank that
    /// gives no color gets none. This is a collective.
    ///
    #[doc = example!(
        "let row = world.split(Some(rank / 4), 0)?.unwrap();"
        "assert_eq!(row.rank(), rank % 4);"
    )]
    pub fn split(&mut self, color: Option<usize>, key: i32) -> Result<Option<Self>> {
        let too_great = |_| Error::new(Class::Arg, format_args!("the color is out of range; use 0 to {}", u32::MAX));
        let color = color.map(u32::try_from).transpose().map_err(too_great)?;
        Ok(self.parent()?.split(color, key)?.map(Self::new))
    }

    /// The communicator of the ranks that share memory with the caller, in their order here. This is a collective.
    ///
    #[doc = example!(
        "let host = world.split_shared()?;"
        "let gpu = host.rank() % 4;"
    )]
    pub fn split_shared(&mut self) -> Result<Self> {
        let none = || Error::new(Class::Comm, "no rank of the other group shares memory with this one");
        self.parent()?.split_shared()?.map(Self::new).ok_or_else(none)
    }

    /// Has every operation on it fail with [`Class::Revoked`], on all ranks, but for [`agree`](Self::agree) and
    /// [`shrink`](Self::shrink). A rank that has met a failure calls it, so that no other goes on waiting for that rank.
    ///
    #[doc = example!(
        "let mut work = world.dup()?;"
        "if rank == 0 {"
        "    work.revoke()?;"
        "}"
        "assert_eq!(work.barrier().unwrap_err().class(), rankwise::Class::Revoked);"
        "assert!(!work.agree(rank != 0)?);"
        "work.shrink()?.barrier()?;"
    )]
    pub fn revoke(&self) -> Result<()> {
        universe::require_job().map(|()| self.core.revoke())
    }

    /// Whether no rank has failed, and all give `true`. All living ranks get the same answer, whoever dies meanwhile. This is
    /// a collective.
    pub fn agree(&mut self, is_fine: bool) -> Result<bool> {
        let (flag, outcome) = self.parent()?.agree(is_fine.into());
        Ok(flag == 1 && outcome.is_ok())
    }

    /// The communicator of the living ranks, in their order here. It is the same on all of them, and may hold a rank that has
    /// died during the call. This is a collective.
    pub fn shrink(&mut self) -> Result<Self> {
        universe::require_job().and_then(|()| self.core.shrink()).map(Self::new)
    }

    /// Its ranks, or those of the caller's group if it has two.
    ///
    #[doc = example!("assert_eq!(world.group().size(), size);")]
    pub fn group(&self) -> Group {
        Group(self.core.group().clone())
    }

    /// The communicator of `group`, for its members. Ranks give the same group, or disjoint ones. This is a collective.
    ///
    #[doc = example!(
        "let workers = world.create(&world.group().exclude(&[0])?)?;"
        "assert_eq!(workers.map(|workers| workers.rank()), rank.checked_sub(1));"
    )]
    pub fn create(&mut self, group: &Group) -> Result<Option<Self>> {
        Ok(self.parent()?.create(&group.0)?.map(Self::new))
    }

    /// An intercommunicator between this communicator's ranks and another's, which call this too.
    ///
    /// Rank `leader` here contacts the other leader, which is rank `remote_leader` of `bridge`. `tag` tells concurrent
    /// calls apart, and matches no message. Those three are ignored on other ranks.
    ///
    #[doc = example!(
        "let mut half = world.split(Some(rank % 2), 0)?.unwrap();"
        "let mut both = half.intercomm_create(0, world, 1 - rank % 2, 0)?;"
        "let mut others = [0];"
        "both.allreduce(&[1], &mut others, op::Sum)?;"
        "assert_eq!(others, [size - half.size()]);"
        "assert_eq!(both.remote_group().unwrap().size(), others[0]);"
        "assert_eq!(both.merge(rank % 2 == 1)?.size(), size);"
    )]
    pub fn intercomm_create(&mut self, leader: usize, bridge: &Self, remote_leader: usize, tag: u32) -> Result<Self> {
        let leader = self.peer(leader, Class::Rank)?;
        // The core checks the range, so that the leader's whole group gets an error.
        let remote_leader = u32::try_from(remote_leader).unwrap_or(u32::MAX);
        self.parent()?.intercomm_create(leader, Some((&bridge.core, remote_leader, tag))).map(Self::new)
    }

    /// The other group, if this is an [intercommunicator](Self::intercomm_create).
    ///
    #[doc = example!("assert_eq!(world.remote_group(), None);")]
    pub fn remote_group(&self) -> Option<Group> {
        self.core.remote_group().cloned().map(Group)
    }

    /// An [intercommunicator](Self::intercomm_create)'s two groups as one. A group that is `high` comes after one that is
    /// not. This is a collective.
    pub fn merge(&mut self, high: bool) -> Result<Self> {
        self.parent()?.merge(high).map(Self::new)
    }

    /// Ends every process of the job. The launcher exits with `status`.
    ///
    #[doc = example!(
        "if let Err(error) = world.barrier() {"
        "    eprintln!(\"rank {rank}: {error}\");"
        "    world.abort(1);"
        "}"
    )]
    pub fn abort(&self, status: i32) -> ! {
        core::abort(status, None)
    }

    /// `rank` as the core takes it. `class` says whether it is a root.
    #[inline(always)]
    pub(crate) fn peer(&self, rank: usize, class: Class) -> Result<u32> {
        if rank < self.peers { Ok(rank as u32) } else { Err(self.out_of_range(rank, class)) }
    }

    #[cold]
    fn out_of_range(&self, rank: usize, class: Class) -> Error {
        let role = if class == Class::Root { "root" } else { "rank" };
        Error::new(class, format_args!("{role} {rank} is out of range; use 0 to {}", self.peers - 1))
    }
}

impl fmt::Debug for Communicator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Communicator").field("rank", &self.rank()).field("size", &self.size()).finish_non_exhaustive()
    }
}
