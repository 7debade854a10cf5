//! Where a hardware thread lies in its host, from sysfs.

use std::fs;
use std::path::Path;

use super::affinity;

/// The folder that has one for each hardware thread.
pub const CPU_FOLDER: &str = "/sys/devices/system/cpu";

/// A number for the package, the NUMA node, the level 3, 2 and 1 caches and the core of `cpu`, as far as `root` has them.
pub fn topology_ids(root: &Path, cpu: usize) -> [Option<i64>; 6] {
    let folder = &root.join(format!("cpu{cpu}"));
    // A list of the hardware threads that share something goes by its first.
    let number = |text: &str| text.split(|it: char| !it.is_ascii_digit()).next()?.parse::<i64>().ok();
    let read = |path: &Path| number(&fs::read_to_string(path).ok()?);
    let entries = |folder: &Path| fs::read_dir(folder).into_iter().flatten().flatten();
    let node = entries(folder).find_map(|entry| number(entry.file_name().to_str()?.strip_prefix("node")?));
    let cache = |level| {
        let mut caches = entries(&folder.join("cache")).map(|entry| entry.path());
        read(&caches.find(|cache| read(&cache.join("level")) == Some(level))?.join("shared_cpu_list"))
    };
    let [package, core] =
        ["core_siblings_list", "thread_siblings_list"].map(|it| read(&folder.join("topology").join(it)));
    // A kernel without NUMA has one node.
    [package, node.or(Some(0)), cache(3), cache(2), cache(1), core]
}

/// A number that is equal for the processes that are bound within one NUMA node and one last-level cache. It is 0 for a
/// process whose first and last hardware threads differ in those.
pub(crate) fn cache_domain() -> u64 {
    let domain_of = |cpu: &u16| {
        let [_, node, cache, ..] =
            topology_ids(Path::new(CPU_FOLDER), usize::from(*cpu)).map(|it| it.map_or(0, |it| it as u64 + 1));
        node << 32 | cache
    };
    let cpus = affinity(None);
    cpus.first().map(domain_of).filter(|&first| Some(first) == cpus.last().map(domain_of)).unwrap_or(0)
}
