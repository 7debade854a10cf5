//! The proxy's end of a rank's PMI socket.

use std::io;
use std::os::unix::net;
use std::sync::Arc;

use rankwise_pmi::server::Outgoing;
use rustix::net::{RecvFlags, SendFlags, recv, send};
use tokio::io::Interest;
use tokio::net::UnixStream;
use tokio::sync::mpsc::{self, error::TrySendError};

use crate::into_async;

pub(super) struct PmiSocket {
    socket: Arc<UnixStream>,
    lines: mpsc::Sender<Vec<u8>>,
}

impl PmiSocket {
    /// `readable_ranks` gets the rank each time that its socket becomes readable.
    pub(super) fn open(
        socket: net::UnixStream,
        rank: u32,
        job_size: u32,
        readable_ranks: mpsc::UnboundedSender<u32>,
    ) -> io::Result<Self> {
        let socket = Arc::new(into_async(socket)?);
        // A rank that is busy outside MPI reads nothing, and may be sent a notice about every other rank meanwhile.
        let (lines, queue) = mpsc::channel(job_size as usize + 16);
        tokio::spawn(watch(socket.clone(), rank, readable_ranks));
        tokio::spawn(write(socket.clone(), queue));
        Ok(Self { socket, lines })
    }

    /// Reads what has arrived, without waiting. It returns `None` if nothing has, or the socket is closed.
    pub(super) fn receive<'a>(&self, buffer: &'a mut [u8]) -> Option<&'a [u8]> {
        let (count, _) = recv(&self.socket, &mut *buffer, RecvFlags::DONTWAIT).ok()?;
        (count > 0).then_some(&buffer[..count])
    }

    /// Queues a line. It returns false if the queue is full, which no working client lets happen.
    pub(super) fn send(&self, line: Outgoing) -> bool {
        !matches!(self.lines.try_send(line.bytes), Err(TrySendError::Full(_)))
    }
}

async fn watch(socket: Arc<UnixStream>, rank: u32, readable_ranks: mpsc::UnboundedSender<u32>) {
    while let Ok(ready) = socket.ready(Interest::READABLE).await {
        // The proxy will read until the socket would block, so tell tokio that it does.
        let _ = socket.try_io(Interest::READABLE, || Err::<(), _>(io::ErrorKind::WouldBlock.into()));
        if readable_ranks.send(rank).is_err() || ready.is_read_closed() {
            break;
        }
    }
}

async fn write(socket: Arc<UnixStream>, mut lines: mpsc::Receiver<Vec<u8>>) -> io::Result<()> {
    while let Some(line) = lines.recv().await {
        let mut rest = &line[..];
        while !rest.is_empty() {
            rest =
                &rest[socket.async_io(Interest::WRITABLE, || Ok(send(&socket, rest, SendFlags::NOSIGNAL)?)).await?..];
        }
    }
    Ok(())
}
