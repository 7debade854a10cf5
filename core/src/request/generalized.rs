//! Generalized requests, whose operations the program carries out itself, and tasks, which the library's threads do.
//!
//! Each is an empty receive from this process, and `MPI_Grequest_complete` sends its message. So it wakes a thread that
//! waits for it, and shows in a hang report, as any other request does.

use std::any::Any;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard, PoisonError};

use rankwise_device::{ContextId, Destination, Pattern, Region};

use super::{Form, Request};
use crate::error::Result;
use crate::instance::Instance;
use crate::status::{Status, StatusKind};
use crate::{context, ensure};

const CONTEXT: ContextId = context::SELF.plus(context::INTERNAL);

/// The program's functions for a generalized request. No lock is held while one runs.
pub trait GeneralizedCallbacks: Any + Send + Sync {
    /// Gives the status of the completed operation, with the function's own error in it.
    fn query(&self) -> Status;

    /// Asks the program to cancel the operation.
    fn cancel(&self, is_complete: bool) -> Result<()>;

    /// Tells the program that the request is gone.
    fn free(self: Box<Self>) -> Result<()>;
}

pub(super) struct Generalized {
    callbacks: Box<dyn GeneralizedCallbacks>,
    /// The tag of the message that ends the request.
    tag: u32,
    flags: Mutex<Flags>,
}

/// Which of `MPI_Grequest_complete` and `MPI_Request_free` have been called. The later one frees the request.
#[derive(Default)]
struct Flags {
    is_complete: bool,
    is_freed: bool,
}

/// The message that ends a generalized request or a task. Once it is sent, the request's owner may free that at any time.
pub struct CompletionMessage(u32);

impl CompletionMessage {
    /// Ends the request, which `instance` has made.
    pub fn send(self, instance: &Instance) {
        let to = Destination { peer: instance.device().me(), context: CONTEXT, tag: self.0, source_rank: 0 };
        let _cannot_fail = instance.device().send(to, Region::EMPTY, false);
    }
}

impl Request {
    fn awaiting_message(instance: &Instance) -> (Self, CompletionMessage) {
        static NEXT_TAG: AtomicU32 = AtomicU32::new(0);
        let tag = NEXT_TAG.fetch_add(1, Relaxed) & i32::MAX.cast_unsigned();
        let pattern = Pattern::new(CONTEXT, Some(instance.device().me()), Some(tag));
        let started = instance.device().start_receive(pattern, Region::EMPTY);
        (Self::new(instance, started, StatusKind::Other, None), CompletionMessage(tag))
    }

    /// The request of a task, which ends when its message is sent. The call that completes it then gets from `finish` the
    /// bytes that it has moved.
    pub fn task(
        instance: &Instance,
        finish: impl FnOnce() -> Result<usize> + Send + 'static,
    ) -> (Self, CompletionMessage) {
        let (receive, message) = Self::awaiting_message(instance);
        let callback = move |status: &mut Status| match finish() {
            Ok(bytes) => status.bytes = bytes,
            Err(error) => status.error = Some(error),
        };
        (receive.with_callback(callback), message)
    }

    /// `MPI_Grequest_start`.
    pub fn generalized(instance: &Instance, callbacks: impl GeneralizedCallbacks) -> Self {
        let (receive, CompletionMessage(tag)) = Self::awaiting_message(instance);
        let generalized = Generalized { callbacks: Box::new(callbacks), tag, flags: Mutex::default() };
        Self::from_state(receive.state.into_inner(), Some(Form::Generalized(generalized)))
    }

    /// Its callbacks, if it is a generalized request and they are a `C`.
    pub fn generalized_callbacks<C: GeneralizedCallbacks>(&self) -> Option<&C> {
        (&*self.as_generalized()?.callbacks as &dyn Any).downcast_ref()
    }

    pub(super) fn as_generalized(&self) -> Option<&Generalized> {
        if let Some(Form::Generalized(generalized)) = self.form.as_deref() { Some(generalized) } else { None }
    }
}

impl Generalized {
    fn flags(&self) -> MutexGuard<'_, Flags> {
        self.flags.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Records `MPI_Grequest_complete`. Returns the message to send, and whether the program has freed the request.
    pub(super) fn mark_complete(&self) -> Result<(CompletionMessage, bool)> {
        let mut flags = self.flags();
        ensure!(!flags.is_complete, Request, "the request has been completed already");
        flags.is_complete = true;
        Ok((CompletionMessage(self.tag), flags.is_freed))
    }

    /// Records `MPI_Request_free`. Returns whether the program has completed the operation.
    pub(super) fn mark_freed(&self) -> bool {
        let mut flags = self.flags();
        flags.is_freed = true;
        flags.is_complete
    }

    pub(super) fn query(&self) -> Status {
        self.callbacks.query()
    }

    pub(super) fn cancel(&self) -> Result<()> {
        let is_complete = self.flags().is_complete;
        self.callbacks.cancel(is_complete)
    }

    pub(super) fn free(self) -> Result<()> {
        self.callbacks.free()
    }

    pub(super) fn query_and_free(self) -> Status {
        let (status, freed) = (self.query(), self.free());
        Status { error: status.error.or(freed.err()), ..status }
    }
}
