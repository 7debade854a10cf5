//! An operation that the device has started, with its staged buffers. Only this module handles the device's requests.

use rankwise_device::{self as device, Device, Engine, Outcome};

use crate::staging::Staging;
use crate::status::{Status, StatusKind};

/// What the device returns when it starts an operation.
pub(crate) type Started = device::Request;

/// What stands for an operation that has ended without reaching the device.
#[inline(always)]
pub(crate) fn ended(error: Option<device::Error>) -> Started {
    Started::done(Outcome { error: error.map(Box::new), ..Outcome::default() })
}

/// An operation whose outcome has not been taken. It must be waited for or detached, on the device that started it.
pub(crate) struct InFlight {
    started: Started,
    kind: StatusKind,
    staging: Option<Box<Staging>>,
}

impl InFlight {
    /// The operation, or its status if it ended as it started and nothing is left to copy.
    #[inline(always)]
    pub(crate) fn new(started: Started, kind: StatusKind, staging: Option<Box<Staging>>) -> Result<Self, Status> {
        let started = if staging.is_some() { Err(started) } else { started.into_outcome() };
        match started {
            Ok(outcome) => Err(Status::of(kind, outcome)),
            Err(started) => Ok(Self { started, kind, staging }),
        }
    }

    /// Whether [`wait`](Self::wait) would return at once.
    #[inline(always)]
    pub(crate) fn is_complete(&self, engine: &Engine) -> bool {
        engine.is_done(&self.started)
    }

    /// Whether it is a send or a receive that works on a host copy of a GPU buffer.
    pub(crate) fn is_staged_message(&self) -> bool {
        self.staging.as_ref().is_some_and(|staging| staging.is_message)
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
        let outcome = self.started.into_outcome().unwrap_or_else(|started| device.finish(started));
        let status = Status::of(self.kind, outcome);
        match self.staging {
            None => status,
            Some(staging) => unstage(staging, status, before_write_back),
        }
    }

    /// Cancels a send or a receive that has not matched.
    pub(crate) fn cancel(&self, engine: &mut Engine) {
        engine.cancel(&self.started);
    }

    /// Cancels a receive whose data nobody will read. A restorable one returns its message to the unexpected queue.
    pub(crate) fn discard_receive(&self, engine: &mut Engine) {
        if self.kind == StatusKind::Receive {
            engine.give_up(&self.started);
        }
    }

    /// Has [`next_completed`] report `key` when it has ended. Returns `false` if it has already.
    pub(crate) fn watch(&self, engine: &mut Engine, key: u64) -> bool {
        engine.watch(&self.started, key)
    }

    /// Leaves a send or a receive to the device, which frees it when it has ended. A collective or a staged operation
    /// cannot be left, and is returned.
    pub(crate) fn leave_to(self, device: &Device) -> Option<Self> {
        let Self { started, kind, staging } = self;
        let started = if staging.is_some() { started } else { device.with(|engine| engine.disown(started))? };
        Some(Self { started, kind, staging })
    }
}

/// The key of a [watched](InFlight::watch) operation that has ended. Each is reported once.
pub(crate) fn next_completed(engine: &mut Engine) -> Option<u64> {
    engine.next_ended()
}
