//! Exchange buffers: buffers whose ownership passes to the reader together with the data in them.
//!
//! Data that goes through a ring makes each cache line cross between cores twice: to the writer, which must take it
//! from the last reader, and back. The reader of an exchange buffer keeps it, and writes its own next message into
//! lines that its core already holds. Traffic in both directions therefore takes about half the time. A process that
//! only sends runs out of exchange buffers, and then uses the FIFOs and slot rings.
//!
//! An exchange buffer has no flag of its own. The frame or post that names it orders its writer before its reader.

use std::ops::RangeInclusive;

use bytemuck::{Pod, Zeroable};

use super::fifo::frame_range;
use super::segment::Area;
use super::sync::Bytes;

/// Room for a slot's post, or for a message of 32 KiB in one frame.
pub(super) const BUFFER_BYTES: usize = 36 << 10;
/// How many each process starts with.
pub(super) const BUFFERS_PER_PROCESS: usize = 8;
/// The lengths that are sent in an exchange buffer. Shorter data travels with its cell or slot.
pub(crate) const EXCHANGE_LENGTHS: RangeInclusive<usize> = 256..=BUFFER_BYTES;

/// How far down its stack a writer looks for a buffer that last carried a similar length.
const SEARCH_DEPTH: usize = 8;

#[repr(C, align(4096))]
pub(super) struct BufferMemory(Bytes<BUFFER_BYTES>);

/// One of the host's exchange buffers, numbered from 1. Zero stands for none.
#[derive(Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub(crate) struct BufferId(u32);

impl BufferId {
    pub(crate) const NONE: Self = Self(0);

    #[inline(always)]
    pub(super) fn bytes(self, areas: &[Area]) -> &Bytes<BUFFER_BYTES> {
        let index = self.0 as usize - 1;
        &areas[index / BUFFERS_PER_PROCESS].buffers[index % BUFFERS_PER_PROCESS].0
    }
}

/// An exchange buffer, and how many of its bytes are in use.
///
/// A FIFO entry of this size is such a reference to a frame, since every real frame is longer.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
pub(super) struct FilledBuffer {
    pub(super) id: BufferId,
    pub(super) len: u16,
}

/// The exchange buffers that a process holds, each with the length that it last read there. The latest is on top.
pub(super) struct BufferStack(Vec<FilledBuffer>);

impl BufferStack {
    /// What process `local` starts with.
    pub(super) fn initial(local: usize) -> Self {
        Self(
            (1..=BUFFERS_PER_PROCESS)
                .map(|index| FilledBuffer { id: BufferId((local * BUFFERS_PER_PROCESS + index) as u32), len: 0 })
                .collect(),
        )
    }

    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    #[inline(always)]
    pub(super) fn can_carry(&self, len: usize) -> bool {
        EXCHANGE_LENGTHS.contains(&len) && !self.0.is_empty()
    }

    /// Takes a buffer for a length that the stack [can carry](Self::can_carry), and says whether most of those bytes
    /// are in this core's cache.
    #[inline(always)]
    pub(super) fn take(&mut self, len: usize) -> (BufferId, bool) {
        let top = self.0.len() - 1;
        let is_similar = |&place: &usize| usize::from(self.0[place].len).abs_diff(len) <= len / 8;
        let filled = self.0.remove((0..=top).rev().take(SEARCH_DEPTH).find(is_similar).unwrap_or(top));
        (filled.id, usize::from(filled.len) >= len - len / 8)
    }

    #[inline(always)]
    pub(super) fn keep(&mut self, filled: FilledBuffer) {
        self.0.push(filled);
    }

    /// The frame of a FIFO `entry`: the entry itself, or the exchange buffer that it names. This process keeps that
    /// buffer.
    #[inline(always)]
    pub(super) fn resolve<'a>(&'a mut self, entry: &'a [u8], areas: &'a [Area]) -> &'a [u8] {
        let Ok(&filled) = bytemuck::try_from_bytes::<FilledBuffer>(entry) else { return entry };
        self.keep(filled);
        // SAFETY: the writer passed the buffer on with this entry, and this process cannot reuse it while the stack is
        // borrowed.
        unsafe { filled.id.bytes(areas).read(frame_range(0, filled.len.into())) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_writer_gets_the_latest_buffer_that_carried_as_much_and_learns_whether_it_is_warm() {
        let mut stack = BufferStack(Vec::new());
        for (number, len) in [(1, 16_000), (2, 16_000), (3, 300), (4, 2000)] {
            stack.keep(FilledBuffer { id: BufferId(number), len });
        }
        let taken = [16_000, 8000, 300, 4000].map(|len| stack.take(len)).map(|(id, is_warm)| (id.0, is_warm));
        assert_eq!(taken, [(2, true), (4, false), (3, true), (1, true)]);
        assert!(!stack.can_carry(300));
    }

    #[test]
    fn no_two_processes_start_with_the_same_buffer() {
        let numbers =
            (0..3).flat_map(|local| BufferStack::initial(local).0).map(|FilledBuffer { id, .. }| id.0 as usize);
        assert!(numbers.eq(1..=3 * BUFFERS_PER_PROCESS));
    }
}
