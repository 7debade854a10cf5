//! The result of a check, for a person and as JSON.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use rankwise_device::{HostReport, LinkFault};
use serde_json::{Value, json};

use super::Finding;

/// Later releases may add keys under this version, and neither remove nor redefine any.
const FORMAT: u32 = 1;
/// The summary has no more findings than this, and no more hosts in each.
const MOST_SHOWN: usize = 12;

pub(super) fn size(bytes: u64) -> String {
    match bytes {
        u64::MAX => "unlimited".to_owned(),
        ..0x10_0000 => format!("{} KiB", bytes >> 10),
        _ => format!("{} MiB", bytes >> 20),
    }
}

pub(super) fn rate(megabits: u32) -> String {
    format!("{} Gb/s", f64::from(megabits) / 1e3)
}

pub(super) fn time(time: Duration) -> String {
    format!("{time:.1?}")
}

pub(super) fn bandwidth(bytes_per_second: f64) -> String {
    format!("{:.1} MB/s", bytes_per_second / 1e6)
}

/// Adds its rank to the name of each host that shares one, as the parts of a host that the settings divide do.
pub(super) fn name_apart(hosts: &mut [HostReport]) {
    let mut counts = BTreeMap::new();
    hosts.iter().for_each(|host| *counts.entry(host.name.clone()).or_insert(0) += 1);
    for host in hosts.iter_mut().filter(|host| counts[&host.name] > 1) {
        host.name = format!("{} (rank {})", host.name, host.rank);
    }
}

/// The first few of `items` with `separator` between them, and how many more there are.
fn first_few(items: impl ExactSizeIterator<Item = String>, separator: &str) -> String {
    let more = items.len().checked_sub(MOST_SHOWN + 1).map(|more| format!("and {} more; --json has all", more + 1));
    Vec::from_iter(items.take(MOST_SHOWN).chain(more)).join(separator)
}

/// The least and the greatest of `values`.
fn span<T: PartialOrd + Copy>(values: impl Iterator<Item = T>, show: fn(T) -> String) -> Option<String> {
    let widen = |(least, most): (T, T), (value, _)| {
        (if value < least { value } else { least }, if value > most { value } else { most })
    };
    values.map(|value| (value, value)).reduce(widen).map(|(least, most)| format!("{} to {}", show(least), show(most)))
}

fn network_lines(hosts: &[HostReport]) -> Vec<String> {
    let first = &hosts[0];
    let ports = first.rails.iter().map(|nic| {
        let rate = if nic.megabits > 0 { format!("{}, ", rate(nic.megabits)) } else { String::new() };
        format!("{} ({rate}MTU {})", nic.name, nic.mtu)
    });
    let mut lines = Vec::from_iter(first.network.iter().map(|network| format!("Network: {network}")));
    lines.extend((ports.len() > 0).then(|| format!("Ports of {}: {}", first.name, first_few(ports, ", "))));

    let links = || hosts.iter().enumerate().flat_map(|(place, host)| host.links.iter().map(move |link| (place, link)));
    let tested =
        BTreeSet::from_iter(links().flat_map(|(place, link)| [(place, link.rail), (link.peer, link.remote_rail)]));
    let speeds = || links().filter_map(|(_, link)| link.result.as_ref().ok());
    let all_ports: usize = hosts.iter().map(|host| host.rails.len()).sum();
    let mut figures =
        vec![format!("Tested: {} of {all_ports} ports, in {} transfers between hosts", tested.len(), links().count())];
    figures.extend(span(speeds().map(|speed| speed.round_trip), time).map(|span| format!("Round trip: {span}")));
    figures.extend(
        span(speeds().filter_map(|speed| speed.bytes_per_second), bandwidth)
            .map(|span| format!("Read of 1 MiB: {span}")),
    );
    lines.extend(figures);
    lines
}

pub(super) fn summary(hosts: &[HostReport], findings: &[Finding]) -> String {
    let mut lines = vec![hosts[0].version.clone()];
    match hosts {
        [only] => {
            lines.push(format!("{} is the only host, so no network was tested. Start this on several.", only.name))
        }
        _ => lines.extend(network_lines(hosts)),
    }
    let describe = |finding: &Finding| {
        let names = first_few(finding.hosts.iter().map(|&host| hosts[host].name.clone()), ", ");
        let remedy = if finding.remedy.is_empty() { String::new() } else { format!("\n  Remedy: {}", finding.remedy) };
        format!("{} {names}: {}{remedy}", if finding.is_fault { "FAULT" } else { "Warning" }, finding.problem)
    };
    if !findings.is_empty() {
        lines.push(format!("\n{}\n", first_few(findings.iter().map(describe), "\n")));
    }
    let unfit =
        BTreeSet::from_iter(findings.iter().filter(|finding| finding.is_fault).flat_map(|finding| &finding.hosts));
    lines.push(match (unfit.len(), hosts.len()) {
        (0, 1) => "The host is fit for a job.".to_owned(),
        (0, all) => format!("All {all} hosts are fit for a job."),
        (1, all) => format!("1 of {all} hosts is not fit for a job."),
        (count, all) => format!("{count} of {all} hosts are not fit for a job."),
    });
    lines.join("\n")
}

pub(super) fn json(hosts: &[HostReport], findings: &[Finding]) -> String {
    let host = |host: &HostReport| {
        let known = |value: u32| Some(value).filter(|&value| value > 0);
        let rails = host.rails.iter().map(|nic| {
            json!({"device": nic.name, "subnet": nic.network, "megabits": known(nic.megabits), "mtu": known(nic.mtu)})
        });
        json!({
            "name": host.name, "rank": host.rank, "version": host.version, "network": host.network,
            "libfabric": host.libfabric, "locked_memory_limit": host.locked_memory_limit, "rails": Value::from_iter(rails),
        })
    };
    let links =
        hosts.iter().flat_map(|host| host.links.iter().map(move |link| (host, link))).filter_map(|(host, link)| {
            let (peer, speed) = (hosts.get(link.peer)?, link.result.as_ref().ok());
            let result = match link.result {
                Ok(_) => "ok",
                Err(LinkFault::Unreachable | LinkFault::Error(_)) => "unreachable",
                Err(LinkFault::LosesLongMessages) => "long_messages",
                Err(LinkFault::Corrupt) => "corrupt",
            };
            Some(json!({
                "from": host.name, "from_device": host.rails.get(link.rail)?.name,
                "to": peer.name, "to_device": peer.rails.get(link.remote_rail)?.name,
                "result": result,
                "round_trip_seconds": speed.map(|speed| speed.round_trip.as_secs_f64()),
                "bytes_per_second": speed.and_then(|speed| speed.bytes_per_second),
            }))
        });
    let finding = |Finding { hosts: places, kind, is_fault, problem, remedy }: &Finding| {
        let names = Value::from_iter(places.iter().map(|&place| hosts[place].name.as_str()));
        let remedy = Some(remedy).filter(|remedy| !remedy.is_empty());
        json!({"hosts": names, "kind": kind, "fault": is_fault, "problem": problem, "remedy": remedy})
    };
    let document = json!({
        "format": FORMAT,
        "fit": !findings.iter().any(|finding| finding.is_fault),
        "findings": Value::from_iter(findings.iter().map(finding)),
        "hosts": Value::from_iter(hosts.iter().map(host)),
        "links": Value::from_iter(links),
    });
    format!("{document:#}")
}
