//! What the device needs from the operating system and from the launcher.

mod abort;
mod backoff;
mod cores;
mod deadline;
mod launcher;
mod local_socket;
mod locked_memory;
mod preferred_cpu;

pub(crate) use backoff::{Backoff, CpuContention};
pub(crate) use cores::{affinity, affinity_of, publish_affinity, usable_cores};
pub(crate) use deadline::Deadline;
pub use launcher::Launcher;
pub(crate) use local_socket::{LocalSocket, SocketId, anonymous_file};
pub(crate) use locked_memory::{keeps_pinned_pages_on_fork, lockable_bytes, unused_lockable_bytes};
pub(crate) use preferred_cpu::PreferredCpu;
