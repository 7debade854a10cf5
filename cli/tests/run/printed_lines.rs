//! A line that a rank has printed reaches the user, however the job then ends.

use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, fs, thread};

use rustix::process::Signal;

use crate::harness::{
    Ended, Running, assert_gone, build_c, eventually, finish, in_namespaces, installed, rerun_test, run, script,
};
use crate::pmi::hydras;

const AS_RUST_RANK: &str = "RANKWISE_TEST_AS_PRINTER";
/// A rank other than 0 of `printer.c`'s job.
const PYTHON: &str = "
import ctypes, sys
print('Python before')
mpi = ctypes.CDLL(sys.argv[1])
mpi.MPI_Init(None, None)
print('Python', 'after')
mpi.MPI_Barrier(0x44000000)
mpi.MPI_Barrier(0x44000000)";

#[derive(Clone, Copy, Debug)]
enum Ending {
    /// What rank 0 is told to do.
    Input(&'static str),
    /// What the launcher is sent.
    Signal(Signal),
}

/// Starts a job whose rank 0 is `printer.c`, and ends it once all have printed.
fn end_after_printing(mut job: Command, folder: &Path, ending: Ending) -> Ended {
    let mut job = Running::start(job.current_dir(folder).env_remove("PYTHONUNBUFFERED").stdin(Stdio::piped()));
    eventually(|| fs::remove_file(folder.join("printed")).ok());
    let mut stdin = job.child.stdin.take().unwrap();
    match ending {
        Ending::Input(input) => stdin.write_all(input.as_bytes()).unwrap(),
        Ending::Signal(signal) => job.signal(signal),
    }
    job.finish()
}

#[test]
fn lines_in_any_language_outlive_a_crash_an_abort_and_a_kill() {
    if env::var_os(AS_RUST_RANK).is_some() {
        println!("Rust before");
        let mut universe = rankwise::init().unwrap();
        let world = universe.world();
        println!("Rust after");
        world.barrier().unwrap();
        return world.barrier().unwrap();
    }
    let (folder, libraries) = (build_c("printer"), installed("lib"));
    let mut gfortran = Command::new("gfortran");
    gfortran.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/run/printer.f90")).args(["-o", "fortran", "-lmpi", "-L"]);
    gfortran.arg(&libraries).args(["-Xlinker", "-rpath", "-Xlinker"]).arg(&libraries);
    finish(gfortran.current_dir(&folder)).succeeded();

    let expected =
        ["C", "C", "Fortran", "Python", "Rust"].map(|name| [format!("{name} after"), format!("{name} before")]);
    let mut expected = expected.concat();
    expected.sort();
    for (ending, status) in [
        (Ending::Input("crash"), Some(139)),
        (Ending::Input("abort"), Some(7)),
        (Ending::Signal(Signal::TERM), Some(143)),
        (Ending::Signal(Signal::INT), Some(130)),
        (Ending::Signal(Signal::KILL), None),
    ] {
        let mut job = run("-n 2 ./printer : ./fortran : python3 -c");
        job.arg(PYTHON).arg(libraries.join("libmpi.so.12")).arg(":").env_remove("LD_LIBRARY_PATH");
        let ended = end_after_printing(rerun_test(job, AS_RUST_RANK), folder.path(), ending);
        let mut lines = ended.sorted_lines();
        lines.retain(|line| line.ends_with(" before") || line.ends_with(" after"));
        assert_eq!(lines, expected, "{ending:?}: {}", ended.stderr);
        assert_eq!(ended.status, status, "{ending:?}: {}", ended.stderr);
    }
}

#[test]
fn a_program_that_chooses_its_own_buffering_keeps_it() {
    let folder = build_c("printer");
    for (command, printed) in [("./printer", "C before\nC after\n"), ("./printer full", "")] {
        let mut job = run(command);
        job.env_remove("LD_LIBRARY_PATH");
        assert_eq!(end_after_printing(job, folder.path(), Ending::Input("crash")).stdout, printed.as_bytes());
    }
    let ended = finish(run("printenv PYTHONUNBUFFERED").env("PYTHONUNBUFFERED", ""));
    assert_eq!(ended.succeeded().stdout, b"\n");
}

/// Checks that the lines of `ranks` arrive while the job still runs.
fn assert_lines_are_not_held_back(mut launcher: Command, ranks: usize) {
    let folder = build_c("printer");
    launcher.arg("./printer").current_dir(&folder).env_remove("LD_LIBRARY_PATH");
    let mut job = Running::start(launcher.stdin(Stdio::piped()));
    let mut lines = job.lines(2 * ranks);
    lines.sort();
    assert_eq!(lines, [vec!["C after"; ranks], vec!["C before"; ranks]].concat());
    job.child.stdin.take().unwrap().write_all(b"finish\n").unwrap();
    job.finish().succeeded();
}

#[test]
fn lines_are_not_held_back_under_hydra_or_without_a_launcher() {
    assert_lines_are_not_held_back(Command::new("env"), 1);
    hydras().into_iter().for_each(|hydra| assert_lines_are_not_held_back(hydra, 3));
}

#[test]
fn lines_are_not_held_back_under_srun() {
    if in_namespaces("slurm") {
        for protocol in ["--mpi=pmi2", "--mpi=pmix"] {
            let mut srun = Command::new("srun");
            srun.args(["-n", "2", protocol]);
            assert_lines_are_not_held_back(srun, 2);
        }
    }
}

#[test]
fn a_slow_reader_gets_all_that_was_printed_before_a_kill() {
    // Each rank's 59 kB fit its own pipe, but together they do not fit the reader's.
    let text = "seq 12000; echo $$ >partial.$PMI_RANK; mv partial.$PMI_RANK pid.$PMI_RANK; exec sleep 300";
    for signal in [Signal::TERM, Signal::INT, Signal::KILL] {
        let folder = tempfile::tempdir().unwrap();
        let job = Running::start(script("-n 24", text).current_dir(&folder));
        let pid = |rank| eventually(|| fs::read_to_string(folder.path().join(format!("pid.{rank}"))).ok());
        let pids = Vec::from_iter((0..24).map(|rank| pid(rank).trim().to_owned()));
        job.signal(signal);
        assert_gone(&pids);
        thread::sleep(Duration::from_millis(1500));
        assert_eq!(job.finish().sorted_lines().len(), 24 * 12000, "{signal:?}");
    }
}

#[test]
fn ranks_can_still_print_when_their_host_is_told_to_stop() {
    if !in_namespaces("hosts") {
        return;
    }
    // A scheduler signals the process that it has started on the host, which is the parent of the rank's parent.
    let stop_host = "kill $(awk '/^PPid/ {print $2}' /proc/$PPID/status); while :; do sleep 0.05; done";
    let ended = finish(&mut script("-hosts n1", &format!("trap 'echo saved; exit 4' TERM; {stop_host}")));
    assert_eq!(ended.failed(4, &["rank 0 on n1"]).stdout, b"saved\n");
    let ended = finish(&mut script("-hosts n1", &format!("trap 'echo deaf' TERM; {stop_host}")));
    assert_eq!(ended.failed(1, &["lost the host n1", "rank 0", "signal"]).stdout, b"deaf\n");
}
