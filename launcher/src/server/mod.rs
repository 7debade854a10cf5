//! The launcher's server: the one process that sees the whole job. It completes barriers across the proxies, writes
//! their output, and decides how the job ends.

mod notes;
mod output;
mod rank_table;
mod remote;
mod start;
mod status_query;
mod termination;

use std::collections::{HashMap, HashSet};
use std::io;
use std::time::Duration;

use rankwise_pmi::server::pairs_for_absent;
use rustix::process::Pid;
pub use start::launch;
pub(crate) use start::run_without_relay;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;
use tokio::task::AbortHandle;
use tokio::time::timeout;

use self::output::Output;
use self::rank_table::{Barrier, RankTable};
use self::remote::ProxyListener;
use self::start::Started;
use self::status_query::StatusQuery;
use super::deadline::{Deadline, ORPHAN_GRACE};
use super::failure::{Failure, FailureReport, RankOnHost};
use super::link::{Link, LinkSender};
use super::placement::{LaunchMethod, Node, Placement};
use super::protocol::{Exit, Setup, Stream, ToProxy, ToServer, encode, malformed_message};
use super::signal_relay::SignalRelay;
use super::subreaper::Subreaper;
use super::{Job, into_async, status};

/// This many values of the longest kind fit in a frame.
const VALUES_PER_FRAME: usize = 128;

/// How long `srun` has to complete its step after the job. Slurm would record a step whose `srun` is killed as cancelled.
const SRUN_GRACE: Duration = Duration::from_secs(5);

/// How a job has ended.
pub(crate) struct Ending {
    pub(crate) status: u8,
    /// The reason for a failure, unless it has been printed.
    pub(crate) failure: Option<FailureReport>,
}

impl From<FailureReport> for Ending {
    fn from(report: FailureReport) -> Self {
        Self { status: report.status, failure: Some(report) }
    }
}

/// What becomes of the reason for a job's failure.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Report {
    Printed,
    Returned,
}

enum Event {
    Joined(u32, TcpStream),
    Received(u32, io::Result<ToServer>),
    /// A chunk of this host's output has been written.
    OutputWritten(u32),
    OutputClosed(Stream),
    StatusRequested(UnixStream),
}

enum State {
    /// Its remote shell or `srun` has started, and its proxy has yet to connect.
    Connecting(Pid, Link),
    Running(AbortHandle),
    /// Its processes are gone, but output may still come.
    ProcessesEnded(AbortHandle),
    Disconnected,
}

struct Host {
    node: Node,
    sender: LinkSender,
    state: State,
}

struct LauncherServer<'a> {
    job: &'a Job,
    hosts: Vec<Host>,
    /// How many of them are not yet disconnected.
    remaining: usize,
    /// The remote shells and `srun`s through which a proxy has joined.
    joined_through: HashSet<Pid>,
    /// The host of each rank.
    node_of_rank: Vec<u32>,
    /// The task that accepts proxies' connections, until all have connected.
    listener: Option<AbortHandle>,
    events: mpsc::UnboundedSender<Event>,
    rank_table: RankTable,
    /// What ranks have put since the last barrier.
    values: Vec<(String, String)>,
    output: Output,
    status_query: StatusQuery,
    /// The status of the first failure.
    status: Option<u8>,
    /// The failure to report at the end, and whether it may be secondary: caused by a death that is reported later.
    failure: Option<(FailureReport, bool)>,
    /// The last fatal signal from outside.
    interrupted: Option<i32>,
    /// When the hosts that have not joined will be given up.
    join_deadline: Deadline,
    /// When the hosts that still have processes will be given up. It is set once the job is ending.
    shutdown_deadline: Deadline,
    /// Whether the job has been killed and only its output is left. That is dropped if its reader stalls.
    is_draining: bool,
    has_warned_of_library: bool,
    /// Those of the ranks that have ended, as `wait` gives them.
    exit_codes: HashMap<u32, i32>,
}

impl<'a> LauncherServer<'a> {
    fn new(
        job: &'a Job,
        id: u32,
        placement: Placement,
        started: Vec<Started>,
        listener: Option<ProxyListener>,
        setup: impl Fn(&Node) -> Setup,
    ) -> io::Result<(Self, mpsc::UnboundedReceiver<Event>)> {
        let (events, event_queue) = mpsc::unbounded_channel();
        let emit = || {
            let events = events.clone();
            move |event| drop(events.send(event))
        };
        // A sandbox that forbids the socket costs only `rankwise status`.
        if let (Ok(listener), emit) = (status::listen(id, None), emit()) {
            tokio::spawn(status::accept_loop(listener, move |client| emit(Event::StatusRequested(client))));
        }
        let (count, joined) = (started.len(), emit());
        let listener = listener
            .map(|listener| listener.accept_loop(count, move |host, stream| joined(Event::Joined(host, stream))));
        let mut this = Self {
            job,
            hosts: Vec::new(),
            remaining: count,
            joined_through: HashSet::new(),
            listener: listener.map(|listener| tokio::spawn(listener).abort_handle()),
            rank_table: RankTable::new(placement.node_of_rank.len() as u32),
            values: Vec::new(),
            output: Output::start(&job.output, &placement, emit())?,
            status_query: StatusQuery::new(job, id, &placement),
            node_of_rank: placement.node_of_rank,
            events,
            status: None,
            failure: None,
            interrupted: None,
            join_deadline: Deadline::default(),
            shutdown_deadline: Deadline::default(),
            is_draining: false,
            has_warned_of_library: false,
            exit_codes: HashMap::new(),
        };
        for ((number, node), started) in (0..).zip(placement.nodes).zip(started) {
            let (sender, link) = Link::new();
            sender.send(&ToProxy::Start(setup(&node).into()));
            let state = match started {
                Started::Forked(socket) => this.connect(number, link, into_async(socket)?, None),
                Started::Remote(shell) => {
                    this.join_deadline.within(job.host_timeout);
                    State::Connecting(shell, link)
                }
            };
            this.hosts.push(Host { node, sender, state });
        }
        if job.output.hosts {
            this.report_hosts();
        }
        Ok((this, event_queue))
    }

    /// Runs the job and returns its status.
    async fn run(
        mut self,
        relay: SignalRelay,
        mut events: mpsc::UnboundedReceiver<Event>,
        report: Report,
    ) -> Result<Ending, Failure> {
        let mut child_exited = signal(SignalKind::child())?;
        let progress = self.output.progress.clone();
        let mut time_limit = Deadline::default();
        self.job.time_limit.into_iter().for_each(|limit| time_limit.within(limit));
        self.reap();
        while self.remaining > 0 {
            tokio::select! {
                biased;
                (signal, delivered) = relay.signal(), if self.interrupted != Some(libc::SIGKILL) => {
                    self.forward_signal(signal, delivered);
                }
                _ = child_exited.recv() => self.reap(),
                () = self.status_query.deadline.passed() => self.status_query.reply(&self.rank_table),
                Some(event) = events.recv() => self.handle(event),
                () = time_limit.passed() => {
                    time_limit = Deadline::default();
                    self.fail(None, Failure::TimeLimit(self.job.time_limit.unwrap_or_default().as_secs()).into(), false);
                }
                () = self.join_deadline.passed() => self.on_join_timeout(),
                () = self.shutdown_deadline.passed() => self.on_shutdown_timeout(),
                () = progress.stalled(), if self.is_draining => {
                    (0..self.hosts.len() as u32).for_each(|host| self.disconnect(host));
                }
            }
        }
        // Proxies and remote shells exit once their connections close.
        let has_srun = self.hosts.iter().any(|host| host.node.method == LaunchMethod::Srun);
        let _ = timeout(if has_srun { SRUN_GRACE } else { ORPHAN_GRACE }, async {
            while Subreaper::has_children() && child_exited.recv().await.is_some() {
                self.reap();
            }
        })
        .await;

        if self.job.output.exit_codes {
            self.report_exit_codes();
        }
        // Output waits for its reader however long that takes, unless the job has been killed.
        let abandoned = async {
            let signal = match self.interrupted {
                Some(signal) => signal,
                None => relay.fatal_signal().await,
            };
            if !self.is_draining {
                progress.reset();
            }
            progress.stalled().await;
            FailureReport::from(Failure::Interrupted(signal)).status
        };
        let mut failure = self.failure.map(|(failure, _)| failure);
        let printed = failure.take_if(|_| report == Report::Printed);
        tokio::select! {
            biased;
            written = self.output.finish(printed) => written.map_err(Failure::Output)?,
            status = abandoned => return Ok(Ending { status, failure }),
        }
        Ok(Ending { status: self.status.unwrap_or(0), failure })
    }

    fn connect(
        &self,
        host: u32,
        link: Link,
        stream: impl AsyncRead + AsyncWrite + Send + 'static,
        limit: Option<Duration>,
    ) -> State {
        let events = self.events.clone();
        let link_task = link.run(stream, limit, move |message| drop(events.send(Event::Received(host, message))));
        State::Running(tokio::spawn(link_task).abort_handle())
    }

    fn broadcast(&self, message: &ToProxy) {
        let frame = encode(message);
        self.hosts.iter().for_each(|host| host.sender.send_frame(frame.clone()));
    }

    /// The numbers of the hosts whose states pass a test.
    fn hosts_where(&self, test: impl Fn(&State) -> bool) -> Vec<u32> {
        (0..).zip(&self.hosts).filter(|(_, host)| test(&host.state)).map(|(number, _)| number).collect()
    }

    fn connecting_hosts(&self) -> Vec<u32> {
        self.hosts_where(|state| matches!(state, State::Connecting(..)))
    }

    fn name(&self, host: u32) -> String {
        self.hosts[host as usize].node.name.clone()
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::Joined(host, stream) => self.on_proxy_connected(host, stream),
            Event::Received(host, _) if matches!(self.hosts[host as usize].state, State::Disconnected) => {}
            Event::Received(host, message) => {
                if let Err(error) = message.and_then(|message| self.on_message(host, message)) {
                    self.lose_host(host, &error);
                }
                self.check_barrier();
            }
            Event::OutputWritten(host) => self.hosts[host as usize].sender.send(&ToProxy::Credit),
            Event::OutputClosed(stream) => self.broadcast(&ToProxy::Close(stream)),
            Event::StatusRequested(client) => {
                if self.status_query.add_client(client, self.remaining) {
                    self.broadcast(&ToProxy::QueryStatus);
                }
            }
        }
    }

    fn on_proxy_connected(&mut self, number: u32, stream: TcpStream) {
        let Some(host) = self.hosts.get_mut(number as usize) else { return };
        self.hosts[number as usize].state = match std::mem::replace(&mut host.state, State::Disconnected) {
            State::Connecting(shell, link) => {
                self.joined_through.insert(shell);
                self.connect(number, link, stream, Some(self.job.host_timeout))
            }
            other => other,
        };
        if self.connecting_hosts().is_empty() {
            self.listener.take().inspect(AbortHandle::abort);
        }
    }

    fn on_message(&mut self, host: u32, message: ToServer) -> io::Result<()> {
        if message.rank().is_some_and(|rank| self.node_of_rank.get(rank as usize) != Some(&host)) {
            return Err(malformed_message());
        }
        match message {
            ToServer::Put { key, value } => self.values.push((key, value)),
            ToServer::EnteredBarrier(rank, is_optional) => self.rank_table.enter(rank, is_optional),
            ToServer::Activities(activities) => self.status_query.record_answer(activities),
            ToServer::UsesOtherLibrary(rank, path) => self.warn_of_other_library(rank, path),
            ToServer::Finalized(rank) => self.rank_table.finalize(rank),
            ToServer::Bound(rank, processors) => self.report_binding(host, rank, processors),
            ToServer::Exited(rank, exit, code) => {
                self.exit_codes.insert(rank, code);
                self.on_rank_exit(rank, exit);
            }
            ToServer::Failed { failed_rank, report } => self.fail(failed_rank, report, true),
            ToServer::Output(chunk) => self.output.write(Some(host), chunk),
            ToServer::Tail(chunk) => self.output.defer_tail(chunk),
            ToServer::ProcessesEnded { killed } => {
                if killed && self.shutdown_deadline.is_set() {
                    self.record_interruption();
                } else if killed {
                    self.lose_ranks_of(host, "a signal has ended the launcher's process there");
                }
                let state = &mut self.hosts[host as usize].state;
                if let State::Running(link) = state {
                    *state = State::ProcessesEnded(link.clone());
                }
                self.check_draining();
            }
            ToServer::Done => self.disconnect(host),
        }
        Ok(())
    }

    fn check_barrier(&mut self) {
        loop {
            match self.rank_table.barrier() {
                // A failed job's barrier is never released: it counts lost ranks as present, so the others would carry
                // on.
                _ if self.shutdown_deadline.is_set() && self.status.is_some() => return,
                Barrier::Pending => return,
                Barrier::Complete => {
                    self.values.extend(self.rank_table.take_absent().iter().flat_map(|ranks| pairs_for_absent(ranks)));
                    for values in std::mem::take(&mut self.values).chunks(VALUES_PER_FRAME) {
                        self.broadcast(&ToProxy::Values(values.to_vec()));
                    }
                    return self.broadcast(&ToProxy::ReleaseBarrier);
                }
                Barrier::Deadlocked(rank) => {
                    let host = self.name(self.node_of_rank[rank as usize]);
                    self.on_rank_exit(rank, Exit::Failed(Failure::NeverInitialized(RankOnHost { rank, host }).into()));
                }
            }
        }
    }
}
