//! `rankwise bench`: checked timings, through the safe API.

mod measure;
mod options;
mod plot;
mod report;
mod workload;

use std::io::{self, Write};
use std::process::ExitCode;

use rankwise::{Class, Communicator, Error, Result};

use self::measure::measure;
pub(crate) use self::measure::{batch, calls_lasting};
pub(crate) use self::options::{Operation, Options, size, time};
use self::report::Job;
pub(crate) use self::workload::{Sample, Workload};

/// The status for a bad command line.
pub(crate) const USAGE: u8 = 2;

pub(crate) fn main(options: &Options) -> ExitCode {
    in_job(|world| match options.operations(world.size()) {
        Ok(operations) => run(world, &operations, options).map(|()| 0),
        Err(problem) => {
            eprintln!("rankwise: {problem}");
            Ok(USAGE)
        }
    })
}

/// Shows a bad command line's error, or the help, once for the whole job.
pub(crate) fn report_usage(error: &clap::Error) -> ExitCode {
    in_job(|world| {
        if world.rank() > 0 {
            return Ok(0);
        }
        // There is nowhere to say that this failed.
        let _ = error.print();
        Ok(if error.use_stderr() { USAGE } else { 0 })
    })
}

/// Runs `body`, which gives this rank's exit status. An error ends the job, since other ranks may be waiting.
pub(crate) fn in_job(body: impl FnOnce(&mut Communicator) -> Result<u8>) -> ExitCode {
    let fail = |error: Error| -> ! { rankwise_core::abort(1, Some(&error.to_string())) };
    let mut universe = rankwise::init().unwrap_or_else(|error| fail(error));
    let status = body(universe.world()).and_then(|status| universe.finalize().map(|()| status));
    status.unwrap_or_else(|error| fail(error)).into()
}

fn run(world: &mut Communicator, operations: &[Operation], options: &Options) -> Result<()> {
    let job = Job::describe(world)?;
    let is_printer = world.rank() == 0;
    let print = |text: String| {
        let written = if is_printer { writeln!(io::stdout(), "{text}") } else { Ok(()) };
        written.map_err(|error| Error::new(Class::Other, format_args!("cannot write the results: {error}")))
    };
    if !options.json {
        print(job.header(options))?;
    }
    let mut measurements = Vec::new();
    for &operation in operations {
        for &bytes in if operation == Operation::Barrier { &[0] } else { &options.sizes[..] } {
            let measure = if operation.is_reduction() { measure::<f64> } else { measure::<u8> };
            let measurement = measure(world, operation, bytes, options).map_err(|error| {
                Error::new(error.class(), format_args!("{} of {bytes} bytes: {error}", operation.name()))
            })?;
            if !options.json {
                print(report::row(&measurement))?;
            }
            measurements.push(measurement);
        }
    }
    // The last results are right only once every rank has found them so.
    world.barrier()?;
    print(if options.json { job.json(options, &measurements) } else { "\nAll results were correct.".to_owned() })?;
    options.svg.iter().filter(|_| is_printer).try_for_each(|path| {
        let written = std::fs::write(path, plot::draw(&job.caption(options), &measurements));
        written.map_err(|cause| Error::new(Class::Other, format_args!("cannot write {}: {cause}", path.display())))
    })
}
