//! What each rank is waiting for, and the hang report that is made from that.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use serde::{Deserialize, Serialize};

/// The call in which a rank is blocked, and on whom.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WaitState {
    /// The call that the rank is in, as text that is equal for ranks in the same call.
    pub call: String,
    /// The ranks of the job that it waits for. If there are none, any rank will do.
    pub awaited: Vec<u32>,
    /// How long it has waited.
    pub seconds: u64,
    /// Whether only a call of one of those ranks can end the wait. A poll is not blocked, nor is data that is on its way.
    pub is_blocked: bool,
}

impl WaitState {
    /// What stands alone in `awaited` for a rank that waits for a file system.
    pub const FILE_SYSTEM: u32 = u32::MAX;
}

/// Shows the ranks grouped by call, whom each group waits for, and the ranks that have not arrived.
///
/// `ranks` has an entry for each rank of the job: `None` if it gave no answer, and so is outside MPI. Each line of the
/// result is indented and ends in a newline.
pub fn hang_report(ranks: &[Option<WaitState>]) -> String {
    hang_report_for((0..).zip(ranks.iter().map(Option::as_ref)))
}

/// Like [`hang_report`], on some of a job's ranks, in ascending order.
pub fn hang_report_for<'a>(ranks: impl Iterator<Item = (u32, Option<&'a WaitState>)>) -> String {
    let (mut calls, mut absent) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
    for (rank, wait_state) in ranks {
        match wait_state {
            Some(wait_state) => {
                let is_in_file_system = wait_state.awaited == [WaitState::FILE_SYSTEM];
                calls.entry((&wait_state.call, is_in_file_system)).or_default().push((rank, wait_state));
            }
            None => absent.push(rank),
        }
    }
    let mut groups = Vec::from_iter(calls);
    groups.sort_by_key(|(_, members)| members[0].0);

    let mut text = String::new();
    for ((call, is_in_file_system), members) in groups {
        let seconds = members.iter().map(|(_, member)| member.seconds).max().unwrap_or(0);
        let awaited: BTreeSet<u32> = members.iter().flat_map(|(_, member)| &member.awaited).copied().collect();
        let whom = match (awaited.is_empty(), members.iter().any(|(_, member)| member.awaited.is_empty())) {
            _ if is_in_file_system => "the file system".to_owned(),
            (true, _) => "any rank".to_owned(),
            (false, true) => format!("{}, or any rank", format_ranks(awaited)),
            (false, false) => format_ranks(awaited),
        };
        let who = format_ranks(members.iter().map(|&(rank, _)| rank));
        let _ = writeln!(text, "  {who}: in {call} for {seconds} s, waiting for {whom}");
    }
    if !absent.is_empty() {
        let _ = writeln!(text, "  {}: not arrived (outside MPI, or stopped)", format_ranks(absent));
    }
    text
}

/// Formats ascending ranks as `rank 3` or `ranks 0-5,9`.
pub fn format_ranks(ranks: impl IntoIterator<Item = u32>) -> String {
    let ranks = Vec::from_iter(ranks);
    let format_run = |run: &[u32]| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    };
    let runs: Vec<_> = ranks.chunk_by(|&a, &b| a.checked_add(1) == Some(b)).map(format_run).collect();
    format!("{} {}", if ranks.len() == 1 { "rank" } else { "ranks" }, runs.join(","))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranks_are_grouped_by_call() {
        let at = |call: &str, awaited: &[u32], seconds| {
            Some(WaitState { call: call.into(), awaited: awaited.into(), seconds, is_blocked: true })
        };
        let barrier = |awaited, seconds| at("MPI_Barrier", awaited, seconds);
        let any = at("MPI_Recv", &[], 7);
        let ranks = [any, barrier(&[4], 2), barrier(&[0], 3), barrier(&[4, 6], 2), None, barrier(&[4], 1), None];
        assert_eq!(
            hang_report(&ranks),
            "  rank 0: in MPI_Recv for 7 s, waiting for any rank\n  \
             ranks 1-3,5: in MPI_Barrier for 3 s, waiting for ranks 0,4,6\n  \
             ranks 4,6: not arrived (outside MPI, or stopped)\n"
        );
    }
}
