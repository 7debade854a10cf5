//! A host's proxy: it starts the host's ranks, answers them, and tells the keeper what becomes of them.

mod binding;
mod connection;
mod pump;
pub(super) mod service;
mod spawn;
mod topology;

use std::collections::HashMap;
use std::ffi::CStr;
use std::fs::{self, File};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

pub use binding::Binding;
use rustix::process::{Pid, Signal, WaitOptions, WaitStatus, kill_process, setpgid, setsid, wait};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;

use self::connection::Connection;
use self::pump::Pumps;
use self::service::{Service, Stage};
use self::spawn::Spawner;
use super::deadline::{Deadline, FAILURE_GRACE, LINGER, SIGNAL_GRACE};
use super::descendants::Descendants;
use super::failure::{Failure, Who, this_host};
use super::front::{self, Front, is_fatal};
use super::handshake::Invitation;
use super::link::{Link, Outbox};
use super::protocol::{Exit, Order, Report, Setup, Stream, nonsense};
use super::{event_loop, register};
use crate::{Notice, parent_rank};

/// Under another name than the command's, the proxy survives `killall -9 rankwise` for long enough to clean up.
const PROCESS_NAME: &CStr = c"rank-proxy";

/// Serves as this host's proxy for the job whose invitation is on standard input, and returns an exit status.
///
/// Like [`launch`](super::launch), it takes over the process's signals and forks.
pub fn serve_host() -> u8 {
    // Signals come through the keeper alone, even if the remote shell has left us in the launcher's process group.
    let _ = setsid();
    let join = |front| {
        let invitation = Invitation::read(File::from(io::stdin().as_fd().try_clone_to_owned()?))?;
        event_loop()?.block_on(async {
            let front = Front::new(front)?;
            let keeper = tokio::select! {
                keeper = invitation.accept() => keeper?,
                _ = front.fatal_signal() => return Ok(1),
            };
            // A scheduler that ends the job signals every host. The ranks still get their time, and their output is sent.
            let (deliver, orders) = mpsc::unbounded_channel();
            let relay_signals = async {
                loop {
                    match front.fatal_signal().await {
                        libc::SIGKILL => return,
                        signal => drop(deliver.send(Ok(Order::Signal { signal, delivered: false }))),
                    }
                }
            };
            tokio::select! {
                served = serve(keeper, Some(invitation.limit), (deliver.clone(), orders)) => served,
                () = relay_signals => Ok(1),
            }
        })
    };
    front::guard(None, |front| join(front).map_err(|error| Failure::CannotJoin(this_host(), error)))
}

/// Serves as the proxy of the keeper from which this process was forked.
pub(super) fn serve_parent(keeper: UnixStream) -> io::Result<u8> {
    event_loop()?.block_on(async { serve(register(keeper)?, None, mpsc::unbounded_channel()).await })
}

/// Whether this process runs within a job. Variables cannot tell, since a batch job that a rank submits inherits them.
pub(super) fn is_an_ancestor() -> bool {
    let mut names = parent_rank::ancestors().flat_map(|process| fs::read(format!("/proc/{process}/comm")));
    names.any(|name| name.trim_ascii_end() == PROCESS_NAME.to_bytes())
}

/// The queue of a proxy's orders. An error says that the keeper has gone.
type Orders = (mpsc::UnboundedSender<io::Result<Order>>, mpsc::UnboundedReceiver<io::Result<Order>>);

/// Whichever way it returns, no descendant is left.
async fn serve(
    keeper: impl AsyncRead + AsyncWrite + Send + 'static,
    limit: Option<Duration>,
    (deliver, mut orders): Orders,
) -> io::Result<u8> {
    rustix::thread::set_name(PROCESS_NAME)?;
    let descendants = Descendants::adopt()?;
    let (outbox, link) = Link::new();
    tokio::spawn(link.run(keeper, limit, move |order| drop(deliver.send(order))));
    let mut next_order = async || orders.recv().await?.ok();
    let Some(Order::Start(setup)) = next_order().await else { return Ok(1) };

    let mut child_exited = signal(SignalKind::child())?;
    let (announce, mut readable) = mpsc::unbounded_channel();
    let mut proxy = Proxy::new(&setup, outbox);
    if let Err(failure) = proxy.start_ranks(&setup, &announce).await {
        proxy.fail(None, failure);
    }
    // Likewise, in a group of its own, a SIGKILL for the front's whole group.
    let _ = setpgid(None, None);

    while !proxy.running.is_empty() || Descendants::exist() {
        // A death is seen before the aborts that it causes.
        tokio::select! {
            biased;
            () = proxy.deadline.passed() => break,
            _ = child_exited.recv() => proxy.reap(),
            order = next_order() => match order {
                Some(order) => proxy.obey(order)?,
                None => return Ok(1),
            },
            Some(rank) = readable.recv() => proxy.serve(rank),
        }
    }
    drop(descendants);
    proxy.keeper.send(&Report::Cleared { killed: !proxy.running.is_empty() });
    proxy.running.clear();
    proxy.pumps.finish();
    // The keeper hangs up once it has all the output.
    while let Some(order) = next_order().await {
        proxy.obey(order)?;
    }
    Ok(0)
}

struct Proxy {
    host: String,
    keeper: Outbox,
    service: Service,
    pumps: Pumps,
    connections: HashMap<u32, Connection>,
    running: HashMap<Pid, u32>,
    /// When whatever still runs will be killed.
    deadline: Deadline,
}

impl Proxy {
    fn new(setup: &Setup, keeper: Outbox) -> Self {
        Self {
            host: setup.host.clone(),
            service: Service::new(setup),
            pumps: Pumps::new(keeper.clone()),
            keeper,
            connections: HashMap::new(),
            running: HashMap::new(),
            deadline: Deadline::default(),
        }
    }

    async fn start_ranks(&mut self, setup: &Setup, announce: &mpsc::UnboundedSender<u32>) -> Result<(), Failure> {
        let spawner = Spawner::new(setup)?;
        for (place, &(rank, _)) in setup.ranks.iter().enumerate() {
            let process = spawner.spawn(place)?;
            self.pumps.forward(rank, Stream::Out, process.stdout)?;
            self.pumps.forward(rank, Stream::Err, process.stderr)?;
            self.connections.insert(rank, Connection::open(process.pmi, rank, setup.size, announce.clone())?);
            self.running.insert(process.pid, rank);
            tokio::task::yield_now().await; // heartbeats go on, however long this takes
        }
        Ok(())
    }

    fn obey(&mut self, order: Order) -> io::Result<()> {
        match order {
            Order::Start(_) => return Err(nonsense()),
            Order::Values(values) => self.service.learn(values),
            Order::Release => self.service.release(),
            Order::Lost { rank, cause } => self.service.notify(Notice::Lost { rank, cause }),
            Order::Inquire => self.service.notify(Notice::Inquiry),
            Order::Signal { signal, delivered } => {
                if let Some(signal) = Signal::from_named_raw(signal).filter(|_| !delivered) {
                    self.signal_ranks(signal, None);
                }
                if is_fatal(signal) {
                    self.deadline.within(SIGNAL_GRACE);
                }
            }
            Order::Stop { culprit } => {
                self.signal_ranks(Signal::TERM, culprit);
                self.deadline.within(FAILURE_GRACE);
            }
            Order::Credit => self.pumps.credit(),
            Order::Close(stream) => self.pumps.close(stream),
        }
        self.dispatch();
        Ok(())
    }

    fn signal_ranks(&self, signal: Signal, except: Option<u32>) {
        for (&pid, _) in self.running.iter().filter(|&(_, &rank)| Some(rank) != except) {
            // This fails only for a rank that has changed its user, and nothing can be done about that.
            let _ = kill_process(pid, signal);
        }
    }

    fn who(&self, rank: u32) -> Who {
        Who { rank, host: self.host.clone() }
    }

    fn fail(&self, culprit: Option<u32>, failure: Failure) {
        self.keeper.send(&Report::Failed { culprit, verdict: failure.into() });
    }

    fn reap(&mut self) {
        while let Ok(Some((pid, status))) = wait(WaitOptions::NOHANG) {
            if let Some(rank) = self.running.remove(&pid) {
                self.serve(rank); // its last request may explain its exit
                let stage = self.service.leave(rank);
                self.keeper.send(&Report::Exited(rank, self.judge(self.who(rank), status, stage)));
            }
        }
        if self.running.is_empty() {
            self.deadline.within(LINGER);
        }
    }

    fn judge(&self, who: Who, status: WaitStatus, stage: Stage) -> Exit {
        let signal = status.terminating_signal();
        let failure = match (signal, status.exit_status()) {
            (Some(signal), _) => Failure::Killed(who, signal),
            (_, Some(status @ 1..)) => Failure::Exited(who, status as u8),
            _ if stage == Stage::Initialised => Failure::Unfinalized(who),
            _ => return Exit::Clean,
        };
        match signal {
            _ if stage == Stage::Finalised => Exit::Late(failure.into()),
            Some(signal) if signal == libc::SIGKILL || !self.deadline.is_set() => Exit::Struck(failure.into()),
            _ => Exit::Early(failure.into()),
        }
    }

    /// Answers all that a rank has sent. A closed socket is no failure: the rank's exit tells.
    fn serve(&mut self, rank: u32) {
        while let Some(request) = self.connections.get_mut(&rank).and_then(Connection::receive) {
            let who = || Who { rank, host: self.host.clone() };
            let request = request.map_err(|malformed| Failure::Protocol(who(), format!("sent {malformed}")));
            match request.and_then(|request| self.service.handle(rank, &request, who)) {
                Ok(report) => report.iter().for_each(|report| self.keeper.send(report)),
                Err(failure) => return self.fail(Some(rank), failure),
            }
            self.dispatch();
        }
    }

    /// Sends what the service has to say to ranks.
    fn dispatch(&mut self) {
        for (rank, message) in self.service.take_mail() {
            if self.connections.get(&rank).is_some_and(|connection| !connection.send(&message)) {
                let problem = "does not read the answers to its PMI requests".to_owned();
                self.connections.remove(&rank);
                self.fail(Some(rank), Failure::Protocol(self.who(rank), problem));
            }
        }
    }
}
