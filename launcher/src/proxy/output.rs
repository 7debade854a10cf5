//! Gathering the ranks' output into whole lines, for the server to write.
//!
//! Flow control is by credits: when the job's reader stalls, the proxy stops reading, and ranks block in their own
//! writes.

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

use crate::link::LinkSender;
use crate::protocol::{Chunk, Stream, ToServer};

/// How many chunks may have been sent and not yet written.
const CREDITS: usize = 16;
/// A longer line is forwarded in chunks.
const LONGEST_LINE: usize = 1 << 20;
/// An unfinished line is taken for a prompt after this much silence.
const PROMPT_PAUSE: Duration = Duration::from_millis(250);
/// C's buffered streams write multiples of this, cut anywhere. What such a write leaves unfinished is no prompt.
const STDIO_BLOCK: usize = 4096;

struct Shared {
    server: LinkSender,
    credits: Semaphore,
    /// Which of the job's streams nobody reads.
    closed: [AtomicBool; 2],
}

pub(super) struct OutputForwarder {
    shared: Arc<Shared>,
    job_over: watch::Sender<bool>,
    /// Each returns its pipe's unfinished last line.
    tasks: Vec<JoinHandle<Chunk>>,
}

impl OutputForwarder {
    pub(super) fn new(server: LinkSender) -> Self {
        let shared = Arc::new(Shared { server, credits: Semaphore::new(CREDITS), closed: Default::default() });
        Self { shared, job_over: watch::Sender::new(false), tasks: Vec::new() }
    }

    pub(super) fn forward(&mut self, rank: u32, stream: Stream, pipe: OwnedFd) -> io::Result<()> {
        let reader = PipeReader {
            pipe: pipe::Receiver::from_owned_fd(pipe)?,
            buffered: Chunk { rank: Some(rank), stream, bytes: Vec::new() },
            shared: self.shared.clone(),
            job_over: self.job_over.subscribe(),
        };
        self.tasks.push(tokio::spawn(reader.run()));
        Ok(())
    }

    pub(super) fn add_credit(&self) {
        self.shared.credits.add_permits(1);
    }

    pub(super) fn close(&self, stream: Stream) {
        self.shared.closed[stream as usize].store(true, Ordering::Relaxed);
    }

    /// Sends the rest of the output in the background, and then [`ToServer::Done`].
    pub(super) fn finish(&mut self) {
        self.job_over.send_replace(true);
        let (tasks, server) = (mem::take(&mut self.tasks), self.shared.server.clone());
        tokio::spawn(async move {
            for task in tasks {
                if let Some(tail) = task.await.ok().filter(|tail| !tail.bytes.is_empty()) {
                    server.send(&ToServer::Tail(tail));
                }
            }
            server.send(&ToServer::Done);
        });
    }
}

struct PipeReader {
    pipe: pipe::Receiver,
    buffered: Chunk,
    shared: Arc<Shared>,
    job_over: watch::Receiver<bool>,
}

impl PipeReader {
    /// Returning closes the pipe, so a rank whose output has no reader gets SIGPIPE as it would without us.
    async fn run(mut self) -> Chunk {
        let mut maybe_prompt = false;
        while !self.shared.closed[self.buffered.stream as usize].load(Ordering::Relaxed) {
            match self.read() {
                Ok(count @ 1..) => {
                    let (bytes, old) = (&self.buffered.bytes, self.buffered.bytes.len() - count);
                    match bytes[old..].iter().rposition(|&byte| byte == b'\n') {
                        Some(newline) => self.send(old + newline + 1).await,
                        None if bytes.len() > LONGEST_LINE => self.send(bytes.len()).await,
                        None => {}
                    }
                    maybe_prompt = !self.buffered.bytes.is_empty() && count % STDIO_BLOCK != 0;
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
                        self.send(self.buffered.bytes.len()).await;
                    }
                },
                _ => break,
            }
        }
        self.buffered
    }

    /// Reads the pipe directly, since tokio may not yet have seen it become readable when the job ends.
    fn read(&mut self) -> Result<usize, Errno> {
        let mut buffer = [mem::MaybeUninit::uninit(); 64 << 10];
        let (bytes, _) = read(&self.pipe, &mut buffer)?;
        self.buffered.bytes.extend_from_slice(bytes);
        Ok(bytes.len())
    }

    async fn send(&mut self, count: usize) {
        let rest = self.buffered.bytes.split_off(count);
        let chunk = Chunk { bytes: mem::replace(&mut self.buffered.bytes, rest), ..self.buffered };
        if let Ok(credit) = self.shared.credits.acquire().await {
            credit.forget();
            self.shared.server.send(&ToServer::Output(chunk));
        }
    }
}
