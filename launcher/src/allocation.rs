//! The hosts that a job gets when its command line names none: those of `HYDRA_HOST_FILE`, or of the batch scheduler's
//! allocation in which the launcher runs.

use std::collections::HashMap;
use std::env;
use std::ffi::OsString;
use std::num::NonZeroU32;
use std::path::Path;

use super::hosts::{self, BadHosts, Entry, Hosts};
use super::proxy;
use super::slurm;

/// The hosts that the environment offers.
#[derive(Debug)]
pub struct Allocation {
    /// Each with as many slots as the scheduler has given it.
    pub hosts: Hosts,
    /// How many tasks were asked for, if the scheduler says so apart from the slots.
    pub tasks: Option<NonZeroU32>,
}

/// A batch scheduler.
#[derive(Clone, Copy, Debug)]
pub enum Scheduler {
    /// Slurm.
    Slurm,
    /// IBM's LSF.
    Lsf,
    /// PBS or Torque.
    Pbs,
}

impl Allocation {
    /// Reads the first that is set, of `HYDRA_HOST_FILE` and the variables of Slurm, LSF and PBS. An error names the
    /// variable at fault.
    pub fn from_environment() -> Result<Option<Self>, BadHosts> {
        Self::read(&Variables::of_process())
    }

    /// Reads the variables of this scheduler alone.
    pub fn of_scheduler(scheduler: Scheduler) -> Result<Option<Self>, BadHosts> {
        let prefix = ["SLURM", "LSB_", "PBS_"][scheduler as usize];
        let mut variables = Variables::of_process();
        variables.0.retain(|name, _| name.as_encoded_bytes().starts_with(prefix.as_bytes()));
        Self::read(&variables)
    }

    pub(crate) fn read(variables: &Variables) -> Result<Option<Self>, BadHosts> {
        let file = |name| variables.parse_with(name, |path| Hosts::read(Path::new(path)).map_err(|bad| bad.0));
        if let Some(hosts) = file("HYDRA_HOST_FILE")? {
            return Ok(Some(Self { hosts, tasks: None }));
        }
        if let Some(allocation) = slurm::allocation(variables)? {
            return Ok(Some(allocation));
        }
        let listed = (variables.parse("LSB_MCPU_HOSTS", names_and_counts).transpose())
            .or_else(|| file("LSB_DJOB_HOSTFILE").transpose())
            .or_else(|| variables.parse("LSB_HOSTS", names).transpose())
            .or_else(|| file("PBS_NODEFILE").transpose());
        Ok(listed.transpose()?.map(|hosts| Self { hosts: merge_repeats(hosts), tasks: None }))
    }
}

/// The variables in which schedulers describe an allocation. One that is blank counts as unset.
#[derive(Default)]
pub(crate) struct Variables(HashMap<OsString, OsString>);

impl Variables {
    /// A launcher that a rank has started sees none, since the rank's own job is using the allocation.
    pub(crate) fn of_process() -> Self {
        if proxy::is_an_ancestor() { Self::default() } else { env::vars_os().collect() }
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        self.0.contains_key(std::ffi::OsStr::new(name))
    }

    /// Parses a variable, if it is set.
    pub(crate) fn parse<T>(
        &self,
        name: &str,
        parse: impl FnOnce(&str) -> Result<T, String>,
    ) -> Result<Option<T>, BadHosts> {
        self.parse_with(name, |value| parse(value.to_string_lossy().trim()))
    }

    fn parse_with<T>(
        &self,
        name: &str,
        parse: impl FnOnce(&OsString) -> Result<T, String>,
    ) -> Result<Option<T>, BadHosts> {
        let Some(value) = self.0.get(std::ffi::OsStr::new(name)) else { return Ok(None) };
        parse(value).map(Some).map_err(|problem| {
            let value = hosts::excerpt(&value.to_string_lossy());
            BadHosts(format!("{name}={value}: {problem}; correct or unset it, or name the hosts with -hosts or -f"))
        })
    }
}

impl<N: Into<OsString>, V: Into<OsString>> FromIterator<(N, V)> for Variables {
    fn from_iter<I: IntoIterator<Item = (N, V)>>(pairs: I) -> Self {
        let pairs = pairs.into_iter().map(|(name, value)| (name.into(), value.into()));
        Self(pairs.filter(|(_, value): &(_, OsString)| !value.as_encoded_bytes().trim_ascii().is_empty()).collect())
    }
}

/// LSF's `a 4 b 2`.
fn names_and_counts(text: &str) -> Result<Hosts, String> {
    let words: Vec<_> = text.split_whitespace().collect();
    let (pairs, []) = words.as_chunks() else { return Err("each host must be followed by its number of slots".into()) };
    Hosts::collect(pairs.iter().map(|[name, slots]| Entry::new(name, hosts::count(slots)?))).map_err(|bad| bad.0)
}

/// LSF's `a a b`.
fn names(text: &str) -> Result<Hosts, String> {
    Hosts::collect(text.split_whitespace().map(|name| Entry::new(name, NonZeroU32::MIN))).map_err(|bad| bad.0)
}

/// Schedulers repeat a host for each of its slots, whereas `-ppn` must count it once.
fn merge_repeats(hosts: Hosts) -> Hosts {
    let (mut merged, mut indices) = (Vec::<Entry>::new(), HashMap::new());
    for entry in hosts.0 {
        let index = *indices.entry(entry.name.clone()).or_insert(merged.len());
        match merged.get_mut(index) {
            Some(first) => first.slots = first.slots.saturating_add(entry.slots.get()),
            None => merged.push(entry),
        }
    }
    Hosts(merged)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The hosts as a list for `-hosts`, or the error, given variables that are separated by `;`.
    fn read(variables: &str) -> String {
        match Allocation::read(&variables.split(';').filter_map(|pair| pair.split_once('=')).collect()) {
            Ok(allocation) => {
                let entries = allocation.into_iter().flat_map(|allocation| allocation.hosts.0);
                Vec::from_iter(entries.map(|entry| format!("{}:{}", entry.name, entry.slots))).join(",")
            }
            Err(bad) => bad.0,
        }
    }

    #[test]
    fn slurm_gives_each_node_its_tasks() {
        for (variables, hosts) in [
            ("SLURM_JOB_NODELIST=n[1-3],big;SLURM_TASKS_PER_NODE=2(x3),8", "n1:2,n2:2,n3:2,big:8"),
            ("SLURM_NODELIST=a,b,c;SLURM_TASKS_PER_NODE=4,0,1", "a:4,c:1"),
            ("SLURM_JOB_NODELIST=a,b,c;SLURM_NTASKS=7;SLURM_JOB_CPUS_PER_NODE=64(x3)", "a:3,b:2,c:2"),
            ("SLURM_JOB_NODELIST=a,b;SLURM_JOB_CPUS_PER_NODE=64,32", "a:64,b:32"),
            ("SLURM_JOB_NODELIST=a,b", "a:1,b:1"),
            ("SLURM_JOB_NODELIST=n[1-4];SLURM_STEP_NODELIST=n3;SLURM_TASKS_PER_NODE=2", "n3:2"),
            ("SLURM_JOB_NODELIST=n[1-2];SLURM_STEP_NODELIST=n1;SLURM_TASKS_PER_NODE=2(x2)", "n1:2,n2:2"),
        ] {
            assert_eq!(read(variables), hosts, "{variables}");
        }
    }

    #[test]
    fn lsf_gives_each_host_its_slots_once() {
        assert_eq!(read("LSB_MCPU_HOSTS=a 1 b 4 a 2 ;LSB_HOSTS=c"), "a:3,b:4");
        assert_eq!(read("LSB_MCPU_HOSTS= ;LSB_HOSTS=a a b a"), "a:3,b:1");
        assert_eq!(read("SLURM_JOB_NODELIST=;PBS_NODEFILE="), "");
    }

    #[test]
    fn a_bad_value_is_named_with_its_fault() {
        for (variables, fault) in [
            ("SLURM_JOB_NODELIST=a,b;SLURM_TASKS_PER_NODE=2", "2 nodes"),
            ("SLURM_JOB_NODELIST=a;SLURM_TASKS_PER_NODE=2(x4000000000)", "1 node"),
            ("SLURM_JOB_NODELIST=a;SLURM_TASKS_PER_NODE=2(3)", "2(x3)"),
            ("SLURM_JOB_NODELIST=a;SLURM_TASKS_PER_NODE=0", "no host"),
            ("SLURM_JOB_NODELIST=a;SLURM_NTASKS=many", "1 or more"),
            ("SLURM_JOB_NODELIST=-oProxyCommand", "not a host"),
            ("LSB_MCPU_HOSTS=a 1 b", "followed by"),
            ("LSB_MCPU_HOSTS=a 99999999999", "slots"),
            ("LSB_HOSTS=a $(b)", "not a host"),
        ] {
            let (error, (name, _)) = (read(variables), variables.rsplit(';').next().unwrap().split_once('=').unwrap());
            assert!(error.starts_with(name) && error.contains(fault) && error.contains("-hosts"), "{error}");
        }
    }
}
