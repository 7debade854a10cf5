//! The server's side of `rankwise status`.

use std::collections::HashMap;
use std::time::Duration;

use rankwise_pmi::WaitState;
use tokio::io::AsyncWriteExt;
use tokio::net::{UnixListener, UnixStream};
use tokio::time::{Instant, sleep};

use super::rank_table::RankTable;
use crate::Job;
use crate::deadline::Deadline;
use crate::placement::Placement;
use crate::status::is_same_user;

/// How long ranks have to answer.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) struct StatusQuery {
    heading: String,
    started: Instant,
    clients: Vec<UnixStream>,
    answers: HashMap<u32, WaitState>,
    /// When the clients get their report.
    pub(super) deadline: Deadline,
}

impl StatusQuery {
    pub(super) fn new(job: &Job, id: u32, placement: &Placement) -> Self {
        let programs: Vec<_> = job.programs.iter().map(|program| program.path.to_string_lossy()).collect();
        let count = |count, noun| format!("{count} {noun}{}", if count == 1 { "" } else { "s" });
        let (ranks, hosts) = (count(placement.node_of_rank.len(), "rank"), count(placement.nodes.len(), "host"));
        let heading = format!("job {id}: {}, {ranks} on {hosts}", programs.join(" : "));
        let (clients, answers, deadline) = Default::default();
        Self { heading, started: Instant::now(), clients, answers, deadline }
    }

    /// Returns whether this starts a new query, which must be sent to the ranks.
    pub(super) fn add_client(&mut self, client: UnixStream) -> bool {
        self.clients.push(client);
        self.deadline.within(ANSWER_TIMEOUT);
        self.clients.len() == 1
    }

    pub(super) fn record_answer(&mut self, rank: u32, answer: WaitState) {
        if !self.clients.is_empty() {
            self.answers.insert(rank, answer);
        }
    }

    pub(super) fn reply(&mut self, rank_table: &RankTable) {
        let age = self.started.elapsed().as_secs();
        let text = format!("{}, running for {age} s\n{}", self.heading, rank_table.report(&self.answers));
        for (mut client, text) in self.clients.drain(..).zip(std::iter::repeat(text)) {
            tokio::spawn(async move { client.write_all(text.as_bytes()).await });
        }
        (self.answers, self.deadline) = Default::default();
    }
}

/// Accepts connections, and passes on those of the job's own user.
pub(super) async fn accept_loop(listener: UnixListener, on_client: impl Fn(UnixStream)) {
    loop {
        match listener.accept().await {
            Ok((client, _)) if is_same_user(&client) => on_client(client),
            Ok(_) => {}
            Err(_) => sleep(ANSWER_TIMEOUT).await, // out of descriptors
        }
    }
}
