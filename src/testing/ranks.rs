//! Starting a test's ranks, and seeing them to their end.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread;
use std::time::{Duration, Instant};

use super::server::{Reply, Server};

/// How often to look for ranks that have exited.
const GLANCE: Duration = Duration::from_millis(5);
/// How long output may stay open once the ranks have gone. A process that one of them started can hold it.
const LAST_WORDS: Duration = Duration::from_secs(5);

/// A line from a rank.
enum Line {
    Request(usize, String),
    Output(usize, String),
}

/// A rank's process, which is killed when this is dropped.
struct Rank {
    process: Child,
    socket: UnixStream,
}

impl Rank {
    fn start(mut command: Command, rank: usize, ranks: usize, lines: &Sender<Line>) -> io::Result<Self> {
        let ((socket, theirs), (output, their_output)) = (UnixStream::pair()?, io::pipe()?);
        let descriptor = theirs.as_raw_fd();
        command.env("PMI_RANK", rank.to_string()).env("PMI_SIZE", ranks.to_string());
        command.env("PMI_FD", descriptor.to_string());
        command.stdin(Stdio::null()).stdout(their_output.try_clone()?).stderr(their_output);
        // SAFETY: between fork and exec this makes only two system calls, which keep the socket and tie the rank to us.
        unsafe {
            command.pre_exec(move || {
                let failed = libc::fcntl(descriptor, libc::F_SETFD, 0) < 0
                    || libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL as libc::c_ulong) < 0;
                if failed { Err(io::Error::last_os_error()) } else { Ok(()) }
            })
        };
        let this = Self { process: command.spawn()?, socket };
        forward(this.socket.try_clone()?, lines.clone(), move |text| Line::Request(rank, text))?;
        forward(output, lines.clone(), move |text| Line::Output(rank, text))?;
        Ok(this)
    }

    fn tell(&self, reply: &str) {
        // A rank that has gone is reported by its status.
        let _ = (&self.socket).write_all(format!("{reply}\n").as_bytes());
    }
}

impl Drop for Rank {
    fn drop(&mut self) {
        // Neither fails for a child of ours.
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

fn forward(
    source: impl Read + Send + 'static,
    lines: Sender<Line>,
    wrap: impl Fn(String) -> Line + Send + 'static,
) -> io::Result<()> {
    let mut texts = BufReader::new(source).split(b'\n').map_while(Result::ok);
    let pass_on = move || texts.try_for_each(|text| lines.send(wrap(String::from_utf8_lossy(&text).into())));
    thread::Builder::new().spawn(pass_on).map(drop)
}

fn show(rank: usize, text: &str) {
    // Each rank's copy of the test harness announces itself.
    if !matches!(text, "" | "running 1 test") {
        println!("[{rank}] {text}");
    }
}

/// Runs a job to its end, or says why it failed.
pub(super) fn run(ranks: usize, limit: Duration, command: impl Fn() -> io::Result<Command>) -> Result<(), String> {
    let (sender, lines) = mpsc::channel();
    let started = (0..ranks).map(|rank| Rank::start(command()?, rank, ranks, &sender)).collect::<io::Result<_>>();
    let outcome = supervise(started.map_err(|error| format!("cannot start a rank: {error}"))?, &lines, limit);
    drop(sender);
    let start = Instant::now();
    while let Ok(line) = lines.recv_timeout(LAST_WORDS.saturating_sub(start.elapsed())) {
        if let Line::Output(rank, text) = line {
            show(rank, &text);
        }
    }
    outcome
}

fn supervise(mut ranks: Vec<Rank>, lines: &Receiver<Line>, limit: Duration) -> Result<(), String> {
    let (mut server, start) = (Server::new(ranks.len()), Instant::now());
    while start.elapsed() < limit {
        match lines.recv_timeout(GLANCE) {
            Ok(Line::Output(rank, text)) => show(rank, &text),
            Ok(Line::Request(rank, request)) => match server.handle(rank, &request)? {
                Reply::Nobody => {}
                Reply::Sender(reply) => ranks[rank].tell(&reply),
                Reply::Everybody(reply) => ranks.iter().for_each(|rank| rank.tell(&reply)),
            },
            Err(RecvTimeoutError::Timeout | RecvTimeoutError::Disconnected) => {}
        }
        let mut running = false;
        for (rank, Rank { process, .. }) in ranks.iter_mut().enumerate() {
            match process.try_wait().map_err(|error| error.to_string())? {
                None => running = true,
                Some(status) if !status.success() => return Err(format!("rank {rank} ended with {status}")),
                Some(_) if server.is_finalized(rank) => {}
                Some(_) => return Err(format!("rank {rank} exited early, or its copy of the test never ran this job")),
            }
        }
        if !running {
            return Ok(());
        }
    }
    Err(format!("it was still running after {limit:?}; look for a deadlock, or raise its time_limit"))
}
