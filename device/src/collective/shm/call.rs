//! Turns a call on one host into the fast path or into stages.

use rankwise_algorithms::{Collective, Key};

use super::pipeline::{Data, FastPath, LocalRank, Merge, Pipeline, Shape};
use super::{OnNode, ShmResources};
use crate::collective::Operation;
use crate::collective::component::{Attempt, Call, CallState};
use crate::memory::{Reducer, Region};
use crate::transport::shm::Shm;

#[inline(always)]
fn root(key: &Key) -> Option<usize> {
    key.root.rank().map(|root| root as usize)
}

/// The caller's part in a collective that the component supports.
#[inline(always)]
fn shape(local: LocalRank, key: &Key) -> Shape {
    use Collective::*;
    match key.collective {
        Bcast => Shape::bcast(local, root(key).unwrap_or(0), true),
        Scatter => Shape::scatter(local, root(key).unwrap_or(0)),
        Barrier | Gather | Allgather => Shape::fan_in(local, root(key), Merge::Concatenate),
        Reduce | Allreduce => Shape::fan_in(local, root(key), Merge::Reduce),
        Alltoall => Shape::all_to_all(local, Merge::Concatenate),
        ReduceScatter | ReduceScatterBlock => Shape::all_to_all(local, Merge::Reduce),
        Scan | Exscan => Shape::scan(local, key.collective == Scan),
        other => unreachable!("no shared-memory override serves {other}"),
    }
}

/// The buffer that holds the caller's input, and where in it that begins.
#[inline(always)]
fn input<'a>(local: LocalRank, Operation { key, send, recv, .. }: &'a Operation) -> (&'a Region, usize) {
    match key.collective {
        Collective::Bcast => (recv, 0),
        Collective::Scatter => (send, 0),
        Collective::Gather | Collective::Allgather if key.in_place => (recv, local.me * key.bytes as usize),
        _ => (if key.in_place { recv } else { send }, 0),
    }
}

/// Runs a short call at once, polling at most `spin_count` times for the other members. Nothing may be queued before
/// it.
#[inline(always)]
pub(super) fn try_fast_path(
    resources: &mut ShmResources,
    shm: &mut Shm,
    operation: &Operation,
    state: &mut CallState,
    spin_count: u32,
) -> Attempt {
    let (Operation { key, recv, reducer, .. }, local) = (operation, resources.local);
    let kernel = if let Some(Reducer::Builtin { kernel, .. }) = reducer { Some(*kernel) } else { None };
    match FastPath::new(local, shape(local, key), input(local, operation), recv, key.bytes as usize, key.in_place) {
        Some(fast_path) if !key.collective.has_counts() && key.builtin_op => {
            fast_path.run(kernel, (&mut resources.team, shm), state, spin_count)
        }
        _ => Attempt::NotStarted,
    }
}

/// Queues the stages of a call whose operation, if it has one, is [accepted](super::accepts_operation).
pub(super) fn queue(resources: &ShmResources, call: &mut Call) {
    use Collective::*;
    let (operation @ Operation { key, recv, .. }, local) = (call.operation, resources.local);
    let (input, skip) = input(local, operation);
    let (input, output) = (input.slice(skip, input.len() - skip), recv.clone());
    let mut data = Data { input, output, bytes: key.bytes as usize, starts: None, in_place: key.in_place };
    if key.collective == ReduceScatter {
        data = data.with_shares(operation.recv_counts.iter().map(|&count| count as usize));
    }
    let mut node = OnNode { shm: Some(resources), operation, stages: call.stages };
    match key.collective {
        Reduce | Allreduce if !call.is_started => node.reduce(root(key), data),
        Scan | Exscan if !call.is_started => node.scan(key.collective == Scan, data),
        Barrier | Allgather if !call.is_started => node.gather(None, data),
        ReduceScatter | ReduceScatterBlock if !key.builtin_op => node.reduce_scatter_by_user(data),
        collective => {
            let combiner = collective.is_reduction().then(|| resources.combiner(operation));
            call.stages.push_back(
                Pipeline::flat(local, shape(local, key), data, combiner).after_fast_path(call.is_started).into(),
            );
        }
    }
}
