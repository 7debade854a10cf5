//! Requests that a task awaits, which the progress thread holds meanwhile.

use std::task::Waker;

use super::Request;
use super::state::{Active, State};
use crate::in_flight::InFlight;
use crate::instance::Instance;

/// A request that has been [parked](Request::park). Dropping this leaks the operation.
#[must_use = "the request must be taken back"]
pub struct Parked {
    instance: Instance,
    key: u64,
}

impl Request {
    fn active(instance: Instance, operation: InFlight) -> Self {
        Self::from_state(State::Active(Active::new(instance, operation)), None)
    }

    /// Leaves a plain nonblocking request with the progress thread, which wakes `task` when it has ended. The request
    /// comes back if it has ended, if it is of another form, or if there is no thread.
    pub fn park(self, task: Waker) -> Result<Parked, Self> {
        if self.form.is_some() {
            return Err(self);
        }
        let (instance, operation) = match self.state.into_inner() {
            State::Active(active) => active.into_parts(),
            other => return Err(Self::from_state(other, None)),
        };
        match instance.park(operation, task) {
            Ok(key) => Ok(Parked { instance, key }),
            Err(operation) => Err(Self::active(instance, operation)),
        }
    }
}

impl Parked {
    /// Changes the task to wake. Returns `false` if the previous one has been woken already.
    pub fn set_waker(&self, task: &Waker) -> bool {
        self.instance.set_waker(self.key, task)
    }

    /// Takes the request back, whether or not it has ended.
    pub fn unpark(self) -> Request {
        let operation = self.instance.unpark(self.key);
        Request::active(self.instance, operation)
    }
}
