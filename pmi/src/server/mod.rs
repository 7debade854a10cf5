//! Starting a job on one host or several, and serving PMI-1 to it.
//!
//! ```text
//! front              the process that the user started: passes signals down and the status up
//! └─ keeper          runs the job: barriers, output, and when and how it ends
//!    ├─ proxy        starts this host's ranks, serves PMI to them, and adopts their orphans
//!    │  └─ ranks     in the front's process group, so that the terminal treats them as the user's job
//!    └─ ssh ┄ front  on each other host; inside a Slurm job, srun ┄ front on each of its nodes
//!             └─ proxy, which connects back to the keeper
//!                └─ ranks
//! ```
//!
//! Each process cleans up when the one above or below it is killed.

mod allocation;
#[cfg(any(test, feature = "fuzzing"))]
pub mod checks;
mod deadline;
mod descendants;
mod failure;
mod front;
mod handshake;
mod hosts;
mod keeper;
mod link;
mod placement;
mod protocol;
mod proxy;
mod slurm;
mod status;

use std::ffi::OsString;
use std::io;
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

pub use allocation::Allocation;
pub use hosts::{BadHosts, Hosts};
pub use keeper::launch;
pub use proxy::{Binding, serve_host};
pub use slurm::Srun;
pub use status::{LiveJob, live_jobs};

/// What to run, and how.
#[derive(Clone, Debug)]
pub struct Job {
    /// The programs, whose ranks are numbered in this order.
    pub programs: Vec<Program>,
    /// How many ranks to deal to each host at a time, whatever its slots.
    pub per_host: Option<NonZeroU32>,
    /// Where on their hosts the ranks may run.
    pub binding: Binding,
    /// Whether each line of output begins with its rank.
    pub label: bool,
    /// Whether the loss of a rank ends the job. If not, the others get a [`Notice`](crate::Notice).
    pub auto_cleanup: bool,
    /// The command that runs a command on another host, given the host and the command's words. With none, every host
    /// is played by this one.
    pub remote_shell: Option<Vec<OsString>>,
    /// What starts the proxies on the nodes of a Slurm job, this host included, in place of the remote shell.
    pub srun: Option<Srun>,
    /// The network interface on which to wait for other hosts, if not all.
    pub interface: Option<String>,
    /// The time within which a host that is cut off, or never joins, is reported.
    pub host_timeout: Duration,
}

impl Job {
    /// A job with the default options.
    pub fn new(programs: Vec<Program>) -> Self {
        Self {
            programs,
            per_host: None,
            binding: Binding::Auto,
            label: false,
            auto_cleanup: true,
            remote_shell: Some(vec!["ssh".into(), "-x".into()]),
            srun: None,
            interface: None,
            host_timeout: Duration::from_secs(60),
        }
    }
}

/// One of a job's programs.
#[derive(Clone, Debug, Default)]
pub struct Program {
    /// A path, or a name to look for in `PATH` and then in the working folder.
    pub path: OsString,
    /// The program's arguments.
    pub arguments: Vec<OsString>,
    /// How many copies to start. The default is one for each slot if this is the only program, and otherwise one.
    pub ranks: Option<NonZeroU32>,
    /// Variables to set on top of the launcher's own.
    pub environment: Vec<(OsString, OsString)>,
    /// The ranks' working folder, if not the launcher's.
    pub folder: Option<PathBuf>,
    /// Where to start them. The default is to go on through the previous program's hosts, or else this host.
    pub hosts: Option<Hosts>,
}

fn event_loop() -> io::Result<tokio::runtime::Runtime> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()
}

/// Hands a socket to the event loop.
fn register(socket: std::os::unix::net::UnixStream) -> io::Result<tokio::net::UnixStream> {
    socket.set_nonblocking(true)?;
    tokio::net::UnixStream::from_std(socket)
}
