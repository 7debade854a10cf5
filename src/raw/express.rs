//! The attempt at a short message that comes before its checks are spelt out. Anything unusual makes it give way.

use rankwise_device::{Label, Memory};

use super::{Buffer, Comm, Mode, Source, Status, TAG_UB, gpu};

impl Buffer<'_> {
    /// Its bytes, if they are one run in the host's memory.
    #[inline(always)]
    fn plain(&self) -> Option<Memory> {
        if gpu::may_hold() {
            return None;
        }
        let (start, len) = (self.layout.dense()?, self.count.checked_mul(self.layout.size())?);
        Some(Memory { start: self.base.wrapping_offset(start).cast_mut(), len })
    }
}

impl Comm {
    /// Whether the whole send has been done.
    ///
    /// # Safety
    /// The buffer contract.
    #[inline(always)]
    pub(super) unsafe fn dash(&self, data: Buffer, to: Option<u32>, tag: u32, mode: Mode) -> bool {
        let to = to.filter(|_| mode == Mode::Standard && tag <= TAG_UB).and_then(|to| self.peers().get(to as usize));
        let (Some(&to), Some(data)) = (to, data.plain()) else { return false };
        // SAFETY: the caller's promise.
        unsafe { self.device().dash(to, self.rank(), Label { context: self.context, tag }, data) }
    }

    /// The status, if the whole receive has been done.
    ///
    /// # Safety
    /// The buffer contract.
    #[inline(always)]
    pub(super) unsafe fn ambush(&self, into: Buffer, source: Source, tag: Option<u32>) -> Option<Status> {
        let from = match source {
            Source::Rank(rank) => Some(*self.peers().get(rank as usize)?),
            Source::Any => None,
            Source::Null => return None,
        };
        // No message has a tag that is out of range, and the device declines much room, so neither needs a check here.
        // SAFETY: the caller's promise.
        let (rank, tag, bytes) =
            unsafe { self.device().ambush(from, Label { context: self.context, tag }, into.plain()?) }?;
        Some(Status { source: Source::Rank(rank), tag: Some(tag), bytes, cancelled: false, error: None })
    }
}
