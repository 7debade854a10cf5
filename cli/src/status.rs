//! `rankwise status`: what the ranks of a live job are waiting for.

use std::io::{self, Write};
use std::process::ExitCode;

use clap::Args;
use rankwise_launcher::live_jobs;

/// Show which call each rank of a running job is in, and whom it waits for
#[derive(Args)]
pub(crate) struct Options {
    /// The process id of the job's `rankwise run`, its Slurm job's id, or the number in its report [default: all your jobs on this host]
    job: Option<u32>,
}

pub(crate) fn main(options: &Options) -> ExitCode {
    show(options.job).unwrap_or_else(|error| {
        if error.kind() != io::ErrorKind::BrokenPipe {
            eprintln!("rankwise: {error}");
        }
        ExitCode::FAILURE
    })
}

fn show(wanted: Option<u32>) -> io::Result<ExitCode> {
    let jobs = live_jobs(wanted)?;
    if jobs.is_empty() {
        let job = wanted.map_or("no job".to_owned(), |id| format!("no job {id}"));
        return Err(io::Error::other(format!("you have {job} on this host; ask on a host that has some of its ranks")));
    }
    let mut status = ExitCode::SUCCESS;
    for job in jobs {
        let id = job.id;
        match job.report() {
            Ok(report) => io::stdout().write_all(report.as_bytes())?,
            Err(error) => {
                eprintln!("rankwise: job {id}: {error}");
                status = ExitCode::FAILURE;
            }
        }
    }
    Ok(status)
}
