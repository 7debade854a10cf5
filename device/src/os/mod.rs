//! What the device needs from the operating system and from the launcher.

mod abort;
mod backoff;
mod bias;
mod cores;
mod deadline;
mod hardware;
mod installation;
mod last_call;
mod launcher;
mod local_socket;
mod locked_memory;
mod monitor;
mod port;
mod preferred_cpu;
mod spawned;
mod threads;

pub(crate) use backoff::{Backoff, CpuContention};
pub use bias::{Bias, Biased};
pub(crate) use cores::{affinity, affinity_of, publish_affinity, usable_cores};
pub(crate) use deadline::Deadline;
pub(crate) use hardware::cache_domain;
pub use hardware::{CPU_FOLDER, topology_ids};
pub(crate) use installation::rankwise_command;
pub(crate) use last_call::renew_call;
pub use last_call::{call_names, name_calls, note_call};
pub use launcher::Launcher;
pub(crate) use local_socket::{LocalSocket, SocketId, anonymous_file};
pub(crate) use locked_memory::{keeps_pinned_pages_on_fork, lockable_bytes, unused_lockable_bytes};
pub(crate) use monitor::{Monitor, StartingMonitor};
pub(crate) use port::host_id;
pub use port::{Link, MeetingPort, PortName, pause};
pub(crate) use preferred_cpu::PreferredCpu;
pub use spawned::{SpawnedJob, SpawnedProgram};
pub use threads::spawn_without_signals;
