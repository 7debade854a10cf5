//! What keeps the messages of different communicators, and of different collectives, apart.

mod signature;

use bytemuck::{Pod, Zeroable};
use serde::{Deserialize, Serialize};

pub use self::signature::Signature;
use crate::peer::{GlobalName, JobId, PeerId, PeerTable};

const COUNT_BITS: u32 = 37;
const CHANNEL_BITS: u32 = 3;
const _: () = assert!(PeerId::LIMIT.ilog2() + COUNT_BITS + CHANNEL_BITS == u64::BITS);

/// A communicator's context id: the process that made it, and that process's count of the ids that it has made.
///
/// No two are ever the same, in one job or across jobs, so ranks need not agree on a free one. The maker is held as a
/// [`PeerId`], so an id is sent to another job in its global form.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable)]
#[repr(transparent)]
pub struct ContextId(u64);

/// A context id as every process of every job knows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable, Serialize, Deserialize)]
#[repr(C)]
pub struct GlobalContextId {
    job: u64,
    rank: u64,
    count: u64,
}

impl GlobalContextId {
    pub(crate) fn to_local(self, peers: &mut PeerTable) -> Option<ContextId> {
        let maker = GlobalName { job: JobId::new(self.job)?, rank: self.rank.try_into().ok()? };
        ContextId::new(peers.id(maker)?, self.count)
    }
}

impl ContextId {
    /// That of this job's `MPI_COMM_WORLD`.
    pub const WORLD: Self = Self(0);

    /// The id with this `count` among those of `maker`, unless the count is beyond the 2³⁷ that each process has.
    pub const fn new(maker: PeerId, count: u64) -> Option<Self> {
        if count >> COUNT_BITS == 0 { Some(Self::first_of(maker).plus(count)) } else { None }
    }

    /// The lowest id that `maker` could make.
    pub(crate) const fn first_of(maker: PeerId) -> Self {
        Self((maker.number() as u64) << COUNT_BITS)
    }

    /// The id that its maker counts `steps` after this one, and has set aside with it.
    #[inline]
    #[must_use]
    pub const fn plus(self, steps: u64) -> Self {
        Self(self.0 + steps)
    }

    /// The id that has this one's count among those of `maker`.
    #[must_use]
    pub fn made_by(self, maker: PeerId) -> Self {
        Self::first_of(maker).plus(self.count())
    }

    #[inline(always)]
    pub(crate) const fn channel(self, channel: Channel) -> ChannelId {
        ChannelId(self.0 << CHANNEL_BITS | channel as u64)
    }

    pub(crate) fn count(self) -> u64 {
        self.0 & ((1 << COUNT_BITS) - 1)
    }

    pub(crate) fn to_global(self, peers: &PeerTable) -> GlobalContextId {
        let GlobalName { job, rank } = peers.name(self.channel(Channel::PointToPoint).maker());
        GlobalContextId { job: job.get(), rank: rank.into(), count: self.count() }
    }

    /// What reports call its communicator.
    pub(crate) fn describe(self) -> String {
        if self == Self::WORLD { "MPI_COMM_WORLD".to_owned() } else { format!("communicator {:#x}", self.0) }
    }

    /// What reports call a window that has it, and has no name.
    pub(crate) fn describe_window(self) -> String {
        format!("window {:#x}", self.0)
    }
}

/// A communicator's separate spaces of tags. No message of one can match a receive of another.
#[derive(Clone, Copy)]
pub(crate) enum Channel {
    PointToPoint,
    Collective,
    /// Persistent collectives, which keep their numbers while those of the others wrap around.
    Persistent,
    /// Among the hosts' leaders, within an override.
    Leaders,
    /// The set-up of the overrides' resources.
    Setup,
    /// Messages that a matched probe has taken out of reach of other receives.
    Matched,
    /// Transfers that the library makes for itself, which belong to no communicator.
    Internal,
}

/// One [`Channel`] of one context. Matching compares it as one word.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable)]
#[repr(transparent)]
pub(crate) struct ChannelId(u64);

impl ChannelId {
    #[inline(always)]
    pub(crate) const fn context(self) -> ContextId {
        ContextId(self.0 >> CHANNEL_BITS)
    }

    pub(crate) fn is(self, channel: Channel) -> bool {
        self == self.context().channel(channel)
    }

    #[inline(always)]
    pub(crate) const fn bits(self) -> u64 {
        self.0
    }

    /// The process that made its context.
    #[inline(always)]
    pub(crate) const fn maker(self) -> PeerId {
        PeerId::of_rank((self.0 >> (COUNT_BITS + CHANNEL_BITS)) as u32)
    }

    /// The same channel, where its maker goes by another id.
    pub(crate) fn with_maker(self, maker: PeerId) -> Self {
        let shift = COUNT_BITS + CHANNEL_BITS;
        Self(u64::from(maker.number()) << shift | self.0 & ((1 << shift) - 1))
    }
}
