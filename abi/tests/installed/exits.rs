//! How a process that uses the library ends: aborts, fatal errors, finalizing and unloading.

use std::fs;

use tempfile::{NamedTempFile, TempDir};

use crate::support::{OVER_TCP, Program, WRAPPERS, assert_passes, command, installed, source, stdout};

/// Runs `blocked_reader.c` with the `launcher`, if any, and checks that it ends as it should with its output saved.
fn ends_despite_blocked_readers(program: &Program, launcher: Option<(&str, &str)>, way: &str, message: &str) {
    let mut job = command(launcher.map_or(program.path.as_os_str(), |(launcher, _)| launcher.as_ref()));
    if let Some((_, options)) = launcher {
        job.args(options.split(' ')).arg(&program.path);
    }
    let file = NamedTempFile::new().unwrap();
    let output = job.arg(way).arg(file.path()).output().unwrap();
    let [stdout, stderr] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    // From 124 on, the job ran out of time or was killed.
    let statuses = if way == "fatal-error" { 1..124 } else { 42..43 };
    assert!(output.status.code().is_some_and(|code| statuses.contains(&code)), "{job:?}: {}\n{stderr}", output.status);
    assert!(stdout.contains("last words") && stderr.contains(message), "{job:?}:\n{stdout}\n{stderr}");
    assert_eq!(fs::read_to_string(file.path()).unwrap(), "saved", "{job:?}");
}

#[test]
fn aborts_and_fatal_errors_end_the_job_while_threads_wait_for_input() {
    let (program, ours) = (Program::build("blocked_reader"), installed("bin/mpiexec"));
    for launcher in [None, Some((ours.to_str().unwrap(), "-n 3")), Some(("mpiexec.hydra", "-iface lo -n 3"))] {
        ends_despite_blocked_readers(&program, launcher, "abort", "MPI_Abort with code 42");
        ends_despite_blocked_readers(&program, launcher, "fatal-error", "MPI_Send: count is -1");
    }
    ends_despite_blocked_readers(&program, None, "before-init", "MPI_Abort with code 42");
}

#[test]
fn an_abort_ends_a_process_whose_exit_handler_blocks() {
    ends_despite_blocked_readers(
        &Program::build("blocked_reader"),
        None,
        "blocked-exit-handler",
        "MPI_Abort with code 42",
    );
}

#[test]
fn a_thread_may_unload_the_library_and_exit() {
    let folder = TempDir::new().unwrap();
    let program = folder.path().join("unload");
    stdout(command("cc").arg(source("unload")).args(["-Wall", "-Werror", "-pthread", "-ldl", "-o"]).arg(&program));
    for library in ["lib/libmpi.so.12", "lib/libmpi_abi.so.1"].map(installed) {
        for settings in [&[], OVER_TCP] {
            let mut job = command(installed("bin/mpiexec"));
            job.args(["-n", "2"]).args([&program, &library]).envs(settings.iter().copied());
            assert_eq!(stdout(&mut job), "joined\njoined\n");
        }
    }
}

#[test]
fn finalize_deletes_the_attributes_of_predefined_objects() {
    for wrapper in WRAPPERS {
        assert_passes(&mut Program::build_with(wrapper, "finalize_attributes").job(2, &[]), 2);
    }
}

#[test]
fn each_unsupported_function_is_reported_once_under_every_handler() {
    let program = Program::build("unsupported");
    for handler in ["return", "own", "fatal"] {
        let output = program.job(1, &[]).arg(handler).output().unwrap();
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert_eq!(output.status.success(), handler != "fatal", "{handler}: {stderr}");
        assert_eq!(stderr.matches("MPIX_Stream_create: Rankwise does not support").count(), 1, "{handler}:\n{stderr}");
    }
}
