//! Running jobs under a time limit.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};
use std::{env, thread};

use rustix::process::{Pid, PidfdFlags, Signal, kill_process, pidfd_open, pidfd_send_signal};
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use tempfile::TempDir;

pub(crate) const RANKWISE: &str = env!("CARGO_BIN_EXE_rankwise");
const LIMIT: Duration = Duration::from_secs(60);

/// `rankwise run` with options, which are separated by spaces.
pub(crate) fn run(options: &str) -> Command {
    let mut command = Command::new(RANKWISE);
    command.arg("run").args(options.split_whitespace()).stdin(Stdio::null());
    command
}

/// A job of shell scripts, in which `pmi REQUEST` talks to the launcher.
pub(crate) fn script(options: &str, text: &str) -> Command {
    let mut command = run(options);
    let prelude = r#"pmi() { echo "cmd=$*" >&$PMI_FD; read -r reply <&$PMI_FD; }; init() { pmi init pmi_version=1; }"#;
    command.args(["bash", "-c", &format!("{prelude}\n{text}")]);
    command
}

/// A path in the installed tree.
pub(crate) fn installed(path: &str) -> PathBuf {
    let unset = "RANKWISE_TEST_PREFIX is not set; set it to the PREFIX of a `make install`, or run `make test`";
    Path::new(&env::var_os("RANKWISE_TEST_PREFIX").expect(unset)).canonicalize().unwrap().join(path)
}

/// A new folder with the program `name`, built from the C file of that name for the installed library.
pub(crate) fn build_c(name: &str) -> TempDir {
    let (folder, source) = (tempfile::tempdir().unwrap(), format!("{}/tests/run/{name}.c", env!("CARGO_MANIFEST_DIR")));
    finish(Command::new(installed("bin/mpicc")).args([&source, "-o", name]).current_dir(&folder)).succeeded();
    folder
}

/// Runs a command to its end.
pub(crate) fn finish(command: &mut Command) -> Ended {
    Running::start(command).finish()
}

/// A process that is killed when dropped or out of time.
pub(crate) struct Running {
    pub(crate) child: Child,
    pub(crate) stdout: Option<BufReader<ChildStdout>>,
    _watchdog: mpsc::Sender<()>,
}

impl Running {
    pub(crate) fn start(command: &mut Command) -> Self {
        Self::within(LIMIT, command)
    }

    fn within(limit: Duration, command: &mut Command) -> Self {
        let spawned = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        let mut child = spawned.unwrap_or_else(|error| panic!("cannot start {command:?}: {error}; run ci/setup"));
        let process = pidfd_open(Pid::from_child(&child), PidfdFlags::empty()).unwrap();
        let (_watchdog, dropped) = mpsc::channel();
        thread::spawn(move || {
            let _ = dropped.recv_timeout(limit);
            pidfd_send_signal(process, Signal::KILL)
        });
        Self { stdout: child.stdout.take().map(BufReader::new), child, _watchdog }
    }

    /// The next lines of standard output.
    pub(crate) fn lines(&mut self, count: usize) -> Vec<String> {
        let mut lines = self.stdout.as_mut().unwrap().lines();
        (0..count).map(|_| lines.next().expect("the output ended early").unwrap()).collect()
    }

    pub(crate) fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub(crate) fn finish(mut self) -> Ended {
        let mut stderr = self.child.stderr.take().unwrap();
        let stderr = thread::spawn(move || std::io::read_to_string(&mut stderr).unwrap());
        let mut stdout = Vec::new();
        if let Some(pipe) = &mut self.stdout {
            pipe.read_to_end(&mut stdout).unwrap();
        }
        Ended { status: self.child.wait().unwrap().code(), stdout, stderr: stderr.join().unwrap() }
    }
}

pub(crate) struct Ended {
    pub(crate) status: Option<i32>,
    pub(crate) stdout: Vec<u8>,
    pub(crate) stderr: String,
}

impl Ended {
    pub(crate) fn sorted_lines(&self) -> Vec<&str> {
        let mut lines: Vec<_> = str::from_utf8(&self.stdout).unwrap().lines().collect();
        lines.sort();
        lines
    }

    #[track_caller]
    pub(crate) fn succeeded(self) -> Self {
        assert_eq!(self.status, Some(0), "{}", self.stderr);
        self
    }

    /// Checks the status, and that one line with all these words explains it.
    #[track_caller]
    pub(crate) fn failed(self, status: i32, words: &[&str]) -> Self {
        assert_eq!((self.status, self.stderr.lines().count()), (Some(status), 1), "{}", self.stderr);
        assert!(words.iter().all(|word| self.stderr.contains(word)), "{}", self.stderr);
        self
    }
}

/// Waits until none of the processes whose ids are in `lines` still runs.
#[track_caller]
pub(crate) fn assert_gone(lines: &[String]) {
    for pid in lines.iter().flat_map(|line| line.split(' ')) {
        let stat = format!("/proc/{}/stat", pid.parse::<u32>().unwrap());
        eventually(|| std::fs::read_to_string(&stat).ok().is_none_or(|stat| stat.contains(") Z ")).then_some(()));
    }
}

/// Tries until there is a result.
#[track_caller]
pub(crate) fn eventually<T>(mut attempt: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        match attempt() {
            Some(result) => return result,
            None => assert!(start.elapsed() < LIMIT, "it never happened"),
        }
        thread::sleep(Duration::from_millis(10));
    }
}

/// A new terminal's keyboard, and the terminal.
pub(crate) fn terminal() -> (File, OwnedFd) {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let keyboard = File::from(openpt(flags).unwrap());
    unlockpt(&keyboard).unwrap();
    let terminal = ioctl_tiocgptpeer(&keyboard, flags).unwrap();
    (keyboard, terminal)
}

/// Has `command` run the calling test alone, with `marker` set.
pub(crate) fn rerun_test(mut command: Command, marker: &str) -> Command {
    let test = thread::current().name().unwrap().to_owned();
    command.arg(env::current_exe().unwrap()).args(["--exact", &test, "--nocapture", "-q"]).env(marker, "1");
    command
}

/// Whether this process runs under `script`, one of those in `ci/` that make namespaces, with any options. If not, it
/// runs the calling test there and checks that it passed, so that the caller has nothing left to do.
pub(crate) fn in_namespaces(script: &str) -> bool {
    const INSIDE: &str = "TEST_IN_NAMESPACES";
    const NOT_ALLOWED: i32 = 77;
    if env::var_os(INSIDE).is_some() {
        return true;
    }
    let mut words = script.split(' ');
    let mut script = Command::new(format!("{}/../ci/{}", env!("CARGO_MANIFEST_DIR"), words.next().unwrap()));
    script.args(words);
    let ended = Running::within(4 * LIMIT, rerun_test(script, INSIDE).stdin(Stdio::null())).finish();
    assert_ne!(ended.status, Some(NOT_ALLOWED), "this user lacks a privilege that the test needs: {}", ended.stderr);
    assert!(String::from_utf8_lossy(&ended.succeeded().stdout).contains("1 passed"));
    false
}

/// Sends all of a job's traffic through libfabric's tcp provider, on loopback.
pub(crate) const OVER_TCP: [(&str, &str); 3] =
    [("FI_TCP_IFACE", "lo"), ("FI_PROVIDER", "tcp"), ("MPIR_CVAR_NOLOCAL", "1")];
