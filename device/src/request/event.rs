//! The one queue through which a layer tells the layers above it what has happened.
//!
//! A lower layer never calls an upper one. It pushes an event, and the progress loop hands that to its handler.

use std::collections::VecDeque;

use super::Completion;
use crate::context::ContextId;
use crate::error::Error;
use crate::peer::{Cause, PeerId};

pub(crate) enum Event {
    /// The send or receive of a plan's step has completed.
    StepCompleted { run: usize, step: u32, completion: Completion },
    /// The plan that this communicator's overrides were waiting for has completed.
    Resume { communicator: usize },
    /// A transfer of a partitioned operation has completed.
    PartitionedTransfer { side: u32, number: u32, request: super::RequestId },
    /// A control message has arrived whole.
    Control { from: PeerId, bytes: Vec<u8> },
    /// A peer can no longer be reached. Each is reported once.
    PeerFailed { peer: PeerId, cause: Cause },
    /// An error has occurred that [fails a communicator](Error::fails_communicator).
    CollectiveFailed { context: ContextId, error: Box<Error> },
}

#[derive(Default)]
pub(crate) struct EventQueue(VecDeque<Event>);

impl EventQueue {
    #[inline]
    pub(crate) fn push(&mut self, event: Event) {
        self.0.push_back(event);
    }

    #[cold]
    pub(crate) fn push_collective_failure(&mut self, context: ContextId, error: Error) {
        self.push(Event::CollectiveFailed { context, error: Box::new(error) });
    }

    #[inline(always)]
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub(crate) fn pop(&mut self) -> Option<Event> {
        self.0.pop_front()
    }

    /// The next event, if it is a step's completion. The executor takes these itself, so that a plan advances as far as it
    /// can within the call that starts it.
    #[inline]
    pub(crate) fn pop_step(&mut self) -> Option<(usize, u32, Completion)> {
        match self.0.pop_front_if(|event| matches!(event, Event::StepCompleted { .. }))? {
            Event::StepCompleted { run, step, completion } => Some((run, step, completion)),
            _ => None,
        }
    }
}
