//! The jobs that this process has spawned, each through a launcher of its own.
//!
//! That works alike under every launcher and under none. The new launcher is no child of this process, so the program's own
//! `wait` never sees it. It inherits standard output and error, and kills its job if this process dies.

use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard, PoisonError};

pub use rankwise_pmi::spawn::Program as SpawnedProgram;
use rankwise_pmi::spawn::{Outcome, Request};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use super::{Launcher, rankwise_command};
use crate::peer::PeerId;

/// The jobs that have connected and not ended, each with its processes.
static RUNNING: Mutex<Vec<(SpawnedJob, Vec<PeerId>)>> = Mutex::new(Vec::new());
/// The exit status of the first that has failed.
static FAILURE: AtomicU8 = AtomicU8::new(0);

fn running() -> MutexGuard<'static, Vec<(SpawnedJob, Vec<PeerId>)>> {
    RUNNING.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Dropping it kills the job.
pub struct SpawnedJob {
    socket: UnixStream,
    received: Vec<u8>,
    ranks: u32,
}

/// A rank may be bound to one core, and its children must not all be.
fn unbound_cpus(launcher: &Launcher) -> Option<CpuSet> {
    match launcher.lock().launcher_pid() {
        Some(process) => sched_getaffinity(Some(process)).ok(),
        None if rankwise_pmi::detect() == rankwise_pmi::Launch::Alone => None,
        // The kernel leaves out what the cpuset forbids.
        None => {
            let mut all = CpuSet::new();
            (0..CpuSet::MAX_CPU).for_each(|cpu| all.set(cpu));
            Some(all)
        }
    }
}

impl SpawnedJob {
    /// Starts a launcher for `programs`, whose ranks get `parent` from [`Launcher::parent`].
    pub fn start(launcher: &Launcher, programs: Vec<SpawnedProgram>, parent: Vec<u8>) -> io::Result<Self> {
        let missing = || io::Error::other("the `rankwise` command is not beside the library; put it on PATH");
        let ((socket, theirs), cpus) = (UnixStream::pair()?, unbound_cpus(launcher));
        let mut command = Command::new(rankwise_command().ok_or_else(missing)?);
        command.arg("spawn").stdin(OwnedFd::from(theirs));
        // A closure before `exec` would take a whole fork, which is slow and unsafe with registered memory. The new process
        // inherits this thread's mask instead.
        let own = cpus.and_then(|cpus| sched_getaffinity(None).ok().filter(|_| sched_setaffinity(None, &cpus).is_ok()));
        let child = command.spawn();
        own.map(|own| sched_setaffinity(None, &own)).transpose()?;
        drop(command);
        // It forks and exits at once. The wait fails if the program has reaped it, or ignores SIGCHLD.
        let _ = child?.wait();

        let ranks = programs.iter().fold(0u32, |sum, program| sum.saturating_add(program.ranks));
        let used_slots = running().iter().fold(launcher.size, |sum, (job, _)| sum.saturating_add(job.ranks));
        Request { programs, parent, used_slots }.write(&socket)?;
        socket.set_nonblocking(true)?;
        Ok(Self { socket, received: Vec::new(), ranks })
    }

    fn outcome(&mut self) -> Option<Outcome> {
        let is_pending =
            self.socket.read_to_end(&mut self.received).is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock);
        (!is_pending).then(|| Outcome::from_bytes(&self.received))
    }

    /// Why the job has ended, if it has, for a caller that waits for it to connect.
    pub fn early_end(&mut self) -> Option<String> {
        let no_mpi = "its processes have ended without calling MPI_Init; spawn an MPI program that uses this library";
        Some(self.outcome()?.failure.unwrap_or_else(|| no_mpi.to_owned()))
    }

    /// Leaves the job to run. `members` are its processes.
    pub fn keep(self, members: &[PeerId]) {
        running().push((self, members.to_vec()));
    }

    /// Lets go of the jobs that have ended. Returns the status, the message and the members of each that has failed.
    pub(crate) fn take_failures() -> Vec<(u8, String, Vec<PeerId>)> {
        let mut failures = Vec::new();
        running().retain_mut(|(job, members)| {
            let Some(Outcome { status, failure }) = job.outcome() else { return true };
            let _ = FAILURE.compare_exchange(0, status, Relaxed, Relaxed);
            failures.extend(failure.map(|text| (status, format!("a spawned job has failed: {text}"), members.clone())));
            false
        });
        failures
    }

    /// Waits for all the jobs to end, since the launcher of this process may kill what outlasts it. Returns the exit status of
    /// the first that has failed, or else 0.
    pub fn wait_for_all() -> u8 {
        // If this fails, the job is not waited for.
        running().iter().for_each(|(job, _)| _ = job.socket.set_nonblocking(false));
        Self::take_failures().into_iter().for_each(|(_, failure, _)| eprintln!("rankwise: {failure}"));
        FAILURE.load(Relaxed)
    }
}

impl AsFd for SpawnedJob {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
