//! How many cores a host's ranks can use, by their affinity masks and their cgroup's quota.

use rustix::thread::{CpuSet, sched_getaffinity};

use super::Launcher;

/// How many cores the host's ranks have between them.
///
/// A rank that is bound to one core cannot tell that from its own mask, so the launcher's counts too.
pub(crate) fn usable_cores(launcher: &Launcher) -> usize {
    let launcher_pid = launcher.lock().launcher_pid();
    let masks = [
        sched_getaffinity(None).ok(),
        launcher_pid.and_then(|launcher_pid| sched_getaffinity(Some(launcher_pid)).ok()),
    ];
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
