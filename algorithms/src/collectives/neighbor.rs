//! The neighbourhood collectives, which differ only in the blocks that they send.

use crate::Collective::{NeighborAllgather, NeighborAllgatherv};
use crate::registry::{Params, Row};
use crate::{Builder, Call};

pub(super) const TABLE: &[Row] = &[Row::new("linear", linear, "One message along each edge.", "edges · α + nβ")];

fn linear(call: &Call, _: &Params, plan: &mut Builder) {
    let (me, neighbors) = (call.group.rank, call.group.neighbors);
    let same_to_all = matches!(call.key.collective, NeighborAllgather | NeighborAllgatherv);
    let outgoing = (!same_to_all).then(|| call.send_blocks(neighbors.destinations.len() as u32));
    let incoming = call.recv_blocks(neighbors.sources.len() as u32);

    let mut to_self = Vec::new();
    for (edge, &destination) in (0..).zip(neighbors.destinations) {
        let block = outgoing.as_ref().map_or(call.input(), |blocks| blocks.get(edge));
        match destination {
            Some(to) if to == me => to_self.push(block),
            Some(to) => _ = plan.send(to, block),
            None => {}
        }
    }
    // Edges between one pair of ranks match in order. On a grid, what was sent down first arrives from above.
    let mut from_self = Vec::new();
    for edge in (0..incoming.count).map(|edge| edge ^ u32::from(neighbors.cartesian)) {
        match neighbors.sources[edge as usize] {
            Some(from) if from == me => from_self.push(incoming.get(edge)),
            Some(from) => _ = plan.recv(from, incoming.get(edge)),
            None => {}
        }
    }
    for (dst, src) in from_self.into_iter().zip(to_self) {
        let len = dst.len.min(src.len);
        plan.copy(dst.slice(0, len), src.slice(0, len));
    }
}
