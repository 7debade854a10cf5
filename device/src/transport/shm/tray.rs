//! Buffers that pass from process to process with the data in them.
//!
//! Data that goes through a ring makes each cache line cross twice: to the writer, which must take it from the last reader,
//! and back. The reader of a tray keeps it, and writes its own next data into lines that its core already holds. So traffic
//! that goes both ways takes about half the time. A process that only sends runs out of trays, and uses the rings.
//!
//! A tray has no state of its own. The frame or post that names it orders its writer before its reader.

use std::ops::RangeInclusive;

use bytemuck::{Pod, Zeroable};

use super::SLOT_BYTES;
use super::segment::Area;
use super::sync::Bytes;

/// How many each process starts with.
pub(super) const TRAYS: usize = 8;
/// The lengths that go on a tray. Shorter data crosses together with its flag.
pub(super) const LENGTHS: RangeInclusive<usize> = 256..=SLOT_BYTES;

/// How far down the stack a writer looks for a tray that last carried as much as it has.
const SEARCHED: usize = 8;

#[repr(C, align(4096))]
pub(super) struct Surface(Bytes<SLOT_BYTES>);

/// One of the host's trays, numbered from 1. Zero stands for none.
#[derive(Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub(super) struct Tray(u32);

impl Tray {
    pub(super) const NONE: Self = Self(0);

    #[inline(always)]
    pub(super) fn bytes(self, areas: &[Area]) -> &Bytes<SLOT_BYTES> {
        let index = self.0 as usize - 1;
        &areas[index / TRAYS].trays[index % TRAYS].0
    }
}

/// A tray, and how many of its bytes are in use.
///
/// It lies in an inbox in place of the frame that is on the tray. Every frame is longer.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
pub(super) struct Load {
    pub(super) tray: Tray,
    pub(super) len: u16,
}

/// The trays that a process holds, each with what it last read there, the latest on top.
pub(super) struct Stack(Vec<Load>);

impl Stack {
    /// What process `local` starts with.
    pub(super) fn first_of(local: usize) -> Self {
        Self((1..=TRAYS).map(|index| Load { tray: Tray((local * TRAYS + index) as u32), len: 0 }).collect())
    }

    #[inline(always)]
    pub(super) fn can_carry(&self, len: usize) -> bool {
        LENGTHS.contains(&len) && !self.0.is_empty()
    }

    /// Gives up a tray for data that it [can carry](Self::can_carry), and says whether this core holds most of its lines.
    #[inline(always)]
    pub(super) fn take(&mut self, len: usize) -> (Tray, bool) {
        let top = self.0.len() - 1;
        let is_like = |&place: &usize| usize::from(self.0[place].len).abs_diff(len) <= len / 8;
        let load = self.0.remove((0..=top).rev().take(SEARCHED).find(is_like).unwrap_or(top));
        (load.tray, usize::from(load.len) >= len - len / 8)
    }

    #[inline(always)]
    pub(super) fn keep(&mut self, load: Load) {
        self.0.push(load);
    }

    /// The frame that `entry` of the caller's inbox is or names. Its tray is kept.
    #[inline(always)]
    pub(super) fn open<'a>(&'a mut self, entry: &'a [u8], areas: &'a [Area]) -> &'a [u8] {
        let Ok(&load) = bytemuck::try_from_bytes::<Load>(entry) else { return entry };
        self.keep(load);
        // SAFETY: its writer has given the tray up, and this process cannot pass it on while the stack is borrowed.
        unsafe { load.tray.bytes(areas).read(0..load.len.into()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_writer_gets_the_latest_tray_that_carried_as_much_and_learns_whether_it_is_warm() {
        let mut stack = Stack(Vec::new());
        for (number, len) in [(1, 16_000), (2, 16_000), (3, 300), (4, 2000)] {
            stack.keep(Load { tray: Tray(number), len });
        }
        let taken = [16_000, 8000, 300, 4000].map(|len| stack.take(len)).map(|(tray, is_warm)| (tray.0, is_warm));
        assert_eq!(taken, [(2, true), (4, false), (3, true), (1, true)]);
        assert!(!stack.can_carry(300));
    }

    #[test]
    fn no_two_processes_start_with_the_same_tray() {
        let numbers = (0..3).flat_map(|local| Stack::first_of(local).0).map(|Load { tray, .. }| tray.0 as usize);
        assert!(numbers.eq(1..=3 * TRAYS));
    }
}
