//! The offload component, which hands short collectives to libfabric's provider (`FI_COLLECTIVE`).
//!
//! Its set-up has two votes: on whether every rank could prepare a provider group, and then on whether every rank
//! joined it.

mod task;

use rankwise_algorithms::Collective;

use self::task::OffloadTask;
use super::component::{Call, CallState, Component, Components, Progress, SetUpStep, Stage, Task, Vote, Votes};
use super::{Layers, Team};
use crate::transport::ofi::Offloader;

/// What the process knows of its provider groups.
#[derive(Default)]
pub(super) struct Groups {
    /// Whether some communicator has prepared a group, and has not finished its set-up.
    is_joining: bool,
    /// No group of this process has had a higher id.
    highest_id: u8,
}

/// The state of a communicator's provider group.
#[derive(Clone, Copy)]
pub(super) enum OffloadComponent {
    NoGroup,
    /// The first vote is under way.
    Prepared {
        group: usize,
    },
    Joining {
        group: usize,
        is_posted: bool,
    },
    /// The second vote is under way.
    Confirming {
        group: usize,
    },
    Joined {
        group: usize,
    },
}

impl OffloadComponent {
    /// Prepares a group, and votes with the highest id that a group of this process may have.
    fn prepare(&mut self, team: &Team, groups: &mut Groups, offloader: &mut Offloader) -> SetUpStep {
        // Two joins at once could take the same id, and joins that queue could wait for each other in a cycle.
        if !groups.is_joining && groups.highest_id + 1 < Offloader::GROUP_IDS {
            match offloader.prepare(&team.ranks.processes) {
                Ok(group) => {
                    (*self, groups.is_joining) = (Self::Prepared { group }, true);
                    return SetUpStep::Vote(Vote::new(Some(groups.highest_id)));
                }
                Err(cause) => tracing::info!(cause, "cannot offload"),
            }
        }
        SetUpStep::Vote(Vote::new(None::<u8>))
    }

    /// Posts or polls the join, and votes on its result once it has ended.
    fn join(&mut self, group: usize, is_posted: bool, offloader: &mut Offloader) -> SetUpStep {
        let posted = if is_posted { Ok(true) } else { offloader.join(group) };
        *self = Self::Joining { group, is_posted: posted == Ok(true) };
        let Some(result) = posted.map_or_else(|cause| Some(Err(cause)), |_| offloader.result(group)) else {
            return SetUpStep::Pending;
        };
        *self = Self::Confirming { group };
        let result = result.inspect_err(|cause| tracing::info!(cause, "cannot join the provider's group"));
        SetUpStep::Vote(Vote::new(result.ok()))
    }

    fn finish_set_up(&mut self, state: Self, groups: &mut Groups) -> SetUpStep {
        (*self, groups.is_joining) = (state, false);
        SetUpStep::Done
    }
}

pub(super) fn serves(collective: Collective) -> bool {
    use Collective::*;
    matches!(collective, Barrier | Bcast | Allreduce | Allgather | Scatter)
}

impl Component for OffloadComponent {
    type Shared = Groups;
    type Task = OffloadTask;

    fn new(team: &Team, _: &Groups, layers: &mut Layers) -> Option<Self> {
        // Ranks must join groups in one order, which those of persistent collectives would not.
        let applies = team.ranks.nodes.node_count() > 1 && team.persistent.is_none();
        (applies && layers.messaging.transport.offloader().is_some()).then_some(Self::NoGroup)
    }

    fn supports(&self, collective: Collective) -> bool {
        serves(collective)
    }

    fn set_up(&mut self, votes: Option<Votes>, team: &Team, groups: &mut Groups, layers: &mut Layers) -> SetUpStep {
        let offloader = layers.messaging.transport.offloader();
        match (*self, votes, offloader) {
            (Self::NoGroup, None, Some(mut offloader)) => self.prepare(team, groups, &mut offloader),
            (Self::NoGroup | Self::Joined { .. }, ..) => SetUpStep::Done,
            (Self::Prepared { group }, Some(votes), _) if votes.is_unanimous() => {
                // The provider takes the lowest id that is free on all members, and never gives one back.
                groups.highest_id = (0..team.members()).map(|rank| votes.value_of::<u8>(rank)).fold(0, u8::max) + 1;
                *self = Self::Joining { group, is_posted: false };
                SetUpStep::Pending
            }
            (Self::Joining { group, is_posted }, _, Some(mut offloader)) if team.failure.is_none() => {
                self.join(group, is_posted, &mut offloader)
            }
            // The provider may still complete the join, so the group stays open.
            (Self::Joining { .. }, ..) => self.finish_set_up(Self::NoGroup, groups),
            (Self::Confirming { group }, Some(votes), _) if votes.is_unanimous() => {
                self.finish_set_up(Self::Joined { group }, groups)
            }
            (Self::Prepared { group } | Self::Confirming { group }, _, offloader) => {
                if let Some(mut offloader) = offloader {
                    offloader.leave(group);
                }
                self.finish_set_up(Self::NoGroup, groups)
            }
        }
    }

    #[inline(never)]
    fn start(components: &mut Components, call: &mut Call, layers: &mut Layers) -> Option<&'static str> {
        let Self::Joined { group } = components.offload? else { return None };
        let task = OffloadTask::new(&layers.messaging.transport.offloader()?, group, &call.team.ranks, call.operation)?;
        call.stages.push_back(Stage::Task(Task::Offload(task)));
        Some("offload")
    }

    #[inline(never)]
    fn progress(
        &mut self,
        task: &mut OffloadTask,
        state: &mut CallState,
        _: &mut Groups,
        layers: &mut Layers,
    ) -> Progress {
        let Some(result) = task.advance(&mut layers.messaging.transport) else { return Progress::Waiting };
        if let Err(error) = result {
            state.fail(error);
        }
        Progress::Done
    }

    fn abandon(&mut self) {
        if let Self::Joined { .. } = self {
            *self = Self::NoGroup;
        }
    }

    fn release(self, _: &mut Groups, layers: &mut Layers) {
        if let (Self::Joined { group }, Some(mut offloader)) = (self, layers.messaging.transport.offloader()) {
            offloader.leave(group);
        }
    }
}
