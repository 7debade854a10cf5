//! Writing the job's output. A thread does it, so a reader that stalls never holds up barriers or signals.

use std::collections::hash_map::{Entry, HashMap};
use std::fs::File;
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
use crate::failure::FailureReport;
use crate::output_format::{Origin, OutputFormat, Pattern};
use crate::placement::Placement;
use crate::protocol::{Chunk, Stream};

/// How long a reader may take nothing, once the job has been killed, before the rest of the output is given up.
const STALL_LIMIT: Duration = Duration::from_secs(5);
/// A write ends with the first line that takes it to this size, so that a slow reader is seen to make progress.
const WRITE_SIZE: usize = 4096;

enum Task {
    /// A chunk, and the host that is owed a credit for it.
    Write(Option<u32>, Chunk),
    Report(FailureReport),
}

pub(super) struct Output {
    queue: mpsc::Sender<Task>,
    /// Unfinished last lines. They are written last, so that no other rank's line is appended to one.
    tails: Vec<Chunk>,
    written: oneshot::Receiver<io::Result<()>>,
    pub(super) progress: Progress,
}

/// When the reader last took some output.
#[derive(Clone)]
pub(super) struct Progress(watch::Sender<Instant>);

impl Progress {
    /// Restarts the time until [`stalled`](Self::stalled).
    pub(super) fn reset(&self) {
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
    pub(super) fn start(
        format: &OutputFormat,
        placement: &Placement,
        emit: impl Fn(Event) + Send + 'static,
    ) -> io::Result<Self> {
        let ((queue, tasks), (report, written)) = (mpsc::channel(), oneshot::channel());
        let progress = Progress(watch::Sender::new(Instant::now()));
        let writers_progress = progress.clone();
        let writer = Writer {
            format: format.clone(),
            hosts: placement.nodes.iter().map(|node| node.name.clone()).collect(),
            host_of_rank: placement.node_of_rank.clone(),
            started: Instant::now(),
            files: HashMap::new(),
            streams: Default::default(),
        };
        thread::Builder::new().spawn(move || report.send(write_chunks(tasks, writer, &writers_progress, emit)))?;
        Ok(Self { queue, tails: Vec::new(), written, progress })
    }

    pub(super) fn write(&self, host: Option<u32>, chunk: Chunk) {
        // The writer outlives the queue.
        let _ = self.queue.send(Task::Write(host, chunk));
    }

    /// Writes a line of the launcher's own.
    pub(super) fn say(&self, stream: Stream, line: String) {
        self.write(None, Chunk { rank: None, stream, bytes: (line + "\n").into() });
    }

    pub(super) fn write_report(&self, report: FailureReport) {
        let _ = self.queue.send(Task::Report(report));
    }

    pub(super) fn defer_tail(&mut self, tail: Chunk) {
        self.tails.push(tail);
    }

    /// Writes what is left, and then the reason for the job's failure.
    pub(super) async fn finish(mut self, report: Option<FailureReport>) -> io::Result<()> {
        mem::take(&mut self.tails).into_iter().for_each(|tail| self.write(None, tail));
        report.into_iter().for_each(|report| self.write_report(report));
        drop(self.queue);
        self.written.await.map_err(io::Error::other)?
    }
}

/// Returns the first error, unless that is only a reader that has left.
fn write_chunks(
    tasks: mpsc::Receiver<Task>,
    mut writer: Writer,
    progress: &Progress,
    emit: impl Fn(Event),
) -> io::Result<()> {
    let (mut result, mut reader_left) = (Ok(()), false);
    for task in tasks {
        let (host, chunk) = match task {
            Task::Write(host, chunk) => (host, chunk),
            // As in a shell pipeline, SIGPIPE after the reader has left is not worth a message.
            Task::Report(report) if reader_left && i32::from(report.status) == 128 + libc::SIGPIPE => continue,
            Task::Report(report) => (None, Chunk { rank: None, stream: Stream::Err, bytes: report.line().into() }),
        };
        let stream = chunk.stream;
        if let Err(error) = writer.write(chunk, progress) {
            reader_left = true;
            emit(Event::OutputClosed(stream));
            if error.kind() != io::ErrorKind::BrokenPipe {
                result = result.and(Err(error));
            }
        }
        host.into_iter().for_each(|host| emit(Event::OutputWritten(host)));
    }
    result
}

/// Takes each chunk to its stream or its file.
struct Writer {
    format: OutputFormat,
    hosts: Vec<String>,
    host_of_rank: Vec<u32>,
    started: Instant,
    files: HashMap<String, (File, Labeler)>,
    streams: [Labeler; 2],
}

impl Writer {
    fn write(&mut self, chunk: Chunk, progress: &Progress) -> io::Result<()> {
        let expand = |patterns: &[Option<Pattern>; 2]| {
            let (pattern, rank) = (patterns[chunk.stream as usize].as_ref()?, chunk.rank?);
            let (host_number, seconds) = (self.host_of_rank[rank as usize], self.started.elapsed().as_secs());
            Some(pattern.expand(&Origin { rank, host: &self.hosts[host_number as usize], host_number, seconds }))
        };
        let (label, path) = (expand(&self.format.prefixes), expand(&self.format.files));
        let Some(path) = path else {
            let index = chunk.stream as usize;
            let text = self.streams[index].render(chunk, label);
            return Ok(write_all([io::stdout().as_fd(), io::stderr().as_fd()][index], &text, progress)?);
        };
        let named = |error: io::Error| io::Error::new(error.kind(), format!("{path}: {error}"));
        let (file, labeler) = match self.files.entry(path.clone()) {
            Entry::Occupied(open) => open.into_mut(),
            Entry::Vacant(new) => new.insert((File::create(&path).map_err(named)?, Labeler::default())),
        };
        write_all(file.as_fd(), &labeler.render(chunk, label), progress).map_err(|errno| named(errno.into()))
    }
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
        progress.reset();
    }
    Ok(())
}

/// Labels the lines of one stream. Without labels, ranks' bytes pass unchanged.
#[derive(Default)]
struct Labeler {
    /// The rank whose unfinished line was written last.
    unfinished: Option<u32>,
}

impl Labeler {
    fn render(&mut self, Chunk { rank, bytes, .. }: Chunk, label: Option<String>) -> Vec<u8> {
        let unfinished = mem::replace(&mut self.unfinished, rank.filter(|_| !bytes.ends_with(b"\n")));
        if rank.is_some() && label.is_none() {
            return bytes;
        }
        let label = label.unwrap_or_default();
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
            let mut labeler = Labeler::default();
            let label = |rank: Option<u32>| rank.filter(|_| label).map(|rank| format!("[{rank}] "));
            let chunks = [(Some(0), "a"), (Some(0), "b\nc"), (Some(1), "d\n"), (Some(0), "e"), (None, "end\n")];
            let text = chunks.map(|(rank, text)| {
                labeler.render(Chunk { rank, stream: Stream::Err, bytes: text.into() }, label(rank))
            });
            String::from_utf8(text.concat()).unwrap()
        };
        assert_eq!(render(true), "[0] ab\n[0] c\n[1] d\n[0] e\nend\n");
        assert_eq!(render(false), "ab\ncd\ne\nend\n");
    }
}
