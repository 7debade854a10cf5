//! Which ranks share a host.

use std::collections::HashMap;

/// The hosts of a group's ranks. Nodes are numbered in the order of their lowest ranks; every query takes constant time.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeMap {
    /// Each rank's node, and its place among that node's ranks.
    places: Vec<(u32, u32)>,
    /// The ranks, node by node.
    members: Vec<u32>,
    /// Where each node begins in `members`, and then the end.
    starts: Vec<u32>,
    leaders: Vec<u32>,
    consecutive: bool,
}

impl NodeMap {
    /// The map in which each rank in turn is on the host with the given label. Labels need not be dense or ordered.
    pub fn new(hosts: impl IntoIterator<Item = u32>) -> Self {
        let mut numbers = HashMap::new();
        let (mut places, mut leaders, mut starts) = (Vec::new(), Vec::new(), vec![0]);
        for (rank, host) in (0..).zip(hosts) {
            let node = *numbers.entry(host).or_insert_with(|| {
                leaders.push(rank);
                starts.push(0);
                leaders.len() - 1
            });
            places.push((node as u32, starts[node + 1]));
            starts[node + 1] += 1;
        }
        for node in 0..leaders.len() {
            starts[node + 1] += starts[node];
        }
        let mut members = vec![0; places.len()];
        for (rank, &(node, place)) in (0..).zip(&places) {
            members[(starts[node as usize] + place) as usize] = rank;
        }
        Self { consecutive: members.is_sorted(), places, members, starts, leaders }
    }

    /// `size` ranks, each alone on its host.
    pub fn one_per_node(size: u32) -> Self {
        Self::new(0..size)
    }

    /// The number of ranks.
    pub fn size(&self) -> u32 {
        self.places.len() as u32
    }

    /// The number of nodes.
    pub fn node_count(&self) -> u32 {
        self.leaders.len() as u32
    }

    /// The node of `rank`.
    pub fn node_of(&self, rank: u32) -> u32 {
        self.places[rank as usize].0
    }

    /// The place of `rank` among the ranks of its node.
    pub fn local_rank(&self, rank: u32) -> u32 {
        self.places[rank as usize].1
    }

    /// The ranks on `node`, in order.
    pub fn ranks_on(&self, node: u32) -> &[u32] {
        &self.members[self.starts[node as usize] as usize..self.starts[node as usize + 1] as usize]
    }

    /// The lowest rank of each node.
    pub fn leaders(&self) -> &[u32] {
        &self.leaders
    }

    /// Whether each node's ranks follow one another.
    pub fn is_consecutive(&self) -> bool {
        self.consecutive
    }

    /// Whether there are two levels: several nodes, and several ranks on at least one of them.
    pub fn is_hierarchical(&self) -> bool {
        1 < self.node_count() && self.node_count() < self.size()
    }
}

#[cfg(test)]
mod tests {
    use super::NodeMap;

    #[test]
    fn nodes_are_numbered_by_their_lowest_ranks() {
        let map = NodeMap::new([9, 4, 9, 7, 4, 9]);
        assert_eq!((map.size(), map.node_count(), map.leaders()), (6, 3, &[0, 1, 3][..]));
        assert_eq!([map.ranks_on(0), map.ranks_on(1), map.ranks_on(2)], [&[0, 2, 5][..], &[1, 4], &[3]]);
        assert_eq!((map.node_of(4), map.local_rank(4)), (1, 1));
        assert!(map.is_hierarchical() && !map.is_consecutive());
        assert!(NodeMap::new([5, 5, 2]).is_consecutive());
    }
}
