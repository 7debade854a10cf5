//! The report as one screen of text.

use std::collections::{BTreeMap, BTreeSet};

use console::{Alignment, pad_str};
use rankwise_core::profile::{CallTotals, SIZE_CLASSES};
use rankwise_pmi::format_ranks;

use super::job::{Job, Times};
use super::{bytes, printable, seconds};

const CALLS: usize = 8;
const RANKS: usize = 3;
/// A rank that has caused a smaller part of all the waiting is not named.
const LEAST_SHARE: f64 = 0.05;

fn percent(part: f64, whole: f64) -> String {
    format!("{:.0}%", if whole > 0.0 { (100.0 * part / whole).clamp(0.0, 100.0) + 0.0 } else { 0.0 })
}

pub(super) fn text(job: &Job) -> String {
    let sections = [[vec![heading(job)], gaps(job)].concat(), calls(job), causes(job), pairs(job)];
    Vec::from_iter(sections.iter().filter(|lines| !lines.is_empty()).map(|lines| lines.join("\n") + "\n")).join("\n")
}

pub(super) fn heading(job: &Job) -> String {
    let sum = |part: fn(Times) -> f64| job.profiles.iter().map(Times::of).map(part).sum::<f64>();
    let (inside, all) = (sum(|times| times.busy + times.late), sum(|times| times.outside + times.busy + times.late));
    let count = |count: usize, noun| format!("{count} {noun}{}", if count == 1 { "" } else { "s" });
    let hosts = BTreeSet::from_iter(job.profiles.iter().map(|profile| &profile.host)).len();
    format!(
        "{} on {} ran for {}, {} of it in MPI. {} of that was waiting for late peers.",
        count(job.size() as usize, "rank"),
        count(hosts, "host"),
        seconds(job.profiles.iter().map(|profile| profile.seconds).fold(0.0, f64::max)),
        percent(inside, all),
        percent(sum(|times| times.late), inside)
    )
}

/// What the profile lacks.
fn gaps(job: &Job) -> Vec<String> {
    let mut unfinished = BTreeMap::<_, Vec<_>>::new();
    for profile in job.profiles.iter().filter(|profile| !profile.finished) {
        unfinished.entry(profile.unfinished_calls.first()).or_default().push(profile.rank);
    }
    let stopped = |(call, ranks): (Option<&String>, Vec<u32>)| {
        let place = call.map_or("outside MPI".into(), |call| format!("in {}", printable(call, 40)));
        format!("Not finalized: {}, last seen {place}.", printable(&format_ranks(ranks), 60))
    };
    let mut lines = Vec::from_iter(unfinished.into_iter().take(RANKS).map(stopped));
    if let missing @ 1.. = (job.size() as usize).saturating_sub(job.profiles.len()) {
        lines.push(format!(
            "The profiles of {missing} of the ranks are missing; gather the folders of all hosts into one."
        ));
    }
    lines.extend((job.older_files > 0).then(|| format!("Files of earlier jobs are left out: {}.", job.older_files)));
    lines
}

/// The class that most calls fall in.
fn usual_size(row: &CallTotals) -> String {
    match (0..SIZE_CLASSES).filter(|&class| row.sizes[class] > 0).max_by_key(|&class| row.sizes[class]) {
        None => String::new(),
        Some(class) if class == SIZE_CLASSES - 1 => format!("> {}", bytes(1 << (3 * class))),
        Some(class) => format!("<= {}", bytes(8 << (3 * class))),
    }
}

fn calls(job: &Job) -> Vec<String> {
    let calls = job.calls();
    let all = calls.iter().map(|row| row.seconds).sum();
    let line = |[call, comm, count, time, share, late, total, size]: [&str; 8]| {
        let comm = pad_str(comm, 22, Alignment::Left, None);
        format!("{call:<24} {comm} {count:>10} {time:>9} {share:>6} {late:>5} {total:>11} {size:>11}")
            .trim_end()
            .to_owned()
    };
    let row = |row: &CallTotals| {
        line([
            &format!("  {}", printable(&row.call, 22)),
            &printable(&row.communicator, 22),
            &row.count.to_string(),
            &seconds(row.seconds),
            &percent(row.seconds, all),
            &percent(row.late_seconds, row.seconds),
            &if row.bytes > 0 { bytes(row.bytes) } else { String::new() },
            &usual_size(row),
        ])
    };
    let titles = line(["Costliest calls", "communicator", "calls", "time", "of MPI", "late", "bytes", "usual size"]);
    [titles].into_iter().chain(calls.iter().take(CALLS).map(row)).collect()
}

fn causes(job: &Job) -> Vec<String> {
    let waiting: f64 = job.profiles.iter().map(|profile| Times::of(profile).late).sum();
    let mut outside = Vec::from_iter(job.profiles.iter().map(|profile| (Times::of(profile).outside, profile.rank)));
    outside.sort_by(|a, b| a.0.total_cmp(&b.0));
    let (median, (most, busiest)) = (outside[(outside.len() - 1) / 2].0, outside[outside.len() - 1]);
    let mut lines = vec!["Ranks that others wait for".to_owned()];
    for (profile, caused) in job.causes().into_iter().take(RANKS).filter(|&(_, caused)| caused > LEAST_SHARE * waiting)
    {
        let (rank, host, share) = (profile.rank, printable(&profile.host, 30), percent(caused, waiting));
        lines.push(format!("  rank {rank} on {host} caused {} of waiting, {share} of all", seconds(caused)));
    }
    if lines.len() == 1 {
        lines.push("  none stands out".to_owned());
    }
    lines.push(format!(
        "  The longest time outside MPI is rank {busiest}'s {}, and the median is {}.",
        seconds(most),
        seconds(median)
    ));
    lines
}

fn pairs(job: &Job) -> Vec<String> {
    let mut pairs = BTreeMap::<_, u64>::new();
    for (from, to, bytes) in job.traffic() {
        let sum = pairs.entry((from.min(to), from.max(to))).or_default();
        *sum = sum.saturating_add(bytes);
    }
    let (all, mut pairs) = (pairs.values().map(|&bytes| bytes as f64).sum(), Vec::from_iter(pairs));
    pairs.sort_by_key(|&(_, bytes)| std::cmp::Reverse(bytes));
    let line = |&((a, b), sum): &((u32, u32), u64)| {
        format!("  ranks {a} and {b} exchanged {}, {} of all", bytes(sum), percent(sum as f64, all))
    };
    pairs.first().map(|_| "Heaviest pairs".to_owned()).into_iter().chain(pairs.iter().take(RANKS).map(line)).collect()
}
