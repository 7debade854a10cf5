//! The PMI-1 client, on a socket inherited from the launcher.

use std::collections::VecDeque;
use std::os::fd::{AsFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::fs::FileTypeExt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{env, fs, io, thread};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, FdFlags, fcntl_setfd, ioctl_fionread, retry_on_intr};
use rustix::net::sockopt::socket_peercred;
use rustix::net::{RecvFlags, SendFlags, recv, send};
use rustix::process::Pid;

use super::bell::Bell;
use super::receipt::Receipt;
use super::{Client, Notice, check_key, exchange_host_names, exit_status, print_last_words};
use crate::detect::OUR_LAUNCHER;
use crate::wire::{self, Decoder, Message};
use crate::{Error, Result, Whereabouts, mapping};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Barrier {
    Outside,
    Waiting,
    /// Over, though the caller has not been told.
    Released,
}

pub(super) struct Pmi1 {
    socket: OwnedFd,
    decoder: Decoder,
    rank: u32,
    size: u32,
    appnum: u32,
    universe_size: Option<u32>,
    notices: VecDeque<Notice>,
    bell: Bell,
    /// The name of the job's key-value space.
    space: String,
    barrier: Barrier,
    /// Set while the launcher may not have read our entry into the barrier.
    receipt: Option<Receipt>,
    /// Whether the launcher takes an abort's message and prints it.
    launcher_prints: bool,
}

impl Pmi1 {
    pub(super) fn from_environment() -> Result<Self> {
        let (rank, size) = (number("PMI_RANK")?, number("PMI_SIZE")?);
        if rank >= size {
            return Err(Error::Environment { name: "PMI_RANK", problem: format!("is {rank} in a job of {size}") });
        }
        Self::join(adopt(number("PMI_FD")?)?, rank, size)
    }

    fn join(socket: OwnedFd, rank: u32, size: u32) -> Result<Self> {
        let decoder = Decoder::default();
        let mut this = Self {
            bell: Bell::beside(&socket)?,
            socket,
            appnum: 0,
            universe_size: None,
            notices: VecDeque::new(),
            decoder,
            rank,
            size,
            space: String::new(),
            barrier: Barrier::Outside,
            receipt: None,
            launcher_prints: false,
        };
        let init = Message::new("init").with("pmi_version", 1).with("pmi_subversion", 1);
        this.launcher_prints = this.demand(&init, "response_to_init")?.field("launcher") == Some(OUR_LAUNCHER);
        let reply = this.demand(&Message::new("get_my_kvsname"), "my_kvsname")?;
        this.space = reply.field("kvsname").ok_or_else(|| unexpected(&reply))?.to_owned();
        // A launcher that does not know says -1.
        this.appnum = this.ask(&Message::new("get_appnum"), "appnum")?.number("appnum").unwrap_or(0);
        this.universe_size = this.ask(&Message::new("get_universe_size"), "universe_size")?.number("size");
        if this.launcher_prints {
            this.send(&Message::new("want_notices"))?;
        }
        Ok(this)
    }

    fn send(&mut self, message: &Message) -> Result<()> {
        self.receipt.take().map_or(Ok(()), Receipt::wait)?;
        let line = message.to_line();
        let mut rest = &line[..];
        while !rest.is_empty() {
            match retry_on_intr(|| send(&self.socket, rest, SendFlags::NOSIGNAL)) {
                Err(Errno::AGAIN) => self.wait(PollFlags::OUT, None)?,
                sent => rest = &rest[sent?..],
            }
        }
        Ok(())
    }

    fn wait(&self, event: PollFlags, limit: Option<&Timespec>) -> Result<()> {
        retry_on_intr(|| poll(&mut [PollFd::new(&self.socket, event)], limit))?;
        Ok(())
    }

    /// Reads what has arrived, up to the first reply. Notices and a barrier's end may come at any time.
    fn try_receive(&mut self) -> Result<Option<Message>> {
        let mut buffer = [0; 1024];
        loop {
            match self.decoder.pop().map_err(unexpected)? {
                Some(message) if message.command() == "notice" => {
                    self.notices.push_back(Notice::from_message(&message).ok_or_else(|| unexpected(message))?);
                    self.ring()?;
                }
                Some(message) if message.command() != "barrier_out" => return Ok(Some(message)),
                Some(message) if self.barrier == Barrier::Waiting && message.succeeded() => {
                    (self.barrier, self.receipt) = (Barrier::Released, None);
                    self.ring()?;
                }
                Some(message) => return Err(unexpected(message)),
                None => match retry_on_intr(|| recv(&self.socket, &mut buffer, RecvFlags::DONTWAIT)) {
                    Err(Errno::AGAIN) => return Ok(None),
                    Ok((0, _)) => return Err(Error::Closed),
                    received => self.decoder.feed(&buffer[..received?.0]),
                },
            }
        }
    }

    fn ring(&mut self) -> Result<()> {
        Ok(self.bell.set(self.barrier == Barrier::Released || !self.notices.is_empty())?)
    }

    /// Reads what has arrived, when no reply is due.
    fn listen(&mut self) -> Result<()> {
        self.try_receive()?.map_or(Ok(()), |message| Err(unexpected(message)))
    }

    /// Sends a request and waits for its reply, which may be a refusal.
    fn ask(&mut self, request: &Message, answer: &str) -> Result<Message> {
        self.send(request)?;
        loop {
            match self.try_receive()? {
                Some(reply) if reply.command() == answer => return Ok(reply),
                Some(reply) => return Err(unexpected(reply)),
                None => self.wait(PollFlags::IN, None)?,
            }
        }
    }

    /// Like [`ask`](Self::ask), but a refusal is an error.
    fn demand(&mut self, request: &Message, answer: &str) -> Result<Message> {
        let reply = self.ask(request, answer)?;
        if reply.succeeded() { Ok(reply) } else { Err(unexpected(reply)) }
    }

    fn look_up(&mut self, key: &str) -> Result<Option<String>> {
        let reply = self.ask(&Message::new("get").with("kvsname", &self.space).with("key", key), "get_result")?;
        Ok(reply.field("value").filter(|_| reply.succeeded()).map(str::to_owned))
    }
}

impl Client for Pmi1 {
    fn rank(&self) -> u32 {
        self.rank
    }

    fn size(&self) -> u32 {
        self.size
    }

    fn appnum(&self) -> u32 {
        self.appnum
    }

    fn universe_size(&self) -> Option<u32> {
        self.universe_size
    }

    fn starter(&self) -> Option<Pid> {
        socket_peercred(&self.socket).ok().map(|peer| peer.pid)
    }

    fn hosts(&mut self) -> Result<Vec<u32>> {
        match self.look_up(mapping::KEY)?.and_then(|text| mapping::parse(&text, self.size as usize)) {
            Some(hosts) => Ok(hosts),
            None => exchange_host_names(self),
        }
    }

    fn put(&mut self, key: &str, value: &[u8]) -> Result<()> {
        check_key(key)?;
        for (index, chunk) in wire::to_chunks(value).enumerate() {
            let put = Message::new("put").with("kvsname", &self.space).with("key", chunk_key(self.rank, key, index));
            self.demand(&put.with("value", chunk), "put_result")?;
        }
        Ok(())
    }

    fn get(&mut self, rank: u32, key: &str) -> Result<Vec<u8>> {
        check_key(key)?;
        let mut value = Vec::new();
        for index in 0.. {
            let chunk = self.look_up(&chunk_key(rank, key, index))?;
            let chunk = chunk.ok_or_else(|| Error::Missing { rank, key: key.to_owned() })?;
            let (bytes, more) = wire::from_chunk(&chunk).ok_or_else(|| unexpected(&chunk))?;
            value.extend(bytes);
            if !more {
                break;
            }
        }
        Ok(value)
    }

    fn barrier(&mut self) -> Result<()> {
        self.barrier_enter()?;
        while !self.barrier_test()? {
            self.wait(PollFlags::IN, None)?;
        }
        Ok(())
    }

    fn barrier_enter(&mut self) -> Result<()> {
        if self.barrier == Barrier::Outside {
            let receipt = Receipt::for_next_write(&self.socket)?;
            self.send(&Message::new("barrier_in"))?;
            (self.barrier, self.receipt) = (Barrier::Waiting, Some(receipt));
        }
        Ok(())
    }

    fn barrier_test(&mut self) -> Result<bool> {
        let heard = self.listen();
        if self.barrier != Barrier::Released {
            heard?;
        } else {
            self.barrier = Barrier::Outside;
            self.ring()?;
        }
        Ok(self.barrier == Barrier::Outside)
    }

    fn notice(&mut self) -> Result<Option<Notice>> {
        let heard = self.listen();
        let notice = self.notices.pop_front();
        self.ring()?;
        notice.map_or(heard.map(|()| None), |notice| Ok(Some(notice)))
    }

    fn answer(&mut self, whereabouts: &Whereabouts) -> Result<()> {
        // Cut to fit a line.
        let call = whereabouts.call[..whereabouts.call.floor_char_boundary(1024)].to_owned();
        let awaited = whereabouts.awaited.iter().copied().take(wire::MAX_LINE / 16).collect();
        let bytes = Whereabouts { call, awaited, ..*whereabouts }.to_bytes();
        self.send(&Message::new("whereabouts").with("value", hex::encode(bytes)))
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        Some(self.bell.as_fd())
    }

    fn finalize(&mut self) -> Result<()> {
        self.demand(&Message::new("finalize"), "finalize_ack")?;
        self.launcher_prints = false;
        Ok(())
    }

    fn abort(&mut self, code: i32, message: Option<&str>) -> ! {
        let abort = Message::new("abort").with("exitcode", code);
        let text = message.map_or("", |text| &text[..text.floor_char_boundary(wire::MAX_LINE / 4)]);
        if !(self.launcher_prints && self.send(&abort.clone().with("text", hex::encode(text))).is_ok()) {
            if let Some(message) = message {
                print_last_words(message);
                await_stderr_reader();
            }
            // Exiting before the launcher has acted could replace the job's status with one of its own.
            let patience = Timespec { tv_sec: 1, tv_nsec: 0 };
            let _ = self.send(&abort).and_then(|()| self.wait(PollFlags::RDHUP, Some(&patience)));
        }
        std::process::exit(exit_status(code).into())
    }
}

/// Launchers allow 63 characters. The key has at most 32, and comes last so that no two triples collide.
fn chunk_key(rank: u32, key: &str, index: usize) -> String {
    format!("r{rank}-{index}-{key}")
}

fn unexpected(what: impl ToString) -> Error {
    Error::Protocol(what.to_string())
}

fn number<T: std::str::FromStr>(name: &'static str) -> Result<T> {
    let invalid = |problem| Error::Environment { name, problem };
    let value = env::var_os(name).ok_or_else(|| invalid("is not set, though PMI_FD is".to_owned()))?;
    value.to_str().and_then(|text| text.parse().ok()).ok_or_else(|| invalid(format!("is {value:?}, not a number")))
}

/// Takes over the launcher's socket, and keeps it from programs that this rank starts.
fn adopt(descriptor: RawFd) -> Result<OwnedFd> {
    static ADOPTED: AtomicBool = AtomicBool::new(false);
    if ADOPTED.swap(true, Ordering::Relaxed) {
        return Err(Error::AlreadyConnected);
    }
    if !is_socket(descriptor) {
        let problem =
            format!("is {descriptor}, which is not an open socket (did a wrapper or a parent rank close it?)");
        return Err(Error::Environment { name: "PMI_FD", problem });
    }
    // SAFETY: the descriptor is open, the launcher passed it for this use alone, and `ADOPTED` admits one owner.
    let socket = unsafe { OwnedFd::from_raw_fd(descriptor) };
    fcntl_setfd(&socket, FdFlags::CLOEXEC)?;
    Ok(socket)
}

fn is_socket(descriptor: RawFd) -> bool {
    fs::metadata(format!("/proc/self/fd/{descriptor}")).is_ok_and(|file| file.file_type().is_socket())
}

/// Gives the launcher a moment to read standard error, as Hydra drops what is left in the pipe when a job aborts.
fn await_stderr_reader() {
    for _ in 0..100 {
        if !ioctl_fionread(io::stderr()).is_ok_and(|unread| unread > 0) {
            break;
        }
        thread::sleep(Duration::from_millis(2));
    }
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader, Write};
    use std::os::unix::net::UnixStream;

    use super::*;

    const GREETINGS: [&str; 4] =
        ["cmd=response_to_init\n", "cmd=my_kvsname kvsname=job\n", "cmd=appnum\n", "cmd=universe_size size=-1\n"];

    /// Rank 0 of 2, with a launcher that answers each request with the next of `replies` and then hangs up.
    fn scripted(replies: &'static [&str]) -> Pmi1 {
        let (ours, theirs) = UnixStream::pair().unwrap();
        thread::spawn(move || {
            let replies = GREETINGS.iter().chain(replies);
            for (reply, _) in replies.zip(BufReader::new(&theirs).lines()) {
                (&theirs).write_all(reply.as_bytes()).unwrap();
            }
        });
        Pmi1::join(ours.into(), 0, 2).unwrap()
    }

    #[test]
    fn a_barrier_may_end_during_a_get() {
        let mut client = scripted(&["", "cmd=barrier_out\ncmd=get_result value=.2a\n", ""]);
        client.barrier_enter().unwrap();
        assert!(!client.barrier_test().unwrap());
        assert_eq!(client.get(1, "answer").unwrap(), [42]);
        client.barrier().unwrap();
        assert!(client.barrier_test().unwrap());
    }

    #[test]
    fn notices_amid_a_get_are_kept_and_keep_the_descriptor_readable() {
        let mut client = scripted(&["cmd=notice lost=1 cause=6869\ncmd=notice\ncmd=get_result value=.2a\n", ""]);
        assert_eq!(client.get(1, "answer").unwrap(), [42]);
        for expected in [Some(Notice::Lost { rank: 1, cause: "hi".into() }), Some(Notice::Inquiry), None] {
            let mut watched = [PollFd::from_borrowed_fd(client.descriptor().unwrap(), PollFlags::IN)];
            assert_eq!(poll(&mut watched, Some(&Timespec::default())), Ok(expected.iter().len()));
            assert_eq!(client.notice().unwrap(), expected);
        }
    }

    #[test]
    fn host_names_stand_in_for_a_missing_map() {
        let mut client = scripted(&[
            "cmd=get_result rc=-1 value=unknown\n",
            "cmd=put_result\n",
            "cmd=barrier_out\n",
            "cmd=get_result value=.62\n",
            "cmd=get_result value=.61\n",
        ]);
        assert_eq!(client.hosts().unwrap(), [0, 1]);
    }

    #[test]
    fn failures_are_told_apart() {
        let mut client = scripted(&["cmd=get_result rc=1\n", "cmd=put_result rc=-1\n", ""]);
        assert!(matches!(client.put("two words", b""), Err(Error::BadKey(_))));
        assert!(matches!(client.get(1, "key"), Err(Error::Missing { rank: 1, .. })));
        assert!(matches!(client.put("key", b""), Err(Error::Protocol(_))));
        assert!(matches!(client.barrier(), Err(Error::Closed)));
    }
}
