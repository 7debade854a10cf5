//! Slurm's lists of nodes, such as `login,n[08-11,20],rack[1-2]-gpu[1-4]`.

use std::ops::RangeInclusive;

use crate::hosts::{check_name, excerpt};

/// More than any cluster has. It bounds the time and memory that a short list can ask for.
const MAX_NODES: u64 = 1 << 18;
/// The longest name that DNS allows.
const LONGEST_NAME: usize = 253;

/// A stretch of a name.
enum Part<'a> {
    Text(&'a str),
    /// The ranges in a pair of brackets, each with the width to which zeros pad its numbers.
    Numbers(Vec<(RangeInclusive<u32>, usize)>),
}

impl Part<'_> {
    fn count(&self) -> u64 {
        match self {
            Self::Text(_) => 1,
            Self::Numbers(ranges) => ranges.iter().map(|(range, _)| u64::from(range.end() - range.start()) + 1).sum(),
        }
    }

    fn longest(&self) -> usize {
        match self {
            Self::Text(text) => text.len(),
            Self::Numbers(ranges) => {
                ranges.iter().map(|(range, width)| range.end().to_string().len().max(*width)).max().unwrap_or(0)
            }
        }
    }

    fn spellings(&self) -> Vec<String> {
        match self {
            Self::Text(text) => vec![(*text).to_owned()],
            Self::Numbers(ranges) => {
                ranges.iter().flat_map(|(range, width)| range.clone().map(move |n| format!("{n:0width$}"))).collect()
            }
        }
    }
}

/// Every node's name, in Slurm's order: a later pair of brackets varies faster.
pub(super) fn expand(list: &str) -> Result<Vec<String>, String> {
    let patterns = parse(list)?;
    let counts = patterns.iter().map(|parts| parts.iter().map(Part::count).fold(1, u64::saturating_mul));
    if counts.fold(0, u64::saturating_add) > MAX_NODES {
        return Err(format!("it names over {MAX_NODES} nodes"));
    }
    if patterns.iter().any(|parts| parts.iter().map(Part::longest).sum::<usize>() > LONGEST_NAME) {
        return Err(format!("a name in it is over {LONGEST_NAME} characters long"));
    }
    let extend = |starts: Vec<String>, part: &Part| {
        let ends = part.spellings();
        starts.iter().flat_map(|start| ends.iter().map(move |end| format!("{start}{end}"))).collect()
    };
    let names: Vec<_> = patterns.iter().flat_map(|parts| parts.iter().fold(vec![String::new()], extend)).collect();
    names.iter().try_for_each(|name| check_name(name))?;
    if names.is_empty() { Err("it names no node".into()) } else { Ok(names) }
}

/// The parts of each item between commas.
fn parse(mut rest: &str) -> Result<Vec<Vec<Part<'_>>>, String> {
    let (mut patterns, mut parts) = (Vec::new(), Vec::new());
    while !rest.is_empty() {
        if let Some(after) = rest.strip_prefix(',') {
            patterns.push(std::mem::take(&mut parts));
            rest = after;
        } else if let Some(after) = rest.strip_prefix('[') {
            let (ranges, after) = after.split_once(']').ok_or("a bracket in it is not closed")?;
            parts.push(Part::Numbers(ranges.split(',').map(range).collect::<Result<_, _>>()?));
            rest = after;
        } else {
            let (text, after) = rest.split_at(rest.find([',', '[']).unwrap_or(rest.len()));
            parts.push(Part::Text(text));
            rest = after;
        }
    }
    patterns.push(parts);
    patterns.retain(|parts| !parts.is_empty());
    Ok(patterns)
}

fn range(text: &str) -> Result<(RangeInclusive<u32>, usize), String> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    match (first.parse(), last.parse()) {
        (Ok(start), Ok(end)) if start <= end => Ok((start..=end, first.len())),
        _ => Err(format!("{} is not a number or a rising range, such as 7 or 01-16", excerpt(text))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_keep_their_padding_and_order() {
        for (list, names) in [
            ("login", "login"),
            ("n[08-11,3],gpu-1", "n08 n09 n10 n11 n3 gpu-1"),
            ("n[9-10],m[099-100]", "n9 n10 m099 m100"),
            ("r[1-2]n[1,3]-ib,", "r1n1-ib r1n3-ib r2n1-ib r2n3-ib"),
        ] {
            assert_eq!(expand(list).unwrap().join(" "), names);
        }
    }

    #[test]
    fn bad_and_huge_lists_are_refused_before_they_are_expanded() {
        for (list, fault) in [
            ("n[1-4", "not closed"),
            ("n1-4]", "not a host"),
            ("n[4-1]", "rising"),
            ("n[]", "rising"),
            ("n[1-[2]]", "rising"),
            ("n[1-99999999999999999999]", "rising"),
            (",", "no node"),
            ("n[0-4294967295]", "over 262144"),
            (&"[1-9999]".repeat(20), "over 262144"),
            (&format!("{}[1-200000]", "n".repeat(100_000)), "characters long"),
        ] {
            let problem = expand(list).unwrap_err();
            assert!(problem.contains(fault), "{problem}");
        }
    }
}
