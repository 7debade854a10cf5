//! The examples that use the installed libraries. Each checks its own answer.

use std::path::{Path, PathBuf};

use tempfile::TempDir;

use crate::support::{command, installed, stdout, suite};

fn example(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../examples").join(name)
}

#[test]
fn conjugate_gradients_converge() {
    let folder = TempDir::new().unwrap();
    let (program, flags) = (folder.path().join("solver"), ["-O2", "-Wall", "-Wextra", "-Werror", "-o"]);
    stdout(command(installed("bin/mpicc")).arg(example("conjugate_gradient.c")).args(flags).arg(&program));
    for ranks in ["1", "3"] {
        let output = stdout(command(installed("bin/mpiexec")).args(["-n", ranks]).arg(&program).arg("40"));
        assert!(output.starts_with(&format!("solved 40 x 40 on {ranks} ranks")), "{output}");
    }
}

#[test]
fn heat_flows_in_fortran() {
    let folder = TempDir::new().unwrap();
    stdout(command(installed("bin/mpifort")).arg(example("heat.f90")).args(["-O2", "-Wall"]).current_dir(&folder));
    let output = stdout(command(installed("bin/mpiexec")).args(["-n", "3", "./a.out"]).current_dir(&folder));
    assert!(output.starts_with("took 500 steps on 3 ranks"), "{output}");
}

#[test]
fn k_means_finds_its_centres_through_mpi4py() {
    let mut job = command(installed("bin/mpiexec"));
    job.args(["-n", "3"]).arg(suite("mpi4py/bin/python")).arg(example("k_means.py"));
    let output = stdout(job.env("LD_LIBRARY_PATH", installed("lib")));
    assert!(output.starts_with("found 3 centres on 3 ranks"), "{output}");
}
