//! Which tests `make test` leaves out on a machine that lacks their prerequisites, and that CI leaves out none.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::support::{command, stdout};

/// A `cargo` that has three tests. Asked to run them, it prints its arguments and ends with `$STATUS`.
const CARGO: &str = r#"#!/bin/sh
case "$*" in
*--list) printf '%s: test\n' plain needs::petsc needs::mpi4py ;;
*) echo "$*" && exit "${STATUS:-0}" ;;
esac
"#;

/// A checkout with the project's scripts, a short table of prerequisites, and a cache that has mpi4py alone.
struct Checkout(TempDir);

impl Checkout {
    fn new(prerequisites: &str) -> Self {
        let (checkout, project) = (Self(TempDir::new().unwrap()), Path::new(env!("CARGO_MANIFEST_DIR")).join(".."));
        for script in ["ci/run-tests", ".ci/run"] {
            checkout.write(script, &fs::read_to_string(project.join(script)).unwrap());
        }
        checkout.write("ci/prerequisites.txt", prerequisites);
        checkout.write("Makefile", "test:\n\tci/run-tests\n");
        checkout.write("bin/cargo", CARGO);
        checkout.write("suites/mpi4py/.fetched", "");
        checkout
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, text: &str) {
        let (path, draft) = (self.path(name), self.path("draft"));
        fs::write(&draft, text).unwrap();
        // A file that this process has had open for writing cannot be run while another test's child has inherited it.
        stdout(command("install").arg("-D").args([&draft, &path]));
    }

    fn script(&self, name: &str) -> Command {
        let mut script = command(self.path(name));
        script.env("PATH", format!("{}:{}", self.path("bin").display(), std::env::var("PATH").unwrap()));
        script.env("RANKWISE_TEST_PEERS", self.path("peers")).env("RANKWISE_TEST_SUITES", self.path("suites"));
        script.env_remove("CI").env_remove("MAKEFLAGS").env_remove("RANKWISE_TEST_FULL");
        script
    }
}

const PREREQUISITES: &str = "# A comment.\n\nconda-petsc needs::pet.*\nmpi4py needs::mpi4py\n";

/// The status, the arguments with which the tests ran, if they did, and the messages.
fn outcome(script: &mut Command) -> (Option<i32>, Option<String>, String) {
    let output = script.output().unwrap();
    let run = String::from_utf8(output.stdout).unwrap().lines().find(|line| line.starts_with("test ")).map(Into::into);
    (output.status.code(), run, String::from_utf8(output.stderr).unwrap())
}

#[test]
fn a_test_that_cannot_run_is_skipped_and_named_with_the_remedy() {
    let checkout = Checkout::new(PREREQUISITES);
    for status in [0, 101] {
        let (code, run, messages) = outcome(checkout.script("ci/run-tests").env("STATUS", status.to_string()));
        assert!(code == Some(status) && run.unwrap().ends_with(" -- --exact --skip needs::petsc"), "{messages}");
        assert!(["left out", "micromamba", "needs::petsc"].iter().all(|words| messages.contains(words)), "{messages}");
        assert!(!messages.contains("mpi4py"), "{messages}");
    }
}

#[test]
fn ci_fails_unless_every_test_can_run() {
    let checkout = Checkout::new(PREREQUISITES);
    let (code, run, messages) = outcome(&mut checkout.script(".ci/run"));
    assert!(code != Some(0) && run.is_none() && messages.contains("needs::petsc"), "{messages}");

    checkout.write("suites/petsc/.fetched", "");
    let (code, run, messages) = outcome(&mut checkout.script(".ci/run"));
    assert!(code == Some(0) && run.unwrap().ends_with(" -- --exact") && messages.is_empty(), "{messages}");
}

#[test]
fn a_row_that_is_out_of_date_is_an_error() {
    for (row, culprit) in [("mpi4py needs::renamed\n", "needs::renamed"), ("unheard-of plain\n", "unheard-of")] {
        let (code, run, messages) = outcome(&mut Checkout::new(row).script("ci/run-tests"));
        assert!(code == Some(1) && run.is_none() && messages.contains(culprit), "{messages}");
    }
}
