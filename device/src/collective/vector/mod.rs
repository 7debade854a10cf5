//! What `shm` and `hier` share for the vector collectives: those whose blocks differ in length, or follow a topology's edges.
//!
//! A rank knows only its own counts, so the lengths travel with the data. If some rank's blocks turn out too long, all ranks
//! learn of that and run the generic plan. Calls that go by [`records`] need no such plan.

mod blocks;
mod records;

use std::sync::Arc;

use rankwise_algorithms::{Collective, Form, Key};

pub(super) use self::blocks::Blocks;
pub(super) use self::records::{LongBlocks, Records};
use super::component::{Call, CallState, Stage};
use super::team::CollectiveId;
use super::{Layer, Layers, Operation, Origin, RankMap};
use crate::error::Error;

#[inline(always)]
pub(super) fn is_vector(collective: Collective) -> bool {
    collective.is_neighborhood() || collective.has_counts() && !collective.is_reduction()
}

/// The blocks of a neighbourhood alltoall can be paired by their places only if the topology `is_cartesian`.
pub(super) fn can_pair_blocks(collective: Collective, is_cartesian: bool) -> bool {
    use Collective::*;
    is_vector(collective)
        && (is_cartesian || !matches!(collective, NeighborAlltoall | NeighborAlltoallv | NeighborAlltoallw))
}

/// Whether all ranks have seen the outcome of such a call before they start the next, so that they can act on it.
#[inline(always)]
pub(super) fn ends_before_next(key: &Key) -> bool {
    key.form != Form::Nonblocking
}

/// After a call that has needed the generic plan, the next ones of its kind go straight there.
#[derive(Clone, Copy, Default)]
pub(super) struct Backoff {
    skips_left: u16,
    /// How many tries in a row have failed.
    failures: u8,
}

impl Backoff {
    #[inline(always)]
    pub(super) fn skips(&self, key: &Key) -> bool {
        ends_before_next(key) && self.skips_left > 0
    }

    /// Counts the call, if it is to be skipped.
    pub(super) fn take(&mut self, key: &Key) -> bool {
        let skips = self.skips(key);
        self.skips_left -= u16::from(skips);
        skips
    }

    /// The skipped calls double in number with each failure, from 16 to 1024.
    #[inline(always)]
    pub(super) fn note(&mut self, key: &Key, is_worthwhile: bool) {
        if ends_before_next(key) {
            *self = if is_worthwhile {
                Self::default()
            } else {
                Self { skips_left: 16 << self.failures, failures: (self.failures + 1).min(6) }
            };
        }
    }
}

/// A call in the queue.
pub(super) struct QueuedCall {
    /// Without its counts, which it only borrowed.
    operation: Operation<'static>,
    /// Those of the send side, of which there are `sends`, and then those of the receive side.
    counts: Vec<u64>,
    sends: usize,
    pub(super) ranks: Arc<RankMap>,
    pub(super) id: CollectiveId,
    /// The algorithm of the generic plan, or why there is none, which is an error only if one is needed.
    fallback: Result<&'static str, Box<Error>>,
}

impl QueuedCall {
    pub(super) fn operation(&self) -> Operation<'_> {
        let (send_counts, recv_counts) = self.counts.split_at(self.sends);
        Operation { send_counts, recv_counts, ..self.operation.clone() }
    }

    pub(super) fn key(&self) -> &Key {
        &self.operation.key
    }

    /// Counts the call in the statistics, now that it is known whether the override `name` has served it.
    pub(super) fn count(&self, name: &'static str, state: &mut CallState, layers: &mut Layers) {
        match &self.fallback {
            _ if state.is_served => layers.counters.count(self.key().collective, Layer::Device, name),
            Ok(algorithm) => layers.counters.count(self.key().collective, Layer::Generic, algorithm),
            Err(error) => state.fail(error.clone()),
        }
    }
}

/// The memory of finished calls' counts, so that a warm call allocates none.
#[derive(Default)]
pub(super) struct CountPool(Vec<Vec<u64>>);

impl CountPool {
    pub(super) fn queue(&mut self, call: &Call, fallback: &Fallback) -> QueuedCall {
        let (Operation { send_counts, recv_counts, .. }, mut counts) =
            (call.operation, self.0.pop().unwrap_or_default());
        counts.clear();
        counts.extend(send_counts.iter().chain(*recv_counts));
        let (operation, ranks) = (call.operation.without_counts(), call.team.ranks.clone());
        QueuedCall {
            operation,
            counts,
            sends: send_counts.len(),
            ranks,
            id: call.id,
            fallback: fallback.algorithm.clone(),
        }
    }

    pub(super) fn recycle(&mut self, call: &mut QueuedCall) {
        self.0.push(std::mem::take(&mut call.counts));
    }
}

/// The generic plan of a call, which runs unless a task [serves](CallState::is_served) the call first.
pub(super) struct Fallback {
    launch: Option<Stage>,
    algorithm: Result<&'static str, Box<Error>>,
}

impl Fallback {
    /// That of a call which needs none.
    pub(super) const NONE: Self = Self { launch: None, algorithm: Ok("") };

    /// The caller's task then [counts](QueuedCall::count) the call.
    pub(super) fn of(call: &mut Call) -> Self {
        let (buffers, planned) = (
            (call.operation.send.clone(), call.operation.recv.clone()),
            call.team.schedule(call.id, call.operation, Origin::Program),
        );
        call.is_counted = false;
        match planned {
            Ok((schedule, algorithm)) => {
                Self { launch: Some(Stage::Launch(schedule, buffers)), algorithm: Ok(algorithm) }
            }
            Err(error) => Self { launch: None, algorithm: Err(Box::new(error)) },
        }
    }

    pub(super) fn into_stages(self) -> impl Iterator<Item = Stage> {
        self.launch.into_iter().flat_map(|launch| [launch, Stage::Await])
    }
}
