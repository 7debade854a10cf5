//! The algorithms: a module for each family of collectives, which opens with its table.
//!
//! Costs are for p ranks and n bytes, where a message costs α, a byte sent β and a byte reduced γ; lg is log₂ rounded
//! up. In the gathers, scatters, allgathers, alltoalls and reduce_scatters, n is the whole vector, all blocks together.

mod allgather;
mod allreduce;
mod alltoall;
mod arguments;
mod barrier;
pub(crate) mod bcast;
mod gather;
mod neighbor;
mod reduce;
mod reduce_scatter;
mod scan;
mod scatter;

pub(crate) use allreduce::SHORT as ALLREDUCE_SHORT;
pub(crate) use reduce::SHORT as REDUCE_SHORT;

use crate::Collective::{self, *};
use crate::registry::Row;

pub(crate) fn table(collective: Collective) -> &'static [Row] {
    match collective {
        Barrier => barrier::TABLE,
        Bcast => bcast::TABLE,
        Gather => gather::TABLE,
        Gatherv => gather::V_TABLE,
        Scatter => scatter::TABLE,
        Scatterv => scatter::V_TABLE,
        Allgather => allgather::TABLE,
        Allgatherv => allgather::V_TABLE,
        Alltoall => alltoall::TABLE,
        Alltoallv => alltoall::V_TABLE,
        Alltoallw => alltoall::W_TABLE,
        Reduce => reduce::TABLE,
        Allreduce => allreduce::TABLE,
        ReduceScatter => reduce_scatter::TABLE,
        ReduceScatterBlock => reduce_scatter::BLOCK_TABLE,
        Scan => scan::TABLE,
        Exscan => scan::EXCLUSIVE_TABLE,
        NeighborAllgather | NeighborAllgatherv | NeighborAlltoall | NeighborAlltoallv | NeighborAlltoallw => {
            neighbor::TABLE
        }
    }
}
