//! Running the C programs of `abi/tests/c`, and the tests of other jobs and of recovery that use them.

use std::path::Path;
use std::process::Command;

use crate::harness::{Ended, Job};
use crate::host::{Network, User, attempt, installed};
use crate::shell::shared_folder;

on_both_networks!(spawned_jobs_meet, survivors_shrink);

/// Runs the program `name` under a launcher with these `options`.
fn attempt_c(network: Network, user: User, options: &[&str], name: &str, arguments: &[&str]) -> (Ended, u64) {
    let (folder, source) =
        (shared_folder(), Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("../abi/tests/c/{name}.c")));
    let program = folder.path().join(name);
    assert!(Command::new(installed("bin/mpicc")).arg(source).arg("-o").arg(&program).status().unwrap().success());
    let mut command = Command::new(installed("bin/mpiexec"));
    command.args(options).arg(program).args(arguments);
    attempt(user, network.force(Job::new(command)))
}

/// The same, for a job that must succeed over RDMA.
pub(crate) fn run_c(network: Network, user: User, options: &[&str], name: &str, arguments: &[&str]) -> Ended {
    let (ended, packets) = attempt_c(network, user, options, name, arguments);
    assert!(ended.succeeded, "{}\n{}{}", ended.command, ended.stdout, ended.stderr);
    network.check_used(&ended, packets);
    ended
}

fn spawned_jobs_meet(network: Network) {
    let ended = run_c(network, User::Tester, &["-n", "1"], "spawn", &["cousins"]);
    assert!(ended.stdout.contains("rank 0 of 1 passed"), "{}", ended.stderr);
}

fn survivors_shrink(network: Network) {
    let (ended, packets) = attempt_c(network, User::Tester, &["-disable-auto-cleanup", "-n", "4"], "survivors", &["1"]);
    let expected = format!("survivors: {}\n", ended.stdout.matches(" passed").count());
    assert!(ended.stdout.contains(&expected) && packets > 0, "{}{}", ended.stdout, ended.stderr);
}
