//! Requests that several threads use at once.

use crate::support::{OVER_TCP, Program, assert_passes, command};

/// Without the launcher the process is not bound, so its two threads can run at the same moment.
fn passes_as_singleton(case: &str) {
    assert_passes(command(&Program::build("shared_requests").path).arg(case), 1);
}

#[test]
fn two_threads_get_the_status_of_one_request() {
    passes_as_singleton("statuses");
}

#[test]
fn a_thread_cancels_what_another_starts_and_waits_for() {
    passes_as_singleton("cancels");
}

#[test]
fn a_thread_frees_the_objects_of_a_blocking_call() {
    let program = Program::build("shared_requests");
    for settings in [&[][..], OVER_TCP] {
        assert_passes(program.job(2, settings).arg("frees"), 2);
    }
}
