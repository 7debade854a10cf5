//! Starting proxies as steps of the Slurm job, so that Slurm confines, accounts for and cleans up the ranks.

use std::collections::HashSet;
use std::env;
use std::ffi::{OsStr, OsString};
use std::process::Command;

use super::job_nodes;
use crate::allocation::Variables;
use crate::hosts::BadHosts;

/// What makes a step of one proxy a node, whatever the job's own options and the site's defaults.
const OPTIONS: [&str; 10] = [
    "--ntasks-per-node=1",
    "--distribution=block",
    // A proxy divides all that the job has on its node among the ranks, and serves PMI itself.
    "--cpu-bind=none",
    "--mpi=none",
    // The launcher may itself run in a step, or beside another launcher.
    "--overlap",
    "--export=ALL",
    "--input=all",
    // The launcher decides whether the loss of one node ends the job.
    "--kill-on-bad-exit=0",
    "--no-kill",
    "--wait=0",
];

/// Variables with which `srun` would fit the step to one task's share of a node, or lay it out another way.
const TASK_VARIABLES: [&str; 12] = [
    "SLURM_CPUS_PER_TASK",
    "SRUN_CPUS_PER_TASK",
    "SLURM_TRES_PER_TASK",
    "SLURM_GPUS_PER_TASK",
    "SLURM_TRES_BIND",
    "SLURM_GPU_BIND",
    "SLURM_NTASKS_PER_CORE",
    "SLURM_NTASKS_PER_SOCKET",
    "SLURM_NTASKS_PER_GPU",
    "SLURM_EXACT",
    "SLURM_EXCLUSIVE",
    "SLURM_HOSTFILE",
];

/// `srun`, and the nodes on which it can start proxies.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct Srun {
    pub(crate) program: OsString,
    pub(crate) nodes: HashSet<String>,
}

impl Srun {
    /// For the Slurm job in which this process runs, if any. `program` is the name or path of `srun`.
    pub fn from_environment(program: OsString) -> Result<Option<Self>, BadHosts> {
        let variables = Variables::of_process();
        // Without a job's id, `srun` would ask for a new allocation.
        if !variables.has("SLURM_JOB_ID") {
            return Ok(None);
        }
        Ok(job_nodes(&variables)?.map(|nodes| Self { program, nodes: nodes.into_iter().collect() }))
    }

    /// The default inside a Slurm job, wherever `srun` is installed, which in a container it seldom is. A bad list of nodes
    /// is left for [`Allocation`](crate::Allocation) to report.
    pub fn if_installed() -> Option<Self> {
        let is_installed = env::split_paths(&env::var_os("PATH")?).any(|bin| bin.join("srun").is_file());
        Self::from_environment("srun".into()).ok().flatten().filter(|_| is_installed)
    }

    /// The same for those of its nodes that are among `hosts`.
    pub(crate) fn among<'a>(&self, hosts: impl Iterator<Item = &'a str>) -> Self {
        Self {
            program: self.program.clone(),
            nodes: hosts.filter_map(|host| self.node(host)).map(str::to_owned).collect(),
        }
    }

    /// Slurm's name for a host, if that is one of the job's nodes.
    pub(crate) fn node(&self, host: &str) -> Option<&str> {
        self.nodes.get(host).or_else(|| self.nodes.get(host.split('.').next()?)).map(String::as_str)
    }

    /// Runs the program that is added to it once on each of the nodes, and gives each a copy of standard input.
    pub(crate) fn command(&self, nodes: &[&str]) -> Command {
        let (mut command, count) = (Command::new(&self.program), nodes.len());
        command.args([format!("--nodes={count}"), format!("--ntasks={count}")]);
        command.arg(format!("--nodelist={}", nodes.join(","))).args(OPTIONS);
        for name in TASK_VARIABLES {
            command.env_remove(name);
        }
        command
    }

    /// Whether a variable is kept from `srun`, and so must reach the ranks another way.
    pub(crate) fn withholds(name: &OsStr) -> bool {
        TASK_VARIABLES.iter().any(|withheld| name == *withheld)
    }

    /// The node on which this process runs, if `srun` has started it.
    pub(crate) fn this_node() -> Option<String> {
        env::var("SLURMD_NODENAME").ok()
    }
}
