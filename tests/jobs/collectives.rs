//! The generic layer's default algorithms, and the core's handling of collectives.

use rankwise_algorithms::Collective;

use crate::harness::{Libfabric, full_or_sample, job};

#[test]
fn every_collective_is_right_over_tcp_on_1_to_8_ranks() {
    for ranks in 1..=8 {
        let ended = job(ranks, &format!("collectives --sample {}", full_or_sample(1, 3))).networked().succeed();
        assert_eq!((ended.sent_bytes("ofi") > 0, ended.sent_bytes("shm")), (ranks > 1, 0));
        let calls = ended.calls(0);
        for collective in Collective::ALL.iter().filter(|collective| !collective.is_neighborhood()) {
            assert!(calls.keys().any(|[name, ..]| name == collective.name()), "{collective} did not run");
        }
    }
}

#[test]
fn every_collective_is_right_on_the_system_libfabric() {
    for ranks in full_or_sample(&[2, 3, 4, 8][..], &[3]) {
        job(*ranks, "collectives --sample 2").networked().libfabric(Libfabric::System).succeed();
    }
}

#[test]
fn long_vectors_are_right() {
    for ranks in full_or_sample(&[2, 3, 4, 5, 8][..], &[2, 5]) {
        job(*ranks, &format!("collectives --counts 150001 --forms blocking --sample {}", full_or_sample(1, 2)))
            .networked()
            .succeed();
    }
}

#[test]
fn collectives_are_right_on_subsets_between_groups_and_among_neighbours() {
    for ranks in full_or_sample(&[1, 2, 3, 4, 5, 7][..], &[2, 5]) {
        for layout in ["", "MPIR_CVAR_NOLOCAL=1"] {
            job(*ranks, &format!("collectives --on split,inter,grid,graph --sample {}", full_or_sample(1, 3)))
                .with(layout)
                .succeed();
        }
    }
}

#[test]
fn thousands_in_flight_all_complete() {
    for layout in ["", "MPIR_CVAR_NOLOCAL=1", "MPIR_CVAR_NUM_CLIQUES=2", "MPIR_CVAR_NUM_CLIQUES=2 RANKWISE_OFFLOAD=on"]
    {
        job(3, "in-flight").with(layout).succeed();
    }
}

#[test]
fn a_failed_step_reaches_the_ranks_that_depend_on_it() {
    job(4, "failure").succeed();
    job(4, "failure").networked().succeed();
}

const LAYOUTS: [&str; 5] = [
    "",
    "MPIR_CVAR_DEVICE_COLLECTIVES=none",
    "MPIR_CVAR_NOLOCAL=1",
    "MPIR_CVAR_NUM_CLIQUES=2",
    "MPIR_CVAR_NUM_CLIQUES=3 MPIR_CVAR_CLIQUES_BY_BLOCK=1",
];

/// The one line that all ranks print.
fn digests(ranks: u32, variables: &str) -> String {
    let ended = job(ranks, "rounding").with(variables).succeed();
    assert!(
        ended.lines().iter().all(|line| *line == ended.lines()[0]),
        "ranks differ under {variables}: {:?}",
        ended.lines()
    );
    ended.lines()[0].to_owned()
}

#[test]
fn rounding_is_the_same_on_all_ranks_and_in_every_run() {
    let seen = LAYOUTS.map(|layout| digests(6, layout));
    assert_eq!(seen, LAYOUTS.map(|layout| digests(6, layout)));
    assert!(seen.iter().any(|digests| *digests != seen[0]), "these operands cannot tell associations apart");
}

#[test]
fn reproducible_bits_depend_on_no_length_transport_layout_or_gate() {
    for ranks in [4, 6, 7] {
        let seen = LAYOUTS.map(|layout| digests(ranks, &format!("RANKWISE_REPRODUCIBLE=1 {layout}")));
        assert!(seen.iter().all(|digests| *digests == seen[0]), "{seen:?}");
        let parts: Vec<_> = seen[0].split(' ').collect();
        assert_eq!(parts[0], parts[1], "a short vector differs from the start of a long one");
    }
}
