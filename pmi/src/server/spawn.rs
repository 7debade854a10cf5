//! Starting the ranks' processes.

use std::fs::File;
use std::io;
use std::mem::ManuallyDrop;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use rustix::io::{Errno, dup2};
use rustix::process::{Pid, Resource, Rlimit, Signal, getrlimit, set_parent_process_death_signal, setrlimit};
use rustix::thread::{CpuSet, sched_setaffinity};

use super::failure::Failure;
use super::{Job, front};
use crate::detect::{LAUNCHER_VARIABLE, OUR_LAUNCHER};

/// A rank that has started, and our ends of its connections.
pub(super) struct Process {
    pub(super) pid: Pid,
    pub(super) pmi: UnixStream,
    pub(super) stdout: OwnedFd,
    pub(super) stderr: OwnedFd,
}

pub(super) struct Spawner<'a> {
    job: &'a Job,
    program: PathBuf,
    masks: Vec<CpuSet>,
    /// The limit on open files that the user set, which ranks get back.
    file_limit: Rlimit,
    /// Reserves a low descriptor number, at which every rank finds its PMI socket.
    slot: OwnedFd,
}

impl<'a> Spawner<'a> {
    /// Moves this process to the job's folder, and makes room for the job's descriptors.
    pub(super) fn new(job: &'a Job) -> Result<Self, Failure> {
        if let Some(folder) = &job.folder {
            std::env::set_current_dir(folder).map_err(|error| Failure::NoFolder(folder.clone(), error))?;
        }
        let (ranks, file_limit) = (job.ranks.get(), getrlimit(Resource::Nofile));
        let needed = 3 * u64::from(ranks) + 32;
        if let Some(limit) = file_limit.maximum.filter(|&limit| limit < needed) {
            return Err(Failure::FileLimit { ranks, needed, limit });
        }
        setrlimit(Resource::Nofile, Rlimit { current: file_limit.maximum, ..file_limit })?;
        let (masks, slot) = (job.binding.masks(ranks as usize), File::open("/dev/null")?.into());
        Ok(Self { job, program: job.program.clone().into(), masks, file_limit, slot })
    }

    pub(super) fn spawn(&mut self, rank: u32) -> Result<Process, Failure> {
        let error = match self.try_spawn(rank) {
            Ok(process) => return Ok(process),
            Err(error) => error,
        };
        let local = Path::new(".").join(&self.program);
        match Errno::from_io_error(&error) {
            Some(Errno::NOENT) if self.program.parent() == Some(Path::new("")) && local.is_file() => {
                self.program = local;
                self.spawn(rank)
            }
            Some(Errno::NOENT) if local.is_file() => {
                Err(Failure::NotExecutable(self.program.clone(), io::Error::other("its interpreter does not exist")))
            }
            Some(Errno::NOENT | Errno::NOTDIR) => Err(Failure::NoProgram(self.program.clone())),
            Some(Errno::ACCESS | Errno::NOEXEC) => Err(Failure::NotExecutable(self.program.clone(), error)),
            _ => Err(Failure::Spawn(rank, error)),
        }
    }

    fn try_spawn(&self, rank: u32) -> io::Result<Process> {
        let (job, size) = (self.job, self.job.ranks.get());
        let ((pmi, their_pmi), (stdout, their_stdout), (stderr, their_stderr)) =
            (UnixStream::pair()?, io::pipe()?, io::pipe()?);
        let numbers = [("PMI_RANK", rank), ("PMI_SIZE", size), ("MPI_LOCALRANKID", rank), ("MPI_LOCALNRANKS", size)];
        let mut command = Command::new(&self.program);
        command
            .args(&job.arguments)
            .envs(job.folder.as_ref().and_then(|_| Some(("PWD", std::env::current_dir().ok()?))))
            .envs(job.environment.iter().cloned())
            .envs(numbers.map(|(name, number)| (name, number.to_string())))
            .env("PMI_FD", self.slot.as_raw_fd().to_string())
            .env(LAUNCHER_VARIABLE, OUR_LAUNCHER)
            .env_remove("PMI_PORT")
            .stdin(if rank == 0 { Stdio::inherit() } else { Stdio::null() })
            .stdout(their_stdout)
            .stderr(their_stderr);

        let mask = (rank as usize).checked_rem(self.masks.len()).map(|index| self.masks[index]);
        let (slot, file_limit) = (self.slot.as_raw_fd(), self.file_limit);
        let prepare = move || {
            set_parent_process_death_signal(Some(Signal::KILL))?;
            // SAFETY: in the child nothing else uses the slot, and it stays open for the program.
            let mut slot = ManuallyDrop::new(unsafe { OwnedFd::from_raw_fd(slot) });
            dup2(&their_pmi, &mut slot)?;
            setrlimit(Resource::Nofile, file_limit)?;
            front::unblock_signals();
            mask.map_or(Ok(()), |mask| Ok(sched_setaffinity(None, &mask)?))
        };
        // SAFETY: `prepare` makes only system calls, and neither allocates nor locks.
        let child = unsafe { command.pre_exec(prepare) }.spawn()?;
        Ok(Process { pid: Pid::from_child(&child), pmi, stdout: stdout.into(), stderr: stderr.into() })
    }
}
