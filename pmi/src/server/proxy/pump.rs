//! Gathering the ranks' output into whole lines, for the keeper to write.
//!
//! Only so many pieces may be on their way. When the job's reader stalls, ranks block in their own writes.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{io, mem};

use rustix::io::{Errno, read};
use tokio::net::unix::pipe;
use tokio::sync::{Semaphore, watch};
use tokio::task::JoinHandle;
use tokio::time::sleep;

use crate::server::link::Outbox;
use crate::server::protocol::{Piece, Report, Stream};

/// How many pieces may have been sent and not yet written.
const WINDOW: usize = 16;
/// A longer line is forwarded in pieces.
const LONGEST_LINE: usize = 1 << 20;
/// An unfinished line is taken for a prompt after this much silence.
const PROMPT_PAUSE: Duration = Duration::from_millis(250);
/// C's buffered streams write multiples of this, cut anywhere. What such a write leaves unfinished is no prompt.
const STDIO_BLOCK: usize = 4096;

struct Shared {
    keeper: Outbox,
    credits: Semaphore,
    /// Which of the job's streams nobody reads.
    closed: [AtomicBool; 2],
}

pub(super) struct Pumps {
    shared: Arc<Shared>,
    job_over: watch::Sender<bool>,
    /// Each returns its pipe's unfinished last line.
    tasks: Vec<JoinHandle<Piece>>,
}

impl Pumps {
    pub(super) fn new(keeper: Outbox) -> Self {
        let shared = Arc::new(Shared { keeper, credits: Semaphore::new(WINDOW), closed: Default::default() });
        Self { shared, job_over: watch::Sender::new(false), tasks: Vec::new() }
    }

    pub(super) fn forward(&mut self, rank: u32, stream: Stream, pipe: OwnedFd) -> io::Result<()> {
        let pump = Pump {
            pipe: pipe::Receiver::from_owned_fd(pipe)?,
            held: Piece { rank: Some(rank), stream, bytes: Vec::new() },
            shared: self.shared.clone(),
            job_over: self.job_over.subscribe(),
        };
        self.tasks.push(tokio::spawn(pump.run()));
        Ok(())
    }

    pub(super) fn credit(&self) {
        self.shared.credits.add_permits(1);
    }

    pub(super) fn close(&self, stream: Stream) {
        self.shared.closed[stream as usize].store(true, Ordering::Relaxed);
    }

    /// Has what is left sent, and then the proxy's last report.
    pub(super) fn finish(&mut self) {
        self.job_over.send_replace(true);
        let (tasks, keeper) = (mem::take(&mut self.tasks), self.shared.keeper.clone());
        tokio::spawn(async move {
            for task in tasks {
                if let Some(tail) = task.await.ok().filter(|tail| !tail.bytes.is_empty()) {
                    keeper.send(&Report::Tail(tail));
                }
            }
            keeper.send(&Report::Done);
        });
    }
}

struct Pump {
    pipe: pipe::Receiver,
    held: Piece,
    shared: Arc<Shared>,
    job_over: watch::Receiver<bool>,
}

impl Pump {
    /// Returning closes the pipe, so a rank whose output has no reader gets SIGPIPE as it would without us.
    async fn run(mut self) -> Piece {
        let mut maybe_prompt = false;
        while !self.shared.closed[self.held.stream as usize].load(Ordering::Relaxed) {
            match self.read() {
                Ok(count @ 1..) => {
                    let (bytes, old) = (&self.held.bytes, self.held.bytes.len() - count);
                    match bytes[old..].iter().rposition(|&byte| byte == b'\n') {
                        Some(newline) => self.pass_on(old + newline + 1).await,
                        None if bytes.len() > LONGEST_LINE => self.pass_on(bytes.len()).await,
                        None => {}
                    }
                    maybe_prompt = !self.held.bytes.is_empty() && count % STDIO_BLOCK != 0;
                }
                Err(Errno::AGAIN) if !*self.job_over.borrow() => tokio::select! {
                    biased;
                    _ = self.pipe.readable() => {
                        // The reads that follow go on until the pipe would block, so tell tokio that it does.
                        let _ = self.pipe.try_io(|| Err::<(), _>(io::ErrorKind::WouldBlock.into()));
                    }
                    _ = self.job_over.changed() => {}
                    () = sleep(PROMPT_PAUSE), if maybe_prompt => {
                        maybe_prompt = false;
                        self.pass_on(self.held.bytes.len()).await;
                    }
                },
                _ => break,
            }
        }
        self.held
    }

    /// Asks the kernel, as tokio may not yet have heard of the last bytes when the job ends.
    fn read(&mut self) -> Result<usize, Errno> {
        let mut buffer = [mem::MaybeUninit::uninit(); 64 << 10];
        let (bytes, _) = read(&self.pipe, &mut buffer)?;
        self.held.bytes.extend_from_slice(bytes);
        Ok(bytes.len())
    }

    async fn pass_on(&mut self, count: usize) {
        let rest = self.held.bytes.split_off(count);
        let piece = Piece { bytes: mem::replace(&mut self.held.bytes, rest), ..self.held };
        if let Ok(credit) = self.shared.credits.acquire().await {
            credit.forget();
            self.shared.keeper.send(&Report::Output(piece));
        }
    }
}
