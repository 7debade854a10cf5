//! Several adapters through libfabric, with a stand-in that makes three of loopback. `tests/rdma` has two on soft-RoCE.

use std::collections::BTreeSet;

use crate::harness::{Ended, Job, build_stand_in, full_or_sample, job};

fn run(job: Job) -> Ended {
    let library = build_stand_in(
        "three_adapters",
        "FABRIC_1.0 { fi_version; }; FABRIC_1.1 { fi_fabric; }; FABRIC_1.3 { fi_getinfo; };",
    );
    let ended = job
        .networked()
        .with("FI_PROVIDER=net")
        .set("RANKWISE_OFI_LIBRARY", library.path().join("stand-in.so"))
        .succeed();
    assert_eq!(ended.stderr, "");
    ended
}

/// The mebibytes that `rank` has sent on each of its rails, its preferred one first.
fn mebibytes(ended: &Ended, rank: usize) -> Vec<(&str, u64)> {
    ended.rails(rank, "ofi").into_iter().map(|(device, bytes)| (device, (bytes + (1 << 19)) >> 20)).collect()
}

#[test]
fn a_long_message_is_striped_by_the_adapters_speeds() {
    let sent_with = |rails| run(job(2, "ping-pong 20 1").set("RANKWISE_RAILS", rails));
    assert_eq!(mebibytes(&sent_with("1"), 0), [("cxi0", 20)]);
    assert_eq!(mebibytes(&run(job(2, "ping-pong 20 1")), 0), [("cxi0", 10), ("cxi1", 10)]);
    assert_eq!(mebibytes(&sent_with("8"), 0), [("cxi0", 8), ("cxi1", 8), ("cxi2", 4)]);
}

#[test]
fn a_rank_with_one_adapter_works_with_ranks_that_have_more() {
    let ended = run(job(3, "--on-last HIDDEN_ADAPTERS=2 messages"));
    let devices = [0, 1, 2].map(|rank| Vec::from_iter(ended.rails(rank, "ofi").into_iter().map(|(device, _)| device)));
    assert_eq!(devices, [&["cxi0", "cxi1"][..], &["cxi1", "cxi0"], &["cxi2"]]);
}

#[test]
fn collectives_run_on_several_rails() {
    run(job(4, &format!("collectives --sample {}", full_or_sample(5, 40))).with("RANKWISE_RAILS=3"));
    // Each rank writes to slots that its peer has registered with every rail.
    let ended = run(job(3, "straggler"));
    assert!(ended.overridden("allreduce", "rdma") > 0, "{:?}", ended.calls(0));
}

/// A later API changes the size of an error entry, and an earlier one turns off EFA's RDMA.
#[test]
fn libfabric_is_asked_for_api_1_18_and_cxi_for_no_wait_object() {
    let ended = run(job(2, "send-then-finalize"));
    assert_eq!(BTreeSet::from_iter(ended.lines()), BTreeSet::from(["API 1.18", "no wait object"]));
}
