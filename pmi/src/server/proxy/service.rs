//! The PMI-1 server's rules, free of I/O.
//!
//! A proxy answers from its own copy of the job's values, which the keeper brings up to date at each barrier.

use std::collections::{BTreeSet, HashMap};
use std::mem;

use crate::detect::OUR_LAUNCHER;
use crate::server::failure::{Failure, Who};
use crate::server::protocol::{Report, Setup};
use crate::wire::Message;
use crate::{Notice, Whereabouts, mapping};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::server) enum Stage {
    Started,
    Initialised,
    Finalised,
}

pub(in crate::server) struct Service {
    space: String,
    size: u32,
    values: HashMap<String, String>,
    /// The program of each of the host's ranks.
    appnums: HashMap<u32, u32>,
    stages: HashMap<u32, Stage>,
    in_barrier: BTreeSet<u32>,
    /// The ranks that have said that they understand notices.
    listeners: BTreeSet<u32>,
    /// The notices of loss so far, for ranks that start to listen later.
    losses: Vec<Message>,
    /// What is to be sent, and to whom.
    mail: Vec<(u32, Message)>,
}

impl Service {
    pub(in crate::server) fn new(setup: &Setup) -> Self {
        // Without a map, clients exchange their host names.
        let map = (setup.mapping.len() < MAX_VALUE).then(|| (mapping::KEY.to_owned(), setup.mapping.clone()));
        Self {
            space: setup.space.clone(),
            size: setup.size,
            values: map.into_iter().collect(),
            appnums: setup.ranks.iter().copied().collect(),
            stages: HashMap::new(),
            in_barrier: BTreeSet::new(),
            listeners: BTreeSet::new(),
            losses: Vec::new(),
            mail: Vec::new(),
        }
    }

    /// Acts on a request, and returns what the keeper must know of it.
    pub(in crate::server) fn handle(
        &mut self,
        rank: u32,
        request: &Message,
        who: impl Fn() -> Who,
    ) -> Result<Option<Report>, Failure> {
        let refuse =
            |problem| Failure::Protocol(who(), format!("sent the PMI request {:.40?}{problem}", request.command()));
        let field = |key| request.field(key).ok_or_else(|| refuse(format!(" without its {key}")));
        let success = |command| Message::new(command).with("rc", 0);
        let mut report = None;
        let reply = match request.command() {
            "init" => {
                let accepted = field("pmi_version")? == "1";
                if accepted {
                    self.stages.insert(rank, Stage::Initialised);
                }
                let reply = Message::new("response_to_init").with("pmi_version", 1).with("pmi_subversion", 1);
                reply.with("rc", if accepted { 0 } else { -1 }).with("launcher", OUR_LAUNCHER)
            }
            "get_maxes" => {
                success("maxes").with("kvsname_max", 256).with("keylen_max", 64).with("vallen_max", MAX_VALUE)
            }
            "get_appnum" => success("appnum").with("appnum", self.appnums.get(&rank).unwrap_or(&0)),
            "get_universe_size" => success("universe_size").with("size", self.size),
            "get_my_kvsname" => success("my_kvsname").with("kvsname", &self.space),
            "put" => {
                let (key, value) = (field("key")?.to_owned(), field("value")?.to_owned());
                self.values.insert(key.clone(), value.clone());
                report = (self.appnums.len() < self.size as usize).then_some(Report::Put { key, value });
                success("put_result")
            }
            "get" => match self.values.get(field("key")?) {
                Some(value) => success("get_result").with("value", value),
                None => Message::new("get_result").with("rc", -1).with("msg", "key_not_found"),
            },
            "barrier_in" => return Ok(self.in_barrier.insert(rank).then_some(Report::Entered(rank))),
            "want_notices" => {
                if self.listeners.insert(rank) {
                    self.mail.extend(self.losses.iter().map(|loss| (rank, loss.clone())));
                }
                return Ok(None);
            }
            "whereabouts" => {
                let answer = hex::decode(field("value")?).ok().and_then(|bytes| Whereabouts::from_bytes(&bytes));
                return Ok(Some(Report::Answer(rank, answer.ok_or_else(|| refuse(" with a bad value".to_owned()))?)));
            }
            "finalize" => {
                self.stages.insert(rank, Stage::Finalised);
                self.listeners.remove(&rank);
                report = Some(Report::Finalised(rank));
                success("finalize_ack")
            }
            "abort" => {
                let (code, message) = (request.number("exitcode").unwrap_or(1), request.text("text"));
                return Err(Failure::Aborted { who: who(), code, message: message.filter(|text| !text.is_empty()) });
            }
            _ => return Err(refuse(", which this launcher does not serve".to_owned())),
        };
        self.mail.push((rank, reply));
        Ok(report)
    }

    pub(super) fn learn(&mut self, values: Vec<(String, String)>) {
        self.values.extend(values);
    }

    /// Ends the barrier.
    pub(super) fn release(&mut self) {
        let out = Message::new("barrier_out").with("rc", 0);
        self.mail.extend(mem::take(&mut self.in_barrier).into_iter().map(|rank| (rank, out.clone())));
    }

    pub(super) fn notify(&mut self, notice: Notice) {
        let message = match &notice {
            Notice::Lost { rank, cause } => Message::new("lost").with("rank", rank).with("cause", hex::encode(cause)),
            Notice::Inquiry => Message::new("inquiry"),
        };
        self.mail.extend(self.listeners.iter().map(|&rank| (rank, message.clone())));
        if notice != Notice::Inquiry {
            self.losses.push(message);
        }
    }

    /// Notes that a rank has exited, and returns how far it had come.
    pub(super) fn leave(&mut self, rank: u32) -> Stage {
        self.listeners.remove(&rank);
        self.stages.remove(&rank).unwrap_or(Stage::Started)
    }

    pub(in crate::server) fn take_mail(&mut self) -> Vec<(u32, Message)> {
        mem::take(&mut self.mail)
    }
}

/// The length of the longest value that MPICH's client is told to expect, with its terminator.
const MAX_VALUE: usize = 1024;
