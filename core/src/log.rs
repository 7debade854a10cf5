//! `RANKWISE_LOG`.

use std::fmt;
use std::time::Instant;

use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::time::FormatTime;
use tracing_subscriber::layer::SubscriberExt;

/// Reads a filter, or says what is wrong with it.
pub(crate) fn parse(filter: &str) -> Result<Targets, String> {
    let valid = "use error, warn, info, debug or trace, or pairs such as rankwise_device::collective=debug";
    // A misspelt level would pass for the name of a target, and nothing would be logged.
    let known =
        |targets: &Targets| targets.iter().all(|(target, _)| target.starts_with("rankwise") || filter.contains('='));
    filter.parse().ok().filter(known).ok_or_else(|| format!("not a valid filter; {valid}"))
}

/// Begins each line with the rank, and the seconds since it started.
struct LinePrefix(u32, Instant);

impl FormatTime for LinePrefix {
    fn format_time(&self, line: &mut Writer<'_>) -> fmt::Result {
        write!(line, "[rank {} {:9.6}]", self.0, self.1.elapsed().as_secs_f64())
    }
}

/// A program that has installed a subscriber of its own keeps it, and gets the events there.
pub(crate) fn install(filter: Targets, rank: u32) {
    // Any other crate in the program could otherwise turn colours on.
    let lines = tracing_subscriber::fmt::layer()
        .with_ansi(false)
        .with_writer(std::io::stderr)
        .with_timer(LinePrefix(rank, Instant::now()));
    let _ = tracing::subscriber::set_global_default(tracing_subscriber::registry().with(lines).with(filter));
}
