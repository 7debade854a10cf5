//! The overrides for a communicator on one host: each is one exchange.

use rankwise_algorithms::{Collective, Root};

use super::exchange::{Blocks, Data, Exchange};
use super::local::Local;
use crate::{Operation, Region};

pub(super) fn serves(collective: Collective) -> bool {
    use Collective::*;
    collective.is_reduction() || matches!(collective, Barrier | Bcast | Scatter | Gather | Allgather | Alltoall)
}

/// The exchange for a collective that this module [`serves`], whose operation, if any, is built in.
#[inline(always)]
pub(super) fn exchange(local: &Local, operation: &Operation) -> Exchange {
    let (Operation { key, send, recv, .. }, seat) = (operation, local.seat);
    let (bytes, in_place) = (key.bytes as usize, key.in_place);
    let root = if let Root::Rank(root) = key.root { Some(root as usize) } else { None };
    let data = |input: Region| Data { input, output: recv.clone(), bytes, in_place };
    let whole = || data(if in_place { recv } else { send }.clone());
    let combiner = || local.combiner(operation);
    match key.collective {
        Collective::Bcast => Exchange::bcast(seat, root.unwrap_or(0), true, data(recv.clone())),
        Collective::Scatter => Exchange::scatter(seat, root.unwrap_or(0), data(send.clone())),
        Collective::Barrier | Collective::Gather | Collective::Allgather => {
            Exchange::gather(seat, root, data(if in_place { recv.slice(seat.me * bytes, bytes) } else { send.clone() }))
        }
        Collective::Alltoall => Exchange::alltoall(seat, whole()),
        Collective::Reduce | Collective::Allreduce => Exchange::reduce(seat, root, whole(), combiner()),
        Collective::ReduceScatterBlock => Exchange::reduce_scatter(seat, Blocks::Equal, whole(), combiner()),
        Collective::ReduceScatter => {
            let counts = operation.recv_counts.iter().map(|&count| count as usize);
            let ends = counts.clone().scan(0, |end, count| Some(std::mem::replace(end, *end + count) + count));
            let blocks = Blocks::At([0].into_iter().chain(ends).collect());
            Exchange::reduce_scatter(seat, blocks, Data { bytes: counts.max().unwrap_or(0), ..whole() }, combiner())
        }
        Collective::Scan | Collective::Exscan => {
            Exchange::scan(seat, key.collective == Collective::Scan, whole(), combiner())
        }
        other => unreachable!("no shared-memory override serves {other}"),
    }
}
