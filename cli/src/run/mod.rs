//! `rankwise run`: from the launcher's command line to a job.

mod options;
mod places;
mod preload;
mod words;

use std::env;
use std::error::Error;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::process::ExitCode;
use std::time::Duration;

use rankwise_launcher::{Allocation, Job, OutputFormat, Program, Scheduler, Srun};

pub(crate) use self::options::Options;
use self::options::{Launcher, ResourceManager};

/// `words` follow `mpiexec` or `rankwise run`.
pub(crate) fn main(words: Vec<OsString>) -> ExitCode {
    let parts = words::parse(words).unwrap_or_else(|error| error.exit());
    if parts.iter().any(|part| !part.mca.is_empty()) {
        eprintln!("rankwise: warning: --mca is Open MPI's, and is ignored; `rankwise info` lists Rankwise's settings");
    }
    match job(&parts) {
        Ok(job) => ExitCode::from(rankwise_launcher::launch(&job)),
        Err(error) => {
            eprintln!("rankwise: {error}");
            ExitCode::from(2)
        }
    }
}

/// Options for the whole job may stand before any of its programs.
fn job(parts: &[Options]) -> Result<Job, Box<dyn Error>> {
    let mut programs = Vec::from_iter(parts.iter().map(|part| program(part, parts)));
    if let Some(abi) = parts.iter().find_map(|part| part.preload) {
        programs.iter_mut().try_for_each(|program| preload::add_to(program, abi))?;
    }
    let map = parts.iter().find_map(|part| part.map_by).unwrap_or_default();
    let per_host = parts.iter().find_map(|part| part.ppn).or_else(|| map.per_host());
    if programs[0].hosts.is_none()
        && let Some(Allocation { hosts, tasks }) = allocation(parts.iter().find_map(|part| part.rmk))?
    {
        programs[0].hosts = Some(hosts);
        programs[0].ranks = parts[0].ranks.or(tasks.filter(|_| parts.len() == 1 && per_host.is_none()));
    }
    let defaults = Job::new(programs);
    let launcher = parts.iter().find_map(|part| part.launcher);
    let shell = parts.iter().find_map(|part| part.launcher_exec.clone());
    let timeout = parts.iter().find_map(|part| part.host_timeout);
    Ok(Job {
        per_host,
        alternates_hosts: map.alternates_hosts,
        binding: map.binding(parts.iter().find_map(|part| part.bind_to.clone())),
        memory: parts.iter().find_map(|part| part.membind?.0),
        output: output(parts),
        auto_cleanup: !parts.iter().any(|part| part.disable_auto_cleanup),
        srun: srun(launcher, shell.clone())?,
        remote_shell: match (launcher, shell) {
            (Some(Launcher::Fork), _) => None,
            (Some(Launcher::Slurm), _) => defaults.remote_shell.clone(),
            (_, Some(shell)) => Some(vec![shell]),
            (Some(Launcher::Rsh), None) => Some(vec!["rsh".into()]),
            (Some(Launcher::Ssh) | None, None) => defaults.remote_shell.clone(),
        },
        interface: parts.iter().find_map(|part| part.iface.clone()),
        host_timeout: timeout.map_or(defaults.host_timeout, |seconds| Duration::from_secs(seconds.get().into())),
        time_limit: time_limit(parts)?,
        universe_size: parts.iter().find_map(|part| part.usize?.0),
        ..defaults
    })
}

fn srun(launcher: Option<Launcher>, program: Option<OsString>) -> Result<Option<Srun>, Box<dyn Error>> {
    match (launcher, program) {
        (Some(Launcher::Slurm), program) => {
            let outside =
                "-launcher slurm needs a Slurm job's allocation; run this from sbatch or salloc, or leave it out";
            Ok(Some(Srun::from_environment(program.unwrap_or("srun".into()))?.ok_or(outside)?))
        }
        (None, None) => Ok(Srun::if_installed()),
        _ => Ok(None),
    }
}

fn program(part: &Options, parts: &[Options]) -> Program {
    let pairs =
        |words: &[OsString]| Vec::from_iter(words.as_chunks().0.iter().cloned().map(|[name, value]| (name, value)));
    let exported = parts[0].export.iter().chain(&part.export).filter_map(|word| {
        let mut halves = word.as_bytes().splitn(2, |&byte| byte == b'=').map(|half| OsStr::from_bytes(half).to_owned());
        Some((halves.next()?, halves.next().or_else(|| env::var_os(word))?))
    });
    // `Some(None)` asks for all variables.
    let chosen = |all: bool, none: bool, list: &Vec<OsString>| {
        (all || none || !list.is_empty()).then(|| (!all).then(|| list.clone()))
    };
    let for_all = || parts.iter().find_map(|any| chosen(any.genvall, any.genvnone, &any.genvlist));
    Program {
        path: part.program.clone(),
        arguments: part.arguments.clone(),
        ranks: part.ranks,
        environment: parts.iter().flat_map(|any| pairs(&any.genv)).chain(exported).chain(pairs(&part.env)).collect(),
        forwarded: chosen(part.envall, part.envnone, &part.envlist).or_else(for_all).flatten(),
        folder: part.wdir.clone().or_else(|| parts[0].wdir.clone()),
        hosts: part.hosts.clone().or_else(|| part.hostfile.clone()),
    }
}

fn output(parts: &[Options]) -> OutputFormat {
    let any = |is_set: fn(&Options) -> bool| parts.iter().any(is_set);
    let prefix = |stream| {
        let given = parts.iter().find_map(|part| part.prepend_pattern.clone());
        let tag = any(|part| part.tag_output).then(|| format!("[1,%r]<{stream}>: "));
        given.or_else(|| tag.or(any(|part| part.label).then(|| "[%r] ".into()))?.parse().ok())
    };
    OutputFormat {
        prefixes: ["stdout", "stderr"].map(prefix),
        files: [
            parts.iter().find_map(|part| part.outfile_pattern.clone()),
            parts.iter().find_map(|part| part.errfile_pattern.clone()),
        ],
        hosts: any(|part| part.verbose),
        bindings: any(|part| part.verbose || part.report_bindings),
        exit_codes: any(|part| part.print_all_exitcodes),
    }
}

fn allocation(manager: Option<ResourceManager>) -> Result<Option<Allocation>, Box<dyn Error>> {
    let scheduler = match manager {
        None => return Ok(Allocation::from_environment()?),
        Some(ResourceManager::User) => return Ok(None),
        Some(ResourceManager::Slurm) => Scheduler::Slurm,
        Some(ResourceManager::Lsf) => Scheduler::Lsf,
        Some(ResourceManager::Pbs) => Scheduler::Pbs,
    };
    Ok(Allocation::of_scheduler(scheduler)?)
}

/// As in Hydra, a time that is not positive sets no limit.
fn time_limit(parts: &[Options]) -> Result<Option<Duration>, String> {
    let seconds = match (parts.iter().find_map(|part| part.timeout), env::var("MPIEXEC_TIMEOUT")) {
        (Some(seconds), _) => seconds.get().into(),
        (None, Ok(text)) if !text.is_empty() => text
            .trim()
            .parse::<i32>()
            .map_err(|_| format!("MPIEXEC_TIMEOUT is '{text}'; give a whole number of seconds"))?
            .into(),
        (None, _) => 0i64,
    };
    Ok((seconds > 0).then(|| Duration::from_secs(seconds as u64)))
}
