//! Running inside a Slurm job: reading its allocation, and starting proxies on its nodes.

mod node_list;
mod srun;

use std::iter::repeat_n;
use std::num::NonZeroU32;

pub use srun::Srun;

use super::allocation::{Allocation, Variables};
use super::hosts::{self, BadHosts, Entry, Hosts};

/// The nodes of the Slurm job, if there is one.
fn job_nodes(variables: &Variables) -> Result<Option<Vec<String>>, BadHosts> {
    let name = if variables.has("SLURM_JOB_NODELIST") { "SLURM_JOB_NODELIST" } else { "SLURM_NODELIST" };
    variables.parse(name, node_list::expand)
}

/// The job's nodes, each with a slot for each of its tasks.
pub(crate) fn allocation(variables: &Variables) -> Result<Option<Allocation>, BadHosts> {
    let Some(nodes) = job_nodes(variables)? else { return Ok(None) };
    let tasks = variables.parse("SLURM_NTASKS", hosts::count)?;
    let listed = |name, nodes: &[String]| variables.parse(name, |text| with_slots(nodes, counts(text, nodes.len())?));
    let mut hosts = listed("SLURM_TASKS_PER_NODE", &nodes);
    // Inside a step, such as `srun --pty bash`, that variable describes the step, which may have fewer nodes.
    if hosts.is_err()
        && let Some(step_nodes) = variables.parse("SLURM_STEP_NODELIST", node_list::expand)?
    {
        hosts = listed("SLURM_TASKS_PER_NODE", &step_nodes);
    }
    let spread = |tasks: u32| {
        let count = nodes.len() as u32;
        with_slots(&nodes, (0..count).map(|node| tasks / count + u32::from(node < tasks % count))).map_err(BadHosts)
    };
    let hosts = match (hosts?, tasks) {
        (Some(hosts), _) => hosts,
        (None, Some(tasks)) => spread(tasks.get())?,
        (None, None) => listed("SLURM_JOB_CPUS_PER_NODE", &nodes)?.map_or_else(|| spread(nodes.len() as u32), Ok)?,
    };
    Ok(Some(Allocation { hosts, tasks }))
}

/// A node without tasks is left out.
fn with_slots(nodes: &[String], slots: impl Iterator<Item = u32>) -> Result<Hosts, String> {
    let entries = nodes.iter().zip(slots).filter_map(|(name, slots)| Some(Entry::new(name, NonZeroU32::new(slots)?)));
    Hosts::collect(entries).map_err(|bad| bad.0)
}

/// Reads a number for each of the `nodes` from a list in which `2(x3),1` means 2, 2, 2, 1.
fn counts(text: &str, nodes: usize) -> Result<impl Iterator<Item = u32> + use<>, String> {
    let run = |item: &str| {
        let (count, repeats) = item.strip_suffix(')').and_then(|item| item.split_once("(x")).unwrap_or((item, "1"));
        count.parse::<u32>().ok().zip(repeats.parse::<u32>().ok())
    };
    let runs: Vec<_> = text.split(',').map(run).collect::<Option<_>>().ok_or("it is not a list such as 2(x3),1")?;
    match runs.iter().map(|&(_, repeats)| u64::from(repeats)).sum::<u64>() {
        given if given == nodes as u64 => {
            Ok(runs.into_iter().flat_map(|(count, times)| repeat_n(count, times as usize)))
        }
        given => Err(format!("the job has {nodes} node{}, and this lists {given}", if nodes == 1 { "" } else { "s" })),
    }
}
