//! The proxy's end of a rank's PMI socket.

use std::io;
use std::os::unix::net;
use std::sync::Arc;

use rustix::net::{RecvFlags, SendFlags, recv, send};
use tokio::io::Interest;
use tokio::net::UnixStream;
use tokio::sync::mpsc::{self, error::TrySendError};

use crate::server::register;
use crate::wire::{Decoder, Dialect, Malformed, Message};

pub(super) struct Connection {
    socket: Arc<UnixStream>,
    decoder: Decoder,
    lines: mpsc::Sender<Vec<u8>>,
}

impl Connection {
    /// `announce` gets the rank each time that its socket becomes readable.
    pub(super) fn open(
        socket: net::UnixStream,
        rank: u32,
        job_size: u32,
        announce: mpsc::UnboundedSender<u32>,
    ) -> io::Result<Self> {
        let socket = Arc::new(register(socket)?);
        // A rank that is busy outside MPI may miss a notice about every other.
        let (lines, queue) = mpsc::channel(job_size as usize + 16);
        tokio::spawn(watch(socket.clone(), rank, announce));
        tokio::spawn(write(socket.clone(), queue));
        Ok(Self { socket, decoder: Decoder::default(), lines })
    }

    /// The next request, if one has arrived.
    pub(super) fn receive(&mut self) -> Option<Result<Message, Malformed>> {
        let mut buffer = [0; 4096];
        loop {
            if let Some(request) = self.decoder.pop(Dialect::One).transpose() {
                return Some(request);
            }
            match recv(&self.socket, &mut buffer, RecvFlags::DONTWAIT) {
                Ok((count @ 1.., _)) => self.decoder.feed(&buffer[..count]),
                _ => return None,
            }
        }
    }

    /// Returns false if the rank has left more unread than any client would.
    pub(super) fn send(&self, message: &Message) -> bool {
        // A rank that has not read the earlier inquiries needs no more.
        let is_backed_up = self.lines.capacity() + 1 < self.lines.max_capacity();
        is_backed_up && message.command() == "inquiry"
            || !matches!(self.lines.try_send(message.encode(Dialect::One)), Err(TrySendError::Full(_)))
    }
}

async fn watch(socket: Arc<UnixStream>, rank: u32, announce: mpsc::UnboundedSender<u32>) {
    while let Ok(ready) = socket.ready(Interest::READABLE).await {
        // The proxy will read until the socket would block, so tell tokio that it does.
        let _ = socket.try_io(Interest::READABLE, || Err::<(), _>(io::ErrorKind::WouldBlock.into()));
        if announce.send(rank).is_err() || ready.is_read_closed() {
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
