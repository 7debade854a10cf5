//! Why a job failed: what the user reads, and the launcher's exit status.

use std::ffi::OsString;
use std::fmt;
use std::io::{self, Write};
use std::path::PathBuf;

use rankwise_pmi::abort_exit_status;
use rustix::process::WaitStatus;
use serde::{Deserialize, Serialize};

use super::placement::MAX_RANKS;

/// A rank and its host.
#[derive(Debug)]
pub(crate) struct RankOnHost {
    pub(crate) rank: u32,
    pub(crate) host: String,
}

impl fmt::Display for RankOnHost {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "rank {} on {}", self.rank, self.host)
    }
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum Failure {
    #[error("a job can have {MAX_RANKS} ranks at most; ask for fewer")]
    TooManyRanks,
    #[error("{0} would get more ranks than its max_slots={1}; ask for fewer, or add hosts")]
    HostFull(String, u32),
    #[error("no network interface called {0:?} has an address; give -iface one that `ip address` shows")]
    NoInterface(String),
    #[error("cannot run {0:?} to start ranks on other hosts: {1}; install it, or name another with -launcher-exec")]
    NoShell(OsString, io::Error),
    #[error(
        "cannot start ranks on {0}: the remote shell {1}; it must log in there, and find rankwise at the same path"
    )]
    ShellExited(String, String),
    #[error(
        "cannot start ranks on {0}: srun {1}; the Slurm job must be running, and its nodes must have rankwise at the same \
         path; `-launcher ssh` does without srun"
    )]
    SrunExited(String, String),
    #[error("{0} has not joined the job in {1} s; check that it can connect to this host, or raise -host-timeout")]
    NeverJoined(String, u64),
    #[error("{0} cannot join its job: {1}")]
    CannotJoin(String, io::Error),
    #[error("lost the host {host}, and with it {what}: {why}")]
    HostLost { host: String, what: String, why: String },
    #[error("cannot find the program {1:?} on {0}; give its path, or add its folder to PATH")]
    NoProgram(String, PathBuf),
    #[error("cannot run {1:?} on {0}: {2}; name an executable file")]
    NotExecutable(String, PathBuf, io::Error),
    #[error("cannot work in {1:?} on {0}: {2}; give -wdir a folder that exists")]
    NoFolder(String, PathBuf, io::Error),
    #[error("{ranks} ranks on {host} need {needed} open files, but the limit is {limit}; raise it with `ulimit -Hn`")]
    FileLimit { host: String, ranks: usize, needed: u64, limit: u64 },
    #[error("cannot start {0}: {1}; ask for fewer ranks, or raise the limits that `ulimit -a` shows")]
    Spawn(RankOnHost, io::Error),
    #[error("the job may not use a processor {1} on {0}; give -bind-to the numbers that `taskset -cp $$` shows there")]
    NoProcessor(String, usize),
    #[error("cannot set the memory policy on {0}: {1}; give -membind the NUMA nodes that `numactl -H` shows there")]
    MemoryPolicy(String, io::Error),
    #[error("{0} exited with status {1}")]
    Exited(RankOnHost, u8),
    #[error("{0} was killed by {name}", name = signal_name(*.1))]
    Killed(RankOnHost, i32),
    #[error("{who} aborted the job with code {code}")]
    Aborted { who: RankOnHost, code: i32, message: Option<String> },
    #[error("{0} exited without calling MPI_Finalize")]
    Unfinalized(RankOnHost),
    #[error("{0} has exited, but other ranks wait for it; all must call MPI_Init")]
    NeverInitialized(RankOnHost),
    #[error("{0} {1}; start it with the launcher of the MPI that it uses")]
    Protocol(RankOnHost, String),
    #[error("the job has run for its time limit of {0} s; raise MPIEXEC_TIMEOUT or -timeout")]
    TimeLimit(u64),
    #[error("killed the ranks that were still running after {}", signal_name(*.0))]
    Interrupted(i32),
    #[error("the launcher was killed by {}", signal_name(*.0))]
    LauncherKilled(i32),
    #[error("cannot write the job's output: {0}")]
    Output(io::Error),
    #[error("cannot run the job: {0}")]
    System(#[from] io::Error),
}

impl From<rustix::io::Errno> for Failure {
    fn from(errno: rustix::io::Errno) -> Self {
        Self::System(errno.into())
    }
}

impl Failure {
    /// Prints its line, if standard error still takes it, and returns the status.
    pub(crate) fn report(self) -> u8 {
        let report = FailureReport::from(self);
        let _ = io::stderr().write_all(report.line().as_bytes());
        report.status
    }
}

/// A [`Failure`] reduced to what is sent between hosts: its exit status and its message.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct FailureReport {
    /// The exit status, by the shell's conventions.
    pub(crate) status: u8,
    pub(crate) text: String,
    /// Whether the text is a rank's own, to be shown as it is.
    is_verbatim: bool,
}

impl From<Failure> for FailureReport {
    fn from(failure: Failure) -> Self {
        let status = match failure {
            Failure::TooManyRanks | Failure::HostFull(..) | Failure::NoInterface(_) => 2,
            Failure::NoProgram(..) => 127,
            Failure::NotExecutable(..) => 126,
            Failure::Exited(_, status) => status,
            Failure::Aborted { code, .. } => abort_exit_status(code),
            Failure::Killed(_, signal) | Failure::Interrupted(signal) | Failure::LauncherKilled(signal) => {
                128 + signal as u8
            }
            _ => 1,
        };
        match failure {
            Failure::Aborted { message: Some(text), .. } => Self { status, text, is_verbatim: true },
            _ => Self { status, text: failure.to_string(), is_verbatim: false },
        }
    }
}

impl FailureReport {
    /// The line for standard error.
    pub(crate) fn line(&self) -> String {
        format!("{}{}\n", if self.is_verbatim { "" } else { "rankwise: " }, self.text.trim_end())
    }
}

/// How a process has ended, worded to follow its name: "exited with status 1".
pub(crate) fn describe_exit(end: WaitStatus) -> String {
    match end.terminating_signal() {
        Some(signal) => format!("was killed by {}", signal_name(signal)),
        None => format!("exited with status {}", end.exit_status().unwrap_or(1)),
    }
}

pub(crate) fn this_host() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

fn signal_name(signal: i32) -> String {
    match signal_hook::low_level::signal_name(signal) {
        Some(name) => format!("signal {signal} ({name})"),
        None => format!("signal {signal}"),
    }
}
