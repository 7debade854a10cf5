//! Cartesian grids and graphs. Ranks keep their order: none of the constructors reorders them.

use rankwise_device::Edges;

use super::Comm;
use crate::ensure;
use crate::{Class, Error, Result};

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

fn check_ranks(ranks: impl IntoIterator<Item = u32>, size: usize) -> Result<()> {
    ranks.into_iter().try_for_each(|rank| {
        ensure!((rank as usize) < size, Rank, "an edge names rank {rank}, but the graph has {size} ranks");
        Ok(())
    })
}

impl Comm {
    /// Gives the first `size` ranks a topology.
    fn shape(&self, size: usize, topology: Topology) -> Result<Option<Self>> {
        self.require_one_group("a topology")?;
        let ranks = self.size() as usize;
        ensure!(size <= ranks, Arg, "the topology needs {size} ranks, but the communicator has {ranks}");
        let context = self.agree_on_context()?;
        let group = self.group.include(&(0..size as u32).collect::<Vec<_>>())?;
        Ok(group.rank().is_some().then(|| Self::within(self.process, context, group, Some(topology))))
    }

    /// A communicator laid out as `grid`, for the ranks that it has room for.
    pub fn cart_create(&self, grid: Cartesian) -> Result<Option<Self>> {
        ensure!(grid.size() > 0, Dims, "each dimension of a grid needs at least one rank");
        self.shape(grid.size() as usize, Topology::Cartesian(grid))
    }

    /// The caller's slice of this grid, along the dimensions that are `kept`.
    pub fn cart_sub(&self, kept: &[bool]) -> Result<Self> {
        let Some(Topology::Cartesian(grid)) = self.topology() else {
            return Err(Error::new(Class::Topology, "the communicator is not a Cartesian grid"));
        };
        ensure!(kept.len() == grid.dimensions.len(), Dims, "the grid has {} dimensions", grid.dimensions.len());
        // A slice goes by its first rank.
        let here = grid.coordinates(self.rank())?.into_iter().zip(kept);
        let first = grid.rank_at(here.map(|(at, &kept)| if kept { 0 } else { at.into() }));
        let dimensions =
            grid.dimensions.iter().zip(kept).filter(|(_, kept)| **kept).map(|(dimension, _)| *dimension).collect();
        Ok(self
            .split_with(first, 0, Some(Topology::Cartesian(Cartesian { dimensions })))?
            .expect("every rank is in a slice"))
    }

    /// A communicator laid out as `graph`, for the ranks that it has room for.
    pub fn graph_create(&self, graph: Graph) -> Result<Option<Self>> {
        check_ranks(graph.neighbors.iter().flatten().copied(), graph.neighbors.len())?;
        self.shape(graph.neighbors.len(), Topology::Graph(graph))
    }

    /// A communicator in which the caller has these edges.
    pub fn dist_graph_create_adjacent(&self, graph: DistributedGraph) -> Result<Self> {
        let size = self.size() as usize;
        check_ranks(graph.sources.iter().chain(&graph.destinations).map(|&(rank, _)| rank), size)?;
        Ok(self.shape(size, Topology::DistributedGraph(graph))?.expect("every rank is in the graph"))
    }

    /// A communicator with the edges that any rank gives, each a source, a destination and a weight.
    pub fn dist_graph_create(&self, edges: &[[u32; 3]], weighted: bool) -> Result<Self> {
        self.require_one_group("a topology")?;
        check_ranks(edges.iter().flat_map(|&[source, destination, _]| [source, destination]), self.size() as usize)?;
        let mut lists = vec![Vec::new(); self.size() as usize];
        for &edge @ [source, destination, _] in edges {
            lists[source as usize].push(edge);
            lists[destination as usize].extend((destination != source).then_some(edge));
        }
        let (own, me) = (self.deal(&lists)?, self.rank());
        let ending =
            |end: usize| own.iter().filter(|edge| edge[end] == me).map(|edge| (edge[1 - end], edge[2])).collect();
        self.dist_graph_create_adjacent(DistributedGraph { sources: ending(1), destinations: ending(0), weighted })
    }
}
