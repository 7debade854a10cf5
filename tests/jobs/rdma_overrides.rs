//! The `rdma` overrides, with writes emulated over tcp.

use crate::harness::{Ended, Job, LIBFABRICS, full_or_sample, job};

const FLAT: (&str, &str) = ("NOLOCAL=1", "rdma");
const TWO_HOSTS: (&str, &str) = ("NUM_CLIQUES=2", "hier_rdma");
const THREE_HOSTS: (&str, &str) = ("NUM_CLIQUES=3", "hier_rdma");

/// The counts lie on both sides of what a slot holds.
const SHORT: &str = "collectives --forms blocking,nonblocking --counts 0,1,3,27,28";

fn writing(ranks: u32, layout: &str, scenario: &str) -> Job {
    job(ranks, scenario).with(&format!("RANKWISE_RDMA_COLLECTIVES=on MPIR_CVAR_{layout}"))
}

fn served(ended: &Ended, family: &str) -> [bool; 3] {
    ["barrier", "bcast", "allreduce"].map(|collective| ended.overridden(collective, family) > 0)
}

#[test]
fn writes_serve_short_calls_among_ranks_and_among_leaders() {
    let whole = [(2, FLAT), (3, FLAT), (4, FLAT), (5, FLAT), (6, FLAT), (7, FLAT), (3, TWO_HOSTS), (7, THREE_HOSTS)];
    for &(ranks, (layout, family)) in full_or_sample(&whole[..], &[(2, FLAT), (5, FLAT), (5, THREE_HOSTS)]) {
        assert_eq!(served(&writing(ranks, layout, SHORT).succeed(), family), [true; 3]);
    }
    for libfabric in LIBFABRICS {
        writing(4, FLAT.0, &format!("{SHORT} --on split,world --sample 3")).libfabric(libfabric).succeed();
    }
}

#[test]
fn the_gate_and_the_setting_turn_writes_off_and_offload_comes_first() {
    for setting in ["MPIR_CVAR_DEVICE_COLLECTIVES=none", "RANKWISE_RDMA_COLLECTIVES=off", "RANKWISE_OFFLOAD=on"] {
        let ended = writing(2, FLAT.0, "communicators 1 8 1").with(setting).succeed();
        assert_eq!(served(&ended, "rdma"), [false; 3]);
    }
}

#[test]
fn writes_serve_calls_in_flight_and_late_ranks() {
    for (layout, family) in [FLAT, TWO_HOSTS] {
        for scenario in ["in-flight", "wakeups"] {
            assert!(writing(3, layout, scenario).succeed().overridden("allreduce", family) > 0);
        }
    }
}

#[test]
fn all_ranks_fall_back_together_when_slots_run_out_and_slots_return() {
    // The pool has 256 links, and a communicator of three takes two. It serves the last two of six calls, in each round.
    let calls = writing(3, FLAT.0, "communicators 150 6 3").succeed().overridden("allreduce", "rdma");
    assert!((127 * 2 * 3..=128 * 2 * 3).contains(&calls), "{calls}");
}

#[test]
fn a_root_that_runs_ahead_overwrites_nothing() {
    for (ranks, (layout, family)) in [(2, FLAT), (7, FLAT), (5, THREE_HOSTS)] {
        assert!(writing(ranks, layout, "late-bcasts").succeed().overridden("bcast", family) > 300);
    }
}
