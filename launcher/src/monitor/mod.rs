//! A host's monitor: it knows what the host's ranks do, answers `rankwise status`, and finds dead peers and cut links.
//!
//! [`rankwise_pmi::monitor`] has the ranks' side. While no rank waits for long and nobody asks, a monitor only reads one word
//! of each rank's once a second, and has no connection to another host.

mod hosts;
mod ranks;
mod watch;

use std::cell::RefCell;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::rc::Rc;
use std::time::Duration;

use rankwise_pmi::monitor::{self, JobFacts, ToMonitor, is_same_user};
use rustix::net::{SocketFlags, accept_with};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit, setsid};
use tokio::io::unix::AsyncFd;
use tokio::io::{AsyncWriteExt, Interest};
use tokio::sync::Notify;
use tokio::task::{JoinSet, spawn_local};
use tokio::time::{Instant, sleep, timeout};

use self::hosts::Hosts;
pub(crate) use self::ranks::Ranks;
use crate::failure::Failure;
use crate::{run_event_loop, signal_relay, status};

const SAMPLING_PERIOD: Duration = Duration::from_secs(1);
/// How long a monitor whose ranks have died stays, so that other hosts learn that monitors can be reached at all.
const REGISTRATION_GRACE: Duration = Duration::from_secs(2);

/// What a monitor takes from `rankwise run`.
#[derive(Clone, Copy)]
pub(crate) struct LaunchedJob {
    pub(crate) number: u32,
    pub(crate) host_timeout: Duration,
}

pub(crate) struct Monitor {
    pub(crate) ranks: Rc<Ranks>,
    launched: Option<LaunchedJob>,
    /// The job's hosts, once the first rank has described them, and the tasks that serve them and the user.
    hosts: RefCell<Option<(Rc<Hosts>, JoinSet<()>)>>,
    /// Each rank's connection has a reference.
    connections: Rc<()>,
    on_last_closed: Notify,
}

impl Monitor {
    /// Serves the ranks that connect to `listener`, on tasks of the event loop.
    pub(crate) fn start(listener: OwnedFd, launched: Option<LaunchedJob>) -> io::Result<Rc<Self>> {
        let (listener, (ranks, hosts, connections, on_last_closed)) = (register(listener)?, Default::default());
        let this = Rc::new(Self { ranks, launched, hosts, connections, on_last_closed });
        let (monitor, ranks) = (this.clone(), this.ranks.clone());
        spawn_local(async move {
            let accept = |listener: &OwnedFd| Ok(accept_with(listener, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK)?);
            loop {
                match listener.async_io(Interest::READABLE, accept).await.and_then(register) {
                    Ok(socket) if is_same_user(&socket) => {
                        spawn_local(monitor.clone().serve_rank(Rc::new(socket), monitor.connections.clone()));
                    }
                    Ok(_) => {}
                    Err(_) => sleep(SAMPLING_PERIOD).await, // out of descriptors
                }
            }
        });
        spawn_local(async move {
            loop {
                sleep(SAMPLING_PERIOD).await;
                ranks.sample();
            }
        });
        Ok(this)
    }

    async fn serve_rank(self: Rc<Self>, socket: Rc<AsyncFd<OwnedFd>>, connection: Rc<()>) {
        let mut own = None;
        // A rank that closes with a message unread causes one reset, which comes before its own last messages.
        let receive = |socket: &OwnedFd| match monitor::receive(socket) {
            Err(error) if error.kind() == io::ErrorKind::ConnectionReset => monitor::receive(socket),
            received => received,
        };
        while let Ok((message, file)) = socket.async_io(Interest::READABLE, receive).await {
            match (message, own) {
                (ToMonitor::Job(facts), _) => self.hosts.replace(self.serve_job(facts, file)).map_or((), drop),
                (ToMonitor::Hello { rank, offset, calls }, _) => {
                    own = Some(rank);
                    self.ranks.join(rank, socket.clone(), file.map(|file| (file, offset)), calls);
                }
                (ToMonitor::WaitState(state), Some(rank)) => self.ranks.answer(rank, state),
                (ToMonitor::Finalized, Some(rank)) => self.ranks.finalize(rank),
                (ToMonitor::Watch(awaited), _) => {
                    self.hosts.borrow().iter().for_each(|(hosts, _)| hosts.watch(&awaited))
                }
                (_, None) => {}
            }
        }
        own.into_iter().for_each(|rank| self.ranks.disconnect(rank, &socket));
        drop(connection);
        if Rc::strong_count(&self.connections) == 1 {
            self.on_last_closed.notify_one();
        }
    }

    fn serve_job(&self, mut facts: JobFacts, listener: Option<OwnedFd>) -> Option<(Rc<Hosts>, JoinSet<()>)> {
        // The launcher knows more of a host that it has lost too, so it goes first. Elsewhere the first probes take some time.
        facts.host_timeout = self.launched.map_or(facts.host_timeout * 2 / 3, |job| job.host_timeout);
        facts.number = self.launched.map_or(facts.number, |job| job.number);
        let (hosts, mut tasks) = (Rc::new(Hosts::new(facts, self.ranks.clone())?), JoinSet::new());
        if let Some(listener) = listener {
            tasks.spawn_local(hosts.clone().serve(listener));
        }
        let (JobFacts { number, id, .. }, asked, started) = (&hosts.facts, hosts.clone(), Instant::now());
        if let Ok(listener) = status::listen(*number, Some(*id)) {
            tasks.spawn_local(status::accept_loop(listener, move |mut client| {
                let hosts = asked.clone();
                spawn_local(async move { client.write_all(hosts.report(started).await.as_bytes()).await });
            }));
        }
        Some((hosts, tasks))
    }
}

fn register(socket: OwnedFd) -> io::Result<AsyncFd<OwnedFd>> {
    // SAFETY: the `AsyncFd` owns the descriptor, and nothing replaces or closes it.
    Ok(unsafe { AsyncFd::register(socket) }?)
}

/// `rankwise monitor`: serves the socket on standard input until its last rank has gone, in a process that is no rank's child.
pub fn run_monitor() -> u8 {
    let serve = || {
        signal_relay::close_inherited_files();
        if signal_relay::fork()?.is_some() {
            return Ok(0);
        }
        // A signal for the ranks' process group is not for the monitor.
        let _ = setsid();
        let files = getrlimit(Resource::Nofile);
        setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files })?;
        run_event_loop(async {
            let monitor = Monitor::start(io::stdin().as_fd().try_clone_to_owned()?, None)?;
            monitor.on_last_closed.notified().await;
            let hosts = monitor.hosts.borrow().as_ref().map(|(hosts, _)| hosts.clone());
            if let Some(hosts) = hosts.filter(|_| !monitor.ranks.dead().is_empty()) {
                let _ = timeout(REGISTRATION_GRACE, hosts.registered()).await;
            }
            Ok(0)
        })?
    };
    serve().unwrap_or_else(Failure::report)
}
