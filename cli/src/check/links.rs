//! What the tests of the links show, and which end of a bad link is to blame.

use std::collections::BTreeMap;
use std::time::Duration;

use rankwise_device::{HostReport, LinkFault, LinkSpeed};

use super::Finding;
use super::report::{bandwidth, time};

/// A round trip is slow if it takes this many times the best link's, and this much more.
const LATENCY_FACTOR: u32 = 10;
const LATENCY_MARGIN: Duration = Duration::from_micros(500);
/// One that takes this long is slow whatever the others take.
const LONGEST_ROUND_TRIP: Duration = Duration::from_millis(20);
/// A read is slow if the best link of the same rate is this many times faster.
const BANDWIDTH_FACTOR: f64 = 5.0;

/// A host and one of its rails, by their places.
type End = (usize, usize);

struct Trouble {
    kind: &'static str,
    /// It follows the name of a port.
    symptom: String,
    remedy: &'static str,
}

const SLOW_REMEDY: &str =
    "look for errors in the port's counters, a bad cable, a narrow PCIe slot, or other work on the host";

fn of_fault(fault: &LinkFault) -> Trouble {
    let unreachable = "check its cable, its switch port, its address and any firewall";
    let (kind, symptom, remedy) = match fault {
        LinkFault::Unreachable => ("unreachable", "is unreachable".to_owned(), unreachable),
        LinkFault::Error(cause) => ("unreachable", format!("is unreachable ({cause})"), unreachable),
        LinkFault::LosesLongMessages => (
            "long_messages",
            "carries short messages, but long ones are lost or take seconds".to_owned(),
            "check that the switches pass the ports' MTU, and on RoCE that RANKWISE_VERBS_TRAFFIC_CLASS is lossless",
        ),
        LinkFault::Corrupt => (
            "corrupt",
            "has delivered wrong data".to_owned(),
            "take the host out of service, and test its adapter and memory",
        ),
    };
    Trouble { kind, symptom, remedy }
}

fn of_speed(speed: &LinkSpeed, best_round_trip: Duration, best_bandwidth: f64) -> Option<Trouble> {
    let longest = (best_round_trip * LATENCY_FACTOR).max(best_round_trip + LATENCY_MARGIN);
    let symptom = match speed.bytes_per_second {
        _ if speed.round_trip > longest => {
            format!(
                "is slow: a round trip takes {}, and {} on the best link",
                time(speed.round_trip),
                time(best_round_trip)
            )
        }
        _ if speed.round_trip > LONGEST_ROUND_TRIP => format!("is slow: a round trip takes {}", time(speed.round_trip)),
        Some(own) if own * BANDWIDTH_FACTOR < best_bandwidth => {
            format!("is slow: it carries {}, and the best link {}", bandwidth(own), bandwidth(best_bandwidth))
        }
        _ => return None,
    };
    Some(Trouble { kind: "slow", symptom, remedy: SLOW_REMEDY })
}

/// The two ends of every link that was tested, and what is wrong with it.
fn judge(hosts: &[HostReport]) -> Vec<([End; 2], Option<Trouble>)> {
    let links = hosts.iter().enumerate().flat_map(|(place, host)| {
        host.links.iter().map(move |link| ([(place, link.rail), (link.peer, link.remote_rail)], &link.result))
    });
    let rate_of = |(host, rail): End| Some(hosts.get(host)?.rails.get(rail)?.megabits);
    let links = Vec::from_iter(
        links.filter_map(|(ends, result)| Some((ends, rate_of(ends[0])?.min(rate_of(ends[1])?), result))),
    );
    let (mut best_round_trip, mut best_bandwidths) = (Duration::MAX, BTreeMap::new());
    for (rate, speed) in links.iter().filter_map(|&(_, rate, result)| Some((rate, result.as_ref().ok()?))) {
        best_round_trip = best_round_trip.min(speed.round_trip);
        let best: &mut f64 = best_bandwidths.entry(rate).or_default();
        *best = best.max(speed.bytes_per_second.unwrap_or(0.0));
    }
    let trouble = |rate, result: &Result<_, _>| match result {
        Ok(speed) => of_speed(speed, best_round_trip, best_bandwidths[&rate]),
        Err(fault) => Some(of_fault(fault)),
    };
    links.into_iter().map(|(ends, rate, result)| (ends, trouble(rate, result))).collect()
}

/// A port is to blame if all its links are bad, and the other end of one has a good link elsewhere. Where neither end of a
/// bad link is, as with only two hosts, both are named.
pub(super) fn find(hosts: &[HostReport]) -> Vec<Finding> {
    let links = judge(hosts);
    let mut has_good_link = BTreeMap::new();
    for (ends, trouble) in &links {
        ends.iter().for_each(|&end| *has_good_link.entry(end).or_insert(false) |= trouble.is_none());
    }
    let bad = || links.iter().filter_map(|(ends, trouble)| Some((*ends, trouble.as_ref()?)));
    let mut blamed = BTreeMap::new();
    for ([one, other], trouble) in bad().filter(|([one, other], _)| has_good_link[one] != has_good_link[other]) {
        blamed.entry(if has_good_link[&one] { other } else { one }).or_insert(trouble);
    }
    let mut between = BTreeMap::new();
    for ([one, other], trouble) in bad().filter(|(ends, _)| !ends.iter().any(|end| blamed.contains_key(end))) {
        between.entry([one.min(other), one.max(other)]).or_insert(trouble);
    }

    let name = |(host, rail): End| &hosts[host].rails[rail].name;
    let finding = |hosts, subject: &str, &Trouble { kind, ref symptom, remedy }| Finding {
        hosts,
        kind,
        is_fault: true,
        problem: format!("{subject} {symptom}"),
        remedy,
    };
    let of_ports = blamed.into_iter().map(|(end, trouble)| finding(vec![end.0], name(end), trouble));
    let of_links = between.into_iter().map(|([one, other], trouble)| {
        let subject = format!(
            "the path from {} on {} to {} on {}",
            name(one),
            hosts[one.0].name,
            name(other),
            hosts[other.0].name
        );
        finding(vec![one.0, other.0], &subject, trouble)
    });
    of_ports.chain(of_links).collect()
}
