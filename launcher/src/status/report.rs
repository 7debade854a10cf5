//! The text of `rankwise status`.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::time::Duration;

use rankwise_pmi::{WaitState, format_ranks, hang_report_for};
use serde::{Deserialize, Serialize};

use super::deadlock;

/// The most ranks of a deadlock that are named one by one.
const LONGEST_CYCLE: usize = 8;

/// What a rank does. The text in each is the name of the call that it has begun last.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Activity {
    Waiting(WaitState, Option<String>),
    /// It makes calls, and none of them waits for long.
    Running(Option<String>),
    /// It has been in no call for this many seconds.
    Computing(Option<String>, u64),
    /// A signal or a debugger has stopped it.
    Stopped(Option<String>),
    Finished,
    Dead,
    /// Its host does not answer.
    Unknown,
}

/// The first line, for a job of this many ranks and hosts.
pub(crate) fn heading(number: u32, programs: &str, [ranks, hosts]: [usize; 2], age: Duration) -> String {
    let count = |count, noun| format!("{count} {noun}{}", if count == 1 { "" } else { "s" });
    let (ranks, hosts) = (count(ranks, "rank"), count(hosts, "host"));
    format!("job {number}: {programs}, {ranks} on {hosts}, running for {} s\n", age.as_secs())
}

/// A line for each group of ranks that do the same, and one for a deadlock. `ranks` ascend, and are all that may still act.
pub(crate) fn describe<'a>(ranks: impl Iterator<Item = (u32, Option<&'a Activity>)>) -> String {
    let (mut waiting, mut others) = (Vec::new(), BTreeMap::<_, (Vec<_>, u64)>::new());
    let (mut blocked, mut may_others_act) = (BTreeMap::new(), false);
    for (rank, activity) in ranks {
        let after =
            |call: &Option<String>| call.as_ref().map(|call| format!("; its last call was {call}")).unwrap_or_default();
        let (state, seconds) = match activity {
            Some(Activity::Waiting(state, call)) => {
                waiting.push((rank, Some(state)));
                // Such a call shows one of its requests, and any of them may end it.
                let takes_any = call.as_ref().is_some_and(|call| call.ends_with("any") || call.ends_with("some"));
                if state.is_blocked && state.seconds > 0 {
                    blocked.insert(rank, if takes_any { &[][..] } else { &state.awaited });
                } else {
                    may_others_act = true;
                }
                continue;
            }
            Some(Activity::Computing(call, seconds)) => {
                ((Some("not arrived (outside MPI"), after(call) + ")"), *seconds)
            }
            Some(Activity::Running(call)) => ((None, format!("running{}", after(call))), 0),
            Some(Activity::Stopped(call)) => ((None, format!("not arrived (stopped{})", after(call))), 0),
            Some(Activity::Finished) => ((None, "finished".to_owned()), 0),
            Some(Activity::Dead) => ((None, "lost (its process has ended)".to_owned()), 0),
            Some(Activity::Unknown) => ((None, "unknown (its host does not answer)".to_owned()), 0),
            None => ((None, "not arrived (outside MPI, or stopped)".to_owned()), 0),
        };
        may_others_act |= !matches!(activity, Some(Activity::Finished | Activity::Dead));
        let (members, longest) = others.entry(state).or_default();
        members.push(rank);
        *longest = seconds.max(*longest);
    }
    let (mut text, mut others) = (hang_report_for(waiting.into_iter()), Vec::from_iter(others));
    others.sort_by_key(|(_, (members, _))| members[0]);
    for ((timed, rest), (members, seconds)) in others {
        let timed = timed.map(|state| format!("{state} for {seconds} s")).unwrap_or_default();
        let _ = writeln!(text, "  {}: {timed}{rest}", format_ranks(members));
    }
    if let Some(cycle) = deadlock::find(blocked, may_others_act) {
        let named = cycle[1..].iter().take(LONGEST_CYCLE).map(|rank| format!("rank {rank}, which waits for "));
        let more = cycle
            .len()
            .checked_sub(LONGEST_CYCLE + 2)
            .map(|more| format!("{} more in turn, and the last for ", more + 1));
        let _ = writeln!(
            text,
            "  deadlock: rank {0} waits for {1}rank {0}",
            cycle[0],
            String::from_iter(named.chain(more))
        );
    }
    text
}
