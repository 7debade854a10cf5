//! The keeper's side of `rankwise status`.

use std::collections::HashMap;
use std::time::Duration;

use tokio::io::AsyncWriteExt;
use tokio::net::{UnixListener, UnixStream};
use tokio::time::{Instant, sleep};

use super::roll::Roll;
use crate::Whereabouts;
use crate::server::Job;
use crate::server::deadline::Deadline;
use crate::server::placement::Placement;
use crate::server::status::is_same_user;

/// How long ranks have to answer.
const PATIENCE: Duration = Duration::from_secs(1);

pub(super) struct Inquiry {
    heading: String,
    started: Instant,
    askers: Vec<UnixStream>,
    answers: HashMap<u32, Whereabouts>,
    /// When the askers will be told.
    pub(super) deadline: Deadline,
}

impl Inquiry {
    pub(super) fn new(job: &Job, id: u32, placement: &Placement) -> Self {
        let programs: Vec<_> = job.programs.iter().map(|program| program.path.to_string_lossy()).collect();
        let count = |count, noun| format!("{count} {noun}{}", if count == 1 { "" } else { "s" });
        let (ranks, hosts) = (count(placement.homes.len(), "rank"), count(placement.sites.len(), "host"));
        let heading = format!("job {id}: {}, {ranks} on {hosts}", programs.join(" : "));
        let (askers, answers, deadline) = Default::default();
        Self { heading, started: Instant::now(), askers, answers, deadline }
    }

    /// Returns whether the ranks must be asked, as they have not been already.
    pub(super) fn ask(&mut self, asker: UnixStream) -> bool {
        self.askers.push(asker);
        self.deadline.within(PATIENCE);
        self.askers.len() == 1
    }

    pub(super) fn note(&mut self, rank: u32, answer: Whereabouts) {
        if !self.askers.is_empty() {
            self.answers.insert(rank, answer);
        }
    }

    pub(super) fn conclude(&mut self, roll: &Roll) {
        let age = self.started.elapsed().as_secs();
        let text = format!("{}, running for {age} s\n{}", self.heading, roll.report(&self.answers));
        for (mut asker, text) in self.askers.drain(..).zip(std::iter::repeat(text)) {
            tokio::spawn(async move { asker.write_all(text.as_bytes()).await });
        }
        (self.answers, self.deadline) = Default::default();
    }
}

/// Passes on the callers that are the job's own user.
pub(super) async fn attend(listener: UnixListener, asked: impl Fn(UnixStream)) {
    loop {
        match listener.accept().await {
            Ok((caller, _)) if is_same_user(&caller) => asked(caller),
            Ok(_) => {}
            Err(_) => sleep(PATIENCE).await, // out of descriptors
        }
    }
}
