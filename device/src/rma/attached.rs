//! The memory that is attached to a dynamic window.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::memory::IntervalIndex;

/// Regions may touch or overlap, as under MPICH, and an access may run from one into the next.
#[derive(Default)]
pub(super) struct Attached {
    /// The end of each region, by its start and a number that grows with each attach.
    ends: BTreeMap<(usize, usize), usize>,
    /// The regions that are not empty.
    index: IntervalIndex,
    attaches: usize,
    bytes: usize,
}

impl Attached {
    pub(super) fn attach(&mut self, region: Range<usize>) {
        self.attaches += 1;
        self.ends.insert((region.start, self.attaches), region.end);
        if !region.is_empty() {
            self.index.insert(&region, self.attaches);
            self.bytes = self.bytes.wrapping_add(region.len());
        }
    }

    /// Detaches the region that was last attached at `start`, if any was.
    pub(super) fn detach(&mut self, start: usize) {
        let Some((&key, &end)) = self.ends.range((start, 0)..=(start, usize::MAX)).next_back() else { return };
        self.ends.remove(&key);
        if start < end {
            self.index.remove(&(start..end), key.1);
            self.bytes = self.bytes.wrapping_sub(end - start);
        }
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(super) fn covers(&self, Range { mut start, end }: Range<usize>) -> bool {
        while start < end {
            let Some(reach) = self.index.reach_from(start) else { return false };
            start = reach;
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn it_covers_the_bytes_of_its_regions(
            steps in prop::collection::vec((any::<bool>(), 0..24usize, 0..12usize), 0..24),
            (start, len) in (0..30usize, 1..20usize),
        ) {
            let (mut attached, mut model) = (Attached::default(), Vec::<Range<usize>>::new());
            for (attaches, start, len) in steps {
                if attaches {
                    attached.attach(start..start + len);
                    model.push(start..start + len);
                } else {
                    attached.detach(start);
                    model.iter().rposition(|region| region.start == start).map(|place| model.remove(place));
                }
            }
            let expected = (start..start + len).all(|byte| model.iter().any(|region| region.contains(&byte)));
            prop_assert_eq!(attached.covers(start..start + len), expected);
            prop_assert_eq!(attached.bytes(), model.iter().map(|region| region.len()).sum::<usize>());
        }
    }
}
