//! Finding the user's live jobs, and asking what their ranks are waiting for.
//!
//! The launcher's server and each host's monitor listen on an abstract Unix socket, which leaves no file behind. Connecting is the whole
//! request: the listener reads nothing, writes its report and closes. Each side checks with `SO_PEERCRED` that the other
//! is the same user.

mod deadlock;
mod report;

use std::collections::BTreeSet;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::time::Duration;
use std::{fs, io};

use rankwise_pmi::monitor::is_same_user;
use rustix::process::geteuid;

pub(crate) use self::report::{Activity, describe, heading};
use super::handshake::random;

/// What the socket of a launcher's server has in its name, where that of a monitor has the job's id.
const SERVER: &str = "server";

/// A job of this user's that has its launcher or some ranks on this host.
pub struct LiveJob {
    /// The process id of its `rankwise run`, or its Slurm job's id, or else a number of its own.
    pub id: u32,
    socket: UnixStream,
}

impl LiveJob {
    /// What its ranks are waiting for. They have a second to answer, from when the job was found.
    pub fn report(self) -> io::Result<String> {
        self.socket.set_read_timeout(Some(Duration::from_secs(60)))?;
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
    let parse = |name| {
        let mut parts = str::strip_prefix(name, &prefix)?.split('/');
        let (id, listener) = (parts.next()?.parse::<u32>().ok()?, parts.next()?);
        wanted.is_none_or(|wanted| id == wanted).then_some((id, listener != SERVER, listener, name))
    };
    // One listener is enough for a job, and a server knows most. The steps of a Slurm job have one number.
    let (mut jobs, mut asked) = (Vec::new(), BTreeSet::new());
    for (id, _, listener, name) in BTreeSet::from_iter(names.filter_map(parse)) {
        if !asked.contains(&(id, SERVER))
            && !asked.contains(&(id, listener))
            && let Some(socket) =
                UnixStream::connect_addr(&SocketAddr::from_abstract_name(name)?).ok().filter(|it| is_same_user(it))
        {
            asked.insert((id, listener));
            jobs.push(LiveJob { id, socket });
        }
    }
    Ok(jobs)
}

/// Listens for the job with this `number`. A monitor gives the job's `id` too. The name has a random end, so that nobody can
/// take it first.
pub(crate) fn listen(number: u32, id: Option<u64>) -> io::Result<tokio::net::UnixListener> {
    let listener = id.map_or(SERVER.to_owned(), |id| format!("{id:x}"));
    let name = format!("{}{number}/{listener}/{}", prefix(), hex::encode(random::<8>()?));
    let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(name)?)?;
    listener.set_nonblocking(true)?;
    tokio::net::UnixListener::from_std(listener)
}

/// Accepts connections, and passes on those of the job's own user.
pub(crate) async fn accept_loop(listener: tokio::net::UnixListener, on_client: impl Fn(tokio::net::UnixStream)) {
    loop {
        match listener.accept().await {
            Ok((client, _)) if is_same_user(&client) => on_client(client),
            Ok(_) => {}
            Err(_) => tokio::time::sleep(Duration::from_secs(1)).await, // out of descriptors
        }
    }
}

fn prefix() -> String {
    format!("rankwise-job/{}/", geteuid().as_raw())
}
