//! Which of a host's ports a rank opens as its rails, so that the host's ranks spread over those nearest to them.

use std::cmp::Reverse;

use crate::transport::nic::Nic;

/// Where a rank runs.
#[derive(Clone, Debug, Default)]
pub(crate) struct Placement {
    /// The CPUs on which it may run.
    pub(crate) cpus: Vec<u16>,
    /// The same for each rank of its host that comes before it.
    pub(crate) earlier: Vec<Vec<u16>>,
}

/// For each port, whether a rank on `cpus` is near to it.
fn nearness(nics: &[Nic], cpus: &[u16]) -> Vec<bool> {
    nics.iter().map(|nic| nic.cpus.is_empty() || cpus.iter().any(|cpu| nic.cpus.contains(cpu))).collect()
}

/// The places of `nics` in the order of a rank's preference: the fastest, and among those the nearest. Ranks that are near
/// to the same ports take turns among equals.
fn preference(nics: &[Nic], placement: &Placement) -> Vec<usize> {
    let is_near = nearness(nics, &placement.cpus);
    let turn = placement.earlier.iter().filter(|cpus| nearness(nics, cpus) == is_near).count();
    let merit = |&place: &usize| (Reverse(nics[place].megabits), !is_near[place]);
    let mut order = Vec::from_iter(0..nics.len());
    order.sort_by_key(merit);
    for equals in order.chunk_by_mut(|one, other| merit(one) == merit(other)) {
        equals.rotate_left(turn % equals.len());
    }
    order
}

/// The places in `nics`, which are in the host's order, of the ports that a rank opens, the most preferred first.
///
/// Those are its first `stripes`, and one on every other network, since a peer may have only that one or prefer it. They
/// are at most `most`, on the networks that come first on the host, so that any two ranks have one in common.
pub(super) fn choose_rails(nics: &[Nic], placement: &Placement, stripes: usize, most: usize) -> Vec<usize> {
    let mut uncovered = Vec::new();
    for nic in nics {
        if uncovered.len() < most && !uncovered.contains(&&nic.network) {
            uncovered.push(&nic.network);
        }
    }
    let mut order = preference(nics, placement);
    order.retain(|&place| uncovered.contains(&&nics[place].network));
    let mut chosen = Vec::new();
    for place in order {
        let covers = uncovered.extract_if(.., |network| **network == nics[place].network).count() > 0;
        if covers || chosen.len() < stripes && chosen.len() + uncovered.len() < most {
            chosen.push(place);
        }
    }
    chosen
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each letter is a port on the network of that name.
    fn chosen(networks: &str, turn: usize, stripes: usize, most: usize) -> Vec<usize> {
        let nics = Vec::from_iter(networks.chars().map(|name| Nic { network: name.into(), ..Nic::default() }));
        choose_rails(&nics, &Placement { cpus: vec![0], earlier: vec![vec![0]; turn] }, stripes, most)
    }

    #[test]
    fn a_rank_opens_its_stripes_and_a_port_on_every_network() {
        assert_eq!(chosen("aaaa", 3, 2, 8), [3, 0]);
        assert_eq!(chosen("aaab", 1, 2, 8), [1, 2, 3]);
        assert_eq!(chosen("abcd", 2, 1, 8), [2, 3, 0, 1]);
    }

    #[test]
    fn ranks_that_may_open_few_rails_keep_to_the_same_networks() {
        assert_eq!([0, 1, 2, 3].map(|turn| chosen("abcd", turn, 2, 1)), [[0], [0], [0], [0]]);
        assert_eq!([0, 1, 2].map(|turn| chosen("aab", turn, 2, 2)), [[0, 2], [1, 2], [2, 0]]);
    }
}
