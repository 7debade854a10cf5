//! Starting a job on this host, and serving PMI-1 to it.
//!
//! A launcher is two processes, so that either can clean up when the other is killed:
//!
//! ```text
//! front       the process that the user started: passes signals down and the status up
//! └─ keeper   starts the ranks, serves PMI, forwards output, and adopts the ranks' orphans
//!    └─ ranks in the front's process group, so that the terminal treats them as the user's job
//! ```

mod binding;
mod descendants;
mod failure;
mod front;
mod keeper;
mod output;
mod service;
mod spawn;

use std::ffi::OsString;
use std::num::NonZeroU32;
use std::path::PathBuf;

pub use binding::Binding;
pub use front::launch;

/// What to run, and how.
#[derive(Clone, Debug)]
pub struct Job {
    /// A path, or a name to look for in `PATH` and then in the working folder.
    pub program: OsString,
    /// The program's arguments.
    pub arguments: Vec<OsString>,
    /// How many copies to start.
    pub ranks: NonZeroU32,
    /// Variables to set on top of the launcher's own.
    pub environment: Vec<(OsString, OsString)>,
    /// The ranks' working folder, if not the launcher's.
    pub folder: Option<PathBuf>,
    /// Where the ranks may run.
    pub binding: Binding,
    /// Whether each line of output begins with its rank.
    pub label: bool,
}
