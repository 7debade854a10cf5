//! Writing the job's output. A thread does it, so a reader that stalls never holds up barriers or signals.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::mpsc;
use std::time::Duration;
use std::{mem, thread};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::{Errno, retry_on_intr, write};
use tokio::sync::{oneshot, watch};
use tokio::time::{Instant, sleep_until};

use super::Event;
use crate::server::failure::Verdict;
use crate::server::protocol::{Piece, Stream};

/// How long a reader may take nothing, once the job has been killed, before the rest of the output is given up.
const STALL_LIMIT: Duration = Duration::from_secs(5);
/// A write ends with the first line that takes it to this size, so that a slow reader is seen to make progress.
const WRITE_SIZE: usize = 4096;

enum Task {
    /// A piece, and the host that is owed a credit for it.
    Write(Option<u32>, Piece),
    Explain(Verdict),
}

pub(super) struct Output {
    queue: mpsc::Sender<Task>,
    /// Unfinished last lines. They go last, where no whole line can be glued to them.
    tails: Vec<Piece>,
    written: oneshot::Receiver<io::Result<()>>,
    pub(super) progress: Progress,
}

/// When the reader last took some output.
#[derive(Clone)]
pub(super) struct Progress(watch::Sender<Instant>);

impl Progress {
    /// Starts the reader's time afresh.
    pub(super) fn renew(&self) {
        self.0.send_replace(Instant::now());
    }

    /// Returns once [`STALL_LIMIT`] has passed without progress.
    pub(super) async fn stalled(&self) {
        let limit = || *self.0.borrow() + STALL_LIMIT;
        while Instant::now() < limit() {
            sleep_until(limit()).await;
        }
    }
}

impl Output {
    pub(super) fn start(label: bool, post: impl Fn(Event) + Send + 'static) -> io::Result<Self> {
        let ((queue, tasks), (report, written)) = (mpsc::channel(), oneshot::channel());
        let progress = Progress(watch::Sender::new(Instant::now()));
        let writers_progress = progress.clone();
        thread::Builder::new().spawn(move || report.send(write_pieces(tasks, label, &writers_progress, post)))?;
        Ok(Self { queue, tails: Vec::new(), written, progress })
    }

    pub(super) fn write(&self, host: Option<u32>, piece: Piece) {
        // The writer outlives the queue.
        let _ = self.queue.send(Task::Write(host, piece));
    }

    pub(super) fn say(&self, verdict: Verdict) {
        let _ = self.queue.send(Task::Explain(verdict));
    }

    pub(super) fn hold(&mut self, tail: Piece) {
        self.tails.push(tail);
    }

    /// Writes what is left, and then the reason for the job's failure.
    pub(super) async fn finish(mut self, verdict: Option<Verdict>) -> io::Result<()> {
        mem::take(&mut self.tails).into_iter().for_each(|tail| self.write(None, tail));
        verdict.into_iter().for_each(|verdict| self.say(verdict));
        drop(self.queue);
        self.written.await.map_err(io::Error::other)?
    }
}

/// Returns the first error, unless that is only a reader that has left.
fn write_pieces(tasks: mpsc::Receiver<Task>, label: bool, progress: &Progress, post: impl Fn(Event)) -> io::Result<()> {
    let (stdout, stderr) = (io::stdout(), io::stderr());
    let mut layouts = [Layout { label, unfinished: None }; 2];
    let (mut result, mut reader_left) = (Ok(()), false);
    for task in tasks {
        let (host, piece) = match task {
            Task::Write(host, piece) => (host, piece),
            // As in any pipeline, it needs no comment that the reader left early.
            Task::Explain(verdict) if reader_left && i32::from(verdict.status) == 128 + libc::SIGPIPE => continue,
            Task::Explain(verdict) => (None, Piece { rank: None, stream: Stream::Err, bytes: verdict.line().into() }),
        };
        let (stream, index) = (piece.stream, piece.stream as usize);
        if let Err(errno) = write_all([stdout.as_fd(), stderr.as_fd()][index], &layouts[index].render(piece), progress)
        {
            reader_left = true;
            post(Event::Unread(stream));
            if errno != Errno::PIPE {
                result = result.and(Err(errno.into()));
            }
        }
        host.into_iter().for_each(|host| post(Event::Written(host)));
    }
    result
}

/// Waits even if another user of the file has made it non-blocking.
fn write_all(file: BorrowedFd<'_>, mut bytes: &[u8], progress: &Progress) -> Result<(), Errno> {
    while !bytes.is_empty() {
        let newline = bytes.iter().skip(WRITE_SIZE - 1).position(|&byte| byte == b'\n');
        let lines = newline.map_or(bytes, |newline| &bytes[..WRITE_SIZE + newline]);
        match retry_on_intr(|| write(file, lines)) {
            Err(Errno::AGAIN) => _ = retry_on_intr(|| poll(&mut [PollFd::new(&file, PollFlags::OUT)], None))?,
            written => bytes = &bytes[written?..],
        }
        progress.renew();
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
