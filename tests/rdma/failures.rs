//! Ranks that die, and valgrind.

use std::process::Command;

use crate::harness::{Job, full_or_sample};
use crate::host::{self, Network, User};
use crate::shell::shared_folder;

on_both_networks!(survivors_get_right_data_or_the_name_of_the_dead);

fn survivors_get_right_data_or_the_name_of_the_dead(network: Network) {
    for seed in 0..full_or_sample(5, 1) {
        let job = network.job(3, &format!("--survive rank-failure killed {seed}"));
        let (ended, packets) = host::attempt(User::Tester, job);
        ended.check_survivors(3, "SIGKILL");
        assert!(packets > 0, "{}", ended.command);
    }
}

#[test]
#[ignore = "runs valgrind, which is slow in an emulated guest; `make test-full` runs it"]
fn valgrind_takes_what_an_adapter_writes_for_defined() {
    // An emulated valgrind would take minutes to read the debugging information.
    let folder = shared_folder();
    let program = folder.path().join("rank");
    assert!(
        Command::new("strip").args(["-g", env!("CARGO_BIN_EXE_rank"), "-o"]).arg(&program).status().unwrap().success()
    );
    let mut command = Command::new(program);
    command.args(["-n", "2", "--valgrind", "defined"]);
    let job = Network::Verbs.force(Job::new(command)).set("TMPDIR", folder.path());
    let ended = Network::Verbs.run_as(User::Tester, job);
    assert!(!ended.stderr.contains("uninitialised"), "{}", ended.stderr);
}
