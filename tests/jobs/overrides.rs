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
const HIER_SHORT: [&str; 7] =
    ["scatter", "gather", "alltoall", "reduce_scatter", "reduce_scatter_block", "scan", "exscan"];
const VECTORS: [&str; 5] = ["gatherv", "scatterv", "allgatherv", "alltoallv", "alltoallw"];
const NEIGHBORS: [&str; 5] =
    ["neighbor_allgather", "neighbor_allgatherv", "neighbor_alltoall", "neighbor_alltoallv", "neighbor_alltoallw"];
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

#[track_caller]
fn assert_all_served(ended: &Ended, family: &str, collectives: &[&str]) {
    for collective in collectives {
        assert!(ended.overridden(collective, family) > 0, "{collective} in {}: {:?}", ended.command, ended.calls(0));
    }
}

/// One host, two with ranks in turn, and three of unequal sizes with consecutive ranks.
const LAYOUTS: [(u32, &str, &str); 4] = [
    (2, "", "shm"),
    (4, "", "shm"),
    (6, "MPIR_CVAR_NUM_CLIQUES=2", "hier"),
    (8, "MPIR_CVAR_NUM_CLIQUES=3 MPIR_CVAR_CLIQUES_BY_BLOCK=1", "hier"),
];

#[test]
fn short_vector_collectives_are_served_and_long_ones_left() {
    // Without it, four ranks on fewer cores would leave the neighbourhood calls to the generic layer.
    let (tuning, all_sizes) =
        (tempfile::NamedTempFile::new().unwrap(), NEIGHBORS.map(|name| format!(r#""{name}": []"#)));
    let shape = format!(r#"{{"ranks": 4, "hosts": 1, "collectives": {{{}}}}}"#, all_sizes.join(","));
    std::fs::write(&tuning, format!(r#"{{"format": 1, "communicators": [{shape}]}}"#)).unwrap();
    for (ranks, layout, family) in LAYOUTS {
        let run = |arguments: &str| {
            let job = job(ranks, &format!("collectives --builtin {arguments}")).with(layout);
            job.set("RANKWISE_DEVICE_TUNING_FILE", tuning.path()).succeed()
        };
        let ended = run("--forms blocking,nonblocking --on world,grid,graph --counts 1,0,3,20,100,1000,9001");
        assert_all_served(&ended, family, &[VECTORS, NEIGHBORS].concat());
        assert_eq!(run("--forms blocking --counts 150001 --sample 2").overridden("alltoallv", family), 0);
    }
}

#[test]
fn a_gathervs_counts_only_give_the_room() {
    for (ranks, layout, family) in LAYOUTS {
        assert_eq!(job(ranks, "unequal-gatherv").with(layout).succeed().overridden("gatherv", family), 49);
    }
}

#[test]
fn too_little_room_in_a_long_allgatherv_fails_one_rank() {
    assert_eq!(job(3, "unequal-allgatherv").succeed().overridden("allgatherv", "shm_vector"), 2);
}

#[test]
fn elements_of_different_sizes_are_a_mismatch() {
    job(2, "unequal-elements").succeed();
}

#[test]
fn users_operations_are_served_where_their_order_can_be_kept() {
    let calls = |ended: Ended, family| ["reduce", "allreduce", "scan"].map(|name| ended.overridden(name, family));
    for (ranks, layout, family) in LAYOUTS {
        let run = |more: &str| {
            let job = job(ranks, &format!("collectives --forms nonblocking --counts 3,1001,70001 {more}"));
            calls(job.with(layout).succeed(), family)
        };
        // Each count has four calls with a user's operation. Only the shortest scans are served, and none with ranks in turn.
        let (is_in_turn, ordered) = (ranks == 6, run(""));
        assert_eq!(ordered[..2], [if is_in_turn { 12 } else { 24 }; 2], "{layout}");
        assert!(if is_in_turn { ordered[2] == 0 } else { ordered[2] > 8 }, "{layout}: {ordered:?}");
        if is_in_turn {
            assert_eq!(run("--commutative"), [24, 24, 0]);
        }
    }
}

#[test]
fn persistent_collectives_are_served_from_their_fifth_start_in_any_order() {
    for (ranks, layout, family) in LAYOUTS {
        let ended = job(ranks, "collectives --forms persistent --starts 7 --on world,grid --counts 3,1000 --sample 2");
        let ended = ended.with(layout).succeed();
        assert_all_served(&ended, family, &[&HIER[..], &VECTORS].concat());
        assert_eq!(
            job(ranks, "persistent-in-any-order 5 9").with(layout).succeed().overridden("allreduce", family),
            5 * 5
        );
    }
    // Half of the 32 slot rings are kept for communicators, and the job's own has one of the rest.
    assert!((1..=15 * 2).contains(&job(3, "persistent-in-any-order 40 6").succeed().overridden("allreduce", "shm")));
}

#[test]
fn many_ranks_on_a_host_take_trees() {
    let arguments = "collectives --forms blocking --builtin --counts 1,40";
    for ranks in full_or_sample(&[36, 64, 128][..], &[36]) {
        assert_served(
            &job(*ranks, arguments).succeed(),
            "shm_tree",
            &["barrier", "allgather", "reduce", "allreduce", "scan", "exscan"],
        );
    }
    if crate::harness::full() {
        job(60, arguments).with("MPIR_CVAR_NUM_CLIQUES=2 MPIR_CVAR_CLIQUES_BY_BLOCK=1").succeed();
    }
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
        assert_served(&ended, "hier", &[&HIER, &HIER_SHORT[..if *by_block == 1 { 7 } else { 5 }]].concat());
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
    let hier = [&HIER, &HIER_SHORT[..5]].concat();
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
