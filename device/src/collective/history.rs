//! The collective history: a rank's record of one communicator's collectives. Comparing two is how a mismatch is found
//! when no data crosses to show it.
//!
//! It keeps the latest signatures. Each holds a digest of all before it, so any difference shows in every later one.

use serde::{Deserialize, Serialize};

use crate::context::Signature;

const KEPT: usize = 64;

pub(crate) struct History {
    count: u64,
    digest: u64,
    recent: [Signature; KEPT],
}

/// The latest entries of a history.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Excerpt {
    /// The number of the first entry.
    pub(crate) first: u64,
    pub(crate) entries: Vec<Signature>,
}

/// Where two histories differ.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Discrepancy {
    /// At this number, or before it if the two differ only in their digests.
    At { number: u64, here: Signature, there: Signature },
    /// One has ended after this many collectives, and the other has gone on further than it remembers.
    Ended { after: u64, here: bool },
}

impl Excerpt {
    /// One more than the number of its last entry.
    pub(crate) fn count(&self) -> u64 {
        self.first.saturating_add(self.entries.len() as u64)
    }

    pub(crate) fn is_final(&self) -> bool {
        self.entries.last().is_some_and(|last| last.is_end())
    }
}

impl Default for History {
    fn default() -> Self {
        Self { count: 0, digest: 0, recent: [Signature::END; KEPT] }
    }
}

impl History {
    #[inline(always)]
    pub(crate) fn count(&self) -> u64 {
        self.count
    }

    /// Gives `signature` the digest of all entries so far.
    #[inline(always)]
    pub(crate) fn with_digest(&self, mut signature: Signature) -> Signature {
        signature.history = (self.digest >> 48) as u16;
        signature
    }

    /// Adds a signature [with its digest](Self::with_digest), and returns its number.
    #[inline(always)]
    pub(crate) fn record(&mut self, signature: Signature) -> u64 {
        const ODD: u64 = 0x9e37_79b9_7f4a_7c15;
        let (number, [bytes, rest]) = (self.count, bytemuck::cast::<_, [u64; 2]>(signature));
        self.digest = ((self.digest ^ bytes).wrapping_mul(ODD).rotate_left(32) ^ rest).wrapping_mul(ODD);
        self.recent[number as usize % KEPT] = signature;
        self.count += 1;
        number
    }

    fn kept(&self) -> std::ops::Range<u64> {
        self.count.saturating_sub(KEPT as u64)..self.count
    }

    fn at(&self, number: u64) -> Option<Signature> {
        self.kept().contains(&number).then(|| self.recent[number as usize % KEPT])
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.at(self.count.wrapping_sub(1)).is_some_and(Signature::is_end)
    }

    /// The number of a recent entry.
    pub(crate) fn number_of(&self, signature: Signature) -> Option<u64> {
        self.kept().rfind(|&number| self.at(number) == Some(signature))
    }

    /// The latest number that has these low bits, which are all that a message carries.
    pub(crate) fn full_number(&self, low: u32) -> u64 {
        let last = self.count.wrapping_sub(1);
        last.wrapping_sub((last as u32).wrapping_sub(low).into())
    }

    pub(crate) fn excerpt(&self) -> Excerpt {
        Excerpt { first: self.kept().start, entries: self.kept().filter_map(|number| self.at(number)).collect() }
    }

    /// Compares the entries that both have.
    pub(crate) fn compare(&self, theirs: &Excerpt) -> Option<Discrepancy> {
        let differing = (theirs.first..theirs.count()).zip(&theirs.entries).find_map(|(number, &there)| {
            self.at(number).filter(|&here| here != there).map(|here| Discrepancy::At { number, here, there })
        });
        differing.or(match self.count.cmp(&theirs.count()) {
            std::cmp::Ordering::Less if self.is_closed() => {
                Some(Discrepancy::Ended { after: self.count - 1, here: true })
            }
            std::cmp::Ordering::Greater if theirs.is_final() => {
                Some(Discrepancy::Ended { after: theirs.count() - 1, here: false })
            }
            _ => None,
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn call(bytes: u8) -> Signature {
        bytemuck::cast([u64::from(bytes), 0])
    }

    fn history(calls: &[u8], closed: bool) -> History {
        let mut history = History::default();
        for signature in calls.iter().copied().map(call).chain(closed.then_some(Signature::END)) {
            history.record(history.with_digest(signature));
        }
        history
    }

    proptest! {
        #[test]
        fn a_rank_that_only_lags_shows_no_discrepancy(calls in prop::collection::vec(0u8..3, 0..300), lag in 0usize..200, closed: bool) {
            let (ahead, behind) = (history(&calls, closed), history(&calls[..calls.len().saturating_sub(lag)], false));
            prop_assert_eq!(ahead.compare(&behind.excerpt()), None);
            prop_assert_eq!(behind.compare(&ahead.excerpt()), None);
        }

        #[test]
        fn closed_histories_show_any_difference(calls in prop::collection::vec(0u8..3, 1..300), place: prop::sample::Index, cut: bool) {
            let (place, mut other) = (place.index(calls.len()), calls.clone());
            if cut { other.truncate(place) } else { other[place] = 3 }
            let found = history(&calls, true).compare(&history(&other, true).excerpt());
            if calls.len() - place < KEPT {
                prop_assert!(matches!(found, Some(Discrepancy::At { number, .. }) if number == place as u64), "{found:?}");
            }
            prop_assert!(found.is_some());
        }
    }
}
