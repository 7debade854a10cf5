//! What the hosts' descriptions show: hosts that cannot join a job, and those that differ from the rest.

use std::collections::BTreeMap;

use rankwise_device::HostReport;

use super::Finding;
use super::report::{rate, size};

/// Below this, long messages are copied or registered again and again.
const AMPLE_LOCKED_BYTES: u64 = 64 << 20;

const RAISE_LIMIT: &str = "raise `ulimit -l` for the daemon that starts ranks: `memlock unlimited` in limits.conf, or \
                           LimitMEMLOCK=infinity for slurmd";

/// Each host whose `value` is not the commonest, with its own and that. Of two that are as common, the greater is the norm.
fn unusual<'a, T: Ord + Clone>(
    hosts: &'a [HostReport],
    value: impl Fn(&'a HostReport) -> Option<T>,
) -> Vec<(usize, T, T)> {
    let values = Vec::from_iter(hosts.iter().enumerate().filter_map(|(place, host)| Some((place, value(host)?))));
    let mut counts = BTreeMap::new();
    values.iter().for_each(|(_, value)| *counts.entry(value.clone()).or_insert(0) += 1);
    let Some((usual, _)) = counts.into_iter().max_by_key(|&(_, count)| count) else { return Vec::new() };
    values
        .into_iter()
        .filter(|(_, value)| *value != usual)
        .map(|(place, value)| (place, value, usual.clone()))
        .collect()
}

pub(super) fn find(hosts: &[HostReport]) -> Vec<Finding> {
    let mut findings = Vec::new();
    let mut add = |host, (kind, is_fault), problem, remedy| {
        findings.push(Finding { hosts: vec![host], kind, is_fault, problem, remedy });
    };
    for (place, host) in hosts.iter().enumerate() {
        // These name their own remedies.
        if let Some(error) = &host.error {
            add(place, ("cannot_join", true), format!("cannot join a job: {error}"), "");
        } else if let Some(fallback) = &host.fallback {
            add(place, ("fallback", true), fallback.clone(), "");
        }
    }
    for (host, own, usual) in unusual(hosts, |host| Some(&host.version)) {
        add(host, ("version", true), format!("runs {own}, and others {usual}"), "use one installation on all hosts");
    }
    for (host, own, usual) in unusual(hosts, |host| host.libfabric.as_ref()) {
        let problem = format!("has libfabric {own}, and others {usual}");
        add(host, ("libfabric", false), problem, "install one version, or name a shared one in RANKWISE_OFI_LIBRARY");
    }
    for (host, own, usual) in
        unusual(hosts, |host| host.network.as_ref().filter(|_| host.error.is_none() && host.fallback.is_none()))
    {
        let problem = format!("would choose {own}, and others {usual}");
        add(host, ("network", true), problem, "compare `rankwise info` on the hosts; a job follows its rank 0");
    }

    let limit = |host: &HostReport| host.locked_memory_limit.unwrap_or(u64::MAX);
    let lower =
        BTreeMap::from_iter(unusual(hosts, |host| Some(limit(host))).into_iter().map(|(host, _, usual)| (host, usual)));
    for (place, host) in hosts.iter().enumerate() {
        let (own, is_low) = (size(limit(host)), limit(host) < AMPLE_LOCKED_BYTES);
        match lower.get(&place).filter(|&&usual| usual > limit(host)) {
            Some(&usual) => {
                let problem = format!("has a locked-memory limit of {own}, and others {}", size(usual));
                add(place, ("locked_memory", is_low), problem, RAISE_LIMIT);
            }
            None if is_low && host.is_limited => {
                let problem = format!("has a locked-memory limit of {own}, which is too low for long messages by RDMA");
                add(place, ("locked_memory", true), problem, RAISE_LIMIT);
            }
            None => {}
        }
    }

    for (host, own, usual) in unusual(hosts, |host| Some(host.rails.len()).filter(|&count| count > 0)) {
        let problem = format!("has {own} usable {}, and others {usual}", if own == 1 { "port" } else { "ports" });
        add(host, ("adapters", false), problem, "look for a port that is down in `ibv_devinfo` or `fi_info`");
    }
    for rail in 0..hosts.iter().map(|host| host.rails.len()).max().unwrap_or(0) {
        let name = |host: usize| &hosts[host].rails[rail].name;
        for (host, own, usual) in unusual(hosts, |host| Some(host.rails.get(rail)?.mtu).filter(|&mtu| mtu > 0)) {
            let problem = format!("{} has an MTU of {own}, and others {usual}", name(host));
            add(host, ("mtu", true), problem, "set one MTU on all hosts, with `ip link set` or in the subnet manager");
        }
        let rates = unusual(hosts, |host| Some(host.rails.get(rail)?.megabits).filter(|&megabits| megabits > 0));
        for (host, own, usual) in rates.into_iter().filter(|(_, own, usual)| own < usual) {
            let problem = format!("{} runs at {}, and others at {}", name(host), rate(own), rate(usual));
            add(
                host,
                ("link_rate", true),
                problem,
                "reseat or replace its cable, and check its switch port's speed and width",
            );
        }
    }
    findings
}
