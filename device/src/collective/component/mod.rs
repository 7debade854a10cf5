//! The interface of an override: a collective that the device does itself, instead of running a generic plan.
//!
//! | File | Job |
//! |---|---|
//! | `registry` | The list of components, and static dispatch to them. |
//! | `overrides` | One communicator's components: which of them takes a call, and when they are set up. |
//! | `set_up` | The votes by which ranks reserve resources together. |
//! | `queue` | One communicator's calls, as stages that run in order. |
//!
//! All ranks must take the same path. So whether a component applies, supports a collective or accepts a call may
//! depend only on what is equal on all ranks: the settings, the layout, the call's signature and the result of a vote.

mod call_state;
mod overrides;
mod queue;
mod registry;
mod set_up;

use std::collections::VecDeque;

use rankwise_algorithms::Collective;

pub(super) use self::call_state::CallState;
pub(crate) use self::overrides::{Overrides, Shared};
pub(super) use self::queue::Stage;
pub(super) use self::registry::{Components, Task};
pub(super) use self::set_up::{SetUpStep, Vote, Votes};
use super::team::CollectiveId;
use super::{Layers, Operation, Team};
use crate::peer::PeerId;
use crate::settings::{Settings, Sizes};

/// An override. A value of the type is its state on one communicator.
pub(super) trait Component: Sized {
    /// Its state for the whole process, such as a pool that communicators take resources from.
    type Shared: Default;
    /// A piece of work that [`start`](Self::start) queues and [`progress`](Self::progress) runs.
    type Task;

    /// Whether its tasks wait for events that cannot wake a sleeping process.
    const NEEDS_POLLING: bool = false;
    /// Whether [`set_up_world`](Self::set_up_world) can replace the vote on `MPI_COMM_WORLD`.
    const SETS_UP_WORLD: bool = false;

    /// Makes the process's state, at start-up.
    fn init(_: &Settings, _: &Layers) -> Self::Shared {
        Self::Shared::default()
    }

    /// Its state on a new intracommunicator of several ranks, or `None` if it is of no use there, either by itself or
    /// as a part of another component. It takes no resources yet.
    fn new(team: &Team, shared: &Self::Shared, layers: &mut Layers) -> Option<Self>;

    /// Whether calls of `collective` should be offered to it. This is asked once, when the communicator is made.
    fn supports(&self, collective: Collective) -> bool;

    /// The block sizes that are left to the generic layer where this is the preferred component, unless a tuning file
    /// says otherwise.
    fn declined_sizes(&self, _: Collective, _: &Layers) -> Sizes {
        Sizes::NONE
    }

    /// Takes the next step in getting its resources, without blocking. It is called until it returns
    /// [`SetUpStep::Done`], and gets `votes` in the call after it returned [`SetUpStep::Vote`].
    fn set_up(
        &mut self,
        votes: Option<Votes>,
        team: &Team,
        shared: &mut Self::Shared,
        layers: &mut Layers,
    ) -> SetUpStep;

    /// Gets its resources for `MPI_COMM_WORLD` without communication. It is called in place of [`set_up`](Self::set_up)
    /// if all of that communicator's components have [`SETS_UP_WORLD`](Self::SETS_UP_WORLD).
    fn set_up_world(&mut self, _: &Team, _: &mut Self::Shared, _: &mut Layers) {}

    /// The fast path: runs a call straight from its arguments. It is tried on the preferred component if nothing is
    /// queued.
    #[inline(always)]
    fn try_fast_path(&mut self, _: &Operation, _: &mut CallState, _: &mut Layers) -> Attempt {
        Attempt::NotStarted
    }

    /// Queues the stages of a call and returns its name in the statistics, or declines it and queues nothing.
    ///
    /// It gets all of the communicator's components, so that it can queue the tasks of others.
    fn start(components: &mut Components, call: &mut Call, layers: &mut Layers) -> Option<&'static str>;

    /// Advances the task at the head of the queue, without blocking. Errors go into `state`.
    fn progress(
        &mut self,
        task: &mut Self::Task,
        state: &mut CallState,
        shared: &mut Self::Shared,
        layers: &mut Layers,
    ) -> Progress;

    /// The processes that the task at the head of the queue waits for, for hang reports and failure detection.
    fn awaited(&self, _: &Self::Task) -> Vec<PeerId> {
        Vec::new()
    }

    /// The communicator has failed, and its tasks are dropped. Forgets the resources that peers may still write to, so
    /// that they are never reused.
    fn abandon(&mut self) {}

    /// Gives back its resources. The communicator has been freed, and has no call or set-up under way.
    fn release(self, shared: &mut Self::Shared, layers: &mut Layers);
}

/// A call that is offered to [`Component::start`].
pub(super) struct Call<'a> {
    pub(super) operation: &'a Operation<'a>,
    pub(super) team: &'a mut Team,
    /// What its messages go by, if it has any.
    pub(super) id: CollectiveId,
    pub(super) state: &'a mut CallState,
    /// The communicator's queue, to which the component appends.
    pub(super) stages: &'a mut VecDeque<Stage>,
    /// Whether the fast path returned [`Attempt::Started`].
    pub(super) is_started: bool,
    /// A component clears it if its task is to count the call in the statistics.
    pub(super) is_counted: bool,
}

/// How far [`Component::try_fast_path`] came.
#[derive(Clone, Copy)]
pub(super) enum Attempt {
    NotStarted,
    /// Peers can see the call, so the component's `start` must accept it and continue it.
    Started,
    /// The ranks have found out together that the generic layer must do it.
    Declined,
    /// With the override's name in the statistics.
    Done(&'static str),
}

/// What [`Component::progress`] achieved.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Progress {
    /// Nothing, so the process may back off or sleep.
    Waiting,
    Advanced,
    Done,
}
