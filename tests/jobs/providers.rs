//! libfabric's providers that no job chooses here by itself. Each has limits and modes that those of tcp do not show.

use std::path::PathBuf;
use std::process::Command;

use crate::harness::{Job, Libfabric, full_or_sample, job};

/// Runs the messages and a sample of the collectives as the jobs that `job` makes.
fn check(provider: &str, job: impl Fn(u32, &str) -> Job) {
    for (ranks, scenario) in
        [(2, "messages".to_owned()), (3, format!("collectives --sample {}", full_or_sample(5, 40)))]
    {
        let ended = job(ranks, &scenario).networked().set("FI_PROVIDER", provider).succeed();
        assert_eq!(ended.stats[0]["transports"]["ofi"]["provider"], provider);
        assert!(ended.sent_bytes("ofi") > 0 && ended.stderr.is_empty(), "{}", ended.stderr);
    }
}

#[test]
fn sockets() {
    check("sockets", |ranks, scenario| job(ranks, scenario).libfabric(Libfabric::System).with("FI_SOCKETS_IFACE=lo"));
}

#[test]
fn rxd_over_udp() {
    check("udp;ofi_rxd", |ranks, scenario| job(ranks, scenario).libfabric(Libfabric::System).with("FI_UDP_IFACE=lo"));
}

/// This is the build in Intel MPI. It takes no loopback interface, and finds the others in sysfs.
#[test]
fn psm3_over_a_veth() {
    let network = r#"mount -t sysfs sys /sys; ip link add psm0 up type veth peer psm1; ip link set psm1 up
                     ip address add 10.78.0.1/24 dev psm0; exec "$@""#;
    let libraries = PathBuf::from(std::env::var_os("RANKWISE_TEST_PEERS").unwrap()).join("impi/lib");
    check("psm3", |ranks, scenario| {
        let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../ci/hosts"));
        command.args(["sh", "-ec", network, "sh", env!("CARGO_BIN_EXE_rank"), "-n", &ranks.to_string()]);
        command.args(scenario.split(' '));
        let job = Job::new(command).with("PSM3_NIC=psm0").set("FI_PROVIDER_PATH", &libraries);
        job.set("RANKWISE_OFI_LIBRARY", libraries.join("libfabric.so.1"))
    });
}
