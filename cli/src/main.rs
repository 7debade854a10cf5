//! The `rankwise` command. Called as `mpiexec` or `mpirun`, it is `rankwise run`.

mod bench;
mod check;
mod explain;
mod info;
mod manual;
mod report;
mod run;
mod status;
mod tune;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::{CommandFactory, Parser};

/// An MPI library for RDMA fabrics.
#[derive(Parser)]
#[command(name = "rankwise", bin_name = "rankwise", version, propagate_version = true)]
enum Command {
    #[command(name = "run")]
    Run(Box<run::Options>),
    Status(status::Options),
    Report(report::Options),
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
    /// Watch one host's ranks, on behalf of a job that another launcher has started
    #[command(hide = true)]
    Monitor,
    /// Write the man pages and the completions into a `share` folder, on behalf of `make install`
    #[command(hide = true)]
    Manual {
        share: PathBuf,
    },
}

fn main() -> ExitCode {
    let mut arguments = Vec::from_iter(std::env::args_os());
    let name = arguments.first().and_then(|name| Path::new(name).file_stem());
    if name.is_some_and(|stem| stem == "mpiexec" || stem == "mpirun") {
        arguments.insert(1, "run".into());
    }
    // Its spelling is not clap's.
    if arguments.get(1).is_some_and(|word| word == "run") {
        return run::main(arguments.split_off(2));
    }
    let command = match Command::try_parse_from(&arguments) {
        Ok(command) => command,
        Err(error) if arguments.get(1).is_some_and(|word| word == "bench" || word == "tune") => {
            return bench::report_usage(&error);
        }
        Err(error) => error.exit(),
    };
    match command {
        Command::Run(_) => unreachable!("`run` has a parser of its own"),
        Command::Status(options) => status::main(&options),
        Command::Proxy => rankwise_launcher::run_proxy().into(),
        Command::Spawn => rankwise_launcher::run_spawned().into(),
        Command::Monitor => rankwise_launcher::run_monitor().into(),
        Command::Manual { share } => manual::main(Command::command(), &share),
        Command::Report(options) => report::main(&options),
        Command::Info(options) => info::main(&options),
        Command::Check(options) => check::main(&options),
        Command::Bench(options) => bench::main(&options),
        Command::Tune(options) => tune::main(&options),
        Command::Explain(options) => explain::main(options),
    }
}
