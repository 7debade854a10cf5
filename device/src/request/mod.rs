//! Requests, which stand for operations in flight, and the queue through which events travel up.

mod event;

use std::collections::VecDeque;

pub(crate) use self::event::{Event, EventQueue};
use crate::error::Error;
use crate::memory::Table;
use crate::peer::PeerId;

/// Whether an operation ran its course. It fills a word, since copying a completion around a byte and its padding stalls.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(usize)]
pub enum Ending {
    /// It did, if perhaps with an error.
    #[default]
    Finished,
    /// It was cancelled before it matched.
    Cancelled,
}

/// The cause of an error with a process of another job that has ended in good order.
pub(crate) const HAS_FINALIZED: &str = "it has finalized";

/// The result of an operation.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Completion {
    /// The sender's rank in the communicator, for a receive.
    pub rank: u32,
    /// The message's tag, for a receive.
    pub tag: u32,
    /// The bytes received.
    pub bytes: usize,
    /// Whether it was cancelled.
    pub ending: Ending,
    /// What went wrong, if anything.
    pub error: Option<Box<Error>>,
}

impl Completion {
    /// That of an operation that has failed.
    pub fn failed(error: Error) -> Self {
        Self::of(Some(Box::new(error)))
    }

    pub(crate) fn of(error: Option<Box<Error>>) -> Self {
        Self { error, ..Self::default() }
    }
}

/// An entry of the request table. It is valid until its completion has been taken, and the device may use the operation's
/// buffers until then.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RequestId(usize);

/// An operation that has been started.
#[derive(Debug)]
#[must_use]
pub enum Started<Id = RequestId> {
    /// It has completed within the call that started it.
    Done(Completion),
    /// It goes on.
    Pending(Id),
}

/// What does a request's work.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Work {
    /// The send or receive with this id.
    Transfer(usize),
    /// The executor's run with this id.
    Plan(usize),
    /// A communicator's overrides.
    Override,
    /// An operation on a window at this target.
    OneSided(PeerId),
    /// An agreement, which waits for this peer and perhaps for others.
    Agreement(PeerId),
    /// One side of a partitioned operation with this peer.
    Partitioned { peer: PeerId, is_sender: bool },
}

/// Who is told when a request completes, besides a caller that looks.
#[derive(Clone, Copy)]
pub(crate) enum Waiter {
    None,
    /// [`RequestTable::next_token`] gives this token.
    Token(u64),
    /// The overrides of the communicator with this id get an [`Event::Resume`].
    Overrides(usize),
    /// An [`Event::PartitionedTransfer`] is queued.
    Partitioned {
        side: u32,
        number: u32,
    },
}

struct Request {
    /// `None` once there is nothing left to cancel or to release.
    work: Option<Work>,
    waiter: Waiter,
    completion: Option<Completion>,
}

/// The requests of sends, receives and collectives alike.
#[derive(Default)]
pub(crate) struct RequestTable {
    requests: Table<Request>,
    tokens: VecDeque<u64>,
}

impl RequestTable {
    #[inline(always)]
    pub(crate) fn insert(&mut self, work: Work) -> RequestId {
        RequestId(self.requests.insert_with(|_| Request { work: Some(work), waiter: Waiter::None, completion: None }))
    }

    /// Records the result. A worker that `keeps_state` for the request is still named by [`work`](Self::work).
    #[inline(always)]
    pub(crate) fn complete(
        &mut self,
        id: RequestId,
        completion: Completion,
        keeps_state: bool,
        events: &mut EventQueue,
    ) {
        let request = &mut self.requests[id.0];
        if !keeps_state {
            request.work = None;
        }
        // A request completes once, so there is nothing to drop.
        std::mem::forget(request.completion.replace(completion));
        match request.waiter {
            Waiter::None => {}
            Waiter::Token(token) => self.tokens.push_back(token),
            Waiter::Overrides(communicator) => events.push(Event::Resume { communicator }),
            Waiter::Partitioned { side, number } => {
                events.push(Event::PartitionedTransfer { side, number, request: id })
            }
        }
    }

    /// Marks a send or a receive as cancelled, if it has failed only because its peer has finalized. It cannot have matched.
    pub(crate) fn cancel_unmatched(&mut self, id: RequestId) {
        let Some(completion) = self.requests.get_mut(id.0).and_then(|request| request.completion.as_mut()) else {
            return;
        };
        if completion
            .error
            .take_if(|error| matches!(&**error, Error::Peer { cause, .. } if cause == HAS_FINALIZED))
            .is_some()
        {
            completion.ending = Ending::Cancelled;
        }
    }

    #[inline(always)]
    pub(crate) fn is_complete(&self, id: RequestId) -> bool {
        self.requests[id.0].completion.is_some()
    }

    /// What holds state for the request. An id that is no longer valid is accepted, so that reports can keep one.
    #[inline(always)]
    pub(crate) fn work(&self, id: RequestId) -> Option<Work> {
        self.requests.get(id.0)?.work
    }

    /// Frees a request that has completed, and returns its result.
    #[inline(always)]
    pub(crate) fn take(&mut self, id: RequestId) -> Option<Completion> {
        self.is_complete(id).then(|| self.requests.remove(id.0).completion)?
    }

    /// Frees a request whose worker will not complete it.
    pub(crate) fn remove(&mut self, id: RequestId) {
        self.requests.remove(id.0);
    }

    /// The result at once, if the request has completed already.
    #[inline(always)]
    pub(crate) fn started(&mut self, id: RequestId) -> Started {
        self.take(id).map_or(Started::Pending(id), Started::Done)
    }

    /// The request has not completed.
    pub(crate) fn set_work(&mut self, id: RequestId, work: Work) {
        self.requests[id.0].work = Some(work);
    }

    /// Has `waiter` told when the request, which has not completed, does.
    pub(crate) fn set_waiter(&mut self, id: RequestId, waiter: Waiter) {
        self.requests[id.0].waiter = waiter;
    }

    /// The token of a request that has completed. Each is given once.
    pub(crate) fn next_token(&mut self) -> Option<u64> {
        self.tokens.pop_front()
    }

    #[cfg(test)]
    pub(crate) fn len(&self) -> usize {
        self.requests.len()
    }
}
