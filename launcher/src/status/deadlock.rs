//! Finding a cycle of waits that nothing can break.

use std::collections::{BTreeMap, HashMap};

/// A cycle among ranks that all wait only for each other, beginning with its lowest rank.
///
/// `blocked` has the ranks that each waits for, or none if any will do. `may_others_act` says that some rank is not blocked.
pub(super) fn find(mut blocked: BTreeMap<u32, &[u32]>, may_others_act: bool) -> Option<Vec<u32>> {
    let mut waiters = HashMap::<u32, Vec<u32>>::new();
    for (&rank, awaited) in &blocked {
        awaited.iter().for_each(|&other| waiters.entry(other).or_default().push(rank));
    }
    // A rank may be released by one that is not blocked, or by one that may be released.
    let mut released = Vec::from_iter(waiters.keys().copied().filter(|rank| !blocked.contains_key(rank)));
    let mut for_any = Vec::from_iter(blocked.iter().filter(|(_, awaited)| awaited.is_empty()).map(|(&rank, _)| rank));
    if may_others_act || !released.is_empty() {
        released.append(&mut for_any);
    }
    while let Some(rank) = released.pop() {
        blocked.remove(&rank);
        released.extend(waiters.remove(&rank).unwrap_or_default());
    }
    let next = |rank: u32| {
        let mut candidates = blocked[&rank].iter().chain(blocked.keys().take_while(|_| blocked[&rank].is_empty()));
        candidates.find(|&&other| other != rank).copied().unwrap_or(rank)
    };
    let (mut path, mut places, mut rank) = (Vec::new(), HashMap::new(), *blocked.keys().next()?);
    while *places.entry(rank).or_insert(path.len()) == path.len() {
        path.push(rank);
        rank = next(rank);
    }
    let mut cycle = path.split_off(places[&rank]);
    let lowest = (0..cycle.len()).min_by_key(|&place| cycle[place])?;
    cycle.rotate_left(lowest);
    Some(cycle)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_cycle_that_no_other_rank_can_break_is_a_deadlock() {
        let cycle = |waits: &[&[u32]], may_others_act| find((0..).zip(waits.iter().copied()).collect(), may_others_act);
        assert_eq!(cycle(&[&[2], &[2], &[1]], true), Some(vec![1, 2]));
        assert_eq!(cycle(&[&[0]], true), Some(vec![0]));
        assert_eq!(cycle(&[&[1], &[0, 2]], true), None);
        assert_eq!(cycle(&[&[1], &[]], true), None);
        assert_eq!(cycle(&[&[1], &[]], false), Some(vec![0, 1]));
        assert_eq!(cycle(&[], false), None);
    }
}
