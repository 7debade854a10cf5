//! The overrides for a communicator on several hosts: an exchange inside each, a generic plan or RDMA writes among their
//! leaders, and an exchange again.
//!
//! A long vector goes in segments, so that one crosses the network while the hosts work on its neighbours. Each node's
//! operands are combined first, wherever its ranks lie, which only an operation that commutes allows.

use std::collections::VecDeque;
use std::sync::Arc;

use rankwise_algorithms::{Collective, Key, Level, NodeMap, Root};

use super::exchange::{Data, Exchange, Merge, Shape};
use super::local::Local;
use super::rdma;
use super::stage::Stage;
use crate::collective::Edges;
use crate::collective::Layers;
use crate::collective::Operation;
use crate::collective::Origin;
use crate::collective::RankMap;
use crate::collective::Team;
use crate::context::Channel;
use crate::error::Error;
use crate::memory::Region;
use crate::transport::shm::Standing;

const SEGMENT_BYTES: usize = 512 << 10;

pub(super) fn serves(collective: Collective) -> bool {
    use Collective::*;
    matches!(collective, Barrier | Bcast | Reduce | Allreduce | Allgather)
}

/// The team of the nodes' leaders, if the caller is one of them.
pub(super) fn leaders(whole: &Team) -> Option<Team> {
    let RankMap { rank, processes, nodes, .. } = &*whole.ranks;
    (nodes.local_rank(*rank) == 0).then(|| {
        let processes = nodes.leaders().iter().map(|&leader| processes[leader as usize]).collect();
        let (rank, nodes) = (nodes.node_of(*rank), NodeMap::one_per_node(nodes.node_count()));
        let ranks = Arc::new(RankMap { rank, processes, nodes, edges: Edges::default() });
        Team::new(whole.context, ranks, Level::Leaders, whole.controls().clone())
    })
}

/// Writes the stages of one call.
pub(super) struct Composer<'a> {
    pub(super) operation: &'a Operation<'a>,
    pub(super) ranks: &'a Arc<RankMap>,
    /// `None` if the caller is alone on its node.
    pub(super) local: Option<&'a Local>,
    pub(super) leaders: Option<&'a mut Team>,
    /// Whether the leaders do this call by RDMA writes.
    pub(super) writes: bool,
    pub(super) stages: &'a mut VecDeque<Stage>,
    pub(super) standing: &'a mut Standing,
}

/// A part of each rank's block, and the scratch space that it may use until the segment after the next begins.
#[derive(Clone)]
struct Segment {
    offset: usize,
    len: usize,
    scratch: Region,
}

impl Segment {
    fn of(&self, buffer: &Region) -> Region {
        buffer.slice(self.offset, self.len)
    }
}

impl Composer<'_> {
    /// Returns the override's name.
    pub(super) fn compose(mut self, layers: &mut Layers) -> Result<&'static str, Error> {
        let (key, size) = (self.operation.key, self.ranks.nodes.size() as usize);
        let (bytes, element) = (key.bytes as usize, key.element_bytes as usize);
        let (step, copies) = match key.collective {
            Collective::Allgather => ((SEGMENT_BYTES / size).max(4096), size),
            Collective::Reduce if self.leaders.is_some() => (SEGMENT_BYTES, 2),
            _ => (SEGMENT_BYTES, 0),
        };
        let step = (step - step % element).min(bytes).max(1);
        let count = bytes.div_ceil(step).max(1);
        let mut block = layers.executor.scratch(layers.messaging.worker.peers.me(), count.min(2) * copies * step)?;
        // SAFETY: the last stage keeps the block.
        let scratch = unsafe { block.region() };
        let segment = |index: usize| {
            let len = step.min(bytes - index * step);
            Segment { offset: index * step, len, scratch: scratch.slice(index % 2 * copies * step, copies * len) }
        };
        for index in 0..=count {
            if index < count {
                self.begin(&segment(index));
            }
            if let Some(earlier) = index.checked_sub(1) {
                self.stages.extend((self.leaders.is_some() && !self.writes).then_some(Stage::Await));
                self.end(&segment(earlier));
            }
        }
        self.stages.push_back(Stage::Release(block));
        Ok(match count {
            _ if self.writes => "hier_rdma",
            1 => "hier",
            _ => "hier_pipelined",
        })
    }

    /// The root's node, and its place there if that is the caller's node.
    fn root(&self) -> (Root, Option<usize>) {
        let (Root::Rank(root), nodes) = (self.operation.key.root, &self.ranks.nodes) else {
            return (Root::None, None);
        };
        let node = nodes.node_of(root);
        (Root::Rank(node), (node == nodes.node_of(self.ranks.rank)).then(|| nodes.local_rank(root) as usize))
    }

    fn is_root(&self) -> bool {
        self.operation.key.root == Root::Rank(self.ranks.rank)
    }

    /// The node's work before the network, and the launch of the leaders' plan.
    fn begin(&mut self, segment: &Segment) {
        let (Operation { key, send, recv, .. }, (root, near_root)) = (self.operation, self.root());
        let operand = || segment.of(if key.in_place { recv } else { send });
        // Whether a call is in place may steer the choice of algorithm, so it is fixed here for all leaders.
        let mut among = Key { root, bytes: segment.len as u64, in_place: false, ..*key };
        let mut counts = Vec::new();
        let buffers = match key.collective {
            Collective::Barrier => {
                self.gather(Region::EMPTY, Region::EMPTY);
                (Region::EMPTY, Region::EMPTY)
            }
            Collective::Bcast => {
                if let Some(root) = near_root {
                    self.bcast(root, true, segment.of(recv));
                }
                (Region::EMPTY, segment.of(recv))
            }
            Collective::Allreduce => {
                self.reduce(operand(), segment.of(recv), key.in_place);
                among.in_place = true;
                (Region::EMPTY, segment.of(recv))
            }
            Collective::Reduce if self.leaders.is_none() => return self.reduce(operand(), Region::EMPTY, false),
            Collective::Reduce => {
                let partial = segment.scratch.slice(0, segment.len);
                self.reduce(operand(), partial.clone(), false);
                (partial, self.total(segment))
            }
            _ => {
                let (nodes, rank) = (&self.ranks.nodes, self.ranks.rank);
                counts.extend((0..nodes.node_count()).map(|node| (nodes.ranks_on(node).len() * segment.len) as u64));
                let (before, after) = counts.split_at(nodes.node_of(rank) as usize);
                let (start, len) = (before.iter().sum::<u64>() as usize, after[0] as usize);
                let own = if key.in_place {
                    recv.slice(rank as usize * key.bytes as usize, key.bytes as usize)
                } else {
                    send.clone()
                };
                self.gather(segment.of(&own), segment.scratch.slice(start, len));
                among = Key { collective: Collective::Allgatherv, bytes: len as u64, in_place: true, ..among };
                (Region::EMPTY, segment.scratch.clone())
            }
        };
        self.launch(among, &counts, buffers);
    }

    /// The node's work once the leaders' plan has ended.
    fn end(&mut self, segment: &Segment) {
        let recv = &self.operation.recv;
        match (self.operation.key.collective, self.root().1) {
            (Collective::Bcast, Some(_)) | (Collective::Reduce, None | Some(0)) => {}
            (Collective::Reduce, Some(_)) => self.bcast(0, self.is_root(), self.total(segment)),
            (Collective::Allgather, _) => {
                self.bcast(0, true, segment.scratch.clone());
                let (to, from, ranks) = (recv.clone(), segment.scratch.clone(), self.ranks.clone());
                self.stages.push_back(Stage::Unshuffle { to, from, offset: segment.offset, ranks });
            }
            _ => self.bcast(0, true, segment.of(recv)),
        }
    }

    /// Where a reduce's result passes through the caller. Others only need its length.
    fn total(&self, segment: &Segment) -> Region {
        match self.leaders {
            _ if self.is_root() => segment.of(&self.operation.recv),
            Some(_) => segment.scratch.slice(segment.len, segment.len),
            None => segment.of(&self.operation.send),
        }
    }

    fn bcast(&mut self, root: usize, reads: bool, buffer: Region) {
        let data = Data { bytes: buffer.len(), input: buffer.clone(), output: buffer, starts: None, in_place: false };
        let exchange = |&Local { seat, .. }: &Local| Exchange::flat(seat, Shape::bcast(seat, root, reads), data, None);
        self.stages.extend(self.local.map(exchange).map(Stage::Exchange));
    }

    fn gather(&mut self, input: Region, output: Region) {
        let data = Data { bytes: input.len(), input, output, starts: None, in_place: false };
        self.toward_leader(data, |&Local { seat, .. }, data| {
            Exchange::flat(seat, Shape::toward(seat, Some(0), Merge::Spread), data, None)
        });
    }

    fn reduce(&mut self, input: Region, output: Region, in_place: bool) {
        let (data, operation) = (Data { bytes: input.len(), input, output, starts: None, in_place }, self.operation);
        self.toward_leader(data, |local, data| Exchange::reduce(local.seat, Some(0), data, local.combiner(operation)));
    }

    fn toward_leader(&mut self, data: Data, exchange: impl FnOnce(&Local, Data) -> Exchange) {
        match self.local {
            Some(local) => self.stages.push_back(Stage::Exchange(exchange(local, data))),
            None if data.in_place => {}
            None => self.stages.push_back(Stage::Copy { to: data.output, from: data.input }),
        }
    }

    fn launch(&mut self, key: Key, recv_counts: &[u64], (send, recv): (Region, Region)) {
        let Some(leaders) = self.leaders.as_deref_mut() else { return };
        let operation =
            Operation { key, send_counts: &[], recv_counts, send, recv, reducer: self.operation.reducer.clone() };
        if self.writes {
            return self.stages.push_back(Stage::Rdma(rdma::Call::new(&operation)));
        }
        let name = leaders.next(Channel::Leaders, self.standing.signature);
        match leaders.schedule(name, &operation, Origin::Program) {
            Ok((mut schedule, _)) => {
                schedule.rank = self.ranks.rank;
                self.stages.push_back(Stage::Launch(schedule, (operation.send, operation.recv)));
            }
            Err(error) => self.standing.error = Some(Box::new(error)),
        }
    }
}
