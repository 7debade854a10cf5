//! How many cores a host's ranks can use, by their affinity masks and their cgroup's quota.

use std::collections::BTreeSet;

use rustix::process::Pid;
use rustix::thread::{CpuSet, sched_getaffinity};

use super::Launcher;
use crate::error::Error;

/// The key under which a rank publishes its affinity mask, as a list of CPUs.
const AFFINITY_KEY: &str = "cpus";

/// The CPUs on which `process`, or else this one, may run. Empty if that cannot be found out.
pub(crate) fn affinity(process: Option<Pid>) -> Vec<u16> {
    let mask = sched_getaffinity(process).unwrap_or_default();
    (0..CpuSet::MAX_CPU).filter(|&cpu| mask.is_set(cpu)).map(|cpu| cpu as u16).collect()
}

/// Publishes this rank's mask for the host's other ranks, if they will need it: for [`usable_cores`], or to choose their
/// rails if the job `has_network`. They can read it after the next barrier.
pub(crate) fn publish_affinity(launcher: &Launcher, has_network: bool) -> Result<(), Error> {
    let mut client = launcher.lock();
    if has_network || client.launcher_pid().is_none() {
        client.put(AFFINITY_KEY, bytemuck::cast_slice(&affinity(None)))?;
    }
    Ok(())
}

/// The CPUs on which a rank that has [published](publish_affinity) them may run.
pub(crate) fn affinity_of(launcher: &Launcher, rank: u32) -> Vec<u16> {
    let list = launcher.lock().get(rank, AFFINITY_KEY).unwrap_or_default();
    list.as_chunks().0.iter().copied().map(u16::from_ne_bytes).collect()
}

/// How many cores this rank and the `neighbours` on its host have between them.
///
/// A rank that is bound to one core cannot tell that from its own mask. It adds the launcher's, or, where it does not know
/// the launcher's process, those of its neighbours. Its parent may be a wrapper script that is bound as it is.
pub(crate) fn usable_cores(launcher: &Launcher, neighbours: impl Iterator<Item = u32>) -> usize {
    let (process, own) = (launcher.lock().launcher_pid(), affinity(None));
    let mut cpus = BTreeSet::from_iter(own.iter().copied());
    match process {
        Some(process) => cpus.extend(affinity(Some(process))),
        None => cpus.extend(neighbours.flat_map(|rank| affinity_of(launcher, rank))),
    }
    let allowed = if own.is_empty() { usize::MAX } else { cpus.len() };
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
