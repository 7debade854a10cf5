//! The options of `rankwise run`: Hydra's, and the common ones of Open MPI.

use std::ffi::OsString;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};

use clap::{Parser, ValueEnum};
use rankwise_launcher::{Hosts, Pattern};

use super::places::{self, BindTo, MapBy, MemBind};

/// Start a program as a job of several ranks, on one host or several
#[derive(Parser)]
#[command(
    name = "rankwise run",
    version,
    args_override_self = true,
    override_usage = "rankwise run [OPTIONS] <PROGRAM> [ARGUMENTS]... [: [OPTIONS] <PROGRAM> [ARGUMENTS]...]...",
    after_help = "Long options may have one dash, as with other launchers: -np 4 -bind-to none\n\
                  After a colon, -n, -hosts, -f, -env, -envlist, -envnone, -envall, -x and -wdir apply to the program that follows."
)]
pub(crate) struct Options {
    /// How many ranks to start [default: one for each slot of the hosts, or 1]
    #[arg(short = 'n', long = "np", alias = "n", value_name = "N", allow_negative_numbers = true, value_parser = count)]
    pub(super) ranks: Option<NonZeroU32>,
    /// The hosts, such as a,b or a:4,b:4 [default: those of HYDRA_HOST_FILE or of the Slurm, LSF or PBS job, or this one]
    #[arg(short = 'H', long, alias = "host", value_name = "LIST", value_parser = Hosts::from_list)]
    pub(super) hosts: Option<Hosts>,
    /// A file with a host on each line: HOST, HOST:N or HOST slots=N
    #[arg(short = 'f', long, alias = "machinefile", value_name = "FILE", conflicts_with = "hosts")]
    #[arg(value_parser = |path: &str| Hosts::read(Path::new(path)))]
    pub(super) hostfile: Option<Hosts>,
    /// How many ranks to assign to each host at a time, whatever its slots
    #[arg(short = 'N', long, aliases = ["perhost", "npernode"], value_name = "N", allow_negative_numbers = true, value_parser = count)]
    pub(super) ppn: Option<NonZeroU32>,
    /// Where ranks may run: core, hwthread, l1cache, l2cache, l3cache, socket or numa, each with :N for several; rr;
    /// user:0+1,2+3; or none [default: an equal share of the cores, or else a hardware thread each, if there are enough]
    #[arg(long, alias = "binding", value_name = "PLACE", value_parser = places::bind_to)]
    pub(super) bind_to: Option<BindTo>,
    /// What consecutive ranks go round: a place as for -bind-to, or slot, node or ppr:N:PLACE. :PE=N gives each N cores
    #[arg(long, value_name = "PLACE", value_parser = places::map_by)]
    pub(super) map_by: Option<MapBy>,
    /// Where memory comes from: none, firsttouch, bind:NODES or interleave:NODES
    #[arg(long, value_name = "POLICY", value_parser = places::membind)]
    pub(super) membind: Option<MemBind>,
    /// Say where each rank is bound
    #[arg(long)]
    pub(super) report_bindings: bool,
    /// Begin each line of output with its rank
    #[arg(short, long, alias = "prepend-rank")]
    pub(super) label: bool,
    /// Begin each line with [1,RANK]<stdout>: or [1,RANK]<stderr>:
    #[arg(long)]
    pub(super) tag_output: bool,
    /// Begin each line with this. %r is the rank, %h its host, %p the host's number, %t the seconds so far, and %% is %
    #[arg(long, value_name = "PATTERN", allow_hyphen_values = true)]
    pub(super) prepend_pattern: Option<Pattern>,
    /// Write standard output to the files that this pattern names
    #[arg(long, alias = "outfile", value_name = "PATTERN")]
    pub(super) outfile_pattern: Option<Pattern>,
    /// Likewise standard error
    #[arg(long, alias = "errfile", value_name = "PATTERN")]
    pub(super) errfile_pattern: Option<Pattern>,
    /// List every rank's exit status at the end
    #[arg(long)]
    pub(super) print_all_exitcodes: bool,
    /// Say which ranks start on each host, and where they are bound
    #[arg(short, long)]
    pub(super) verbose: bool,
    /// Set an environment variable for this program's ranks; NAME=VALUE works too
    #[arg(long, num_args = 2, value_names = ["NAME", "VALUE"], allow_hyphen_values = true)]
    pub(super) env: Vec<OsString>,
    /// Likewise for all ranks
    #[arg(long, num_args = 2, value_names = ["NAME", "VALUE"], allow_hyphen_values = true)]
    pub(super) genv: Vec<OsString>,
    /// Set a variable, or pass it on with its present value
    #[arg(short = 'x', value_name = "NAME[=VALUE]")]
    pub(super) export: Vec<OsString>,
    /// Send only these variables through the remote shell, for this program
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    pub(super) envlist: Vec<OsString>,
    /// Likewise for all programs
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    pub(super) genvlist: Vec<OsString>,
    /// Send no variables through the remote shell, for this program
    #[arg(long)]
    pub(super) envnone: bool,
    /// Likewise for all programs
    #[arg(long)]
    pub(super) genvnone: bool,
    /// Send all variables, for this program
    #[arg(long)]
    pub(super) envall: bool,
    /// Likewise for all programs, which is the default
    #[arg(long)]
    pub(super) genvall: bool,
    /// Load Rankwise's libraries in place of those that the program's RPATH names
    #[arg(long, value_name = "ABI", num_args = 0..=1, require_equals = true, default_missing_value = "auto")]
    pub(super) preload: Option<Abi>,
    /// The ranks' working folder
    #[arg(long, alias = "wd", value_name = "FOLDER")]
    pub(super) wdir: Option<PathBuf>,
    /// When a rank dies, tell the others rather than ending the job
    #[arg(long)]
    pub(super) disable_auto_cleanup: bool,
    /// How to reach other hosts [default: slurm for the nodes of a Slurm job, or else ssh]
    #[arg(long, alias = "bootstrap", value_name = "KIND")]
    pub(super) launcher: Option<Launcher>,
    /// The remote shell, which is run as PROGRAM HOST COMMAND...; with -launcher slurm, the path of srun
    #[arg(long, alias = "bootstrap-exec", value_name = "PROGRAM")]
    pub(super) launcher_exec: Option<OsString>,
    /// The network interface through which other hosts reach the launcher [default: any]
    #[arg(long, value_name = "NAME")]
    pub(super) iface: Option<String>,
    /// The time within which a host that is cut off, or never joins, is reported [default: 60]
    #[arg(long, value_name = "SECONDS", allow_negative_numbers = true, value_parser = count)]
    pub(super) host_timeout: Option<NonZeroU32>,
    /// The scheduler whose allocation gives the hosts [default: the one that has started this job]
    #[arg(long, value_name = "KIND")]
    pub(super) rmk: Option<ResourceManager>,
    /// MPI_UNIVERSE_SIZE [default: the slots of the hosts]
    #[arg(long, value_name = "N", value_parser = universe)]
    pub(super) usize: Option<Universe>,
    /// End the job after this time [default: MPIEXEC_TIMEOUT, or never]
    #[arg(long, value_name = "SECONDS", allow_negative_numbers = true, value_parser = count)]
    pub(super) timeout: Option<NonZeroU32>,
    /// Read options and programs from a file, one program a line
    #[arg(long, alias = "app", value_name = "FILE")]
    configfile: Option<PathBuf>,
    /// Allow more ranks than slots, as is the default
    #[arg(long)]
    oversubscribe: bool,
    /// Allow root to start a job, as is the default
    #[arg(long)]
    allow_run_as_root: bool,
    /// Ignored, with a warning
    #[arg(long, aliases = ["gmca", "prtemca", "pmixmca"], num_args = 2, value_names = ["NAME", "VALUE"], allow_hyphen_values = true)]
    pub(super) mca: Vec<OsString>,
    /// The program to run
    pub(super) program: OsString,
    /// Its arguments, which it gets as typed
    pub(super) arguments: Vec<OsString>,
}

#[derive(Clone, Copy, ValueEnum)]
pub(super) enum Launcher {
    Ssh,
    Rsh,
    /// Slurm's srun, inside a Slurm job
    Slurm,
    /// Start the ranks of every host on this one
    Fork,
}

pub(super) fn count(text: &str) -> Result<NonZeroU32, &'static str> {
    text.parse().map_err(|_| "give a whole number, 1 or more")
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(super) enum ResourceManager {
    /// None: only the options name hosts
    User,
    Slurm,
    Lsf,
    Pbs,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(super) enum Abi {
    /// The standard ABI if the program is linked with libmpi_abi, and otherwise MPICH's
    Auto,
    Mpich,
    Standard,
}

/// `-usize`. Without a number, the slots of the hosts count.
#[derive(Clone, Copy)]
pub(super) struct Universe(pub(super) Option<NonZeroU32>);

fn universe(text: &str) -> Result<Universe, &'static str> {
    match &*text.to_lowercase() {
        "system" | "infinite" => Ok(Universe(None)),
        _ => count(text).map(Some).map(Universe).map_err(|_| "give a whole number, 1 or more, or SYSTEM or INFINITE"),
    }
}
