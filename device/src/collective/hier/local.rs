//! The reordering that a rank does in its own memory between the other stages.

use std::sync::Arc;

use rankwise_algorithms::NodeMap;

use crate::collective::RankMap;
use crate::memory::Region;

/// It reads `from` and writes `to`, which are apart.
pub(in crate::collective) struct LocalWork {
    pub(super) to: Region,
    pub(super) from: Region,
    pub(super) action: Action,
}

pub(super) enum Action {
    /// Equal pieces that lie node by node go to this offset in their ranks' blocks.
    ToRankOrder(Arc<RankMap>, usize),
    /// The ranks' blocks go node by node. They have these lengths, or are equal if there are none.
    ToNodeOrder(Arc<RankMap>, Vec<u64>),
    /// The alltoall inputs of a node's ranks go in the order of the receiver's node, the sender, and the receiver.
    ByReceivingNode(Arc<RankMap>),
    /// What the nodes have sent in that order goes in the order of the receiver, and the sender's rank.
    ByReceiver(Arc<RankMap>),
}

fn in_node_order(nodes: &NodeMap) -> impl Iterator<Item = usize> {
    (0..nodes.node_count()).flat_map(|node| nodes.ranks_on(node)).map(|&rank| rank as usize)
}

impl LocalWork {
    pub(super) fn run(&self) {
        let Self { to, from, action } = self;
        let copy = |to_index: usize, from_index: usize, block: usize| {
            to.slice(to_index * block, block).copy_from(&from.slice(from_index * block, block))
        };
        let shape =
            |ranks: &RankMap| (ranks.processes.len(), ranks.nodes.ranks_on(ranks.nodes.node_of(ranks.rank)).len());
        match action {
            Action::ToRankOrder(ranks, offset) => {
                let (block, piece) = (to.len() / ranks.processes.len(), from.len() / ranks.processes.len());
                for (index, rank) in in_node_order(&ranks.nodes).enumerate() {
                    to.slice(rank * block + offset, piece).copy_from(&from.slice(index * piece, piece));
                }
            }
            Action::ToNodeOrder(ranks, lengths) if !lengths.is_empty() => {
                let starts = Vec::from_iter(
                    lengths.iter().scan(0, |end, &len| Some(std::mem::replace(end, *end + len as usize))),
                );
                in_node_order(&ranks.nodes).fold(0, |start, rank| {
                    let len = lengths[rank] as usize;
                    to.slice(start, len).copy_from(&from.slice(starts[rank], len));
                    start + len
                });
            }
            Action::ToNodeOrder(ranks, _) => {
                in_node_order(&ranks.nodes)
                    .enumerate()
                    .for_each(|(index, rank)| copy(index, rank, from.len() / ranks.processes.len()));
            }
            Action::ByReceivingNode(ranks) => {
                let ((size, locals), nodes) = (shape(ranks), &ranks.nodes);
                let places_for = |node| {
                    (0..locals).flat_map(move |sender| {
                        nodes.ranks_on(node).iter().map(move |&rank| sender * size + rank as usize)
                    })
                };
                (0..nodes.node_count())
                    .flat_map(places_for)
                    .enumerate()
                    .for_each(|(index, place)| copy(index, place, from.len() / (size * locals)));
            }
            Action::ByReceiver(ranks) => {
                let (size, locals) = shape(ranks);
                let places = in_node_order(&ranks.nodes)
                    .flat_map(|sender| (0..locals).map(move |receiver| receiver * size + sender));
                places.enumerate().for_each(|(index, place)| copy(place, index, from.len() / (size * locals)));
            }
        }
    }
}
