//! The warning for a buffer that cannot be registered.

use std::sync::Once;

use crate::os::lockable_bytes;

fn format_size(bytes: u64) -> String {
    if bytes.is_multiple_of(1 << 20) { format!("{} MiB", bytes >> 20) } else { format!("{} KiB", bytes.div_ceil(1024)) }
}

/// Says, once in a process, that a buffer could not be registered.
#[cold]
pub(super) fn warn_once(rank: u32, bytes: usize, cause: &str) {
    static WARNED: Once = Once::new();
    tracing::debug!(bytes, cause, "cannot register");
    WARNED.call_once(|| {
        let system = rustix::system::uname();
        let (host, size) = (system.nodename().to_string_lossy(), format_size(bytes as u64));
        let advice = match lockable_bytes() {
            Some(limit) => format!("the locked-memory limit is {}; raise it with `ulimit -l`", format_size(limit as u64)),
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
