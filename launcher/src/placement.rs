//! Placement: assigning a job's ranks to its hosts.

use std::collections::HashMap;
use std::iter::repeat_n;
use std::num::NonZeroU32;

use super::Job;
use super::failure::Failure;
use super::hosts::Entry;

/// The most ranks that a job may have.
pub(crate) const MAX_RANKS: u64 = 1 << 20;

/// A host that has ranks.
pub(crate) struct Node {
    pub(crate) name: String,
    pub(crate) method: LaunchMethod,
    /// Whether it is the launcher's own host.
    pub(crate) is_here: bool,
    /// Each of its ranks, with the index of the program that it runs.
    pub(crate) ranks: Vec<(u32, u32)>,
}

/// What starts a host's proxy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum LaunchMethod {
    Fork,
    RemoteShell,
    Srun,
}

impl Node {
    /// Whether its proxy connects back over TCP, and shares neither terminal nor standard input with the launcher.
    pub(crate) fn is_remote(&self) -> bool {
        self.method != LaunchMethod::Fork
    }
}

pub(crate) struct Placement {
    /// In the order of their first ranks.
    pub(crate) nodes: Vec<Node>,
    /// For each rank, the index of its node.
    pub(crate) node_of_rank: Vec<u32>,
}

/// Each host in turn gets as many ranks as it has slots, and the list starts over if ranks remain.
pub(crate) fn place(job: &Job, this_host: &str) -> Result<Placement, Failure> {
    let is_here = |name: &str| {
        let abbreviates = |short, full: &str| full.split('.').next() == Some(short);
        ["localhost", "127.0.0.1", "::1", this_host].contains(&name)
            || abbreviates(name, this_host)
            || abbreviates(this_host, name)
    };
    let slurm_node = |name: &str| job.srun.as_ref()?.node(name);
    let own_name = slurm_node(this_host).unwrap_or(this_host);
    let slots = |entry: &Entry| job.per_host.unwrap_or(entry.slots).get();
    let round_robin = |entries| slots_in_order(entries, job).cycle();

    let here = [Entry { name: this_host.to_owned(), slots: NonZeroU32::MIN, max_slots: None }];
    let (mut entries, mut next_slots) = (&here[..], round_robin(&here));
    let (mut placement, mut numbers) = (Placement { nodes: Vec::new(), node_of_rank: Vec::new() }, HashMap::new());
    for (index, program) in (0..).zip(&job.programs) {
        if let Some(hosts) = &program.hosts {
            (entries, next_slots) = (&hosts.0, round_robin(&hosts.0));
            let used = if index == 0 { u64::from(job.used_slots) % hosts.slots() } else { 0 };
            next_slots.by_ref().take(used as usize).for_each(drop);
        }
        let count = match program.ranks {
            Some(ranks) => ranks.get().into(),
            None if job.programs.len() == 1 => entries.iter().map(|entry| u64::from(slots(entry))).sum(),
            None => 1,
        };
        if count + placement.node_of_rank.len() as u64 > MAX_RANKS {
            return Err(Failure::TooManyRanks);
        }
        for entry in next_slots.by_ref().take(count as usize) {
            let name = slurm_node(&entry.name).unwrap_or(if is_here(&entry.name) { own_name } else { &entry.name });
            let node_index = *numbers.entry(name).or_insert_with(|| {
                let is_here = is_here(name);
                let method = match slurm_node(name) {
                    Some(_) => LaunchMethod::Srun,
                    None if is_here || job.remote_shell.is_none() => LaunchMethod::Fork,
                    None => LaunchMethod::RemoteShell,
                };
                placement.nodes.push(Node { name: name.to_owned(), method, is_here, ranks: Vec::new() });
                placement.nodes.len() - 1
            });
            let ranks = &mut placement.nodes[node_index].ranks;
            ranks.push((placement.node_of_rank.len() as u32, index));
            placement.node_of_rank.push(node_index as u32);
            if let Some(max_slots) = entry.max_slots.filter(|max_slots| ranks.len() > max_slots.get() as usize) {
                return Err(Failure::HostFull(name.to_owned(), max_slots.get()));
            }
        }
    }
    Ok(placement)
}

/// The host of each slot.
fn slots_in_order<'a>(entries: &'a [Entry], job: &Job) -> impl Iterator<Item = &'a Entry> + Clone + use<'a> {
    let (per_host, alternates) = (job.per_host, job.alternates_hosts);
    let slots = move |entry: &Entry| per_host.unwrap_or(entry.slots).get();
    let rounds = if alternates { entries.iter().map(slots).max().unwrap_or(0) } else { 1 };
    let taken = move |entry, round| if alternates { u32::from(round < slots(entry)) } else { slots(entry) };
    (0..rounds)
        .flat_map(move |round| entries.iter().flat_map(move |entry| repeat_n(entry, taken(entry, round) as usize)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Hosts, Program, Srun};

    /// The first letter of each rank's host, for programs given as their ranks and hosts.
    fn placed(per_host: u32, programs: &[(u32, &str)]) -> Result<String, Failure> {
        let program = |&(ranks, hosts): &(u32, &str)| Program {
            ranks: NonZeroU32::new(ranks),
            hosts: Hosts::from_list(hosts).ok(),
            ..Program::default()
        };
        let job = Job { per_host: NonZeroU32::new(per_host), ..Job::new(programs.iter().map(program).collect()) };
        let Placement { nodes, node_of_rank } = place(&job, "me.example")?;
        Ok(node_of_rank.iter().map(|&node_index| &nodes[node_index as usize].name[..1]).collect())
    }

    #[test]
    fn ranks_fill_slots_in_turn() {
        assert_eq!(placed(0, &[(0, "")]).unwrap(), "m");
        assert_eq!(placed(0, &[(0, "a:2,localhost,b")]).unwrap(), "aamb");
        assert_eq!(placed(0, &[(7, "a:2,b")]).unwrap(), "aabaaba");
        assert_eq!(placed(2, &[(0, "a:9,b")]).unwrap(), "aabb");
        assert_eq!(placed(0, &[(1, "a,b"), (2, ""), (0, "c,d")]).unwrap(), "abac");
    }

    #[test]
    fn srun_starts_the_slurm_jobs_nodes_under_any_of_their_names() {
        let hosts = Hosts::from_list("localhost,a.example,b,me.example,a").ok();
        let starters = |nodes: &[&str]| {
            let srun = Some(Srun { program: "srun".into(), nodes: nodes.iter().map(|&node| node.into()).collect() });
            let job = Job { srun, ..Job::new(vec![Program { hosts: hosts.clone(), ..Program::default() }]) };
            let nodes = place(&job, "me").unwrap().nodes;
            Vec::from_iter(nodes.iter().map(|node| format!("{} {:?} {}", node.name, node.method, node.ranks.len())))
        };
        assert_eq!(starters(&["me", "a"]), ["me Srun 2", "a Srun 2", "b RemoteShell 1"]);
        assert_eq!(starters(&["a", "b"]), ["me Fork 2", "a Srun 2", "b Srun 1"]);
    }

    #[test]
    fn limits_are_kept() {
        assert!(matches!(placed(0, &[(3, "a max_slots=2")]), Err(Failure::HostFull(_, 2))));
        assert!(matches!(placed(0, &[(0, "a:4000000000,b:4000000000")]), Err(Failure::TooManyRanks)));
    }
}
