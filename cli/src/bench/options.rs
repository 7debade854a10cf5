//! The command line of `rankwise bench`.

use std::path::PathBuf;
use std::time::Duration;

use clap::ValueEnum;
use rankwise_cvars::{Kind, Size};

/// Time messages and collectives, and check their results. Start it with a launcher.
#[derive(clap::Args)]
#[command(after_help = "\
A time is the median over batches of the slowest rank's mean time a call. Roots rotate. Each batch gets fresh input, and \
every rank checks the output that the batch leaves; a wrong one ends the job. Reductions sum doubles. latency (half a round \
trip) and bandwidth (a stream of messages) run between the first rank and the last.

Example: rankwise run -n 4 rankwise bench --ops allreduce,bcast --sizes 8,64k,4M")]
pub(crate) struct Options {
    /// What to time [default: latency, bandwidth and six common collectives]
    #[arg(long, value_delimiter = ',', value_name = "NAMES", ignore_case = true)]
    ops: Vec<Operation>,
    /// Time every operation
    #[arg(long, conflicts_with = "ops")]
    all: bool,
    /// Bytes in a message, or in each rank's block; reductions round up to whole doubles
    #[arg(long, value_delimiter = ',', default_value = "8,1k,64k,1M", value_parser = size)]
    pub(super) sizes: Vec<usize>,
    /// About how long to measure each operation at each size
    #[arg(long, value_name = "SECONDS", default_value = "0.05", value_parser = time, allow_negative_numbers = true)]
    pub(super) time: Duration,
    /// Rewrite the input before every call, off the clock, so that no other core has it cached
    #[arg(long)]
    pub(super) rewrite: bool,
    /// Print JSON in place of a table
    #[arg(long)]
    pub(super) json: bool,
    /// Also draw the results in this file
    #[arg(long, value_name = "FILE")]
    pub(super) svg: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
#[value(rename_all = "snake_case")]
pub(crate) enum Operation {
    Latency,
    Bandwidth,
    Barrier,
    Bcast,
    Gather,
    Gatherv,
    Scatter,
    Scatterv,
    Allgather,
    Allgatherv,
    Alltoall,
    Alltoallv,
    Reduce,
    Allreduce,
    ReduceScatter,
    ReduceScatterBlock,
    Scan,
    Exscan,
}

impl Operation {
    pub(crate) fn name(self) -> String {
        self.to_possible_value().expect("none is skipped").get_name().to_owned()
    }

    pub(super) fn is_pairwise(self) -> bool {
        matches!(self, Self::Latency | Self::Bandwidth)
    }

    pub(super) fn is_rooted(self) -> bool {
        matches!(self, Self::Bcast | Self::Gather | Self::Gatherv | Self::Scatter | Self::Scatterv | Self::Reduce)
    }

    pub(crate) fn is_reduction(self) -> bool {
        use Operation::*;
        matches!(self, Reduce | Allreduce | ReduceScatter | ReduceScatterBlock | Scan | Exscan)
    }
}

impl Options {
    /// The operations to time on `ranks` ranks, or why they cannot be.
    pub(super) fn operations(&self, ranks: usize) -> Result<Vec<Operation>, String> {
        use Operation::*;
        let possible = |operation: &Operation| ranks > 1 || !operation.is_pairwise();
        if let Some(name) = self.ops.iter().find(|operation| !possible(operation)).map(|operation| operation.name()) {
            return Err(format!("{name} needs two ranks; start it with `rankwise run -n 2 rankwise bench`"));
        }
        let wanted = match &self.ops[..] {
            [] if self.all => Operation::value_variants(),
            [] => &[Latency, Bandwidth, Barrier, Bcast, Allgather, Alltoall, Reduce, Allreduce],
            named => named,
        };
        Ok(wanted.iter().copied().filter(possible).collect())
    }
}

pub(crate) fn size(text: &str) -> Result<usize, String> {
    let bytes = Size { max: 1 << 40, ..Size::ANY }.parse(text.trim()).and_then(|bytes| bytes.try_into().ok());
    bytes.ok_or_else(|| "give a number of bytes up to 1024G, such as 4096, 64k or 2M".to_owned())
}

pub(crate) fn time(text: &str) -> Result<Duration, String> {
    let time = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    time.filter(|time| !time.is_zero()).ok_or_else(|| "give a number of seconds above 0, such as 0.5".to_owned())
}
