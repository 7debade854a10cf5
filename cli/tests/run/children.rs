//! An MPI program that a rank starts is a job of its own, whereas one that a wrapper starts is the rank.

use std::process::{Command, Stdio};

use crate::harness::{RANKWISE, build_c, finish, in_namespaces, run};
use crate::pmi::{hydras, open_mpis_mpirun};

/// Runs the program that follows with no descriptor but the standard three.
const CLOSING: &str = "import subprocess, sys; sys.exit(subprocess.call(sys.argv[1:]))";

/// `launcher` starts 3 ranks.
fn assert_children_run_alone(launcher: impl Fn() -> Command) {
    let folder = build_c("parent");
    // A plain child, one that inherits no descriptor, and one whose parent has exited.
    let children = format!("./parent && python3 -c '{CLOSING}' ./parent && ( (sleep 0.2; exec ./parent) & ) | cat");
    let mut job = launcher();
    job.args(["sh", "-c", "./parent \"$0\" && true", &children]).env_remove("LD_LIBRARY_PATH");
    let ended = finish(job.current_dir(&folder).stdin(Stdio::null())).succeeded();
    assert_eq!(ended.sorted_lines(), [vec!["child of 1"; 18], vec!["parent of 3"; 3]].concat(), "{}", ended.stderr);
}

#[test]
fn a_ranks_child_is_a_job_of_one_rank() {
    assert_children_run_alone(|| run("-n 3"));
}

#[test]
fn a_ranks_child_is_a_job_of_one_rank_under_hydra() {
    (0..hydras().len()).for_each(|index| assert_children_run_alone(|| hydras().into_iter().nth(index).unwrap()));
}

#[test]
fn a_ranks_child_is_a_job_of_one_rank_under_slurm_and_open_mpi() {
    if in_namespaces("slurm") {
        for protocol in ["--mpi=pmi2", "--mpi=pmix"] {
            assert_children_run_alone(|| {
                let mut srun = Command::new("srun");
                srun.args(["-n", "3", protocol]);
                srun
            });
        }
        assert_children_run_alone(open_mpis_mpirun);
    }
}

#[test]
fn a_rank_may_launch_a_job_of_several() {
    let folder = build_c("parent");
    // The inner ranks get the same variables as the outer ones if they inherit no descriptors.
    for wrapper in [String::new(), format!("python3 -c '{CLOSING}'")] {
        let mut job = run("-n 2 ./parent");
        job.arg(format!("{wrapper} \"$LAUNCHER\" run -n 2 ./parent")).env("LAUNCHER", RANKWISE);
        let ended = finish(job.current_dir(&folder).env_remove("LD_LIBRARY_PATH")).succeeded();
        assert_eq!(ended.sorted_lines(), [vec!["child of 2"; 8], vec!["parent of 2"; 2]].concat());
    }
}

#[test]
fn a_wrapper_that_closes_the_socket_is_an_error_rather_than_many_jobs() {
    let folder = build_c("parent");
    let mut job = run("-n 2 python3 -c");
    let ended = finish(job.args([CLOSING, "./parent"]).current_dir(&folder).env_remove("LD_LIBRARY_PATH"));
    assert!(ended.status != Some(0) && ended.stdout.is_empty() && ended.stderr.contains("wrapper"), "{}", ended.stderr);
}
