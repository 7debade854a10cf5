//! How a waiting thread spends its time: it spins, then yields, then sleeps.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::{Duration, Instant};

use rustix::thread::{CpuSet, sched_getaffinity};
use rustix::time::{ClockId, clock_gettime};

use crate::Launcher;
use crate::home::Home;

/// Passes of spinning between looks at the clock.
const STRIDE: u32 = 32;
const SPIN: Duration = Duration::from_micros(200);
/// Waking a sleeper costs tens of microseconds, which is under 1% of a wait this long.
const YIELD: Duration = Duration::from_millis(5);
/// On a crowded host, a wait sleeps once it has had this many turns, which by then have cost the others more than a wake-up.
const TURNS: u32 = 32;
/// A yield that takes this long gave a whole time slice to something that does not yield in turn.
const SLICE: Duration = Duration::from_micros(1500);

/// What a process knows of the competition for its core.
///
/// Among ranks that all wait briefly, yielding is several times quicker than sleeping. Beside a process that only computes
/// it loses a time slice each time, whereas a sleeper that is woken runs at once. So slow yields earn a spell without any.
pub(crate) struct Contention {
    /// Whether the host's ranks outnumber their cores.
    crowded: bool,
    home: Option<Home>,
    linger: u32,
    /// Raised by slow yields, and worn down by quick ones. It is a hint, so threads may race for it.
    suspicion: AtomicU32,
    /// How many more waits go to sleep without yielding.
    spell: AtomicU32,
    /// The process's processor time at its last slow yield, in nanoseconds.
    worked: AtomicU64,
}

impl Contention {
    pub(crate) fn new(crowded: bool, home: Option<Home>) -> Self {
        Self {
            crowded,
            home,
            linger: if crowded { 0 } else { 200 },
            suspicion: AtomicU32::new(0),
            spell: AtomicU32::new(0),
            worked: AtomicU64::new(0),
        }
    }

    pub(crate) fn is_crowded(&self) -> bool {
        self.crowded
    }

    pub(crate) fn yield_now(&self) {
        match &self.home {
            // Slow yields may mean that another program has taken that processor.
            Some(home) if self.suspicion.load(Relaxed) == 0 => home.yield_now(),
            _ => std::thread::yield_now(),
        }
    }

    /// How many times a blocking call may look for its own data alone, before it waits in the usual way.
    #[inline(always)]
    pub(crate) fn linger(&self) -> u32 {
        self.linger
    }

    /// Whether the process has had far less than its share since its last slow yield. Among ranks that are all busy with
    /// long messages yields are slow too, but each gets its turn.
    fn is_starved(&self, took: Duration) -> bool {
        let now = Duration::try_from(clock_gettime(ClockId::ProcessCPUTime)).unwrap_or_default().as_nanos() as u64;
        Duration::from_nanos(now.saturating_sub(self.worked.swap(now, Relaxed))) < took / 16
    }

    fn note_yield(&self, took: Duration) {
        const SLOW: u32 = 8;
        const SPELL: u32 = 64;
        let suspicion = self.suspicion.load(Relaxed);
        let lost = took >= SLICE && self.is_starved(took);
        let suspicion = if lost { (suspicion + SLOW).min(4 * SLOW) } else { suspicion.saturating_sub(1) };
        self.suspicion.store(suspicion, Relaxed);
        if suspicion == 4 * SLOW {
            self.spell.store(SPELL, Relaxed);
        }
    }
}

/// The state of one wait.
pub(crate) struct Patience<'a> {
    contention: &'a Contention,
    passes: u32,
    /// When the clock was first read.
    since: Option<Instant>,
    waited: Duration,
}

impl<'a> Patience<'a> {
    #[inline]
    pub(crate) fn new(contention: &'a Contention) -> Self {
        Self { contention, passes: 0, since: None, waited: Duration::ZERO }
    }

    /// Something has happened, so more may follow soon.
    #[inline]
    pub(crate) fn renew(&mut self) {
        *self = Self::new(self.contention);
    }

    /// Whether the wait has gone on beyond what spinning is for.
    #[inline]
    pub(crate) fn is_worn(&self) -> bool {
        self.waited >= SPIN
    }

    /// Whether it is time to sleep.
    #[inline]
    pub(crate) fn is_spent(&self) -> bool {
        self.waited >= YIELD
    }

    /// Passes the time after a pass in which nothing happened.
    #[inline]
    pub(crate) fn idle(&mut self) {
        if self.contention.crowded || self.waited >= SPIN {
            return self.give_way();
        }
        self.passes += 1;
        if self.passes.is_multiple_of(STRIDE) {
            self.waited = self.since.get_or_insert_with(Instant::now).elapsed();
        }
        std::hint::spin_loop();
    }

    #[inline(never)]
    fn give_way(&mut self) {
        if let Some(spell) = self.contention.spell.load(Relaxed).checked_sub(1) {
            self.contention.spell.store(spell, Relaxed);
            return self.waited = YIELD;
        }
        let since = *self.since.get_or_insert_with(Instant::now);
        self.contention.yield_now();
        let before = std::mem::replace(&mut self.waited, since.elapsed());
        self.contention.note_yield(self.waited - before);
        if self.contention.crowded {
            self.passes += 1;
            if self.passes >= TURNS {
                self.waited = YIELD;
            }
        }
    }
}

/// How many cores the host's ranks have between them.
///
/// A rank that is bound to one core cannot tell that from its own mask, so the launcher's counts too.
pub(crate) fn cores(launcher: &Launcher) -> usize {
    let starter = launcher.lock().launcher_pid();
    let masks = [sched_getaffinity(None).ok(), starter.and_then(|starter| sched_getaffinity(Some(starter)).ok())];
    let allowed = (0..CpuSet::MAX_CPU).filter(|&cpu| masks.iter().flatten().any(|mask| mask.is_set(cpu))).count();
    let allowed = if masks[0].is_some() { allowed } else { usize::MAX };
    quota().map_or(allowed, |quota| quota.min(allowed))
}

/// The processor time that the cgroup and its ancestors allow, in whole cores.
fn quota() -> Option<usize> {
    let read = |path: std::path::PathBuf| std::fs::read_to_string(path).ok();
    let cores =
        |quota: &str, period: &str| Some(quota.trim().parse::<usize>().ok()?.div_ceil(period.trim().parse().ok()?));
    let groups = read("/proc/self/cgroup".into())?;
    let limits =
        groups.lines().filter_map(|line| line.split_once(':')?.1.split_once(':')).flat_map(|(controllers, group)| {
            std::path::Path::new(group.trim_start_matches('/')).ancestors().filter_map(move |group| {
                let folder = std::path::Path::new("/sys/fs/cgroup").join(controllers).join(group);
                if controllers.is_empty() {
                    read(folder.join("cpu.max"))?.split_once(' ').and_then(|(quota, period)| cores(quota, period))
                } else if controllers.split(',').any(|controller| controller == "cpu") {
                    cores(&read(folder.join("cpu.cfs_quota_us"))?, &read(folder.join("cpu.cfs_period_us"))?)
                } else {
                    None
                }
            })
        });
    limits.min()
}
