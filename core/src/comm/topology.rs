//! Cartesian grids and graphs.

use rankwise_device::Edges;

use crate::ensure;
use crate::error::Result;

/// How a communicator's ranks are laid out.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Topology {
    /// A grid.
    Cartesian(Cartesian),
    /// A graph that every rank knows whole.
    Graph(Graph),
    /// A graph of which each rank knows its own edges.
    DistributedGraph(DistributedGraph),
}

/// A grid, whose ranks run through the last dimension fastest.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cartesian {
    /// The length of each dimension, and whether it wraps around.
    pub dimensions: Vec<(u32, bool)>,
}

/// A graph, as each rank's neighbours.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Graph {
    /// The neighbours of each rank, in order.
    pub neighbors: Vec<Vec<u32>>,
}

/// One rank's edges, each a rank and a weight.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DistributedGraph {
    /// Those that lead here.
    pub sources: Vec<(u32, u32)>,
    /// Those that leave here.
    pub destinations: Vec<(u32, u32)>,
    /// Whether the weights mean anything.
    pub weighted: bool,
}

impl Cartesian {
    /// The number of ranks, or `u32::MAX` if that is more.
    pub fn size(&self) -> u32 {
        self.dimensions.iter().fold(1, |size, &(len, _)| size.saturating_mul(len))
    }

    /// Where `rank` lies.
    pub fn coordinates(&self, rank: u32) -> Result<Vec<u32>> {
        ensure!(rank < self.size(), Rank, "rank {rank} is not in the grid, which has {} ranks", self.size());
        let mut stride = self.size();
        let along = |&(len, _): &(u32, bool)| {
            stride /= len;
            rank / stride % len
        };
        Ok(self.dimensions.iter().map(along).collect())
    }

    /// The rank at `coordinates`, which wrap where their dimensions do, or `None` off the grid.
    pub fn rank_at(&self, coordinates: impl IntoIterator<Item = i64>) -> Option<u32> {
        self.dimensions.iter().zip(coordinates).try_fold(0, |rank, (&(len, wraps), at)| {
            let wrapped = at.rem_euclid(len.into());
            (wraps || wrapped == at).then_some(rank * len + wrapped as u32)
        })
    }

    /// The ranks `steps` before and after `rank` along `dimension`.
    pub fn shift(&self, rank: u32, dimension: usize, steps: i64) -> Result<[Option<u32>; 2]> {
        let count = self.dimensions.len();
        ensure!(dimension < count, Arg, "dimension {dimension} is not in the grid, which has {count}");
        let here = self.coordinates(rank)?;
        let moved = |by| {
            here.iter().enumerate().map(move |(index, &at)| i64::from(at) + if index == dimension { by } else { 0 })
        };
        Ok([-steps, steps].map(|by| self.rank_at(moved(by))))
    }
}

impl Topology {
    pub(super) fn edges(&self, rank: u32) -> Edges {
        let ranks = |edges: &[(u32, u32)]| edges.iter().map(|&(rank, _)| Some(rank)).collect();
        let both: Vec<_> = match self {
            Self::Cartesian(grid) => {
                (0..grid.dimensions.len()).flat_map(|along| grid.shift(rank, along, 1)).flatten().collect()
            }
            Self::Graph(graph) => graph.neighbors[rank as usize].iter().copied().map(Some).collect(),
            Self::DistributedGraph(graph) => {
                return Edges {
                    sources: ranks(&graph.sources),
                    destinations: ranks(&graph.destinations),
                    cartesian: false,
                };
            }
        };
        Edges { sources: both.clone(), destinations: both, cartesian: matches!(self, Self::Cartesian(_)) }
    }
}
