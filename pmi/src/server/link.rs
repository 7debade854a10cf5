//! The connection between the keeper and a proxy.
//!
//! Neither side ever waits for the other to read, so a stalled host or a slow reader of output holds up nothing else.
//! Heartbeats are the launcher's own affair: what the ranks do, or fail to do, has no bearing on them.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufWriter};
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::protocol::{Decoder, HEARTBEAT, encode};

/// Takes messages to send, even before there is a connection. Those for one that has ended are dropped.
#[derive(Clone)]
pub(super) struct Outbox(mpsc::UnboundedSender<Arc<[u8]>>);

impl Outbox {
    pub(super) fn send(&self, message: &impl Serialize) {
        self.send_frame(encode(message));
    }

    pub(super) fn send_frame(&self, frame: Arc<[u8]>) {
        let _ = self.0.send(frame);
    }
}

pub(super) struct Link(mpsc::UnboundedReceiver<Arc<[u8]>>);

impl Link {
    pub(super) fn new() -> (Outbox, Self) {
        let (outbox, frames) = mpsc::unbounded_channel();
        (Outbox(outbox), Self(frames))
    }

    /// Carries messages both ways until the connection fails, and delivers that failure last.
    ///
    /// With a `limit`, a peer that falls silent is given up early enough for the job to have ended within that time.
    pub(super) async fn run<T: DeserializeOwned>(
        self,
        stream: impl AsyncRead + AsyncWrite,
        limit: Option<Duration>,
        deliver: impl Fn(io::Result<T>),
    ) {
        let (reader, writer) = tokio::io::split(stream);
        let writing = async {
            // What the peer has sent before it went is still to be read.
            let _ = self.write(writer, limit.map_or(Duration::MAX, |limit| limit / 10)).await;
            std::future::pending().await
        };
        let patience = limit.map_or(Duration::MAX, |limit| limit * 9 / 10);
        tokio::select! {
            Err(error) = read(reader, patience, &deliver) => deliver(Err(error)),
            () = writing => {}
        }
    }

    async fn write(mut self, writer: impl AsyncWrite + Unpin, pulse: Duration) -> io::Result<()> {
        let mut writer = BufWriter::new(writer);
        loop {
            match timeout(pulse, self.0.recv()).await {
                Ok(Some(frame)) => writer.write_all(&frame).await?,
                Ok(None) => return Ok(()),
                Err(_) => writer.write_all(&HEARTBEAT).await?,
            }
            if self.0.is_empty() {
                writer.flush().await?;
            }
        }
    }
}

async fn read<T: DeserializeOwned>(
    mut reader: impl AsyncRead + Unpin,
    patience: Duration,
    deliver: impl Fn(io::Result<T>),
) -> io::Result<std::convert::Infallible> {
    let (mut decoder, mut buffer) = (Decoder::default(), Vec::with_capacity(64 << 10));
    let silence = |_| io::Error::other(format!("nothing has come from it for {:.0} s", patience.as_secs_f64()));
    loop {
        buffer.clear();
        if timeout(patience, reader.read_buf(&mut buffer)).await.map_err(silence)?? == 0 {
            return Err(io::Error::other("the launcher's process there has gone"));
        }
        decoder.feed(&buffer);
        while let Some(message) = decoder.pop()? {
            deliver(Ok(message));
        }
    }
}
