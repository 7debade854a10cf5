//! The PMI-1 server for the ranks of one host, as a state machine without I/O.
//!
//! The caller owns the sockets. It passes what it reads to [`Server::receive`], acts on the [`Event`]s that
//! [`Server::poll`] returns, and writes what [`Server::take_outgoing`] returns. It also decides when a barrier is
//! complete, because only it knows of the ranks on other hosts.
//!
//! ```
//! use rankwise_pmi::server::{Config, Event, Server};
//!
//! let mut server = Server::new(Config::single_host("job", 1));
//! server.receive(0, b"cmd=barrier_in\n");
//! assert_eq!(server.poll(0)?, Some(Event::EnteredBarrier { is_optional: false }));
//! server.release_barrier();
//! assert_eq!(server.take_outgoing()[0].bytes, b"cmd=barrier_out rc=0\n");
//! # Ok::<(), rankwise_pmi::server::BadRequest>(())
//! ```

use std::collections::{BTreeSet, HashMap};
use std::mem;

use crate::wire::{Decoder, Dialect, Message, chunk_key, extension, to_chunks};
use crate::{LAUNCHER_NAME, Notice, mapping};

/// The length of the longest value that MPICH's client is told to expect, with its terminator.
const MAX_VALUE: usize = 1024;

/// What a server knows of its job.
#[derive(Clone, Debug)]
pub struct Config {
    /// The name of the key-value space (KVS), which MPICH uses as the job's identity.
    pub kvs_name: String,
    /// The number of ranks on all hosts.
    pub size: u32,
    /// `MPI_UNIVERSE_SIZE`.
    pub universe_size: u32,
    /// The value of `PMI_process_mapping`, from [`mapping::format`].
    pub process_mapping: String,
    /// The ranks that this server serves, each with the index of its program.
    pub appnums: HashMap<u32, u32>,
    /// Whether to tell clients that this is `rankwise run`. They then subscribe to [`Notice`]s, and put an abort's
    /// message into [`Event::Aborted`] instead of printing it.
    pub offers_extensions: bool,
}

impl Config {
    /// Plain PMI-1 for `size` ranks of one program, all on this host.
    pub fn single_host(kvs_name: &str, size: u32) -> Self {
        Self {
            kvs_name: kvs_name.to_owned(),
            size,
            universe_size: size,
            process_mapping: mapping::format(&vec![0; size as usize]),
            appnums: (0..size).map(|rank| (rank, 0)).collect(),
            offers_extensions: false,
        }
    }
}

/// The pairs to [`import`](Server::import), so that ranks can get `value` as if rank 0 had put it.
pub fn pairs_for(key: &str, value: &[u8]) -> Vec<(String, String)> {
    to_chunks(value).enumerate().map(|(index, chunk)| (chunk_key(0, key, index), chunk)).collect()
}

/// The pairs from which ranks learn of those that an optional barrier has gone on without.
pub fn pairs_for_absent(ranks: &[u32]) -> Vec<(String, String)> {
    pairs_for(extension::ABSENT_KEY, &postcard::to_allocvec(ranks).expect("numbers can be encoded"))
}

/// How far a rank has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// It has not sent `init`, and may be no MPI program.
    Started,
    /// It has sent `init`.
    Initialized,
    /// It has sent `finalize`.
    Finalized,
}

/// Something that a rank has done, and that the server cannot deal with alone.
#[derive(Debug, PartialEq, Eq)]
pub enum Event {
    /// It has put a pair that the other hosts' servers must [`import`](Server::import) before the next barrier ends.
    Put {
        /// The key.
        key: String,
        /// The value.
        value: String,
    },
    /// It waits for [`Server::release_barrier`].
    EnteredBarrier {
        /// Whether it allows the barrier to end without the ranks that have exited.
        is_optional: bool,
    },
    /// It has asked for the limits on keys and values, which MPICH's client does and Rankwise's does not.
    UsesOtherLibrary,
    /// It has finalized, and may exit.
    Finalized,
    /// It asks for the whole job to be ended.
    Aborted {
        /// The code that it gave to `MPI_Abort`.
        code: i32,
        /// What to show the user, unless the rank has printed it.
        message: Option<String>,
    },
}

/// A request that is malformed or not supported. It reads as the object of "the rank sent".
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct BadRequest(String);

/// One line to write to a rank's socket.
#[derive(Debug)]
pub struct Outgoing {
    /// The recipient.
    pub rank: u32,
    /// The line, with its newline.
    pub bytes: Vec<u8>,
}

/// Answers PMI-1 requests from its own copy of the job's key-value space.
pub struct Server {
    config: Config,
    kvs: HashMap<String, String>,
    decoders: HashMap<u32, Decoder>,
    stages: HashMap<u32, Stage>,
    in_barrier: BTreeSet<u32>,
    /// The ranks that have asked for notices.
    subscribers: BTreeSet<u32>,
    /// The notices of lost ranks so far, for ranks that subscribe later.
    losses: Vec<Message>,
    outgoing: Vec<(u32, Message)>,
}

impl Server {
    /// A server whose ranks have yet to connect.
    pub fn new(config: Config) -> Self {
        // A mapping that is too long is left out, and clients then exchange their host names.
        let fits = config.process_mapping.len() < MAX_VALUE;
        let kvs = fits.then(|| (mapping::KEY.to_owned(), config.process_mapping.clone())).into_iter().collect();
        let (decoders, stages, in_barrier, subscribers, losses, outgoing) = Default::default();
        Self { config, kvs, decoders, stages, in_barrier, subscribers, losses, outgoing }
    }

    /// Buffers bytes from a rank's socket, which may end anywhere in a request.
    pub fn receive(&mut self, rank: u32, bytes: &[u8]) {
        self.decoders.entry(rank).or_default().feed(bytes);
    }

    /// Handles the rank's buffered requests, up to the first that causes an event. Call it until it returns `None`.
    pub fn poll(&mut self, rank: u32) -> Result<Option<Event>, BadRequest> {
        loop {
            let request = self.decoders.entry(rank).or_default().pop(Dialect::Pmi1);
            let Some(request) = request.map_err(|malformed| BadRequest(malformed.to_string()))? else {
                return Ok(None);
            };
            if let Some(event) = self.handle(rank, &request)? {
                return Ok(Some(event));
            }
        }
    }

    /// Takes the replies and notices that are due, in the order in which to write them.
    pub fn take_outgoing(&mut self) -> Vec<Outgoing> {
        let encode = |(rank, message): (u32, Message)| Outgoing { rank, bytes: message.encode(Dialect::Pmi1) };
        self.outgoing.drain(..).map(encode).collect()
    }

    /// Stores pairs that ranks have put on other hosts.
    pub fn import(&mut self, pairs: Vec<(String, String)>) {
        self.kvs.extend(pairs);
    }

    /// Lets go of the ranks that have entered the barrier.
    pub fn release_barrier(&mut self) {
        let reply = Message::new("barrier_out").with("rc", 0);
        self.outgoing.extend(mem::take(&mut self.in_barrier).into_iter().map(|rank| (rank, reply.clone())));
    }

    /// Sends a notice to the ranks that have asked for notices.
    pub fn notify(&mut self, notice: Notice) {
        let Notice::Lost { rank, cause } = notice;
        let message = Message::new(extension::RANK_LOST).with("rank", rank).with("cause", hex::encode(cause));
        self.outgoing.extend(self.subscribers.iter().map(|&rank| (rank, message.clone())));
        self.losses.push(message);
    }

    /// Sends no more notices to a rank that has exited, and returns how far it had come.
    pub fn rank_exited(&mut self, rank: u32) -> Stage {
        self.subscribers.remove(&rank);
        self.stages.get(&rank).copied().unwrap_or(Stage::Started)
    }

    fn handle(&mut self, rank: u32, request: &Message) -> Result<Option<Event>, BadRequest> {
        let refuse = |problem: &str| BadRequest(format!("the PMI request {:.40?}{problem}", request.command()));
        let field = |key| request.field(key).ok_or_else(|| refuse(&format!(" without its {key}")));
        let success = |command| Message::new(command).with("rc", 0);
        let mut event = None;
        let reply = match request.command() {
            "init" => {
                let accepted = field("pmi_version")? == "1";
                if accepted {
                    self.stages.insert(rank, Stage::Initialized);
                }
                let reply = Message::new("response_to_init").with("pmi_version", 1).with("pmi_subversion", 1);
                let reply = reply.with("rc", if accepted { 0 } else { -1 });
                if self.config.offers_extensions { reply.with("launcher", LAUNCHER_NAME) } else { reply }
            }
            "get_maxes" => {
                event = Some(Event::UsesOtherLibrary);
                success("maxes").with("kvsname_max", 256).with("keylen_max", 64).with("vallen_max", MAX_VALUE)
            }
            "get_appnum" => success("appnum").with("appnum", self.config.appnums.get(&rank).unwrap_or(&0)),
            "get_universe_size" => success("universe_size").with("size", self.config.universe_size),
            "get_my_kvsname" => success("my_kvsname").with("kvsname", &self.config.kvs_name),
            "put" => {
                let (key, value) = (field("key")?.to_owned(), field("value")?.to_owned());
                self.kvs.insert(key.clone(), value.clone());
                let has_other_hosts = self.config.appnums.len() < self.config.size as usize;
                event = has_other_hosts.then_some(Event::Put { key, value });
                success("put_result")
            }
            "get" => match self.kvs.get(field("key")?) {
                Some(value) => success("get_result").with("value", value),
                None => Message::new("get_result").with("rc", -1).with("msg", "key_not_found"),
            },
            "barrier_in" => {
                let is_optional = request.field("optional").is_some();
                return Ok(self.in_barrier.insert(rank).then_some(Event::EnteredBarrier { is_optional }));
            }
            "finalize" => {
                self.stages.insert(rank, Stage::Finalized);
                self.subscribers.remove(&rank);
                event = Some(Event::Finalized);
                success("finalize_ack")
            }
            "abort" => {
                let (code, message) = (request.number("exitcode").unwrap_or(1), request.text("text"));
                return Ok(Some(Event::Aborted { code, message: message.filter(|text| !text.is_empty()) }));
            }
            extension::SUBSCRIBE => {
                if self.subscribers.insert(rank) {
                    self.outgoing.extend(self.losses.iter().map(|loss| (rank, loss.clone())));
                }
                return Ok(None);
            }
            _ => return Err(refuse(", which this launcher does not serve")),
        };
        self.outgoing.push((rank, reply));
        Ok(event)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The events that some requests cause, and the lines that are then due.
    fn exchange(server: &mut Server, rank: u32, requests: &str) -> (Vec<Event>, String) {
        server.receive(rank, requests.as_bytes());
        let events = std::iter::from_fn(|| server.poll(rank).unwrap()).collect();
        (events, String::from_utf8(server.take_outgoing().into_iter().flat_map(|line| line.bytes).collect()).unwrap())
    }

    #[test]
    fn requests_are_reassembled_for_each_rank() {
        let mut server = Server::new(Config::single_host("job", 2));
        assert_eq!(exchange(&mut server, 0, "cmd=get ke"), (vec![], String::new()));
        assert_eq!(exchange(&mut server, 1, "cmd=put key=a value=b\n"), (vec![], "cmd=put_result rc=0\n".into()));
        assert_eq!(exchange(&mut server, 0, "y=a\n").1, "cmd=get_result rc=0 value=b\n");
    }

    #[test]
    fn a_put_is_reported_if_the_job_has_other_hosts() {
        let mut server = Server::new(Config { size: 2, ..Config::single_host("job", 1) });
        let put = Event::Put { key: "a".into(), value: "b".into() };
        assert_eq!(exchange(&mut server, 0, "cmd=put key=a value=b\n").0, [put]);
    }

    #[test]
    fn extensions_are_offered_only_if_configured() {
        for offers_extensions in [false, true] {
            let mut server = Server::new(Config { offers_extensions, ..Config::single_host("job", 1) });
            let (_, reply) = exchange(&mut server, 0, "cmd=init pmi_version=1\n");
            assert_eq!(reply.contains("launcher=rankwise"), offers_extensions);
        }
    }

    #[test]
    fn a_late_subscriber_gets_earlier_losses() {
        let mut server = Server::new(Config::single_host("job", 2));
        server.notify(Notice::Lost { rank: 1, cause: "hi".into() });
        assert_eq!(exchange(&mut server, 0, "cmd=want_notices\n").1, "cmd=lost rank=1 cause=6869\n");
    }
}
