//! Forwarding the ranks' output by whole lines.
//!
//! A task per pipe gathers lines, and one thread writes them, so a reader that stalls never holds up PMI or signals.
//! The queue between them is bounded: when it is full, ranks block in their own writes.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{mem, thread};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::{Errno, read, retry_on_intr, write};
use tokio::net::unix::pipe;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::JoinHandle;
use tokio::time::sleep;

use super::failure::Failure;

/// A longer line is forwarded in pieces.
const LONGEST_LINE: usize = 1 << 20;
/// An unfinished line is taken for a prompt after this much silence.
const PROMPT_PAUSE: Duration = Duration::from_millis(250);
/// C's buffered streams write multiples of this, cut anywhere. What such a write leaves unfinished is no prompt.
const STDIO_BLOCK: usize = 4096;

#[derive(Clone, Copy)]
pub(super) enum Stream {
    Out,
    Err,
}

/// Some output of a rank, or of the launcher itself.
struct Piece {
    rank: Option<u32>,
    stream: Stream,
    bytes: Vec<u8>,
}

pub(super) struct Output {
    queue: mpsc::Sender<Piece>,
    /// Which of our own streams can no longer be written.
    broken: Arc<[AtomicBool; 2]>,
    job_over: watch::Sender<bool>,
    /// Each returns its pipe's unfinished last line.
    pumps: Vec<JoinHandle<Piece>>,
    written: oneshot::Receiver<io::Result<()>>,
}

impl Output {
    pub(super) fn start(label: bool) -> io::Result<Self> {
        let ((queue, pieces), (report, written)) = (mpsc::channel(16), oneshot::channel());
        let broken = Arc::<[AtomicBool; 2]>::default();
        let flags = broken.clone();
        thread::Builder::new().spawn(move || report.send(write_pieces(pieces, label, &flags)))?;
        Ok(Self { queue, broken, job_over: watch::Sender::new(false), pumps: Vec::new(), written })
    }

    pub(super) fn forward(&mut self, rank: u32, stream: Stream, pipe: OwnedFd) -> io::Result<()> {
        let pump = Pump {
            pipe: pipe::Receiver::from_owned_fd(pipe)?,
            held: Piece { rank: Some(rank), stream, bytes: Vec::new() },
            queue: self.queue.clone(),
            broken: self.broken.clone(),
            job_over: self.job_over.subscribe(),
        };
        self.pumps.push(tokio::spawn(pump.run()));
        Ok(())
    }

    /// Writes what is left, and then the reason for the job's failure.
    pub(super) async fn finish(self, failure: Option<&Failure>) -> io::Result<()> {
        self.job_over.send_replace(true);
        // Unfinished lines go last, where no whole line can be glued to them.
        let mut last = Vec::new();
        for pump in self.pumps {
            last.push(pump.await?);
        }
        // As in any pipeline, it needs no comment that the reader left early.
        let reader_left = self.broken.iter().any(|broken| broken.load(Ordering::Relaxed));
        let failure = failure
            .filter(|failure| !(reader_left && matches!(failure, Failure::Killed { signal: libc::SIGPIPE, .. })));
        last.extend(failure.map(|failure| Piece { rank: None, stream: Stream::Err, bytes: failure.line().into() }));
        for piece in last.into_iter().filter(|piece| !piece.bytes.is_empty()) {
            self.queue.send(piece).await.map_err(|_| io::ErrorKind::BrokenPipe)?;
        }
        drop(self.queue);
        self.written.await.map_err(io::Error::other)?
    }
}

struct Pump {
    pipe: pipe::Receiver,
    held: Piece,
    queue: mpsc::Sender<Piece>,
    broken: Arc<[AtomicBool; 2]>,
    job_over: watch::Receiver<bool>,
}

impl Pump {
    /// Returning closes the pipe, so a rank whose output has no reader gets SIGPIPE as it would without us.
    async fn run(mut self) -> Piece {
        let mut maybe_prompt = false;
        while !self.broken[self.held.stream as usize].load(Ordering::Relaxed) {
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
        // The writer outlives every pump.
        let _ = self.queue.send(piece).await;
    }
}

/// Returns the first error, unless that is only a reader that has left.
fn write_pieces(mut pieces: mpsc::Receiver<Piece>, label: bool, broken: &[AtomicBool; 2]) -> io::Result<()> {
    let (stdout, stderr) = (io::stdout(), io::stderr());
    let mut layouts = [Layout { label, unfinished: None }; 2];
    let mut result = Ok(());
    while let Some(piece) = pieces.blocking_recv() {
        let index = piece.stream as usize;
        if let Err(errno) = write_all([stdout.as_fd(), stderr.as_fd()][index], &layouts[index].render(piece)) {
            broken[index].store(true, Ordering::Relaxed);
            if errno != Errno::PIPE {
                result = result.and(Err(errno.into()));
            }
        }
    }
    result
}

/// Waits even if another user of the file has made it non-blocking.
fn write_all(file: BorrowedFd<'_>, mut bytes: &[u8]) -> Result<(), Errno> {
    while !bytes.is_empty() {
        match retry_on_intr(|| write(file, bytes)) {
            Err(Errno::AGAIN) => _ = retry_on_intr(|| poll(&mut [PollFd::new(&file, PollFlags::OUT)], None))?,
            written => bytes = &bytes[written?..],
        }
    }
    Ok(())
}

/// Labels the lines of one stream. Without labels, ranks' bytes pass unchanged.
#[derive(Clone, Copy)]
struct Layout {
    label: bool,
    /// The rank in the middle of whose line the stream stands.
    unfinished: Option<u32>,
}

impl Layout {
    fn render(&mut self, Piece { rank, bytes, .. }: Piece) -> Vec<u8> {
        let unfinished = mem::replace(&mut self.unfinished, rank.filter(|_| !bytes.ends_with(b"\n")));
        if rank.is_some() && !self.label {
            return bytes;
        }
        let label = rank.map(|rank| format!("[{rank}] ")).unwrap_or_default();
        let mut text = if unfinished.is_some() && unfinished != rank { vec![b'\n'] } else { Vec::new() };
        for (index, line) in bytes.split_inclusive(|&byte| byte == b'\n').enumerate() {
            if index > 0 || unfinished != rank {
                text.extend_from_slice(label.as_bytes());
            }
            text.extend_from_slice(line);
        }
        text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn labels_follow_interrupted_lines() {
        let render = |label| {
            let mut layout = Layout { label, unfinished: None };
            let pieces = [(Some(0), "a"), (Some(0), "b\nc"), (Some(1), "d\n"), (Some(0), "e"), (None, "end\n")];
            let text =
                pieces.map(|(rank, text)| layout.render(Piece { rank, stream: Stream::Err, bytes: text.into() }));
            String::from_utf8(text.concat()).unwrap()
        };
        assert_eq!(render(true), "[0] ab\n[0] c\n[1] d\n[0] e\nend\n");
        assert_eq!(render(false), "ab\ncd\ne\nend\n");
    }
}
