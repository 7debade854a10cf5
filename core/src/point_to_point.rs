//! Sends, receives and probes.

use rankwise_device::{self as device, Device, Engine, Label, Outcome, Region};

use crate::Result;
use crate::ensure;
use crate::request::{Kind, Repeatable};
use crate::staging::Epilogue;
use crate::{Buffer, Comm, Persistent, Request, Status, gpu};

/// The greatest tag.
pub const TAG_UB: u32 = i32::MAX as u32;

/// Whom a receive takes a message from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// This rank of the communicator, or of its remote group.
    Rank(u32),
    /// `MPI_ANY_SOURCE`.
    Any,
    /// `MPI_PROC_NULL`: the receive ends at once, with nothing.
    Null,
}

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
    Null(Kind),
}

impl Message {
    #[inline(always)]
    fn kind(&self) -> Kind {
        match *self {
            Self::Send { .. } => Kind::Other,
            Self::Receive { .. } => Kind::Receive,
            Self::Null(kind) => kind,
        }
    }

    #[inline(always)]
    fn start(self, engine: &mut Engine) -> device::Request {
        match self {
            Self::Send { to, rank, label, data, mode } => {
                engine.send(to, rank, label, &data, mode == Mode::Synchronous)
            }
            Self::Receive { from, label, into } => engine.receive(from, label, into),
            Self::Null(_) => device::Request::done(Outcome::default()),
        }
    }

    #[inline(always)]
    fn is_on_gpu(&self) -> bool {
        matches!(self, Self::Send { data: buffer, .. } | Self::Receive { into: buffer, .. } if gpu::holds(&[buffer]))
    }

    /// Starts it on a host copy of its buffer.
    #[cold]
    fn staged(mut self, device: &'static Device) -> Request {
        let kind = self.kind();
        let (Self::Send { data: buffer, .. } | Self::Receive { into: buffer, .. }) = &mut self else {
            unreachable!("a message to nobody has no buffer")
        };
        // SAFETY: the request keeps the epilogue until it has ended.
        match unsafe { Epilogue::of_message(buffer, kind == Kind::Receive) } {
            Ok(epilogue) => Request::new(device, device.with(|engine| self.start(engine)), kind, epilogue),
            Err(error) => Request::failed(device, &error),
        }
    }

    #[inline(always)]
    pub(crate) fn request(self, device: &'static Device) -> Request {
        if self.is_on_gpu() {
            return self.staged(device);
        }
        let kind = self.kind();
        Request::new(
            device,
            device.with(
                #[inline(always)]
                |engine| self.start(engine),
            ),
            kind,
            None,
        )
    }

    #[inline(always)]
    pub(crate) fn complete(self, device: &'static Device) -> Status {
        if self.is_on_gpu() {
            return self.staged(device).complete();
        }
        Status::of(
            self.kind(),
            device.complete(
                #[inline(always)]
                |engine| self.start(engine),
            ),
        )
    }
}

impl Comm {
    #[inline(always)]
    pub(crate) fn label<T: Copy + Into<Option<u32>>>(&self, tag: T) -> Result<Label<T>> {
        let number = tag.into().unwrap_or(0);
        ensure!(number <= TAG_UB, Tag, "tag {number} is out of range; use 0 to {TAG_UB}");
        Ok(Label { context: self.context, tag })
    }

    /// # Safety
    /// The buffer contract.
    #[inline(always)]
    unsafe fn outgoing(&self, data: Buffer, to: Option<u32>, tag: u32, mode: Mode) -> Result<Message> {
        let label = self.label(tag)?;
        let Some(to) = to else { return Ok(Message::Null(Kind::Other)) };
        // SAFETY: the caller's promise.
        Ok(Message::Send { to: self.peer(to)?, rank: self.rank(), label, data: unsafe { data.region() }?, mode })
    }

    /// The process that `source` names, `Some(None)` for any, or `None` for nobody.
    #[inline(always)]
    pub(crate) fn sender(&self, source: Source) -> Result<Option<Option<u32>>> {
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
        let Some(from) = self.sender(source)? else { return Ok(Message::Null(Kind::NullReceive)) };
        // SAFETY: the caller's promise.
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
        unsafe { self.outgoing(data, to, tag, mode) }?.complete(self.device()).result().map(drop)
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
        Request::new(self.device(), device::Request::done(Outcome::default()), Kind::Other, None)
    }

    /// As [`isend`](Self::isend), for a caller that has made its own attempt to do it at once.
    ///
    /// # Safety
    /// The buffer contract.
    #[inline(never)]
    pub unsafe fn isend_in_full(&self, data: Buffer, to: Option<u32>, tag: u32, mode: Mode) -> Result<Request> {
        // SAFETY: as for `isend`.
        Ok(unsafe { self.outgoing(data, to, tag, mode) }?.request(self.device()))
    }

    /// Sets up a [`send`](Self::send). The buffer is not touched until that is started.
    pub fn send_init(&self, data: Buffer, to: Option<u32>, tag: u32, mode: Mode) -> Result<Persistent> {
        // SAFETY: `Persistent::start` asks for the contract.
        let message = unsafe { self.outgoing(data, to, tag, mode) }?;
        Ok(Persistent { device: self.device(), what: Repeatable::Message(message) })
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
        Ok(unsafe { self.incoming(into, source, tag) }?.complete(self.device()))
    }

    /// Starts a [`recv`](Self::recv).
    ///
    /// # Safety
    /// The buffer contract.
    #[inline(always)]
    pub unsafe fn irecv(&self, into: Buffer, source: Source, tag: Option<u32>) -> Result<Request> {
        // SAFETY: the caller's promise.
        Ok(unsafe { self.incoming(into, source, tag) }?.request(self.device()))
    }

    /// Starts a [`recv`](Self::recv) into host memory without gaps. If the request is [withdrawn](Request::withdraw), the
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
                Request::new(self.device(), inner, Kind::Receive, None)
            }
            other => other.request(self.device()),
        })
    }

    /// Sets up a [`recv`](Self::recv). The buffer is not touched until that is started.
    pub fn recv_init(&self, into: Buffer, source: Source, tag: Option<u32>) -> Result<Persistent> {
        // SAFETY: `Persistent::start` asks for the contract.
        let message = unsafe { self.incoming(into, source, tag) }?;
        Ok(Persistent { device: self.device(), what: Repeatable::Message(message) })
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
        // SAFETY: the caller's promise.
        let (send, receive) =
            unsafe { (self.outgoing(data, to, send_tag, Mode::Standard)?, self.incoming(into, source, recv_tag)?) };
        let send = send.request(self.device());
        // SAFETY: the caller's promise.
        let received =
            unsafe { self.ambush(into, source, recv_tag) }.unwrap_or_else(|| receive.complete(self.device()));
        let sent = send.wait();
        Ok(Status { error: received.error.or(sent.error), ..received })
    }

    /// Waits for the sends and receives whose requests have been dropped.
    pub fn drain(&self) {
        let mut cursor = 0;
        self.device().wait(|engine| (!engine.has_disowned(self.context, &mut cursor)).then_some(()));
    }

    fn look(&self, source: Source, tag: Option<u32>) -> Result<impl Fn(&mut Engine) -> Option<Status>> {
        let (label, sender) = (self.label(tag)?, self.sender(source)?);
        Ok(move |engine: &mut Engine| match sender {
            Some(from) => engine.probe(from, label).map(|outcome| Status::of(Kind::Receive, outcome)),
            None => Some(Status::of(Kind::NullReceive, Outcome::default())),
        })
    }

    /// Waits for a message that such a receive would take, and describes it.
    pub fn probe(&self, source: Source, tag: Option<u32>) -> Result<Status> {
        self.device().wait(self.look(source, tag)?).result()
    }

    /// A probe and the receive of what it finds, as one step that no other thread can come between. `room` is given the
    /// message's size, under the device's lock, and says where to put it.
    ///
    /// # Safety
    /// The buffer contract, for that many bytes at that address.
    pub unsafe fn recv_measured(
        &self,
        mut room: impl FnMut(usize) -> Result<*mut u8>,
        source: Source,
        tag: Option<u32>,
    ) -> Result<Status> {
        let (label, Some(from)) = (self.label(tag)?, self.sender(source)?) else { return self.probe(source, tag) };
        let request = self.device().wait(|engine| {
            let bytes = engine.probe(from, label)?.bytes;
            // SAFETY: the caller's promise.
            Some(room(bytes).map(|base| engine.receive(from, label, unsafe { Region::bytes(base, bytes) })))
        })?;
        Ok(Request::new(self.device(), request, Kind::Receive, None).wait())
    }

    /// Describes the message that such a receive would take, if one has come.
    pub fn iprobe(&self, source: Source, tag: Option<u32>) -> Result<Option<Status>> {
        self.device().test(self.look(source, tag)?).map(Status::result).transpose()
    }
}
