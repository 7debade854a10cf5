//! What `rankwise tune` shows.

use std::fmt::Write;
use std::fs::File;
use std::path::PathBuf;

use console::Term;
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use rankwise_cvars::{Kind, Size};

use super::files::Shape;
use super::search::Outcome;
use crate::bench::Operation;

/// A bar on the terminal, where the launcher has left the rank one. Elsewhere each step is a line on standard error.
pub(super) struct Progress {
    bar: Option<ProgressBar>,
    steps: usize,
}

fn size(bytes: usize) -> String {
    Size::ANY.show(&(bytes as u64))
}

impl Progress {
    pub(super) fn new(steps: usize) -> Self {
        // Launchers pass standard error on by whole lines, which a bar has none of.
        let terminal = File::options().read(true).write(true).open("/dev/tty").ok();
        let bar = terminal.and_then(|terminal| {
            let target = ProgressDrawTarget::term(Term::read_write_pair(terminal.try_clone().ok()?, terminal), 10);
            let style = ProgressStyle::with_template("{bar:40} {pos}/{len} {msg}").expect("the template is valid");
            Some(ProgressBar::with_draw_target(Some(steps as u64), target).with_style(style))
        });
        Self { bar: bar.filter(|bar| !bar.is_hidden()), steps }
    }

    pub(super) fn show(&self, done: usize, operation: Operation, bytes: usize) {
        let step = format!("{} {}", operation.name(), size(bytes));
        match &self.bar {
            Some(bar) => {
                bar.set_position(done as u64);
                bar.set_message(step);
            }
            None => eprintln!("[{}/{}] {step}", done + 1, self.steps),
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.iter().for_each(ProgressBar::finish_and_clear);
    }
}

/// The outcomes, out of this many `cells`.
pub(super) fn table(outcomes: &[Outcome], cells: usize) -> String {
    let mut text =
        format!("{:<21}{:>6}  {:<26}{:>10}{:>10}{:>7}  by\n", "collective", "bytes", "default", "µs", "tuned", "gain");
    let mut logarithms = 0.0;
    for Outcome { collective, bytes, default: (usual, before), winner, .. } in outcomes {
        let _ =
            write!(text, "{:<21}{:>6}  {:<26}{:>10.2}", collective.name(), size(*bytes), usual.algorithm, before * 1e6);
        if let Some((winner, after)) = winner {
            let _ = write!(text, "{:>10.2}{:>6.2}x  {winner}", after * 1e6, before / after);
            logarithms += (before / after).ln();
        }
        text.push('\n');
    }
    let (measured, changed) = (outcomes.len(), outcomes.iter().filter(|outcome| outcome.winner.is_some()).count());
    let gain = (logarithms / measured.max(1) as f64).exp();
    let _ =
        writeln!(text, "\n{changed} of {measured} choices changed, for {gain:.2}x over all of them (geometric mean).");
    let (incomplete, missed) = (outcomes.iter().filter(|outcome| !outcome.tried_all).count(), cells - measured);
    if incomplete + missed > 0 {
        let _ = writeln!(
            text,
            "Time ran short: {incomplete} were made without trying everything, and {missed} not at all. Raise --time."
        );
    }
    text
}

pub(super) fn usage(Shape { ranks, hosts }: Shape, paths: &[PathBuf; 2]) -> String {
    let quoted =
        |path: &PathBuf| std::path::absolute(path).unwrap_or(path.clone()).display().to_string().replace('\'', "'\\''");
    let [selection, device] = paths.each_ref().map(quoted);
    format!(
        "To use them for communicators of {ranks} ranks on {hosts} host{}:\n\n\
         export MPIR_CVAR_COLL_SELECTION_TUNING_JSON_FILE='{selection}'\n\
         export RANKWISE_DEVICE_TUNING_FILE='{device}'\n",
        if hosts == 1 { "" } else { "s" }
    )
}
