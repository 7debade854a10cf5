//! The `rankwise` command. Called as `mpiexec` or `mpirun`, it is `rankwise run`.

mod bench;
mod check;
mod explain;
mod info;
mod run;
mod status;
mod tune;

use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;

use clap::Parser;

/// An MPI library for RDMA fabrics.
#[derive(Parser)]
#[command(name = "rankwise", bin_name = "rankwise", version, propagate_version = true)]
enum Command {
    Run(Box<run::Options>),
    Status(status::Options),
    Info(info::Options),
    Check(check::Options),
    Bench(bench::Options),
    Tune(tune::Options),
    Explain(explain::Options),
    /// Start one host's ranks, on behalf of `rankwise run`
    #[command(hide = true)]
    Proxy,
    /// Start a job on behalf of `MPI_Comm_spawn`
    #[command(hide = true)]
    Spawn,
}

fn main() -> ExitCode {
    let arguments = arguments();
    let command = match Command::try_parse_from(&arguments) {
        Ok(command) => command,
        Err(error) if arguments.get(1).is_some_and(|word| word == "bench" || word == "tune") => {
            return bench::report_usage(&error);
        }
        Err(error) => error.exit(),
    };
    match command {
        Command::Run(options) => run::main(*options),
        Command::Status(options) => status::main(&options),
        Command::Proxy => rankwise_launcher::run_proxy().into(),
        Command::Spawn => rankwise_launcher::run_spawned().into(),
        Command::Info(options) => info::main(&options),
        Command::Check(options) => check::main(&options),
        Command::Bench(options) => bench::main(&options),
        Command::Tune(options) => tune::main(&options),
        Command::Explain(options) => explain::main(options),
    }
}

/// The command line, in the spelling that clap reads.
fn arguments() -> Vec<OsString> {
    let mut words = std::env::args_os().peekable();
    let name = words.next().unwrap_or_default();
    let is_launcher = Path::new(&name).file_stem().is_some_and(|stem| stem == "mpiexec" || stem == "mpirun");
    if is_launcher || words.next_if(|word| word == "run").is_some() {
        [name, "run".into()].into_iter().chain(run::normalize_options(words)).collect()
    } else {
        [name].into_iter().chain(words).collect()
    }
}
