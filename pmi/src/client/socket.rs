//! The PMI-1 and PMI-2 client, on a socket inherited from the launcher.

use std::collections::VecDeque;
use std::os::fd::{AsFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::fs::FileTypeExt;
use std::{env, fs};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, FdFlags, fcntl_setfd, retry_on_intr};
use rustix::net::sockopt::socket_peercred;
use rustix::net::{RecvFlags, SendFlags, recv, send};
use rustix::process::Pid;

use super::doorbell::Doorbell;
use super::read_watch::ReadWatch;
use super::{
    Client, Notice, abort_exit_status, await_stderr_reader, check_key, exchange_host_names, print_abort_message,
};
use crate::detect::LAUNCHER_NAME;
use crate::wire::{self, Decoder, Dialect, Message, chunk_key, extension};
use crate::{Error, Result, mapping};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Barrier {
    Outside,
    Waiting,
    /// The launcher has ended it, but `barrier_test` has not yet returned that.
    Released,
}

pub(super) struct Socket {
    socket: OwnedFd,
    dialect: Dialect,
    decoder: Decoder,
    rank: u32,
    size: u32,
    appnum: u32,
    universe_size: Option<u32>,
    notices: VecDeque<Notice>,
    doorbell: Doorbell,
    /// The name of the job's key-value space.
    kvs_name: String,
    barrier: Barrier,
    /// Set while the launcher may not have read our entry into the barrier.
    read_watch: Option<ReadWatch>,
    /// Whether the launcher is `rankwise run`, which sends notices and prints an abort's message.
    has_extensions: bool,
    /// Whether it had them before this rank finalized.
    may_rejoin: bool,
}

impl Socket {
    pub(super) fn from_environment(dialect: Dialect) -> Result<Self> {
        let (rank, size) = (number("PMI_RANK")?, number("PMI_SIZE")?);
        if rank >= size {
            return Err(Error::Environment { name: "PMI_RANK", problem: format!("is {rank} in a job of {size}") });
        }
        Self::join(adopt(number("PMI_FD")?)?, dialect, rank, size)
    }

    fn join(socket: OwnedFd, dialect: Dialect, rank: u32, size: u32) -> Result<Self> {
        let mut this = Self {
            doorbell: Doorbell::new(&socket)?,
            socket,
            dialect: Dialect::Pmi1, // PMI-2 also begins with an `init` in PMI-1
            decoder: Decoder::default(),
            rank,
            size,
            appnum: 0,
            universe_size: None,
            notices: VecDeque::new(),
            kvs_name: String::new(),
            barrier: Barrier::Outside,
            read_watch: None,
            has_extensions: false,
            may_rejoin: false,
        };
        if dialect == Dialect::Pmi1 { this.init_pmi1() } else { this.init_pmi2() }?;
        Ok(this)
    }

    fn init(&mut self, version: u32, subversion: u32) -> Result<Message> {
        let init = Message::new("init").with("pmi_version", version).with("pmi_subversion", subversion);
        self.request_ok(&init)
    }

    // A launcher replies -1 for a number that it does not know, which parses as `None`.
    fn init_pmi1(&mut self) -> Result<()> {
        self.has_extensions = self.init(1, 1)?.field("launcher") == Some(LAUNCHER_NAME);
        self.kvs_name = self.request_field("get_my_kvsname", "kvsname")?;
        self.appnum = self.request(&Message::new("get_appnum"))?.number("appnum").unwrap_or(0);
        self.universe_size = self.request(&Message::new("get_universe_size"))?.number("size");
        if self.has_extensions { self.send(&Message::new(extension::SUBSCRIBE)) } else { Ok(()) }
    }

    fn init_pmi2(&mut self) -> Result<()> {
        self.init(2, 0)?;
        self.dialect = Dialect::Pmi2;
        let job = env::var("PMI_JOBID").unwrap_or_default();
        let init = Message::new("fullinit").with("pmijobid", job).with("pmirank", self.rank).with("threaded", "FALSE");
        self.appnum = self.request_ok(&init)?.number("appnum").unwrap_or(0);
        self.kvs_name = self.request_field("job-getid", "jobid")?;
        self.universe_size = self.attribute("universeSize")?.and_then(|size| size.parse().ok());
        Ok(())
    }

    /// The name of a command in the launcher's dialect.
    fn command_name(&self, pmi1: &'static str, pmi2: &'static str) -> &'static str {
        if self.dialect == Dialect::Pmi1 { pmi1 } else { pmi2 }
    }

    fn send(&mut self, message: &Message) -> Result<()> {
        self.read_watch.take().map_or(Ok(()), ReadWatch::wait)?;
        let line = message.encode(self.dialect);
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
            match self.decoder.pop(self.dialect).map_err(unexpected)? {
                Some(message) => {
                    match message.command() {
                        extension::RANK_LOST => {
                            let loss =
                                message.number("rank").filter(|&rank| rank < self.size).zip(message.text("cause"));
                            let (rank, cause) = loss.ok_or_else(|| unexpected(&message))?;
                            self.notices.push_back(Notice::Lost { rank, cause });
                        }
                        command if command != self.command_name("barrier_out", "kvs-fence-response") => {
                            return Ok(Some(message));
                        }
                        _ if self.barrier == Barrier::Waiting && message.succeeded() => {
                            (self.barrier, self.read_watch) = (Barrier::Released, None);
                        }
                        _ => return Err(unexpected(message)),
                    }
                    self.update_doorbell()?;
                }
                None => match retry_on_intr(|| recv(&self.socket, &mut buffer, RecvFlags::DONTWAIT)) {
                    Err(Errno::AGAIN) => return Ok(None),
                    Ok((0, _)) => return Err(Error::Closed),
                    received => self.decoder.feed(&buffer[..received?.0]),
                },
            }
        }
    }

    fn update_doorbell(&mut self) -> Result<()> {
        Ok(self.doorbell.set(self.barrier == Barrier::Released || !self.notices.is_empty())?)
    }

    /// Reads notices and the end of a barrier. No request is outstanding, so a reply is an error.
    fn receive_events(&mut self) -> Result<()> {
        self.try_receive()?.map_or(Ok(()), |message| Err(unexpected(message)))
    }

    /// Sends a request and waits for its reply, which may be a refusal.
    fn request(&mut self, request: &Message) -> Result<Message> {
        let answer = match (self.dialect, request.command()) {
            (Dialect::Pmi2, command) => format!("{command}-response"),
            (_, "init") => "response_to_init".to_owned(),
            (_, "finalize") => "finalize_ack".to_owned(),
            (_, command) => command.strip_prefix("get_").map_or_else(|| format!("{command}_result"), str::to_owned),
        };
        self.send(request)?;
        loop {
            match self.try_receive()? {
                Some(reply) if reply.command() == answer => return Ok(reply),
                Some(reply) => return Err(unexpected(reply)),
                None => self.wait(PollFlags::IN, None)?,
            }
        }
    }

    /// Like [`request`](Self::request), but a refusal is an error.
    fn request_ok(&mut self, request: &Message) -> Result<Message> {
        let reply = self.request(request)?;
        if reply.succeeded() { Ok(reply) } else { Err(unexpected(reply)) }
    }

    fn request_field(&mut self, command: &str, key: &str) -> Result<String> {
        let reply = self.request_ok(&Message::new(command))?;
        reply.field(key).map(str::to_owned).ok_or_else(|| unexpected(reply))
    }

    fn value(&mut self, request: Message, key: &str) -> Result<Option<String>> {
        let reply = self.request(&request.with("key", key))?;
        let is_found = reply.succeeded() && reply.field("found").is_none_or(|found| found.eq_ignore_ascii_case("true"));
        Ok(reply.field("value").filter(|_| is_found).map(str::to_owned))
    }

    /// Reads a key from the key-value space.
    fn look_up(&mut self, key: &str) -> Result<Option<String>> {
        match self.dialect {
            Dialect::Pmi1 => self.value(Message::new("get").with("kvsname", &self.kvs_name), key),
            Dialect::Pmi2 => self.value(Message::new("kvs-get").with("jobid", &self.kvs_name).with("srcid", -1), key),
        }
    }

    fn enter(&mut self, barrier: &Message) -> Result<()> {
        if self.barrier == Barrier::Outside {
            let read_watch = ReadWatch::for_next_write(&self.socket)?;
            self.send(barrier)?;
            (self.barrier, self.read_watch) = (Barrier::Waiting, Some(read_watch));
        }
        Ok(())
    }

    /// Reads a job attribute, which PMI-1 keeps in the key-value space.
    fn attribute(&mut self, key: &str) -> Result<Option<String>> {
        match self.dialect {
            Dialect::Pmi1 => self.look_up(key),
            Dialect::Pmi2 => self.value(Message::new("info-getjobattr"), key),
        }
    }
}

impl Client for Socket {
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

    fn launcher_pid(&self) -> Option<Pid> {
        socket_peercred(&self.socket).ok().map(|peer| peer.pid)
    }

    fn hosts(&mut self) -> Result<Vec<u32>> {
        match self.attribute(mapping::KEY)?.and_then(|text| mapping::parse(&text, self.size as usize)) {
            Some(hosts) => Ok(hosts),
            None => exchange_host_names(self),
        }
    }

    fn put(&mut self, key: &str, value: &[u8]) -> Result<()> {
        check_key(key)?;
        for (index, chunk) in wire::to_chunks(value).enumerate() {
            let put = match self.dialect {
                Dialect::Pmi1 => Message::new("put").with("kvsname", &self.kvs_name),
                Dialect::Pmi2 => Message::new("kvs-put"),
            };
            self.request_ok(&put.with("key", chunk_key(self.rank, key, index)).with("value", chunk))?;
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
        self.enter(&Message::new(self.command_name("barrier_in", "kvs-fence")))
    }

    fn barrier_enter_optional(&mut self) -> Result<()> {
        if self.has_extensions {
            self.enter(&Message::new("barrier_in").with("optional", 1))
        } else {
            self.barrier_enter()
        }
    }

    fn absent_ranks(&mut self) -> Result<Vec<u32>> {
        match self.has_extensions.then(|| self.get(0, extension::ABSENT_KEY)) {
            None | Some(Err(Error::Missing { .. })) => Ok(Vec::new()),
            Some(bytes) => postcard::from_bytes(&bytes?).map_err(unexpected),
        }
    }

    fn barrier_test(&mut self) -> Result<bool> {
        let received = self.receive_events();
        if self.barrier != Barrier::Released {
            received?;
        } else {
            self.barrier = Barrier::Outside;
            self.update_doorbell()?;
        }
        Ok(self.barrier == Barrier::Outside)
    }

    fn notice(&mut self) -> Result<Option<Notice>> {
        let received = self.receive_events();
        let notice = self.notices.pop_front();
        self.update_doorbell()?;
        notice.map_or(received.map(|()| None), |notice| Ok(Some(notice)))
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        Some(self.doorbell.as_fd())
    }

    fn finalize(&mut self) -> Result<()> {
        self.request_ok(&Message::new("finalize"))?;
        self.may_rejoin = std::mem::take(&mut self.has_extensions);
        Ok(())
    }

    fn rejoin(&mut self) -> Result<()> {
        if self.may_rejoin { self.init_pmi1() } else { Err(Error::HasLeft) }
    }

    fn abort(&mut self, code: i32, message: Option<&str>) -> ! {
        let abort = match self.dialect {
            Dialect::Pmi1 => Message::new("abort").with("exitcode", code),
            Dialect::Pmi2 => Message::new("abort").with("isworld", "TRUE").with("msg", format_args!("code {code}")),
        };
        let text = message.map_or("", |text| &text[..text.floor_char_boundary(wire::MAX_LINE / 4)]);
        if !(self.has_extensions && self.send(&abort.clone().with("text", hex::encode(text))).is_ok()) {
            if let Some(message) = message {
                print_abort_message(message);
                await_stderr_reader();
            }
            // Exiting before the launcher has acted could replace the job's status with one of its own.
            let limit = Timespec { tv_sec: 1, tv_nsec: 0 };
            let _ = self.send(&abort).and_then(|()| self.wait(PollFlags::RDHUP, Some(&limit)));
        }
        std::process::exit(abort_exit_status(code).into())
    }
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
    if !is_socket(descriptor) {
        let problem = format!("is {descriptor}, which is not an open socket (did a wrapper close it?)");
        return Err(Error::Environment { name: "PMI_FD", problem });
    }
    // SAFETY: the descriptor is open, the launcher passed it for this use alone, and `connect` gets here only once.
    let socket = unsafe { OwnedFd::from_raw_fd(descriptor) };
    fcntl_setfd(&socket, FdFlags::CLOEXEC)?;
    Ok(socket)
}

fn is_socket(descriptor: RawFd) -> bool {
    fs::metadata(format!("/proc/self/fd/{descriptor}")).is_ok_and(|file| file.file_type().is_socket())
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader, Write};
    use std::os::unix::net::UnixStream;
    use std::thread;

    use super::*;

    const INIT_REPLIES: [&str; 4] =
        ["cmd=response_to_init\n", "cmd=my_kvsname kvsname=job\n", "cmd=appnum\n", "cmd=universe_size size=-1\n"];

    /// Rank 0 of 2, with a launcher that answers each request with the next of `replies` and then hangs up.
    fn with_scripted_launcher(replies: &'static [&str]) -> Socket {
        let (ours, theirs) = UnixStream::pair().unwrap();
        thread::spawn(move || {
            let replies = INIT_REPLIES.iter().chain(replies);
            for (reply, _) in replies.zip(BufReader::new(&theirs).lines()) {
                (&theirs).write_all(reply.as_bytes()).unwrap();
            }
        });
        Socket::join(ours.into(), Dialect::Pmi1, 0, 2).unwrap()
    }

    #[test]
    fn a_barrier_may_end_during_a_get() {
        let mut client = with_scripted_launcher(&["", "cmd=barrier_out\ncmd=get_result value=.2a\n", ""]);
        client.barrier_enter().unwrap();
        assert!(!client.barrier_test().unwrap());
        assert_eq!(client.get(1, "answer").unwrap(), [42]);
        client.barrier().unwrap();
        assert!(client.barrier_test().unwrap());
    }

    #[test]
    fn notices_amid_a_get_are_kept_and_keep_the_descriptor_readable() {
        let mut client = with_scripted_launcher(&["cmd=lost rank=1 cause=6869\ncmd=get_result value=.2a\n", ""]);
        assert_eq!(client.get(1, "answer").unwrap(), [42]);
        for expected in [Some(Notice::Lost { rank: 1, cause: "hi".into() }), None] {
            let mut watched = [PollFd::from_borrowed_fd(client.descriptor().unwrap(), PollFlags::IN)];
            assert_eq!(poll(&mut watched, Some(&Timespec::default())), Ok(expected.iter().len()));
            assert_eq!(client.notice().unwrap(), expected);
        }
    }

    #[test]
    fn host_names_stand_in_for_a_missing_map() {
        let mut client = with_scripted_launcher(&[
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
        let mut client = with_scripted_launcher(&["cmd=get_result rc=1\n", "cmd=put_result rc=-1\n", ""]);
        assert!(matches!(client.put("two words", b""), Err(Error::BadKey(_))));
        assert!(matches!(client.get(1, "key"), Err(Error::Missing { rank: 1, .. })));
        assert!(matches!(client.put("key", b""), Err(Error::Protocol(_))));
        assert!(matches!(client.barrier(), Err(Error::Closed)));
    }
}
