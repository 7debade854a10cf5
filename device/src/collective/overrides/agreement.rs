//! How a communicator's ranks agree, in the background, on the resources of its overrides.
//!
//! Each rank sets aside what it needs and tells all others whether it could. A resource is granted only if all could, so
//! all ranks fall back together. Joining the provider's group takes a second vote, on whether that worked.

use rankwise_algorithms::{Collective, Form, Key};

use super::Shared;
use super::local::Local;
use super::rdma::{self, Address, Cube, Plot};
use crate::collective::Layers;
use crate::collective::Operation;
use crate::collective::Origin;
use crate::collective::Team;
use crate::context::Channel;
use crate::memory::Region;
use crate::request::RequestId;
use crate::transport::ofi::Offloader;

/// In a vote: the rank cannot.
const NO: u8 = u8::MAX;
/// In place of a lane: the rank is alone on its node, and needs none.
const ALONE: u8 = NO - 1;

// A vote has a byte for each question: the rank's lane, the highest id that any provider's group of its may have, and,
// only if slots are needed, whether it has them. Their address comes last.
const LANE: usize = 0;
const GROUP: usize = 1;
const SLOTS: usize = 2;

/// What a communicator's overrides could use. It is the same on all ranks.
#[derive(Clone, Copy)]
pub(super) struct Needs {
    pub(super) boards: bool,
    pub(super) group: bool,
    pub(super) slots: bool,
}

/// What a communicator's overrides may use.
#[derive(Default)]
pub(super) struct Resources {
    /// Whether every node with several ranks has a board.
    pub(super) boards: bool,
    pub(super) local: Option<Local>,
    /// The provider's group.
    pub(super) group: Option<usize>,
    /// Whether every node's leader has slots.
    pub(super) slots: bool,
    pub(super) cube: Option<Box<Cube>>,
}

/// An allgather of votes.
pub(super) struct Ballot {
    /// `None` if it could not start.
    run: Option<RequestId>,
    votes: Vec<u8>,
    /// The bytes of one vote.
    width: usize,
    /// Other ranks may then have got all the votes, and count on what this one has set aside.
    has_failed: bool,
}

impl Ballot {
    fn cast(vote: &[u8], team: &mut Team, layers: &mut Layers) -> Self {
        let mut votes = vote.repeat(team.ranks.processes.len());
        let key = Key { form: Form::Nonblocking, in_place: true, ..Key::new(Collective::Allgather, vote.len() as u64) };
        // SAFETY: the ballot keeps the votes, unread, until the run has ended.
        let recv = unsafe { Region::bytes(votes.as_mut_ptr(), votes.len()) };
        let operation = Operation { key, send_counts: &[], recv_counts: &[], send: Region::EMPTY, recv, reducer: None };
        let name = team.next(Channel::Setup, operation.signature(false, Origin::Library));
        let run = team
            .schedule(name, &operation, Origin::Library)
            .and_then(|(schedule, _)| layers.run(schedule, (operation.send, operation.recv), None));
        Self { run: run.ok(), votes, width: vote.len(), has_failed: false }
    }

    /// Whether it is over. A ballot that has failed counts as refusals.
    fn is_over(&mut self, layers: &mut Layers) -> bool {
        let completion = self.run.map(|run| layers.messaging.take(run));
        if completion
            .as_ref()
            .is_none_or(|completion| completion.as_ref().is_some_and(|completion| completion.error.is_some()))
        {
            self.votes.fill(NO);
            self.has_failed = true;
        }
        !matches!(completion, Some(None))
    }

    fn vote(&self, rank: u32) -> &[u8] {
        &self.votes[rank as usize * self.width..][..self.width]
    }

    /// The greatest of all ranks' votes on one question, unless one refused or it was not put.
    fn highest(&self, question: usize) -> Option<u8> {
        self.votes.chunks(self.width).filter_map(|vote| vote.get(question).copied()).max().filter(|&vote| vote != NO)
    }
}

pub(super) enum Agreement {
    Unasked,
    /// With the caller's lane, the group that it has prepared, and its slots.
    Voting(Ballot, u8, Option<usize>, Option<Plot>),
    Joining {
        group: usize,
        started: bool,
    },
    Confirming(Ballot, usize),
    Settled,
}

impl Agreement {
    /// Sets resources aside and starts the vote.
    pub(super) fn ask(needs: Needs, team: &mut Team, layers: &mut Layers, shared: &mut Shared) -> Self {
        let nodes = &team.ranks.nodes;
        let lane = match &mut layers.messaging.transport.shm {
            _ if !needs.boards => NO,
            Some(shm) if nodes.ranks_on(nodes.node_of(team.ranks.rank)).len() > 1 => shm.take_lane().unwrap_or(NO),
            _ => ALONE,
        };
        // Two joins at once could take the same id, and joins in turn could wait for each other in a cycle.
        let joins = needs.group && shared.highest_group + 1 < Offloader::GROUP_IDS && !shared.joining;
        let prepared = layers
            .messaging
            .transport
            .offloader()
            .filter(|_| joins)
            .map(|mut offloader| offloader.prepare(&team.ranks.processes));
        let group =
            prepared.and_then(|prepared| prepared.inspect_err(|cause| tracing::info!(cause, "cannot offload")).ok());
        shared.joining |= group.is_some();
        let mut vote = vec![lane, group.map_or(NO, |_| shared.highest_group)];
        let leads = needs.slots && nodes.local_rank(team.ranks.rank) == 0;
        let plot =
            leads.then(|| rdma::reserve(&team.ranks, &mut shared.pool, &mut layers.messaging.transport)).flatten();
        if needs.slots {
            vote.push(if leads && plot.is_none() { NO } else { 0 });
            vote.extend(bytemuck::bytes_of(&plot.as_ref().map_or_else(Address::default, |plot| plot.address)));
        }
        Self::Voting(Ballot::cast(&vote, team, layers), lane, group, plot)
    }

    #[inline]
    pub(super) fn is_under_way(&self) -> bool {
        !matches!(self, Self::Unasked | Self::Settled)
    }

    /// The plan of the ballot under way.
    pub(super) fn run(&self) -> Option<RequestId> {
        if let Self::Voting(ballot, ..) | Self::Confirming(ballot, _) = self { ballot.run } else { None }
    }

    /// Takes the next step if it can. Returns whether it did.
    pub(super) fn advance(
        &mut self,
        resources: &mut Resources,
        team: &mut Team,
        layers: &mut Layers,
        shared: &mut Shared,
    ) -> bool {
        *self = match self {
            Self::Unasked | Self::Settled => return false,
            Self::Voting(ballot, lane, group, plot) => {
                if !ballot.is_over(layers) {
                    return false;
                }
                resources.boards = ballot.highest(LANE).is_some();
                match layers.messaging.transport.shm.as_mut().filter(|_| *lane < ALONE) {
                    Some(shm) if resources.boards => {
                        resources.local = Some(Local::new(shm, &team.ranks, |rank| ballot.vote(rank)[LANE]));
                    }
                    Some(shm) if !ballot.has_failed => shm.return_lane(*lane),
                    _ => {}
                }
                resources.slots = ballot.highest(SLOTS).is_some();
                match plot.take() {
                    Some(plot) if resources.slots => {
                        let address_of = |rank| bytemuck::pod_read_unaligned(&ballot.vote(rank)[SLOTS + 1..]);
                        resources.cube = Some(Box::new(Cube::new(&team.ranks, plot, address_of)));
                    }
                    Some(plot) if !ballot.has_failed => shared.pool.give(&plot, 0),
                    _ => {}
                }
                match (*group, ballot.highest(GROUP)) {
                    (Some(group), Some(highest)) => {
                        // The provider takes the lowest id that is free on all members, and never gives one back.
                        shared.highest_group = highest + 1;
                        Self::Joining { group, started: false }
                    }
                    (Some(group), None) => Self::settle(group, false, resources, layers, shared),
                    (None, _) => Self::Settled,
                }
            }
            Self::Joining { .. } if team.failure.is_some() => {
                shared.joining = false;
                Self::Settled
            }
            Self::Joining { group, started } => {
                let mut offloader = layers.messaging.transport.offloader().expect("it has prepared the group");
                let attempt = if *started { Ok(true) } else { offloader.join(*group) };
                *started = attempt == Ok(true);
                let Some(result) = attempt.map_or_else(|cause| Some(Err(cause)), |_| offloader.result(*group)) else {
                    return false;
                };
                let vote = result
                    .inspect_err(|cause| tracing::info!(cause, "cannot join the provider's group"))
                    .map_or(NO, |()| 0);
                Self::Confirming(Ballot::cast(&[vote], team, layers), *group)
            }
            Self::Confirming(ballot, group) => {
                if !ballot.is_over(layers) {
                    return false;
                }
                Self::settle(*group, ballot.highest(0).is_some(), resources, layers, shared)
            }
        };
        true
    }

    fn settle(
        group: usize,
        granted: bool,
        resources: &mut Resources,
        layers: &mut Layers,
        shared: &mut Shared,
    ) -> Self {
        resources.group = granted.then_some(group);
        if let Some(mut offloader) = layers.messaging.transport.offloader().filter(|_| !granted) {
            offloader.leave(group);
        }
        shared.joining = false;
        Self::Settled
    }
}
