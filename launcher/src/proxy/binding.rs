//! Choosing the processors on which each rank may run, as a pure function of the host's topology.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU32;

use serde::{Deserialize, Serialize};

use super::topology::{Cpu, allowed_cpus};

/// Where ranks may run, always within the launcher's own affinity mask.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Binding {
    /// An equal share of the cores if there are enough, else a hardware thread each if there are enough, else anywhere.
    #[default]
    Auto,
    /// Ranks go to the domains of the host in turn. Each takes the next units of its domain, which are shared if there are
    /// too few.
    Units {
        /// What each rank gets.
        each: Units,
        /// What makes a domain.
        domain: Units,
        /// How many consecutive ranks go to one domain.
        run: NonZeroU32,
    },
    /// These hardware threads, by the kernel's numbers, for a host's ranks in turn.
    Listed(Vec<Vec<usize>>),
    /// Anywhere.
    None,
}

/// A number of neighbouring parts of a host.
pub type Units = (Unit, NonZeroU32);

/// A part of a host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Unit {
    /// A hardware thread, in the order of the kernel's numbers.
    Processor,
    /// A hardware thread. Every core gives one before any gives two.
    Thread,
    /// A core, with all its hardware threads.
    Core,
    /// The cores that share a cache of level 1, 2 or 3.
    Cache(u8),
    /// A socket.
    Socket,
    /// A NUMA node.
    Numa,
    /// The whole host.
    Host,
}

impl Unit {
    /// How many of them this process may use.
    pub fn count_here(self) -> usize {
        self.all_in(&allowed_cpus(&[self])).len()
    }

    fn all_in(self, cpus: &[Cpu]) -> Vec<Vec<Cpu>> {
        match self {
            Self::Processor => group_by(cpus, |cpu| cpu.id),
            Self::Thread => single_threads(cpus),
            Self::Core => group_by(cpus, |cpu| cpu.core),
            Self::Cache(level) => group_by(cpus, |cpu| cpu.caches.get(usize::from(level).wrapping_sub(1)).copied()),
            Self::Socket => group_by(cpus, |cpu| cpu.socket),
            Self::Numa => group_by(cpus, |cpu| cpu.numa_node),
            Self::Host => group_by(cpus, |_| ()),
        }
    }
}

impl Binding {
    /// The hardware threads that it may assign.
    pub(super) fn cpus_here(&self) -> Vec<Cpu> {
        if let Self::Units { each, domain, .. } = self { allowed_cpus(&[each.0, domain.0]) } else { allowed_cpus(&[]) }
    }

    /// The sets of hardware threads to assign to a host's `ranks`, round robin. There are none if ranks stay unbound.
    pub(super) fn cpu_sets(&self, cpus: &[Cpu], ranks: usize) -> Vec<Vec<usize>> {
        let cores = group_by(cpus, |cpu| (cpu.numa_node, cpu.socket, cpu.core));
        let sets = match *self {
            Self::Auto if (1..=cores.len()).contains(&ranks) => equal_shares(&cores, ranks),
            Self::Auto if ranks <= cpus.len() => single_threads(cpus),
            Self::Units { each, domain, run } if !cpus.is_empty() => {
                by_domains(cpus, ranks, each, domain, run.get() as usize)
            }
            Self::Listed(ref sets) => return sets.clone(),
            _ => Vec::new(),
        };
        sets.iter().map(|set| set.iter().map(|cpu| cpu.id).collect()).collect()
    }
}

fn by_domains(cpus: &[Cpu], ranks: usize, (unit, count): Units, (part, parts): Units, run: usize) -> Vec<Vec<Cpu>> {
    let units = unit.all_in(cpus);
    let units_in = |domain: &[Vec<Cpu>]| {
        let ids = BTreeSet::from_iter(domain.iter().flatten().map(|cpu| cpu.id));
        Vec::from_iter(units.iter().filter(|unit| unit.iter().any(|cpu| ids.contains(&cpu.id))))
    };
    let (domains, count) =
        (Vec::from_iter(part.all_in(cpus).chunks(parts.get() as usize).map(units_in)), count.get() as usize);
    let set_of = |rank: usize| {
        let (units, turn) = (&domains[rank / run % domains.len()], rank / run / domains.len() * run + rank % run);
        (0..count.min(units.len())).flat_map(|next| units[(turn * count + next) % units.len()]).copied().collect()
    };
    (0..ranks).map(set_of).collect()
}

/// In the order of the keys.
fn group_by<K: Ord>(cpus: &[Cpu], key: impl Fn(&Cpu) -> K) -> Vec<Vec<Cpu>> {
    let mut groups = BTreeMap::<K, Vec<Cpu>>::new();
    cpus.iter().for_each(|cpu| groups.entry(key(cpu)).or_default().push(*cpu));
    groups.into_values().collect()
}

/// Gives each rank as many neighbouring cores as all can have. `cores` are sorted by NUMA node.
fn equal_shares(cores: &[Vec<Cpu>], ranks: usize) -> Vec<Vec<Cpu>> {
    let size = cores.len() / ranks;
    let nodes = cores.chunk_by(|a, b| a[0].numa_node == b[0].numa_node);
    let mut shares: Vec<_> = nodes.flat_map(|node| node.chunks_exact(size)).collect();
    if shares.len() < ranks {
        shares = cores.chunks_exact(size).collect();
    }
    // Shares that nobody needs are skipped at even intervals, so that ranks use every node's memory bandwidth.
    (0..ranks).map(|rank| shares[rank * shares.len() / ranks].concat()).collect()
}

/// Each hardware thread alone, so ordered that every core gets one rank before any gets two.
fn single_threads(cpus: &[Cpu]) -> Vec<Vec<Cpu>> {
    let cores = group_by(cpus, |cpu| cpu.core);
    let mut threads: Vec<_> = cores.iter().flat_map(|core| core.iter().enumerate()).collect();
    threads.sort_by_key(|&(sibling, cpu)| (sibling, cpu.id));
    threads.into_iter().map(|(_, &cpu)| vec![cpu]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A machine whose cores lie in these NUMA nodes, two nodes to a socket. As on x86, the first threads of all cores
    /// are numbered before the second ones.
    fn machine(nodes: &[u32], threads: usize) -> Vec<Cpu> {
        let cpu = |id| {
            let core = id % nodes.len();
            Cpu {
                id,
                core: core as u32,
                caches: [core as u32, core as u32 / 2, nodes[core]],
                socket: nodes[core] / 2,
                numa_node: nodes[core],
            }
        };
        (0..nodes.len() * threads).map(cpu).collect()
    }

    fn uniform(nodes: u32, cores_each: u32, threads: usize) -> Vec<Cpu> {
        machine(&Vec::from_iter((0..nodes * cores_each).map(|core| core / cores_each)), threads)
    }

    fn by_default(cpus: &[Cpu], ranks: usize) -> Vec<Vec<usize>> {
        Binding::Auto.cpu_sets(cpus, ranks)
    }

    #[test]
    fn ranks_get_equal_shares_of_whole_cores() {
        let laptop = uniform(1, 4, 2);
        assert_eq!(by_default(&laptop, 1), [[0, 4, 1, 5, 2, 6, 3, 7]]);
        assert_eq!(by_default(&laptop, 2), [[0, 4, 1, 5], [2, 6, 3, 7]]);
        assert_eq!(by_default(&laptop, 3), [[0, 4], [1, 5], [2, 6]]);
    }

    #[test]
    fn shares_stay_within_numa_nodes_where_they_fit() {
        assert_eq!(by_default(&uniform(2, 5, 1), 4), [[0, 1], [2, 3], [5, 6], [7, 8]]);
        assert_eq!(by_default(&uniform(4, 2, 1), 2), [[0, 1, 2, 3], [4, 5, 6, 7]]);
        assert_eq!(by_default(&uniform(2, 3, 1), 3), [[0, 1], [2, 3], [4, 5]]);
        let alternating = machine(&[0, 1, 0, 1, 0, 1], 1);
        assert_eq!(by_default(&alternating, 2), [[0, 2, 4], [1, 3, 5]]);
        let cpuset = machine(&[0, 1, 1, 1, 1, 1, 1], 1);
        assert_eq!(by_default(&cpuset, 3), [[1, 2], [3, 4], [5, 6]]);
    }

    #[test]
    fn shares_are_equal_disjoint_and_balanced_on_any_uniform_machine() {
        for (nodes, cores_each, threads) in [(1, 7, 1), (2, 12, 2), (2, 22, 4), (4, 6, 1), (8, 16, 2)] {
            let (cpus, cores) = (uniform(nodes, cores_each, threads), (nodes * cores_each) as usize);
            for ranks in 1..=cores {
                let sets = by_default(&cpus, ranks);
                assert_eq!(Vec::from_iter(sets.iter().map(Vec::len)), vec![cores / ranks * threads; ranks]);
                assert_eq!(BTreeSet::from_iter(sets.concat()).len(), sets.concat().len());
                if ranks.is_multiple_of(nodes as usize) {
                    let node_of = |rank| (rank * nodes as usize / ranks) as u32;
                    assert!((0..ranks).all(|rank| sets[rank].iter().all(|&id| cpus[id].numa_node == node_of(rank))));
                }
            }
        }
    }

    #[test]
    fn more_ranks_than_cores_get_threads_or_stay_unbound() {
        let hybrid = &uniform(1, 3, 2)[..5];
        assert_eq!(by_default(hybrid, 4), [[0], [1], [2], [3], [4]]);
        assert!(by_default(hybrid, 6).is_empty() && by_default(&[], 1).is_empty());
    }

    fn by_units(cpus: &[Cpu], ranks: usize, each: (Unit, u32), domain: (Unit, u32), run: u32) -> Vec<Vec<usize>> {
        let units = |(unit, count)| (unit, NonZeroU32::new(count).unwrap());
        Binding::Units { each: units(each), domain: units(domain), run: run.try_into().unwrap() }.cpu_sets(cpus, ranks)
    }

    #[test]
    fn explicit_units_are_taken_in_turn() {
        let sets = |unit, ranks| by_units(&machine(&[0, 0, 1, 2], 2), ranks, (unit, 1), (Unit::Host, 1), 1);
        assert_eq!(sets(Unit::Thread, 9), [[0], [1], [2], [3], [4], [5], [6], [7], [0]]);
        assert_eq!(sets(Unit::Core, 4), [[0, 4], [1, 5], [2, 6], [3, 7]]);
        assert_eq!(sets(Unit::Cache(2), 2), [[0, 1, 4, 5], [2, 3, 6, 7]]);
        assert_eq!(sets(Unit::Numa, 3), [&[0, 1, 4, 5][..], &[2, 6], &[3, 7]]);
        assert_eq!(sets(Unit::Socket, 2), [&[0, 1, 2, 4, 5, 6][..], &[3, 7]]);
    }

    /// The first three are what Hydra does on two sockets of four cores.
    #[test]
    fn ranks_go_round_the_domains() {
        let sets = |each, domain, run| by_units(&uniform(4, 2, 1), 4, each, domain, run);
        assert_eq!(sets((Unit::Core, 1), (Unit::Socket, 1), 1), [[0], [4], [1], [5]]);
        assert_eq!(sets((Unit::Core, 3), (Unit::Host, 1), 1), [[0, 1, 2], [3, 4, 5], [6, 7, 0], [1, 2, 3]]);
        assert_eq!(sets((Unit::Core, 1), (Unit::Core, 2), 1), [[0], [2], [4], [6]]);
        assert_eq!(sets((Unit::Core, 2), (Unit::Socket, 1), 2), [[0, 1], [2, 3], [4, 5], [6, 7]]);
        assert_eq!(sets((Unit::Numa, 1), (Unit::Core, 1), 1), [[0, 1], [0, 1], [2, 3], [2, 3]]);
    }
}
