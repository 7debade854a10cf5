//! Rankwise as a git dependency of a crate outside the checkout.

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::harness::{finish, run};

/// Runs a command that may take as long as a cold build.
#[track_caller]
fn succeed(folder: &Path, words: &[&str]) {
    let output = Command::new("timeout").arg("3000").args(words).current_dir(folder).output().unwrap();
    assert!(output.status.success(), "{words:?}: {}", String::from_utf8_lossy(&output.stderr));
}

/// The first Rust example on a page.
fn example(page: &str) -> &str {
    page.split_once("```rust\n").unwrap().1.split_once("```").unwrap().0
}

const README: &str = include_str!("../../../../README.md");

#[test]
fn the_readmes_example_is_the_manuals_which_is_a_doctest() {
    assert_eq!(example(README), example(include_str!("../../../../docs/rust.md")));
}

#[test]
#[ignore = "builds the last commit from nothing; `make test-full` runs it"]
fn the_readmes_example_builds_from_a_git_url_and_runs() {
    let (checkout, folder) = (Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap(), tempfile::tempdir().unwrap());
    let manifest = format!(
        "[package]\nname = \"outside\"\nedition = \"2024\"\n\n[dependencies]\nrankwise = {{ git = \"file://{}\" }}\n",
        checkout.display()
    );
    fs::create_dir(folder.path().join("src")).unwrap();
    fs::write(folder.path().join("Cargo.toml"), manifest).unwrap();
    fs::write(folder.path().join("src/main.rs"), example(README)).unwrap();
    // A build script that looked for a system library would use one of these.
    let no_tools = ["PKG_CONFIG=false", "CMAKE=false", "CXX=false", "LIBCLANG_PATH=/dev/null"];
    succeed(folder.path(), &[&["env"], &no_tools[..], &[env!("CARGO"), "build", "--target-dir", "target"]].concat());

    let ended = finish(run("-n 4").arg(folder.path().join("target/debug/outside"))).succeeded();
    assert_eq!(ended.sorted_lines(), [0, 1, 2, 3].map(|rank| format!("rank {rank} of 4: the ranks add up to 6")));
}
