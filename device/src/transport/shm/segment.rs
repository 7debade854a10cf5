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

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, retry_on_intr};
use rustix::net::{self, RecvAncillaryMessage, SendAncillaryMessage, SocketAddrUnix};
use rustix::{fs, mm, process};

use super::tray::{Surface, TRAYS};
use super::{INBOX_CELLS, INBOX_HEAP, Lane, bell::Apart, inbox::Inbox, limits};
use crate::error::Error;
use crate::os::{Deadline, Launcher};

const DOORBELL_KEY: &str = "doorbell";

/// How often a process that waits for the segment looks whether the one that is to send it lives.
const LIVENESS_PERIOD: Timespec = Timespec { tv_sec: 0, tv_nsec: 250_000_000 };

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

fn failure(action: &str) -> impl Fn(Errno) -> Error {
    move |errno| {
        let remedy = limits::remedy(errno)
            .unwrap_or_else(|| "ranks of a host must share a user and a network namespace".to_owned());
        Error::Setup(format!(
            "cannot {action}: {}; {remedy}, or else set MPIR_CVAR_NOLOCAL=1 to do without shared memory",
            io::Error::from(errno)
        ))
    }
}

/// The doorbell that `process` has published.
fn token_of(launcher: &Launcher, process: u32) -> Result<Token, Error> {
    bytemuck::try_pod_read_unaligned(&launcher.lock().get(process, DOORBELL_KEY)?)
        .map_err(|_| Error::Setup(format!("rank {process} runs another version of Rankwise")))
}

/// Whether the doorbell with this token has gone with its process. One that is stopped or busy still has it.
fn is_closed(token: Token) -> bool {
    let probe = net::socket_with(net::AddressFamily::UNIX, net::SocketType::DGRAM, net::SocketFlags::CLOEXEC, None);
    probe.and_then(|probe| net::connect(probe, &address(token))) == Err(Errno::CONNREFUSED)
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

    /// Maps the segment of the processes `locals`, of which this is number `me`. It holds their areas and then their lanes,
    /// and stays mapped until the process ends.
    pub(super) fn share(
        &self,
        launcher: &Launcher,
        locals: &[u32],
        me: usize,
        cores: Option<usize>,
        deadline: Deadline,
    ) -> Result<(&'static [Area], &'static [Lane]), Error> {
        let (areas_len, row_len) = (size_of::<Area>() * locals.len(), size_of::<Lane>() * locals.len());
        let file = if me == 0 {
            let len = areas_len + row_len * limits::lanes(areas_len, row_len)?;
            let file = fs::memfd_create("rankwise", fs::MemfdFlags::CLOEXEC).and_then(|file| {
                fs::fchmod(&file, fs::Mode::RUSR | fs::Mode::WUSR)?;
                fs::ftruncate(&file, len as u64).map(|()| file)
            });
            file.map_err(failure("make shared memory"))?
        } else {
            self.await_file(launcher, locals[0], deadline)?
        };
        let len = fs::fstat(&file).map_err(failure("get shared memory"))?.st_size as usize;
        let lanes = len.saturating_sub(areas_len) / row_len * locals.len();
        if lanes == 0 {
            return Err(Error::Setup(format!("rank {} runs another version of Rankwise", locals[0])));
        }
        let protection = mm::ProtFlags::READ | mm::ProtFlags::WRITE;
        // SAFETY: this is a new mapping of a file that holds both slices, and is never unmapped. An area is a whole number of
        // pages, so the lanes are aligned. Zeros are valid in both, and other processes change them only through their
        // atomics and cells.
        let (areas, lanes) = unsafe {
            let start = mm::mmap(std::ptr::null_mut(), len, protection, mm::MapFlags::SHARED, &file, 0);
            let start = start.map_err(failure(&format!("map {} MiB of shared memory", len >> 20)))?.cast::<Area>();
            let areas = std::slice::from_raw_parts(start, locals.len());
            (areas, std::slice::from_raw_parts(start.add(locals.len()).cast::<Lane>(), lanes))
        };
        // Peers read these only after a frame from this process.
        areas[me].pid.store(std::process::id(), Relaxed);
        areas[me].token_address.store((&raw const *self.token).expose_provenance() as u64, Relaxed);
        if me == 0 {
            areas[0].scarce_cores.store(cores.unwrap_or(0) as u32, Relaxed);
            areas[0].cuts_finely.store((cores.is_none() && !is_amd()).into(), Relaxed);
            for (area, &process) in areas.iter().zip(locals) {
                let token = token_of(launcher, process)?;
                area.token.iter().zip(token).for_each(|(half, value)| half.store(value, Relaxed));
            }
            for (area, process) in areas.iter().zip(locals).skip(1) {
                self.send_file(&file, area.token())
                    .map_err(failure(&format!("pass shared memory to rank {process}")))?;
            }
        }
        Ok((areas, lanes))
    }

    fn send_file(&self, file: &OwnedFd, to: Token) -> rustix::io::Result<usize> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let (mut control, files) = (net::SendAncillaryBuffer::new(&mut space), [file.as_fd()]);
        control.push(SendAncillaryMessage::ScmRights(&files));
        retry_on_intr(|| {
            net::sendmsg_addr(&self.socket, &address(to), &[IoSlice::new(&[0])], &mut control, net::SendFlags::empty())
        })
    }

    /// Waits for the segment from process `first`, for as long as that lives.
    fn await_file(&self, launcher: &Launcher, first: u32, deadline: Deadline) -> Result<OwnedFd, Error> {
        let (action, mut sender) = (format!("get shared memory from rank {first}"), None);
        loop {
            // A signal only ends the sleep early.
            let _ = poll(&mut [PollFd::new(&self.socket, PollFlags::IN)], Some(&LIVENESS_PERIOD));
            // It may send the file and then die, so this comes before the last look.
            let has_gone = sender.is_some_and(is_closed);
            match self.receive_file() {
                Err(Errno::AGAIN) if has_gone => return Err(failure(&action)(Errno::CONNREFUSED)),
                Err(Errno::AGAIN) => deadline.check(&format!("rank {first}"))?,
                received => return received.map_err(failure(&action)),
            }
            sender = Some(sender.map_or_else(|| token_of(launcher, first), Ok)?);
        }
    }

    /// Takes a file from a process of this user. Rings that come before it are of no account, as nobody sleeps yet.
    fn receive_file(&self) -> rustix::io::Result<OwnedFd> {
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

    pub(super) fn fd(&self) -> RawFd {
        self.socket.as_raw_fd()
    }

    /// Wakes the owner of `area`. Returns `false` if this socket has no room now; a process that has ended needs no waking.
    pub(super) fn ring(&self, area: &Area) -> bool {
        net::sendto(&self.socket, &[0], net::SendFlags::DONTWAIT, &address(area.token())) != Err(Errno::AGAIN)
    }

    /// Whether the owner of `area` has ended.
    pub(super) fn is_gone(area: &Area) -> bool {
        is_closed(area.token())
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
