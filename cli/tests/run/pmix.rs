//! Jobs under Slurm's PMIx, which differs from the other launchers in what it tells a rank and in how long it waits.

use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, thread};

use crate::harness::{RANKWISE, finish, in_namespaces, rerun_test};

const BENCH: [&str; 8] = [RANKWISE, "bench", "--ops", "barrier", "--sizes", "8", "--time", "0.001"];

fn srun(options: &str) -> Command {
    let mut command = Command::new("srun");
    command.arg("--mpi=pmix").args(options.split_whitespace()).stdin(Stdio::null());
    command
}

#[test]
fn hosts_may_finish_further_apart_than_slurm_lets_a_fence_wait() {
    const AS_RANK: &str = "TEST_AS_LATE_RANK";
    const FENCE_SECONDS: u64 = 10;
    if env::var_os(AS_RANK).is_some() {
        let mut universe = rankwise::init().unwrap();
        if universe.world().rank() == 0 {
            thread::sleep(Duration::from_secs(FENCE_SECONDS + 6));
        }
        universe.finalize().unwrap();
    } else if in_namespaces(&format!("slurm --pmix-timeout {FENCE_SECONDS}")) {
        finish(rerun_test(srun("-p cluster -N 3 -n 3"), AS_RANK).env("FI_PROVIDER", "tcp")).succeeded();
    }
}

#[test]
fn a_wrapper_that_is_bound_with_its_rank_does_not_make_the_host_oversubscribed() {
    if !in_namespaces("slurm") {
        return;
    }
    let allowed = rustix::thread::sched_getaffinity(None).unwrap();
    let cpus = Vec::from_iter((0..rustix::thread::CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)));
    let has_two = thread::available_parallelism().unwrap().get() > 1;
    for (second, is_oversubscribed) in [(cpus[0], true), (cpus[cpus.len() - 1], !has_two)] {
        // The inner shell stays, as the rank's parent.
        let bind = format!(r#"exec taskset -c $((SLURM_PROCID ? {second} : {})) sh -c '"$@"; exit' - "$@""#, cpus[0]);
        let ended = finish(srun("-n 2 sh -c").args([&bind, "-"]).args(BENCH).env("RANKWISE_LOG", "info")).succeeded();
        let verdict = format!("is_oversubscribed={is_oversubscribed}");
        assert_eq!(ended.stderr.matches(&verdict).count(), 2, "{}", ended.stderr);
    }
}

#[test]
fn the_user_may_name_the_library() {
    if in_namespaces("slurm") {
        let with = |library| finish(srun("-n 2").args(BENCH).env("RANKWISE_PMIX_LIBRARY", library));
        assert_eq!(with("libpmix.so.2").succeeded().stderr, "");
        let ended = with("/no/such/libpmix.so");
        assert!(ended.status != Some(0) && ended.stderr.contains("/no/such/libpmix.so"), "{}", ended.stderr);
    }
}
