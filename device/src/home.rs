//! Spreading a crowded host's ranks evenly over its processors, without binding them.
//!
//! Ranks that yield are always runnable and always warm, so the kernel is slow to mend an uneven spread, such as three on
//! one core and one on the other. Binding would mend it, but leaves cores idle whenever the ranks' work is uneven.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};

/// Of the yields away from home, one in this many may lead back there. That bounds what a quarrel with the kernel costs.
const STRAY_YIELDS: u32 = 64;

/// The processor to which a waiting rank returns, if it has to share the one that it is on.
pub(crate) struct Home {
    cpu: usize,
    /// A hint, so threads may race for it.
    strays: AtomicU32,
}

impl Home {
    /// That of the rank at `place` among its host's `ranks`, if they outnumber the several processors that it may use.
    pub(crate) fn new(place: usize, ranks: usize) -> Option<Self> {
        let allowed = sched_getaffinity(None).ok()?;
        let cpus: Vec<_> = (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).collect();
        (2..ranks).contains(&cpus.len()).then(|| Self { cpu: cpus[place % cpus.len()], strays: AtomicU32::new(0) })
    }

    pub(crate) fn yield_now(&self) {
        if sched_getcpu() == self.cpu || !self.strays.fetch_add(1, Relaxed).is_multiple_of(STRAY_YIELDS) {
            return std::thread::yield_now();
        }
        let before = preemptions();
        std::thread::yield_now();
        if preemptions() != before {
            self.go();
        }
    }

    /// Moves the calling thread, and leaves its mask as the program has set it.
    fn go(&self) {
        let mut home = CpuSet::new();
        home.set(self.cpu);
        if let Ok(allowed) = sched_getaffinity(None)
            && allowed.is_set(self.cpu)
            && sched_setaffinity(None, &home).is_ok()
        {
            // It holds the processor that has just been accepted.
            let _ = sched_setaffinity(None, &allowed);
        }
    }
}

/// How often the calling thread has had to let another run.
fn preemptions() -> libc::c_long {
    // SAFETY: it is plain data, which the call fills.
    unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_THREAD, &raw mut usage);
        usage.ru_nivcsw
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranks_are_dealt_in_turn_and_stay_unbound() {
        let allowed = sched_getaffinity(None).unwrap();
        let cpus = allowed.count() as usize;
        assert!(Home::new(0, cpus).is_none());
        let homes: Vec<_> = (0..2 * cpus).flat_map(|place| Home::new(place, 2 * cpus)).collect();
        assert_eq!(homes.len(), if cpus > 1 { 2 * cpus } else { 0 });
        for home in &homes {
            assert_eq!(homes.iter().filter(|other| other.cpu == home.cpu).count(), 2);
            home.go();
            assert_eq!(sched_getaffinity(None).unwrap(), allowed);
        }
    }
}
