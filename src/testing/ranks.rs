//! Starting a test's ranks, serving PMI to them, and waiting for them to exit.
//!
//! The launcher forks and takes over the process's signals, so it cannot run inside a test harness.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread;
use std::time::{Duration, Instant};

use rankwise_pmi::server::{Config, Event, Server, Stage};

/// How often to look for ranks that have exited.
const EXIT_POLL_INTERVAL: Duration = Duration::from_millis(5);
/// How long output may stay open once the ranks have gone. A process that one of them started can hold it.
const OUTPUT_DRAIN_LIMIT: Duration = Duration::from_secs(5);

/// A line from a rank's PMI socket, without its newline, or from its output.
enum Input {
    Request(usize, String),
    Output(usize, String),
}

/// A rank's process, which is killed when this is dropped.
struct Rank {
    process: Child,
    socket: UnixStream,
}

impl Rank {
    fn start(mut command: Command, rank: usize, ranks: usize, inputs: &Sender<Input>) -> io::Result<Self> {
        let ((socket, theirs), (output, their_output)) = (UnixStream::pair()?, io::pipe()?);
        let descriptor = theirs.as_raw_fd();
        command.env("PMI_RANK", rank.to_string()).env("PMI_SIZE", ranks.to_string());
        command.env("PMI_FD", descriptor.to_string());
        command.stdin(Stdio::null()).stdout(their_output.try_clone()?).stderr(their_output);
        // SAFETY: the closure calls only `fcntl` and `prctl`, which are async-signal-safe, and does not allocate.
        unsafe {
            command.pre_exec(move || {
                let failed = libc::fcntl(descriptor, libc::F_SETFD, 0) < 0
                    || libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL as libc::c_ulong) < 0;
                if failed { Err(io::Error::last_os_error()) } else { Ok(()) }
            })
        };
        let this = Self { process: command.spawn()?, socket };
        forward(this.socket.try_clone()?, inputs.clone(), move |text| Input::Request(rank, text))?;
        forward(output, inputs.clone(), move |text| Input::Output(rank, text))?;
        Ok(this)
    }

    fn send(&self, bytes: &[u8]) {
        // A rank that has gone is reported by its status.
        let _ = (&self.socket).write_all(bytes);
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
    inputs: Sender<Input>,
    wrap: impl Fn(String) -> Input + Send + 'static,
) -> io::Result<()> {
    let mut texts = BufReader::new(source).split(b'\n').map_while(Result::ok);
    let pass_on = move || texts.try_for_each(|text| inputs.send(wrap(String::from_utf8_lossy(&text).into())));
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
    let (sender, inputs) = mpsc::channel();
    let started = (0..ranks).map(|rank| Rank::start(command()?, rank, ranks, &sender)).collect::<io::Result<_>>();
    let outcome = supervise(started.map_err(|error| format!("cannot start a rank: {error}"))?, &inputs, limit);
    drop(sender);
    let start = Instant::now();
    while let Ok(input) = inputs.recv_timeout(OUTPUT_DRAIN_LIMIT.saturating_sub(start.elapsed())) {
        if let Input::Output(rank, text) = input {
            show(rank, &text);
        }
    }
    outcome
}

fn supervise(mut ranks: Vec<Rank>, inputs: &Receiver<Input>, limit: Duration) -> Result<(), String> {
    let mut server = Server::new(Config::single_host("test", ranks.len() as u32));
    let (mut in_barrier, start) = (0, Instant::now());
    while start.elapsed() < limit {
        match inputs.recv_timeout(EXIT_POLL_INTERVAL) {
            Ok(Input::Output(rank, text)) => show(rank, &text),
            Ok(Input::Request(rank, request)) => {
                server.receive(rank as u32, format!("{request}\n").as_bytes());
                while let Some(event) = server.poll(rank as u32).map_err(|bad| format!("rank {rank} sent {bad}"))? {
                    match event {
                        Event::EnteredBarrier { .. } => in_barrier += 1,
                        Event::Aborted { code, .. } => return Err(format!("rank {rank} aborted with status {code}")),
                        Event::Put { .. } | Event::UsesOtherLibrary | Event::Finalized => {}
                    }
                }
                if in_barrier == ranks.len() {
                    in_barrier = 0;
                    server.release_barrier();
                }
                server.take_outgoing().iter().for_each(|reply| ranks[reply.rank as usize].send(&reply.bytes));
            }
            Err(RecvTimeoutError::Timeout | RecvTimeoutError::Disconnected) => {}
        }
        let mut running = false;
        for (rank, Rank { process, .. }) in ranks.iter_mut().enumerate() {
            match process.try_wait().map_err(|error| error.to_string())? {
                None => running = true,
                Some(status) if !status.success() => return Err(format!("rank {rank} ended with {status}")),
                Some(_) if server.rank_exited(rank as u32) == Stage::Finalized => {}
                Some(_) => return Err(format!("rank {rank} exited early, or its copy of the test never ran this job")),
            }
        }
        if !running {
            return Ok(());
        }
    }
    Err(format!("it was still running after {limit:?}; look for a deadlock, or raise its time_limit"))
}
