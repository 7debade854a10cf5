//! Ports, and joining two groups through one or through a socket of the program's.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use rankwise_device::{MeetingPort, PortName, pause};

use super::SocketBridge;
use crate::comm::Comm;
use crate::error::{Class, Error, Result};
use crate::info::Info;

/// The open ports, by name.
static PORTS: Mutex<BTreeMap<Vec<u8>, MeetingPort>> = Mutex::new(BTreeMap::new());

fn ports() -> MutexGuard<'static, BTreeMap<Vec<u8>, MeetingPort>> {
    PORTS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// No message quotes a port's name, which holds its secret.
fn not_open() -> Error {
    Error::new(Class::Port, "this process has no such port open; pass a name that MPI_Open_port has given it")
}

pub(super) fn open(class: Class) -> Result<MeetingPort> {
    MeetingPort::open()
        .map_err(|error| Error::new(class, format_args!("cannot open a TCP port: {error}; check `ulimit -n`")))
}

/// `MPI_Open_port`.
pub fn open_port() -> Result<String> {
    let port = open(Class::Port)?;
    let name = port.name().to_string();
    ports().insert(name.clone().into(), port);
    Ok(name)
}

/// `MPI_Close_port`. Those that wait to connect to it get an error.
pub fn close_port(name: &[u8]) -> Result<()> {
    ports().remove(name.trim_ascii()).map(drop).ok_or_else(not_open)
}

impl Comm {
    /// `MPI_Comm_accept`. Only `root` calls `name`.
    pub fn accept<'a>(&self, root: u32, name: impl FnOnce() -> Result<&'a [u8]>) -> Result<Self> {
        self.join_remote_group(root, || {
            let (instance, name, since) = (self.instance(), name()?.trim_ascii(), Instant::now());
            loop {
                let mut ports = ports();
                let port = ports.get_mut(name).ok_or_else(not_open)?;
                if let Some(link) = port.try_accept() {
                    return Ok(SocketBridge { instance, link, class: Class::Port });
                }
                // Other threads may open and close ports during the pause.
                let sockets = Vec::from_iter(port.sockets().flat_map(|socket| socket.try_clone_to_owned()));
                drop(ports);
                instance.advance();
                pause(since, sockets.iter().map(|socket| (socket.as_fd(), false)));
            }
        })
    }

    /// `MPI_Comm_connect`. Only `root` calls `target`, for the port's name and the hints.
    pub fn connect<'a>(
        &self,
        root: u32,
        target: impl FnOnce() -> Result<(&'a [u8], Option<&'a Info>)>,
    ) -> Result<Self> {
        self.join_remote_group(root, || {
            let (instance, (name, hints)) = (self.instance(), target()?);
            let no_port = || Error::new(Class::Port, "that is no port's name; pass one from MPI_Open_port, whole");
            let name = PortName::parse(name).ok_or_else(no_port)?;
            let seconds = hints.and_then(|hints| String::from_utf8(hints.get("timeout")?).ok()?.trim().parse().ok());
            let timeout = seconds.map_or(instance.meeting_settings().connect_timeout, Duration::from_secs);
            let link = name.connect(timeout, || instance.advance()).map_err(|error| match error.kind() {
                io::ErrorKind::TimedOut => {
                    let (seconds, remedy) = (timeout.as_secs(), "raise RANKWISE_CONNECT_TIMEOUT to wait longer");
                    Error::new(Class::Port, format_args!("nobody has accepted on the port in {seconds} s; {remedy}"))
                }
                _ => Error::new(
                    Class::Port,
                    format_args!("nobody serves the port: {error}; check that it is still open"),
                ),
            })?;
            Ok(SocketBridge { instance, link, class: Class::Port })
        })
    }

    /// `MPI_Comm_join`, on a communicator of this process alone.
    pub fn join(&self, socket: BorrowedFd) -> Result<Self> {
        self.join_remote_group(0, || {
            let closed = |error| Error::new(Class::Arg, format_args!("fd is no open socket: {error}"));
            let link = socket.try_clone_to_owned().map_err(closed)?.into();
            Ok(SocketBridge { instance: self.instance(), link, class: Class::Other })
        })
    }
}
