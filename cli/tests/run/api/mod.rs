//! The safe API on several ranks.

mod collectives;
mod communicators;
mod dropped;
mod futures;
mod messages;
mod outside;
mod termination;

use std::process::Command;
use std::{env, thread};

use rankwise::testing::Job;
use rankwise::{Class, Communicator, Result};

use crate::harness::{OVER_TCP, run};

/// Set in a job of the real launcher.
const LAUNCHED: &str = "RANKWISE_TEST_LAUNCHED";

/// The command that runs the calling test again under the real launcher, as `ranks` copies of `wrapper`. Inside those
/// copies it returns `None`.
fn relaunched(ranks: usize, wrapper: &[&str]) -> Option<Command> {
    let mut command = run(&format!("-n {ranks}"));
    command.args(wrapper).arg(env::current_exe().unwrap()).env(LAUNCHED, "1");
    command.args([thread::current().name().unwrap(), "--exact", "--nocapture"]);
    env::var_os(LAUNCHED).is_none().then_some(command)
}

/// A job over shared memory and one over tcp.
fn jobs(ranks: usize) -> [Job; 2] {
    [Job::new(ranks), OVER_TCP.iter().fold(Job::new(ranks), |job, (name, value)| job.env(name, value))]
}

/// Runs `body` on 1 to 4 ranks, over shared memory and over tcp.
#[track_caller]
fn on_all_sizes(body: fn(&mut Communicator) -> Result<()>) {
    for job in (1..=4).flat_map(jobs) {
        job.run(body);
    }
}

/// The ranks before and after the caller, in a ring.
fn neighbors(comm: &Communicator) -> (usize, usize) {
    ((comm.rank() + comm.size() - 1) % comm.size(), (comm.rank() + 1) % comm.size())
}

#[track_caller]
fn refused<T: std::fmt::Debug>(result: Result<T>, class: Class, phrase: &str) {
    let error = result.unwrap_err();
    assert!(error.class() == class && error.to_string().contains(phrase), "{error:?}");
}
