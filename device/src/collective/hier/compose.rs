//! The stages of one hierarchical call.
//!
//! A long vector goes in segments, so that one crosses the network while the hosts work on the segments before and
//! after it. Each node's operands are combined first, wherever its ranks lie, which needs an operation that commutes
//! unless they are consecutive.

use std::sync::Arc;

use rankwise_algorithms::{Collective, Key, Root};

use super::HierTask;
use super::local::{Action, LocalWork};
use crate::collective::component::{CallState, Stage, Task};
use crate::collective::rdma::RdmaTask;
use crate::collective::shm::{Data, OnNode};
use crate::collective::{Layers, Operation, Origin, RankMap, Team};
use crate::context::Channel;
use crate::error::Error;
use crate::memory::Region;

const SEGMENT_BYTES: usize = 512 << 10;

/// The bytes of a rank's block that a segment has, and the number of segments, on `size` ranks.
pub(in crate::collective) fn segments(key: &Key, size: usize) -> (usize, usize) {
    let step = if key.collective == Collective::Allgather { (SEGMENT_BYTES / size).max(4096) } else { SEGMENT_BYTES };
    let step = (step - step % key.element_bytes as usize).min(key.bytes as usize).max(1);
    (step, (key.bytes as usize).div_ceil(step).max(1))
}

/// The override's name in the statistics.
pub(in crate::collective) fn name(segments: usize, uses_rdma: bool) -> &'static str {
    match segments {
        _ if uses_rdma => "hier_rdma",
        1 => "hier",
        _ => "hier_pipelined",
    }
}

/// Writes the stages of one call.
pub(super) struct Composer<'a> {
    pub(super) operation: &'a Operation<'a>,
    pub(super) ranks: &'a Arc<RankMap>,
    pub(super) node: OnNode<'a>,
    pub(super) leaders: Option<&'a mut Team>,
    /// Whether the leaders do this call by RDMA writes.
    pub(super) uses_rdma: bool,
    pub(super) state: &'a mut CallState,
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
        let (bytes, (step, count)) = (key.bytes as usize, segments(&key, size));
        let copies = match key.collective {
            Collective::Allgather => size,
            Collective::Reduce if self.leaders.is_some() => 2,
            _ => 0,
        };
        let mut block = layers.executor.scratch(layers.messaging.worker.peers.me(), count.min(2) * copies * step)?;
        // SAFETY: the `Release` stage owns the block, and runs after all stages that use the region.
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
                self.node.stages.extend((self.leaders.is_some() && !self.uses_rdma).then_some(Stage::Await));
                self.end(&segment(earlier));
            }
        }
        self.node.stages.push_back(Stage::Release(block));
        Ok(name(count, self.uses_rdma))
    }

    /// The root's node, and the root's local rank if the caller is on that node.
    pub(super) fn root(&self) -> (Root, Option<usize>) {
        let (Root::Rank(root), nodes) = (self.operation.key.root, &self.ranks.nodes) else {
            return (Root::None, None);
        };
        let node = nodes.node_of(root);
        (Root::Rank(node), (node == nodes.node_of(self.ranks.rank)).then(|| nodes.local_rank(root) as usize))
    }

    pub(super) fn is_root(&self) -> bool {
        self.operation.key.root == Root::Rank(self.ranks.rank)
    }

    /// The node's work before the network, and the launch of the leaders' plan.
    fn begin(&mut self, segment: &Segment) {
        let (Operation { key, send, recv, .. }, (root, local_root)) = (self.operation, self.root());
        let operand = || segment.of(if key.in_place { recv } else { send });
        // The choice of algorithm may depend on whether a call is in place, so all leaders use the same value.
        let mut leaders_key = Key { root, bytes: segment.len as u64, in_place: false, ..*key };
        let mut counts = Vec::new();
        let buffers = match key.collective {
            Collective::Barrier => {
                self.gather(Region::EMPTY, Region::EMPTY);
                (Region::EMPTY, Region::EMPTY)
            }
            Collective::Bcast => {
                if let Some(root) = local_root {
                    self.node.bcast(root, true, segment.of(recv));
                }
                (Region::EMPTY, segment.of(recv))
            }
            Collective::Allreduce => {
                self.reduce(operand(), segment.of(recv), key.in_place);
                leaders_key.in_place = true;
                (Region::EMPTY, segment.of(recv))
            }
            Collective::Reduce if self.leaders.is_none() => return self.reduce(operand(), Region::EMPTY, false),
            Collective::Reduce => {
                let partial = segment.scratch.slice(0, segment.len);
                self.reduce(operand(), partial.clone(), false);
                (partial, self.result_buffer(segment))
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
                leaders_key =
                    Key { collective: Collective::Allgatherv, bytes: len as u64, in_place: true, ..leaders_key };
                (Region::EMPTY, segment.scratch.clone())
            }
        };
        self.launch(leaders_key, [&[], &counts], buffers);
    }

    /// The node's work once the leaders' plan has ended.
    fn end(&mut self, segment: &Segment) {
        let recv = &self.operation.recv;
        match (self.operation.key.collective, self.root().1) {
            (Collective::Bcast, Some(_)) | (Collective::Reduce, None | Some(0)) => {}
            (Collective::Reduce, Some(_)) => self.node.bcast(0, self.is_root(), self.result_buffer(segment)),
            (Collective::Allgather, _) => {
                self.node.bcast(0, true, segment.scratch.clone());
                self.work_if(true, recv, &segment.scratch, Action::ToRankOrder(self.ranks.clone(), segment.offset));
            }
            _ => self.node.bcast(0, true, segment.of(recv)),
        }
    }

    /// The buffer that holds a reduce's result on the caller. A rank that is neither the root nor a leader only needs
    /// its length.
    fn result_buffer(&self, segment: &Segment) -> Region {
        match self.leaders {
            _ if self.is_root() => segment.of(&self.operation.recv),
            Some(_) => segment.scratch.slice(segment.len, segment.len),
            None => segment.of(&self.operation.send),
        }
    }

    /// To the node's leader.
    pub(super) fn gather(&mut self, input: Region, output: Region) {
        self.node.gather(Some(0), Data::new(input, output, false));
    }

    /// To the node's leader.
    pub(super) fn reduce(&mut self, input: Region, output: Region, in_place: bool) {
        self.node.reduce(Some(0), Data::new(input, output, in_place));
    }

    pub(super) fn work_if(&mut self, is_needed: bool, to: &Region, from: &Region, action: Action) {
        self.node.stages.extend(is_needed.then(|| {
            Stage::Task(Task::Hier(HierTask::Reorder(LocalWork { to: to.clone(), from: from.clone(), action })))
        }));
    }

    pub(super) fn launch(&mut self, key: Key, [send_counts, recv_counts]: [&[u64]; 2], (send, recv): (Region, Region)) {
        let Some(leaders) = self.leaders.as_deref_mut() else { return };
        let operation =
            Operation { key, send_counts, recv_counts, send, recv, reducer: self.operation.reducer.clone() };
        if self.uses_rdma {
            return self.node.stages.push_back(Stage::Task(Task::Rdma(RdmaTask::new(&operation))));
        }
        let id = leaders.next(Channel::Leaders, self.state.signature);
        match leaders.schedule(id, &operation, Origin::Program) {
            Ok((mut schedule, _)) => {
                schedule.rank = self.ranks.rank;
                self.node.stages.push_back(Stage::Launch(schedule, (operation.send, operation.recv)));
            }
            Err(error) => self.state.error = Some(Box::new(error)),
        }
    }
}
