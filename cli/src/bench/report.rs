//! What `rankwise bench` prints.

use rankwise::op::Max;
use rankwise::{Communicator, Result};
use rankwise_cvars::{Kind, Size};
use serde_json::json;

use super::measure::Measurement;
use super::options::Options;

/// Later releases may add keys under this version, and neither remove nor redefine any.
const FORMAT: u32 = 1;

/// What the figures were measured on.
pub(super) struct Job {
    ranks: usize,
    transports: Vec<&'static str>,
    provider: Option<String>,
}

impl Job {
    /// This is a collective.
    pub(super) fn describe(world: &mut Communicator) -> Result<Self> {
        let mut on_node = [world.as_core().split_shared()?.map_or(1, |node| node.size())];
        world.allreduce_in_place(&mut on_node, Max)?;
        let traffic = world.as_core().instance().traffic();
        let (ofi, verbs) = (traffic.provider.as_deref(), traffic.verbs_device());
        let transports = [(on_node[0] > 1).then_some("shm"), ofi.map(|_| "ofi"), verbs.map(|_| "verbs")];
        let provider = ofi.or(verbs).map(str::to_owned);
        Ok(Self { ranks: world.size(), transports: transports.into_iter().flatten().collect(), provider })
    }

    pub(super) fn caption(&self, options: &Options) -> String {
        let transports = if self.transports.is_empty() { "none".to_owned() } else { self.transports.join(" and ") };
        format!(
            "ranks: {}, transport: {transports}, provider: {}{}",
            self.ranks,
            self.provider.as_deref().unwrap_or("none"),
            if options.rewrite { ", input rewritten between calls" } else { "" },
        )
    }

    pub(super) fn header(&self, options: &Options) -> String {
        format!(
            "{}\n{}\n\n{:<20} {:>8} {:>12} {:>10}",
            rankwise::VERSION,
            self.caption(options),
            "operation",
            "bytes",
            "time (µs)",
            "MB/s",
        )
    }

    pub(super) fn json(&self, options: &Options, measurements: &[Measurement]) -> String {
        let results = measurements.iter().map(|measurement| {
            json!({
                "operation": measurement.operation.name(),
                "bytes": measurement.bytes,
                "seconds": measurement.median(),
                "batch_seconds": measurement.seconds,
                "calls_per_batch": measurement.calls_per_batch,
            })
        });
        let report = json!({
            "format": FORMAT,
            "version": rankwise::VERSION,
            "ranks": self.ranks,
            "transports": self.transports,
            "provider": self.provider,
            "rewrite": options.rewrite,
            "results": results.collect::<Vec<_>>(),
        });
        format!("{report:#}")
    }
}

/// A line of the table. Only a message has a rate that means one thing.
pub(super) fn row(measurement: &Measurement) -> String {
    let (Measurement { operation, bytes, .. }, micros) = (measurement, measurement.median() * 1e6);
    let rate = if operation.is_pairwise() { format!(" {:>10.1}", *bytes as f64 / micros) } else { String::new() };
    format!("{:<20} {:>8} {micros:>12.2}{rate}", operation.name(), Size::ANY.show(&(*bytes as u64)))
}
