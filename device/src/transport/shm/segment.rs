//! The host's shared memory, and how its processes come to share it.
//!
//! It is one anonymous file, so it has no name for another user to find, takes no room in `/dev/shm`, and is gone with the
//! last process however that ends. The host's first process makes it and passes it to the others through their doorbells:
//! datagram sockets with random abstract names, which later wake them from sleep.

use std::io::{self, IoSlice, IoSliceMut, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

use rustix::io::retry_on_intr;
use rustix::net::{self, RecvAncillaryMessage, SendAncillaryMessage, SocketAddrUnix};
use rustix::{fs, mm, process};

use super::tray::{Surface, TRAYS};
use super::{INBOX_CELLS, INBOX_HEAP, LANES, Lane, bell::Apart, inbox::Inbox};
use crate::Error;
use crate::launcher::Launcher;

const DOORBELL_KEY: &str = "doorbell";

/// The random part of a doorbell's name.
pub(super) type Token = [u64; 2];

/// One process's part of the segment. All zeros is its state at the start.
#[repr(C, align(4096))]
pub(super) struct Area {
    token: [AtomicU64; 2],
    /// Where the process keeps its token in its own memory. Reading it there proves that `pid` means that process.
    pub(super) token_address: AtomicU64,
    pub(super) pid: AtomicU32,
    /// In the first area, the cores that its process counts on a crowded host.
    pub(super) scarce_cores: AtomicU32,
    /// In the first area, whether short pipelines pay, which is 0 or 1.
    pub(super) cuts_finely: AtomicU32,
    /// The frame that it has last begun to write, by which a reader gets past it if it dies there.
    pub(super) intent: Apart<AtomicU64>,
    pub(super) inbox: Inbox<INBOX_CELLS, INBOX_HEAP>,
    pub(super) lanes: [Lane; LANES],
    pub(super) trays: [Surface; TRAYS],
}

impl Area {
    pub(super) fn token(&self) -> Token {
        self.token.each_ref().map(|half| half.load(Relaxed))
    }
}

fn address([high, low]: Token) -> SocketAddrUnix {
    let mut name = [0; 41];
    write!(&mut name[..], "rankwise-{high:016x}{low:016x}").expect("the name fits exactly");
    SocketAddrUnix::new_abstract_name(&name).expect("the name is short")
}

fn failure(action: &str) -> impl Fn(rustix::io::Errno) -> Error {
    move |errno| {
        Error::Setup(format!(
            "cannot {action}: {}; ranks of a host must share a user and a network namespace, or else set \
             MPIR_CVAR_NOLOCAL=1 to do without shared memory",
            io::Error::from(errno)
        ))
    }
}

/// A process's doorbell.
pub(crate) struct Doorbell {
    socket: OwnedFd,
    token: Box<Token>,
}

impl Doorbell {
    /// Opens one and publishes its name, which the host's first process can read after the launcher's next barrier.
    pub(crate) fn open(launcher: &Launcher) -> Result<Self, Error> {
        let mut token = Box::new(Token::default());
        let mut open = || {
            rustix::rand::getrandom(bytemuck::bytes_of_mut(&mut *token), rustix::rand::GetRandomFlags::empty())?;
            let socket =
                net::socket_with(net::AddressFamily::UNIX, net::SocketType::DGRAM, net::SocketFlags::CLOEXEC, None)?;
            net::sockopt::set_socket_passcred(&socket, true)?;
            net::bind(&socket, &address(*token)).map(|()| socket)
        };
        let socket = open().map_err(failure("open a local socket"))?;
        launcher.lock().put(DOORBELL_KEY, bytemuck::bytes_of(&*token))?;
        Ok(Self { socket, token })
    }

    /// Maps the segment of the processes `locals`, of which this is number `me`. It stays mapped until the process ends.
    pub(super) fn share(
        &self,
        launcher: &Launcher,
        locals: &[u32],
        me: usize,
        cores: Option<usize>,
    ) -> Result<&'static [Area], Error> {
        let len = size_of::<Area>() * locals.len();
        let file = if me == 0 {
            fs::memfd_create("rankwise", fs::MemfdFlags::CLOEXEC).and_then(|file| {
                fs::fchmod(&file, fs::Mode::RUSR | fs::Mode::WUSR)?;
                fs::ftruncate(&file, len as u64).map(|()| file)
            })
        } else {
            self.receive_file()
        };
        let file = file.map_err(failure("get shared memory"))?;
        let protection = mm::ProtFlags::READ | mm::ProtFlags::WRITE;
        // SAFETY: this is a new mapping of a file of `len` bytes, and is never unmapped. Zeros are valid areas, and other
        // processes change them only through their atomics and cells.
        let areas = unsafe {
            let start = mm::mmap(std::ptr::null_mut(), len, protection, mm::MapFlags::SHARED, &file, 0);
            std::slice::from_raw_parts(start.map_err(failure("map shared memory"))?.cast::<Area>(), locals.len())
        };
        // Peers read these only after a frame from this process.
        areas[me].pid.store(std::process::id(), Relaxed);
        areas[me].token_address.store((&raw const *self.token).expose_provenance() as u64, Relaxed);
        if me == 0 {
            areas[0].scarce_cores.store(cores.unwrap_or(0) as u32, Relaxed);
            areas[0].cuts_finely.store((cores.is_none() && !is_amd()).into(), Relaxed);
            for (area, &process) in areas.iter().zip(locals) {
                let token = launcher.lock().get(process, DOORBELL_KEY)?;
                let token: Token = bytemuck::try_pod_read_unaligned(&token)
                    .map_err(|_| Error::Setup(format!("rank {process} runs another version of Rankwise")))?;
                area.token.iter().zip(token).for_each(|(half, value)| half.store(value, Relaxed));
            }
            for (area, process) in areas.iter().zip(locals).skip(1) {
                self.send_file(&file, area.token())
                    .map_err(failure(&format!("pass shared memory to rank {process}")))?;
            }
        }
        Ok(areas)
    }

    fn send_file(&self, file: &OwnedFd, to: Token) -> rustix::io::Result<usize> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let (mut control, files) = (net::SendAncillaryBuffer::new(&mut space), [file.as_fd()]);
        control.push(SendAncillaryMessage::ScmRights(&files));
        retry_on_intr(|| {
            net::sendmsg_addr(&self.socket, &address(to), &[IoSlice::new(&[0])], &mut control, net::SendFlags::empty())
        })
    }

    /// Waits for a file from a process of this user. Rings that come before it are of no account, as nobody sleeps yet.
    fn receive_file(&self) -> rustix::io::Result<OwnedFd> {
        loop {
            let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1), ScmCredentials(1))];
            let mut control = net::RecvAncillaryBuffer::new(&mut space);
            retry_on_intr(|| {
                net::recvmsg(&self.socket, &mut [IoSliceMut::new(&mut [0])], &mut control, net::RecvFlags::CMSG_CLOEXEC)
            })?;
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
                Some(_) => return Err(rustix::io::Errno::ACCESS),
                None => {}
            }
        }
    }

    pub(super) fn fd(&self) -> RawFd {
        self.socket.as_raw_fd()
    }

    /// Wakes the owner of `area`. Returns `false` if this socket has no room now; a process that has ended needs no waking.
    pub(super) fn ring(&self, area: &Area) -> bool {
        net::sendto(&self.socket, &[0], net::SendFlags::DONTWAIT, &address(area.token()))
            != Err(rustix::io::Errno::AGAIN)
    }

    /// Whether the owner of `area` has ended. One that is stopped or busy still has its doorbell.
    pub(super) fn is_gone(area: &Area) -> bool {
        let probe = net::socket_with(net::AddressFamily::UNIX, net::SocketType::DGRAM, net::SocketFlags::CLOEXEC, None);
        probe.and_then(|probe| net::connect(probe, &address(area.token()))) == Err(rustix::io::Errno::CONNREFUSED)
    }

    pub(super) fn silence(&self) {
        while net::recv(&self.socket, &mut [0; 1], net::RecvFlags::DONTWAIT).is_ok() {}
    }
}

/// An EPYC is quicker with fewer, longer pieces, and a Xeon with shorter ones. Only AMD's processors have SSE4a.
fn is_amd() -> bool {
    cfg_select! {
        target_arch = "x86_64" => std::arch::is_x86_feature_detected!("sse4a"),
        _ => false,
    }
}
