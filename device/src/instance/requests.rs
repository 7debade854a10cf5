//! Looking at requests, cancelling them, and waiting for any condition on them.

use super::lock::Guard;
use super::periodic::Caller;
use super::{Device, State};
use crate::diagnostics::Awaiting;
use crate::request::{Completion, RequestId, Waiter, Work};

impl State {
    /// Whether `request` has completed. If not, it is what a hang report will say that this process waits for.
    #[inline(always)]
    pub(super) fn is_complete(&self, request: RequestId) -> bool {
        let is_complete = self.layers.messaging.worker.requests.is_complete(request);
        if !is_complete {
            self.diagnostics.hangs.awaiting.set(Awaiting::Request(request));
        }
        is_complete
    }
}

/// The request table, while the device's lock is held. Whoever has it must run none of the user's code.
pub struct Requests<'a>(&'a mut State);

impl Requests<'_> {
    /// Whether [`Device::wait`] would return at once.
    #[inline]
    pub fn is_complete(&self, request: RequestId) -> bool {
        self.0.is_complete(request)
    }

    /// Frees a request that has completed, and returns its result.
    #[inline]
    pub fn take(&mut self, request: RequestId) -> Option<Completion> {
        self.0.layers.messaging.take(request)
    }

    /// Why the communicator of `context` has failed, if it has.
    pub fn failure(&mut self, context: crate::ContextId) -> Option<crate::Error> {
        self.0.communicators.failure(context).map(|failure| failure.error.clone())
    }

    fn transfer(&self, request: RequestId) -> Option<usize> {
        let work = self.0.layers.messaging.worker.requests.work(request).filter(|_| !self.0.is_closed());
        if let Work::Transfer(id) = work? { Some(id) } else { None }
    }

    /// Cancels a send or a receive that has not matched; a send may have to hear that from its peer. Any other goes on.
    pub fn cancel(&mut self, request: RequestId) {
        if let Some(id) = self.transfer(request) {
            self.0.layers.messaging.cancel(id);
            self.0.layers.messaging.flush();
        } else {
            self.0.layers.messaging.worker.requests.cancel_unmatched(request);
        }
    }

    /// Cancels a receive. If it is [restorable](Device::start_restorable_receive) and has matched, the next matching
    /// receive gets its message. It may still use its buffer until it has completed.
    pub fn restore(&mut self, request: RequestId) {
        if let Some(id) = self.transfer(request) {
            self.0.layers.messaging.restore(id);
            self.0.layers.messaging.flush();
        }
    }

    /// Has [`next_completed`](Self::next_completed) give `token` once the request has completed. Returns `false` if it has
    /// already.
    pub fn notify(&mut self, request: RequestId, token: u64) -> bool {
        let is_pending = !self.is_complete(request);
        if is_pending {
            self.0.layers.messaging.worker.requests.set_waiter(request, Waiter::Token(token));
        }
        is_pending
    }

    /// The token of a request that has completed. Each is given once.
    pub fn next_completed(&mut self) -> Option<u64> {
        self.0.layers.messaging.worker.requests.next_token()
    }

    /// Frees a request, and lets its send or receive go on unobserved. Returns `false` for a collective that has not
    /// completed, which must be waited for.
    #[must_use]
    pub fn detach(&mut self, request: RequestId) -> bool {
        let messaging = &mut self.0.layers.messaging;
        match messaging.worker.requests.work(request) {
            _ if messaging.take(request).is_some() => {}
            Some(Work::Transfer(id)) => messaging.detach(id),
            _ => return false,
        }
        true
    }
}

impl Device {
    /// Runs `action` under the lock, and makes no progress. Threads that sleep in a wait then look again.
    #[inline(always)]
    pub fn with_requests<R>(&self, action: impl FnOnce(&mut Requests) -> R) -> R {
        self.locked(
            #[inline(always)]
            |mut guard| action(&mut Requests(&mut guard)),
        )
    }

    /// Makes progress once, and then asks `ready`.
    pub fn test<R>(&self, ready: impl FnOnce(&mut Requests) -> Option<R>) -> Option<R> {
        self.test_state(|state| ready(&mut Requests(state)))
    }

    /// Makes progress until `ready` has an answer.
    #[inline]
    pub fn wait_until<R>(&self, mut ready: impl FnMut(&mut Requests) -> Option<R>) -> R {
        self.wait_for_state(Caller::Waits(None), |state| ready(&mut Requests(state)))
    }

    /// As [`wait_until`](Self::wait_until), but makes no progress if `ready` has an answer at once.
    #[inline(always)]
    pub fn as_soon_as<R>(&self, mut ready: impl FnMut(&mut Requests) -> Option<R>) -> R {
        #[inline(never)]
        fn wait<'a, R>(device: &'a Device, guard: Guard<'a>, mut ready: impl FnMut(&mut Requests) -> Option<R>) -> R {
            device.wait_holding(guard, Caller::Waits(None), |state| ready(&mut Requests(state)))
        }
        self.locked(
            #[inline(always)]
            |mut guard| ready(&mut Requests(&mut guard)).unwrap_or_else(|| wait(self, guard, ready)),
        )
    }

    /// As [`wait_until`](Self::wait_until), for a progress thread. It does not count as a call of the program's in reports,
    /// has no time limit, and sleeps where that would yield.
    pub fn wait_in_background<R>(&self, mut ready: impl FnMut(&mut Requests) -> Option<R>) -> R {
        self.wait_for_state(Caller::Background, |state| ready(&mut Requests(state)))
    }
}
