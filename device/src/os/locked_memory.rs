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
