//! The attempt at a short message that comes before its checks are spelt out. Anything unusual makes it give way.

use rankwise_device::{Label, Memory};

use super::{Mode, TAG_UB};
use crate::buffer::Buffer;
use crate::comm::Comm;
use crate::gpu;
use crate::request::Request;
use crate::status::{Source, Status, StatusKind};

impl Buffer<'_> {
    /// Where its bytes start and how many there are, if they are one run.
    #[inline(always)]
    fn run(&self) -> Option<(*const u8, usize)> {
        Some((self.base.wrapping_offset(self.layout.dense()?), self.count.checked_mul(self.layout.size())?))
    }
}

impl Comm {
    /// Does all of a standard send of `len` bytes if it can at once. On `false` nothing has happened. A blocking send also
    /// advances the other operations.
    ///
    /// # Safety
    /// The buffer contract.
    #[inline(always)]
    pub unsafe fn send_at_once(&self, (start, len): (*const u8, usize), to: u32, tag: u32, is_blocking: bool) -> bool {
        let Some(&to) = self.peers().get(to as usize).filter(|_| tag <= TAG_UB && !gpu::may_hold()) else {
            return false;
        };
        let (label, data) = (Label { context: self.context, tag }, Memory { start: start.cast_mut(), len });
        // SAFETY: the caller's promise.
        unsafe { self.device().dash(to, self.rank(), label, data, is_blocking) }
    }

    /// Does all of a receive of up to `len` bytes if a short message comes soon, and gives its source, tag and length.
    /// `None` among the arguments is a wildcard, and as the result means that nothing has been received.
    ///
    /// # Safety
    /// The buffer contract.
    #[inline(always)]
    pub unsafe fn recv_at_once(
        &self,
        (start, len): (*const u8, usize),
        source: Option<u32>,
        tag: Option<u32>,
    ) -> Option<(u32, u32, usize)> {
        let from = self.plain_sender(source)?;
        // No message has a tag that is out of range, and the device declines much room, so neither needs a check here.
        // SAFETY: the caller's promise.
        unsafe {
            self.device().ambush(from, Label { context: self.context, tag }, Memory { start: start.cast_mut(), len })
        }
    }

    /// Starts such a receive, if its message has yet to come. On `None` nothing has happened.
    ///
    /// # Safety
    /// The buffer contract.
    #[inline(always)]
    pub unsafe fn irecv_at_once(
        &self,
        (start, len): (*const u8, usize),
        source: Option<u32>,
        tag: Option<u32>,
    ) -> Option<Request> {
        let (from, label) = (self.plain_sender(source)?, Label { context: self.context, tag });
        if tag > Some(TAG_UB) {
            return None;
        }
        // SAFETY: the caller's promise.
        let request = unsafe { self.device().lay(from, label, Memory { start: start.cast_mut(), len }) }?;
        Some(Request::new(self.instance(), request, StatusKind::Receive, None))
    }

    /// The process that a receive names, unless its rank is wrong or its buffer may be on a GPU.
    #[inline(always)]
    fn plain_sender(&self, source: Option<u32>) -> Option<Option<u32>> {
        let from = match source {
            Some(rank) => Some(*self.peers().get(rank as usize)?),
            None => None,
        };
        (!gpu::may_hold()).then_some(from)
    }

    /// Whether the whole send has been done.
    ///
    /// # Safety
    /// The buffer contract.
    #[inline(always)]
    pub(crate) unsafe fn dash(&self, data: Buffer, to: Option<u32>, tag: u32, mode: Mode, is_blocking: bool) -> bool {
        let (Mode::Standard, Some(data), Some(to)) = (mode, data.run(), to) else { return false };
        // SAFETY: the caller's promise.
        unsafe { self.send_at_once(data, to, tag, is_blocking) }
    }

    /// The status, if the whole receive has been done.
    ///
    /// # Safety
    /// The buffer contract.
    #[inline(always)]
    pub(crate) unsafe fn ambush(&self, into: Buffer, source: Source, tag: Option<u32>) -> Option<Status> {
        let source = match source {
            Source::Rank(rank) => Some(rank),
            Source::Any => None,
            Source::Null => return None,
        };
        // SAFETY: the caller's promise.
        let (rank, tag, bytes) = unsafe { self.recv_at_once(into.run()?, source, tag) }?;
        Some(Status { source: Source::Rank(rank), tag: Some(tag), bytes, cancelled: false, error: None })
    }
}
