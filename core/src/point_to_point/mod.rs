//! Sends, receives and probes.

mod express;
mod probe;
mod sendrecv;

use rankwise_device::{Engine, Label, Region};

pub use self::probe::Matched;
use crate::buffer::Buffer;
use crate::comm::Comm;
use crate::error::Result;
use crate::in_flight::{self, Started};
use crate::instance::Instance;
use crate::request::{Persistent, Request};
use crate::staging::Staging;
use crate::status::{Source, Status, StatusKind};
use crate::{ensure, gpu};

/// The greatest tag.
pub const TAG_UB: u32 = i32::MAX as u32;

/// When a send may end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Once its buffer may be reused.
    Standard,
    /// Not before its receive has matched.
    Synchronous,
}

/// A send or a receive whose arguments have been checked.
#[derive(Clone)]
pub(crate) enum Message {
    Send { to: u32, rank: u32, label: Label<u32>, data: Region, mode: Mode },
    Receive { from: Option<u32>, label: Label<Option<u32>>, into: Region },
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

    #[inline(always)]
    fn start(self, engine: &mut Engine) -> Started {
        match self {
            Self::Send { to, rank, label, data, mode } => {
                engine.send(to, rank, label, &data, mode == Mode::Synchronous)
            }
            Self::Receive { from, label, into } => engine.receive(from, label, into),
            Self::Null(_) => in_flight::ended(None),
        }
    }

    #[inline(always)]
    fn is_on_gpu(&self) -> bool {
        matches!(self, Self::Send { data: buffer, .. } | Self::Receive { into: buffer, .. } if gpu::holds(&[buffer]))
    }

    /// Starts it on a host copy of its buffer.
    #[cold]
    fn staged(mut self, instance: &Instance) -> Request {
        let kind = self.kind();
        let (Self::Send { data: buffer, .. } | Self::Receive { into: buffer, .. }) = &mut self else {
            unreachable!("a message to nobody has no buffer")
        };
        // SAFETY: the request keeps the staging until it has ended.
        match unsafe { Staging::of_message(buffer, kind == StatusKind::Receive) } {
            Ok(staging) => Request::new(instance, instance.device().with(|engine| self.start(engine)), kind, staging),
            Err(error) => Request::failed(error),
        }
    }

    #[inline(always)]
    pub(crate) fn request(self, instance: &Instance) -> Request {
        if self.is_on_gpu() {
            return self.staged(instance);
        }
        let kind = self.kind();
        Request::new(
            instance,
            instance.device().with(
                #[inline(always)]
                |engine| self.start(engine),
            ),
            kind,
            None,
        )
    }

    #[inline(always)]
    pub(crate) fn complete(self, instance: &Instance) -> Status {
        if self.is_on_gpu() {
            return self.staged(instance).wait_and_advance(instance);
        }
        Status::of(
            self.kind(),
            instance.device().complete(
                #[inline(always)]
                |engine| self.start(engine),
            ),
        )
    }
}

struct PersistentMessage {
    message: Message,
    instance: Instance,
}

impl Persistent for PersistentMessage {
    unsafe fn start(&self) -> Result<Request> {
        Ok(self.message.clone().request(&self.instance))
    }
}

impl Comm {
    #[inline(always)]
    fn label<T: Copy + Into<Option<u32>>>(&self, tag: T) -> Result<Label<T>> {
        let number = tag.into().unwrap_or(0);
        ensure!(number <= TAG_UB, Tag, "tag {number} is out of range; use 0 to {TAG_UB}");
        Ok(Label { context: self.context, tag })
    }

    /// # Safety
    /// The buffer contract.
    #[inline(always)]
    unsafe fn outgoing(&self, data: Buffer, to: Option<u32>, tag: u32, mode: Mode) -> Result<Message> {
        let label = self.label(tag)?;
        let Some(to) = to else { return Ok(Message::Null(StatusKind::Other)) };
        // SAFETY: the caller keeps `data` readable until the send has ended.
        Ok(Message::Send { to: self.peer(to)?, rank: self.rank(), label, data: unsafe { data.region() }?, mode })
    }

    /// The process that `source` names, `Some(None)` for any, or `None` for nobody.
    #[inline(always)]
    fn sender(&self, source: Source) -> Result<Option<Option<u32>>> {
        Ok(match source {
            Source::Rank(rank) => Some(Some(self.peer(rank)?)),
            Source::Any => Some(None),
            Source::Null => None,
        })
    }

    /// # Safety
    /// The buffer contract.
    #[inline(always)]
    unsafe fn incoming(&self, into: Buffer, source: Source, tag: Option<u32>) -> Result<Message> {
        let label = self.label(tag)?;
        let Some(from) = self.sender(source)? else { return Ok(Message::Null(StatusKind::NullReceive)) };
        // SAFETY: the caller keeps `into` writable and otherwise unused until the receive has ended.
        Ok(Message::Receive { from, label, into: unsafe { into.region() }? })
    }

    /// Sends to rank `to`; `None` is `MPI_PROC_NULL`.
    ///
    /// # Safety
    /// The buffer contract.
    #[inline(always)]
    pub unsafe fn send(&self, data: Buffer, to: Option<u32>, tag: u32, mode: Mode) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            if self.dash(data, to, tag, mode, true) {
                return Ok(());
            }
            self.send_in_full(data, to, tag, mode)
        }
    }

    /// As [`send`](Self::send), for a caller that has made its own attempt to do it at once.
    ///
    /// # Safety
    /// The buffer contract.
    #[inline(never)]
    pub unsafe fn send_in_full(&self, data: Buffer, to: Option<u32>, tag: u32, mode: Mode) -> Result<()> {
        // SAFETY: as for `send`.
        unsafe { self.outgoing(data, to, tag, mode) }?.complete(self.instance()).result().map(drop)
    }

    /// Starts a [`send`](Self::send).
    ///
    /// # Safety
    /// The buffer contract.
    #[inline(always)]
    pub unsafe fn isend(&self, data: Buffer, to: Option<u32>, tag: u32, mode: Mode) -> Result<Request> {
        // SAFETY: the caller's promise.
        unsafe {
            if self.dash(data, to, tag, mode, false) {
                return Ok(self.sent());
            }
            self.isend_in_full(data, to, tag, mode)
        }
    }

    /// The request of a send that has been done [at once](Self::send_at_once).
    #[inline(always)]
    pub fn sent(&self) -> Request {
        Request::completed(Status::EMPTY)
    }

    /// As [`isend`](Self::isend), for a caller that has made its own attempt to do it at once.
    ///
    /// # Safety
    /// The buffer contract.
    #[inline(never)]
    pub unsafe fn isend_in_full(&self, data: Buffer, to: Option<u32>, tag: u32, mode: Mode) -> Result<Request> {
        // SAFETY: as for `isend`.
        Ok(unsafe { self.outgoing(data, to, tag, mode) }?.request(self.instance()))
    }

    /// Sets up a [`send`](Self::send). The buffer is not touched until that is started.
    pub fn send_init(&self, data: Buffer, to: Option<u32>, tag: u32, mode: Mode) -> Result<Request> {
        // SAFETY: the region is used only once the request is started, which asks for the buffer contract.
        let message = unsafe { self.outgoing(data, to, tag, mode) }?;
        Ok(Request::persistent(PersistentMessage { message, instance: self.instance().clone() }))
    }

    /// Receives a message with `tag`, or with any. A wrong argument is the error; a failed receive has it in its status.
    ///
    /// # Safety
    /// The buffer contract.
    #[inline(always)]
    pub unsafe fn recv(&self, into: Buffer, source: Source, tag: Option<u32>) -> Result<Status> {
        // SAFETY: the caller's promise.
        match unsafe { self.ambush(into, source, tag) } {
            Some(status) => Ok(status),
            // SAFETY: the same.
            None => unsafe { self.recv_in_full(into, source, tag) },
        }
    }

    /// As [`recv`](Self::recv), for a caller that has made its own attempt to do it at once.
    ///
    /// # Safety
    /// The buffer contract.
    #[inline(never)]
    pub unsafe fn recv_in_full(&self, into: Buffer, source: Source, tag: Option<u32>) -> Result<Status> {
        // SAFETY: as for `recv`.
        Ok(unsafe { self.incoming(into, source, tag) }?.complete(self.instance()))
    }

    /// Starts a [`recv`](Self::recv).
    ///
    /// # Safety
    /// The buffer contract.
    #[inline(always)]
    pub unsafe fn irecv(&self, into: Buffer, source: Source, tag: Option<u32>) -> Result<Request> {
        // SAFETY: the caller keeps `into` until the request has ended.
        Ok(unsafe { self.incoming(into, source, tag) }?.request(self.instance()))
    }

    /// Starts a [`recv`](Self::recv) into host memory without gaps. If the request is [discarded](Request::discard_receive), the
    /// next matching receive gets its message.
    ///
    /// # Safety
    /// The buffer contract.
    #[inline(always)]
    pub unsafe fn irecv_restorable(&self, into: Buffer, source: Source, tag: Option<u32>) -> Result<Request> {
        // SAFETY: the caller keeps the buffer until the request has ended.
        Ok(match unsafe { self.incoming(into, source, tag) }? {
            Message::Receive { from, label, into } => {
                let inner = self.device().with(|engine| engine.receive_restorable(from, label, into));
                Request::new(self.instance(), inner, StatusKind::Receive, None)
            }
            other => other.request(self.instance()),
        })
    }

    /// Sets up a [`recv`](Self::recv). The buffer is not touched until that is started.
    pub fn recv_init(&self, into: Buffer, source: Source, tag: Option<u32>) -> Result<Request> {
        // SAFETY: the region is used only once the request is started, which asks for the buffer contract.
        let message = unsafe { self.incoming(into, source, tag) }?;
        Ok(Request::persistent(PersistentMessage { message, instance: self.instance().clone() }))
    }

    /// A standard send and a receive at once. If an argument is wrong, neither starts.
    ///
    /// # Safety
    /// The buffer contract, for both.
    #[inline]
    pub unsafe fn sendrecv(
        &self,
        (data, to, send_tag): (Buffer, Option<u32>, u32),
        (into, source, recv_tag): (Buffer, Source, Option<u32>),
    ) -> Result<Status> {
        // SAFETY: the caller keeps both buffers until the call returns, and both halves end before that.
        let (send, receive) =
            unsafe { (self.outgoing(data, to, send_tag, Mode::Standard)?, self.incoming(into, source, recv_tag)?) };
        let send = send.request(self.instance());
        // SAFETY: the caller keeps `into` until the call returns, and no other receive has been posted on it.
        let received =
            unsafe { self.ambush(into, source, recv_tag) }.unwrap_or_else(|| receive.complete(self.instance()));
        let sent = send.wait();
        Ok(Status { error: received.error.or(sent.error), ..received })
    }

    /// Waits for the sends and receives whose requests have been dropped.
    pub fn wait_for_freed_requests(&self) {
        let mut cursor = 0;
        self.device().wait(|engine| (!engine.has_disowned(self.context, &mut cursor)).then_some(()));
    }
}
