//! A rank's side of its host's [monitor](rankwise_pmi::monitor). A job runs without one if anything here fails.

use std::net::{IpAddr, SocketAddr, TcpListener};
use std::os::fd::{AsFd, OwnedFd};
use std::process::{Child, Command, Stdio};
use std::time::Duration;
use std::{env, io};

use rankwise_pmi::monitor::{self, JobFacts, SOCKET_VARIABLE, ToMonitor, ToRank};
use rankwise_pmi::{Launch, mapping};

use super::{Launcher, last_call, port, rankwise_command};

/// The keys under which a host's first rank publishes the name of its monitor's socket, and its TCP addresses.
const NAME_KEY: &str = "monitor";
const ADDRESSES_KEY: &str = "monitor.tcp";

/// The monitor during start-up.
pub(crate) struct StartingMonitor<'a> {
    launcher: &'a Launcher,
    hosts: &'a [u32],
    /// The first rank on this host.
    leader: u32,
    /// Whether the launcher has a monitor of its own.
    is_launchers: bool,
    socket: Option<OwnedFd>,
    child: Option<Child>,
    listener: Option<(TcpListener, Vec<SocketAddr>)>,
}

/// A connection to the monitor.
pub(crate) struct Monitor {
    socket: OwnedFd,
    /// Whether the monitor knows of deaths that the launcher does not report.
    pub(crate) watches: bool,
    /// While this rank keeps it open too, other hosts do not take a monitor that was killed for the end of its ranks.
    _listener: Option<TcpListener>,
}

fn log(error: io::Error) {
    tracing::info!(%error, "this rank has no monitor");
}

impl<'a> StartingMonitor<'a> {
    /// Call it before the first barrier.
    pub(crate) fn new(launcher: &'a Launcher, hosts: &'a [u32]) -> Self {
        let leader = hosts.iter().position(|&host| host == hosts[launcher.rank as usize]).unwrap_or(0) as u32;
        let is_launchers = rankwise_pmi::detect() == Launch::RANKWISE_RUN;
        let mut this = Self { launcher, hosts, leader, is_launchers, socket: None, child: None, listener: None };
        if !is_launchers && leader == launcher.rank && launcher.size > 1 {
            this.start_process().unwrap_or_else(log);
        }
        this
    }

    fn start_process(&mut self) -> io::Result<()> {
        let mut command = Command::new(rankwise_command().ok_or(io::ErrorKind::NotFound)?);
        let (listener, name) = monitor::listen()?;
        // The monitor exits with its last connection, so it must have one from the start.
        let socket = monitor::connect(name.as_bytes())?;
        self.child = Some(command.arg("monitor").stdin(listener).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?);
        self.socket = Some(socket);
        self.launcher.lock().put(NAME_KEY, name.as_bytes()).map_err(io::Error::other)
    }

    fn has_several_hosts(&self) -> bool {
        self.hosts.iter().any(|&host| host != 0)
    }

    /// Call it before the second barrier of a job on several hosts. If the ranks talk by TCP, `address` is the one that they use.
    pub(crate) fn listen(&mut self, address: Option<IpAddr>) {
        if self.leader == self.launcher.rank && self.has_several_hosts() && (self.is_launchers || self.child.is_some())
        {
            let listen = || {
                let (listener, ips) = port::listen(address)?;
                let port = listener.local_addr()?.port();
                let addresses = Vec::from_iter(ips.into_iter().map(|ip| SocketAddr::new(ip, port)));
                let bytes = postcard::to_allocvec(&addresses).expect("numbers can be encoded");
                self.launcher.lock().put(ADDRESSES_KEY, &bytes).map_err(io::Error::other)?;
                Ok((listener, addresses))
            };
            self.listener = listen().map_err(log).ok();
        }
    }

    /// Call it after the barriers, with the job's id and secret.
    pub(crate) fn finish(mut self, [id, secret]: [u64; 2], host_timeout: Duration) -> Option<Monitor> {
        // It has forked and exited by now. The wait fails if the program ignores SIGCHLD.
        let _ = self.child.take().map(|mut child| child.wait());
        let watches = !self.is_launchers || self.has_several_hosts();
        let (launcher, (listener, own)) = (self.launcher, self.listener.take().unzip());
        let connect = || {
            let name = match self.is_launchers {
                true => env::var(SOCKET_VARIABLE).ok().map(String::into_bytes),
                false => launcher.lock().get(self.leader, NAME_KEY).ok(),
            };
            monitor::connect(&name.ok_or(io::ErrorKind::NotFound)?)
        };
        let socket = self.socket.take().map_or_else(connect, Ok).map_err(log).ok()?;
        if self.leader == launcher.rank && watches {
            let first =
                own.as_ref().and_then(|_| postcard::from_bytes(&launcher.lock().get(0, ADDRESSES_KEY).ok()?).ok());
            let facts = JobFacts {
                number: env::var("SLURM_JOB_ID").ok().and_then(|it| it.parse().ok()).unwrap_or((id % 1_000_000) as u32),
                program: env::args_os().next().unwrap_or_default().to_string_lossy().into_owned(),
                size: launcher.size,
                hosts: mapping::format(self.hosts),
                host: self.hosts[launcher.rank as usize],
                id,
                secret,
                addresses: [own.unwrap_or_default(), first.unwrap_or_default()],
                host_timeout,
            };
            monitor::send(&socket, &ToMonitor::Job(facts), listener.as_ref().map(AsFd::as_fd)).unwrap_or_else(log);
        }
        let (file, offset) = last_call::share().ok().unzip();
        let hello = ToMonitor::Hello {
            rank: launcher.rank,
            offset: offset.unwrap_or(0),
            calls: last_call::call_names().join("\n"),
        };
        monitor::send(&socket, &hello, file.as_ref().map(AsFd::as_fd)).map_err(log).ok()?;
        Some(Monitor { socket, watches, _listener: listener })
    }
}

impl Monitor {
    /// A monitor that has gone, or is stopped, misses the message.
    pub(crate) fn send(&self, message: &ToMonitor) {
        let _ = monitor::send(&self.socket, message, None);
    }

    /// The next message, if one has come.
    pub(crate) fn receive(&self) -> Option<ToRank> {
        monitor::receive(&self.socket).ok().map(|(message, _)| message)
    }
}
