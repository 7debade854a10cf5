//! Which rails of two ranks talk to each other. Both ranks work it out, and get the same pairs in the same order.

use std::cmp::Reverse;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use serde::{Deserialize, Serialize};

use crate::peer::PeerId;
use crate::transport::nic::Nic;

/// A pair that is this many times slower than the best would add little, and is often not meant for jobs.
const SLOWEST_RATIO: u32 = 4;

/// What a rank publishes of each of its rails, in the order of its preference.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(in crate::transport) struct RailAddress {
    network: u64,
    /// Its place among its host's ports.
    position: u32,
    megabits: u32,
    pub(super) address: Vec<u8>,
}

impl RailAddress {
    pub(in crate::transport) fn new(nic: &Nic, position: usize, address: &[u8]) -> Self {
        let network = BuildHasherDefault::<DefaultHasher>::new().hash_one(&nic.network);
        Self { network, position: position as u32, megabits: nic.megabits, address: address.into() }
    }
}

/// A rail of this rank's and one of the peer's, by their places in what the two have published.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::transport) struct Pair {
    pub(in crate::transport) own: usize,
    pub(in crate::transport) remote: usize,
    /// The lesser of the two rates, and at least 1.
    pub(in crate::transport) megabits: u32,
}

/// Pairs each of the `leader`'s rails with the first of the `follower`'s that is free and `fits`.
fn matching(
    leader: &[RailAddress],
    follower: &[RailAddress],
    fits: fn(&RailAddress, &RailAddress) -> bool,
) -> Vec<(usize, usize)> {
    let mut pairs: Vec<(usize, usize)> = Vec::new();
    for (place, rail) in leader.iter().enumerate() {
        let is_free = |other: &usize| pairs.iter().all(|pair| pair.1 != *other);
        let partner = (0..follower.len()).filter(is_free).find(|&other| fits(rail, &follower[other]));
        pairs.extend(partner.map(|other| (place, other)));
    }
    pairs
}

/// All pairs, fastest first. The first carries the frames. There is one at least, unless a rank has no rails.
///
/// Rails pair up within a network. Where the two ranks have none in common, routers must join them, and a rail takes the
/// one in the same position, which works if they join only those.
pub(in crate::transport) fn pair(own: (PeerId, &[RailAddress]), peer: (PeerId, &[RailAddress])) -> Vec<Pair> {
    // Where their preferences differ, each rank gets its way with half of its peers.
    let leads = (own.0 < peer.0) == (own.0.number() + peer.0.number()).is_multiple_of(2);
    let (leader, follower) = if leads { (own.1, peer.1) } else { (peer.1, own.1) };
    let rules: [fn(&RailAddress, &RailAddress) -> bool; 3] =
        [|one, other| one.network == other.network, |one, other| one.position == other.position, |_, _| true];
    let found = rules.into_iter().map(|fits| matching(leader, follower, fits)).find(|pairs| !pairs.is_empty());
    let mut pairs = Vec::from_iter(found.into_iter().flatten().map(|(first, second)| {
        let megabits = leader[first].megabits.min(follower[second].megabits).max(1);
        let (own, remote) = if leads { (first, second) } else { (second, first) };
        Pair { own, remote, megabits }
    }));
    pairs.sort_by_key(|pair| Reverse(pair.megabits));
    pairs
}

/// How many of `pairs` a long message may be striped over, if that may be up to `most`.
pub(in crate::transport) fn stripes(pairs: &[Pair], most: usize) -> usize {
    pairs.iter().take(most).take_while(|pair| pair.megabits.saturating_mul(SLOWEST_RATIO) >= pairs[0].megabits).count()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Each is a network, a position and a rate.
    fn rails(rails: &[(u64, u32, u32)]) -> Vec<RailAddress> {
        let rail = |&(network, position, megabits)| RailAddress { network, position, megabits, address: Vec::new() };
        rails.iter().map(rail).collect()
    }

    fn pairs(own: &[(u64, u32, u32)], peer: &[(u64, u32, u32)]) -> Vec<Pair> {
        pair((PeerId::of_rank(0), &rails(own)), (PeerId::of_rank(2), &rails(peer)))
    }

    fn places(own: &[(u64, u32, u32)], peer: &[(u64, u32, u32)]) -> Vec<(usize, usize)> {
        pairs(own, peer).iter().map(|pair| (pair.own, pair.remote)).collect()
    }

    #[test]
    fn within_one_network_each_rank_uses_the_rails_that_it_prefers() {
        assert_eq!(places(&[(7, 0, 100), (7, 1, 100)], &[(7, 3, 100), (7, 2, 100)]), [(0, 0), (1, 1)]);
    }

    #[test]
    fn separate_networks_are_never_crossed() {
        assert_eq!(places(&[(7, 0, 100), (8, 1, 100)], &[(8, 1, 100), (7, 0, 100)]), [(0, 1), (1, 0)]);
        assert_eq!(places(&[(7, 0, 100), (8, 1, 100)], &[(8, 0, 100)]), [(1, 0)], "the peer's host has one port");
    }

    #[test]
    fn routed_networks_pair_up_by_position() {
        assert_eq!(places(&[(1, 0, 100), (2, 1, 100)], &[(4, 1, 100), (3, 0, 100)]), [(0, 1), (1, 0)]);
        assert_eq!(places(&[(1, 0, 100)], &[(2, 3, 100), (2, 2, 100)]), [(0, 0)]);
    }

    #[test]
    fn a_much_slower_pair_takes_no_stripe() {
        let with_second = |megabits| pairs(&[(7, 0, megabits), (8, 1, 400)], &[(7, 0, 400), (8, 1, 400)]);
        assert_eq!(
            with_second(100),
            [Pair { own: 1, remote: 1, megabits: 400 }, Pair { own: 0, remote: 0, megabits: 100 }]
        );
        assert_eq!([100, 25].map(|megabits| stripes(&with_second(megabits), 2)), [2, 1]);
        assert_eq!(stripes(&with_second(400), 1), 1);
    }

    proptest! {
        #[test]
        fn both_ranks_get_the_same_pairs(
            [one, other] in prop::array::uniform2(prop::collection::vec((0..5u64, 0..4u32, 0..3u32), 1..5)),
            ranks in (0..9u32, 0..9u32).prop_filter("two ranks", |(one, other)| one != other),
        ) {
            let (one, other) = (rails(&one), rails(&other));
            let (one, other) = ((PeerId::of_rank(ranks.0), &one[..]), (PeerId::of_rank(ranks.1), &other[..]));
            let mirrored = pair(other, one).into_iter().map(|pair| Pair { own: pair.remote, remote: pair.own, ..pair });
            prop_assert_eq!(pair(one, other), Vec::from_iter(mirrored));
            prop_assert!(!pair(one, other).is_empty());
        }
    }
}
