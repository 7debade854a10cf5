//! Spreading an oversubscribed host's ranks evenly over its processors, without binding them.
//!
//! Ranks that yield are always runnable and their caches always warm, so the kernel is slow to correct an uneven spread, such as three on
//! one core and one on the other. Binding would correct it, but leaves cores idle whenever the ranks' work is uneven.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};

/// Of the yields on another processor, one in this many may lead to a migration. That bounds the cost if the kernel's
/// scheduler keeps moving the thread away again.
const YIELDS_PER_MIGRATION: u32 = 64;

/// The processor to which a waiting rank returns, if it has to share the one that it is on.
pub(crate) struct PreferredCpu {
    cpu: usize,
    /// A hint, so threads may race for it.
    yields_elsewhere: AtomicU32,
}

impl PreferredCpu {
    /// That of the rank at `place` among its host's `ranks`, if they outnumber the several processors that it may use.
    pub(crate) fn new(place: usize, ranks: usize) -> Option<Self> {
        let allowed = sched_getaffinity(None).ok()?;
        let cpus: Vec<_> = (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).collect();
        (2..ranks)
            .contains(&cpus.len())
            .then(|| Self { cpu: cpus[place % cpus.len()], yields_elsewhere: AtomicU32::new(0) })
    }

    pub(crate) fn yield_now(&self) {
        if sched_getcpu() == self.cpu
            || !self.yields_elsewhere.fetch_add(1, Relaxed).is_multiple_of(YIELDS_PER_MIGRATION)
        {
            return std::thread::yield_now();
        }
        let before = preemptions();
        std::thread::yield_now();
        if preemptions() != before {
            self.migrate();
        }
    }

    /// Moves the calling thread, and leaves its mask as the program has set it.
    fn migrate(&self) {
        let mut preferred = CpuSet::new();
        preferred.set(self.cpu);
        if let Ok(allowed) = sched_getaffinity(None)
            && allowed.is_set(self.cpu)
            && sched_setaffinity(None, &preferred).is_ok()
        {
            // It holds the processor that has just been accepted.
            let _ = sched_setaffinity(None, &allowed);
        }
    }
}

/// How often the calling thread has had to let another run.
fn preemptions() -> libc::c_long {
    // SAFETY: all zeros is a valid `rusage`, and the call writes only within it.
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
    fn ranks_are_assigned_round_robin_and_stay_unbound() {
        let allowed = sched_getaffinity(None).unwrap();
        let cpus = allowed.count() as usize;
        assert!(PreferredCpu::new(0, cpus).is_none());
        let all: Vec<_> = (0..2 * cpus).flat_map(|place| PreferredCpu::new(place, 2 * cpus)).collect();
        assert_eq!(all.len(), if cpus > 1 { 2 * cpus } else { 0 });
        for preferred in &all {
            assert_eq!(all.iter().filter(|other| other.cpu == preferred.cpu).count(), 2);
            preferred.migrate();
            assert_eq!(sched_getaffinity(None).unwrap(), allowed);
        }
    }
}
