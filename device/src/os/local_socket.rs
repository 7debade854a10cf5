//! Datagram sockets with random abstract names, through which the processes of a host pass files and wake each other.

use std::io::{IoSlice, IoSliceMut, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::io::{Errno, Result, retry_on_intr};
use rustix::net::{self, RecvAncillaryMessage, SendAncillaryMessage, SocketAddrUnix};
use rustix::{fs, process};

/// The random part of a socket's name.
pub(crate) type SocketId = [u64; 2];

fn address([high, low]: SocketId) -> SocketAddrUnix {
    let mut name = [0; 41];
    write!(&mut name[..], "rankwise-{high:016x}{low:016x}").expect("the name fits exactly");
    SocketAddrUnix::new_abstract_name(&name).expect("the name is short")
}

fn unbound() -> Result<OwnedFd> {
    net::socket_with(net::AddressFamily::UNIX, net::SocketType::DGRAM, net::SocketFlags::CLOEXEC, None)
}

/// Makes a file of `len` zeros in memory. It has no name, and is gone with the last process that has it.
pub(crate) fn anonymous_file(name: &str, len: usize) -> Result<OwnedFd> {
    // The kernel kills a process that sizes a file past the limit.
    if process::getrlimit(process::Resource::Fsize).current.is_some_and(|limit| limit < len as u64) {
        return Err(Errno::FBIG);
    }
    let file = fs::memfd_create(name, fs::MemfdFlags::CLOEXEC)?;
    fs::fchmod(&file, fs::Mode::RUSR | fs::Mode::WUSR)?;
    fs::ftruncate(&file, len as u64).map(|()| file)
}

pub(crate) struct LocalSocket {
    socket: OwnedFd,
    id: Box<SocketId>,
}

impl LocalSocket {
    pub(crate) fn open() -> Result<Self> {
        let mut id = Box::new(SocketId::default());
        rustix::rand::getrandom(bytemuck::bytes_of_mut(&mut *id), rustix::rand::GetRandomFlags::empty())?;
        let socket = unbound()?;
        net::sockopt::set_socket_passcred(&socket, true)?;
        net::bind(&socket, &address(*id)).map(|()| Self { socket, id })
    }

    /// It stays at one address.
    pub(crate) fn id(&self) -> &SocketId {
        &self.id
    }

    /// Whether the socket with this id is closed. A stopped or busy process keeps its sockets open.
    pub(crate) fn is_closed(id: SocketId) -> bool {
        unbound().and_then(|probe| net::connect(probe, &address(id))) == Err(Errno::CONNREFUSED)
    }

    /// Sends from a socket of its own, since datagrams that have not been read count against their sender's buffer.
    pub(crate) fn send_file(file: &OwnedFd, to: SocketId) -> Result<()> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let (mut control, files) = (net::SendAncillaryBuffer::new(&mut space), [file.as_fd()]);
        control.push(SendAncillaryMessage::ScmRights(&files));
        let (from, to, flags) = (unbound()?, address(to), net::SendFlags::empty());
        retry_on_intr(|| net::sendmsg_addr(&from, &to, &[IoSlice::new(&[0])], &mut control, flags)).map(drop)
    }

    /// Receives a file from a process of this user, without waiting. Datagrams that come before it are discarded.
    pub(crate) fn receive_file(&self) -> Result<OwnedFd> {
        loop {
            let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1), ScmCredentials(1))];
            let mut control = net::RecvAncillaryBuffer::new(&mut space);
            let flags = net::RecvFlags::CMSG_CLOEXEC | net::RecvFlags::DONTWAIT;
            let message = net::recvmsg(&self.socket, &mut [IoSliceMut::new(&mut [0])], &mut control, flags)?;
            if message.flags.contains(net::ReturnFlags::CTRUNC) {
                // The kernel drops a file for which the process has no descriptor left.
                return Err(Errno::MFILE);
            }
            let (mut file, mut ours) = (None, false);
            for message in control.drain() {
                match message {
                    RecvAncillaryMessage::ScmRights(mut files) => file = files.next(),
                    RecvAncillaryMessage::ScmCredentials(sender) => ours = sender.uid == process::getuid(),
                    _ => {}
                }
            }
            match file {
                Some(file) if ours => return Ok(file),
                Some(_) => return Err(Errno::ACCESS),
                None => {}
            }
        }
    }

    /// Makes the socket `to` readable. Returns `false` if this one has no room now; one that is closed needs no waking.
    pub(crate) fn wake(&self, to: SocketId) -> bool {
        net::sendto(&self.socket, &[0], net::SendFlags::DONTWAIT, &address(to)) != Err(Errno::AGAIN)
    }

    /// Discards the datagrams that have arrived.
    pub(crate) fn drain(&self) {
        while net::recv(&self.socket, &mut [0; 1], net::RecvFlags::DONTWAIT).is_ok() {}
    }
}

impl AsFd for LocalSocket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
