//! `PMI_process_mapping`: which ranks share a host.
//!
//! The value is `(vector,ITEM,...)`. An item is a host number, which places one rank; a triple `(first host, hosts,
//! ranks on each)`; or `[ITEM,...]xCOUNT`. A pattern that is shorter than the job starts over.

use std::collections::HashMap;
use std::hash::Hash;

/// The key under which launchers publish the mapping.
pub(crate) const KEY: &str = "PMI_process_mapping";

/// The host index of each of `size` ranks, or `None` if the text is no mapping.
pub fn parse(text: &str, size: usize) -> Option<Vec<u32>> {
    let mut parser = Parser { rest: text.strip_prefix("(vector,")?, size };
    let pattern = parser.items(true).filter(|pattern| parser.rest == ")" && !pattern.is_empty())?;
    Some(number_distinct(pattern.into_iter().cycle().take(size)))
}

/// The mapping for the given host of each rank. It is short if consecutive hosts have equal numbers of ranks.
pub fn format(hosts: &[u32]) -> String {
    // A repeating pattern is written once. Its period is taken to end where host 0 first comes back.
    let restart = (1..hosts.len()).find(|&rank| hosts[rank] == hosts[0] && hosts[rank - 1] != hosts[0]);
    let period = restart.filter(|&period| hosts.starts_with(&hosts[period..])).unwrap_or(hosts.len());
    let runs: Vec<_> = hosts[..period].chunk_by(u32::eq).map(|run| (run[0], run.len())).collect();
    let blocks = runs.chunk_by(|&(host, each), &next| next == (host + 1, each));
    let items: String = blocks.map(|block| format!(",({},{},{})", block[0].0, block.len(), block[0].1)).collect();
    format!("(vector{items})")
}

/// Gives equal items equal numbers, from 0 in order of first appearance.
pub fn number_distinct<T: Eq + Hash>(items: impl IntoIterator<Item = T>) -> Vec<u32> {
    let mut numbers = HashMap::new();
    let number = |item| {
        let next = numbers.len() as u32;
        *numbers.entry(item).or_insert(next)
    };
    items.into_iter().map(number).collect()
}

/// Expands as it parses, and never beyond `size` ranks, whatever the counts say.
struct Parser<'a> {
    rest: &'a str,
    size: usize,
}

impl Parser<'_> {
    fn items(&mut self, outermost: bool) -> Option<Vec<u64>> {
        let mut hosts = Vec::new();
        loop {
            let room = self.size - hosts.len();
            if outermost && self.skip("[") {
                let pattern = self.items(false)?;
                let repeats = self.number_after("]x")? as usize;
                hosts.extend(pattern.iter().cycle().take(pattern.len().saturating_mul(repeats).min(room)));
            } else if self.skip("(") {
                let (first, count, each) = (self.number_after("")?, self.number_after(",")?, self.number_after(",")?);
                self.skip(")").then_some(())?;
                hosts.extend((0..count * each).map(|rank| first + rank / each).take(room));
            } else {
                hosts.extend(std::iter::once(self.number_after("")?).take(room));
            }
            if !self.skip(",") {
                return Some(hosts);
            }
        }
    }

    fn skip(&mut self, token: &str) -> bool {
        self.rest.strip_prefix(token).map(|rest| self.rest = rest).is_some()
    }

    /// A 32-bit number, widened so that sums and products of two cannot overflow.
    fn number_after(&mut self, token: &str) -> Option<u64> {
        self.skip(token).then_some(())?;
        let (digits, rest) = self.rest.split_at(self.rest.find(|c: char| !c.is_ascii_digit())?);
        self.rest = rest;
        digits.parse::<u32>().ok().map(u64::from)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn every_form_is_parsed() {
        for (text, hosts) in [
            ("(vector,(0,1,1))", &[0, 0, 0, 0][..]),
            ("(vector,(0,2,2))", &[0, 0, 1, 1, 0]),
            ("(vector,(0,1,1),(1,1,2))", &[0, 1, 1]),
            ("(vector,[(0,2,1)]x2,2)", &[0, 1, 0, 1, 2]),
            ("(vector,(0,1,2),1,(0,1,2))", &[0, 0, 1, 0, 0]),
            ("(vector,7,3,7)", &[0, 1, 0]),
            ("(vector,[(4294967295,4294967295,4294967295)]x4294967295)", &[0, 0]),
        ] {
            assert_eq!(parse(text, hosts.len()).as_deref(), Some(hosts), "{text}");
        }
    }

    #[test]
    fn a_large_job_has_a_short_mapping() {
        assert_eq!(format(&Vec::from_iter((0..100_000).map(|rank| rank / 8 % 1000))), "(vector,(0,1000,8))");
    }

    #[test]
    fn malformed_mappings_are_refused() {
        for text in ["", "unknown", "(vector,)", "(vector,(0,1,0))", "(vector,(0,1,1)", "(vector,[0]x)", "(vector,0))"]
        {
            assert_eq!(parse(text, 4), None, "{text}");
        }
    }

    proptest! {
        #[test]
        fn runs_of_ranks_round_trip(runs in proptest::collection::vec((0..5u32, 1..4usize), 1..8)) {
            let text: String = runs.iter().map(|(host, ranks)| format!(",({host},1,{ranks})")).collect();
            let hosts = number_distinct(runs.iter().flat_map(|&(host, ranks)| std::iter::repeat_n(host, ranks)));
            prop_assert_eq!(parse(&format!("(vector{text})"), hosts.len()), Some(hosts.clone()));
            prop_assert_eq!(parse(&format(&hosts), hosts.len()), Some(hosts));
        }

        #[test]
        fn whatever_parses_places_every_rank(body in r"([0-9],|\([0-9],[0-9],[0-9]\),|\[|[0-9]\]x[0-9],){0,5}[0-9]", size in 1..40usize) {
            if let Some(hosts) = parse(&format!("(vector,{body})"), size) {
                prop_assert_eq!(hosts.len(), size);
                prop_assert_eq!(number_distinct(hosts.clone()), hosts);
            }
        }
    }
}
