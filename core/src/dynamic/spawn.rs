//! Spawning. The root starts a job with a port's name, and the new job's rank 0 connects to that port in `MPI_Init`.

use std::ffi::{OsStr, OsString};
use std::os::fd::AsFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};
use std::{env, path};

use rankwise_device::{PortName, SpawnedJob, SpawnedProgram, pause};

use super::{SocketBridge, names, port};
use crate::comm::Comm;
use crate::error::{Class, Error, Result};
use crate::info::Info;
use crate::{ensure, job};

/// How long a spawned job tries to reach its parents, however short the setting for `MPI_Comm_connect` is.
const LEAST_TIMEOUT: Duration = Duration::from_secs(60);

/// One program to spawn.
pub struct Program<'a> {
    /// Its path, or a name to look for.
    pub command: &'a [u8],
    /// Its arguments.
    pub arguments: Vec<&'a [u8]>,
    /// How many copies to start.
    pub ranks: u32,
    /// Where and how to start them.
    pub hints: Option<&'a Info>,
}

impl Program<'_> {
    fn hint(&self, key: &str) -> Option<OsString> {
        self.hints?.get(key).filter(|value| !value.is_empty()).map(OsString::from_vec)
    }

    /// The hint `path` goes first. A program that is only in the caller's folder is found from any other working folder too.
    fn path(&self) -> PathBuf {
        let (command, folder) = (Path::new(OsStr::from_bytes(self.command)), self.hint("wdir"));
        let listed = Vec::from_iter(env::split_paths(&self.hint("path").unwrap_or_default()));
        let listed = listed.iter().filter(|folder| !folder.as_os_str().is_empty()).map(|folder| folder.join(command));
        let is_only_here =
            folder.is_some_and(|folder| self.command.contains(&b'/') && !Path::new(&folder).join(command).exists());
        let found = listed.chain(is_only_here.then(|| command.to_owned())).find(|path| path.is_file());
        found.and_then(|path| path::absolute(path).ok()).unwrap_or_else(|| command.to_owned())
    }

    fn to_request(&self) -> SpawnedProgram {
        let text = |bytes: &[u8]| OsStr::from_bytes(bytes).to_owned();
        let pair = |line: &[u8]| {
            line.iter().position(|&byte| byte == b'=').map(|at| (text(&line[..at]), text(&line[at + 1..])))
        };
        SpawnedProgram {
            path: self.path().into(),
            arguments: self.arguments.iter().copied().map(text).collect(),
            ranks: self.ranks,
            environment: self
                .hint("env")
                .unwrap_or_default()
                .as_bytes()
                .split(|&byte| byte == b'\n')
                .filter_map(pair)
                .collect(),
            folder: self.hint("wdir"),
            hosts: self.hint("host").or_else(|| self.hint("hosts")).map(|hosts| hosts.to_string_lossy().into_owned()),
            host_file: self.hint("hostfile").or_else(|| self.hint("machinefile")),
        }
    }
}

fn failure(cause: impl std::fmt::Display) -> Error {
    Error::new(Class::Spawn, format_args!("cannot spawn the processes: {cause}"))
}

impl Comm {
    /// `MPI_Comm_spawn_multiple`. Only `root` calls `programs`.
    pub fn spawn<'a>(&self, root: u32, programs: impl FnOnce() -> Result<Vec<Program<'a>>>) -> Result<Self> {
        let (instance, mut started) = (self.instance(), None);
        let children = self.join_remote_group(root, || {
            let programs = programs()?;
            ensure!(programs.iter().any(|program| program.ranks > 0), Arg, "maxprocs is 0; spawn one process at least");
            let (mut port, since) = (port::open(Class::Spawn)?, Instant::now());
            let parent = format!("{:x} {}", names::family(instance), port.name());
            let programs = programs.iter().map(Program::to_request).collect();
            let job =
                started.insert(SpawnedJob::start(self.device().launcher(), programs, parent.into()).map_err(failure)?);
            loop {
                if let Some(link) = port.try_accept() {
                    return Ok(SocketBridge { instance, link, class: Class::Spawn });
                }
                job.early_end().map(failure).map_or(Ok(()), Err)?;
                instance.advance();
                pause(since, port.sockets().chain([job.as_fd()]).map(|socket| (socket, false)));
            }
        })?;
        if let Some(job) = started {
            job.keep(children.peers());
            job::handle_exit();
        }
        Ok(children)
    }

    /// On `MPI_COMM_WORLD`, the other side of a [`spawn`](Self::spawn), if one has started this job.
    pub(crate) fn connect_to_parents(&self) -> Result<Option<Self>> {
        // The parents wait for the first instance only.
        static HAS_CONNECTED: AtomicBool = AtomicBool::new(false);
        let Some(parent) = self.device().launcher().parent().filter(|_| !HAS_CONNECTED.swap(true, Relaxed)) else {
            return Ok(None);
        };
        let read = |text: &str| {
            let (family, port) = text.split_once(' ')?;
            u64::from_str_radix(family, 16).ok().zip(PortName::parse(port.as_bytes()))
        };
        let other_version = || Error::new(Class::Spawn, "the parents run another version of Rankwise");
        let (family, port) = read(&String::from_utf8_lossy(&parent)).ok_or_else(other_version)?;
        names::join_family(family);
        let bridge = || {
            let (instance, remedy) = (self.instance(), "name an interface that both hosts share with FI_TCP_IFACE");
            let link =
                port.connect(instance.meeting_settings().connect_timeout.max(LEAST_TIMEOUT), || instance.advance());
            let link = link.map_err(|error| {
                Error::new(Class::Spawn, format_args!("cannot reach the parents: {error}; {remedy}"))
            })?;
            Ok(SocketBridge { instance, link, class: Class::Spawn })
        };
        self.join_remote_group(0, bridge).map(Some)
    }
}
