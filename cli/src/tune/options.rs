//! The command line of `rankwise tune`.

use std::path::PathBuf;
use std::time::Duration;

use clap::ValueEnum;

use crate::bench::{Operation, size, time};

/// Find the quickest algorithms for this job's ranks and hosts. Start it with a launcher.
#[derive(clap::Args)]
#[command(after_help = "\
Each collective is timed at each size with every algorithm that can run it, and with the device's override. A challenger \
replaces the default only if it is at least 5% quicker and wins eight of nine paired trials. Inputs are rewritten between calls, and \
every result is checked.

Example: rankwise run -hosts a,b -ppn 16 rankwise tune --time 300 --output two-hosts.json")]
pub(crate) struct Options {
    /// The selection file to write; the device's choices go beside it, in NAME.device.json
    #[arg(long, short, value_name = "FILE", default_value = "rankwise-tuning.json")]
    pub(super) output: PathBuf,
    /// Replace files that exist
    #[arg(long)]
    pub(super) force: bool,
    /// About how long to take in all; what is not reached by then keeps its default
    #[arg(long, value_name = "SECONDS", default_value = "60", value_parser = time, allow_negative_numbers = true)]
    pub(super) time: Duration,
    /// The collectives to tune [default: all whose choice can depend on their size, and barrier]
    #[arg(long, value_delimiter = ',', value_name = "NAMES", ignore_case = true)]
    ops: Vec<Operation>,
    /// Bytes in each rank's block; a result holds for the sizes nearest to its own
    #[arg(long, value_delimiter = ',', default_value = "8,512,8k,128k,2M", value_parser = size)]
    sizes: Vec<usize>,
}

/// In gatherv, scatterv and alltoallv not all ranks know the sizes, so no choice may depend on them.
fn is_tunable(operation: &Operation) -> bool {
    use Operation::*;
    !matches!(operation, Latency | Bandwidth | Gatherv | Scatterv | Alltoallv)
}

impl Options {
    /// The collectives with their sizes, which rise.
    pub(super) fn cells(&self) -> Result<Vec<(Operation, usize)>, String> {
        if let Some(operation) = self.ops.iter().find(|operation| !is_tunable(operation)) {
            return Err(format!("{} has no choice that depends on its size; leave it out of --ops", operation.name()));
        }
        let mut sizes: Vec<_> =
            self.sizes.iter().map(|bytes| bytes.next_multiple_of(8).max(8).next_power_of_two()).collect();
        sizes.sort_unstable();
        sizes.dedup();
        let all = Operation::value_variants().iter().copied().filter(is_tunable);
        let wanted = all.filter(|operation| self.ops.is_empty() || self.ops.contains(operation));
        let at_sizes = |operation| {
            if operation == Operation::Barrier { &[0][..] } else { &sizes }.iter().map(move |&bytes| (operation, bytes))
        };
        Ok(wanted.flat_map(at_sizes).collect())
    }

    pub(super) fn device_output(&self) -> PathBuf {
        self.output.with_extension("device.json")
    }
}
