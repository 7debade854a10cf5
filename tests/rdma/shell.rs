//! A shell that runs jobs, on this machine or in a guest.

use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{ChildStdin, ChildStdout, Command, Stdio};
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use tempfile::TempDir;

use crate::harness::{Ended, Job, TIME_LIMIT};

const RXE_VM: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../ci/rxe-vm");
/// The one folder that guests can write to.
const SHARE: &str = env!("CARGO_TARGET_TMPDIR");

/// One test runs at a time, so that the packets that a device counts are its own.
pub(crate) fn lock_device() -> MutexGuard<'static, ()> {
    static DEVICE: Mutex<()> = Mutex::new(());
    DEVICE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Fails the calling test unless guests can run here.
fn require_guests() {
    static OBSTACLE: LazyLock<Option<String>> = LazyLock::new(|| {
        let prepared = Command::new(RXE_VM).arg("--prepare").output().unwrap();
        (!prepared.status.success()).then(|| String::from_utf8_lossy(&prepared.stderr).trim().to_owned())
    });
    if let Some(obstacle) = &*OBSTACLE {
        panic!("this test needs a soft-RoCE guest: {obstacle}");
    }
}

/// A folder that every user of every guest can write to.
pub(crate) fn shared_folder() -> TempDir {
    fs::create_dir_all(SHARE).unwrap();
    let folder = TempDir::new_in(fs::canonicalize(SHARE).unwrap()).unwrap();
    fs::set_permissions(&folder, Permissions::from_mode(0o777)).unwrap();
    folder
}

pub(crate) fn quote(word: impl AsRef<OsStr>) -> String {
    format!("'{}'", word.as_ref().to_str().unwrap().replace('\'', r"'\''"))
}

/// The shell, and with it the guest, ends when its input does: at the latest with this process.
pub(crate) struct Shell {
    input: ChildStdin,
    output: BufReader<ChildStdout>,
}

impl Shell {
    pub(crate) fn here() -> Self {
        Self::start(&mut Command::new("bash"))
    }

    /// Starts to boot a guest, with `variables` for `ci/rxe-vm`.
    pub(crate) fn in_guest(variables: &[(&str, &str)]) -> Self {
        require_guests();
        let mut command = Command::new(RXE_VM);
        command.envs([("RXE_SHARE", SHARE), ("RXE_MEM", "2G"), ("RXE_TIMEOUT", "7200")]);
        Self::start(command.envs(variables.iter().copied()).arg("bash"))
    }

    fn start(command: &mut Command) -> Self {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let shell = Self { input: child.stdin.take().unwrap(), output: BufReader::new(child.stdout.take().unwrap()) };
        std::thread::spawn(move || child.wait());
        shell
    }

    /// Starts `script`, which must print nothing.
    pub(crate) fn tell(&mut self, script: &str) {
        writeln!(self.input, "{script}").expect("the shell has ended");
    }

    /// Runs `script`, which must print one number.
    pub(crate) fn ask(&mut self, script: &str) -> u64 {
        self.tell(script);
        let mut line = String::new();
        assert!(self.output.read_line(&mut line).unwrap() > 0, "the shell ended during: {script}");
        line.trim().parse().unwrap()
    }

    /// The packets that the RDMA devices whose names match `pattern` have sent. Soft-RoCE has the first counter, and
    /// adapters have the second.
    pub(crate) fn packets(&mut self, pattern: &str) -> u64 {
        self.ask(&format!(
            "sum=0; for file in /sys/class/infiniband/{pattern}/ports/*/{{hw_counters/sent_pkts,counters/port_xmit_packets}}; \
             do {{ read -r count <$file; }} 2>/dev/null && ((sum += count)); done; echo $sum",
        ))
    }

    /// Runs `job` behind the words of `wrapper`, with its files in the shared `folder`.
    pub(crate) fn run(&mut self, wrapper: &str, job: Job, folder: &Path) -> Ended {
        job.finish_by(folder, |command, files| {
            let variables = command.get_envs().map(|(name, value)| quote([name, value.unwrap()].join("=".as_ref())));
            let program = [command.get_program()].into_iter().chain(command.get_args()).map(quote);
            let words = variables.chain(program).collect::<Vec<_>>().join(" ");
            let ([out, err], limit) = (files.map(quote), TIME_LIMIT.as_secs());
            let status =
                self.ask(&format!("timeout -k 10 {limit} {wrapper} env -i {words} </dev/null >{out} 2>{err}; echo $?"));
            (status != 124).then_some(status as i32)
        })
    }
}
