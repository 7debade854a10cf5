//! The launcher behind `rankwise run`: it starts a job's ranks on one host or several, and watches them until they end.
//!
//! ```text
//! signal relay              the process that the user started: passes signals down and the exit status up
//! └─ server                 runs the job: barriers, output, and when and how it ends
//!    ├─ proxy               starts this host's ranks, serves PMI to them, and adopts their orphans
//!    │  └─ ranks            in the relay's process group, so that the terminal treats them as the user's job
//!    └─ ssh ┄ signal relay  on each other host; inside a Slurm job, srun starts one on each of its nodes
//!             └─ proxy      connects back to the server over TCP
//!                └─ ranks
//! ```
//!
//! Each process cleans up when the one above or below it is killed. The PMI protocol itself is in
//! [`rankwise_pmi::server`], of which each proxy runs one.

mod allocation;
mod deadline;
mod failure;
#[cfg(any(test, feature = "fuzzing"))]
pub mod fuzz;
mod handshake;
mod hosts;
mod link;
mod monitor;
mod output_format;
mod placement;
mod protocol;
mod proxy;
mod server;
mod signal_relay;
mod slurm;
mod spawned;
mod status;
mod subreaper;

use std::ffi::OsString;
use std::io;
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

pub use allocation::{Allocation, Scheduler};
pub use hosts::{BadHosts, Hosts};
pub use monitor::run_monitor;
pub use output_format::{OutputFormat, Pattern};
pub use proxy::{Binding, MemoryPolicy, Unit, Units, run_proxy};
pub use server::launch;
pub use slurm::Srun;
pub use spawned::run_spawned;
pub use status::{LiveJob, live_jobs};

/// What to run, and how.
#[derive(Clone, Debug)]
pub struct Job {
    /// The programs, whose ranks are numbered in this order.
    pub programs: Vec<Program>,
    /// How many ranks to assign to each host at a time, whatever its slots.
    pub per_host: Option<NonZeroU32>,
    /// Whether each next rank goes to the next host that has a slot left, where it would fill one host first.
    pub alternates_hosts: bool,
    /// Where on their hosts the ranks may run.
    pub binding: Binding,
    /// Where their memory comes from, if not where the launcher's does.
    pub memory: Option<MemoryPolicy>,
    /// What becomes of their output, and what the launcher adds to it.
    pub output: OutputFormat,
    /// Whether the loss of a rank ends the job. If not, the others get a [`Notice`](rankwise_pmi::Notice).
    pub auto_cleanup: bool,
    /// The remote shell and its options, to which a host and a command are appended. With none, the ranks of every host
    /// are started on this one.
    pub remote_shell: Option<Vec<OsString>>,
    /// What starts the proxies on the nodes of a Slurm job, this host included, in place of the remote shell.
    pub srun: Option<Srun>,
    /// The network interface on which to wait for other hosts, if not all.
    pub interface: Option<String>,
    /// The time within which a host that is cut off, or never joins, is reported.
    pub host_timeout: Duration,
    /// The time after which the job is ended.
    pub time_limit: Option<Duration>,
    /// `MPI_UNIVERSE_SIZE`, if not the slots of the hosts.
    pub universe_size: Option<NonZeroU32>,
    /// How many slots of the first program's hosts to pass over, since other jobs have them.
    pub used_slots: u32,
    /// Pairs that the ranks find in the key-value space from the start.
    pub values: Vec<(String, String)>,
}

impl Job {
    /// A job with the default options.
    pub fn new(programs: Vec<Program>) -> Self {
        Self {
            programs,
            per_host: None,
            alternates_hosts: false,
            binding: Binding::Auto,
            memory: None,
            output: OutputFormat::default(),
            auto_cleanup: true,
            remote_shell: Some(vec!["ssh".into(), "-x".into()]),
            srun: None,
            interface: None,
            host_timeout: Duration::from_secs(60),
            time_limit: None,
            universe_size: None,
            used_slots: 0,
            values: Vec::new(),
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
    /// The launcher's variables that go through a remote shell, if not all.
    pub forwarded: Option<Vec<OsString>>,
    /// The ranks' working folder, if not the launcher's.
    pub folder: Option<PathBuf>,
    /// Where to start them. The default is to go on through the previous program's hosts, or else this host.
    pub hosts: Option<Hosts>,
}

/// Runs `main` and the tasks that it spawns, on this thread.
fn run_event_loop<T>(main: impl Future<Output = T>) -> io::Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    Ok(tokio::task::LocalSet::new().block_on(&runtime, main))
}

/// Hands a socket to the event loop.
fn into_async(socket: std::os::unix::net::UnixStream) -> io::Result<tokio::net::UnixStream> {
    socket.set_nonblocking(true)?;
    tokio::net::UnixStream::from_std(socket)
}
