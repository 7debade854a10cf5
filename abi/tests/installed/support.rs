//! Finding the installed trees, and building and running programs.

use std::env;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use tempfile::TempDir;

/// Settings that send all traffic through libfabric.
pub(crate) const OVER_TCP: &[(&str, &str)] = &[("MPIR_CVAR_NOLOCAL", "1"), ("FI_PROVIDER", "tcp")];

/// Ranks on two hosts, as far as the library can tell. With 3 ranks, one is alone.
pub(crate) const TWO_HOSTS: &[(&str, &str)] = &[("MPIR_CVAR_NUM_CLIQUES", "2"), ("FI_PROVIDER", "tcp")];

fn folder(variable: &str, remedy: &str) -> PathBuf {
    let path = env::var_os(variable).unwrap_or_else(|| panic!("{variable} is not set; {remedy}, or run `make test`"));
    Path::new(&path).canonicalize().unwrap_or_else(|error| panic!("{variable}: {error}; {remedy}"))
}

pub(crate) fn installed(path: &str) -> PathBuf {
    folder("RANKWISE_TEST_PREFIX", "set it to the PREFIX of a `make install`").join(path)
}

pub(crate) fn peer(path: &str) -> PathBuf {
    folder("RANKWISE_TEST_PEERS", "set it to the folder that bench/install-peers filled").join(path)
}

pub(crate) fn suite(path: &str) -> PathBuf {
    folder("RANKWISE_TEST_SUITES", "set it to the folder that ci/fetch-suites filled").join(path)
}

pub(crate) fn is_full() -> bool {
    env::var_os("RANKWISE_TEST_FULL").is_some()
}

pub(crate) fn source(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/c/{name}.c"))
}

pub(crate) fn binding_source(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/bindings").join(name)
}

/// A command with a time limit, whose traffic stays on loopback. It does not inherit cargo's library path.
pub(crate) fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new("timeout");
    command.args(["--kill-after=5", "150"]).arg(program).env("FI_TCP_IFACE", "lo").env_remove("LD_LIBRARY_PATH");
    command
}

/// Runs a command that must succeed, and returns what it printed.
#[track_caller]
pub(crate) fn stdout(command: &mut Command) -> String {
    let Output { status, stdout, stderr } = command.output().unwrap();
    let stdout = String::from_utf8_lossy(&stdout);
    assert!(status.success(), "{command:?}: {status}\n{stdout}\n{}", String::from_utf8_lossy(&stderr));
    stdout.into()
}

/// The compiler wrapper of each library.
pub(crate) const WRAPPERS: [&str; 2] = ["bin/mpicc", "bin/mpicc_abi"];

/// A program from `tests/c`, built in a folder of its own.
pub(crate) struct Program {
    pub(crate) path: PathBuf,
    _folder: TempDir,
}

impl Program {
    pub(crate) fn build(name: &str) -> Self {
        Self::build_with(WRAPPERS[0], name)
    }

    pub(crate) fn build_with(wrapper: &str, name: &str) -> Self {
        let folder = TempDir::new().unwrap();
        let path = folder.path().join(name);
        let flags = ["-O1", "-Wall", "-Wextra", "-Werror", "-pthread", "-o"];
        stdout(command(installed(wrapper)).arg(source(name)).args(flags).arg(&path));
        Self { path, _folder: folder }
    }

    pub(crate) fn job(&self, ranks: usize, settings: &[(&str, &str)]) -> Command {
        let mut job = command(installed("bin/mpiexec"));
        job.args(["-n", &ranks.to_string()]).arg(&self.path).envs(settings.iter().copied());
        job
    }
}

/// Runs a job of a program from `tests/c`, in which every rank must reach the end.
#[track_caller]
pub(crate) fn assert_passes(job: &mut Command, ranks: usize) {
    let output = stdout(job);
    for rank in 0..ranks {
        assert!(output.contains(&format!("rank {rank} of {ranks} passed")), "{job:?}:\n{output}");
    }
}
