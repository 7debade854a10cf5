//! From a job's description to its proxies' processes.

use std::io::{self, PipeReader};
use std::os::unix::net::UnixStream;
use std::time::SystemTime;
use std::{env, process};

use rustix::process::{Pid, Resource, Rlimit, getrlimit, setpgid, setrlimit};

use super::Keeper;
use super::remote::Door;
use crate::mapping;
use crate::server::descendants::Descendants;
use crate::server::failure::{Failure, this_host};
use crate::server::placement::{Placement, Site, Starter, place};
use crate::server::protocol::{Invocation, Setup};
use crate::server::{Job, Program, Srun, event_loop, front, proxy};

/// The beginnings of the names of variables that describe the launcher's own host or login.
const HOST_VARIABLES: [&str; 6] = ["HOSTNAME", "SSH_", "DISPLAY", "KRB5CCNAME", "XDG_RUNTIME_DIR", "XDG_SESSION_"];

/// How a host's proxy was started.
pub(super) enum Started {
    Forked(UnixStream),
    /// By this remote shell or `srun`.
    Invited(Pid),
}

/// Runs a job to its end and returns its exit status, having explained any failure on standard error.
///
/// It takes over the process's signals and forks, so it fails if the process has started a thread. On other hosts it
/// runs this same executable with the argument `proxy`, which must lead to [`serve_host`](crate::server::serve_host).
pub fn launch(job: &Job) -> u8 {
    let run = || {
        let placement = place(job, &this_host())?;
        // A rank 0 on this host reads our standard input itself.
        let is_remote = placement.sites.first().is_some_and(Site::is_remote);
        let (reader, writer) = is_remote.then(io::pipe).transpose()?.unzip();
        let id = process::id();
        Ok(front::guard(writer, |front| keep(job, id, placement, front, reader)))
    };
    run().unwrap_or_else(Failure::report)
}

fn keep(job: &Job, id: u32, placement: Placement, front: UnixStream, input: Option<PipeReader>) -> Result<u8, Failure> {
    // Under another name, the keeper survives `killall -9 rankwise` for long enough to clean up.
    rustix::thread::set_name(c"rank-keeper")?;
    let descendants = Descendants::adopt()?;
    // All forks come before the first thread, and before the key exists.
    let mut forked = Vec::new();
    for _ in placement.sites.iter().filter(|site| !site.is_remote()) {
        let (ours, theirs) = UnixStream::pair()?;
        if front::fork()?.is_none() {
            drop((ours, forked, front, input));
            process::exit(proxy::serve_parent(theirs).unwrap_or_else(|error| Failure::from(error).report()).into());
        }
        forked.push(ours);
    }
    let is_local = placement.sites.iter().all(|site| site.is_here);
    let open_door = || Door::open(job.interface.as_deref(), is_local);
    let door = (forked.len() < placement.sites.len()).then(open_door).transpose()?;
    let invited = door.as_ref().map(|door| door.invite_all(job, &placement.sites, input)).transpose()?;
    let started = (0..placement.sites.len() as u32).filter_map(|number| {
        let process = invited.as_ref().and_then(|invited| invited.get(&number));
        process.copied().map(Started::Invited).or_else(|| forked.pop().map(Started::Forked))
    });
    let started = started.collect();
    // Likewise, in a group of its own, a SIGKILL for the front's whole group.
    setpgid(None, None)?;
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files })?;

    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros();
    let (size, mapping) = (placement.homes.len() as u32, mapping::format(&placement.homes));
    let setup = |site: &Site| Setup {
        space: format!("rankwise_{id}_{now}"),
        size,
        mapping: mapping.clone(),
        host: site.name.clone(),
        ranks: site.ranks.clone(),
        programs: job.programs.iter().map(|program| invocation(program, site)).collect(),
        environment: env::vars_os().filter(|(name, _)| travels(name, site)).collect(),
        binding: job.binding,
    };
    event_loop()?.block_on(async {
        let (keeper, events) = Keeper::new(job, id, placement, started, door, setup)?;
        let status = keeper.run(front::Front::new(front)?, events).await;
        drop(descendants);
        status
    })
}

/// Whether a variable of the launcher's is sent to a site's proxy, which has otherwise inherited it or has its own.
fn travels(name: &std::ffi::OsStr, site: &Site) -> bool {
    match site.starter {
        Starter::Fork => false,
        Starter::RemoteShell => {
            !HOST_VARIABLES.iter().any(|start| name.as_encoded_bytes().starts_with(start.as_bytes()))
        }
        // Slurm passes the rest on, and replaces those that describe a node, such as `CUDA_VISIBLE_DEVICES`.
        Starter::Srun => Srun::withholds(name),
    }
}

fn invocation(program: &Program, site: &Site) -> Invocation {
    let here = env::current_dir().ok();
    let folder = match &program.folder {
        Some(folder) => Some(here.unwrap_or_default().join(folder)),
        None => here.filter(|_| site.is_remote()),
    };
    Invocation {
        path: program.path.clone(),
        arguments: program.arguments.clone(),
        environment: program.environment.clone(),
        folder: folder.map(Into::into),
    }
}
