//! Operations that have been started, and how they end.

use super::whereabouts::Asked;
use super::{Engine, Machinery};
use crate::Outcome;
use crate::executor::Watcher;
use crate::protocol::Started;
use crate::team::Channel;

/// An operation that has been started. Until its outcome is taken, the device may use its buffers.
#[derive(Debug)]
#[must_use]
pub struct Request(pub(super) Progress);

#[derive(Debug)]
pub(super) enum Progress {
    Done(Outcome),
    Transfer(u32),
    Run(u32),
    Override(u32),
    Taken,
}

impl Request {
    /// One that has ended already.
    #[inline]
    pub fn done(outcome: Outcome) -> Self {
        Self(Progress::Done(outcome))
    }

    /// The outcome, if the operation ended within the call that started it. This needs no lock.
    #[inline(always)]
    pub fn into_outcome(self) -> Result<Outcome, Self> {
        match self.0 {
            Progress::Done(outcome) => Ok(outcome),
            progress => Err(Self(progress)),
        }
    }

    #[inline]
    pub(super) fn new(started: Started, pending: fn(u32) -> Progress) -> Self {
        match started {
            Started::Done(outcome) => Self::done(outcome),
            Started::Pending(id) => Self(pending(id)),
        }
    }
}

impl Engine {
    /// Whether [`take`](Self::take) would give the outcome.
    #[inline]
    pub fn is_done(&self, request: &Request) -> bool {
        match request.0 {
            Progress::Done(_) => true,
            Progress::Transfer(id) => self.machinery.protocol.is_done(id) || self.not_yet(Asked::Transfer(id)),
            Progress::Run(id) => self.machinery.executor.is_done(id) || self.not_yet(Asked::Run(id)),
            Progress::Override(ticket) => self.shared.is_done(ticket) || self.not_yet(Asked::Override(ticket)),
            Progress::Taken => false,
        }
    }

    #[inline(always)]
    fn not_yet(&self, asked: Asked) -> bool {
        self.asked.set(asked);
        false
    }

    /// The outcome of a request that has ended. It is given once.
    #[inline(always)]
    pub fn take(&mut self, request: &mut Request) -> Option<Outcome> {
        if !self.is_done(request) {
            return None;
        }
        let outcome = match &mut request.0 {
            Progress::Done(outcome) => std::mem::take(outcome),
            Progress::Transfer(id) => self.machinery.protocol.take(*id)?,
            Progress::Run(id) => self.machinery.take_run(*id)?,
            Progress::Override(ticket) => self.shared.take(*ticket)?,
            Progress::Taken => return None,
        };
        // What it held has been moved out.
        std::mem::forget(std::mem::replace(&mut request.0, Progress::Taken));
        Some(outcome)
    }

    /// Ends a send or a receive that has not matched; a send may have to hear that from its peer. Any other goes on.
    pub fn cancel(&mut self, request: &Request) {
        if let Progress::Transfer(id) = request.0 {
            let Machinery { protocol, routes, .. } = &mut self.machinery;
            protocol.cancel(routes, id);
            protocol.flush(routes);
        }
    }

    /// Cancels a receive. If it is [restorable](Self::receive_restorable) and has matched, the next matching receive gets
    /// its message. It may still use its buffer until it has ended.
    pub fn give_up(&mut self, request: &Request) {
        if let Progress::Transfer(id) = request.0
            && !self.is_closed()
        {
            let Machinery { protocol, routes, .. } = &mut self.machinery;
            protocol.give_up(routes, id);
            protocol.flush(routes);
        }
    }

    /// Has [`next_ended`](Self::next_ended) give `token` once the operation has ended. Returns `false` if it has already.
    pub fn watch(&mut self, request: &Request, token: u64) -> bool {
        match request.0 {
            _ if self.is_done(request) => return false,
            Progress::Transfer(id) => self.machinery.protocol.watch(id, token),
            Progress::Run(id) => self.machinery.executor.watch(id, Watcher::Token(token)),
            Progress::Override(ticket) => self.shared.watch(ticket, token),
            Progress::Done(_) | Progress::Taken => {}
        }
        true
    }

    /// The token of a [watched](Self::watch) operation that has ended. Each is given once.
    pub fn next_ended(&mut self) -> Option<u64> {
        self.machinery.protocol.ended.pop_front().or_else(|| self.shared.ended.pop_front())
    }

    /// Lets a send or a receive run to its end unobserved. A collective cannot, and comes back.
    pub fn disown(&mut self, request: Request) -> Option<Request> {
        match request.0 {
            Progress::Transfer(id) => self.machinery.protocol.disown(id),
            Progress::Done(_) | Progress::Taken => {}
            Progress::Run(_) | Progress::Override(_) => return Some(request),
        }
        None
    }

    /// Whether a [disowned](Self::disown) operation in `context` may still touch its buffer. A caller that waits for them
    /// all keeps `cursor`, at first 0, so that none is looked at again after it has ended.
    pub fn has_disowned(&self, context: u64, cursor: &mut u32) -> bool {
        let next = self.machinery.protocol.next_orphan_in(Channel::PointToPoint.of(context), *cursor);
        next.inspect(|&id| *cursor = id).is_some()
    }
}
