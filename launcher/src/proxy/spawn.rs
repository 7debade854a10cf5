//! Starting the ranks' processes.

use std::fs::File;
use std::mem::ManuallyDrop;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::{env, io};

use rankwise_pmi::{LAUNCHER_NAME, LAUNCHER_VARIABLE};
use rustix::io::{Errno, dup2};
use rustix::process::{Pid, Resource, Rlimit, Signal, getrlimit, set_parent_process_death_signal, setrlimit};
use rustix::thread::{CpuSet, sched_setaffinity};

use super::MemoryPolicy;
use crate::failure::{Failure, RankOnHost};
use crate::protocol::{Invocation, Setup, malformed_message};
use crate::signal_relay;

/// Keep runtimes that do not print through C's `stdout` from holding lines back. A value of the user's own stands.
const UNBUFFERED: [(&str, &str); 2] = [("PYTHONUNBUFFERED", "1"), ("GFORTRAN_UNBUFFERED_PRECONNECTED", "y")];

/// A rank that has started, and our ends of its connections.
pub(super) struct Process {
    pub(super) pid: Pid,
    pub(super) pmi: UnixStream,
    pub(super) stdout: OwnedFd,
    pub(super) stderr: OwnedFd,
}

pub(super) struct Spawner<'a> {
    setup: &'a Setup,
    /// The name of the monitor's socket.
    monitor: String,
    /// The hardware threads of the ranks, in turn.
    processors: Vec<Vec<usize>>,
    /// The limit on open files that the user set, which ranks get back.
    file_limit: Rlimit,
    /// Reserves a low descriptor number, at which every rank finds its PMI socket.
    pmi_fd: OwnedFd,
}

impl<'a> Spawner<'a> {
    /// Makes room for the ranks' descriptors.
    pub(super) fn new(setup: &'a Setup, monitor: String) -> Result<Self, Failure> {
        let (ranks, file_limit) = (setup.ranks.len(), getrlimit(Resource::Nofile));
        let needed = 4 * ranks as u64 + 32;
        if let Some(limit) = file_limit.maximum.filter(|&limit| limit < needed) {
            return Err(Failure::FileLimit { host: setup.host.clone(), ranks, needed, limit });
        }
        setrlimit(Resource::Nofile, Rlimit { current: file_limit.maximum, ..file_limit })?;
        let allowed = setup.binding.cpus_here();
        let processors = setup.binding.cpu_sets(&allowed, ranks);
        if let Some(&missing) =
            processors.iter().take(ranks).flatten().find(|&&id| allowed.iter().all(|cpu| cpu.id != id))
        {
            return Err(Failure::NoProcessor(setup.host.clone(), missing));
        }
        setup
            .memory
            .iter()
            .try_for_each(MemoryPolicy::apply)
            .map_err(|error| Failure::MemoryPolicy(setup.host.clone(), error))?;
        Ok(Self { setup, monitor, processors, file_limit, pmi_fd: File::open("/dev/null")?.into() })
    }

    /// The hardware threads that a rank is bound to, or none if it is not bound.
    pub(super) fn processors_of(&self, local_rank: usize) -> &[usize] {
        local_rank.checked_rem(self.processors.len()).map_or(&[], |index| &self.processors[index])
    }

    /// Starts the rank that has this index among the host's.
    pub(super) fn spawn(&self, local_rank: usize) -> Result<Process, Failure> {
        let ((rank, index), host) = (self.setup.ranks[local_rank], || self.setup.host.clone());
        let program = self.setup.programs.get(index as usize).ok_or_else(malformed_message)?;
        let enter =
            |folder: &Path| folder.join(".").canonicalize().map_err(|e| Failure::NoFolder(host(), folder.into(), e));
        let folder = program.folder.as_deref().map(Path::new).map(enter).transpose()?;
        let (path, folder) = (Path::new(&program.path), folder.as_deref());
        let local = folder.unwrap_or(Path::new(".")).join(path);

        let attempt = |path| self.try_spawn(local_rank, program, path, folder);
        let is_bare = path.parent() == Some(Path::new(""));
        let spawned = match attempt(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound && is_bare && local.is_file() => attempt(&local),
            spawned => spawned,
        };
        spawned.map_err(|error| match Errno::from_io_error(&error) {
            Some(Errno::NOENT) if local.is_file() => {
                Failure::NotExecutable(host(), path.into(), io::Error::other("its interpreter does not exist"))
            }
            Some(Errno::NOENT | Errno::NOTDIR) => Failure::NoProgram(host(), path.into()),
            Some(Errno::ACCESS | Errno::NOEXEC) => Failure::NotExecutable(host(), path.into(), error),
            _ => Failure::Spawn(RankOnHost { rank, host: host() }, error),
        })
    }

    fn try_spawn(
        &self,
        local_rank: usize,
        program: &Invocation,
        path: &Path,
        folder: Option<&Path>,
    ) -> io::Result<Process> {
        let (setup, (rank, _)) = (self.setup, self.setup.ranks[local_rank]);
        let ((pmi, their_pmi), (stdout, their_stdout), (stderr, their_stderr)) =
            (UnixStream::pair()?, io::pipe()?, io::pipe()?);
        let numbers = [
            ("PMI_RANK", rank as usize),
            ("PMI_SIZE", setup.size as usize),
            ("MPI_LOCALRANKID", local_rank),
            ("MPI_LOCALNRANKS", setup.ranks.len()),
        ];
        let mut command = Command::new(path);
        command.envs(UNBUFFERED.into_iter().filter(|(name, _)| env::var_os(name).is_none()));
        let is_wanted = |name| program.forwarded.as_ref().is_none_or(|names| names.contains(name));
        command.args(&program.arguments).envs(setup.environment.iter().filter(|(name, _)| is_wanted(name)).cloned());
        if let Some(folder) = folder {
            command.current_dir(folder).env("PWD", folder);
        }
        command
            .envs(program.environment.iter().cloned())
            .envs(numbers.map(|(name, number)| (name, number.to_string())))
            .env("PMI_FD", self.pmi_fd.as_raw_fd().to_string())
            .env(rankwise_pmi::monitor::SOCKET_VARIABLE, &self.monitor)
            .env(LAUNCHER_VARIABLE, LAUNCHER_NAME)
            .env_remove("PMI_PORT")
            .stdin(if rank == 0 { Stdio::inherit() } else { Stdio::null() })
            .stdout(their_stdout)
            .stderr(their_stderr);

        let mask = Some(self.processors_of(local_rank)).filter(|cpus| !cpus.is_empty()).map(mask_of);
        let (pmi_fd, file_limit) = (self.pmi_fd.as_raw_fd(), self.file_limit);
        let prepare = move || {
            set_parent_process_death_signal(Some(Signal::KILL))?;
            // SAFETY: the descriptor is open, as the forked child inherited it from the `Spawner`, which never runs its
            // destructor there. `ManuallyDrop` keeps it open for the program.
            let mut pmi_fd = ManuallyDrop::new(unsafe { OwnedFd::from_raw_fd(pmi_fd) });
            dup2(&their_pmi, &mut pmi_fd)?;
            setrlimit(Resource::Nofile, file_limit)?;
            signal_relay::unblock_signals();
            mask.map_or(Ok(()), |mask| Ok(sched_setaffinity(None, &mask)?))
        };
        // SAFETY: `prepare` makes only system calls, and neither allocates nor locks.
        let child = unsafe { command.pre_exec(prepare) }.spawn()?;
        Ok(Process { pid: Pid::from_child(&child), pmi, stdout: stdout.into(), stderr: stderr.into() })
    }
}

fn mask_of(cpus: &[usize]) -> CpuSet {
    let mut mask = CpuSet::new();
    cpus.iter().for_each(|&cpu| mask.set(cpu));
    mask
}
