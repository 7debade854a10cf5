//! `rankwise check`: whether a job's hosts are fit for it.

mod differences;
mod links;
mod report;

use std::io::{self, Write};
use std::process::ExitCode;

use rankwise_core::Config;
use rankwise_cvars::Env;
use rankwise_device::{HostReport, Launcher, check_hosts};

/// Test whether the hosts of a job are fit for it. Start it as the job would be, with one rank or more on each host
#[derive(clap::Args)]
pub(crate) struct Options {
    /// Print JSON, with every host and every link
    #[arg(long)]
    json: bool,
}

/// Something that is wrong with some hosts.
#[derive(Debug, PartialEq, Eq)]
struct Finding {
    /// The places of the hosts.
    hosts: Vec<usize>,
    /// Its name in JSON.
    kind: &'static str,
    /// Whether it makes the hosts unfit. Otherwise it is a warning.
    is_fault: bool,
    problem: String,
    remedy: &'static str,
}

/// All findings, faults first. Hosts that have the same problem share one.
fn examine(hosts: &[HostReport]) -> Vec<Finding> {
    let mut findings = links::find(hosts);
    findings.extend(differences::find(hosts));
    findings.sort_by(|one, other| (other.is_fault, &one.problem).cmp(&(one.is_fault, &other.problem)));
    findings.dedup_by(|later, first| {
        let is_same = later.problem == first.problem;
        first.hosts.extend(later.hosts.iter().filter(|_| is_same));
        is_same
    });
    for finding in &mut findings {
        finding.hosts.sort_unstable();
        finding.hosts.dedup();
    }
    findings
}

pub(crate) fn main(options: &Options) -> ExitCode {
    let launcher = Launcher::connect().unwrap_or_else(|error| Launcher::abort_outside_job(2, Some(&error.to_string())));
    let fail = |error: &dyn std::fmt::Display| -> ! { launcher.abort(2, Some(&error.to_string())) };
    let config = Config::read(&Env::from_process()).unwrap_or_else(|error| fail(&error));
    let reports = check_hosts(&launcher, &config.device, rankwise::VERSION).unwrap_or_else(|error| fail(&error));
    let Some(mut hosts) = reports else { return ExitCode::SUCCESS };
    report::name_apart(&mut hosts);
    let findings = examine(&hosts);
    let text = if options.json { report::json(&hosts, &findings) } else { report::summary(&hosts, &findings) };
    if let Err(error) = writeln!(io::stdout(), "{text}") {
        eprintln!("rankwise: cannot write the result: {error}");
        return 2.into();
    }
    u8::from(findings.iter().any(|finding| finding.is_fault)).into()
}

#[cfg(test)]
mod tests;
