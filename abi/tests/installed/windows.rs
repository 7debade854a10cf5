//! Windows whose target is outside MPI, stuck or dead.

use crate::support::{OVER_TCP, Program, TWO_HOSTS, assert_passes, command, installed};

#[test]
fn a_target_need_not_be_in_mpi() {
    let program = Program::build("passive_target");
    for settings in [&[], OVER_TCP, TWO_HOSTS] {
        for flavor in ["created", "allocated", "dynamic"] {
            assert_passes(program.job(3, settings).args([flavor, "256"]), 3);
        }
    }
}

/// A lock in shared memory, and one that the target keeps.
const LOCKS: [(&str, &[(&str, &str)]); 3] = [("allocated", &[]), ("created", &[]), ("allocated", OVER_TCP)];

#[test]
fn a_hang_report_names_the_holder_of_a_lock() {
    let program = Program::build("window_lock_holder");
    for (flavor, settings) in LOCKS {
        let output = program.job(3, settings).args([flavor, "stays"]).env("RANKWISE_TIMEOUT", "3").output().unwrap();
        let stderr = String::from_utf8_lossy(&output.stderr);
        let wait = r#"rank 1: in a wait for the lock on rank 0 in window "table" (held by rank 2)"#;
        assert!(stderr.contains(wait) && stderr.contains(r#"on window "table""#), "{flavor}: {stderr}");
    }
}

#[test]
fn a_dead_holder_or_target_is_an_error() {
    let program = Program::build("window_lock_holder");
    for (flavor, settings) in LOCKS {
        let mut job = command(installed("bin/mpiexec"));
        job.args(["-disable-auto-cleanup", "-n", "3"]).arg(&program.path).args([flavor, "dies"]);
        let output = job.envs(settings.iter().copied()).output().unwrap();
        let passed = String::from_utf8_lossy(&output.stdout).matches("of 3 passed").count();
        assert_eq!(passed, 2, "{flavor}: {}", String::from_utf8_lossy(&output.stderr));
    }
}
