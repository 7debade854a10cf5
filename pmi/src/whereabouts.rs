//! Where the ranks of a job stand, and the report that a user reads when it hangs.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use serde::{Deserialize, Serialize};

/// What a rank says of its wait.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Whereabouts {
    /// The call that the rank is in, as text that is equal for ranks in the same call.
    pub call: String,
    /// The ranks of the job that it waits for. If there are none, any rank will do.
    pub awaited: Vec<u32>,
    /// How long it has waited.
    pub seconds: u64,
}

impl Whereabouts {
    /// A compact encoding: the call, and one to five bytes for each number.
    pub fn to_bytes(&self) -> Vec<u8> {
        postcard::to_allocvec(self).expect("text and numbers can be encoded")
    }

    /// Reads what [`to_bytes`](Self::to_bytes) made. Bytes that are too few, too many or malformed give `None`.
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        postcard::take_from_bytes(bytes).ok().and_then(|(this, rest)| rest.is_empty().then_some(this))
    }
}

/// Shows the ranks grouped by call, whom each group waits for, and the ranks that have not arrived.
///
/// `ranks` has an entry for each rank of the job: `None` if it gave no answer, and so is outside MPI. Each line of the
/// result is indented and ends in a newline.
pub fn report(ranks: &[Option<Whereabouts>]) -> String {
    report_on((0..).zip(ranks.iter().map(Option::as_ref)))
}

/// Like [`report`], on some of a job's ranks, in ascending order.
pub(crate) fn report_on<'a>(ranks: impl Iterator<Item = (u32, Option<&'a Whereabouts>)>) -> String {
    let (mut calls, mut absent) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
    for (rank, whereabouts) in ranks {
        match whereabouts {
            Some(whereabouts) => calls.entry(&whereabouts.call).or_default().push((rank, whereabouts)),
            None => absent.push(rank),
        }
    }
    let mut groups = Vec::from_iter(calls);
    groups.sort_by_key(|(_, members)| members[0].0);

    let mut text = String::new();
    for (call, members) in groups {
        let seconds = members.iter().map(|(_, member)| member.seconds).max().unwrap_or(0);
        let awaited: BTreeSet<u32> = members.iter().flat_map(|(_, member)| &member.awaited).copied().collect();
        let whom = match (awaited.is_empty(), members.iter().any(|(_, member)| member.awaited.is_empty())) {
            (true, _) => "any rank".to_owned(),
            (false, true) => format!("{}, or any rank", name_ranks(awaited)),
            (false, false) => name_ranks(awaited),
        };
        let who = name_ranks(members.iter().map(|&(rank, _)| rank));
        let _ = writeln!(text, "  {who}: in {call} for {seconds} s, waiting for {whom}");
    }
    if !absent.is_empty() {
        let _ = writeln!(text, "  {}: not arrived (outside MPI, or stopped)", name_ranks(absent));
    }
    text
}

/// Spells ascending ranks as `rank 3` or `ranks 0-5,9`.
pub(crate) fn name_ranks(ranks: impl IntoIterator<Item = u32>) -> String {
    let ranks = Vec::from_iter(ranks);
    let spell = |run: &[u32]| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    };
    let runs: Vec<_> = ranks.chunk_by(|&a, &b| a.checked_add(1) == Some(b)).map(spell).collect();
    format!("{} {}", if ranks.len() == 1 { "rank" } else { "ranks" }, runs.join(","))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn ranks_are_grouped_by_call() {
        let at = |call: &str, awaited: &[u32], seconds| {
            Some(Whereabouts { call: call.into(), awaited: awaited.into(), seconds })
        };
        let barrier = |awaited, seconds| at("MPI_Barrier", awaited, seconds);
        let any = at("MPI_Recv", &[], 7);
        let ranks = [any, barrier(&[4], 2), barrier(&[0], 3), barrier(&[4, 6], 2), None, barrier(&[4], 1), None];
        assert_eq!(
            report(&ranks),
            "  rank 0: in MPI_Recv for 7 s, waiting for any rank\n  \
             ranks 1-3,5: in MPI_Barrier for 3 s, waiting for ranks 0,4,6\n  \
             ranks 4,6: not arrived (outside MPI, or stopped)\n"
        );
    }

    proptest! {
        #[test]
        fn only_the_whole_encoding_is_read(call: String, awaited: Vec<u32>, seconds: u64) {
            let whereabouts = Whereabouts { call, awaited, seconds };
            let bytes = whereabouts.to_bytes();
            prop_assert_eq!(Whereabouts::from_bytes(&bytes), Some(whereabouts));
            prop_assert_eq!(Whereabouts::from_bytes(&bytes[..bytes.len() - 1]), None);
            prop_assert_eq!(Whereabouts::from_bytes(&[&bytes[..], &[0]].concat()), None);
        }
    }
}
