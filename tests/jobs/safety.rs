//! Time limits, foreign traffic on the network, and valgrind.

use crate::harness::{LIBFABRICS, job};

#[test]
fn a_time_limit_ends_the_job_with_a_report() {
    for path in ["", "MPIR_CVAR_NOLOCAL=1"] {
        let ended = job(5, "stuck").with(path).with("RANKWISE_TIMEOUT=10").finish();
        let has =
            |phrases: &[&str]| ended.stderr.lines().any(|line| phrases.iter().all(|phrase| line.contains(phrase)));
        let is_whole = has(&["RANKWISE_TIMEOUT=10"])
            && has(&["rank 0: in a receive with tag 5 on MPI_COMM_WORLD", "waiting for rank 1"])
            && has(&[
                "ranks 2-4: in allreduce (collective 7 on MPI_COMM_WORLD, operation MPI_SUM, 8 bytes)",
                "waiting for ranks 0",
            ])
            && has(&["rank 1: not arrived"]);
        assert!(!ended.succeeded && is_whole, "{}", ended.stderr);
    }
}

#[test]
fn garbage_and_another_job_s_frames_are_dropped() {
    for libfabric in LIBFABRICS {
        let ended = job(2, "foreign-traffic").networked().libfabric(libfabric).with("RANKWISE_LOG=warn").succeed();
        assert!(ended.stderr.contains("dropped a frame that lacks the job's key"), "{}", ended.stderr);
    }
}

#[test]
fn valgrind_reports_undefined_bytes_at_the_calls_that_send_them() {
    let said = job(2, "--valgrind undefined").finish().stderr;
    let reports: Vec<_> = said.lines().filter(|line| line.contains("found during client check request")).collect();
    assert!(reports.len() == 2 && reports.iter().all(|line| line.starts_with("[0]")), "{said}");
}

#[test]
fn valgrind_takes_what_arrives_for_defined() {
    assert_eq!(job(2, "--valgrind defined").with("RANKWISE_SHM_SINGLE_COPY=on").succeed().stderr, "");
}
