//! Grids and graphs of ranks.

use std::iter::zip;

use rankwise_core::{Cartesian, DistributedGraph, Topology, ensure};

use crate::group::{narrow, widen};
use crate::{Class, Communicator, Error, Result};

/// A rank's neighbours, in the order of a neighbourhood collective's blocks.
///
/// In a grid, both lists have the rank before and then the rank after along each dimension, or `None` off the edge.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Neighbors {
    /// Those that it receives from.
    pub sources: Vec<Option<usize>>,
    /// Those that it sends to.
    pub destinations: Vec<Option<usize>>,
}

/// Topologies. Ranks keep their order, and run through a grid's last dimension fastest.
impl Communicator {
    /// A communicator laid out as a grid with these lengths, each of which wraps around if it is `periodic`. Ranks for
    /// which it has no room get none. This is a collective.
    ///
    #[doc = example!(
        "let grid = world.cart_create(&[1, size], &[false, true])?.unwrap();"
        "assert_eq!(grid.cart_dims()?, [1, size]);"
        "assert_eq!(grid.cart_coords(rank)?, [0, rank]);"
        "assert_eq!(grid.cart_rank(&[0, -1])?, Some(size - 1));"
        "assert_eq!(grid.cart_shift(0, 1)?, (None, None));"
    )]
    pub fn cart_create(&mut self, lengths: &[usize], periodic: &[bool]) -> Result<Option<Self>> {
        let (dimensions, flags) = (lengths.len(), periodic.len());
        ensure!(dimensions == flags, Dims, "the grid has {dimensions} lengths, but {flags} flags; give one for each");
        let lengths = lengths.iter().map(|&len| u32::try_from(len).unwrap_or(u32::MAX));
        let grid = Cartesian { dimensions: zip(lengths, periodic.iter().copied()).collect() };
        Ok(self.parent()?.cart_create(grid)?.map(Self::new))
    }

    /// The caller's slice of this grid along the dimensions that are `kept`, such as its row. This is a collective.
    ///
    #[doc = example!(
        "let mut grid = world.cart_create(&[1, size], &[false; 2])?.unwrap();"
        "assert_eq!(grid.cart_sub(&[false, true])?.cart_dims()?, [size]);"
    )]
    pub fn cart_sub(&mut self, kept: &[bool]) -> Result<Self> {
        self.parent()?.cart_sub(kept).map(Self::new)
    }

    fn grid(&self) -> Result<&Cartesian> {
        match self.core.topology() {
            Some(Topology::Cartesian(grid)) => Ok(grid),
            _ => Err(Error::new(Class::Topology, "the communicator is not a grid; make one with cart_create")),
        }
    }

    /// The lengths of this [grid](Self::cart_create).
    pub fn cart_dims(&self) -> Result<Vec<usize>> {
        Ok(self.grid()?.dimensions.iter().map(|&(len, _)| widen(len)).collect())
    }

    /// Where `rank` lies in this [grid](Self::cart_create).
    pub fn cart_coords(&self, rank: usize) -> Result<Vec<usize>> {
        Ok(self.grid()?.coordinates(self.peer(rank, Class::Rank)?)?.into_iter().map(widen).collect())
    }

    /// The rank at `coordinates` in this [grid](Self::cart_create), or `None` off an edge that does not wrap.
    pub fn cart_rank(&self, coordinates: &[isize]) -> Result<Option<usize>> {
        let (grid, given) = (self.grid()?, coordinates.len());
        let dimensions = grid.dimensions.len();
        ensure!(given == dimensions, Dims, "the grid has {dimensions} dimensions, but there are {given} coordinates");
        Ok(grid.rank_at(coordinates.iter().map(|&at| at as i64)).map(widen))
    }

    /// The ranks `steps` before and after the caller along `dimension` of this [grid](Self::cart_create): the source and
    /// the destination of a shift.
    pub fn cart_shift(&self, dimension: usize, steps: i32) -> Result<(Option<usize>, Option<usize>)> {
        Ok(self.grid()?.shift(self.core.rank(), dimension, steps.into())?.map(|rank| rank.map(widen)).into())
    }

    /// A communicator in which the caller receives from `sources` and sends to `destinations`. Both ends list each edge.
    /// This is a collective, and is MPI's `MPI_Dist_graph_create_adjacent`.
    ///
    #[doc = example!(
        "let (left, right) = ((rank + size - 1) % size, (rank + 1) % size);"
        "let one_way = world.graph_create(&[left], &[right])?;"
        "assert_eq!(one_way.neighbors()?.sources, [Some(left)]);"
    )]
    pub fn graph_create(&mut self, sources: &[usize], destinations: &[usize]) -> Result<Self> {
        let edges = |ranks| narrow(ranks).map(|ranks| ranks.into_iter().map(|rank| (rank, 1)).collect());
        let graph = DistributedGraph { sources: edges(sources)?, destinations: edges(destinations)?, weighted: false };
        self.parent()?.dist_graph_create_adjacent(graph).map(Self::new)
    }

    /// The caller's neighbours in this grid or [graph](Self::graph_create).
    pub fn neighbors(&self) -> Result<Neighbors> {
        ensure!(self.core.topology().is_some(), Topology, "the communicator is neither a grid nor a graph");
        let [sources, destinations] =
            self.core.neighbor_lists().map(|ranks| ranks.iter().map(|rank| rank.map(widen)).collect());
        Ok(Neighbors { sources, destinations })
    }
}
