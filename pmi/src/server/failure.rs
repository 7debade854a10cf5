//! Why a job failed: what the user reads, and the launcher's exit status.

use std::io::{self, Write};
use std::path::PathBuf;

use crate::client::exit_status;

#[derive(Debug, thiserror::Error)]
pub(super) enum Failure {
    #[error("cannot find the program {0:?}; give its path, or add its folder to PATH")]
    NoProgram(PathBuf),
    #[error("cannot run {0:?}: {1}; name an executable file")]
    NotExecutable(PathBuf, io::Error),
    #[error("cannot work in {0:?}: {1}; give -wdir a folder that exists")]
    NoFolder(PathBuf, io::Error),
    #[error("{ranks} ranks need {needed} open files, but the limit is {limit}; raise it with `ulimit -Hn`")]
    FileLimit { ranks: u32, needed: u64, limit: u64 },
    #[error("cannot start rank {0}: {1}; ask for fewer ranks, or raise the limits that `ulimit -a` shows")]
    Spawn(u32, io::Error),
    #[error("rank {rank} on {} exited with status {status}", host())]
    Exited { rank: u32, status: u8 },
    #[error("rank {rank} on {} was killed by {}", host(), signal_name(*signal))]
    Killed { rank: u32, signal: i32 },
    #[error("rank {rank} on {} aborted the job with code {code}", host())]
    Aborted { rank: u32, code: i32, message: Option<String> },
    #[error("rank {0} on {host} exited without calling MPI_Finalize", host = host())]
    Unfinalized(u32),
    #[error("rank {0} on {host} has exited, but other ranks wait for it; all must call MPI_Init", host = host())]
    Absent(u32),
    #[error("rank {0} on {host} {1}; start it with the launcher of the MPI that it uses", host = host())]
    Protocol(u32, String),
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
    /// The exit status, by the shell's conventions.
    pub(super) fn status(&self) -> u8 {
        match *self {
            Self::NoProgram(_) => 127,
            Self::NotExecutable(..) => 126,
            Self::Exited { status, .. } => status,
            Self::Aborted { code, .. } => exit_status(code),
            Self::Killed { signal, .. } | Self::Interrupted(signal) | Self::LauncherKilled(signal) => {
                128 + signal as u8
            }
            _ => 1,
        }
    }

    /// The line for standard error.
    pub(super) fn line(&self) -> String {
        match self {
            Self::Aborted { message: Some(message), .. } => format!("{}\n", message.trim_end()),
            _ => format!("rankwise: {self}\n"),
        }
    }

    /// Prints the line, if standard error still takes it, and returns the status.
    pub(super) fn report(&self) -> u8 {
        let _ = io::stderr().write_all(self.line().as_bytes());
        self.status()
    }
}

fn host() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

fn signal_name(signal: i32) -> String {
    match signal_hook::low_level::signal_name(signal) {
        Some(name) => format!("signal {signal} ({name})"),
        None => format!("signal {signal}"),
    }
}
