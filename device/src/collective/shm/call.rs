//! Turns a call on one host into the fast path or a pipeline.

use rankwise_algorithms::{Collective, Key, Root};

use super::ShmResources;
use super::listed::{self, Blocks};
use super::pipeline::{Data, FastPath, LocalRank, Merge, Pipeline, Shape};
use super::team::ShmTeam;
use crate::collective::Operation;
use crate::collective::component::{Attempt, CallState};
use crate::memory::{Reducer, Region};
use crate::transport::shm::Shm;

#[inline(always)]
fn root(key: &Key) -> Option<usize> {
    if let Root::Rank(root) = key.root { Some(root as usize) } else { None }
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
        Some(fast_path) if !key.collective.has_counts() => {
            fast_path.run(kernel, (&mut resources.team, shm), state, spin_count)
        }
        _ => Attempt::NotStarted,
    }
}

/// As [`try_fast_path`], for a call with lists.
#[inline(never)]
pub(super) fn try_listed(
    blocks: Blocks,
    team: &mut ShmTeam,
    shm: &mut Shm,
    state: &mut CallState,
    spin_count: u32,
) -> Attempt {
    let (width, mut next) = (blocks.width(), 0);
    if !blocks.try_post(width, team, shm, state) {
        return Attempt::NotStarted;
    }
    for _ in (0..=spin_count).take_while(|_| width > 0) {
        if blocks.try_finish((width, &mut next), team, shm, state) {
            return if state.is_served { Attempt::Done(listed::NAME) } else { Attempt::Declined };
        }
        std::hint::spin_loop();
    }
    team.wake_waiters(shm);
    Attempt::Started
}

/// The pipeline for a call whose operation, if it has one, is built in.
pub(super) fn pipeline(resources: &ShmResources, operation: &Operation) -> Pipeline {
    let (key, local) = (&operation.key, resources.local);
    let (input, skip) = input(local, operation);
    let (input, output) = (input.slice(skip, input.len() - skip), operation.recv.clone());
    let mut data = Data { input, output, bytes: key.bytes as usize, starts: None, in_place: key.in_place };
    match key.collective {
        Collective::Reduce | Collective::Allreduce => {
            return Pipeline::reduce(local, root(key), data, resources.combiner(operation));
        }
        Collective::Scan | Collective::Exscan => {
            return Pipeline::scan(local, key.collective == Collective::Scan, data, resources.combiner(operation));
        }
        Collective::ReduceScatter => {
            let counts = operation.recv_counts.iter().map(|&count| count as usize);
            let starts =
                counts.clone().chain([0]).scan(0, |start, count| Some(std::mem::replace(start, *start + count)));
            (data.bytes, data.starts) = (counts.max().unwrap_or(0), Some(starts.collect()));
        }
        _ => {}
    }
    Pipeline::flat(local, shape(local, key), data, key.collective.is_reduction().then(|| resources.combiner(operation)))
}
