//! The host that has the RDMA device, and the proof that a job used it.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use crate::harness::{Ended, Job};
use crate::shell::{Shell, lock_device, shared_folder};

/// The largest MTU of InfiniBand and RoCE.
const PACKET_BYTES: u64 = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Network {
    Verbs,
    Ofi,
}

impl Network {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Verbs => "verbs",
            Self::Ofi => "ofi",
        }
    }

    /// Sends all of `job`'s traffic through this network.
    pub(crate) fn force(self, job: Job) -> Job {
        job.networked().set("RANKWISE_NETWORK", self.name())
    }

    pub(crate) fn job(self, ranks: u32, arguments: &str) -> Job {
        self.force(Job::scenario(ranks, arguments))
    }

    /// Runs `job` as the user of the tests, and checks that it succeeds with nothing on standard error, over RDMA.
    pub(crate) fn run(self, job: Job) -> Ended {
        let ended = self.run_as(User::Tester, job);
        assert_eq!(ended.stderr, "", "{}", ended.command);
        ended
    }

    /// Checks that `job` succeeds over RDMA.
    pub(crate) fn run_as(self, user: User, job: Job) -> Ended {
        let (ended, packets) = run(user, job);
        self.check_used(&ended, packets);
        ended
    }

    /// Checks that the ranks chose this network, and that `packets` are enough for what they gave it.
    pub(crate) fn check_used(self, ended: &Ended, packets: u64) {
        for transports in ended.stats.iter().map(|rank| &rank["transports"]) {
            match self {
                Self::Verbs => assert!(transports["verbs"]["device"].is_string(), "{transports}"),
                Self::Ofi => assert_eq!(transports["ofi"]["provider"], "verbs;ofi_rxm"),
            }
        }
        // Bytes that a rendezvous exposes for reading count as sent, even if a short receive leaves some unread.
        let bytes = ended.sent_bytes(self.name());
        assert!(
            bytes > 0 && packets > bytes / PACKET_BYTES / 2,
            "{packets} packets for {bytes} bytes: {}",
            ended.command
        );
    }
}

#[derive(Clone, Copy)]
pub(crate) enum User {
    /// Whoever runs the tests, which in the guest is root.
    Tester,
    /// Not root, and able to lock this many KiB.
    Ordinary(u64),
}

/// A path in the installed tree.
pub(crate) fn installed(path: &str) -> PathBuf {
    Path::new(&std::env::var_os("RANKWISE_TEST_PREFIX").expect("RANKWISE_TEST_PREFIX is not set; run `make test`"))
        .join(path)
}

fn has_active_device() -> bool {
    let entries = |folder: &Path| fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path());
    let mut ports = entries(Path::new("/sys/class/infiniband")).flat_map(|device| entries(&device.join("ports")));
    // A container may show devices that it does not let anybody open.
    Path::new("/dev/infiniband").exists()
        && ports.any(|port| fs::read_to_string(port.join("state")).is_ok_and(|state| state.contains(": ACTIVE")))
}

/// The command behind which a job runs as `user`.
fn wrapper_for(shell: &mut Shell, user: User) -> String {
    let User::Ordinary(kibibytes) = user else { return String::new() };
    let limit = format!("prlimit --memlock={}", kibibytes << 10);
    let is_allowed = shell.ask(&format!("{limit} true 2>/dev/null; echo $?")) == 0;
    assert!(is_allowed, "this test needs {kibibytes} KiB of locked memory, which is above `ulimit -Hl`");
    // The one privilege that stays is to read files, since the programs may lie in root's home.
    let nobody = "setpriv --reuid 65534 --regid 65534 --clear-groups --inh-caps +dac_read_search --ambient-caps +dac_read_search";
    if shell.ask("echo $EUID") == 0 { format!("{limit} {nobody}") } else { limit }
}

/// Checks that `job` succeeds, and counts the packets sent meanwhile.
pub(crate) fn run(user: User, job: Job) -> (Ended, u64) {
    let (ended, packets) = attempt(user, job);
    assert!(ended.succeeded, "{}\n{}{}", ended.command, ended.stdout, ended.stderr);
    (ended, packets)
}

/// As [`run`], for a job that may fail.
pub(crate) fn attempt(user: User, job: Job) -> (Ended, u64) {
    static HOST: Mutex<Option<Shell>> = Mutex::new(None);
    let (_lock, mut host) = (lock_device(), HOST.lock().unwrap_or_else(PoisonError::into_inner));
    // A shell is put back only if it has answered, so a guest that dies fails one test.
    let mut shell = match host.take() {
        Some(shell) => shell,
        None if has_active_device() => Shell::here(),
        None => Shell::in_guest(&[]),
    };
    let (wrapper, before) = (wrapper_for(&mut shell, user), shell.packets("*"));
    let outcome = (shell.run(&wrapper, job, shared_folder().path()), shell.packets("*") - before);
    *host = Some(shell);
    outcome
}
