//! What one thread has recorded. Only that thread writes it, so it takes no lock while another thread saves the profile.

use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use rankwise_device::call_names;

use super::format::SIZE_CLASSES;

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
pub(super) struct Counter(AtomicU64);

impl Counter {
    #[inline(always)]
    pub(super) fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    #[inline(always)]
    pub(super) fn add(&self, amount: u64) {
        self.0.store(self.get().wrapping_add(amount), Relaxed);
    }
}

#[derive(Default)]
pub(super) struct Row {
    pub(super) count: Counter,
    pub(super) ticks: Counter,
    pub(super) late_nanoseconds: Counter,
    pub(super) bytes: Counter,
    pub(super) sizes: [Counter; SIZE_CLASSES],
}

#[derive(Default)]
pub(super) struct Peer {
    pub(super) messages: Counter,
    pub(super) bytes: Counter,
    pub(super) late_nanoseconds: Counter,
}

/// A row for each call, made when it is first needed.
type Rows = Box<[OnceLock<Box<Row>>]>;

pub(super) struct Counters {
    /// The key of the call that the thread is in, plus one, or else 0.
    current: AtomicU64,
    since: AtomicU64,
    /// By name.
    rows: Box<[OnceLock<Rows>]>,
    /// By rank.
    pub(super) peers: Box<[Peer]>,
}

fn table<T: Default>(len: usize) -> Box<[T]> {
    std::iter::repeat_with(T::default).take(len).collect()
}

impl Counters {
    pub(super) fn new(names: usize, ranks: usize) -> Self {
        Self { current: AtomicU64::new(0), since: AtomicU64::new(0), rows: table(names), peers: table(ranks) }
    }

    /// There is none for a call that has no name.
    #[inline(always)]
    pub(super) fn row(&self, (call, name): Key) -> Option<&Row> {
        let rows = self.rows.get(name as usize)?.get_or_init(|| table(call_names().len()));
        Some(rows.get(call as usize)?.get_or_init(Box::default))
    }

    pub(super) fn rows(&self) -> impl Iterator<Item = (Key, &Row)> {
        let named = (0..).zip(&self.rows).filter_map(|(name, rows)| Some((name, rows.get()?)));
        named
            .flat_map(|(name, rows)| (0..).zip(rows).filter_map(move |(call, row)| Some(((call, name), &**row.get()?))))
    }

    /// The call that the thread is in, and the ticks at its start.
    #[inline(always)]
    pub(super) fn current(&self) -> Option<(Key, u64)> {
        let key = self.current.load(Acquire).checked_sub(1)?;
        Some((((key >> 32) as u32, key as u32), self.since.load(Relaxed)))
    }

    #[inline(always)]
    pub(super) fn enter(&self, (call, name): Key) {
        self.since.store(ticks(), Relaxed);
        self.current.store((u64::from(call) << 32 | u64::from(name)) + 1, Release);
    }

    /// Counts the current call.
    #[inline(always)]
    pub(super) fn leave(&self, bytes: Option<u64>) {
        let Some((key, since)) = self.current() else { return };
        self.current.store(0, Relaxed);
        let Some(row) = self.row(key) else { return };
        row.count.add(1);
        if let Some(bytes) = bytes {
            row.bytes.add(bytes);
            row.sizes[((bytes.max(2) - 1).ilog2() as usize / 3).min(SIZE_CLASSES - 1)].add(1);
        }
        row.ticks.add(ticks().saturating_sub(since));
    }

    /// A process of another job is left out.
    #[inline(always)]
    pub(super) fn count_message(&self, rank: u32, bytes: u64) {
        if let Some(peer) = self.peers.get(rank as usize) {
            peer.messages.add(1);
            peer.bytes.add(bytes);
        }
    }
}
