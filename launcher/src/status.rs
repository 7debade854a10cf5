//! Finding the user's live jobs, and asking what their ranks are waiting for.
//!
//! The launcher's server listens on an abstract Unix socket, which leaves no file behind. Connecting is the whole
//! request: the server reads nothing, writes its report and closes. Each side checks with `SO_PEERCRED` that the other
//! is the same user.

use std::collections::BTreeSet;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::time::Duration;
use std::{fs, io};

use rustix::net::sockopt::socket_peercred;
use rustix::process::geteuid;

use super::handshake::random;

/// A job that `rankwise run` has started on this host for this user.
pub struct LiveJob {
    /// The process id of its `rankwise run`.
    pub id: u32,
    socket: UnixStream,
}

impl LiveJob {
    /// What its ranks are waiting for. They have a second to answer, from when the job was found.
    pub fn report(self) -> io::Result<String> {
        self.socket.set_read_timeout(Some(Duration::from_secs(10)))?;
        match io::read_to_string(self.socket) {
            Ok(text) if text.is_empty() => Err(io::Error::other("it has just ended")),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Err(io::Error::other("it does not answer")),
            text => text,
        }
    }
}

/// Finds the job with this id, or else all of them, and asks each for its report.
pub fn live_jobs(wanted: Option<u32>) -> io::Result<Vec<LiveJob>> {
    let (table, prefix) = (fs::read("/proc/net/unix")?, prefix());
    let table = String::from_utf8_lossy(&table);
    let names = table.lines().filter_map(|line| Some(line.rsplit_once(" @")?.1));
    let id = |name: &str| name.strip_prefix(&prefix)?.split_once('/')?.0.parse::<u32>().ok();
    let found: BTreeSet<_> = names.filter_map(|name| Some((id(name)?, name))).collect();
    let connect = |(id, name)| {
        let socket = UnixStream::connect_addr(&SocketAddr::from_abstract_name(name).ok()?).ok()?;
        is_same_user(&socket).then_some(LiveJob { id, socket })
    };
    Ok(found.into_iter().filter(|&(id, _)| wanted.is_none_or(|wanted| id == wanted)).filter_map(connect).collect())
}

/// The name has a random end, so that nobody can take it first.
pub(crate) fn listen(job: u32) -> io::Result<tokio::net::UnixListener> {
    let name = format!("{}{job}/{}", prefix(), hex::encode(random::<8>()?));
    let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(name)?)?;
    listener.set_nonblocking(true)?;
    tokio::net::UnixListener::from_std(listener)
}

pub(crate) fn is_same_user(socket: impl std::os::fd::AsFd) -> bool {
    socket_peercred(socket).is_ok_and(|peer| peer.uid == geteuid())
}

fn prefix() -> String {
    format!("rankwise-job/{}/", geteuid().as_raw())
}
