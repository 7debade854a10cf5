//! The explanation as text.

use rankwise_algorithms::analysis::{Job, Machine, lower_bound};
use rankwise_algorithms::{Collective, Root, Selection};

use rankwise_device::Prediction;

use super::Candidate;

/// The call, in a line.
pub(super) fn describe(job: &Job) -> String {
    let (key, nodes) = (&job.key, &job.nodes);
    let mut text = key.form.name_of(key.collective);
    if key.collective != Collective::Barrier {
        text += &format!(" of {}", bytes(key.bytes));
    }
    text += &format!(" on {} and {}", counted(nodes.size().into(), "rank"), counted(nodes.node_count().into(), "host"));
    if let Some(remote) = &job.remote {
        text += &format!(", with a second group of {}", counted(remote.size().into(), "rank"));
    }
    if let Root::Rank(root) = key.root {
        text += &format!(", root {root}");
    }
    let remarks = [
        (key.collective.is_neighborhood(), ", in a ring"),
        (key.in_place, ", in place"),
        (key.collective.is_reduction() && !key.commutative, ", not commutative"),
    ];
    text.extend(remarks.into_iter().filter_map(|(applies, remark)| applies.then_some(remark)));
    text
}

/// The whole explanation. The first candidate is the chosen one.
pub(super) fn text(job: &Job, overrides: &[Prediction], selection: &Selection, candidates: &[Candidate]) -> String {
    let algorithm = selection.chosen.algorithm();
    let mut lines = vec![describe(job), String::new()];
    for Prediction { name, condition } in overrides {
        lines.push(match condition {
            Some(condition) => format!("device  {name}, {condition}; otherwise:"),
            None => format!("chosen  {name}, an override of the device's. With MPIR_CVAR_DEVICE_COLLECTIVES=none:"),
        });
    }
    let label = if overrides.iter().any(|each| each.condition.is_none()) { "generic" } else { "chosen " };
    lines.extend(selection.passed_over.iter().map(|fallback| format!("forced  {fallback}")));
    lines.push(format!("{label} {}", selection.chosen));
    lines.push(format!("        {} Cost: {}.", algorithm.summary(), algorithm.cost()));
    lines.push(format!("by      {}", selection.rule));
    lines.push(String::new());

    let mut sorted: Vec<_> = candidates.iter().collect();
    let time = |(_, estimate): &Candidate| estimate.as_ref().map_or(f64::INFINITY, |estimate| estimate.nanoseconds);
    sorted.sort_by(|one, other| time(one).total_cmp(&time(other)));
    let row = |figures: [&str; 4], name: &str| {
        let [time, rounds, busiest, messages] = figures;
        format!("{time:>10} {rounds:>7} {busiest:>11} {messages:>9}  {name}")
    };
    lines.push(row(["time", "rounds", "bytes", "messages"], "  algorithm"));
    if let Some(bound) = lower_bound(job) {
        lines.push(row(["", &bound.rounds.to_string(), &bytes(bound.busiest_bytes), ""], "  (lower bound)"));
    }
    for (configured, estimate) in sorted {
        let mark = if *configured == selection.chosen { '*' } else { ' ' };
        lines.push(match estimate {
            Ok(estimate) => {
                let (cost, time) = (&estimate.rounds, format!("{:.1} µs", estimate.nanoseconds / 1e3));
                let figures =
                    [&time, &cost.time.to_string(), &bytes(cost.busiest_bytes), &cost.messages.len().to_string()];
                row(figures.map(String::as_str), &format!("{mark} {configured}"))
            }
            Err(why) => row(["-"; 4], &format!("{mark} {} {why}", configured.algorithm().name())),
        });
    }
    let link = Machine::TCP.network;
    lines.push(format!(
        "\nIn a round, a rank sends one message and receives one. Bytes are the most that one rank sends or receives.\n\
         Times are from a model of TCP ({} µs a message, {:.1} GB/s) and shared memory, not measurements.\n",
        (link.send + link.latency) / 1e3,
        1.0 / link.per_byte,
    ));
    lines.join("\n")
}

pub(super) fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// A size with a binary unit, to one decimal where it is not whole.
pub(super) fn bytes(count: u64) -> String {
    let power = (count.max(1).ilog2() / 10).min(4);
    let (unit, name) = (1u64 << (10 * power), ["B", "KiB", "MiB", "GiB", "TiB"][power as usize]);
    format!("{:.*} {name}", usize::from(!count.is_multiple_of(unit)), count as f64 / unit as f64)
}
