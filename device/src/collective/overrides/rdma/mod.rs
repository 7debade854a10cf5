//! The overrides that write a short collective straight into slots of the nodes' leaders, with no matching.
//!
//! Cost: ⌊log₂ p⌋ writes in a row, and up to two more where p is not a power of two.

mod cube;
mod pattern;
mod pool;

use rankwise_algorithms::{Collective, Key, Root};
use rankwise_datatype::Kernel;

pub(super) use self::cube::Cube;
use self::pattern::Corner;
pub(super) use self::pool::{Address, Plot, Pool};
use crate::collective::Operation;
use crate::collective::RankMap;
use crate::memory::Reducer;
use crate::memory::Region;
use crate::transport::Router;

pub(super) const NAME: &str = "rdma";

pub(super) fn serves(collective: Collective) -> bool {
    matches!(collective, Collective::Barrier | Collective::Bcast | Collective::Allreduce)
}

/// Whether the call's data fits a slot.
pub(super) fn fits(key: &Key) -> bool {
    key.bytes <= cube::DATA_BYTES as u64
}

fn corner(RankMap { rank, nodes, .. }: &RankMap) -> Corner {
    Corner { me: nodes.node_of(*rank), members: nodes.node_count() }
}

/// Sets slots aside for a node's leader, if there are enough.
pub(super) fn reserve(ranks: &RankMap, pool: &mut Pool, router: &mut Router) -> Option<Plot> {
    pool.take(corner(ranks).links(), router.network.as_mut()?)
}

/// One call among the leaders.
pub(super) struct Call {
    /// The member whose data a bcast spreads.
    root: Option<u32>,
    kernel: Option<Kernel>,
    input: Region,
    output: Region,
}

impl Call {
    /// For an `operation` that this module [`serves`] and that [`fits`], whose root is given as a node.
    pub(super) fn new(Operation { key, send, recv, reducer, .. }: &Operation) -> Self {
        let root = if let Root::Rank(root) = key.root { Some(root) } else { None };
        let kernel = if let Some(Reducer::Builtin { kernel, .. }) = reducer { Some(*kernel) } else { None };
        let input = if key.in_place || root.is_some() { recv } else { send };
        Self { root, kernel, input: input.clone(), output: recv.clone() }
    }
}
