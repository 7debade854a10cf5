//! What is found in the reports of clusters that do not exist.

use std::time::Duration;

use rankwise_device::{LinkFault, LinkReport, LinkSpeed, Nic};

use super::*;

const GOOD: LinkSpeed = LinkSpeed { round_trip: Duration::from_micros(3), bytes_per_second: Some(24e9) };

/// Healthy hosts with two rails, each of which has tested the next host and the one half way round.
fn cluster(count: usize) -> Vec<HostReport> {
    let nic = |name: &str| {
        let mut nic = Nic::default();
        (nic.name, nic.megabits, nic.mtu) = (name.into(), 200_000, 4096);
        nic
    };
    let host = |place: usize| {
        let link =
            |far: usize, rail| LinkReport { rail, peer: (place + far) % count, remote_rail: rail, result: Ok(GOOD) };
        HostReport {
            name: format!("n{place}"),
            version: "1".into(),
            network: Some("native verbs".into()),
            rails: vec![nic("mlx5_0"), nic("mlx5_1")],
            links: vec![link(1, 0), link(1, 1), link(count / 2, 0), link(count / 2, 1)],
            ..HostReport::default()
        }
    };
    (0..count).map(host).collect()
}

/// Gives `result` to every link that has an end at this `rail` of `host`.
fn set_port(hosts: &mut [HostReport], host: usize, rail: usize, result: &Result<LinkSpeed, LinkFault>) {
    for (place, report) in hosts.iter_mut().enumerate() {
        let links = report.links.iter_mut().filter(|link| link.rail == rail && [place, link.peer].contains(&host));
        links.for_each(|link| link.result = result.clone());
    }
}

fn found(hosts: &[HostReport]) -> Vec<(&'static str, Vec<usize>, bool)> {
    let mut found =
        Vec::from_iter(examine(hosts).into_iter().map(|finding| (finding.kind, finding.hosts, finding.is_fault)));
    found.sort();
    found
}

#[test]
fn bad_ports_are_blamed_and_their_partners_are_not() {
    let mut hosts = cluster(20);
    assert_eq!(found(&hosts), []);
    set_port(&mut hosts, 3, 1, &Err(LinkFault::Unreachable));
    set_port(&mut hosts, 4, 1, &Err(LinkFault::Unreachable));
    set_port(&mut hosts, 7, 0, &Ok(LinkSpeed { round_trip: Duration::from_millis(2), ..GOOD }));
    set_port(&mut hosts, 9, 0, &Ok(LinkSpeed { bytes_per_second: Some(3e9), ..GOOD }));
    set_port(&mut hosts, 12, 0, &Err(LinkFault::Corrupt));
    let expected = [
        ("corrupt", vec![12], true),
        ("slow", vec![7], true),
        ("slow", vec![9], true),
        ("unreachable", vec![3, 4], true),
    ];
    assert_eq!(found(&hosts), expected);
}

#[test]
fn a_bad_link_between_good_ports_names_both_hosts() {
    let mut hosts = cluster(6);
    hosts[1].links[0].result = Err(LinkFault::LosesLongMessages);
    assert_eq!(found(&hosts), [("long_messages", vec![1, 2], true)]);

    let mut two = cluster(2);
    set_port(&mut two, 1, 1, &Err(LinkFault::Unreachable));
    assert_eq!(found(&two), [("unreachable", vec![0, 1], true)]);
}

#[test]
fn hosts_that_differ_from_the_rest_are_named() {
    let mut hosts = cluster(9);
    hosts[0].version = "0".into();
    hosts[1].rails[1].mtu = 1024;
    hosts[2].rails[1].megabits = 50_000;
    hosts[3].locked_memory_limit = Some(8 << 20);
    hosts[4].locked_memory_limit = Some(64 << 30);
    hosts[5].rails.pop();
    hosts[6].network = Some("tcp".into());
    hosts[7].error = Some("no RDMA port is active".into());
    let expected = [
        ("adapters", vec![5], false),
        ("cannot_join", vec![7], true),
        ("link_rate", vec![2], true),
        ("locked_memory", vec![3], true),
        ("locked_memory", vec![4], false),
        ("mtu", vec![1], true),
        ("network", vec![6], true),
        ("version", vec![0], true),
    ];
    assert_eq!(found(&hosts), expected);
}

#[test]
fn the_summary_of_many_bad_hosts_stays_short() {
    let mut hosts = cluster(10_000);
    for host in &mut hosts {
        (host.locked_memory_limit, host.is_limited) = (Some(8 << 20), true);
        host.links[2].result = Err(LinkFault::Unreachable);
    }
    let summary = report::summary(&hosts, &examine(&hosts));
    assert!(
        summary.lines().count() < 40 && summary.ends_with("10000 of 10000 hosts are not fit for a job."),
        "{summary}"
    );
    assert!(summary.contains("n10, n11, and 9988 more"), "{summary}");
}
