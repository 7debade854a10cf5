//! The overrides for a communicator on one host: each is one exchange.

use rankwise_algorithms::{Collective, Key, Root};

use super::exchange::{Attempt, Data, Exchange, Merge, Seat, Shape, Short};
use super::local::Local;
use crate::collective::Operation;
use crate::memory::Reducer;
use crate::memory::Region;
use crate::settings::Sizes;
use crate::transport::shm::{Shm, Standing};

pub(super) fn serves(collective: Collective) -> bool {
    use Collective::*;
    collective.is_reduction() || matches!(collective, Barrier | Bcast | Scatter | Gather | Allgather | Alltoall)
}

/// The sizes at which messages are quicker. On a crowded host each is one copy by its receiver, whereas a block
/// that has one reader would be copied into a lane as well as out of it.
pub(super) fn declined(collective: Collective, is_crowded: bool) -> Sizes {
    use Collective::*;
    if is_crowded && matches!(collective, Scatter | Gather | Alltoall) { Sizes::above(64 << 10) } else { Sizes::NONE }
}

#[inline(always)]
fn root(key: &Key) -> Option<usize> {
    if let Root::Rank(root) = key.root { Some(root as usize) } else { None }
}

/// The caller's part in a collective that this module [`serves`].
#[inline(always)]
fn shape(seat: Seat, key: &Key) -> Shape {
    use Collective::*;
    match key.collective {
        Bcast => Shape::bcast(seat, root(key).unwrap_or(0), true),
        Scatter => Shape::scatter(seat, root(key).unwrap_or(0)),
        Barrier | Gather | Allgather => Shape::toward(seat, root(key), Merge::Spread),
        Reduce | Allreduce => Shape::toward(seat, root(key), Merge::Fold),
        Alltoall => Shape::all_to_all(seat, Merge::Spread),
        ReduceScatter | ReduceScatterBlock => Shape::all_to_all(seat, Merge::Fold),
        Scan | Exscan => Shape::scan(seat, key.collective == Scan),
        other => unreachable!("no shared-memory override serves {other}"),
    }
}

/// The buffer that holds the caller's input, and where in it that begins.
#[inline(always)]
fn input<'a>(seat: Seat, Operation { key, send, recv, .. }: &'a Operation) -> (&'a Region, usize) {
    match key.collective {
        Collective::Bcast => (recv, 0),
        Collective::Scatter => (send, 0),
        Collective::Gather | Collective::Allgather if key.in_place => (recv, seat.me * key.bytes as usize),
        _ => (if key.in_place { recv } else { send }, 0),
    }
}

/// Runs a short call at once, as far as the other members allow within `patience` looks. Nothing may be queued before it.
#[inline(always)]
pub(super) fn attempt(
    local: &mut Local,
    shm: &mut Shm,
    operation: &Operation,
    standing: &mut Standing,
    patience: u32,
) -> Attempt {
    let (Operation { key, recv, reducer, .. }, seat) = (operation, local.seat);
    let kernel = if let Some(Reducer::Builtin { kernel, .. }) = reducer { Some(*kernel) } else { None };
    match Short::new(seat, shape(seat, key), input(seat, operation), recv, key.bytes as usize, key.in_place) {
        Some(short) if !key.collective.has_counts() => {
            short.attempt(kernel, (&mut local.board, shm), standing, patience)
        }
        _ => Attempt::Untouched,
    }
}

/// The exchange for a call whose operation, if it has one, is built in.
pub(super) fn exchange(local: &Local, operation: &Operation) -> Exchange {
    let (key, seat) = (&operation.key, local.seat);
    let (input, skip) = input(seat, operation);
    let (input, output) = (input.slice(skip, input.len() - skip), operation.recv.clone());
    let mut data = Data { input, output, bytes: key.bytes as usize, starts: None, in_place: key.in_place };
    match key.collective {
        Collective::Reduce | Collective::Allreduce => {
            return Exchange::reduce(seat, root(key), data, local.combiner(operation));
        }
        Collective::Scan | Collective::Exscan => {
            return Exchange::scan(seat, key.collective == Collective::Scan, data, local.combiner(operation));
        }
        Collective::ReduceScatter => {
            let counts = operation.recv_counts.iter().map(|&count| count as usize);
            let starts =
                counts.clone().chain([0]).scan(0, |start, count| Some(std::mem::replace(start, *start + count)));
            (data.bytes, data.starts) = (counts.max().unwrap_or(0), Some(starts.collect()));
        }
        _ => {}
    }
    Exchange::flat(seat, shape(seat, key), data, key.collective.is_reduction().then(|| local.combiner(operation)))
}
