//! Programs that depend on progress, on buffering, or on work that grows linearly.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use tempfile::TempDir;

use crate::support::{OVER_TCP, Program, assert_passes, command, installed, is_full, stdout};

#[test]
fn every_blocking_call_advances_other_operations() {
    let (program, folder) = (Program::build("other_operations"), TempDir::new().unwrap());
    for settings in [&[], OVER_TCP, &[("MPIR_CVAR_DEVICE_COLLECTIVES", "none")]] {
        assert_passes(program.job(2, settings).arg(folder.path().join("ended")), 2);
    }
}

#[test]
fn short_sends_complete_before_their_receives() {
    let program = Program::build("early_sends");
    let over_tcp = if is_full() { "ring 500000 1" } else { "ring 50000 1" };
    let runs = [
        (1, &[][..], "ring 500000 1"),
        (2, &[], "ring 500000 1"),
        (2, &[], "ring 10000 600"),
        (3, &[], "ring 900 8000"),
        (32, &[], "fan-in 10000 1"),
        (3, &[("RANKWISE_UNEXPECTED_LIMIT", "256k")], "behind 4 7168"),
        (2, OVER_TCP, over_tcp),
        (3, OVER_TCP, "fan-in 500 5000"),
    ];
    for (ranks, settings, arguments) in runs {
        assert_passes(program.job(ranks, settings).args(arguments.split(' ')), ranks);
    }
}

#[test]
fn a_sender_far_ahead_takes_no_more_than_the_limit() {
    let program = Program::build("early_sends");
    for (limit, mib, arguments) in
        [("64M", 64, "ahead 60000 700"), ("64M", 64, "ahead 1500000 1"), ("8M", 8, "ahead 3000 5000")]
    {
        let output = stdout(program.job(2, &[("RANKWISE_UNEXPECTED_LIMIT", limit)]).args(arguments.split(' ')));
        let grown: u64 = output.lines().find_map(|line| line.strip_prefix("grew by ")).unwrap().parse().unwrap();
        assert!(grown < (mib << 10) * 3 / 2, "{arguments}: {grown} KiB");
    }
}

#[test]
fn a_full_unexpected_queue_names_its_setting() {
    let program = Program::build("early_sends");
    let runs = [(2, "ring 50000 1"), (3, "ring 50000 1"), (4, "fan-in 5000 1")];
    let jobs = runs.map(|(ranks, arguments)| {
        let mut job = program.job(ranks, &[("RANKWISE_UNEXPECTED_LIMIT", "256k")]);
        job.args(arguments.split(' ')).stderr(Stdio::piped()).spawn().unwrap()
    });
    let warnings = jobs.map(|mut job| {
        let first = BufReader::new(job.stderr.as_mut().unwrap()).lines().next();
        // SAFETY: the id is that of this test's child, which has not been waited for.
        unsafe { libc::kill(job.id() as libc::pid_t, libc::SIGTERM) };
        job.wait().unwrap();
        first.map(Result::unwrap).unwrap_or_default()
    });
    for warning in warnings {
        assert!(
            warning.contains("all 262144 bytes") && warning.contains("raise RANKWISE_UNEXPECTED_LIMIT"),
            "{warning}"
        );
    }
}

#[test]
fn finalize_names_the_sends_that_nobody_received() {
    let program = Program::build("unreceived");
    let long = "rank 1 finalized without receiving 1 message from rank 0 with tag 7 on MPI_COMM_WORLD (1048576 bytes)";
    let short = "50000 messages from rank 0 with tag 7 on MPI_COMM_WORLD (100000 bytes)";
    let kinds = [("freed", long), ("late", long), ("forgotten", long), ("buffered", long), ("short", short)];
    let small_limit = &[("RANKWISE_UNEXPECTED_LIMIT", "64k")][..];
    for settings in [&[], OVER_TCP, small_limit] {
        for (kind, warning) in kinds.into_iter().chain([("cancelled", ""), ("received", "")]) {
            let output = program.job(2, settings).arg(kind).output().unwrap();
            let stderr = String::from_utf8_lossy(&output.stderr);
            let is_as_expected = stderr.contains(warning) && stderr.lines().count() == usize::from(!warning.is_empty());
            assert!(output.status.success() && is_as_expected, "{kind} with {settings:?}: {}\n{stderr}", output.status);
        }
    }
}

#[test]
fn a_count_in_a_list_may_exceed_the_data() {
    let program = Program::build("spare_room");
    for (ranks, algorithm) in [(1, "auto"), (2, "auto"), (5, "ring"), (5, "brucks"), (4, "recursive_doubling")] {
        assert_passes(&mut program.job(ranks, &[("MPIR_CVAR_ALLGATHERV_INTRA_ALGORITHM", algorithm)]), ranks);
    }
}

/// At these counts linear work takes a few seconds of processor time, and quadratic work many minutes.
#[test]
fn very_many_requests_communicators_and_cancels_take_linear_work() {
    let folder = TempDir::new().unwrap();
    let (source, program) = (concat!(env!("CARGO_MANIFEST_DIR"), "/../bench/growth.c"), folder.path().join("growth"));
    stdout(command(installed("bin/mpicc")).args([source, "-O1", "-Wall", "-Wextra", "-Werror", "-o"]).arg(&program));
    let runs = [
        (4, &[][..], "communicators 100000"),
        (2, &[], "cancel-queued 1000000"),
        (2, &[], "cancel-arrived 400000"),
        (2, &[], "freed-sends 500000"),
        (2, OVER_TCP, "waitsome 300000"),
    ];
    for (ranks, settings, arguments) in runs {
        let mut job = command(installed("bin/mpiexec"));
        job.args(["-n", &ranks.to_string(), "prlimit", "--cpu=40"]).arg(&program).args(arguments.split(' '));
        assert_eq!(stdout(job.envs(settings.iter().copied())).matches(arguments).count(), ranks);
    }
}

#[test]
fn a_death_during_init_gives_the_survivors_an_error_that_names_the_rank() {
    let program = Program::build("death_in_init");
    let two_nodes = &[("MPIR_CVAR_NUM_CLIQUES", "2"), ("FI_PROVIDER", "tcp")][..];
    for (settings, victim) in [&[], OVER_TCP, two_nodes].into_iter().flat_map(|each| [(each, "0"), (each, "2")]) {
        let mut job = command(installed("bin/mpiexec"));
        job.args(["-disable-auto-cleanup", "-n", "4"]).arg(&program.path).arg(victim).envs(settings.iter().copied());
        let output = job.output().unwrap();
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert!(
            stderr.contains(&format!("lost contact with rank {victim} ")),
            "{settings:?}: {}\n{stderr}",
            output.status
        );
    }
}

#[test]
fn the_timeout_ends_a_job_whose_rank_never_calls_init() {
    let program = Program::build("environment");
    let mut job = command(installed("bin/mpiexec"));
    job.arg(&program.path).args([":", "sleep", "200"]).env("RANKWISE_TIMEOUT", "1");
    let stderr = String::from_utf8(job.output().unwrap().stderr).unwrap();
    assert!(stderr.contains("MPI_Init has waited") && stderr.contains("RANKWISE_TIMEOUT=1"), "{stderr}");
}
