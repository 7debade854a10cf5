//! Running a test on several ranks, under plain `cargo test` and with no launcher installed.
//!
//! ```
//! # /*
//! #[test]
//! # */
//! fn the_ranks_add_up() {
//!     rankwise::testing::run(4, |world| {
//!         let mut total = [world.rank()];
//!         world.allreduce_in_place(&mut total, rankwise::op::Sum)?;
//!         assert_eq!(total, [6]);
//!         Ok(())
//!     });
//! }
//! # the_ranks_add_up();
//! ```
//!
//! Each rank is a copy of the test program that runs just this test, up to this call and no further. So what comes before
//! the call runs in every rank too, and must lead to the same calls in the same order. A test may make several, from its
//! own thread; a rank skips those of other jobs. What ranks print is the test's output, with the rank on each line.

mod ranks;

use std::cell::Cell;
use std::ffi::OsString;
use std::io::Write;
use std::process::{self, Command};
use std::time::Duration;
use std::{env, io, thread};

use crate::{Communicator, Result};

/// In a rank, how many jobs its test starts before this one.
const JOB: &str = "RANKWISE_TEST_JOB";

/// Runs `body` on `ranks` ranks, with their world. It is `Job::new(ranks).run(body)`.
///
/// # Panics
/// As [`Job::run`] does.
#[track_caller]
pub fn run(ranks: usize, body: impl FnOnce(&mut Communicator) -> Result<()>) {
    Job::new(ranks).run(body);
}

/// A test's job, with its settings.
///
/// ```
/// use std::time::Duration;
///
/// rankwise::testing::Job::new(2)
///     .env("MPIR_CVAR_DEVICE_COLLECTIVES", "none")
///     .time_limit(Duration::from_secs(600))
///     .run(|world| world.barrier());
/// ```
#[derive(Clone, Debug)]
#[must_use = "a job does nothing until it is run"]
pub struct Job {
    ranks: usize,
    environment: Vec<(OsString, OsString)>,
    time_limit: Duration,
}

impl Job {
    /// A job of `ranks` ranks on this host, with a time limit of five minutes.
    pub fn new(ranks: usize) -> Self {
        Self { ranks, environment: Vec::new(), time_limit: Duration::from_secs(300) }
    }

    /// Sets an environment variable for the ranks.
    pub fn env(mut self, name: impl Into<OsString>, value: impl Into<OsString>) -> Self {
        self.environment.push((name.into(), value.into()));
        self
    }

    /// Sets how long the job may take.
    pub fn time_limit(self, time_limit: Duration) -> Self {
        Self { time_limit, ..self }
    }

    /// Runs `body` on every rank, with their world, and finalizes.
    ///
    /// # Panics
    /// If any rank panics, returns an error or dies, or the time runs out. The other ranks are ended first.
    #[track_caller]
    pub fn run(self, body: impl FnOnce(&mut Communicator) -> Result<()>) {
        thread_local!(static STARTED: Cell<u64> = const { Cell::new(0) });
        let number = STARTED.replace(STARTED.get() + 1).to_string();
        match env::var(JOB) {
            Ok(own) if own == number => run_as_rank(body),
            Ok(_) => {}
            Err(_) => {
                assert!(self.ranks > 0, "a job needs at least one rank");
                if let Err(failure) = ranks::run(self.ranks, self.time_limit, || self.command(&number)) {
                    panic!("the job of {} ranks failed: {failure}", self.ranks);
                }
            }
        }
    }

    /// Runs the calling test again.
    fn command(&self, number: &str) -> io::Result<Command> {
        let mut command = Command::new(env::current_exe()?);
        // The test harness names a test's thread after it. A program without the harness, such as a doctest, is run whole.
        match thread::current().name() {
            Some("main") => command.args(env::args_os().skip(1)),
            Some(test) => command.args([test, "--exact", "--nocapture", "--include-ignored", "--quiet"]),
            None => return Err(io::Error::other("a job must be run from the test's own thread")),
        };
        command.envs(self.environment.iter().cloned()).env(JOB, number);
        Ok(command)
    }
}

fn run_as_rank(body: impl FnOnce(&mut Communicator) -> Result<()>) -> ! {
    let outcome = crate::init().and_then(|mut universe| body(universe.world()).and_then(|()| universe.finalize()));
    // If the test has gone, so has anyone who would read this.
    let _ = io::stdout().flush();
    process::exit(outcome.inspect_err(|error| eprintln!("Error: {error}")).is_err().into())
}
