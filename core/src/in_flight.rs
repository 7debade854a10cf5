//! An operation that the device has started, with its staged buffers. Only this module handles the device's requests.

use rankwise_device::{Device, Requests, Started};

use crate::staging::Staging;
use crate::status::{Status, StatusKind};

/// An operation whose result has not been taken. It must be waited for or detached, on the device that started it.
pub(crate) struct InFlight {
    started: Started,
    kind: StatusKind,
    staging: Option<Box<Staging>>,
}

impl InFlight {
    /// The operation, or its status if it ended as it started and nothing is left to copy.
    #[inline(always)]
    pub(crate) fn new(started: Started, kind: StatusKind, staging: Option<Box<Staging>>) -> Result<Self, Status> {
        match started {
            Started::Done(completion) if staging.is_none() => Err(Status::of(kind, completion)),
            started => Ok(Self { started, kind, staging }),
        }
    }

    /// Whether [`wait`](Self::wait) would return at once.
    #[inline(always)]
    pub(crate) fn is_complete(&self, requests: &Requests) -> bool {
        if let Started::Pending(request) = self.started { requests.is_complete(request) } else { true }
    }

    /// Takes its result if it has completed, so that [`wait`](Self::wait) need not take the device's lock again.
    #[inline(always)]
    pub(crate) fn take_result(&mut self, requests: &mut Requests) {
        if let Started::Pending(request) = self.started
            && let Some(completion) = requests.take(request)
        {
            self.started = Started::Done(completion);
        }
    }

    /// Whether it is a send or a receive that works on a host copy of a GPU buffer.
    pub(crate) fn is_staged_message(&self) -> bool {
        self.staging.as_ref().is_some_and(|staging| staging.is_message)
    }

    /// Whether it is a receive into an array section with gaps.
    pub(crate) fn receives_into_section(&self) -> bool {
        self.staging.as_ref().is_some_and(|staging| staging.is_message && staging.writes_to_section())
    }

    /// Waits for it, and writes its staged output back. `before_write_back` runs first, if it is a staged message.
    #[inline(always)]
    pub(crate) fn wait(self, device: &Device, before_write_back: impl FnOnce()) -> Status {
        #[inline(never)]
        fn unstage(staging: Box<Staging>, status: Status, before_write_back: impl FnOnce()) -> Status {
            if staging.is_message {
                before_write_back();
            }
            let copy_error = staging.write_back(status.bytes, status.error.is_some()).err();
            Status { error: status.error.or(copy_error), ..status }
        }
        let completion = match self.started {
            Started::Done(completion) => completion,
            Started::Pending(request) => device.wait(request),
        };
        let status = Status::of(self.kind, completion);
        match self.staging {
            None => status,
            Some(staging) => unstage(staging, status, before_write_back),
        }
    }

    /// Cancels a send or a receive that has not matched.
    pub(crate) fn cancel(&self, requests: &mut Requests) {
        if let Started::Pending(request) = self.started {
            requests.cancel(request);
        }
    }

    /// Cancels a receive whose data nobody will read. A restorable one returns its message to the unexpected queue.
    pub(crate) fn discard_receive(&self, requests: &mut Requests) {
        if let (Started::Pending(request), StatusKind::Receive) = (&self.started, self.kind) {
            requests.restore(*request);
        }
    }

    /// Has [`Requests::next_completed`] report `key` when it has ended. Returns `false` if it has already.
    pub(crate) fn watch(&self, requests: &mut Requests, key: u64) -> bool {
        matches!(self.started, Started::Pending(request) if requests.notify(request, key))
    }

    /// Leaves a send or a receive to the device, which frees it when it has ended. A collective or a staged operation
    /// cannot be left, and is returned.
    pub(crate) fn leave_to(self, device: &Device) -> Option<Self> {
        let is_left = self.staging.is_none()
            && matches!(self.started, Started::Pending(request) if device.with_requests(|requests| requests.detach(request)));
        (!is_left).then_some(self)
    }
}
