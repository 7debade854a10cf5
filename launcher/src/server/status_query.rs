//! The server's side of `rankwise status`.

use std::collections::HashMap;
use std::time::Duration;

use tokio::io::AsyncWriteExt;
use tokio::net::UnixStream;
use tokio::time::Instant;

use super::rank_table::RankTable;
use crate::Job;
use crate::deadline::Deadline;
use crate::placement::Placement;
use crate::status::{self, Activity};

/// How long proxies have to answer. They give their ranks a second.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(3);

pub(super) struct StatusQuery {
    id: u32,
    programs: String,
    ranks_and_hosts: [usize; 2],
    started: Instant,
    clients: Vec<UnixStream>,
    answers: HashMap<u32, Activity>,
    /// How many proxies have yet to answer.
    awaited: usize,
    /// When the clients get their report.
    pub(super) deadline: Deadline,
}

impl StatusQuery {
    pub(super) fn new(job: &Job, id: u32, placement: &Placement) -> Self {
        let programs = Vec::from_iter(job.programs.iter().map(|program| program.path.to_string_lossy())).join(" : ");
        let ranks_and_hosts = [placement.node_of_rank.len(), placement.nodes.len()];
        let (clients, answers, awaited, deadline) = Default::default();
        Self { id, programs, ranks_and_hosts, started: Instant::now(), clients, answers, awaited, deadline }
    }

    /// Returns whether this starts a new query, which must be sent to the job's `proxies`.
    pub(super) fn add_client(&mut self, client: UnixStream, proxies: usize) -> bool {
        self.clients.push(client);
        self.deadline.within(ANSWER_TIMEOUT);
        if self.clients.len() == 1 {
            self.awaited = proxies;
        }
        self.clients.len() == 1
    }

    /// Takes one proxy's answer.
    pub(super) fn record_answer(&mut self, activities: Vec<(u32, Activity)>) {
        if !self.clients.is_empty() {
            self.answers.extend(activities);
            self.awaited = self.awaited.saturating_sub(1);
            if self.awaited == 0 {
                self.deadline.within(Duration::ZERO);
            }
        }
    }

    pub(super) fn reply(&mut self, rank_table: &RankTable) {
        let heading = status::heading(self.id, &self.programs, self.ranks_and_hosts, self.started.elapsed());
        let text = heading + &rank_table.report(&self.answers);
        for (mut client, text) in self.clients.drain(..).zip(std::iter::repeat(text)) {
            tokio::spawn(async move { client.write_all(text.as_bytes()).await });
        }
        (self.answers, self.deadline) = Default::default();
    }
}
