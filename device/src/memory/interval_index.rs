//! Finds the address ranges that overlap a given one, without looking at the others.
//!
//! Ranges are grouped by the power of two of their length, and sorted by their start within a group. A range that overlaps
//! starts less than its group's greatest length before the query does, so each group takes one search of a B-tree.

use std::collections::BTreeMap;
use std::ops::Range;

/// Ranges that are not empty, each with an id.
#[derive(Default)]
pub(crate) struct IntervalIndex {
    /// The end of each range, by its group, its start and its id.
    ends: BTreeMap<(u32, usize, usize), usize>,
    /// Bit `n` is set if group `n` has any range.
    groups: u64,
}

impl IntervalIndex {
    pub(crate) fn len(&self) -> usize {
        self.ends.len()
    }

    pub(crate) fn insert(&mut self, range: &Range<usize>, id: usize) {
        let group = range.len().ilog2();
        self.ends.insert((group, range.start, id), range.end);
        self.groups |= 1 << group;
    }

    pub(crate) fn remove(&mut self, range: &Range<usize>, id: usize) {
        let group = range.len().ilog2();
        self.ends.remove(&(group, range.start, id));
        if self.ends.range((group, 0, 0)..(group + 1, 0, 0)).next().is_none() {
            self.groups &= !(1 << group);
        }
    }

    /// The ids of the ranges that overlap `range`.
    pub(crate) fn overlapping(&self, range: &Range<usize>) -> impl Iterator<Item = usize> {
        self.ids_and_ends(range).map(|(id, _)| id)
    }

    /// The end of some range that holds `address`.
    pub(crate) fn reach_from(&self, address: usize) -> Option<usize> {
        self.ids_and_ends(&(address..address.checked_add(1)?)).next().map(|(_, end)| end)
    }

    fn ids_and_ends(&self, &Range { start, end }: &Range<usize>) -> impl Iterator<Item = (usize, usize)> {
        let remaining = std::iter::successors(Some(self.groups), |bits| Some(bits & bits.wrapping_sub(1)));
        remaining.take_while(|&bits| bits != 0).map(u64::trailing_zeros).flat_map(move |group| {
            let earliest = start.saturating_sub(usize::MAX >> (usize::BITS - 1 - group));
            let candidates = self.ends.range((group, earliest, 0)..(group, end.max(earliest), 0));
            candidates.filter(move |&(_, &own_end)| own_end > start).map(|(&(.., id), &end)| (id, end))
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn range() -> impl Strategy<Value = Range<usize>> {
        (0..300usize, 1..70usize).prop_map(|(start, len)| start..start + len)
    }

    proptest! {
        #[test]
        fn it_finds_what_a_scan_would(ranges in prop::collection::vec((range(), any::<bool>()), 0..60), query in range()) {
            let mut index = IntervalIndex::default();
            ranges.iter().enumerate().for_each(|(id, (range, _))| index.insert(range, id));
            let mut expected = Vec::new();
            for (id, (range, is_removed)) in ranges.iter().enumerate() {
                if *is_removed {
                    index.remove(range, id);
                } else if range.start < query.end && query.start < range.end {
                    expected.push(id);
                }
            }
            let mut found: Vec<_> = index.overlapping(&query).collect();
            found.sort_unstable();
            prop_assert_eq!(found, expected);
        }
    }
}
