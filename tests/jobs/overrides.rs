//! The gate, and the device's overrides. Every job checks its data against one model, so both sides give the same.

use crate::harness::{Ended, LIBFABRICS, build_stand_in, full_or_sample, job};

const SHM: [&str; 12] = [
    "barrier",
    "bcast",
    "scatter",
    "gather",
    "allgather",
    "alltoall",
    "reduce",
    "allreduce",
    "reduce_scatter",
    "reduce_scatter_block",
    "scan",
    "exscan",
];
const HIER: [&str; 5] = ["barrier", "bcast", "reduce", "allreduce", "allgather"];
/// These pay only while they are short. The scans also need each host's ranks to be consecutive.
const HIER_SHORT: [&str; 6] = ["scatter", "gather", "alltoall", "reduce_scatter_block", "scan", "exscan"];
const OFFLOAD: [&str; 5] = ["barrier", "bcast", "allreduce", "allgather", "scatter"];

const SHORT: &str = "collectives --forms blocking,nonblocking --counts 0,1,3,5,1000,9001";
const LONG: &str = "collectives --forms blocking --builtin --counts 150001";

/// The collectives that an override of `family` served.
fn served(ended: &Ended, family: &str) -> Vec<&'static str> {
    SHM.into_iter().filter(|collective| ended.overridden(collective, family) > 0).collect()
}

#[track_caller]
fn assert_served(ended: &Ended, family: &str, collectives: &[&str]) {
    let expected: Vec<_> = SHM.into_iter().filter(|collective| collectives.contains(collective)).collect();
    assert_eq!(served(ended, family), expected, "{family} in {}", ended.command);
}

#[test]
fn shared_memory_serves_one_host() {
    for ranks in full_or_sample(&[2, 3, 4, 5, 6, 7, 8, 13][..], &[2, 3, 8]) {
        assert_served(&job(*ranks, SHORT).succeed(), "shm", &SHM);
    }
    job(5, &format!("{SHORT} --on split")).succeed();
}

#[test]
fn shared_memory_serves_short_calls_with_lists_and_leaves_long_ones() {
    for ranks in [2, 3, 5] {
        let ended = job(ranks, SHORT).succeed();
        for collective in ["allgatherv", "alltoallv", "alltoallw"] {
            assert!(ended.overridden(collective, "shm_listed") > 0, "{collective}: {:?}", ended.calls(0));
        }
    }
    assert_eq!(
        job(2, "collectives --forms blocking --counts 150001").succeed().overridden("allgatherv", "shm_listed"),
        0
    );
}

#[test]
fn long_reductions_are_split_and_long_scans_chained() {
    job(2, LONG).succeed();
    let ended = job(5, LONG).succeed();
    assert_served(&ended, "shm_split", &["reduce", "allreduce"]);
    assert_served(&ended, "shm_chain", &["scan", "exscan"]);
}

#[test]
fn hierarchies_serve_even_uneven_and_round_robin_layouts() {
    let whole = [(3, 2, 0), (3, 2, 1), (4, 2, 0), (4, 2, 1), (4, 3, 0), (5, 3, 1), (7, 2, 0), (7, 3, 0), (8, 3, 1)];
    for (ranks, cliques, by_block) in full_or_sample(&whole[..], &[(3, 2, 0), (7, 2, 0), (8, 3, 1)]) {
        let layout = format!("MPIR_CVAR_NUM_CLIQUES={cliques} MPIR_CVAR_CLIQUES_BY_BLOCK={by_block}");
        let ended = job(*ranks, SHORT).with(&layout).succeed();
        assert_served(&ended, "hier", &[&HIER, &HIER_SHORT[..if *by_block == 1 { 6 } else { 4 }]].concat());
        assert!(ended.sent_bytes("shm") > 0 && ended.sent_bytes("ofi") > 0);
        assert_served(&job(*ranks, LONG).with(&layout).succeed(), "hier_pipelined", &HIER[1..]);
    }
    job(6, &format!("{SHORT} --on split")).with("MPIR_CVAR_NUM_CLIQUES=2").succeed();
}

/// The counts lie on both sides of what rxm gets wrong: its eager size, and a multiple of the number of ranks.
const OFFLOADED: &str = "collectives --forms blocking,nonblocking --counts 0,1,3,5,511,682,683,2047,2048,2049";

#[test]
fn the_provider_serves_what_it_gets_right() {
    for libfabric in LIBFABRICS {
        for (ranks, layout) in full_or_sample(
            &[(2, "NOLOCAL=1"), (3, "NOLOCAL=1"), (4, "NUM_CLIQUES=2"), (7, "NUM_CLIQUES=3")][..],
            &[(3, "NOLOCAL=1")],
        ) {
            let ended = job(*ranks, OFFLOADED)
                .libfabric(libfabric)
                .with(&format!("RANKWISE_OFFLOAD=on MPIR_CVAR_{layout}"))
                .succeed();
            assert_served(&ended, "offload", &OFFLOAD);
        }
        job(4, &format!("{OFFLOADED} --on split,world --sample 3"))
            .libfabric(libfabric)
            .networked()
            .with("RANKWISE_OFFLOAD=on")
            .succeed();
    }
}

#[test]
fn a_provider_may_store_its_group_only_when_the_join_ends() {
    let folder = build_stand_in("late_join", "FABRIC_1.1 { global: fi_fabric; local: *; };");
    let job = job(3, "communicators 1 6 30").networked().with("RANKWISE_OFFLOAD=on");
    let ended = job.set("RANKWISE_OFI_LIBRARY", folder.path().join("stand-in.so")).succeed();
    // A communicator makes two calls on its group. It gets none if another is still joining, which depends on timing.
    assert!(ended.overridden("allreduce", "offload") >= 20, "{:?}", ended.calls(0));
}

#[test]
fn software_offload_is_not_the_default() {
    assert_served(&job(3, SHORT).networked().succeed(), "", &[]);
}

#[test]
fn the_provider_is_never_asked_for_more_groups_than_it_has() {
    let ended = job(2, "communicators 1 6 300").networked().with("RANKWISE_OFFLOAD=on").succeed();
    // Each communicator that gets a group makes two calls on it.
    assert!((400..=2 * 254).contains(&ended.overridden("allreduce", "offload")), "{:?}", ended.calls(0));
}

#[test]
fn the_gate_decides_for_every_family() {
    let hier = [&HIER, &HIER_SHORT[..4]].concat();
    let mut families = vec![
        ("shm", &SHM[..], "", None),
        ("hier", &hier, "MPIR_CVAR_NUM_CLIQUES=2", None),
        ("hier", &hier, "MPIR_CVAR_NUM_CLIQUES=3", None),
    ];
    families.extend(
        LIBFABRICS
            .map(|libfabric| ("offload", &OFFLOAD[..], "MPIR_CVAR_NOLOCAL=1 RANKWISE_OFFLOAD=on", Some(libfabric))),
    );
    for (family, all, layout, libfabric) in families {
        let run = |gate: &str, form: &str| {
            let job = job(4, &format!("collectives --counts 1,3,100 --forms {form}")).with(layout).with(gate);
            libfabric.into_iter().fold(job, |job, libfabric| job.libfabric(libfabric)).succeed()
        };
        let without = |collective| all.iter().copied().filter(|other| *other != collective).collect::<Vec<_>>();
        let closed = "MPIR_CVAR_BCAST_DEVICE_COLLECTIVE=0 MPIR_CVAR_IALLREDUCE_DEVICE_COLLECTIVE=0";
        assert_served(&run(&format!("MPIR_CVAR_DEVICE_COLLECTIVES=all {closed}"), "blocking"), family, all);
        assert_served(&run("MPIR_CVAR_DEVICE_COLLECTIVES=none", "blocking,nonblocking"), "", &[]);
        assert_served(
            &run(&format!("MPIR_CVAR_DEVICE_COLLECTIVES=percoll {closed}"), "blocking"),
            family,
            &without("bcast"),
        );
        assert_served(&run(closed, "nonblocking"), family, &without("allreduce"));
    }
}

#[test]
fn ten_thousand_live_communicators_each_complete_an_allreduce() {
    for layout in ["", "MPIR_CVAR_NUM_CLIQUES=2"] {
        let ended = job(3, "communicators 10000 1 1").with(layout).succeed();
        assert_eq!(
            ended.calls(0).iter().filter(|([name, ..], _)| name == "allreduce").map(|(_, calls)| calls).sum::<u64>(),
            10_000
        );
    }
}

#[test]
fn all_ranks_fall_back_together_when_slot_rings_run_out_and_freed_ones_are_reused() {
    for (layout, family) in [("", "shm"), ("MPIR_CVAR_NUM_CLIQUES=2", "hier")] {
        // Of 32 slot rings, the job's own communicator has one. The others each serve the last two of six calls, in each round.
        assert_eq!(job(3, "communicators 100 6 3").with(layout).succeed().overridden("allreduce", family), 31 * 2 * 3);
    }
}
