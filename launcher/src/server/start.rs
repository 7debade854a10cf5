//! From a job's description to its proxies' processes.

use std::ffi::OsString;
use std::io::{self, PipeReader};
use std::os::unix::net::UnixStream;
use std::time::SystemTime;
use std::{env, process};

use rankwise_pmi::mapping;
use rankwise_pmi::spawn::EXECUTABLE_VARIABLE;
use rustix::process::{Pid, Resource, Rlimit, getrlimit, setpgid, setrlimit};

use super::remote::ProxyListener;
use super::{Ending, LauncherServer, Report};
use crate::failure::{Failure, this_host};
use crate::placement::{LaunchMethod, MAX_RANKS, Node, Placement, place};
use crate::protocol::{Invocation, Setup};
use crate::spawned::{INHERITED_VARIABLE, Inherited};
use crate::subreaper::Subreaper;
use crate::{Job, Program, Srun, proxy, run_event_loop, signal_relay};

/// The beginnings of the names of variables that describe the launcher's own host or login.
const HOST_VARIABLES: [&str; 6] = ["HOSTNAME", "SSH_", "DISPLAY", "KRB5CCNAME", "XDG_RUNTIME_DIR", "XDG_SESSION_"];

/// How a host's proxy was started.
pub(super) enum Started {
    Forked(UnixStream),
    /// By this remote shell or `srun`.
    Remote(Pid),
}

/// Runs a job to its end and returns its exit status, having explained any failure on standard error.
///
/// It takes over the process's signals and forks, so it fails if the process has started a thread. On other hosts it
/// runs this same executable with the argument `proxy`, which must lead to [`run_proxy`](crate::run_proxy).
pub fn launch(job: &Job) -> u8 {
    let run = || {
        let placement = place(job, &this_host())?;
        // A rank 0 on this host reads our standard input itself.
        let is_remote = placement.nodes.first().is_some_and(Node::is_remote);
        let (reader, writer) = is_remote.then(io::pipe).transpose()?.unzip();
        let id = process::id();
        Ok(signal_relay::run_in_child(writer, |relay| {
            run_server(job, id, placement, (relay, Report::Printed), reader).map(|ending| ending.status)
        }))
    };
    run().unwrap_or_else(Failure::report)
}

/// Runs a job in this process, and leaves it to the caller to explain a failure. The job is killed if `owner` closes.
pub(crate) fn run_without_relay(job: &Job, owner: UnixStream) -> Result<Ending, Failure> {
    let (placement, (input, _)) = (place(job, &this_host())?, io::pipe()?);
    run_server(job, process::id(), placement, (owner, Report::Returned), Some(input))
}

fn run_server(
    job: &Job,
    id: u32,
    placement: Placement,
    (relay, report): (UnixStream, Report),
    input: Option<PipeReader>,
) -> Result<Ending, Failure> {
    // Under another name, the server survives `killall -9 rankwise` for long enough to clean up. Users know this one
    // from docs/launching.md.
    rustix::thread::set_name(c"rank-keeper")?;
    let subreaper = Subreaper::new()?;
    // All forks come before the first thread, and before the key exists.
    let mut forked = Vec::new();
    for _ in placement.nodes.iter().filter(|node| !node.is_remote()) {
        let (ours, theirs) = UnixStream::pair()?;
        if signal_relay::fork()?.is_none() {
            drop((ours, forked, relay, input));
            process::exit(proxy::run_forked(theirs).unwrap_or_else(|error| Failure::from(error).report()).into());
        }
        forked.push(ours);
    }
    let is_local = placement.nodes.iter().all(|node| node.is_here);
    let open_listener = || ProxyListener::open(job.interface.as_deref(), is_local);
    let listener = (forked.len() < placement.nodes.len()).then(open_listener).transpose()?;
    let remote = listener.as_ref().map(|listener| listener.start_proxies(job, &placement.nodes, input)).transpose()?;
    let started = (0..placement.nodes.len() as u32).filter_map(|number| {
        let process = remote.as_ref().and_then(|remote| remote.get(&number));
        process.copied().map(Started::Remote).or_else(|| forked.pop().map(Started::Forked))
    });
    let started = started.collect();
    // In a process group of its own, the server also survives a SIGKILL for the relay's whole group.
    setpgid(None, None)?;
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files })?;

    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros();
    let (size, mapping) = (placement.node_of_rank.len() as u32, mapping::format(&placement.node_of_rank));
    let slots = job.programs[0].hosts.as_ref().map_or(0, |hosts| hosts.slots().min(MAX_RANKS) as u32);
    let universe_size = job.universe_size.map_or(slots.max(size), |size| size.get());
    let inherited = (INHERITED_VARIABLE.into(), Inherited::of(job, universe_size).into());
    let own_variables = [inherited, (EXECUTABLE_VARIABLE.into(), env::current_exe()?.into())];
    let setup = |node: &Node| Setup {
        kvs_name: format!("rankwise_{id}_{now}"),
        id,
        host_timeout: job.host_timeout,
        size,
        universe_size,
        values: job.values.clone(),
        mapping: mapping.clone(),
        host: node.name.clone(),
        ranks: node.ranks.clone(),
        programs: job.programs.iter().map(|program| invocation(program, node, &own_variables)).collect(),
        environment: env::vars_os().filter(|(name, _)| is_forwarded(name, node)).collect(),
        binding: job.binding.clone(),
        reports_bindings: job.output.bindings,
        memory: job.memory,
    };
    run_event_loop(async {
        let (server, events) = LauncherServer::new(job, id, placement, started, listener, setup)?;
        let status = server.run(signal_relay::SignalRelay::new(relay)?, events, report).await;
        drop(subreaper);
        status
    })?
}

/// Whether a variable of the launcher's is sent to a node's proxy, which has otherwise inherited it or has its own.
fn is_forwarded(name: &std::ffi::OsStr, node: &Node) -> bool {
    match node.method {
        LaunchMethod::Fork => false,
        LaunchMethod::RemoteShell => {
            !HOST_VARIABLES.iter().any(|start| name.as_encoded_bytes().starts_with(start.as_bytes()))
        }
        // Slurm passes the rest on, and replaces those that describe a node, such as `CUDA_VISIBLE_DEVICES`.
        LaunchMethod::Srun => Srun::withholds(name),
    }
}

fn invocation(program: &Program, node: &Node, own_variables: &[(OsString, OsString)]) -> Invocation {
    let here = env::current_dir().ok();
    let folder = match &program.folder {
        Some(folder) => Some(here.unwrap_or_default().join(folder)),
        None => here.filter(|_| node.is_remote()),
    };
    Invocation {
        path: program.path.clone(),
        arguments: program.arguments.clone(),
        environment: [own_variables, &program.environment].concat(),
        forwarded: program.forwarded.clone().filter(|_| node.method == LaunchMethod::RemoteShell),
        folder: folder.map(Into::into),
    }
}
