//! The constructors of communicators with a topology. None of them reorders the ranks.

use super::internal;
use crate::comm::{Cartesian, Comm, DistributedGraph, Graph, Topology};
use crate::ensure;
use crate::error::{Class, Error, Result};

fn check_ranks(ranks: impl IntoIterator<Item = u32>, size: usize) -> Result<()> {
    ranks.into_iter().try_for_each(|rank| {
        ensure!((rank as usize) < size, Rank, "an edge names rank {rank}, but the graph has {size} ranks");
        Ok(())
    })
}

impl Comm {
    /// Gives the first `size` ranks a topology.
    fn with_topology(&self, size: usize, topology: Topology) -> Result<Option<Self>> {
        self.require_intra("a topology")?;
        let ranks = self.size() as usize;
        ensure!(size <= ranks, Arg, "the topology needs {size} ranks, but the communicator has {ranks}");
        let context = self.agree_on_context()?;
        let group = self.group().include(&(0..size as u32).collect::<Vec<_>>())?;
        Ok(group.rank().is_some().then(|| Self::intra(self.instance(), context, group, Some(topology))))
    }

    /// A communicator laid out as `grid`, for the ranks that it has room for.
    pub fn cart_create(&self, grid: Cartesian) -> Result<Option<Self>> {
        ensure!(grid.size() > 0, Dims, "each dimension of a grid needs at least one rank");
        self.with_topology(grid.size() as usize, Topology::Cartesian(grid))
    }

    /// The caller's slice of this grid, along the dimensions that are `kept`.
    pub fn cart_sub(&self, kept: &[bool]) -> Result<Self> {
        let Some(Topology::Cartesian(grid)) = self.topology() else {
            return Err(Error::new(Class::Topology, "the communicator is not a Cartesian grid"));
        };
        ensure!(kept.len() == grid.dimensions.len(), Dims, "the grid has {} dimensions", grid.dimensions.len());
        // A slice's color is its first rank.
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
        self.with_topology(graph.neighbors.len(), Topology::Graph(graph))
    }

    /// A communicator in which the caller has these edges.
    pub fn dist_graph_create_adjacent(&self, graph: DistributedGraph) -> Result<Self> {
        let size = self.size() as usize;
        check_ranks(graph.sources.iter().chain(&graph.destinations).map(|&(rank, _)| rank), size)?;
        Ok(self.with_topology(size, Topology::DistributedGraph(graph))?.expect("every rank is in the graph"))
    }

    /// A communicator with the edges that any rank gives, each a source, a destination and a weight.
    pub fn dist_graph_create(&self, edges: &[[u32; 3]], weighted: bool) -> Result<Self> {
        self.require_intra("a topology")?;
        check_ranks(edges.iter().flat_map(|&[source, destination, _]| [source, destination]), self.size() as usize)?;
        let mut lists = vec![Vec::new(); self.size() as usize];
        for &edge @ [source, destination, _] in edges {
            lists[source as usize].push(edge);
            lists[destination as usize].extend((destination != source).then_some(edge));
        }
        let (own, me) = (internal::alltoallv(self, &lists)?, self.rank());
        let ending =
            |end: usize| own.iter().filter(|edge| edge[end] == me).map(|edge| (edge[1 - end], edge[2])).collect();
        self.dist_graph_create_adjacent(DistributedGraph { sources: ending(1), destinations: ending(0), weighted })
    }
}
