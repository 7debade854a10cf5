//! The TCP connections on which the leaders of two jobs meet. No message of the program's crosses one.
//!
//! A port's name holds its addresses, an id and a secret. An address may lead to another machine from where the caller is, as
//! that of `docker0` does. So the port speaks first, with its id, and the caller sends the secret only where it has heard that.

use std::collections::VecDeque;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};
use std::{env, fs, io};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, sockopt};

/// `MPI_MAX_PORT_NAME` of MPICH's ABI, without the terminator.
const LONGEST_NAME: usize = 255;
/// How many connections may have yet to send the secret. Past that, the oldest is dropped.
const MOST_STRANGERS: usize = 256;
/// The longest that a caller goes without making progress on its messages.
const LONGEST_PAUSE: Duration = Duration::from_millis(10);
/// What the port sends when it has accepted a caller.
const ACCEPTED: u8 = 1;

/// A number that is the same for the processes that can open each other's files in `/proc` and ring each other's doorbells.
pub(crate) fn host_id() -> u64 {
    let namespaces = ["pid", "net", "user"].map(|kind| fs::read_link(format!("/proc/self/ns/{kind}")).ok());
    let (boot, user) = (fs::read("/proc/sys/kernel/random/boot_id").ok(), rustix::process::geteuid().as_raw());
    let facts = (namespaces, boot, user, rustix::system::uname().nodename().to_owned());
    BuildHasherDefault::<DefaultHasher>::new().hash_one(facts)
}

/// Sleeps until one of `sockets` has its event, for a time that grows with the wait that began `since`.
pub fn pause<'a>(since: Instant, sockets: impl IntoIterator<Item = (BorrowedFd<'a>, bool)>) {
    let watch = |(socket, writes)| {
        PollFd::from_borrowed_fd(socket, PollFlags::IN | if writes { PollFlags::OUT } else { PollFlags::empty() })
    };
    let longest = Timespec::try_from((since.elapsed() / 16).min(LONGEST_PAUSE)).ok();
    // A signal only ends the sleep early.
    let _ = poll(&mut Vec::from_iter(sockets.into_iter().map(watch)), longest.as_ref());
}

/// A stream socket, of which no call blocks.
pub struct Link {
    socket: OwnedFd,
    received: Vec<u8>,
}

impl From<OwnedFd> for Link {
    fn from(socket: OwnedFd) -> Self {
        Self { socket, received: Vec::new() }
    }
}

impl Link {
    /// Sends the start of `bytes`, and returns the rest.
    fn send<'a>(&self, bytes: &'a [u8]) -> io::Result<&'a [u8]> {
        match net::send(&self.socket, bytes, SendFlags::DONTWAIT | SendFlags::NOSIGNAL) {
            Err(Errno::AGAIN | Errno::INTR) => Ok(bytes),
            sent => Ok(&bytes[sent?..]),
        }
    }

    /// Whether `len` bytes have arrived. It reads no more, since what follows on a socket of the program's is the program's.
    fn fill(&mut self, len: usize) -> io::Result<bool> {
        let mut buffer = [0; 16 << 10];
        while let Some(missing @ 1..) = len.checked_sub(self.received.len()) {
            let room = missing.min(buffer.len());
            match net::recv(&self.socket, &mut buffer[..room], RecvFlags::DONTWAIT) {
                Err(Errno::AGAIN | Errno::INTR) => return Ok(false),
                Ok((0, _)) => return Err(io::Error::other("the other side has closed the connection")),
                count => self.received.extend(&buffer[..count?.0]),
            }
        }
        Ok(true)
    }

    /// Whether exactly these bytes have arrived. Others are an error.
    fn expect(&mut self, bytes: &[u8]) -> io::Result<bool> {
        if !self.fill(bytes.len())? {
            return Ok(false);
        }
        // The time that this takes says nothing of a secret.
        let difference = self.received.iter().zip(bytes).fold(0, |difference, (here, there)| difference | here ^ there);
        if difference == 0 { Ok(true) } else { Err(io::Error::other("something else answers there")) }
    }

    /// Sends `ours` while it receives what the other side sends. It calls `advance` whenever it has to wait.
    pub fn exchange(&mut self, ours: &[u8], advance: impl Fn()) -> io::Result<Vec<u8>> {
        let (message, since) = ([&(ours.len() as u32).to_le_bytes()[..], ours].concat(), Instant::now());
        let mut unsent = &message[..];
        self.received.clear();
        loop {
            if !unsent.is_empty() {
                unsent = self.send(unsent)?;
            }
            let length = self.fill(4)?.then(|| u32::from_le_bytes(*self.received.first_chunk().expect("it is filled")));
            if length.map_or(Ok(false), |length| self.fill(4 + length as usize))? && unsent.is_empty() {
                return Ok(self.received.split_off(4));
            }
            advance();
            pause(since, [(self.socket.as_fd(), !unsent.is_empty())]);
        }
    }
}

/// What a port's name says.
#[derive(Debug, PartialEq)]
pub struct PortName {
    id: u64,
    secret: u128,
    /// The [`host_id`] of a port that listens on loopback too, and otherwise 0.
    host: u64,
    port: u16,
    addresses: Vec<IpAddr>,
}

impl std::fmt::Display for PortName {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { id, secret, host, port, addresses } = self;
        write!(f, "rankwise/{id:x}/{secret:x}/{host:x}/{port}")?;
        addresses.iter().try_for_each(|address| write!(f, "/{address}"))
    }
}

impl PortName {
    /// Reads one. Blanks around it, such as the end of a file's line, do not count.
    pub fn parse(name: &[u8]) -> Option<Self> {
        let mut parts = str::from_utf8(name).ok()?.trim().strip_prefix("rankwise/")?.split('/');
        let mut hex = || u128::from_str_radix(parts.next()?, 16).ok();
        let (id, secret, host) = (hex()?.try_into().ok()?, hex()?, hex()?.try_into().ok()?);
        let port = parts.next()?.parse().ok()?;
        Some(Self { id, secret, host, port, addresses: parts.map(|part| part.parse().ok()).collect::<Option<_>>()? })
    }

    /// Waits until the port accepts, for up to `timeout`. It calls `advance` whenever it has to wait.
    pub fn connect(&self, timeout: Duration, advance: impl Fn()) -> io::Result<Link> {
        let loopback = [Ipv4Addr::LOCALHOST.into()];
        let addresses = if self.host == host_id() { &loopback[..] } else { &self.addresses };
        let (since, mut failure) = (Instant::now(), io::Error::other("its host has no address but loopback"));
        let begun = addresses.iter().map(|&address| begin_to_connect(SocketAddr::new(address, self.port)));
        let mut links = Vec::from_iter(begun.filter_map(|link| link.map_err(|error| failure = error).ok()));
        let mut expected = self.id.to_le_bytes().to_vec();
        while !links.is_empty() {
            let mut heard = None;
            links.retain_mut(|link| match link.expect(&expected) {
                Ok(true) => {
                    heard = Some(link.socket.try_clone());
                    false
                }
                pending => pending.map_err(|error| failure = error).is_ok(),
            });
            match heard.transpose()?.map(Link::from) {
                Some(link) if expected == [ACCEPTED] => return Ok(link),
                Some(link) => {
                    // A new connection has room for it.
                    link.send(&self.secret.to_le_bytes())?;
                    (links, expected) = (vec![link], vec![ACCEPTED]);
                }
                None if since.elapsed() > timeout => return Err(io::ErrorKind::TimedOut.into()),
                None => advance(),
            }
            pause(since, links.iter().map(|link| (link.socket.as_fd(), false)));
        }
        Err(failure)
    }
}

fn stream_socket(address: SocketAddr) -> io::Result<OwnedFd> {
    let family = if address.is_ipv6() { AddressFamily::INET6 } else { AddressFamily::INET };
    Ok(net::socket_with(family, SocketType::STREAM, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK, None)?)
}

fn begin_to_connect(address: SocketAddr) -> io::Result<Link> {
    let socket = stream_socket(address)?;
    match net::connect(&socket, &address) {
        Ok(()) | Err(Errno::INPROGRESS) => Ok(socket.into()),
        Err(errno) => Err(errno.into()),
    }
}

fn listen_at(address: IpAddr) -> io::Result<TcpListener> {
    let socket = stream_socket((address, 0).into())?;
    if address.is_ipv6() {
        sockopt::set_ipv6_v6only(&socket, false)?;
    }
    net::bind(&socket, &SocketAddr::new(address, 0))?;
    net::listen(&socket, i32::MAX)?;
    Ok(socket.into())
}

/// Listens at `address`, or else on the interface that `FI_TCP_IFACE` names, or else on all. Returns the addresses for others too.
pub(super) fn listen(address: Option<IpAddr>) -> io::Result<(TcpListener, Vec<IpAddr>)> {
    let mut interfaces = if_addrs::get_if_addrs()?;
    interfaces.retain(|found| !found.is_link_local());
    interfaces.sort_by_key(|found| found.ip().is_ipv6());
    let wanted = env::var("FI_TCP_IFACE").unwrap_or_default();
    if let Some(only) = address.or_else(|| interfaces.iter().find(|found| found.name == wanted).map(|found| found.ip()))
    {
        return Ok((listen_at(only)?, vec![only]));
    }
    let listener = listen_at(Ipv6Addr::UNSPECIFIED.into()).or_else(|_| listen_at(Ipv4Addr::UNSPECIFIED.into()))?;
    Ok((listener, interfaces.iter().filter(|found| !found.is_loopback()).map(|found| found.ip()).collect()))
}

/// An open port.
pub struct MeetingPort {
    listener: TcpListener,
    name: PortName,
    /// The connections that have been sent the id, oldest first.
    callers: VecDeque<Link>,
}

impl MeetingPort {
    /// Listens on the interface that `FI_TCP_IFACE` names, or else on all.
    pub fn open() -> io::Result<Self> {
        let (listener, addresses) = listen(None)?;
        let host = if listener.local_addr()?.ip().is_unspecified() { host_id() } else { 0 };
        let mut random = [0u128; 2];
        rustix::rand::getrandom(bytemuck::bytes_of_mut(&mut random), rustix::rand::GetRandomFlags::empty())?;
        let mut name =
            PortName { id: random[0] as u64, secret: random[1], host, port: listener.local_addr()?.port(), addresses };
        while name.to_string().len() > LONGEST_NAME {
            name.addresses.pop();
        }
        Ok(Self { listener, name, callers: VecDeque::new() })
    }

    /// What callers need in order to connect.
    pub fn name(&self) -> &PortName {
        &self.name
    }

    /// The caller that has waited longest, among those that know the secret and have not given up.
    pub fn try_accept(&mut self) -> Option<Link> {
        let secret = self.name.secret.to_le_bytes();
        let is_stranger = |caller: &Link| caller.received.len() < secret.len();
        for _ in 0..MOST_STRANGERS {
            let Ok((stream, _)) = self.listener.accept() else { break };
            let caller = Link::from(OwnedFd::from(stream));
            self.callers.extend(caller.send(&self.name.id.to_le_bytes()).is_ok().then_some(caller));
        }
        // Reading one byte further finds a connection that has closed.
        self.callers.retain_mut(|caller| {
            caller.expect(&secret).is_ok() && caller.fill(secret.len() + 1).is_ok_and(|more| !more)
        });
        let mut excess =
            self.callers.iter().filter(|caller| is_stranger(caller)).count().saturating_sub(MOST_STRANGERS);
        self.callers.retain(|caller| {
            let is_dropped = excess > 0 && is_stranger(caller);
            excess -= usize::from(is_dropped);
            !is_dropped
        });
        let known = self.callers.iter_mut().position(|caller| caller.expect(&secret).unwrap_or(false))?;
        self.callers.remove(known).filter(|caller| caller.send(&[ACCEPTED]).is_ok())
    }

    /// The sockets on which news for [`try_accept`](Self::try_accept) arrives.
    pub fn sockets(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.callers.iter().map(|caller| caller.socket.as_fd()).chain([self.listener.as_fd()])
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use super::*;

    #[test]
    fn only_a_caller_with_the_secret_is_accepted() {
        let listener = listen_at(Ipv4Addr::LOCALHOST.into()).unwrap();
        let port = listener.local_addr().unwrap().port();
        let name = |id, secret| PortName { id, secret, host: 0, port, addresses: vec![Ipv4Addr::LOCALHOST.into()] };
        assert_eq!(PortName::parse(format!("{}\r\n", name(1, 2)).as_bytes()), Some(name(1, 2)));
        let (server, accepted) = (
            RefCell::new(MeetingPort { listener, name: name(1, 2), callers: VecDeque::new() }),
            RefCell::new(Vec::new()),
        );
        let call = |name: PortName| {
            name.connect(Duration::from_secs(60), || accepted.borrow_mut().extend(server.borrow_mut().try_accept()))
        };
        assert!(call(name(1, 3)).is_err() && call(name(4, 2)).is_err() && accepted.borrow().is_empty());
        assert!(call(name(1, 2)).is_ok() && accepted.borrow().len() == 1);
    }
}
