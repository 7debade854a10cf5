//! Telling from the environment how this process was started.

use std::{env, fmt};

use crate::parent_rank;

/// How this process was started.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Launch {
    /// The process is a job of one rank.
    Alone,
    /// A launcher offers PMI-1 on the descriptor in `PMI_FD`.
    Pmi1 {
        /// The launcher's name, as far as its variables show.
        launcher: &'static str,
    },
    /// A launcher offers PMI-2 on the descriptor in `PMI_FD`.
    Pmi2 {
        /// The launcher's name.
        launcher: &'static str,
    },
    /// A launcher offers PMIx.
    Pmix {
        /// The launcher's name, as far as its variables show.
        launcher: &'static str,
    },
    /// The process is one of several tasks, and cannot reach the others.
    Unsupported {
        /// Who started the process.
        launcher: &'static str,
        /// What to do instead.
        remedy: &'static str,
    },
}

impl Launch {
    /// Started by Rankwise's own launcher.
    pub const RANKWISE_RUN: Self = Self::Pmi1 { launcher: "rankwise run" };
    /// Started by MPICH's.
    pub const HYDRA: Self = Self::Pmi1 { launcher: "Hydra" };
}

impl fmt::Display for Launch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Alone => f.write_str("none (a job of one rank)"),
            Self::Pmi1 { launcher } => write!(f, "{launcher}, through PMI-1"),
            Self::Pmi2 { launcher } => write!(f, "{launcher}, through PMI-2"),
            Self::Pmix { launcher } => write!(f, "{launcher}, through PMIx"),
            Self::Unsupported { launcher, remedy } => write!(f, "{launcher}, which is not supported; {remedy}"),
        }
    }
}

/// The variable that `rankwise run` sets to [`LAUNCHER_NAME`].
pub const LAUNCHER_VARIABLE: &str = "PMI_LAUNCHER";
/// How `rankwise run` identifies itself, in [`LAUNCHER_VARIABLE`] and in its reply to `init`.
pub const LAUNCHER_NAME: &str = "rankwise";

const USE_SRUN: &str = "start it with `srun --mpi=pmi2` or `srun --mpi=pmix`";
const USE_RANKWISE_RUN: &str = "start it with `rankwise run` or MPICH's `mpiexec`";

/// Says which launcher and protocol the environment shows, without connecting.
///
/// A program that a rank has started is alone, though it has inherited the launcher's variables.
pub fn detect() -> Launch {
    match from_environment() {
        launch if launch == Launch::Alone || parent_rank::exists() => Launch::Alone,
        launch => launch,
    }
}

/// Like [`detect`], but without checking whether this process is a rank's child.
pub(crate) fn from_environment() -> Launch {
    classify(|name| env::var_os(name).map(|value| value.to_string_lossy().into_owned()))
}

fn classify(var: impl Fn(&str) -> Option<String>) -> Launch {
    let has = |name| var(name).is_some();
    let number = |name| var(name).and_then(|value| value.parse::<u64>().ok());
    let unsupported = |launcher, remedy| Launch::Unsupported { launcher, remedy };

    // A batch script sees the allocation's task count too, but belongs to no step.
    let batch_script = has("SLURM_JOB_ID") && !has("SLURM_STEP_ID");
    let srun = has("SLURM_PROCID") && !batch_script;
    let srun_tasks = number("SLURM_STEP_NUM_TASKS").or(number("SLURM_NTASKS")).filter(|_| srun);

    if has("PMI_FD") {
        let launcher = match () {
            () if var(LAUNCHER_VARIABLE).as_deref() == Some(LAUNCHER_NAME) => return Launch::RANKWISE_RUN,
            () if has("I_MPI_HYDRA_TOPOLIB") || has("I_MPI_PIN_INFO") => "Intel's mpiexec",
            () if has("MPI_LOCALNRANKS") => return Launch::HYDRA,
            () if srun && has("PMI_JOBID") => return Launch::Pmi2 { launcher: "srun" },
            () if srun => "srun",
            () => "an unknown launcher",
        };
        return Launch::Pmi1 { launcher };
    }
    if has("PMI_PORT") {
        return unsupported("a launcher that offers PMI on a port", "leave out `-pmi-port`, or use `rankwise run`");
    }
    if has("PMIX_RANK") || has("OMPI_COMM_WORLD_SIZE") {
        return match (number("OMPI_COMM_WORLD_SIZE"), srun_tasks) {
            (Some(1), _) | (None, Some(1)) => Launch::Alone,
            _ if !has("PMIX_RANK") => unsupported("an Open MPI without PMIx", USE_RANKWISE_RUN),
            (Some(_), _) => Launch::Pmix { launcher: "Open MPI's mpirun" },
            (None, Some(_)) => Launch::Pmix { launcher: "srun" },
            (None, None) => Launch::Pmix { launcher: "an unknown launcher" },
        };
    }
    if srun_tasks > Some(1) {
        return unsupported("srun without PMI", USE_SRUN);
    }
    if number("PMI_SIZE") > Some(1) || number("PMI_RANK") > Some(0) {
        return unsupported("a launcher that sets PMI_RANK or PMI_SIZE but not PMI_FD", USE_RANKWISE_RUN);
    }
    Launch::Alone
}

#[cfg(test)]
mod tests {
    use super::*;

    fn under(variables: &str) -> Launch {
        classify(|name| {
            variables.split(' ').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('=').map(str::to_owned))
        })
    }

    #[test]
    fn one_task_is_alone() {
        for variables in [
            "",
            "SLURM_JOB_ID=5 SLURM_PROCID=0 SLURM_NTASKS=8",
            "SLURM_JOB_ID=5 SLURM_STEP_ID=0 SLURM_PROCID=0 SLURM_NTASKS=8 SLURM_STEP_NUM_TASKS=1",
            "PMIX_RANK=0 OMPI_COMM_WORLD_SIZE=1",
        ] {
            assert_eq!(under(variables), Launch::Alone, "{variables}");
        }
    }

    #[test]
    fn several_tasks_are_never_alone() {
        for (variables, remedy) in [
            ("SLURM_PROCID=0 SLURM_NTASKS=2", "--mpi=pmi2"),
            ("SLURM_JOB_ID=5 SLURM_STEP_ID=0 SLURM_PROCID=1 SLURM_STEP_NUM_TASKS=2", "--mpi=pmi2"),
            ("OMPI_COMM_WORLD_SIZE=2", "rankwise run"),
            ("PMI_PORT=localhost:1 PMI_ID=0", "-pmi-port"),
            ("PMI_RANK=0 PMI_SIZE=2", "rankwise run"),
        ] {
            let launch = under(variables);
            assert!(matches!(launch, Launch::Unsupported { remedy: r, .. } if r.contains(remedy)), "{variables}");
        }
    }

    #[test]
    fn the_innermost_launcher_wins() {
        let launch = under("PMI_FD=5 MPI_LOCALNRANKS=2 SLURM_PROCID=0 SLURM_NTASKS=2");
        assert_eq!(launch, Launch::Pmi1 { launcher: "Hydra" });
        let launch = under("PMIX_RANK=0 OMPI_COMM_WORLD_SIZE=2 SLURM_PROCID=0 SLURM_NTASKS=1");
        assert_eq!(launch, Launch::Pmix { launcher: "Open MPI's mpirun" });
    }
}
