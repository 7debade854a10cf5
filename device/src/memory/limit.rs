//! The limit on locked memory, against which registrations count.

use std::fs;
use std::sync::Once;

use rustix::process::{Resource, getrlimit};
use rustix::thread::{CapabilitySet, capabilities};

/// The most that this process may register, if anything limits it.
pub(crate) fn lockable_bytes() -> Option<usize> {
    let exempt = capabilities(None).is_ok_and(|sets| sets.effective.contains(CapabilitySet::IPC_LOCK));
    getrlimit(Resource::Memlock).current.filter(|_| !exempt)?.try_into().ok()
}

/// What is left of the limit now, less a sixteenth of it for connections yet to be made.
pub(super) fn spare_bytes() -> usize {
    let Some(limit) = lockable_bytes() else { return usize::MAX };
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let kib = |line: &str| line.strip_prefix("VmPin:")?.trim_end_matches("kB").trim().parse::<usize>().ok();
    (limit - limit / 16).saturating_sub(status.lines().find_map(kib).unwrap_or(0) << 10)
}

fn spell(bytes: u64) -> String {
    if bytes.is_multiple_of(1 << 20) { format!("{} MiB", bytes >> 20) } else { format!("{} KiB", bytes.div_ceil(1024)) }
}

/// Says, once in a process, that a buffer could not be registered.
#[cold]
pub(super) fn warn(rank: u32, bytes: usize, cause: &str) {
    static WARNED: Once = Once::new();
    tracing::debug!(bytes, cause, "cannot register");
    WARNED.call_once(|| {
        let system = rustix::system::uname();
        let (host, size) = (system.nodename().to_string_lossy(), spell(bytes as u64));
        let advice = match lockable_bytes() {
            Some(limit) => format!("the locked-memory limit is {}; raise it with `ulimit -l`", spell(limit as u64)),
            None => "though `ulimit -l` sets this process no limit".to_owned(),
        };
        let line = format!(
            "rankwise: rank {rank} on {host}: cannot register {size}, {advice}. Such messages are copied instead, which is \
             slower ({cause})\n"
        );
        // One write, so that the lines of several ranks stay whole.
        eprint!("{line}");
    });
}
