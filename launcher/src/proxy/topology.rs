//! The hardware threads that a host's ranks may use, and which of them share a core, a cache, a socket or a NUMA node.

use std::fs;

use rankwise_pmi::mapping::number_distinct;
use rustix::thread::{CpuSet, sched_getaffinity};

use super::Unit;

/// A hardware thread. Those that share a core, a cache, a socket or a NUMA node have the same number for it.
#[derive(Clone, Copy)]
pub(super) struct Cpu {
    /// The kernel's number for it.
    pub(super) id: usize,
    pub(super) core: u32,
    /// Its data caches, from the first level to the third.
    pub(super) caches: [u32; 3],
    pub(super) socket: u32,
    pub(super) numa_node: u32,
}

/// Those in this process's affinity mask. Where sysfs is silent, each is a core and all share the caches, a socket and a NUMA node.
/// Caches take many more files to read, so they are told apart only if one of `units` is a cache.
pub(super) fn allowed_cpus(units: &[Unit]) -> Vec<Cpu> {
    let allowed = sched_getaffinity(None).unwrap_or_default();
    let ids: Vec<_> = (0..CpuSet::MAX_CPU).filter(|&id| allowed.is_set(id)).collect();
    let folder = |id| format!("/sys/devices/system/cpu/cpu{id}");
    let read = |id, file| fs::read_to_string(format!("{}/topology/{file}", folder(id))).ok();
    let node_link = |id| {
        let names = fs::read_dir(folder(id)).ok()?.flatten().map(|entry| entry.file_name());
        names.flat_map(|name| name.into_string()).find(|name| name.starts_with("node"))
    };
    let cores = number_distinct(ids.iter().map(|&id| read(id, "thread_siblings_list").ok_or(id)));
    let sockets = number_distinct(ids.iter().map(|&id| read(id, "physical_package_id")));
    let nodes = number_distinct(ids.iter().map(|&id| node_link(id)));
    let needs_caches = units.iter().any(|unit| matches!(unit, Unit::Cache(_)));
    let caches = ["1\n", "2\n", "3\n"].map(|level| {
        let sharers = |id| {
            let read = |index, file| fs::read_to_string(format!("{}/cache/index{index}/{file}", folder(id))).ok();
            let levels = (0..).map_while(|index| Some((index, read(index, "level")?)));
            levels.filter(|(_, found)| found == level).find_map(|(index, _)| read(index, "shared_cpu_list"))
        };
        number_distinct(ids.iter().map(|&id| needs_caches.then(|| sharers(id))))
    });
    let cpu = |i: usize| Cpu {
        id: ids[i],
        core: cores[i],
        caches: caches.each_ref().map(|level| level[i]),
        socket: sockets[i],
        numa_node: nodes[i],
    };
    (0..ids.len()).map(cpu).collect()
}
