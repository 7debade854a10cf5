//! Ranks and launchers that are killed or stopped at seeded points of collectives.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use crate::harness::{Ended, Job, LIBFABRICS, Libfabric, TIME_LIMIT, full_or_sample, job};

/// On shared memory, with and without overrides and single copies; on tcp; and on both.
const PATHS: [&str; 6] = [
    "",
    "MPIR_CVAR_NOLOCAL=1",
    "MPIR_CVAR_DEVICE_COLLECTIVES=none RANKWISE_SHM_SINGLE_COPY=off",
    "MPIR_CVAR_NUM_CLIQUES=2",
    "MPIR_CVAR_DEVICE_COLLECTIVES=none RANKWISE_SHM_SINGLE_COPY=on",
    "MPIR_CVAR_NOLOCAL=1 RANKWISE_RDMA_COLLECTIVES=on",
];

/// Calls `run` with each seed, a rank count, and a job whose `arguments` end with the seed. Several run at a time.
fn for_seeds(seeds: usize, arguments: &str, run: impl Fn(usize, usize, Job) + Sync) {
    let seeds: Vec<_> = (0..seeds).collect();
    let run = |seed: usize| {
        let ranks = 3 + seed / PATHS.len() % 3;
        run(seed, ranks, job(ranks as u32, &format!("{arguments} {seed}")).with(PATHS[seed % PATHS.len()]));
    };
    for batch in seeds.chunks(3) {
        std::thread::scope(|scope| batch.iter().for_each(|&seed| drop(scope.spawn(move || run(seed)))));
    }
}

fn eventually(mut holds: impl FnMut() -> bool) -> bool {
    let started = Instant::now();
    while !holds() {
        if started.elapsed() > TIME_LIMIT {
            return false;
        }
        std::thread::sleep(Duration::from_millis(5));
    }
    true
}

/// The job's shared memory has no name, so it goes with the last process that maps it.
fn check_nothing_is_left(ended: &Ended, ranks: usize) {
    let ids: Vec<u32> = ended.lines().iter().filter_map(|line| line.split_once(' ')?.0.parse().ok()).collect();
    assert_eq!(ids.len(), ranks, "{}\n{}", ended.command, ended.stdout);
    let is_left =
        |id| fs::read_to_string(format!("/proc/{id}/cmdline")).is_ok_and(|line| line.contains("rank-failure"));
    assert!(eventually(|| !ids.iter().any(is_left)), "{} left a rank behind", ended.command);
}

#[test]
fn survivors_get_right_data_or_the_name_of_the_dead() {
    for_seeds(full_or_sample(144, 12), "--survive rank-failure killed", |_, ranks, job| {
        let ended = job.finish();
        ended.check_survivors(ranks, "SIGKILL");
        check_nothing_is_left(&ended, ranks);
    });
}

/// A job on the three hosts of `ci/hosts`.
fn on_three_hosts(arguments: &str) -> Job {
    const HOSTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../ci/hosts");
    assert!(
        Command::new(HOSTS).arg("true").status().unwrap().success(),
        "this test needs the right to make namespaces"
    );
    let mut command = Command::new(HOSTS);
    command
        .args([env!("CARGO_BIN_EXE_rank"), "-n", "3", "--hosts", "n1,n2,n3", "--survive"])
        .args(arguments.split(' '));
    Job::new(command).with("FI_PROVIDER=tcp")
}

/// Runs each job that `make` gives for a seed, several at a time, and checks its survivors.
fn check_cut_links(seeds: usize, make: impl Fn(usize) -> Job) {
    let mut jobs: Vec<_> = (0..seeds).map(make).collect();
    while !jobs.is_empty() {
        let batch = jobs.drain(jobs.len().saturating_sub(4)..);
        std::thread::scope(|scope| {
            batch.for_each(|job| drop(scope.spawn(move || job.finish().check_survivors(3, "lost the host"))));
        });
    }
}

#[test]
fn survivors_of_a_cut_link_get_the_same() {
    check_cut_links(full_or_sample(8, 2), |seed| on_three_hosts(&format!("rank-failure cut-off {seed}")));
}

/// Has a job use `tcp;ofi_rxm`, which moves long messages by a rendezvous of its own, in either libfabric and by either method.
fn over_rxm(job: Job, seed: usize) -> Job {
    let job = job.networked().set("FI_PROVIDER", "tcp;ofi_rxm").libfabric(LIBFABRICS[seed % 2]);
    job.set("RANKWISE_OFI_BULK", if seed % 5 == 4 { "read" } else { "auto" })
}

/// Kills a rank amid long messages for each seed, several jobs at a time, and checks the survivors.
fn check_kills(seeds: usize, configure: impl Fn(Job, usize) -> Job + Sync) {
    let seeds: Vec<_> = (0..seeds).collect();
    let run = |seed| configure(job(3, &format!("--survive long-messages {seed}")), seed).finish();
    for batch in seeds.chunks(3) {
        std::thread::scope(|scope| {
            batch.iter().for_each(|&seed| drop(scope.spawn(move || run(seed).check_survivors(3, "SIGKILL"))));
        });
    }
}

#[test]
fn survivors_of_a_kill_amid_long_messages_over_rxm_get_their_error() {
    check_kills(full_or_sample(200, 9), over_rxm);
}

#[test]
fn survivors_of_a_kill_amid_long_messages_get_their_error_on_the_other_providers() {
    let providers = [(Libfabric::Recent, "tcp"), (Libfabric::System, "net")];
    check_kills(full_or_sample(36, 3), |job, seed| match providers.get(seed % 3) {
        Some(&(libfabric, provider)) => job.networked().libfabric(libfabric).set("FI_PROVIDER", provider),
        None => job,
    });
}

/// A rank that dies while it writes to a survivor's queue in this provider blocks that queue for good.
#[test]
fn on_libfabrics_shm_provider_survivors_carry_on_or_are_told_why_not() {
    for seed in (2..).step_by(4).take(full_or_sample(12, 2)) {
        let ended = job(3, &format!("--survive long-messages {seed}")).networked().set("FI_PROVIDER", "shm").finish();
        for line in ended.lines() {
            // The provider leaves behind the file of each process that does not close its endpoint.
            let _ = fs::remove_file(format!(
                "/dev/shm/{}:{}:0",
                line.split(' ').next().unwrap(),
                fs::metadata("/proc/self").unwrap().uid()
            ));
        }
        if !ended.stderr.contains("libfabric's shm provider, which then delivers nothing more") {
            ended.check_survivors(3, "SIGKILL");
        }
    }
}

#[test]
fn survivors_of_a_cut_link_amid_long_messages_over_rxm_get_their_error() {
    check_cut_links(full_or_sample(20, 4), |seed| {
        over_rxm(on_three_hosts(&format!("long-messages --cut-off {seed}")), seed)
    });
}

#[test]
fn a_stopped_rank_is_not_taken_for_dead() {
    for_seeds(full_or_sample(18, 3), "--survive rank-failure stopped", |_, ranks, job| {
        let ended = job.succeed();
        assert_eq!(ended.stderr, "", "{}", ended.command);
        check_nothing_is_left(&ended, ranks);
    });
}

#[test]
fn killing_the_launcher_or_pressing_ctrl_c_ends_every_rank() {
    for_seeds(full_or_sample(36, 4), "rank-failure none", |seed, ranks, job| {
        let ended = job.finish_by(tempfile::tempdir().unwrap().path(), |command, [out, err]| {
            command.stdin(Stdio::null()).stdout(File::create(out).unwrap()).stderr(File::create(err).unwrap());
            let mut launcher = command.process_group(0).spawn().unwrap();
            let is_running = eventually(|| fs::read_to_string(out).unwrap().lines().count() == ranks);
            std::thread::sleep(Duration::from_micros(fastrand::Rng::with_seed(seed as u64).u64(..20_000)));
            // A terminal signals its whole foreground group.
            let id = launcher.id() as libc::pid_t;
            let (target, signal) =
                if (seed + seed / PATHS.len()).is_multiple_of(2) { (id, libc::SIGKILL) } else { (-id, libc::SIGINT) };
            // SAFETY: the target is this test's child, which has not been waited for, or that child's group.
            unsafe { libc::kill(target, signal) };
            let has_ended = eventually(|| launcher.try_wait().unwrap().is_some());
            launcher.kill().unwrap();
            let status = launcher.wait().unwrap();
            (is_running && has_ended).then(|| status.code().unwrap_or(-1))
        });
        assert!(!ended.succeeded && !ended.stderr.contains("word "), "{}\n{}", ended.command, ended.stderr);
        check_nothing_is_left(&ended, ranks);
    });
}

#[test]
fn neighbours_notice_a_death_that_the_launcher_keeps_to_itself() {
    let mut hydra = Command::new("mpiexec.hydra");
    hydra.args(["-launcher", "fork", "-hosts", "127.0.0.1", "-iface", "lo", "-l", "-n", "3"]);
    // The victim's shell lives on, so that Hydra notices nothing until a survivor gives up on finalize.
    hydra.args(["sh", "-c", r#""$@" || { [ $? -eq 137 ] && exec sleep 200; }"#, "-"]);
    hydra.args([env!("CARGO_BIN_EXE_rank"), "rank-failure", "killed", "1"]);
    let ended = Job::new(hydra).finish();
    assert!(ended.stderr.contains("lost contact with rank"), "{}", ended.stderr);
    assert_eq!(ended.stdout.matches("survived").count(), 2, "{}{}", ended.stdout, ended.stderr);
}
