//! Graph topologies, whole and distributed.

use std::cell::Cell;
use std::ffi::c_int;
use std::iter::{repeat_n, zip};

use rankwise_core::{DistributedGraph, Graph, Topology};

use crate::Abi;
use crate::class::Class;
use crate::error::{Result, ensure, error};
use crate::handle::Handle;
use crate::objects::Comm;
use crate::pointer::{Array, ArrayOut, unsigned};

type Old<A> = Handle<A, Comm>;
type New<'call, A> = &'call Cell<Handle<A, Comm>>;

fn adjacency_lists<'call, A: Abi>(comm: Old<A>) -> Result<&'call [Vec<u32>]> {
    match comm.get()?.topology() {
        Some(Topology::Graph(graph)) => Ok(&graph.neighbors),
        _ => Err(error!(Topology, "the communicator is not a graph; make one with MPI_Graph_create")),
    }
}

fn neighbors<'call, A: Abi>(comm: Old<A>, rank: c_int) -> Result<&'call Vec<u32>> {
    let graph = adjacency_lists(comm)?;
    let found = graph.get(unsigned(rank, "rank", Class::Rank)?);
    found.ok_or_else(|| error!(Rank, "rank {rank} is not in the graph, which has {} ranks", graph.len()))
}

fn distributed<'call, A: Abi>(comm: Old<A>) -> Result<&'call DistributedGraph> {
    match comm.get()?.topology() {
        Some(Topology::DistributedGraph(graph)) => Ok(graph),
        _ => Err(error!(Topology, "the communicator is not a distributed graph; make one with MPI_Dist_graph_create")),
    }
}

/// Stores as many `values` as the program says that `array` has `room` for.
fn store(array: ArrayOut<c_int>, room: c_int, values: impl ExactSizeIterator<Item = u32>) -> Result {
    array.fill(unsigned(room, "an array's length", Class::Arg)?, values.map(u32::cast_signed))
}

pub fn topo_test<A: Abi>(comm: Old<A>, kind: &Cell<c_int>) -> Result {
    kind.set(match comm.get()?.topology() {
        Some(Topology::Cartesian(_)) => A::CART,
        Some(Topology::Graph(_)) => A::GRAPH,
        Some(Topology::DistributedGraph(_)) => A::DIST_GRAPH,
        None => A::UNDEFINED,
    });
    Ok(())
}

pub fn graph_create<A: Abi>(
    comm: Old<A>,
    ranks: c_int,
    ends: Array<c_int>,
    edges: Array<c_int>,
    new: New<A>,
) -> Result {
    let ends = ends.unsigned(unsigned(ranks, "nnodes", Class::Arg)?, Class::Arg)?;
    ensure!(ends.is_sorted(), Arg, "the index array must not decrease, since it counts the edges so far");
    let edges = edges.unsigned(ends.last().map_or(0, |&end| end as usize), Class::Rank)?;
    let starts = [0].iter().chain(ends);
    let neighbors = zip(starts, ends).map(|(&start, &end)| edges[start as usize..end as usize].into()).collect();
    comm.create_child(new, |comm| comm.graph_create(Graph { neighbors }))
}

/// Ranks keep their order.
pub fn graph_map<A: Abi>(comm: Old<A>, ranks: c_int, rank: &Cell<c_int>) -> Result {
    let (comm, ranks) = (comm.get()?, unsigned(ranks, "nnodes", Class::Arg)? as u32);
    ensure!(!comm.is_inter(), Comm, "a topology needs an intracommunicator; merge the two groups first");
    ensure!(ranks <= comm.size(), Arg, "the topology needs {ranks} ranks, but the communicator has {}", comm.size());
    rank.set(if comm.rank() < ranks { comm.rank().cast_signed() } else { A::UNDEFINED });
    Ok(())
}

pub fn graphdims_get<A: Abi>(comm: Old<A>, ranks: &Cell<c_int>, edges: &Cell<c_int>) -> Result {
    let graph = adjacency_lists(comm)?;
    ranks.set(graph.len() as c_int);
    edges.set(graph.iter().map(Vec::len).sum::<usize>() as c_int);
    Ok(())
}

pub fn graph_get<A: Abi>(
    comm: Old<A>,
    maxindex: c_int,
    maxedges: c_int,
    ends: ArrayOut<c_int>,
    edges: ArrayOut<c_int>,
) -> Result {
    let (graph, mut end) = (adjacency_lists(comm)?, 0);
    let running_total = |neighbors: &Vec<u32>| {
        end += neighbors.len() as u32;
        end
    };
    store(ends, maxindex, graph.iter().map(running_total))?;
    store(edges, maxedges, graph.concat().into_iter())
}

pub fn graph_neighbors_count<A: Abi>(comm: Old<A>, rank: c_int, count: &Cell<c_int>) -> Result {
    count.set(neighbors(comm, rank)?.len() as c_int);
    Ok(())
}

pub fn graph_neighbors<A: Abi>(comm: Old<A>, rank: c_int, room: c_int, out: ArrayOut<c_int>) -> Result {
    store(out, room, neighbors(comm, rank)?.iter().copied())
}

/// `count` ranks, each with its weight, or with 1 if the program gives `MPI_UNWEIGHTED`.
fn weighted_edges<A: Abi>(count: usize, ranks: Array<c_int>, weights: Array<c_int>) -> Result<Vec<(u32, u32)>> {
    let ranks = ranks.unsigned(count, Class::Rank)?;
    let weights = if weights.pointer == A::unweighted() { &[] } else { weights.unsigned(count, Class::Arg)? };
    Ok(ranks.iter().enumerate().map(|(index, &rank)| (rank, weights.get(index).copied().unwrap_or(1))).collect())
}

pub fn dist_graph_create<A: Abi>(
    comm: Old<A>,
    n: c_int,
    sources: Array<c_int>,
    degrees: Array<c_int>,
    destinations: Array<c_int>,
    weights: Array<c_int>,
    new: New<A>,
) -> Result {
    let n = unsigned(n, "n", Class::Arg)?;
    let fans = zip(sources.unsigned(n, Class::Rank)?, degrees.unsigned(n, Class::Arg)?);
    let heads = weighted_edges::<A>(fans.clone().map(|(_, &degree)| degree as usize).sum(), destinations, weights)?;
    let tails = fans.flat_map(|(&source, &degree)| repeat_n(source, degree as usize));
    let edges: Vec<_> =
        zip(tails, heads).map(|(source, (destination, weight))| [source, destination, weight]).collect();
    comm.create_child(new, |comm| comm.dist_graph_create(&edges, weights.pointer != A::unweighted()))
}

pub fn dist_graph_create_adjacent<A: Abi>(
    comm: Old<A>,
    indegree: c_int,
    sources: Array<c_int>,
    in_weights: Array<c_int>,
    outdegree: c_int,
    destinations: Array<c_int>,
    out_weights: Array<c_int>,
    new: New<A>,
) -> Result {
    let graph = DistributedGraph {
        sources: weighted_edges::<A>(unsigned(indegree, "indegree", Class::Arg)?, sources, in_weights)?,
        destinations: weighted_edges::<A>(unsigned(outdegree, "outdegree", Class::Arg)?, destinations, out_weights)?,
        weighted: in_weights.pointer != A::unweighted() || out_weights.pointer != A::unweighted(),
    };
    comm.create_child(new, |comm| comm.dist_graph_create_adjacent(graph))
}

pub fn dist_graph_neighbors_count<A: Abi>(
    comm: Old<A>,
    indegree: &Cell<c_int>,
    outdegree: &Cell<c_int>,
    weighted: &Cell<c_int>,
) -> Result {
    let graph = distributed(comm)?;
    indegree.set(graph.sources.len() as c_int);
    outdegree.set(graph.destinations.len() as c_int);
    weighted.set(graph.weighted.into());
    Ok(())
}

pub fn dist_graph_neighbors<A: Abi>(
    comm: Old<A>,
    in_room: c_int,
    sources: ArrayOut<c_int>,
    in_weights: ArrayOut<c_int>,
    out_room: c_int,
    destinations: ArrayOut<c_int>,
    out_weights: ArrayOut<c_int>,
) -> Result {
    let graph = distributed(comm)?;
    let sides =
        [(&graph.sources, in_room, sources, in_weights), (&graph.destinations, out_room, destinations, out_weights)];
    for (edges, room, ranks, weights) in sides {
        store(ranks, room, edges.iter().map(|&(rank, _)| rank))?;
        if graph.weighted && weights.address() != A::unweighted().addr() {
            store(weights, room, edges.iter().map(|&(_, weight)| weight))?;
        }
    }
    Ok(())
}
