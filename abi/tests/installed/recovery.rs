//! Carrying on after ranks have been killed.

use crate::support::{OVER_TCP, Program, TWO_HOSTS, command, installed, is_full};

#[test]
fn survivors_agree_shrink_and_finish() {
    let program = Program::build("survivors");
    for seed in 0..if is_full() { 500 } else { 15 } {
        let mut job = command(installed("bin/mpiexec"));
        job.args(["-disable-auto-cleanup", "-n", &(3 + seed % 4).to_string()]).arg(&program.path).arg(seed.to_string());
        let output = job.envs([&[], OVER_TCP, &[], TWO_HOSTS, &[]][seed % 5].iter().copied()).output().unwrap();
        let stdout = String::from_utf8_lossy(&output.stdout);
        let expected = format!("survivors: {}\n", stdout.matches(" passed").count());
        assert!(stdout.contains(&expected), "{job:?}:\n{stdout}{}", String::from_utf8_lossy(&output.stderr));
    }
}

/// `cargo test` builds the workspace's examples beside its tests.
#[test]
fn the_solver_of_the_example_loses_a_rank() {
    let example = std::env::current_exe().unwrap().with_file_name("../examples/survivors");
    let output =
        command(installed("bin/mpiexec")).args(["-disable-auto-cleanup", "-n", "4"]).arg(example).output().unwrap();
    assert!(output.stdout.starts_with(b"3 ranks are left"), "{}", String::from_utf8_lossy(&output.stderr));
}
