//! Choosing the processors on which each rank may run.

use std::fs;

use rustix::thread::{CpuSet, sched_getaffinity};
use serde::{Deserialize, Serialize};

use crate::mapping::number_distinct;

/// Where ranks may run, always within the launcher's own affinity mask.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Binding {
    /// A core each if there are enough, else a hardware thread each if there are enough, else anywhere.
    #[default]
    Auto,
    /// One core each, dealt in turn, and shared if there are too few.
    Core,
    /// One hardware thread each, likewise.
    Thread,
    /// One socket each, likewise.
    Socket,
    /// One NUMA node each, likewise.
    Numa,
    /// Anywhere.
    None,
}

impl Binding {
    /// The masks to deal to the ranks in turn. There are none if ranks stay unbound.
    pub(super) fn masks(self, ranks: usize) -> Vec<CpuSet> {
        let mask = |cpus: Vec<usize>| {
            let mut mask = CpuSet::new();
            cpus.into_iter().for_each(|cpu| mask.set(cpu));
            mask
        };
        self.places(self.units(), ranks).into_iter().map(mask).collect()
    }

    fn places(self, cores: Vec<Vec<usize>>, ranks: usize) -> Vec<Vec<usize>> {
        match self {
            Self::Core | Self::Socket | Self::Numa => cores,
            Self::Auto if ranks <= cores.len() => cores,
            Self::Auto | Self::Thread if self == Self::Thread || ranks <= cores.iter().map(Vec::len).sum() => {
                // Every core gets one rank before any gets two.
                let mut threads: Vec<_> = cores.iter().flat_map(|core| core.iter().enumerate()).collect();
                threads.sort();
                threads.into_iter().map(|(_, &cpu)| vec![cpu]).collect()
            }
            _ => Vec::new(),
        }
    }

    /// The hardware threads that we may use, grouped by core, socket or node. Where sysfs is silent, each is a core
    /// and all share a socket and a node.
    fn units(self) -> Vec<Vec<usize>> {
        let allowed = sched_getaffinity(None).unwrap_or_default();
        let cpus: Vec<_> = (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).collect();
        let label = |&cpu| {
            let folder = format!("/sys/devices/system/cpu/cpu{cpu}");
            let read = |file| fs::read_to_string(format!("{folder}/topology/{file}"));
            let names = || fs::read_dir(&folder).into_iter().flatten().flatten().map(|entry| entry.file_name());
            match self {
                Self::Socket => read("physical_package_id").or(Err(0)),
                Self::Numa => {
                    names().flat_map(|name| name.into_string()).find(|name| name.starts_with("node")).ok_or(0)
                }
                _ => read("thread_siblings_list").or(Err(cpu)),
            }
        };
        let mut units = vec![Vec::new(); cpus.len()];
        for (&cpu, unit) in cpus.iter().zip(number_distinct(cpus.iter().map(label))) {
            units[unit as usize].push(cpu);
        }
        units.retain(|unit| !unit.is_empty());
        units
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cores_come_before_threads() {
        let cores = || vec![vec![0, 1], vec![2, 3], vec![4]];
        assert_eq!(Binding::Auto.places(cores(), 3), cores());
        assert_eq!(Binding::Auto.places(cores(), 5), [[0], [2], [4], [1], [3]]);
        assert!(Binding::Auto.places(cores(), 6).is_empty());
        assert_eq!(Binding::Core.places(cores(), 6), cores());
        assert_eq!(Binding::Thread.places(cores(), 1), [[0], [2], [4], [1], [3]]);
        assert!(Binding::None.places(cores(), 1).is_empty());
    }
}
