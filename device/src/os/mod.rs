//! What the device needs from the operating system and from the launcher.

mod abort;
mod backoff;
mod cores;
mod deadline;
mod launcher;
mod locked_memory;
mod preferred_cpu;

pub(crate) use backoff::{Backoff, CpuContention};
pub(crate) use cores::{affinity, affinity_of, publish_affinity, usable_cores};
pub(crate) use deadline::Deadline;
pub use launcher::Launcher;
pub(crate) use locked_memory::{lockable_bytes, unused_lockable_bytes};
pub(crate) use preferred_cpu::PreferredCpu;
