//! The process that runs the job: it starts the ranks, answers them, and decides when and how the job ends.

use std::collections::HashMap;
use std::os::unix::net;
use std::sync::Arc;
use std::time::{Duration, SystemTime};
use std::{future, io, process};

use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags, recv, send};
use rustix::process::{Pid, Signal, WaitOptions, WaitStatus, kill_process, setpgid, wait};
use tokio::io::Interest;
use tokio::net::UnixStream;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};

use super::Job;
use super::descendants::Descendants;
use super::failure::Failure;
use super::front::{DELIVERED, FATAL};
use super::output::{Output, Stream};
use super::service::{Reply, Service};
use super::spawn::{Process, Spawner};
use crate::wire::{Decoder, Message};

/// How long ranks have between SIGTERM and SIGKILL once another has failed.
const FAILURE_GRACE: Duration = Duration::from_secs(1);
/// How long ranks have to act on a fatal signal from outside.
const SIGNAL_GRACE: Duration = Duration::from_secs(3);
/// How long the ranks' own children, such as a `tee`, have to finish after the last rank.
const LINGER: Duration = Duration::from_millis(500);

/// Runs the job and returns its status. `front` brings signals, and closes if the front is killed.
pub(super) fn run(job: &Job, front: net::UnixStream) -> Result<u8, Failure> {
    // Under another name, the keeper survives `killall -9 rankwise` for long enough to clean up.
    rustix::thread::set_name(c"rank-keeper")?;
    let descendants = Descendants::adopt()?;
    let mut spawner = Spawner::new(job)?;
    let processes = (0..job.ranks.get()).map(|rank| spawner.spawn(rank)).collect::<Result<_, _>>()?;
    // Likewise, in a group of its own, a SIGKILL for the front's whole group.
    setpgid(None, None)?;

    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let front = Front(register(front)?);
        let mut output = Output::start(job.label)?;
        let mut keeper = Keeper::new(processes, &mut output)?;
        keeper.supervise(&front).await?;
        drop(descendants);

        // Output waits for a slow reader, but not once the user has asked to stop.
        let impatience = async {
            let signal = match keeper.interrupted {
                Some(signal) => signal,
                None => front.fatal_signal().await,
            };
            tokio::time::sleep(LINGER).await;
            Failure::Interrupted(signal).status()
        };
        tokio::select! {
            written = output.finish(keeper.failure.as_ref()) => written.map_err(Failure::Output)?,
            status = impatience => return Ok(status),
        }
        Ok(keeper.failure.map_or(0, |failure| failure.status()))
    })
}

/// The keeper's line to the front.
struct Front(UnixStream);

impl Front {
    /// The next signal, and whether the ranks have had it. The front's death reads as SIGKILL.
    async fn signal(&self) -> (i32, bool) {
        let mut byte = [0];
        match self.0.async_io(Interest::READABLE, || Ok(rustix::io::read(&self.0, &mut byte)?)).await {
            Ok(1) => (i32::from(byte[0] & !DELIVERED), byte[0] & DELIVERED != 0),
            _ => (libc::SIGKILL, false),
        }
    }

    async fn fatal_signal(&self) -> i32 {
        loop {
            let (signal, _) = self.signal().await;
            if is_fatal(signal) {
                return signal;
            }
        }
    }
}

fn is_fatal(signal: i32) -> bool {
    signal == libc::SIGKILL || FATAL.contains(&signal)
}

struct Connection {
    socket: Arc<UnixStream>,
    decoder: Decoder,
}

struct Keeper {
    service: Service,
    connections: Vec<Connection>,
    /// The ranks whose sockets have something to read.
    readable: mpsc::Receiver<u32>,
    running: HashMap<Pid, u32>,
    /// The first failure.
    failure: Option<Failure>,
    /// The last fatal signal from outside.
    interrupted: Option<i32>,
    /// When whatever still runs will be killed.
    deadline: Option<Instant>,
}

impl Keeper {
    fn new(processes: Vec<Process>, output: &mut Output) -> io::Result<Self> {
        let (announce, readable) = mpsc::channel(processes.len());
        let (mut connections, mut running) = (Vec::new(), HashMap::new());
        for (rank, process) in (0..).zip(processes) {
            output.forward(rank, Stream::Out, process.stdout)?;
            output.forward(rank, Stream::Err, process.stderr)?;
            let socket = Arc::new(register(process.pmi)?);
            tokio::spawn(watch(rank, socket.clone(), announce.clone()));
            connections.push(Connection { socket, decoder: Decoder::default() });
            running.insert(process.pid, rank);
        }
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros();
        let service = Service::new(format!("rankwise_{}_{now}", process::id()), running.len() as u32);
        Ok(Self { service, connections, readable, running, failure: None, interrupted: None, deadline: None })
    }

    /// Returns when no process is left, or the time has come to kill those that are.
    async fn supervise(&mut self, front: &Front) -> io::Result<()> {
        let mut child_exited = signal(SignalKind::child())?;
        self.reap();
        while !self.running.is_empty() || Descendants::exist() {
            let deadline = self.deadline;
            let expired = async move {
                match deadline {
                    Some(deadline) => sleep_until(deadline).await,
                    None => future::pending().await,
                }
            };
            // A death is seen before the aborts that it causes.
            tokio::select! {
                biased;
                () = expired => break,
                (signal, delivered) = front.signal() => self.pass_signal(signal, delivered),
                _ = child_exited.recv() => self.reap(),
                Some(rank) = self.readable.recv() => self.serve(rank),
            }
            if self.interrupted == Some(libc::SIGKILL) {
                self.failure.get_or_insert(Failure::LauncherKilled(libc::SIGKILL));
                break;
            }
        }
        if !self.running.is_empty() && self.failure.is_none() {
            self.failure = self.interrupted.map(Failure::Interrupted);
        }
        Ok(())
    }

    fn pass_signal(&mut self, signal: i32, delivered: bool) {
        if let Some(signal) = Signal::from_named_raw(signal).filter(|_| !delivered) {
            self.signal_ranks(signal, None);
        }
        if is_fatal(signal) {
            self.interrupted = Some(signal);
            self.end_within(SIGNAL_GRACE);
        }
    }

    fn signal_ranks(&self, signal: Signal, except: Option<u32>) {
        for (&pid, _) in self.running.iter().filter(|&(_, &rank)| Some(rank) != except) {
            // This fails only for a rank that has changed its user, and nothing can be done about that.
            let _ = kill_process(pid, signal);
        }
    }

    fn end_within(&mut self, time: Duration) {
        let deadline = Instant::now() + time;
        self.deadline = Some(self.deadline.map_or(deadline, |earlier| earlier.min(deadline)));
    }

    /// Ends the job, unless it is ending already. The rank at fault is left to exit by itself.
    fn fail(&mut self, rank: u32, failure: Failure) {
        self.failure.get_or_insert(failure);
        if self.deadline.is_none() {
            self.signal_ranks(Signal::TERM, Some(rank));
            self.end_within(FAILURE_GRACE);
        }
    }

    fn reap(&mut self) {
        while let Ok(Some((pid, status))) = wait(WaitOptions::NOHANG) {
            if let Some(rank) = self.running.remove(&pid) {
                self.serve(rank); // its last request may explain its exit
                self.judge(rank, status);
            }
        }
        if self.running.is_empty() {
            self.end_within(LINGER);
        }
    }

    fn judge(&mut self, rank: u32, status: WaitStatus) {
        match (status.terminating_signal(), status.exit_status()) {
            (Some(signal), _) => self.fail(rank, Failure::Killed { rank, signal }),
            (_, Some(status @ 1..)) => {
                let failure = Failure::Exited { rank, status: status as u8 };
                // The others no longer need a rank that has finalised, and may still be writing their results.
                if self.service.is_finalised(rank) {
                    self.failure.get_or_insert(failure);
                } else {
                    self.fail(rank, failure);
                }
            }
            _ => {}
        }
        if let Err(failure) = self.service.leave(rank) {
            self.fail(rank, failure);
        }
    }

    fn serve(&mut self, rank: u32) {
        if let Err(failure) = self.try_serve(rank) {
            self.fail(rank, failure);
        }
    }

    /// Answers all that a rank has sent. A closed socket is no failure: the rank's exit tells.
    fn try_serve(&mut self, rank: u32) -> Result<(), Failure> {
        let mut buffer = [0; 4096];
        loop {
            let connection = &mut self.connections[rank as usize];
            match connection.decoder.pop().map_err(|malformed| Failure::Protocol(rank, format!("sent {malformed}")))? {
                Some(request) => match self.service.handle(rank, &request)? {
                    Reply::Nobody => {}
                    Reply::Sender(reply) => self.reply(rank, &reply)?,
                    Reply::Everybody(reply) => {
                        (0..self.connections.len() as u32).try_for_each(|rank| self.reply(rank, &reply))?;
                    }
                },
                None => match recv(&connection.socket, &mut buffer, RecvFlags::DONTWAIT) {
                    Ok((count @ 1.., _)) => connection.decoder.feed(&buffer[..count]),
                    _ => return Ok(()),
                },
            }
        }
    }

    /// A client reads each reply before it asks again, so its socket always has room.
    fn reply(&self, rank: u32, reply: &Message) -> Result<(), Failure> {
        let line = reply.to_line();
        match send(&self.connections[rank as usize].socket, &line, SendFlags::DONTWAIT | SendFlags::NOSIGNAL) {
            Ok(sent) if sent == line.len() => Ok(()),
            Err(Errno::PIPE | Errno::CONNRESET) => Ok(()),
            _ => Err(Failure::Protocol(rank, "does not read the answers to its PMI requests".to_owned())),
        }
    }
}

fn register(socket: net::UnixStream) -> io::Result<UnixStream> {
    socket.set_nonblocking(true)?;
    UnixStream::from_std(socket)
}

/// Announces each time that a rank's socket becomes readable.
async fn watch(rank: u32, socket: Arc<UnixStream>, announce: mpsc::Sender<u32>) {
    while let Ok(ready) = socket.ready(Interest::READABLE).await {
        // The keeper will read until the socket would block, so tell tokio that it does.
        let _ = socket.try_io(Interest::READABLE, || Err::<(), _>(io::ErrorKind::WouldBlock.into()));
        if announce.send(rank).await.is_err() || ready.is_read_closed() {
            break;
        }
    }
}
