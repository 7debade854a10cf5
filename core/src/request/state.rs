//! What a request is waiting for.

use std::mem::ManuallyDrop;
use std::sync::Arc;

use super::Request;
use crate::ensure;
use crate::error::Result;
use crate::in_flight::InFlight;
use crate::instance::{Instance, Poll};
use crate::status::Status;

pub(super) enum State {
    /// A persistent request that has not been started.
    Inactive,
    /// The operation has ended. This needs no reference to the instance.
    Complete(Status),
    /// One operation of the device.
    Active(Active),
    Composite(Box<Composite>),
}

/// An operation in flight, with the instance that started it.
pub(super) struct Active(ManuallyDrop<(Instance, InFlight)>);

/// Several operations behind one request.
pub(super) enum Composite {
    /// `MPI_Isendrecv`. It `has_both_peers` if neither is `MPI_PROC_NULL`.
    Sendrecv { send: OwnedSend, receive: Request, has_both_peers: bool },
    /// `MPI_Buffer_iflush`: the buffered sends that had not ended when it was called.
    Flush { instance: Instance, sends: Vec<Arc<OwnedSend>> },
}

/// A send, with the library's copy of its data if it has one. Dropping it keeps the copy until the send has ended.
pub(crate) struct OwnedSend {
    request: Request,
    copy: Vec<u8>,
}

impl State {
    #[inline]
    pub(super) fn is_complete(&self, poll: &Poll) -> bool {
        match self {
            Self::Inactive | Self::Complete(_) => true,
            Self::Active(active) => active.operation().is_complete(poll.0),
            Self::Composite(composite) => composite.is_complete(poll),
        }
    }

    #[inline(always)]
    pub(super) fn wait(self) -> Status {
        match self {
            Self::Inactive => Status::EMPTY,
            Self::Complete(status) => status,
            Self::Active(active) => {
                let (instance, operation) = active.into_parts();
                instance.wait_for(operation)
            }
            Self::Composite(composite) => Composite::wait(composite),
        }
    }

    pub(super) fn cancel(&self) -> Result<()> {
        match self {
            Self::Inactive | Self::Complete(_) => {}
            Self::Active(active) => {
                active.instance().device().with_requests(|requests| active.operation().cancel(requests))
            }
            Self::Composite(composite) => composite.cancel()?,
        }
        Ok(())
    }
}

impl Active {
    #[inline(always)]
    pub(super) fn new(instance: Instance, operation: InFlight) -> Self {
        Self(ManuallyDrop::new((instance, operation)))
    }

    pub(super) fn instance(&self) -> &Instance {
        &self.0.0
    }

    #[inline(always)]
    pub(super) fn operation(&self) -> &InFlight {
        &self.0.1
    }

    #[inline(always)]
    pub(super) fn operation_mut(&mut self) -> &mut InFlight {
        &mut self.0.1
    }

    #[inline(always)]
    pub(super) fn into_parts(self) -> (Instance, InFlight) {
        // SAFETY: `self` is neither dropped nor used again.
        unsafe { ManuallyDrop::take(&mut ManuallyDrop::new(self).0) }
    }
}

impl Drop for Active {
    fn drop(&mut self) {
        // SAFETY: this is the destructor, so the field is not used again.
        let (instance, operation) = unsafe { ManuallyDrop::take(&mut self.0) };
        if operation.is_staged_message() {
            instance.detach(operation, Box::new(()));
        } else if let Some(collective) = operation.leave_to(instance.device()) {
            let _ = instance.wait_for(collective);
        }
    }
}

impl Composite {
    fn is_complete(&self, poll: &Poll) -> bool {
        match self {
            Self::Sendrecv { send, receive, .. } => send.is_complete(poll) && receive.is_complete(poll),
            Self::Flush { sends, .. } => sends.iter().all(|send| send.is_complete(poll)),
        }
    }

    #[inline(never)]
    #[expect(clippy::boxed_local, reason = "the box is freed here, not in the inlined caller")]
    fn wait(this: Box<Self>) -> Status {
        match *this {
            Self::Sendrecv { mut send, receive, .. } => {
                let (received, sent) = (receive.wait(), send.take_request().wait());
                let cancelled = received.cancelled || sent.cancelled;
                Status { cancelled, error: received.error.or(sent.error), ..received }
            }
            Self::Flush { instance, sends } => {
                for send in sends {
                    instance.wait_until(|poll| send.is_complete(poll).then_some(()));
                }
                Status::EMPTY
            }
        }
    }

    fn cancel(&self) -> Result<()> {
        let Self::Sendrecv { send, receive, has_both_peers } = self else { return Ok(()) };
        // One half might be cancelled and the other delivered, which no status can express.
        ensure!(
            !has_both_peers,
            Request,
            "a send and a receive cannot be cancelled as one; start them with separate calls"
        );
        send.request.cancel().and(receive.cancel())
    }
}

impl OwnedSend {
    /// `copy` is empty if the send reads the program's buffer.
    pub(crate) fn new(request: Request, copy: Vec<u8>) -> Self {
        Self { request, copy }
    }

    pub(crate) fn copied_bytes(&self) -> usize {
        self.copy.len()
    }

    pub(crate) fn is_complete(&self, poll: &Poll) -> bool {
        self.request.is_complete(poll)
    }

    fn take_request(&mut self) -> Request {
        std::mem::replace(&mut self.request, Request::completed(Status::EMPTY))
    }
}

impl Drop for OwnedSend {
    fn drop(&mut self) {
        if !self.copy.is_empty() {
            self.take_request().detach(Box::new(std::mem::take(&mut self.copy)));
        }
    }
}
