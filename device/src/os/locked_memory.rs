//! The limit on locked memory, against which registrations count. Every transport takes it from here.

use std::fs;

use rustix::process::{Resource, getrlimit};
use rustix::thread::{CapabilitySet, capabilities};

/// The most that this process may register, if anything limits it. As in the kernel, `CAP_IPC_LOCK` lifts the limit.
pub(crate) fn lockable_bytes() -> Option<usize> {
    let exempt = capabilities(None).is_ok_and(|sets| sets.effective.contains(CapabilitySet::IPC_LOCK));
    getrlimit(Resource::Memlock).current.filter(|_| !exempt)?.try_into().ok()
}

/// What is left of the limit now, less a sixteenth of it for connections yet to be made.
pub(crate) fn unused_lockable_bytes() -> usize {
    let Some(limit) = lockable_bytes() else { return usize::MAX };
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let kib = |line: &str| line.strip_prefix("VmPin:")?.trim_end_matches("kB").trim().parse::<usize>().ok();
    (limit - limit / 16).saturating_sub(status.lines().find_map(kib).unwrap_or(0) << 10)
}

/// Whether the kernel is known to give a child copies of pinned pages. Before Linux 5.12 it may be the parent that moves to
/// a copy, while an adapter goes on with the old page.
pub(crate) fn keeps_pinned_pages_on_fork() -> bool {
    let system = rustix::system::uname();
    let release = system.release().to_string_lossy();
    release.split(|c: char| !c.is_ascii_digit()).map_while(|number| number.parse::<u32>().ok()).ge([5, 12])
}
