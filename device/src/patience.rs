//! How a waiting thread spends its time: it spins, then yields, then sleeps.

use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use rustix::thread::{CpuSet, sched_getaffinity};

use crate::Launcher;

/// Idle passes between looks at the clock.
const STRIDE: u32 = 32;
const SPIN: Duration = Duration::from_micros(200);
/// Waking a sleeper costs tens of microseconds, which is under 1% of a wait this long.
const YIELD: Duration = Duration::from_millis(5);

/// The state of one wait.
pub(crate) struct Patience {
    crowded: bool,
    passes: u32,
    since: Option<Instant>,
    waited: Duration,
}

impl Patience {
    #[inline]
    pub(crate) fn new(crowded: bool) -> Self {
        Self { crowded, passes: 0, since: None, waited: Duration::ZERO }
    }

    /// Something has happened, so more may follow soon.
    #[inline]
    pub(crate) fn renew(&mut self) {
        *self = Self::new(self.crowded);
    }

    /// Whether it is time to sleep.
    #[inline]
    pub(crate) fn is_spent(&self) -> bool {
        self.waited >= YIELD
    }

    /// Passes the time after a pass in which nothing happened.
    #[inline]
    pub(crate) fn idle(&mut self) {
        self.passes += 1;
        if self.passes.is_multiple_of(STRIDE) {
            self.waited = self.since.get_or_insert_with(Instant::now).elapsed();
        }
        if self.crowded || self.waited >= SPIN {
            std::thread::yield_now();
        } else {
            std::hint::spin_loop();
        }
    }
}

/// How many cores the host's ranks have between them.
///
/// A rank that is bound to one core cannot tell that from its own mask, so the launcher's counts too. It is the process at
/// the other end of the PMI socket.
pub(crate) fn cores(launcher: &Launcher) -> usize {
    // SAFETY: the launcher's descriptor stays open until finalize.
    let socket = launcher.fd().map(|fd| unsafe { BorrowedFd::borrow_raw(fd) });
    let starter = socket.and_then(|socket| rustix::net::sockopt::socket_peercred(socket).ok());
    let masks = [sched_getaffinity(None).ok(), starter.and_then(|starter| sched_getaffinity(Some(starter.pid)).ok())];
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
