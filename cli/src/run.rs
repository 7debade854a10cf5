//! `rankwise run`: the launcher's command line.

use std::env;
use std::error::Error;
use std::ffi::{OsStr, OsString};
use std::num::NonZeroU32;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use clap::{CommandFactory, Parser, ValueEnum};
use rankwise_launcher::{Allocation, Binding, Hosts, Job, Program, Srun};

/// Start a program as a job of several ranks, on one host or several
#[derive(Parser)]
#[command(
    override_usage = "rankwise run [OPTIONS] <PROGRAM> [ARGUMENTS]... [: [OPTIONS] <PROGRAM> [ARGUMENTS]...]...",
    after_help = "Long options may have one dash, as with other launchers: -np 4 -bind-to none\n\
                  After a colon, -n, -hosts, -f, -env and -wdir apply to the program that follows."
)]
pub(crate) struct Options {
    /// How many ranks to start [default: one for each slot of the hosts, or 1]
    #[arg(short = 'n', long = "np", alias = "n", value_name = "N", allow_negative_numbers = true, value_parser = count)]
    ranks: Option<NonZeroU32>,
    /// The hosts, such as a,b or a:4,b:4 [default: those of HYDRA_HOST_FILE or of the Slurm, LSF or PBS job, or this one]
    #[arg(short = 'H', long, alias = "host", value_name = "LIST", value_parser = Hosts::from_list)]
    hosts: Option<Hosts>,
    /// A file with a host on each line: HOST, HOST:N or HOST slots=N
    #[arg(short = 'f', long, alias = "machinefile", value_name = "FILE", conflicts_with = "hosts")]
    #[arg(value_parser = |path: &str| Hosts::read(Path::new(path)))]
    hostfile: Option<Hosts>,
    /// How many ranks to assign to each host at a time, whatever its slots
    #[arg(long, alias = "perhost", value_name = "N", allow_negative_numbers = true, value_parser = count)]
    ppn: Option<NonZeroU32>,
    /// Where ranks may run [default: an equal share of the cores, or else a hardware thread each, if there are enough]
    #[arg(long, value_name = "PLACE")]
    bind_to: Option<BindTo>,
    /// Begin each line of output with its rank
    #[arg(short, long, alias = "prepend-rank")]
    label: bool,
    /// Set an environment variable for this program's ranks; NAME=VALUE works too
    #[arg(long, num_args = 2, value_names = ["NAME", "VALUE"], allow_hyphen_values = true)]
    env: Vec<OsString>,
    /// Likewise for all ranks
    #[arg(long, num_args = 2, value_names = ["NAME", "VALUE"], allow_hyphen_values = true)]
    genv: Vec<OsString>,
    /// The ranks' working folder
    #[arg(long, value_name = "FOLDER")]
    wdir: Option<PathBuf>,
    /// When a rank dies, tell the others rather than ending the job
    #[arg(long)]
    disable_auto_cleanup: bool,
    /// How to reach other hosts [default: slurm for the nodes of a Slurm job, or else ssh]
    #[arg(long, value_name = "KIND")]
    launcher: Option<Launcher>,
    /// The remote shell, which is run as PROGRAM HOST COMMAND...; with -launcher slurm, the path of srun
    #[arg(long, value_name = "PROGRAM")]
    launcher_exec: Option<OsString>,
    /// The network interface through which other hosts reach the launcher [default: any]
    #[arg(long, value_name = "NAME")]
    iface: Option<String>,
    /// The time within which a host that is cut off, or never joins, is reported [default: 60]
    #[arg(long, value_name = "SECONDS", allow_negative_numbers = true, value_parser = count)]
    host_timeout: Option<NonZeroU32>,
    /// The program to run
    program: OsString,
    /// Its arguments, which it gets as typed
    arguments: Vec<OsString>,
}

#[derive(Clone, Copy, ValueEnum)]
enum BindTo {
    /// One core each, shared if there are too few
    Core,
    /// One hardware thread each, likewise
    Hwthread,
    /// One socket each, likewise
    #[value(alias = "package")]
    Socket,
    /// One NUMA node each, likewise
    Numa,
    /// Wherever the launcher may run
    None,
}

#[derive(Clone, Copy, ValueEnum)]
enum Launcher {
    Ssh,
    Rsh,
    /// Slurm's srun, inside a Slurm job
    Slurm,
    /// Start the ranks of every host on this one
    Fork,
}

fn count(text: &str) -> Result<NonZeroU32, &'static str> {
    text.parse().map_err(|_| "give a whole number, 1 or more")
}

pub(crate) fn main(first: Options) -> ExitCode {
    let mut parts = vec![first];
    // What follows a colon is another program, with options of its own.
    while let Some(Options { arguments, .. }) = parts.last_mut()
        && let Some(colon) = arguments.iter().position(|word| word == ":")
    {
        let words = normalize_options(arguments.drain(colon..).skip(1));
        parts.push(Options::parse_from(["rankwise run".into()].into_iter().chain(words)));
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
    let pairs =
        |words: &[OsString]| Vec::from_iter(words.as_chunks().0.iter().cloned().map(|[name, value]| (name, value)));
    let program = |part: &Options| Program {
        path: part.program.clone(),
        arguments: part.arguments.clone(),
        ranks: part.ranks,
        environment: parts.iter().flat_map(|any| pairs(&any.genv)).chain(pairs(&part.env)).collect(),
        folder: part.wdir.clone().or_else(|| parts[0].wdir.clone()),
        hosts: part.hosts.clone().or_else(|| part.hostfile.clone()),
    };
    let mut programs: Vec<_> = parts.iter().map(program).collect();
    let per_host = parts.iter().find_map(|part| part.ppn);
    if programs[0].hosts.is_none()
        && let Some(Allocation { hosts, tasks }) = Allocation::from_environment()?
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
        binding: match parts.iter().find_map(|part| part.bind_to) {
            Some(BindTo::Core) => Binding::Core,
            Some(BindTo::Hwthread) => Binding::Thread,
            Some(BindTo::Socket) => Binding::Socket,
            Some(BindTo::Numa) => Binding::Numa,
            Some(BindTo::None) => Binding::None,
            None => Binding::Auto,
        },
        label: parts.iter().any(|part| part.label),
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
        time_limit: env::var("MPIEXEC_TIMEOUT").ok().and_then(|it| it.parse().ok()).map(Duration::from_secs),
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

/// Turns `mpiexec`'s spelling into clap's: long options get a second dash, and `--` goes before the program.
pub(crate) fn normalize_options(mut words: impl Iterator<Item = OsString>) -> Vec<OsString> {
    let mut command = Options::command();
    command.build();
    let mut normalized = Vec::new();
    while let Some(word) = words.next() {
        let Some(option) = word.to_str().filter(|word| word.starts_with('-') && *word != "--") else {
            normalized.push("--".into());
            normalized.extend((word != "--").then_some(word));
            break;
        };
        let name = option.trim_start_matches('-');
        let is_short = name.chars().skip(1).all(|c| c.is_ascii_digit()) || name.starts_with("n=");
        normalized.push(if is_short { option.into() } else { format!("--{name}").into() });

        let is_named = |arg: &&clap::Arg| {
            arg.get_long().into_iter().chain(arg.get_all_aliases().into_iter().flatten()).any(|long| long == name)
                || arg.get_short().is_some_and(|short| name.chars().eq([short]))
        };
        let values = command.get_arguments().find(is_named).and_then(clap::Arg::get_num_args);
        match values.map_or(0, |values| values.min_values()) {
            2 => normalized.extend(name_and_value(&mut words)),
            count => normalized.extend(words.by_ref().take(count)),
        }
    }
    normalized.extend(words);
    normalized
}

/// Takes `NAME VALUE` or `NAME=VALUE`.
fn name_and_value(words: &mut impl Iterator<Item = OsString>) -> Vec<OsString> {
    let Some(first) = words.next() else { return Vec::new() };
    let parts = first.as_bytes().splitn(2, |&byte| byte == b'=');
    parts.map(|part| OsStr::from_bytes(part).to_owned()).chain(words).take(2).collect()
}
