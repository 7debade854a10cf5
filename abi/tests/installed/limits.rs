//! Jobs under resource limits.

use std::process::Command;

use crate::support::{Program, assert_passes, command, installed};

/// A job whose launcher starts under `ulimit` with these arguments.
fn limited(limit: &str, ranks: usize, program: &Program) -> Command {
    let mut job = command("bash");
    job.args(["-c", &format!("ulimit {limit} && exec \"$@\""), "-"]).arg(installed("bin/mpiexec"));
    job.args(["-n", &ranks.to_string()]).arg(&program.path);
    job
}

#[test]
fn shared_memory_fits_the_limits_on_files_and_address_space() {
    let sends = Program::build("early_sends");
    assert_passes(limited("-f 100000", 8, &sends).args(["fan-in", "10", "1"]), 8);
    assert_passes(limited("-v 1000000", 64, &sends).args(["fan-in", "10", "1"]), 64);
    // This leaves shared-memory collectives to one communicator, and the others must do without.
    for name in ["collectives", "communicators"] {
        assert_passes(&mut limited("-f 6000", 4, &Program::build(name)), 4);
    }
}

#[test]
fn making_objects_without_end_is_an_error_and_the_job_still_finalizes() {
    let program = Program::build("endless_objects");
    for kind in ["receive", "send", "persistent", "collective", "communicator", "datatype", "group", "info"] {
        assert_passes(program.job(2, &[]).arg(kind), 2);
    }
}

#[test]
fn a_limit_that_stops_a_job_is_named() {
    let sends = Program::build("early_sends");
    for (limit, ranks) in [("-f 1000", 8), ("-v 60000", 64)] {
        let output = limited(limit, ranks, &sends).args(["fan-in", "10", "1"]).output().unwrap();
        let stderr = String::from_utf8_lossy(&output.stderr);
        let is_named = stderr.contains(&format!("`ulimit {}`", &limit[..2])) && !stderr.contains("namespace");
        assert!(!output.status.success() && is_named, "{limit}: {stderr}");
    }
}
