//! What one thread has recorded.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::format::{PeerTotals, SIZE_CLASSES};

/// The processor's counter, which costs a third of what the system's clock does.
#[inline(always)]
pub(super) fn ticks() -> u64 {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has the instruction, and it touches no memory.
    return unsafe { std::arch::x86_64::_rdtsc() };
    #[cfg(not(target_arch = "x86_64"))]
    {
        static START: std::sync::OnceLock<std::time::Instant> = std::sync::OnceLock::new();
        START.get_or_init(std::time::Instant::now).elapsed().as_nanos() as u64
    }
}

/// A call's number, and that of its communicator's name.
pub(super) type Key = (u32, u32);

#[derive(Default)]
pub(super) struct Row {
    pub(super) count: u64,
    pub(super) ticks: u64,
    pub(super) late_seconds: f64,
    pub(super) bytes: u64,
    pub(super) sizes: [u64; SIZE_CLASSES],
}

impl Row {
    #[inline]
    pub(super) fn add_size(&mut self, bytes: u64) {
        self.bytes = self.bytes.saturating_add(bytes);
        self.sizes[((bytes.max(2) - 1).ilog2() as usize / 3).min(SIZE_CLASSES - 1)] += 1;
    }
}

#[derive(Default)]
pub(super) struct Tables {
    /// By the name, and then by the call.
    rows: Vec<Vec<Option<Box<Row>>>>,
    pub(super) peers: Vec<PeerTotals>,
}

#[inline]
fn entry<T: Default>(table: &mut Vec<T>, index: u32) -> &mut T {
    if table.len() <= index as usize {
        table.resize_with(index as usize + 1, T::default);
    }
    &mut table[index as usize]
}

impl Tables {
    #[inline]
    pub(super) fn row(&mut self, (call, name): Key) -> &mut Row {
        entry(entry(&mut self.rows, name), call).get_or_insert_default()
    }

    #[inline]
    pub(super) fn peer(&mut self, rank: u32) -> &mut PeerTotals {
        entry(&mut self.peers, rank)
    }

    pub(super) fn rows(&self) -> impl Iterator<Item = (Key, &Row)> {
        (0..).zip(&self.rows).flat_map(|(name, calls)| {
            (0..).zip(calls).filter_map(move |(call, row)| Some(((call, name), row.as_deref()?)))
        })
    }
}

/// Only its thread writes it, so the lock is contended only while a profile is saved.
#[derive(Default)]
pub(super) struct Counters {
    /// The key of the call that the thread is in, plus one, or else 0.
    current: AtomicU64,
    since: AtomicU64,
    tables: Mutex<Tables>,
}

impl Counters {
    #[inline]
    pub(super) fn tables(&self) -> MutexGuard<'_, Tables> {
        self.tables.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The call that the thread is in, and the ticks at its start.
    #[inline]
    pub(super) fn current(&self) -> Option<(Key, u64)> {
        let key = self.current.load(Acquire).checked_sub(1)?;
        Some((((key >> 32) as u32, key as u32), self.since.load(Relaxed)))
    }

    #[inline]
    pub(super) fn enter(&self, (call, name): Key) {
        self.since.store(ticks(), Relaxed);
        self.current.store((u64::from(call) << 32 | u64::from(name)) + 1, Release);
    }

    /// Counts the current call, and gives the tables for what else it has done.
    #[inline]
    pub(super) fn leave(&self, bytes: Option<u64>) -> MutexGuard<'_, Tables> {
        let (now, mut tables) = (ticks(), self.tables());
        if let Some((key, since)) = self.current() {
            let row = tables.row(key);
            (row.count, row.ticks) = (row.count + 1, row.ticks + now.saturating_sub(since));
            bytes.into_iter().for_each(|bytes| row.add_size(bytes));
        }
        self.current.store(0, Relaxed);
        tables
    }
}
