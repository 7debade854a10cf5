//! MPI-IO: against a model, in its corner cases, and when the file system or a rank fails.

use std::process::Command;

use tempfile::TempDir;

use crate::support::{OVER_TCP, Program, TWO_HOSTS, WRAPPERS, assert_passes, command, installed, is_full};

#[test]
fn random_views_agree_with_a_model() {
    let (program, folder) = (Program::build("random_views"), TempDir::new().unwrap());
    // Many trials go in several jobs, so that each keeps to its time limit on a busy machine.
    let (jobs, trials) = if is_full() { (5, "200") } else { (1, "60") };
    let layouts = [(1, &[][..]), (2, &[]), (5, &[]), (3, OVER_TCP), (4, TWO_HOSTS)];
    for (seed, (ranks, settings)) in layouts.repeat(jobs).iter().enumerate() {
        assert_passes(program.job(*ranks, settings).args([&seed.to_string(), trials]).current_dir(&folder), *ranks);
    }
}

#[test]
fn modes_pointers_and_representations() {
    let folder = TempDir::new().unwrap();
    for program in WRAPPERS.map(|wrapper| Program::build_with(wrapper, "files")) {
        for (ranks, settings) in [(1, &[][..]), (4, &[]), (2, OVER_TCP), (3, TWO_HOSTS)] {
            assert_passes(program.job(ranks, settings).current_dir(&folder), ranks);
        }
    }
}

/// A job of 3 ranks in a file system of 5 MiB.
fn on_a_small_disk(program: &Program, folder: &TempDir, case: &str) -> Command {
    let mut job = command("unshare");
    job.args(["--mount", "sh", "-c", r#"mount -t tmpfs -o size=5m small "$0" && cd "$0" && exec "$@""#]);
    job.arg(folder.path()).arg(installed("bin/mpiexec")).args(["-n", "3"]).arg(&program.path).arg(case);
    job
}

#[test]
fn a_full_disk_is_an_error_on_all_ranks_and_is_printed_if_unchecked() {
    let (program, folder) = (Program::build("file_failures"), TempDir::new().unwrap());
    for settings in [&[], TWO_HOSTS] {
        assert_passes(on_a_small_disk(&program, &folder, "full").envs(settings.iter().copied()), 3);
    }
    for (case, warnings) in [("full", 0), ("unchecked", 3)] {
        let stderr = String::from_utf8(on_a_small_disk(&program, &folder, case).output().unwrap().stderr).unwrap();
        let counts = ["seems to have ignored", "No space left"].map(|words| stderr.matches(words).count());
        assert_eq!(counts, [warnings; 2], "{stderr}");
    }
}

#[test]
fn a_dead_aggregator_is_an_error() {
    let (program, folder) = (Program::build("file_failures"), TempDir::new().unwrap());
    for settings in [&[], OVER_TCP, TWO_HOSTS] {
        let mut job = command(installed("bin/mpiexec"));
        job.args(["-disable-auto-cleanup", "-n", "3"]).arg(&program.path).arg("dies").current_dir(&folder);
        let output = job.envs(settings.iter().copied()).output().unwrap();
        let passed = String::from_utf8_lossy(&output.stdout).matches("of 3 passed").count();
        assert_eq!(passed, 2, "{settings:?}: {}", String::from_utf8_lossy(&output.stderr));
    }
}

#[test]
fn a_hang_report_names_the_call_and_the_file() {
    let (program, folder) = (Program::build("file_failures"), TempDir::new().unwrap());
    let output = program.job(2, &[]).arg("stays").env("RANKWISE_TIMEOUT", "2").current_dir(&folder).output().unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(stderr.contains(r#"rank 0: in a collective write on the file "field""#), "{stderr}");
}

#[test]
#[ignore = "`make test-full` runs it"]
fn a_transfer_may_pass_two_gigabytes() {
    let (program, folder) = (Program::build("file_failures"), TempDir::new().unwrap());
    assert_passes(program.job(1, &[]).arg("long").current_dir(&folder), 1);
}
