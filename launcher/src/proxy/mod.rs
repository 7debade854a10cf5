//! A host's proxy: it starts the host's ranks, answers them, and tells the server what becomes of them.

mod binding;
mod memory_policy;
mod output;
mod pmi_socket;
mod spawn;
mod topology;

use std::collections::HashMap;
use std::ffi::CStr;
use std::fs::{self, File};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::rc::Rc;
use std::time::Duration;

pub use binding::{Binding, Unit, Units};
pub use memory_policy::MemoryPolicy;
use rankwise_pmi::Notice;
use rankwise_pmi::server::{self as pmi, Stage};
use rustix::process::{Pid, Signal, WaitOptions, WaitStatus, kill_process, setpgid, setsid, wait};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;

use self::output::OutputForwarder;
use self::pmi_socket::PmiSocket;
use self::spawn::Spawner;
use super::deadline::{Deadline, FAILURE_GRACE, ORPHAN_GRACE, SIGNAL_GRACE};
use super::failure::{Failure, RankOnHost, this_host};
use super::handshake::Bootstrap;
use super::link::{Link, LinkSender};
use super::monitor::{LaunchedJob, Monitor, Ranks};
use super::protocol::{Exit, Setup, Stream, ToProxy, ToServer, malformed_message};
use super::signal_relay::{self, SignalRelay, is_fatal};
use super::subreaper::Subreaper;
use super::{into_async, run_event_loop};

/// Under another name than the command's, the proxy survives `killall -9 rankwise` for long enough to clean up.
const PROCESS_NAME: &CStr = c"rank-proxy";

/// Runs as this host's proxy for the job whose bootstrap message is on standard input, and returns an exit status.
///
/// Like [`launch`](super::launch), it takes over the process's signals and forks.
pub fn run_proxy() -> u8 {
    // Signals come through the server alone, even if the remote shell has left us in the launcher's process group.
    let _ = setsid();
    let join = |relay| {
        let bootstrap = Bootstrap::read(File::from(io::stdin().as_fd().try_clone_to_owned()?))?;
        run_event_loop(async {
            let relay = SignalRelay::new(relay)?;
            let server = tokio::select! {
                server = bootstrap.connect() => server?,
                _ = relay.fatal_signal() => return Ok(1),
            };
            // A scheduler that ends the job signals every host. The ranks still get their time, and their output is sent.
            let (deliver, inbound) = mpsc::unbounded_channel();
            let relay_signals = async {
                loop {
                    match relay.fatal_signal().await {
                        libc::SIGKILL => return,
                        signal => drop(deliver.send(Ok(ToProxy::Signal { signal, delivered: false }))),
                    }
                }
            };
            tokio::select! {
                served = run(server, Some(bootstrap.host_timeout), (deliver.clone(), inbound)) => served,
                () = relay_signals => Ok(1),
            }
        })?
    };
    signal_relay::run_in_child(None, |relay| join(relay).map_err(|error| Failure::CannotJoin(this_host(), error)))
}

/// Serves as the proxy of the server from which this process was forked.
pub(crate) fn run_forked(server: UnixStream) -> io::Result<u8> {
    run_event_loop(async { run(into_async(server)?, None, mpsc::unbounded_channel()).await })?
}

/// Whether this process runs within a job. Variables cannot tell, since a batch job that a rank submits inherits them.
pub(crate) fn is_an_ancestor() -> bool {
    let mut names = rankwise_pmi::ancestors().flat_map(|process| fs::read(format!("/proc/{process}/comm")));
    names.any(|name| name.trim_ascii_end() == PROCESS_NAME.to_bytes())
}

/// The queue of messages from the server. An error means that the server has gone.
type Inbound = (mpsc::UnboundedSender<io::Result<ToProxy>>, mpsc::UnboundedReceiver<io::Result<ToProxy>>);

/// Whichever way it returns, no descendant is left.
async fn run(
    server: impl AsyncRead + AsyncWrite + Send + 'static,
    limit: Option<Duration>,
    (deliver, mut inbound): Inbound,
) -> io::Result<u8> {
    rustix::thread::set_name(PROCESS_NAME)?;
    let subreaper = Subreaper::new()?;
    let (sender, link) = Link::new();
    tokio::spawn(link.run(server, limit, move |message| drop(deliver.send(message))));
    let mut next_message = async || inbound.recv().await?.ok();
    let Some(ToProxy::Start(setup)) = next_message().await else { return Ok(1) };

    let mut child_exited = signal(SignalKind::child())?;
    let (readable_ranks, mut readable) = mpsc::unbounded_channel();
    // A sandbox that forbids the socket costs only what the monitor does.
    let (listener, monitor_name) = rankwise_pmi::monitor::listen().ok().unzip();
    let launched = Some(LaunchedJob { number: setup.id, host_timeout: setup.host_timeout });
    let monitor = listener.map(|listener| Monitor::start(listener, launched)).transpose()?;
    let mut proxy = Proxy::new(&setup, sender, monitor.map(|monitor| monitor.ranks.clone()).unwrap_or_default());
    if let Err(failure) = proxy.start_ranks(&setup, monitor_name.unwrap_or_default(), &readable_ranks).await {
        proxy.fail(None, failure);
    }
    // In a process group of its own, the proxy survives a SIGKILL for the relay's whole group, and can clean up.
    let _ = setpgid(None, None);

    while !proxy.running.is_empty() || Subreaper::has_children() {
        // A death is seen before the aborts that it causes.
        tokio::select! {
            biased;
            () = proxy.deadline.passed() => break,
            _ = child_exited.recv() => proxy.reap(),
            message = next_message() => match message {
                Some(message) => proxy.on_message(message)?,
                None => return Ok(1),
            },
            Some(rank) = readable.recv() => proxy.serve_pmi(rank),
        }
    }
    drop(subreaper);
    proxy.server.send(&ToServer::ProcessesEnded { killed: !proxy.running.is_empty() });
    proxy.running.clear();
    proxy.output.finish();
    // The server closes the connection once it has all the output.
    while let Some(message) = next_message().await {
        proxy.on_message(message)?;
    }
    Ok(0)
}

struct Proxy {
    host: String,
    server: LinkSender,
    pmi: pmi::Server,
    monitored: Rc<Ranks>,
    output: OutputForwarder,
    pmi_sockets: HashMap<u32, PmiSocket>,
    running: HashMap<Pid, u32>,
    /// When whatever still runs will be killed.
    deadline: Deadline,
}

impl Proxy {
    fn new(setup: &Setup, server: LinkSender, monitored: Rc<Ranks>) -> Self {
        let mut this = Self {
            host: setup.host.clone(),
            pmi: pmi::Server::new(pmi::Config {
                kvs_name: setup.kvs_name.clone(),
                size: setup.size,
                universe_size: setup.universe_size,
                process_mapping: setup.mapping.clone(),
                appnums: setup.ranks.iter().copied().collect(),
                offers_extensions: true,
            }),
            output: OutputForwarder::new(server.clone()),
            server,
            monitored,
            pmi_sockets: HashMap::new(),
            running: HashMap::new(),
            deadline: Deadline::default(),
        };
        this.pmi.import(setup.values.clone());
        this
    }

    async fn start_ranks(
        &mut self,
        setup: &Setup,
        monitor: String,
        readable_ranks: &mpsc::UnboundedSender<u32>,
    ) -> Result<(), Failure> {
        let spawner = Spawner::new(setup, monitor)?;
        for (local_rank, &(rank, _)) in setup.ranks.iter().enumerate() {
            if setup.reports_bindings {
                self.server.send(&ToServer::Bound(rank, spawner.processors_of(local_rank).to_vec()));
            }
            let process = spawner.spawn(local_rank)?;
            self.output.forward(rank, Stream::Out, process.stdout)?;
            self.output.forward(rank, Stream::Err, process.stderr)?;
            self.pmi_sockets.insert(rank, PmiSocket::open(process.pmi, rank, setup.size, readable_ranks.clone())?);
            self.running.insert(process.pid, rank);
            tokio::task::yield_now().await; // heartbeats go on, however long this takes
        }
        Ok(())
    }

    fn on_message(&mut self, message: ToProxy) -> io::Result<()> {
        match message {
            ToProxy::Start(_) => return Err(malformed_message()),
            ToProxy::Values(values) => self.pmi.import(values),
            ToProxy::ReleaseBarrier => self.pmi.release_barrier(),
            ToProxy::Lost { rank, cause } => self.pmi.notify(Notice::Lost { rank, cause }),
            ToProxy::QueryStatus => {
                let (ranks, server) = (self.monitored.clone(), self.server.clone());
                tokio::task::spawn_local(async move { server.send(&ToServer::Activities(ranks.activities().await)) });
            }
            ToProxy::Signal { signal, delivered } => {
                if let Some(signal) = Signal::from_named_raw(signal).filter(|_| !delivered) {
                    self.signal_ranks(signal, None);
                }
                if is_fatal(signal) {
                    self.deadline.within(SIGNAL_GRACE);
                }
            }
            ToProxy::Stop { failed_rank } => {
                self.signal_ranks(Signal::TERM, failed_rank);
                self.deadline.within(FAILURE_GRACE);
            }
            ToProxy::Credit => self.output.add_credit(),
            ToProxy::Close(stream) => self.output.close(stream),
        }
        self.flush_pmi();
        Ok(())
    }

    fn signal_ranks(&self, signal: Signal, except: Option<u32>) {
        for (&pid, _) in self.running.iter().filter(|&(_, &rank)| Some(rank) != except) {
            // This fails only for a rank that has changed its user, and nothing can be done about that.
            let _ = kill_process(pid, signal);
        }
    }

    /// The path of the MPI library that a rank's own process has mapped. A wrapper script has none.
    fn mpi_library_of(&self, rank: u32) -> Option<String> {
        let (process, _) = self.running.iter().find(|&(_, &other)| other == rank)?;
        let maps = fs::read(format!("/proc/{}/maps", process.as_raw_nonzero())).ok()?;
        let is_mpi =
            |path: &&str| ["/libmpi.so", "/libmpich.so", "/libmpi_abi.so"].iter().any(|name| path.contains(name));
        String::from_utf8_lossy(&maps)
            .lines()
            .filter_map(|line| Some(&line[line.find('/')?..]))
            .find(is_mpi)
            .map(str::to_owned)
    }

    fn who(&self, rank: u32) -> RankOnHost {
        RankOnHost { rank, host: self.host.clone() }
    }

    fn fail(&self, failed_rank: Option<u32>, failure: Failure) {
        self.server.send(&ToServer::Failed { failed_rank, report: failure.into() });
    }

    fn reap(&mut self) {
        while let Ok(Some((pid, status))) = wait(WaitOptions::NOHANG) {
            if let Some(rank) = self.running.remove(&pid) {
                self.serve_pmi(rank); // its last request may explain its exit
                let stage = self.pmi.rank_exited(rank);
                self.server.send(&ToServer::Exited(
                    rank,
                    self.classify_exit(self.who(rank), status, stage),
                    status.as_raw(),
                ));
            }
        }
        if self.running.is_empty() {
            self.deadline.within(ORPHAN_GRACE);
        }
    }

    fn classify_exit(&self, who: RankOnHost, status: WaitStatus, stage: Stage) -> Exit {
        let signal = status.terminating_signal();
        let failure = match (signal, status.exit_status()) {
            (Some(signal), _) => Failure::Killed(who, signal),
            (_, Some(status @ 1..)) => Failure::Exited(who, status as u8),
            _ if stage == Stage::Initialized => Failure::Unfinalized(who),
            _ => return Exit::Clean,
        };
        match signal {
            _ if stage == Stage::Finalized => Exit::AfterFinalize(failure.into()),
            Some(signal) if signal == libc::SIGKILL || !self.deadline.is_set() => Exit::Killed(failure.into()),
            _ => Exit::Failed(failure.into()),
        }
    }

    /// Handles all the PMI requests that a rank has sent. A closed socket is not a failure: the rank's exit status
    /// decides.
    fn serve_pmi(&mut self, rank: u32) {
        let mut buffer = [0; 4096];
        while let Some(socket) = self.pmi_sockets.get(&rank) {
            match self.pmi.poll(rank) {
                Ok(Some(pmi::Event::Put { key, value })) => self.server.send(&ToServer::Put { key, value }),
                Ok(Some(pmi::Event::EnteredBarrier { is_optional })) => {
                    self.server.send(&ToServer::EnteredBarrier(rank, is_optional));
                }
                Ok(Some(pmi::Event::UsesOtherLibrary)) => {
                    self.server.send(&ToServer::UsesOtherLibrary(rank, self.mpi_library_of(rank)));
                }
                Ok(Some(pmi::Event::Finalized)) => self.server.send(&ToServer::Finalized(rank)),
                Ok(Some(pmi::Event::Aborted { code, message })) => {
                    self.fail(Some(rank), Failure::Aborted { who: self.who(rank), code, message });
                    break;
                }
                Ok(None) => match socket.receive(&mut buffer) {
                    Some(bytes) => self.pmi.receive(rank, bytes),
                    None => break,
                },
                Err(request) => {
                    self.fail(Some(rank), Failure::Protocol(self.who(rank), format!("sent {request}")));
                    break;
                }
            }
            self.flush_pmi();
        }
        self.flush_pmi();
    }

    /// Sends the PMI server's replies and notices to the ranks.
    fn flush_pmi(&mut self) {
        for line in self.pmi.take_outgoing() {
            let rank = line.rank;
            if self.pmi_sockets.get(&rank).is_some_and(|socket| !socket.send(line)) {
                let problem = "does not read the answers to its PMI requests".to_owned();
                self.pmi_sockets.remove(&rank);
                self.fail(Some(rank), Failure::Protocol(self.who(rank), problem));
            }
        }
    }
}
