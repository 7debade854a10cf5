//! `rankwise run`: the launcher's command line.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::Read;
use std::num::NonZeroU32;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::{CommandFactory, Parser, ValueEnum};
use rankwise_pmi::server::{self, Binding, Hosts, Job, Program};

/// The size of the largest host file, in bytes.
const MAX_HOST_FILE: u64 = 16 << 20;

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
    /// The hosts, such as a,b or a:4,b:4 [default: this one]
    #[arg(short = 'H', long, alias = "host", value_name = "LIST", value_parser = Hosts::from_list)]
    hosts: Option<Hosts>,
    /// A file with a host on each line: HOST, HOST:N or HOST slots=N
    #[arg(short = 'f', long, alias = "machinefile", value_name = "FILE", conflicts_with = "hosts")]
    #[arg(value_parser = host_file)]
    hostfile: Option<Hosts>,
    /// How many ranks to deal to each host at a time, whatever its slots
    #[arg(long, alias = "perhost", value_name = "N", allow_negative_numbers = true, value_parser = count)]
    ppn: Option<NonZeroU32>,
    /// Where ranks may run [default: an equal share of the cores, or else a hardware thread each, if there are enough]
    #[arg(long, value_name = "PLACE")]
    bind_to: Option<Place>,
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
    /// How to reach other hosts [default: ssh]
    #[arg(long, value_name = "KIND")]
    launcher: Option<Launcher>,
    /// The remote shell, which is run as PROGRAM HOST COMMAND...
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
enum Place {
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
    /// Let this host play them all
    Fork,
}

fn count(text: &str) -> Result<NonZeroU32, &'static str> {
    text.parse().map_err(|_| "give a whole number, 1 or more")
}

fn host_file(path: &str) -> Result<Hosts, Box<dyn std::error::Error + Send + Sync>> {
    let mut bytes = Vec::new();
    if File::open(path)?.take(MAX_HOST_FILE + 1).read_to_end(&mut bytes)? as u64 > MAX_HOST_FILE {
        return Err(format!("it is over {} MiB, so it is no host file", MAX_HOST_FILE >> 20).into());
    }
    Ok(Hosts::from_file(&bytes)?)
}

pub(crate) fn main(first: Options) -> ExitCode {
    let mut parts = vec![first];
    // What follows a colon is another program, with options of its own.
    while let Some(Options { arguments, .. }) = parts.last_mut()
        && let Some(colon) = arguments.iter().position(|word| word == ":")
    {
        let words = respell(arguments.drain(colon..).skip(1));
        parts.push(Options::parse_from(["rankwise run".into()].into_iter().chain(words)));
    }
    ExitCode::from(server::launch(&job(&parts)))
}

/// Options for the whole job may stand before any of its programs.
fn job(parts: &[Options]) -> Job {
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
    let usual = Job::new(parts.iter().map(program).collect());
    let shell = parts.iter().find_map(|part| part.launcher_exec.clone());
    let timeout = parts.iter().find_map(|part| part.host_timeout);
    Job {
        per_host: parts.iter().find_map(|part| part.ppn),
        binding: match parts.iter().find_map(|part| part.bind_to) {
            Some(Place::Core) => Binding::Core,
            Some(Place::Hwthread) => Binding::Thread,
            Some(Place::Socket) => Binding::Socket,
            Some(Place::Numa) => Binding::Numa,
            Some(Place::None) => Binding::None,
            None => Binding::Auto,
        },
        label: parts.iter().any(|part| part.label),
        auto_cleanup: !parts.iter().any(|part| part.disable_auto_cleanup),
        remote_shell: match (parts.iter().find_map(|part| part.launcher), shell) {
            (Some(Launcher::Fork), _) => None,
            (_, Some(shell)) => Some(vec![shell]),
            (Some(Launcher::Rsh), None) => Some(vec!["rsh".into()]),
            (Some(Launcher::Ssh) | None, None) => usual.remote_shell,
        },
        interface: parts.iter().find_map(|part| part.iface.clone()),
        host_timeout: timeout.map_or(usual.host_timeout, |seconds| Duration::from_secs(seconds.get().into())),
        programs: usual.programs,
    }
}

/// Turns `mpiexec`'s spelling into clap's: long options get a second dash, and `--` goes before the program.
pub(crate) fn respell(mut words: impl Iterator<Item = OsString>) -> Vec<OsString> {
    let mut command = Options::command();
    command.build();
    let mut spelt = Vec::new();
    while let Some(word) = words.next() {
        let Some(option) = word.to_str().filter(|word| word.starts_with('-') && *word != "--") else {
            spelt.push("--".into());
            spelt.extend((word != "--").then_some(word));
            break;
        };
        let name = option.trim_start_matches('-');
        let is_short = name.chars().skip(1).all(|c| c.is_ascii_digit()) || name.starts_with("n=");
        spelt.push(if is_short { option.into() } else { format!("--{name}").into() });

        let is_named = |arg: &&clap::Arg| {
            arg.get_long().into_iter().chain(arg.get_all_aliases().into_iter().flatten()).any(|long| long == name)
                || arg.get_short().is_some_and(|short| name.chars().eq([short]))
        };
        let values = command.get_arguments().find(is_named).and_then(clap::Arg::get_num_args);
        match values.map_or(0, |values| values.min_values()) {
            2 => spelt.extend(name_and_value(&mut words)),
            count => spelt.extend(words.by_ref().take(count)),
        }
    }
    spelt.extend(words);
    spelt
}

/// Takes `NAME VALUE` or `NAME=VALUE`.
fn name_and_value(words: &mut impl Iterator<Item = OsString>) -> Vec<OsString> {
    let Some(first) = words.next() else { return Vec::new() };
    let parts = first.as_bytes().splitn(2, |&byte| byte == b'=');
    parts.map(|part| OsStr::from_bytes(part).to_owned()).chain(words).take(2).collect()
}
