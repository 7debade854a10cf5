//! Runs the `rank` program as a job, under a time limit.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;

pub(crate) const TIME_LIMIT: Duration = Duration::from_secs(300);

pub(crate) fn full() -> bool {
    std::env::var_os("RANKWISE_TEST_FULL").is_some_and(|value| value == "1")
}

/// `whole` in a full run, and otherwise `sample`.
pub(crate) fn full_or_sample<T>(whole: T, sample: T) -> T {
    if full() { whole } else { sample }
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Libfabric {
    /// The system's, 1.17 on Debian 12.
    System,
    /// conda-forge's 2.x, which loads far sooner. Without it, which `ci/run-tests` reports, the system's takes its place.
    Recent,
}

pub(crate) const LIBFABRICS: [Libfabric; 2] = [Libfabric::System, Libfabric::Recent];

/// A new folder with `stand-in.so`, built from the C file `name` to replace the functions of the system's libfabric that
/// the linker's version script `versions` lists.
pub(crate) fn build_stand_in(name: &str, versions: &str) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("versions"), versions).unwrap();
    let mut cc = Command::new("cc");
    cc.arg(format!("{}/jobs/{name}.c", env!("CARGO_MANIFEST_DIR"))).current_dir(&folder);
    cc.args("-shared -fPIC -o stand-in.so -Wl,--version-script=versions,--no-as-needed -lfabric -ldl".split(' '));
    assert!(cc.status().unwrap().success());
    folder
}

pub(crate) struct Job(Command);

/// A job of `ranks` that runs the scenario in `arguments`, and whose network is tcp on loopback.
pub(crate) fn job(ranks: u32, arguments: &str) -> Job {
    Job::scenario(ranks, arguments).with("FI_TCP_IFACE=lo FI_NET_IFACE=lo FI_PROVIDER=tcp")
}

impl Job {
    /// What the launcher in `command` starts, with none of the caller's own settings.
    pub(crate) fn new(mut command: Command) -> Self {
        command.env_clear().envs(std::env::vars_os().filter(|(name, _)| name == "PATH" || name == "LD_LIBRARY_PATH"));
        Self(command).libfabric(Libfabric::Recent)
    }

    pub(crate) fn scenario(ranks: u32, arguments: &str) -> Self {
        let mut command = Command::new(env!("CARGO_BIN_EXE_rank"));
        command.args(["-n", &ranks.to_string()]).args(arguments.split_whitespace());
        Self::new(command)
    }

    /// Sets variables, given as `NAME=VALUE` with spaces between them.
    pub(crate) fn with(self, variables: &str) -> Self {
        let pairs = variables.split_whitespace().map(|pair| pair.split_once('=').unwrap());
        pairs.fold(self, |job, (name, value)| job.set(name, value))
    }

    pub(crate) fn set(mut self, name: &str, value: impl AsRef<std::ffi::OsStr>) -> Self {
        self.0.env(name, value);
        self
    }

    /// Sends all traffic through libfabric.
    pub(crate) fn networked(self) -> Self {
        self.with("MPIR_CVAR_NOLOCAL=1")
    }

    pub(crate) fn libfabric(self, which: Libfabric) -> Self {
        let Libfabric::Recent = which else { return self.set("RANKWISE_OFI_LIBRARY", "libfabric.so.1") };
        let peers = std::env::var_os("RANKWISE_TEST_PEERS").expect("RANKWISE_TEST_PEERS is not set; run `make test`");
        let recent = PathBuf::from(peers).join("mpich/lib/libfabric.so.1");
        if recent.exists() { self.set("RANKWISE_OFI_LIBRARY", recent) } else { self.libfabric(Libfabric::System) }
    }

    pub(crate) fn finish(self) -> Ended {
        self.finish_by(tempfile::tempdir().unwrap().path(), |command, [out, err]| {
            command.stdin(Stdio::null()).stdout(File::create(out).unwrap()).stderr(File::create(err).unwrap());
            let (mut launcher, started) = (command.spawn().unwrap(), Instant::now());
            while launcher.try_wait().unwrap().is_none() && started.elapsed() < TIME_LIMIT {
                std::thread::sleep(Duration::from_millis(5));
            }
            // The ranks do not outlive their launcher.
            launcher.kill().unwrap();
            launcher.wait().unwrap().code()
        })
    }

    /// Has `run` run the command with its output and errors in two files of `folder`, and give its status if it ends in time.
    pub(crate) fn finish_by(
        mut self,
        folder: &Path,
        run: impl FnOnce(&mut Command, [&Path; 2]) -> Option<i32>,
    ) -> Ended {
        let [out, err, stats] = ["out", "err", "stats"].map(|name| folder.join(name));
        if self.0.get_envs().all(|(name, _)| name != "RANKWISE_STATS") {
            self.0.env("RANKWISE_STATS", &stats);
        }
        let status = run(&mut self.0, [&out, &err]);
        let files = (0..).map_while(|rank| fs::read(stats.join(format!("rank-{rank}.json"))).ok());
        let stats = files.map(|file| serde_json::from_slice(&file).unwrap()).collect();
        let [stdout, stderr] = [out, err].map(|file| fs::read_to_string(file).unwrap());
        let command = format!("{:?}", self.0);
        assert!(status.is_some(), "{command} did not end in time\n{stderr}");
        Ended { command, succeeded: status == Some(0), stdout, stderr, stats }
    }

    #[track_caller]
    pub(crate) fn succeed(self) -> Ended {
        let ended = self.finish();
        assert!(ended.succeeded, "{}\n{}", ended.command, ended.stderr);
        ended
    }

    /// Checks that the job fails with one message, which has all of `phrases`.
    #[track_caller]
    pub(crate) fn fail_with(self, phrases: &[&str]) {
        let Ended { command, succeeded, stderr, .. } = self.finish();
        assert!(!succeeded && stderr.lines().count() == 1, "{command}\n{stderr}");
        assert!(phrases.iter().all(|phrase| stderr.contains(phrase)), "{phrases:?} are not all in: {stderr}");
    }
}

pub(crate) struct Ended {
    pub(crate) command: String,
    pub(crate) succeeded: bool,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
    /// By rank.
    pub(crate) stats: Vec<Value>,
}

/// Calls by collective, layer and algorithm.
pub(crate) type Calls = BTreeMap<[String; 3], u64>;

impl Ended {
    /// What the ranks printed, without their labels.
    pub(crate) fn lines(&self) -> Vec<&str> {
        self.stdout.lines().map(|line| line.split_once("] ").unwrap().1).collect()
    }

    /// Checks a `rank_failure` job of `ranks`: only the launcher has complained, of the victim alone, and with `cause`.
    #[track_caller]
    pub(crate) fn check_survivors(&self, ranks: usize, cause: &str) {
        let (lines, Self { command, stdout, stderr, .. }) = (self.lines(), self);
        let victim = lines.iter().find_map(|line| line.split_once(' ')).map_or("?", |(_, victim)| victim);
        let survivors = lines.iter().filter(|&&line| line == "survived").count();
        let names_victim = |line: &str| line.contains(&format!("rank {victim}")) && line.contains(cause);
        let is_told = !self.succeeded && !stderr.is_empty() && stderr.lines().all(names_victim);
        assert!(survivors == ranks - 1 && is_told, "{command}\n{stdout}{stderr}");
    }

    pub(crate) fn sent_bytes(&self, transport: &str) -> u64 {
        self.stats.iter().map(|rank| rank["transports"][transport]["sent_bytes"].as_u64().unwrap()).sum()
    }

    /// The bytes that `rank` has counted on each device that it opened, its preferred one first.
    pub(crate) fn rails(&self, rank: usize, transport: &str) -> Vec<(&str, u64)> {
        let rails = self.stats[rank]["transports"][transport]["rails"].as_array().unwrap();
        rails.iter().map(|rail| (rail["device"].as_str().unwrap(), rail["sent_bytes"].as_u64().unwrap())).collect()
    }

    pub(crate) fn calls(&self, rank: usize) -> Calls {
        let entries = self.stats[rank]["collectives"].as_array().unwrap().iter();
        let names = |entry: &Value| ["name", "layer", "algorithm"].map(|key| entry[key].as_str().unwrap().to_owned());
        entries.map(|entry| (names(entry), entry["calls"].as_u64().unwrap())).collect()
    }

    /// The calls of `collective` that an override whose name begins with `family` served. All ranks must agree.
    pub(crate) fn overridden(&self, collective: &str, family: &str) -> u64 {
        let count = |rank| {
            let matching = |[name, layer, algorithm]: &[String; 3]| {
                name == collective && layer == "device" && algorithm.starts_with(family)
            };
            self.calls(rank).iter().filter(|(names, _)| matching(names)).map(|(_, calls)| calls).sum()
        };
        assert!(
            (1..self.stats.len()).all(|rank| count(rank) == count(0)),
            "ranks took different paths: {}",
            self.command
        );
        count(0)
    }
}
