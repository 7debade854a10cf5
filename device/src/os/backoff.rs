//! Back-off: how a waiting thread spends its time. It spins, then yields, then sleeps.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};

use super::PreferredCpu;

/// Passes of spinning between looks at the clock.
const STRIDE: u32 = 32;
const SPIN: Duration = Duration::from_micros(200);
/// Waking a sleeper costs tens of microseconds, which is under 1% of a wait this long.
const YIELD: Duration = Duration::from_millis(5);
/// On an oversubscribed host, a wait sleeps after this many yields, which by then have cost the others more than a wake-up.
const MOST_YIELDS: u32 = 32;
/// A yield that takes this long gave a whole time slice to something that does not yield in turn.
const SLICE: Duration = Duration::from_micros(1500);

/// What a process knows of the competition for its core.
///
/// Among ranks that all wait briefly, yielding is several times quicker than sleeping. Beside a process that only computes
/// it loses a time slice each time, whereas a sleeper that is woken runs at once. So after repeated slow
/// yields, the next waits go to sleep without yielding.
pub(crate) struct CpuContention {
    /// Whether the host's ranks outnumber their cores.
    is_oversubscribed: bool,
    preferred_cpu: Option<PreferredCpu>,
    spin_count: u32,
    /// Raised by slow yields, and lowered by quick ones. It is a hint, so threads may race for it.
    slow_yield_score: AtomicU32,
    /// How many more waits go to sleep without yielding.
    waits_without_yield: AtomicU32,
    /// The process's processor time at its last slow yield, in nanoseconds.
    cpu_time: AtomicU64,
}

impl CpuContention {
    pub(crate) fn new(is_oversubscribed: bool, preferred_cpu: Option<PreferredCpu>) -> Self {
        Self {
            is_oversubscribed,
            preferred_cpu,
            spin_count: if is_oversubscribed { 0 } else { 200 },
            slow_yield_score: AtomicU32::new(0),
            waits_without_yield: AtomicU32::new(0),
            cpu_time: AtomicU64::new(0),
        }
    }

    pub(crate) fn is_oversubscribed(&self) -> bool {
        self.is_oversubscribed
    }

    pub(crate) fn yield_now(&self) {
        match &self.preferred_cpu {
            // Slow yields may mean that another program has taken that processor.
            Some(preferred_cpu) if self.slow_yield_score.load(Relaxed) == 0 => preferred_cpu.yield_now(),
            _ => std::thread::yield_now(),
        }
    }

    /// How many times a blocking call may poll for its own data alone, before it enters the progress loop.
    #[inline(always)]
    pub(crate) fn spin_count(&self) -> u32 {
        self.spin_count
    }

    /// Whether the process has had far less than its share since its last slow yield. Among ranks that are all busy with
    /// long messages yields are slow too, but each gets its turn.
    fn is_starved(&self, took: Duration) -> bool {
        let now = Duration::try_from(clock_gettime(ClockId::ProcessCPUTime)).unwrap_or_default().as_nanos() as u64;
        Duration::from_nanos(now.saturating_sub(self.cpu_time.swap(now, Relaxed))) < took / 16
    }

    fn note_yield(&self, took: Duration) {
        const SLOW: u32 = 8;
        const WAITS_WITHOUT_YIELD: u32 = 64;
        let slow_yield_score = self.slow_yield_score.load(Relaxed);
        let lost = took >= SLICE && self.is_starved(took);
        let slow_yield_score =
            if lost { (slow_yield_score + SLOW).min(4 * SLOW) } else { slow_yield_score.saturating_sub(1) };
        self.slow_yield_score.store(slow_yield_score, Relaxed);
        if slow_yield_score == 4 * SLOW {
            self.waits_without_yield.store(WAITS_WITHOUT_YIELD, Relaxed);
        }
    }
}

/// The state of one wait.
pub(crate) struct Backoff<'a> {
    contention: &'a CpuContention,
    passes: u32,
    /// When the clock was first read.
    since: Option<Instant>,
    waited: Duration,
}

impl<'a> Backoff<'a> {
    #[inline]
    pub(crate) fn new(contention: &'a CpuContention) -> Self {
        Self { contention, passes: 0, since: None, waited: Duration::ZERO }
    }

    /// Something has happened, so more may follow soon.
    #[inline]
    pub(crate) fn reset(&mut self) {
        *self = Self::new(self.contention);
    }

    /// Whether the wait has outlasted the time for spinning.
    #[inline]
    pub(crate) fn has_stopped_spinning(&self) -> bool {
        self.waited >= SPIN
    }

    /// Whether it is time to sleep.
    #[inline]
    pub(crate) fn should_sleep(&self) -> bool {
        self.waited >= YIELD
    }

    /// Passes the time after a pass in which nothing happened.
    #[inline]
    pub(crate) fn pause(&mut self) {
        if self.contention.is_oversubscribed || self.waited >= SPIN {
            return self.yield_once();
        }
        self.passes += 1;
        if self.passes.is_multiple_of(STRIDE) {
            self.waited = self.since.get_or_insert_with(Instant::now).elapsed();
        }
        std::hint::spin_loop();
    }

    #[inline(never)]
    fn yield_once(&mut self) {
        if let Some(waits_without_yield) = self.contention.waits_without_yield.load(Relaxed).checked_sub(1) {
            self.contention.waits_without_yield.store(waits_without_yield, Relaxed);
            return self.waited = YIELD;
        }
        let since = *self.since.get_or_insert_with(Instant::now);
        self.contention.yield_now();
        let before = std::mem::replace(&mut self.waited, since.elapsed());
        self.contention.note_yield(self.waited - before);
        if self.contention.is_oversubscribed {
            self.passes += 1;
            if self.passes >= MOST_YIELDS {
                self.waited = YIELD;
            }
        }
    }
}
