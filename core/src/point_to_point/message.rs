//! A send or a receive whose arguments have been checked, on its way into the device.
//!
//! Everything here is inlined into the bindings, so that the kind of message is known when they are compiled and the
//! device's fast path follows the checks directly.

use rankwise_device::{Completion, Destination, Pattern, Region, Started};

use super::Mode;
use crate::error::Result;
use crate::instance::Instance;
use crate::memory_type;
use crate::request::{Persistent, Request};
use crate::staging::Staging;
use crate::status::{Status, StatusKind};

#[derive(Clone)]
pub(crate) enum Message {
    Send {
        to: Destination,
        data: Region,
        mode: Mode,
    },
    Receive {
        pattern: Pattern,
        into: Region,
    },
    /// To or from `MPI_PROC_NULL`.
    Null(StatusKind),
}

impl Message {
    #[inline(always)]
    fn kind(&self) -> StatusKind {
        match *self {
            Self::Send { .. } => StatusKind::Other,
            Self::Receive { .. } => StatusKind::Receive,
            Self::Null(kind) => kind,
        }
    }

    /// Starts it.
    #[inline(always)]
    pub(crate) fn start(self, instance: &Instance) -> Request {
        if memory_type::may_need_staging() {
            return self.start_beside_gpu(instance);
        }
        self.start_in_host_memory(instance, None)
    }

    /// Starts it and waits for it.
    #[inline(always)]
    pub(crate) fn complete(self, instance: &Instance) -> Status {
        if memory_type::may_need_staging() {
            return self.complete_beside_gpu(instance);
        }
        self.complete_in_host_memory(instance)
    }

    /// A persistent request that starts it.
    pub(crate) fn into_persistent(self, instance: &Instance) -> Request {
        Request::persistent(PersistentMessage { message: self, instance: instance.clone() })
    }

    #[inline(always)]
    fn start_in_host_memory(self, instance: &Instance, staging: Option<Box<Staging>>) -> Request {
        let kind = self.kind();
        let started = match self {
            Self::Send { to, data, mode } => instance.device().start_send(to, data, mode == Mode::Synchronous),
            Self::Receive { pattern, into } => instance.device().start_receive(pattern, into),
            Self::Null(_) => Started::Done(Completion::default()),
        };
        Request::new(instance, started, kind, staging)
    }

    #[inline(always)]
    fn complete_in_host_memory(self, instance: &Instance) -> Status {
        let kind = self.kind();
        let completion = match self {
            Self::Send { to, data, mode } => instance.device().send(to, data, mode == Mode::Synchronous),
            Self::Receive { pattern, into } => instance.device().receive(pattern, into),
            Self::Null(_) => {
                instance.advance_others();
                Completion::default()
            }
        };
        Status::of(kind, completion)
    }

    fn buffer_on_gpu(&mut self) -> Option<&mut Region> {
        let (Self::Send { data: buffer, .. } | Self::Receive { into: buffer, .. }) = self else { return None };
        memory_type::needs_staging(&[buffer]).then_some(buffer)
    }

    /// Starts it, on a host copy of its buffer if that is on a GPU.
    #[cold]
    #[inline(never)]
    fn start_beside_gpu(mut self, instance: &Instance) -> Request {
        let is_receive = self.kind() == StatusKind::Receive;
        // SAFETY: the request keeps the staging until it has ended.
        match self.buffer_on_gpu().map_or(Ok(None), |buffer| unsafe { Staging::of_message(buffer, is_receive) }) {
            Ok(staging) => self.start_in_host_memory(instance, staging),
            Err(error) => Request::failed(error),
        }
    }

    #[cold]
    #[inline(never)]
    fn complete_beside_gpu(mut self, instance: &Instance) -> Status {
        if self.buffer_on_gpu().is_some() {
            return self.start_beside_gpu(instance).wait_and_advance(instance);
        }
        self.complete_in_host_memory(instance)
    }
}

/// A standard send or a receive of contiguous host memory, with a real peer or a wildcard. Nearly every message is one.
///
/// A binding that checks for this case first, on plain numbers, leaves the code that describes errors out of line. From
/// here on the message takes the same way as any other.
pub struct PlainMessage<'a>(pub(super) Message, pub(super) &'a Instance);

impl PlainMessage<'_> {
    /// Starts it and waits for it.
    #[inline(always)]
    pub fn complete(self) -> Status {
        self.0.complete_in_host_memory(self.1)
    }

    /// Starts it on its communicator's `instance`. The communicator may be freed meanwhile.
    #[inline(always)]
    pub fn start(self, instance: &Instance) -> Request {
        self.0.start_in_host_memory(instance, None)
    }
}

struct PersistentMessage {
    message: Message,
    instance: Instance,
}

impl Persistent for PersistentMessage {
    unsafe fn start(&self) -> Result<Request> {
        Ok(self.message.clone().start(&self.instance))
    }

    unsafe fn start_in_batch(&self) -> Result<Request> {
        let Self { message, instance } = self;
        Ok(match message.clone() {
            Message::Send { to, data, mode } if !memory_type::may_need_staging() => {
                let started = instance.device().start_send_in_batch(to, data, mode == Mode::Synchronous);
                Request::new(instance, started, StatusKind::Other, None)
            }
            other => other.start(instance),
        })
    }
}
