//! The calls and the parameters of the matrix.

use rankwise_algorithms::Collective::{self, *};
use rankwise_algorithms::analysis::{Job, Topology};
use rankwise_algorithms::{Algorithm, Form, Key, NodeMap, Param, Restriction, Root, Scope};

/// The element of a reduction, of a size that no chunk or block divides by chance.
const ELEMENT: u64 = 3;
/// An element so long that two pieces never share a message.
const LONG_ELEMENT: u64 = 20_000;

/// Sets of variables that between them give each parameter of `algorithm` each of its kinds of value.
pub(crate) fn settings(algorithm: Algorithm, form: Form) -> Vec<Vec<(String, &'static str)>> {
    let values = |param| match param {
        Param::Radix | Param::ScatterRadix => &["2", "3", "4", "5"][..],
        Param::AllgatherRadix => &["2", "5", "4", "3", "2"],
        Param::TreeRadix => &["2", "3", "4", "5", "1"],
        Param::TreeType => &["kary", "knomial_1", "knomial_2"],
        Param::ChunkSize if algorithm.collective() == Allgatherv => &["0", "10000"],
        Param::ChunkSize => &["0", "7"],
        Param::Window => &["0", "1", "3", "4"],
        Param::Batch => &["4", "1", "2", "3"],
        Param::ShortSize => &["0", "1M"],
        Param::LongSize => &["1M", "0", "0"],
        Param::MinRanks => &["0"],
        _ => &["0", "0", "1", "1"],
    };
    let parameters: Vec<_> = algorithm.parameters(form).map(|(param, name)| (name, values(param))).collect();
    let has_types = algorithm.parameters(form).any(|(param, _)| param == Param::TreeType);
    // Five radixes and three tree types meet in every pair within 15 turns.
    let turns = if has_types { 15 } else { parameters.iter().map(|(_, values)| values.len()).max().unwrap_or(1) };
    let turn =
        |turn: usize| parameters.iter().map(|(name, values)| (name.clone(), values[turn % values.len()])).collect();
    (0..turns).map(turn).collect()
}

/// The first group and, between groups, the second.
fn groups(scope: Scope, layouts_matter: bool, ranks: u32) -> Vec<(NodeMap, Option<NodeMap>)> {
    if scope == Scope::Inter {
        let mut firsts = vec![1, ranks / 3, ranks / 2, ranks - 1];
        firsts.retain(|first| (1..ranks).contains(first));
        firsts.sort_unstable();
        firsts.dedup();
        return firsts
            .into_iter()
            .map(|first| (NodeMap::one_per_node(first), Some(NodeMap::one_per_node(ranks - first))))
            .collect();
    }
    // Hosts of 1, 3, 5, ... ranks; uneven and interleaved; round-robin; all on one.
    let layouts: [fn(u32) -> u32; 4] = [u32::isqrt, |rank| rank * rank % 7, |rank| rank % 3, |_| 0];
    layouts[..if layouts_matter { 4 } else { 1 }]
        .iter()
        .map(|host| (NodeMap::new((0..ranks).map(host)), None))
        .collect()
}

/// Counts and element sizes: none, fewer elements than ranks, a number that they do not divide, and long elements.
fn sizes(collective: Collective, scope: Scope, ranks: u64) -> Vec<(u64, u64)> {
    let element = if collective.is_reduction() { ELEMENT } else { 1 };
    match collective {
        Barrier => vec![(0, 1)],
        // Large jobs are there for their peer arithmetic, which one size tests.
        Bcast | Reduce | Allreduce | Scan | Exscan if ranks > 33 => vec![(ranks + 2, element)],
        _ if ranks > 33 => vec![(1, element)],
        Bcast => vec![(0, 1), (ranks / 2, 1), (2 * ranks + 1, 1)],
        Reduce | Allreduce | Scan | Exscan => {
            vec![(0, element), (ranks / 2, element), (2 * ranks + 1, element), (ranks + 1, LONG_ELEMENT)]
        }
        ReduceScatter | ReduceScatterBlock => vec![(0, element), (1, element), (2, element), (1, LONG_ELEMENT)],
        // These may cut a block at any byte, and the prover would need a cell for each.
        Allgather | Allgatherv if scope == Scope::Inter => vec![(0, 1), (1, 1), (5, 1)],
        _ => vec![(0, 1), (1, 1), (5, 1), (LONG_ELEMENT, 1)],
    }
}

fn topologies(ranks: u32) -> Vec<Topology> {
    // A graph with double edges, loops and ranks that only send.
    let targets = |rank: u32| [rank * 2 % ranks, rank / 2, rank * 2 % ranks].into_iter().take(rank as usize % 4);
    let sources = |rank| {
        (0..ranks).rev().flat_map(move |from| targets(from).filter(move |&to| to == rank).map(move |_| Some(from)))
    };
    let graph = Topology {
        sources: (0..ranks).map(|rank| sources(rank).collect()).collect(),
        destinations: (0..ranks).map(|rank| targets(rank).map(Some).collect()).collect(),
        cartesian: false,
    };
    let rows = if ranks.is_multiple_of(2) { 2 } else { 1 };
    vec![graph, Topology::grid(&[(ranks, false)]), Topology::grid(&[(rows, true), (ranks / rows, true)])]
}

/// Every job on `ranks` processes, at every root or at one. Blocks with counts are uneven, and some are empty.
pub(crate) fn jobs(
    collective: Collective,
    scope: Scope,
    layouts_matter: bool,
    ranks: u32,
    every_root: bool,
) -> Vec<Job> {
    let mut jobs = Vec::new();
    for (nodes, remote) in groups(scope, layouts_matter, ranks) {
        let roots = if collective.is_rooted() && every_root {
            0..nodes.size()
        } else {
            nodes.size() * 2 / 3..nodes.size() * 2 / 3 + 1
        };
        for (root, (count, element_bytes)) in
            roots.flat_map(|root| sizes(collective, scope, ranks.into()).into_iter().map(move |size| (root, size)))
        {
            let key = Key { root: Root::Rank(root), element_bytes, ..Key::new(collective, count * element_bytes) };
            jobs.push(Job { remote: remote.clone(), ..Job::new(key, nodes.clone()) });
        }
    }
    let uneven: fn(u32, u32) -> u64 = |from, to| u64::from(3 * from + 2 * to + 1) % 4;
    // Only reduce_scatter has an algorithm that needs equal counts.
    if collective != ReduceScatter {
        jobs.iter_mut().for_each(|job| job.weight = uneven);
    }
    let mut vary = |applies: bool, change: &dyn Fn(&mut Job) -> bool| {
        let changed = jobs.iter().filter(|_| applies).cloned().filter_map(|mut job| change(&mut job).then_some(job));
        jobs.extend(changed.collect::<Vec<_>>());
    };
    vary(collective == ReduceScatter, &|job| {
        job.weight = uneven;
        true
    });
    vary(collective.is_reduction(), &|job| std::mem::take(&mut job.key.commutative));
    let has_in_place = scope == Scope::Intra && !matches!(collective, Barrier | Bcast) && !collective.is_neighborhood();
    vary(has_in_place, &|job| !std::mem::replace(&mut job.key.in_place, true));
    vary(matches!(collective, ReduceScatter | Scan | Exscan), &|job| {
        job.out_of_place = |rank| rank % 3 == 1;
        job.key.in_place
    });
    if collective.is_neighborhood() {
        let on = |topology: Topology| jobs.iter().map(move |job| Job { topology: topology.clone(), ..job.clone() });
        return topologies(ranks).into_iter().flat_map(on).collect();
    }
    jobs
}

pub(crate) fn layouts_matter(algorithm: Algorithm) -> bool {
    algorithm.restrictions(Form::Blocking).any(|restriction| restriction == Restriction::SharedNode)
}
