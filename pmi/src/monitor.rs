//! What a rank and its host's monitor say to each other.
//!
//! The monitor answers `rankwise status`, and finds dead peers and cut links. It is a process apart from the ranks, so it answers
//! while they compute or are stopped. Under `rankwise run` it is the host's proxy. Under other launchers the host's first rank
//! starts `rankwise monitor`. Each rank connects to it by a Unix socket of sequenced packets, with one message in each.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use rustix::io::retry_on_intr;
use rustix::net::{self, AddressFamily, RecvAncillaryMessage, RecvFlags, SendAncillaryMessage, SendFlags};
use rustix::net::{SocketAddrUnix, SocketFlags, SocketType};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::WaitState;

/// The variable in which `rankwise run` gives its ranks the name of the monitor's socket.
pub const SOCKET_VARIABLE: &str = "PMI_MONITOR";
/// The most ranks that a message lists.
pub const MOST_LISTED: usize = 4096;
/// A rank stores the number of each call that it begins, counted from 1, in a word of shared memory. The monitor sets this bit
/// there, and so sees when there has been another.
pub const SEEN: u32 = 1 << 31;

/// From a rank.
#[derive(Debug, Serialize, Deserialize)]
pub enum ToMonitor {
    /// From the host's first rank. If the job has several hosts, the TCP socket on which this one listens comes with it.
    Job(JobFacts),
    /// The file that holds the word of its last call comes with it.
    Hello {
        /// Its rank in the job.
        rank: u32,
        /// Where in the file the word is.
        offset: u32,
        /// The name of each call, one to a line.
        calls: String,
    },
    /// The answer to [`ToRank::StatusQuery`].
    WaitState(WaitState),
    /// It has long waited for these ranks, or for any if there are none. The monitor looks whether they can be reached.
    Watch(Vec<u32>),
    /// It has left the job in good order.
    Finalized,
}

/// What a monitor knows of its job.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JobFacts {
    /// The number by which the user names it, unless `rankwise run` has one.
    pub number: u32,
    /// What its first rank on this host runs.
    pub program: String,
    /// How many ranks it has.
    pub size: u32,
    /// The host of each, from [`mapping::format`](crate::mapping::format).
    pub hosts: String,
    /// This host's number.
    pub host: u32,
    /// What tells the job from others. Anybody may learn it.
    pub id: u64,
    /// What its monitors prove themselves with.
    pub secret: u64,
    /// Where the monitors of this host and of host 0 listen.
    pub addresses: [Vec<SocketAddr>; 2],
    /// The time within which a host that cannot be reached is reported.
    pub host_timeout: Duration,
}

/// To a rank.
#[derive(Debug, Serialize, Deserialize)]
pub enum ToRank {
    /// `rankwise status` asks what it is waiting for.
    StatusQuery,
    /// These ranks have died, or cannot be reached, for this cause.
    Lost(Vec<u32>, String),
}

fn socket() -> io::Result<OwnedFd> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    Ok(net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, flags, None)?)
}

/// A socket for a monitor, and its random abstract name.
pub fn listen() -> io::Result<(OwnedFd, String)> {
    let (socket, mut random) = (socket()?, [0; 12]);
    rustix::rand::getrandom(&mut random, rustix::rand::GetRandomFlags::empty())?;
    let name = format!("rankwise-monitor/{}", hex::encode(random));
    net::bind(&socket, &SocketAddrUnix::new_abstract_name(name.as_bytes())?)?;
    net::listen(&socket, i32::MAX)?;
    Ok((socket, name))
}

/// Whether the process at the other end of a Unix socket is this user's.
pub fn is_same_user(socket: impl AsFd) -> bool {
    net::sockopt::socket_peercred(socket).is_ok_and(|peer| peer.uid == rustix::process::geteuid())
}

/// Connects to this user's monitor with this `name`. The monitor need not have begun to accept.
pub fn connect(name: &[u8]) -> io::Result<OwnedFd> {
    let socket = socket()?;
    net::connect(&socket, &SocketAddrUnix::new_abstract_name(name)?)?;
    if is_same_user(&socket) { Ok(socket) } else { Err(io::ErrorKind::PermissionDenied.into()) }
}

/// Sends a message, and a `file` with it. It fails rather than wait for room.
pub fn send(socket: impl AsFd, message: &impl Serialize, file: Option<BorrowedFd>) -> io::Result<()> {
    let bytes = postcard::to_allocvec(message).expect("text and numbers can be encoded");
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = net::SendAncillaryBuffer::new(&mut space);
    if file.is_some() {
        control.push(SendAncillaryMessage::ScmRights(file.as_slice()));
    }
    let flags = SendFlags::DONTWAIT | SendFlags::NOSIGNAL;
    Ok(retry_on_intr(|| net::sendmsg(&socket, &[IoSlice::new(&bytes)], &mut control, flags)).map(drop)?)
}

/// Takes the next message, with any file. It fails with `WouldBlock` if there is none yet.
pub fn receive<T: DeserializeOwned>(socket: impl AsFd) -> io::Result<(T, Option<OwnedFd>)> {
    let peek = RecvFlags::DONTWAIT | RecvFlags::PEEK | RecvFlags::TRUNC;
    let mut bytes = vec![0; retry_on_intr(|| net::recv(&socket, &mut [0u8; 0], peek))?.1];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let (mut control, flags) =
        (net::RecvAncillaryBuffer::new(&mut space), RecvFlags::DONTWAIT | RecvFlags::CMSG_CLOEXEC);
    net::recvmsg(&socket, &mut [IoSliceMut::new(&mut bytes)], &mut control, flags)?;
    let file = control
        .drain()
        .find_map(|it| if let RecvAncillaryMessage::ScmRights(mut files) = it { files.next() } else { None });
    // The end of the connection reads as an empty message.
    Ok((postcard::from_bytes(&bytes).map_err(|_| io::ErrorKind::UnexpectedEof)?, file))
}
