//! Other projects' tests and programs, unchanged. `ci/fetch-suites` fetches them into `RANKWISE_TEST_SUITES`.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::support::{OVER_TCP, command, installed, is_full, stdout, suite};

/// The script gives each of its jobs a time limit.
fn run_suite(name: &str, sample: &[&str]) {
    let mut script = Command::new(Path::new(env!("CARGO_MANIFEST_DIR")).join("../ci/run-suite"));
    script.arg(name).args([suite(""), installed("")]).args(if is_full() { &["--full"] } else { sample });
    print!("{}", stdout(&mut script));
}

#[test]
fn mpi4py() {
    run_suite("mpi4py", &["--sample", "2"]);
}

#[test]
fn mpich() {
    run_suite("mpich", &["--sample", "50"]);
}

fn debian_libraries() -> PathBuf {
    suite(&format!("debian/usr/lib/{}-linux-gnu", env::consts::ARCH))
}

/// What one of Debian's programs prints in a job. It asks for `libmpich.so.12`, which must turn out to be Rankwise.
fn run_debian(program: &Path, ranks: &str, arguments: &[&str], settings: &[(&str, &str)]) -> String {
    let library_path = env::join_paths([installed("lib"), debian_libraries()]).unwrap();
    let libraries = stdout(command("ldd").arg(program).env("LD_LIBRARY_PATH", &library_path));
    assert!(libraries.contains(installed("lib/libmpich.so.12").to_str().unwrap()), "{libraries}");

    let folder = TempDir::new().unwrap();
    stdout(command("cp").arg("-r").arg(suite("debian/usr/share/scalapack").join(".")).arg(folder.path()));
    let mut job = command(installed("bin/mpiexec"));
    job.args(["-n", ranks]).arg(program).args(arguments).envs(settings.iter().copied());
    let output = job.env("LD_LIBRARY_PATH", library_path).current_dir(&folder).output().unwrap();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success(), "{job:?}: {}\n{text}", output.status);
    text
}

#[test]
fn netpipe_checks_integrity() {
    // Over the whole range, it repeats each size for as long as a second.
    let arguments: &[&str] = if is_full() { &["-i"] } else { &["-i", "-n", "5"] };
    for settings in [&[], OVER_TCP] {
        let output = run_debian(&suite("debian/usr/bin/NPmpich2"), "2", arguments, settings);
        assert!(output.matches("Integrity check passed").count() >= 20 && !output.contains("failed"), "{output}");
    }
}

#[test]
fn scalapack_testers_pass() {
    // `xdlu` and `xdllt` can hang on MPICH too.
    let others = ["xzqr", "xdinv", "xdls", "xdhrd", "xdbrd", "xdtrd", "xddblu", "xdgblu", "xdptllt"];
    let runs = [("xdqr", 352, &[][..]), ("xdqr", 352, OVER_TCP)].into_iter().chain(others.map(|it| (it, 1, &[][..])));
    for (tester, least, settings) in runs.take(if is_full() { usize::MAX } else { 1 }) {
        let output = run_debian(&debian_libraries().join("scalapack/mpich-tests").join(tester), "4", &[], settings);
        let count = |outcome: &str| -> u32 {
            let counts = output.lines().filter_map(|line| line.trim().strip_suffix(outcome));
            counts.map(|count| count.trim().parse::<u32>().unwrap()).sum()
        };
        assert!(count("tests completed and passed residual checks.") >= least, "{output}");
        assert_eq!(count("tests completed and failed residual checks."), 0, "{output}");
    }
}
