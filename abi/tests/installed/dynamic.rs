//! Spawning, connecting and sessions.

use std::fs;
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

use crate::support::{
    OVER_TCP, Program, TWO_HOSTS, WRAPPERS, assert_passes, command, installed, is_full, peer, stdout, suite,
};

fn in_cluster(program: impl AsRef<std::ffi::OsStr>) -> Command {
    let mut job = command(Path::new(env!("CARGO_MANIFEST_DIR")).join("../ci/hosts"));
    job.arg(program).env_remove("FI_TCP_IFACE");
    job
}

#[test]
fn spawned_jobs_use_messages_collectives_and_windows() {
    for (wrapper, settings) in [(WRAPPERS[0], &[][..]), (WRAPPERS[1], OVER_TCP), (WRAPPERS[0], TWO_HOSTS)] {
        let program = Program::build_with(wrapper, "spawn");
        for way in ["use", "cousins", "errors"] {
            assert_passes(program.job(2, settings).arg(way), 2);
        }
    }
}

#[test]
fn spawned_ranks_on_the_host_need_no_network() {
    let program = Program::build("spawn");
    assert_passes(command(&program.path).arg("use").env("RANKWISE_OFI_LIBRARY", "/nowhere"), 1);
}

#[test]
fn spawning_works_under_hydra() {
    let program = Program::build("spawn");
    assert_passes(command("mpiexec.hydra").args(["-iface", "lo", "-n", "2"]).arg(&program.path).arg("use"), 2);
}

#[test]
fn spawning_works_under_open_mpi() {
    let (program, mut job) = (Program::build("spawn"), in_cluster(peer("ompi/bin/mpirun")));
    assert_passes(job.args(["--allow-run-as-root", "--oversubscribe", "-n", "2"]).arg(&program.path).arg("use"), 2);
}

#[test]
fn children_go_on_through_the_hosts_of_the_cluster() {
    let program = Program::build("spawn");
    let on_hosts = |way| {
        stdout(
            in_cluster(installed("bin/mpiexec"))
                .args(["-hosts", "login:3,n2:1,n3:4", "-n", "2"])
                .arg(&program.path)
                .arg(way),
        )
    };
    let output = on_hosts("use");
    for line in
        ["parent 1 is on login", "child 0 is on login", "child 1 is on n2", "child 2 is on n3", "rank 1 of 2 passed"]
    {
        assert!(output.contains(line), "{output}");
    }
    assert!(on_hosts("cousins").contains("rank 1 of 2 passed"));
}

#[test]
fn a_child_that_aborts_ends_its_parents() {
    let program = Program::build("spawn");
    for settings in [&[], OVER_TCP] {
        let output = program.job(2, settings).arg("abort").output().unwrap();
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert!(
            output.status.code() == Some(42) && stderr.contains("a spawned job has failed"),
            "{}\n{stderr}",
            output.status
        );
    }
}

#[test]
fn spawning_in_a_loop_leaves_nothing_behind() {
    let program = Program::build("spawn");
    for (settings, rounds, bytes) in [(&[][..], "100", "256"), (OVER_TCP, if is_full() { "100" } else { "15" }, "1024")]
    {
        assert_passes(program.job(1, settings).arg("loop").envs([("ROUNDS", rounds), ("BYTES_EACH", bytes)]), 1);
    }
}

#[test]
fn jobs_that_are_started_apart_meet_by_a_name() {
    let (program, names) = (Program::build("spawn"), TempDir::new().unwrap());
    std::thread::scope(|scope| {
        for (way, ranks) in [("server", 2), ("client", 3)] {
            let mut job = program.job(ranks, &[("RANKWISE_NAMES", names.path().to_str().unwrap())]);
            scope.spawn(move || assert_passes(job.arg(way), ranks));
        }
    });
    assert_eq!(fs::read_dir(names.path()).unwrap().count(), 0);
}

#[test]
fn a_plain_python_script_maps_over_a_pool() {
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/applications/pool.py");
    let mut python = command(suite("mpi4py/bin/python"));
    assert_eq!(stdout(python.arg(script).env("MPI4PY_LIBMPI", installed("lib/libmpi.so.12"))), "285 from 3 workers\n");
}

#[test]
fn sessions_open_alone_again_on_some_ranks_and_beside_the_world() {
    for (wrapper, settings) in [(WRAPPERS[0], &[][..]), (WRAPPERS[1], OVER_TCP), (WRAPPERS[0], TWO_HOSTS)] {
        let program = Program::build_with(wrapper, "sessions");
        for way in ["again", "some", "beside", "after"] {
            assert_passes(program.job(5, settings).arg(way), 5);
        }
    }
    let program = Program::build("sessions");
    for way in ["again", "beside"] {
        assert_passes(command("mpiexec.hydra").args(["-iface", "lo", "-n", "3"]).arg(&program.path).arg(way), 3);
    }
}

#[test]
fn parents_and_children_end_in_any_order() {
    let program = Program::build("spawn_endings");
    for settings in [&[], OVER_TCP] {
        for (way, status) in [("atexit", 0), ("partitions", 0), ("cancel", 0), ("session", 0), ("window", 3)] {
            let ended = program.job(1, settings).arg(way).output().unwrap();
            assert_eq!((ended.status.code(), &*ended.stdout), (Some(status), &b"done\n"[..]), "{way}: {ended:?}");
        }
    }
    let ended = program.job(1, OVER_TCP).arg("crash").output().unwrap();
    assert_eq!((ended.status.code(), ended.stdout.len()), (Some(3), 0), "{ended:?}");
}
