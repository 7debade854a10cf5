//! Sends, receives and probes: their argument checks, and their blocking, nonblocking and persistent forms.

mod message;
mod partitioned;
mod probe;
mod sendrecv;

use rankwise_device::{Destination, Pattern, Region};

pub(crate) use self::message::Message;
pub use self::message::PlainMessage;
pub use self::probe::Matched;
use crate::buffer::Buffer;
use crate::comm::Comm;
use crate::error::{Error, Result};
use crate::request::Request;
use crate::status::{Source, Status, StatusKind};
use crate::{ensure, memory_type};

/// The greatest tag.
pub const TAG_UB: u32 = i32::MAX as u32;

/// Up to this length, a sendrecv starts its send first and then takes the fast path of a blocking receive.
const LONGEST_RECEIVED_LATE: usize = 64 << 10;

/// When a send may end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Once its buffer may be reused.
    Standard,
    /// Not before its receive has matched.
    Synchronous,
}

#[inline(always)]
fn check_tag(tag: u32) -> Result<()> {
    ensure!(tag <= TAG_UB, Tag, "tag {tag} is out of range; use 0 to {TAG_UB}");
    Ok(())
}

impl Comm {
    /// The device does not see a message to or from `MPI_PROC_NULL`, and so cannot refuse it.
    fn null_message(&self, kind: StatusKind) -> Result<Message> {
        let is_revoked = self.device().is_revoked(self.context);
        if is_revoked { Err(Error::from_device(&rankwise_device::Error::Revoked)) } else { Ok(Message::Null(kind)) }
    }

    /// # Safety
    /// The buffer contract.
    #[inline(always)]
    unsafe fn outgoing(&self, data: Buffer, to: Option<u32>, tag: u32, mode: Mode) -> Result<Message> {
        check_tag(tag)?;
        let Some(to) = to else { return self.null_message(StatusKind::Other) };
        let to = Destination { peer: self.peer(to)?, context: self.context, tag, source_rank: self.rank() };
        // SAFETY: the caller keeps `data` readable until the send has ended.
        Ok(Message::Send { to, data: unsafe { data.region() }?, mode })
    }

    /// The messages that a receive takes, or `None` if its source is `MPI_PROC_NULL`.
    #[inline(always)]
    fn pattern(&self, source: Source, tag: Option<u32>) -> Result<Option<Pattern>> {
        check_tag(tag.unwrap_or(0))?;
        let sender = match source {
            Source::Rank(rank) => Some(self.peer(rank)?),
            Source::Any => None,
            Source::Null => return Ok(None),
        };
        Ok(Some(Pattern::new(self.context, sender, tag)))
    }

    /// # Safety
    /// The buffer contract.
    #[inline(always)]
    unsafe fn incoming(&self, into: Buffer, source: Source, tag: Option<u32>) -> Result<Message> {
        let Some(pattern) = self.pattern(source, tag)? else { return self.null_message(StatusKind::NullReceive) };
        // SAFETY: the caller keeps `into` writable and otherwise unused until the receive has ended.
        Ok(Message::Receive { pattern, into: unsafe { into.region() }? })
    }

    /// The send of `len` bytes at `start`, if that is a [`PlainMessage`] and its arguments are valid.
    ///
    /// # Safety
    /// The buffer contract.
    #[inline(always)]
    pub unsafe fn plain_send(&self, (start, len): (*const u8, usize), to: u32, tag: u32) -> Option<PlainMessage<'_>> {
        if tag > TAG_UB || memory_type::may_need_staging() {
            return None;
        }
        let to =
            Destination { peer: *self.peers().get(to as usize)?, context: self.context, tag, source_rank: self.rank() };
        // SAFETY: the caller keeps the bytes readable until the send has ended.
        let data = unsafe { Region::bytes(start, len) };
        Some(PlainMessage(Message::Send { to, data, mode: Mode::Standard }, self.instance()))
    }

    /// The receive of up to `len` bytes at `start`, on the same terms. `None` among the arguments is a wildcard.
    ///
    /// # Safety
    /// The buffer contract.
    #[inline(always)]
    pub unsafe fn plain_receive(
        &self,
        (start, len): (*const u8, usize),
        source: Option<u32>,
        tag: Option<u32>,
    ) -> Option<PlainMessage<'_>> {
        if tag > Some(TAG_UB) || memory_type::may_need_staging() {
            return None;
        }
        let sender = if let Some(rank) = source { Some(*self.peers().get(rank as usize)?) } else { None };
        // SAFETY: the caller keeps the bytes writable and otherwise unused until the receive has ended.
        let into = unsafe { Region::bytes(start, len) };
        Some(PlainMessage(Message::Receive { pattern: Pattern::new(self.context, sender, tag), into }, self.instance()))
    }

    /// Sends to rank `to`; `None` is `MPI_PROC_NULL`.
    ///
    /// # Safety
    /// The buffer contract.
    #[inline(always)]
    pub unsafe fn send(&self, data: Buffer, to: Option<u32>, tag: u32, mode: Mode) -> Result<()> {
        // SAFETY: the caller keeps `data` until this returns, and the send has ended by then.
        unsafe { self.outgoing(data, to, tag, mode) }?.complete(self.instance()).result().map(drop)
    }

    /// Starts a [`send`](Self::send).
    ///
    /// # Safety
    /// The buffer contract.
    #[inline(always)]
    pub unsafe fn isend(&self, data: Buffer, to: Option<u32>, tag: u32, mode: Mode) -> Result<Request> {
        // SAFETY: the caller keeps `data` until the request has ended.
        Ok(unsafe { self.outgoing(data, to, tag, mode) }?.start(self.instance()))
    }

    /// Sets up a [`send`](Self::send). The buffer is not touched until that is started.
    pub fn send_init(&self, data: Buffer, to: Option<u32>, tag: u32, mode: Mode) -> Result<Request> {
        // SAFETY: the region is used only once the request is started, which asks for the buffer contract.
        Ok(unsafe { self.outgoing(data, to, tag, mode) }?.into_persistent(self.instance()))
    }

    /// Receives a message with `tag`, or with any. A wrong argument is the error; a failed receive has it in its status.
    ///
    /// # Safety
    /// The buffer contract.
    #[inline(always)]
    pub unsafe fn recv(&self, into: Buffer, source: Source, tag: Option<u32>) -> Result<Status> {
        // SAFETY: the caller keeps `into` until this returns, and the receive has ended by then.
        Ok(unsafe { self.incoming(into, source, tag) }?.complete(self.instance()))
    }

    /// Starts a [`recv`](Self::recv).
    ///
    /// # Safety
    /// The buffer contract.
    #[inline(always)]
    pub unsafe fn irecv(&self, into: Buffer, source: Source, tag: Option<u32>) -> Result<Request> {
        // SAFETY: the caller keeps `into` until the request has ended.
        Ok(unsafe { self.incoming(into, source, tag) }?.start(self.instance()))
    }

    /// Starts a [`recv`](Self::recv) into host memory without gaps. If the request is
    /// [discarded](Request::discard_receive), the next matching receive gets its message.
    ///
    /// # Safety
    /// The buffer contract.
    #[inline(always)]
    pub unsafe fn irecv_restorable(&self, into: Buffer, source: Source, tag: Option<u32>) -> Result<Request> {
        // SAFETY: the caller keeps the buffer until the request has ended.
        Ok(match unsafe { self.incoming(into, source, tag) }? {
            Message::Receive { pattern, into } => {
                let started = self.device().start_restorable_receive(pattern, into);
                Request::new(self.instance(), started, StatusKind::Receive, None)
            }
            _ => Request::completed(Status::NULL),
        })
    }

    /// Sets up a [`recv`](Self::recv). The buffer is not touched until that is started.
    pub fn recv_init(&self, into: Buffer, source: Source, tag: Option<u32>) -> Result<Request> {
        // SAFETY: the region is used only once the request is started, which asks for the buffer contract.
        Ok(unsafe { self.incoming(into, source, tag) }?.into_persistent(self.instance()))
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
        let instance = self.instance();
        // A long message would be copied once more if it came during the send, before its receive was posted.
        let (received, sent) = if matches!(&receive, Message::Receive { into, .. } if into.len() > LONGEST_RECEIVED_LATE)
        {
            let (receive, send) = (receive.start(instance), send.start(instance));
            (receive.wait_and_advance(instance), send.wait())
        } else {
            let send = send.start(instance);
            (receive.complete(instance), send.wait())
        };
        Ok(Status { error: received.error.or(sent.error), ..received })
    }

    /// Waits for the sends and receives whose requests have been dropped.
    pub fn wait_for_freed_requests(&self) {
        self.device().wait_for_detached(self.context);
    }
}
