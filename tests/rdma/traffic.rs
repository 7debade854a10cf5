//! Messages and collectives.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use crate::harness::{Job, LIBFABRICS, Libfabric, full_or_sample};
use crate::host::{Network, User, installed};
use crate::shell::shared_folder;

on_both_networks!(
    messages,
    collectives,
    a_message_of_20_mib,
    a_slow_receiver,
    overrides_wait_for_a_late_rank,
    overrides_among_leaders_wait_for_a_late_rank,
    imb_runs_unchanged,
);

fn messages(network: Network) {
    network.run(network.job(2, "messages"));
}

fn collectives(network: Network) {
    network.run(network.job(3, &format!("collectives --sample {}", full_or_sample(5, 15))));
}

#[test]
fn six_ranks_get_by_with_two_queue_pairs_each() {
    for scenario in ["messages".to_owned(), format!("collectives --sample {}", full_or_sample(15, 60))] {
        let job = Network::Verbs.job(6, &scenario).with("RANKWISE_VERBS_MAX_CONNECTIONS=2");
        let log = Network::Verbs
            .run_as(User::Tester, job.with("RANKWISE_LOG=rankwise_device::transport::verbs::lifecycle=debug"))
            .stderr;
        let closings = log.lines().filter(|line| line.contains("closing the least recently used connection")).count();
        assert!(closings >= 20 && closings == log.lines().count(), "{log}");
    }
}

#[test]
fn the_system_libfabric_chooses_verbs_too() {
    Network::Ofi.run(Network::Ofi.job(2, "replace").libfabric(Libfabric::System));
}

/// A job of more than 32 ranks sets this variable itself.
#[test]
fn rxm_works_with_a_shared_receive_queue() {
    for libfabric in LIBFABRICS {
        Network::Ofi.run(Network::Ofi.job(3, "straggler").libfabric(libfabric).with("FI_OFI_RXM_USE_SRX=1"));
    }
}

#[test]
fn auto_chooses_native_verbs() {
    Network::Verbs.run(Job::scenario(2, "send-then-finalize").networked());
}

fn a_message_of_20_mib(network: Network) {
    network.run(network.job(2, "ping-pong 20 1"));
}

#[test]
fn a_message_is_cut_at_the_largest_operation() {
    let job = Network::Verbs.job(2, "ping-pong 20 1");
    let log = Network::Verbs
        .run_as(User::Tester, job.with("RANKWISE_MAX_MESSAGE=300k RANKWISE_LOG=rankwise_device::pt2pt=trace"))
        .stderr;
    let reads = log.lines().filter(|line| line.contains("[rank 1 ") && line.contains("posted a zero-copy operation"));
    let lengths: Vec<usize> = reads.map(|line| line.rsplit_once("len=").unwrap().1.parse().unwrap()).collect();
    let (whole, largest) = (20 << 20, 300 << 10);
    assert_eq!(lengths, [vec![largest; whole / largest], vec![whole % largest]].concat());
}

fn a_slow_receiver(network: Network) {
    network.run(network.job(3, "slow-receiver"));
}

fn check_overrides(network: Network, job: Job, family: &str) {
    let ended = network.run(job);
    for collective in ["barrier", "bcast", "allreduce"] {
        // The late call is the eleventh of 80.
        assert!(ended.overridden(collective, family) >= 70, "{collective}: {:?}", ended.calls(0));
    }
}

fn overrides_wait_for_a_late_rank(network: Network) {
    check_overrides(network, network.job(3, "straggler"), "rdma");
}

fn overrides_among_leaders_wait_for_a_late_rank(network: Network) {
    let job =
        network.job(3, "straggler").with("MPIR_CVAR_NOLOCAL=0 MPIR_CVAR_NUM_CLIQUES=2 MPIR_CVAR_CLIQUES_BY_BLOCK=1");
    check_overrides(network, job, "hier_rdma");
}

fn imb_runs_unchanged(network: Network) {
    let peers =
        PathBuf::from(env::var_os("RANKWISE_TEST_PEERS").expect("RANKWISE_TEST_PEERS is not set; run `make test`"));
    let folder = shared_folder();
    let lengths = folder.path().join("lengths");
    fs::write(&lengths, "0\n8\n1024\n65536\n").unwrap();
    let mut command = Command::new(installed("bin/mpiexec"));
    command.args(["-n", "2"]).arg(peers.join("impi/bin/IMB-MPI1")).args(["-iter", "2", "-msglen"]).arg(lengths);
    let job = network.force(Job::new(command)).set("LD_LIBRARY_PATH", installed("lib"));
    let output = network.run(job).stdout;

    let sections: Vec<_> = output.split("# Benchmarking ").skip(1).collect();
    assert!(sections.len() >= 17 && output.contains("All processes entering MPI_Finalize"), "{output}");
    assert!(sections.iter().all(|section| section.starts_with("Barrier") || section.contains(" 65536 ")), "{output}");
}
