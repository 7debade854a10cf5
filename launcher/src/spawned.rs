//! `rankwise spawn`: the launcher of a job that a rank has asked for with `MPI_Comm_spawn`.
//!
//! It is a launcher like any other, in which the socket to that rank takes the place of the signal relay. If `rankwise run`
//! has started the rank, the new job goes on through the same hosts in the same way.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write};
use std::num::NonZeroU32;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;
use std::{env, process};

use rankwise_pmi::server::pairs_for;
use rankwise_pmi::spawn::{self, Outcome, PARENT_KEY, Request, SPAWNED_VARIABLE};
use serde::{Deserialize, Serialize};

use crate::failure::{Failure, FailureReport};
use crate::server::{self, Ending};
use crate::{Allocation, Binding, Hosts, Job, Program, Srun, signal_relay};

/// The variable that holds [`Inherited`], in hex.
pub(crate) const INHERITED_VARIABLE: &str = "PMI_SPAWN_DEFAULTS";
/// How many of a job's hosts its children use by default. It keeps the variable short.
const MOST_HOSTS: usize = 256;

/// What a spawned job takes over from the job of its parents.
#[derive(Serialize, Deserialize)]
pub(crate) struct Inherited {
    hosts: Option<Hosts>,
    /// How many of their slots the earlier generations take.
    used_slots: u32,
    remote_shell: Option<Vec<OsString>>,
    srun: Option<Srun>,
    interface: Option<String>,
    host_timeout: Duration,
    auto_cleanup: bool,
    universe_size: u32,
}

impl Inherited {
    /// The value of [`INHERITED_VARIABLE`] for the ranks of `job`.
    pub(crate) fn of(job: &Job, universe_size: u32) -> String {
        let hosts =
            job.programs[0].hosts.as_ref().map(|hosts| Hosts(hosts.0.iter().take(MOST_HOSTS).cloned().collect()));
        let srun =
            job.srun.as_ref().map(|srun| srun.among(hosts.iter().flat_map(|hosts| &hosts.0).map(|host| &*host.name)));
        let Job { remote_shell, interface, host_timeout, auto_cleanup, used_slots, .. } = job.clone();
        let inherited =
            Self { hosts, used_slots, remote_shell, srun, interface, host_timeout, auto_cleanup, universe_size };
        hex::encode(postcard::to_allocvec(&inherited).expect("text and numbers can be encoded"))
    }

    fn from_environment() -> Option<Self> {
        postcard::from_bytes(&hex::decode(env::var(INHERITED_VARIABLE).ok()?).ok()?).ok()
    }
}

fn program(wanted: spawn::Program) -> Result<Program, String> {
    let spawn::Program { path, arguments, ranks, mut environment, folder, hosts, host_file } = wanted;
    let listed = hosts.map(|list| Hosts::from_list(&list).map_err(|bad| format!("the info key `host`: {bad}")));
    let read =
        || host_file.map(|path| Hosts::read(path.as_ref()).map_err(|bad| format!("the host file {path:?}: {bad}")));
    environment.push((SPAWNED_VARIABLE.into(), "1".into()));
    let (ranks, folder, hosts) = (NonZeroU32::new(ranks), folder.map(Into::into), listed.or_else(read).transpose()?);
    Ok(Program { path, arguments, ranks, environment, forwarded: None, folder, hosts })
}

fn job(Request { programs, parent, used_slots }: Request) -> Result<Job, Box<dyn std::error::Error>> {
    // A program with no ranks would get one. It still counts for `MPI_APPNUM` in MPICH, and does not here.
    let programs = programs.into_iter().filter(|program| program.ranks > 0).map(program).collect::<Result<_, _>>()?;
    // The parents have the cores that a binding would give.
    let mut job = Job { binding: Binding::None, values: pairs_for(PARENT_KEY, &parent), ..Job::new(programs) };
    let (hosts, earlier) = match Inherited::from_environment() {
        Some(Inherited {
            hosts,
            used_slots,
            remote_shell,
            srun,
            interface,
            host_timeout,
            auto_cleanup,
            universe_size,
        }) => {
            let universe_size = NonZeroU32::new(universe_size);
            job = Job { remote_shell, srun, interface, host_timeout, auto_cleanup, universe_size, ..job };
            (hosts, used_slots)
        }
        None => {
            job.srun = Srun::if_installed();
            (Allocation::from_environment()?.map(|allocation| allocation.hosts), 0)
        }
    };
    if let Some(first @ Program { hosts: None, .. }) = job.programs.first_mut() {
        (first.hosts, job.used_slots) = (hosts, earlier.saturating_add(used_slots));
    }
    Ok(job)
}

fn run(socket: &UnixStream) -> Result<Ending, Failure> {
    let job = job(Request::read(socket)?).map_err(|error| io::Error::other(error.to_string()))?;
    server::run_without_relay(&job, socket.try_clone()?)
}

/// Runs the job that the rank on standard input asks for, in a process that is not that rank's child.
pub fn run_spawned() -> u8 {
    let serve = || {
        signal_relay::close_inherited_files();
        let mut socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
        rustix::stdio::dup2_stdin(File::open("/dev/null")?)?;
        if signal_relay::fork()?.is_some() {
            return Ok(0);
        }
        signal_relay::prepare_without_relay();
        let Ending { status, failure } = run(&socket).unwrap_or_else(|failure| FailureReport::from(failure).into());
        // If the rank has gone, its own launcher says why.
        let _ = socket.write_all(&Outcome { status, failure: failure.map(|report| report.text) }.to_bytes());
        process::exit(status.into())
    };
    serve().unwrap_or_else(Failure::report)
}
