//! `rankwise report`: what the profiles of a job's ranks say about where its time went.

mod job;
mod summary;
mod svg;

use std::fs;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use self::job::Job;

/// Summarize the profile that a job has left in its RANKWISE_PROFILE folder
#[derive(clap::Args)]
pub(crate) struct Options {
    /// The folder
    folder: PathBuf,
    /// Draw the time by rank and the traffic between ranks too [default: report.svg in the folder]
    #[arg(long, value_name = "FILE", num_args = 0..=1)]
    svg: Option<Option<PathBuf>>,
}

pub(crate) fn main(options: &Options) -> ExitCode {
    match report(options) {
        Ok(()) => ExitCode::SUCCESS,
        Err(problem) => {
            eprintln!("rankwise: {problem}");
            ExitCode::FAILURE
        }
    }
}

fn report(options: &Options) -> Result<(), String> {
    let job = Job::read(&options.folder)?;
    let mut text = summary::text(&job);
    if let Some(path) = &options.svg {
        let path = path.clone().unwrap_or_else(|| options.folder.join("report.svg"));
        fs::write(&path, svg::draw(&job)).map_err(|cause| format!("cannot write {}: {cause}", path.display()))?;
        text += &format!("\nThe picture is in {}\n", path.display());
    }
    match io::stdout().write_all(text.as_bytes()) {
        Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => Err(cause.to_string()),
        _ => Ok(()),
    }
}

/// To three digits or so.
fn seconds(seconds: f64) -> String {
    let (value, unit) = if seconds >= 1.0 {
        (seconds, "s")
    } else if seconds >= 1e-3 {
        (seconds * 1e3, "ms")
    } else {
        (seconds * 1e6, "us")
    };
    format!("{value:.*} {unit}", usize::from(value < 100.0) + usize::from(value < 10.0))
}

fn bytes(bytes: u64) -> String {
    indicatif::HumanBytes(bytes).to_string().replace(".00 ", " ")
}

/// A name of the user's, without what a terminal would act on, and cut to `width` columns.
fn printable(name: &str, width: usize) -> String {
    console::truncate_str(
        &name.replace(|c: char| c.is_control() || matches!(c, '\u{fffe}' | '\u{ffff}'), "?"),
        width,
        "...",
    )
    .into_owned()
}
