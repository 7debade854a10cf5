//! Dealing a job's ranks to its hosts.

use std::collections::HashMap;
use std::iter::repeat_n;
use std::num::NonZeroU32;

use super::Job;
use super::failure::Failure;
use super::hosts::Entry;

/// The most ranks that a job may have.
pub(super) const MAX_RANKS: u64 = 1 << 20;

/// A host that has ranks.
pub(super) struct Site {
    pub(super) name: String,
    pub(super) starter: Starter,
    /// Whether it is the launcher's own host.
    pub(super) is_here: bool,
    /// Each of its ranks, with the index of the program that it runs.
    pub(super) ranks: Vec<(u32, u32)>,
}

/// What starts a host's proxy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Starter {
    Fork,
    RemoteShell,
    Srun,
}

impl Site {
    /// Whether its proxy connects back over TCP, and shares neither terminal nor standard input with the launcher.
    pub(super) fn is_remote(&self) -> bool {
        self.starter != Starter::Fork
    }
}

pub(super) struct Placement {
    /// In the order of their first ranks.
    pub(super) sites: Vec<Site>,
    /// The site of each rank.
    pub(super) homes: Vec<u32>,
}

/// Each host in turn gets as many ranks as it has slots, and the list starts over if ranks remain.
pub(super) fn place(job: &Job, this_host: &str) -> Result<Placement, Failure> {
    let is_here = |name: &str| {
        let abbreviates = |short, full: &str| full.split('.').next() == Some(short);
        ["localhost", "127.0.0.1", "::1", this_host].contains(&name)
            || abbreviates(name, this_host)
            || abbreviates(this_host, name)
    };
    let slurm_node = |name: &str| job.srun.as_ref()?.node(name);
    let own_name = slurm_node(this_host).unwrap_or(this_host);
    let slots = |entry: &Entry| job.per_host.unwrap_or(entry.slots).get();
    let deal = |entries| <[Entry]>::iter(entries).flat_map(|entry| repeat_n(entry, slots(entry) as usize)).cycle();

    let here = [Entry { name: this_host.to_owned(), slots: NonZeroU32::MIN, most: None }];
    let (mut entries, mut turns) = (&here[..], deal(&here));
    let (mut placement, mut numbers) = (Placement { sites: Vec::new(), homes: Vec::new() }, HashMap::new());
    for (index, program) in (0..).zip(&job.programs) {
        if let Some(hosts) = &program.hosts {
            (entries, turns) = (&hosts.0, deal(&hosts.0));
        }
        let count = match program.ranks {
            Some(ranks) => ranks.get().into(),
            None if job.programs.len() == 1 => entries.iter().map(|entry| u64::from(slots(entry))).sum(),
            None => 1,
        };
        if count + placement.homes.len() as u64 > MAX_RANKS {
            return Err(Failure::TooManyRanks);
        }
        for entry in turns.by_ref().take(count as usize) {
            let name = slurm_node(&entry.name).unwrap_or(if is_here(&entry.name) { own_name } else { &entry.name });
            let home = *numbers.entry(name).or_insert_with(|| {
                let is_here = is_here(name);
                let starter = match slurm_node(name) {
                    Some(_) => Starter::Srun,
                    None if is_here || job.remote_shell.is_none() => Starter::Fork,
                    None => Starter::RemoteShell,
                };
                placement.sites.push(Site { name: name.to_owned(), starter, is_here, ranks: Vec::new() });
                placement.sites.len() - 1
            });
            let ranks = &mut placement.sites[home].ranks;
            ranks.push((placement.homes.len() as u32, index));
            placement.homes.push(home as u32);
            if let Some(most) = entry.most.filter(|most| ranks.len() > most.get() as usize) {
                return Err(Failure::HostFull(name.to_owned(), most.get()));
            }
        }
    }
    Ok(placement)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::server::{Hosts, Program, Srun};

    /// The first letter of each rank's host, for programs given as their ranks and hosts.
    fn dealt(per_host: u32, programs: &[(u32, &str)]) -> Result<String, Failure> {
        let program = |&(ranks, hosts): &(u32, &str)| Program {
            ranks: NonZeroU32::new(ranks),
            hosts: Hosts::from_list(hosts).ok(),
            ..Program::default()
        };
        let job = Job { per_host: NonZeroU32::new(per_host), ..Job::new(programs.iter().map(program).collect()) };
        let Placement { sites, homes } = place(&job, "me.example")?;
        Ok(homes.iter().map(|&home| &sites[home as usize].name[..1]).collect())
    }

    #[test]
    fn ranks_fill_slots_in_turn() {
        assert_eq!(dealt(0, &[(0, "")]).unwrap(), "m");
        assert_eq!(dealt(0, &[(0, "a:2,localhost,b")]).unwrap(), "aamb");
        assert_eq!(dealt(0, &[(7, "a:2,b")]).unwrap(), "aabaaba");
        assert_eq!(dealt(2, &[(0, "a:9,b")]).unwrap(), "aabb");
        assert_eq!(dealt(0, &[(1, "a,b"), (2, ""), (0, "c,d")]).unwrap(), "abac");
    }

    #[test]
    fn srun_starts_the_slurm_jobs_nodes_under_any_of_their_names() {
        let hosts = Hosts::from_list("localhost,a.example,b,me.example,a").ok();
        let starters = |nodes: &[&str]| {
            let srun = Some(Srun { program: "srun".into(), nodes: nodes.iter().map(|&node| node.into()).collect() });
            let job = Job { srun, ..Job::new(vec![Program { hosts: hosts.clone(), ..Program::default() }]) };
            let sites = place(&job, "me").unwrap().sites;
            Vec::from_iter(sites.iter().map(|site| format!("{} {:?} {}", site.name, site.starter, site.ranks.len())))
        };
        assert_eq!(starters(&["me", "a"]), ["me Srun 2", "a Srun 2", "b RemoteShell 1"]);
        assert_eq!(starters(&["a", "b"]), ["me Fork 2", "a Srun 2", "b Srun 1"]);
    }

    #[test]
    fn limits_are_kept() {
        assert!(matches!(dealt(0, &[(3, "a max_slots=2")]), Err(Failure::HostFull(_, 2))));
        assert!(matches!(dealt(0, &[(0, "a:4000000000,b:4000000000")]), Err(Failure::TooManyRanks)));
    }
}
