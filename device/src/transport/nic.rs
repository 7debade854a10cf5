//! The description of a network adapter's port that the choice of rails works with, whichever library drives it.

use std::fs;
use std::path::Path;

use serde::{Deserialize, Serialize};

/// A port through which a rank can reach other hosts.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Nic {
    /// Such as `mlx5_0`, `cxi2` or `eth0`. A port other than the first follows a colon.
    pub name: String,
    /// Ports with the same one are known to reach each other. A router may join others too.
    pub network: String,
    /// Its link's rate, or 0 if that is not known.
    pub megabits: u32,
    /// In bytes, or 0 if it is not known.
    pub mtu: u32,
    /// The CPUs that are nearest to it. Empty if that is not known.
    #[serde(skip)]
    pub(super) cpus: Vec<u16>,
}

/// The CPUs that are nearest to the PCI device with this folder in sysfs.
pub(super) fn local_cpus(device: &Path) -> Vec<u16> {
    parse_cpus(&fs::read_to_string(device.join("local_cpulist")).unwrap_or_default())
}

/// Reads a list such as `0-3,8-11`.
pub(super) fn parse_cpus(list: &str) -> Vec<u16> {
    let bounds = |range: &str| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        Some(first.parse::<u16>().ok()?..=last.parse().ok()?)
    };
    list.trim().split(',').filter_map(bounds).flatten().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cpu_lists_have_ranges_and_single_cpus() {
        assert_eq!(parse_cpus("0-3,8\n"), [0, 1, 2, 3, 8]);
        assert!(parse_cpus("\n").is_empty());
    }
}
