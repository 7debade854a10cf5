//! The stages of the hierarchical calls that pay only while they are short, and so go in one piece.
//!
//! A host sends one message where its ranks would send many, but the data is copied more often.

use rankwise_algorithms::{Collective, Key, NodeMap};

use super::compose::Composer;
use super::local::Action;
use crate::collective::component::Stage;
use crate::collective::shm::Data;
use crate::collective::{Layers, Operation};
use crate::error::Error;
use crate::memory::Region;

/// The longest block of a rank's.
const BLOCK_BYTES: u64 = 64 << 10;
/// The same in a gather or a scatter, which saves few messages.
const ROOTED_BLOCK_BYTES: u64 = 2 << 10;
/// The most that a leader holds at once.
const LEADER_BYTES: u64 = 4 << 20;

pub(in crate::collective) fn serves(collective: Collective) -> bool {
    use Collective::*;
    matches!(collective, Gather | Scatter | Alltoall | ReduceScatter | ReduceScatterBlock | Scan | Exscan)
}

/// What the choice depends on, of a communicator's nodes.
#[derive(Clone, Copy)]
pub(in crate::collective) struct Layout {
    pub(super) size: u64,
    pub(in crate::collective) most_on_a_node: u64,
    /// Whether each node's ranks are consecutive, so that a prefix is some whole nodes and a part of the next.
    is_consecutive: bool,
}

impl Layout {
    pub(in crate::collective) fn of(nodes: &NodeMap) -> Self {
        let most_on_a_node = (0..nodes.node_count()).map(|node| nodes.ranks_on(node).len() as u64).max().unwrap_or(0);
        Self { size: nodes.size().into(), most_on_a_node, is_consecutive: nodes.is_consecutive() }
    }

    /// Whether a node's operands can be combined before the nodes' are.
    pub(in crate::collective) fn keeps_order(self, key: &Key) -> bool {
        key.commutative || self.is_consecutive
    }

    /// The `bytes` of a reduce_scatter's key are those of its average block.
    pub(in crate::collective) fn accepts(self, key: &Key) -> bool {
        let (blocks, applies) = match key.collective {
            Collective::Scan | Collective::Exscan => (1, self.is_consecutive),
            Collective::Alltoall => (self.size * self.most_on_a_node, true),
            Collective::Gather | Collective::Scatter => (self.size, key.bytes <= ROOTED_BLOCK_BYTES),
            _ => (self.size, true),
        };
        applies && key.bytes <= BLOCK_BYTES && key.bytes * blocks <= LEADER_BYTES
    }
}

impl Composer<'_> {
    /// `counts` is memory to reuse.
    pub(super) fn compose_short(mut self, counts: &mut Vec<u64>, layers: &mut Layers) -> Result<&'static str, Error> {
        let (Operation { key, send, recv, .. }, ranks, is_leader) =
            (self.operation, self.ranks, self.leaders.is_some());
        let (bytes, size, nodes) = (key.bytes as usize, ranks.processes.len(), &ranks.nodes);
        let own_node = nodes.ranks_on(nodes.node_of(ranks.rank));
        let locals = own_node.len();
        let shares = self.operation.recv_counts;
        let share = |&rank: &u32| shares.get(rank as usize).map_or(bytes, |&count| count as usize);
        let (whole, copies) = match key.collective {
            Collective::Scan | Collective::Exscan => (bytes, 0),
            Collective::Alltoall => (if is_leader { locals * size * bytes } else { 0 }, locals),
            _ => ((0..size as u32).map(|rank| share(&rank)).sum(), 1),
        };
        let of_node = |node| (nodes.ranks_on(node).iter().map(share).sum::<usize>() * copies) as u64;
        counts.clear();
        counts.extend((0..nodes.node_count()).filter(|_| is_leader).map(of_node));
        let mut block = layers.executor.scratch(layers.messaging.worker.peers.me(), 2 * whole)?;
        // SAFETY: the `Release` stage owns the block, and runs after all stages that use the region.
        let scratch = unsafe { block.region() };
        let (first, second) = (scratch.slice(0, whole), scratch.slice(whole, whole));
        let input = if key.in_place { recv } else { send }.clone();
        match key.collective {
            Collective::Gather => self.short_gather(counts, second.slice(0, locals * bytes), first),
            Collective::Scatter => self.short_scatter(counts, first, second.slice(0, locals * bytes)),
            Collective::Alltoall => {
                self.gather(input, first.clone());
                self.work_if(is_leader, &second, &first, Action::ByReceivingNode(ranks.clone()));
                self.exchange(Key::new(Collective::Alltoallv, 0), [counts, counts], (second.clone(), first.clone()));
                self.work_if(is_leader, &second, &first, Action::ByReceiver(ranks.clone()));
                self.scatter(second, recv.clone());
            }
            Collective::ReduceScatter | Collective::ReduceScatterBlock => {
                let part = first.slice(0, own_node.iter().map(share).sum());
                self.reduce(input, first.clone(), false);
                self.work_if(is_leader, &second, &first, Action::ToNodeOrder(ranks.clone(), shares.to_vec()));
                self.exchange(
                    Key { collective: Collective::ReduceScatter, bytes: 0, ..*key },
                    [&[], counts],
                    (second, part.clone()),
                );
                let data = Data { bytes, ..Data::new(part, recv.slice(0, share(&ranks.rank)), false) };
                self.node.scatter(if shares.is_empty() { data } else { data.with_shares(own_node.iter().map(share)) });
            }
            _ => self.short_scan(input, first, second),
        }
        self.node.stages.push_back(Stage::Release(block));
        Ok(super::name(1, false))
    }

    fn short_gather(&mut self, counts: &[u64], part: Region, whole: Region) {
        let (Operation { key, send, recv, .. }, (root, local_root)) = (self.operation, self.root());
        let bytes = key.bytes as usize;
        self.gather(
            if key.in_place { recv.slice(self.ranks.rank as usize * bytes, bytes) } else { send.clone() },
            part.clone(),
        );
        let (counts, output) = if local_root.is_some() { (counts, whole.clone()) } else { (&[][..], Region::EMPTY) };
        self.exchange(Key { root, ..Key::new(Collective::Gatherv, part.len() as u64) }, [&[], counts], (part, output));
        if local_root.is_some_and(|root| root != 0) {
            self.node.bcast(0, self.is_root(), whole.clone());
        }
        self.work_if(self.is_root(), recv, &whole, Action::ToRankOrder(self.ranks.clone(), 0));
    }

    fn short_scatter(&mut self, counts: &[u64], whole: Region, part: Region) {
        let (Operation { key, send, recv, .. }, (root, local_root)) = (self.operation, self.root());
        self.work_if(self.is_root(), &whole, send, Action::ToNodeOrder(self.ranks.clone(), Vec::new()));
        if let Some(root @ 1..) = local_root {
            self.node.bcast(root, self.leaders.is_some(), whole.clone());
        }
        let (counts, input) = if local_root.is_some() { (counts, whole.clone()) } else { (&[][..], Region::EMPTY) };
        self.exchange(
            Key { root, ..Key::new(Collective::Scatterv, part.len() as u64) },
            [counts, &[]],
            (input, part.clone()),
        );
        // A root in place has no use for its block.
        self.scatter(part, if key.in_place { whole.slice(0, key.bytes as usize) } else { recv.clone() });
    }

    /// The leaders find the prefix of the nodes before each, while each node finds its ranks' own.
    fn short_scan(&mut self, input: Region, total: Region, prefix: Region) {
        let (Operation { key, recv, .. }, ranks) = (self.operation, self.ranks);
        let (is_inclusive, is_first_here) =
            (key.collective == Collective::Scan, ranks.nodes.local_rank(ranks.rank) == 0);
        self.reduce(input.clone(), total.clone(), false);
        self.launch(
            Key { collective: Collective::Exscan, in_place: false, ..*key },
            [&[], &[]],
            (total, prefix.clone()),
        );
        self.node.scan(is_inclusive, Data::new(input, recv.clone(), key.in_place));
        self.node.stages.extend(self.leaders.is_some().then_some(Stage::Await));
        if ranks.nodes.node_of(ranks.rank) > 0 {
            self.node.bcast(0, true, prefix.clone());
            if is_first_here && !is_inclusive {
                self.node.stages.push_back(Stage::Copy(recv.clone(), prefix));
            } else {
                self.node.combine_into(recv, &prefix);
            }
        }
    }

    /// The leaders' plan, to its end.
    fn exchange(&mut self, key: Key, counts: [&[u64]; 2], buffers: (Region, Region)) {
        self.launch(Key { form: self.operation.key.form, in_place: false, ..key }, counts, buffers);
        self.node.stages.extend(self.leaders.is_some().then_some(Stage::AwaitLatest));
    }

    /// From the leader to the ranks of its node.
    fn scatter(&mut self, input: Region, output: Region) {
        self.node.scatter(Data { bytes: output.len(), ..Data::new(input, output, false) });
    }
}
