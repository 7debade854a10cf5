//! What can go wrong between a rank and its launcher.

use std::io;

/// The result of talking to the launcher.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure to join the job or to talk to its launcher.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The process is one of several tasks, but their launcher offers no protocol that we speak.
    #[error("cannot join a job started by {launcher}; {remedy}")]
    Unsupported {
        /// Who started the process.
        launcher: &'static str,
        /// What to do instead.
        remedy: &'static str,
    },
    /// The launcher speaks PMIx, but the library that does cannot be loaded, or cannot reach it.
    #[error(
        "cannot join a job started by {launcher}: {problem}; install PMIx (on Debian, libpmix2), put the launcher's own \
         libpmix.so.2 on LD_LIBRARY_PATH or name it in RANKWISE_PMIX_LIBRARY, or use `rankwise run` or `srun --mpi=pmi2`"
    )]
    NoPmix {
        /// Who started the process.
        launcher: &'static str,
        /// What went wrong.
        problem: String,
    },
    /// One of the launcher's variables is missing or makes no sense.
    #[error("{name} {problem}; start the program with `rankwise run`, or unset PMI_FD and PMI_SIZE to run it alone")]
    Environment {
        /// The variable.
        name: &'static str,
        /// What is wrong with it.
        problem: String,
    },
    /// The launcher's connection can be adopted once only.
    #[error("this process has already joined its job; a process can initialise MPI only once")]
    AlreadyConnected,
    /// The launcher takes no rank back that has finalized.
    #[error(
        "this launcher ends a rank's connection at MPI_Finalize; open the session before that, or use `rankwise run`"
    )]
    HasLeft,
    /// The launcher has gone, so the job is over.
    #[error("the launcher closed its connection: it has ended the job, or was killed")]
    Closed,
    /// The connection failed.
    #[error("cannot talk to the launcher: {0}")]
    Io(#[from] io::Error),
    /// The launcher refused a request or sent a malformed reply.
    #[error("unexpected answer from the launcher: {0}")]
    Protocol(String),
    /// The key breaks the rules in [`Client::put`](crate::Client::put).
    #[error("{0:?} is not a valid key: use 1 to 32 ASCII letters, digits, `-`, `_` and `.`")]
    BadKey(String),
    /// The rank did not publish the key before the last barrier.
    #[error("rank {rank} has not published {key:?}")]
    Missing {
        /// Whose key was asked for.
        rank: u32,
        /// The key.
        key: String,
    },
}

impl From<rustix::io::Errno> for Error {
    fn from(errno: rustix::io::Errno) -> Self {
        use rustix::io::Errno;
        if matches!(errno, Errno::PIPE | Errno::CONNRESET) { Self::Closed } else { Self::Io(errno.into()) }
    }
}
