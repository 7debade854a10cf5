//! The receive FIFO: a process's queue of frames, to which all processes of the host write. With one FIFO for each
//! process, memory grows linearly with their number.
//!
//! A frame takes one cache line of `cells`, which holds its sequence number and, if it is short, its bytes. A longer
//! frame's bytes lie in `heap`. One compare-and-swap reserves both, and tells the writer whether the reader is asleep.

use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::sync::{AtomicU32, AtomicU64, Bytes};
use super::wake_flag::{CachePadded, WakeFlag};

const LINE: usize = 64;
const INLINE: usize = LINE - 8;
/// How many cells ahead a writer prefetches while no other process writes.
const AHEAD: usize = 4;
/// The bit of `tail` that says that the reader sleeps. Heap positions are multiples of a cache line, so their lowest
/// bit is free.
const ASLEEP: u64 = 1;

/// Where a frame of `len` bytes lies in the cache lines that begin at `start`. It ends with the last of them, so that a payload
/// of whole lines is aligned, whatever its header. Copying that takes up to a tenth less time.
#[inline(always)]
pub(super) fn frame_range(start: usize, len: usize) -> Range<usize> {
    let end = start + len.next_multiple_of(LINE);
    end - len..end
}

#[repr(C, align(64))]
pub(super) struct Cell {
    /// One more than the number of the last frame that was finished here.
    pub(super) sequence: AtomicU32,
    pub(super) len: AtomicU32,
    pub(super) inline: Bytes<INLINE>,
}

/// Counts of cells and heap bytes since the beginning. Both wrap.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Position {
    cell: u32,
    byte: u32,
}

impl Position {
    #[inline(always)]
    fn unpack(word: u64) -> Self {
        Self { cell: (word >> 32) as u32, byte: (word & !ASLEEP) as u32 }
    }

    #[inline(always)]
    fn pack(self) -> u64 {
        u64::from(self.cell) << 32 | u64::from(self.byte)
    }
}

/// What became of a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Pushed {
    Full,
    Queued,
    /// It is queued, and the caller must wake the reader.
    Wake,
}

/// All zeros is an empty FIFO. `CELLS` and `HEAP` are powers of two, and a frame is at most half of `HEAP`.
#[repr(C)]
pub(super) struct Fifo<const CELLS: usize, const HEAP: usize> {
    pub(super) tail: CachePadded<AtomicU64>,
    pub(super) head: CachePadded<AtomicU64>,
    /// Set by writers that sleep until there is space.
    pub(super) space_flag: WakeFlag,
    pub(super) cells: [Cell; CELLS],
    pub(super) heap: Bytes<HEAP>,
}

impl<const CELLS: usize, const HEAP: usize> Fifo<CELLS, HEAP> {
    /// Where in the heap the frame at `at` lies, if it does, and the position after it. No frame wraps.
    #[inline(always)]
    fn place(at: Position, len: usize) -> (Option<Range<usize>>, Position) {
        let cell = at.cell.wrapping_add(1);
        if len <= INLINE {
            return (None, Position { cell, ..at });
        }
        let offset = at.byte as usize % HEAP;
        let (start, skipped) = if offset + len > HEAP { (0, HEAP - offset) } else { (offset, 0) };
        (
            Some(frame_range(start, len)),
            Position { cell, byte: at.byte.wrapping_add((skipped + len.next_multiple_of(LINE)) as u32) },
        )
    }

    #[inline(always)]
    fn fits(head: Position, end: Position) -> bool {
        end.cell.wrapping_sub(head.cell) as usize <= CELLS && end.byte.wrapping_sub(head.byte) as usize <= HEAP
    }

    /// Adds the frame that `fill` writes. `cache` has the reader's position as this writer last saw it, which is read
    /// again only when the FIFO looks full. `on_reserve` is called with each cell before the writer tries to reserve
    /// it.
    #[inline(always)]
    pub(super) fn push(
        &self,
        cache: &mut WriterCache,
        is_arming: bool,
        len: usize,
        on_reserve: impl Fn(u32),
        fill: impl FnOnce(&mut [u8]),
    ) -> Pushed {
        let mut tail = self.tail.0.load(Relaxed);
        let (at, range, end) = loop {
            let at = Position::unpack(tail);
            let (range, end) = Self::place(at, len);
            // Once others have written, the counts may have wrapped since the head was read.
            if !(at == cache.tail && Self::fits(cache.head, end)) {
                let mut moved = false;
                let has_space = self.space_flag.test(is_arming, || {
                    cache.head = Position::unpack(self.head.0.load(Acquire));
                    // The reader may have passed a tail that is out of date.
                    moved = Position::unpack(self.tail.0.load(Relaxed)) != at;
                    moved || Self::fits(cache.head, end)
                });
                if !has_space {
                    return Pushed::Full;
                }
                if moved {
                    tail = self.tail.0.load(Relaxed);
                    continue;
                }
            }
            on_reserve(at.cell);
            match self.tail.0.compare_exchange(tail, end.pack(), Release, Relaxed) {
                Ok(_) => break (at, range, end),
                Err(now) => tail = now,
            }
        };
        // The next compare-and-swap waits for this frame's stores, so a stream of frames needs its cells prefetched.
        if at == cache.tail {
            self.cells[(at.cell as usize + AHEAD) % CELLS].inline.prefetch_for_write();
        }
        cache.tail = end;
        let cell = &self.cells[at.cell as usize % CELLS];
        // SAFETY: the swap gave this writer the cell and the range, and the head shows that the reader has left them.
        fill(unsafe { if let Some(range) = range { self.heap.write(range) } else { cell.inline.write(0..len) } });
        cell.len.store(len as u32, Relaxed);
        cell.sequence.store(end.cell, Release);
        if tail & ASLEEP == 0 { Pushed::Queued } else { Pushed::Wake }
    }

    /// Passes the frame at `head` to `read`, if it is complete, and advances. The caller must then check `space_flag`.
    ///
    /// # Safety
    /// There is one reader, and `head` is its position.
    #[inline(always)]
    pub(super) unsafe fn pop<R>(&self, head: &mut Position, read: impl FnOnce(&[u8]) -> R) -> Option<R> {
        let cell = &self.cells[head.cell as usize % CELLS];
        if cell.sequence.load(Acquire) != head.cell.wrapping_add(1) {
            return None;
        }
        let len = cell.len.load(Relaxed) as usize;
        let (range, next) = Self::place(*head, len);
        // SAFETY: the sequence number shows that the writer is done, and no writer reuses the cell or the range until
        // the head has passed them.
        let result =
            read(unsafe { if let Some(range) = range { self.heap.read(range) } else { cell.inline.read(0..len) } });
        *head = next;
        self.head.0.store(next.pack(), Release);
        Some(result)
    }

    pub(super) fn is_empty(&self, head: Position) -> bool {
        Position::unpack(self.tail.0.load(Acquire)) == head
    }

    /// The number of the cell at `head`, if a writer has it and has not finished its frame.
    pub(super) fn unfinished(&self, head: Position) -> Option<u32> {
        let is_begun = !self.is_empty(head);
        (is_begun && self.cells[head.cell as usize % CELLS].sequence.load(Acquire) != head.cell.wrapping_add(1))
            .then_some(head.cell)
    }

    /// Passes over the [unfinished](Self::unfinished) frame of `len` bytes that a dead writer has left at `head`.
    pub(super) fn skip(&self, head: &mut Position, len: usize) {
        *head = Self::place(*head, len).1;
        self.head.0.store(head.pack(), Release);
    }

    /// Marks the reader at `head` as asleep. Fails if a frame has been begun, since its writer would not wake it.
    pub(super) fn mark_asleep(&self, head: Position) -> bool {
        let marked = self.tail.0.compare_exchange(head.pack(), head.pack() | ASLEEP, Relaxed, Relaxed);
        marked.is_ok() || marked == Err(head.pack() | ASLEEP)
    }

    /// Whether the reader is marked as asleep.
    pub(super) fn is_asleep(&self) -> bool {
        self.tail.0.load(Relaxed) & ASLEEP != 0
    }

    /// Clears the asleep bit, and returns whether it was set. If so, a caller other than the reader must ring the
    /// reader's doorbell.
    pub(super) fn clear_asleep(&self) -> bool {
        self.tail.0.fetch_and(!ASLEEP, Relaxed) & ASLEEP != 0
    }
}

/// What a writer remembers of one FIFO, so that it seldom has to read the shared head.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct WriterCache {
    head: Position,
    /// Where this writer's last frame ended.
    tail: Position,
}
