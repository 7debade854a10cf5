//! Ranks that disagree about a collective are told so, and ranks that are only late are not.

use crate::harness::{full_or_sample, job};

/// Both sides of the gate, on shared memory, on tcp, on both, and with RDMA writes.
const PATHS: [&str; 5] = [
    "",
    "MPIR_CVAR_NOLOCAL=1",
    "MPIR_CVAR_DEVICE_COLLECTIVES=none",
    "MPIR_CVAR_NUM_CLIQUES=2",
    "MPIR_CVAR_NOLOCAL=1 RANKWISE_RDMA_COLLECTIVES=on",
];

/// Runs three ranks, and checks that one is told of `usual` on some rank and of `odd` on rank `rank`.
fn check(calls: &str, rank: u32, [usual, odd]: [&str; 2]) {
    let settings = PATHS.into_iter().flat_map(|path| [(path, 0, 0), (path, 8, 0), (path, 8, 100), (path, 0, 100)]);
    let settings = settings
        .enumerate()
        .filter(|(index, _)| full_or_sample(true, index % 5 == calls.len() % 5 || *index < 8 && index % 4 == 1));
    std::thread::scope(|scope| {
        for (_, (path, before, after)) in settings {
            scope.spawn(move || {
                let after = if calls.contains("none") { 0 } else { after };
                let arguments = format!("mismatch {calls} --rank {rank} --before {before} --after {after}");
                let ended = job(3, &arguments).with(path).finish();
                let said = [ended.stdout, ended.stderr].concat();
                let phrases = [format!("{usual} on rank "), format!("{odd} on rank {rank}")];
                let names_both = |line: &str| phrases.iter().all(|phrase| line.contains(phrase));
                let place = format!("collective {} on ", before + 1);
                let mut errors = said.lines().filter(|line| !line.contains("exited with status")).peekable();
                assert!(errors.peek().is_some(), "{} said nothing", ended.command);
                assert!(errors.all(|line| names_both(line) && line.contains(&place)), "{}\n{said}", ended.command);
            });
        }
    });
}

#[test]
fn two_roots_that_only_send() {
    check("bcast:0:3 bcast:2:3", 2, ["root 0", "root 2"]);
}

#[test]
fn roots_that_wait_for_each_other() {
    check("bcast:0:3 bcast:1:3", 0, ["root 0", "root 1"]);
}

#[test]
fn another_root_of_a_long_reduction() {
    check("reduce:0:100000 reduce:1:100000", 1, ["root 0", "root 1"]);
}

#[test]
fn another_operation() {
    check("allreduce:0:3 allreduce:0:3:max", 2, ["operation MPI_SUM", "operation MPI_MAX"]);
}

#[test]
fn another_count() {
    check("bcast:0:3 bcast:0:4", 1, ["24 bytes", "32 bytes"]);
}

#[test]
fn counts_that_choose_different_algorithms() {
    check("allreduce:0:1 allreduce:0:100000", 2, ["8 bytes", "800000 bytes"]);
}

#[test]
fn no_data_on_one_rank() {
    check("allreduce:0:2 allreduce:0:0", 0, ["16 bytes", " 0 bytes"]);
}

#[test]
fn another_collective() {
    check("barrier:0:0 bcast:0:3", 2, ["barrier", "bcast"]);
}

#[test]
fn a_rank_that_finalizes_instead() {
    check("barrier:0:0 none", 1, ["barrier", "MPI_Finalize or MPI_Comm_free"]);
}

#[test]
fn a_communicator_that_is_freed_afterwards_leaves_the_others_working() {
    check("bcast:0:3 bcast:2:3 --dup", 2, ["root 0", "root 2"]);
}

#[test]
fn ranks_that_are_late_or_far_ahead_raise_no_alarm() {
    std::thread::scope(|scope| {
        for path in PATHS {
            scope.spawn(move || assert_eq!(job(3, "late-ranks").with(path).succeed().stderr, ""));
        }
    });
}
