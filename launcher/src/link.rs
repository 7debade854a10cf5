//! The connection between the server and a proxy.
//!
//! Sends are queued and never block, so a stalled host or a slow reader of output delays nothing else. Heartbeats come
//! from the launcher's own processes, so a rank that computes for hours or is stopped does not look like a lost host.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufWriter};
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::protocol::{Decoder, HEARTBEAT, encode};

/// The sending end of a [`Link`]. Messages are queued until it is connected, and dropped once it has failed.
#[derive(Clone)]
pub(crate) struct LinkSender(mpsc::UnboundedSender<Arc<[u8]>>);

impl LinkSender {
    pub(crate) fn send(&self, message: &impl Serialize) {
        self.send_frame(encode(message));
    }

    pub(crate) fn send_frame(&self, frame: Arc<[u8]>) {
        let _ = self.0.send(frame);
    }
}

pub(crate) struct Link(mpsc::UnboundedReceiver<Arc<[u8]>>);

impl Link {
    pub(crate) fn new() -> (LinkSender, Self) {
        let (sender, frames) = mpsc::unbounded_channel();
        (LinkSender(sender), Self(frames))
    }

    /// Carries messages both ways until the connection fails, and delivers that failure last.
    ///
    /// With a `limit`, a heartbeat is sent after a tenth of it without traffic, and the link fails after nine tenths in
    /// silence. That leaves time to end the job within the limit.
    pub(crate) async fn run<T: DeserializeOwned>(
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
        let silence_limit = limit.map_or(Duration::MAX, |limit| limit * 9 / 10);
        tokio::select! {
            Err(error) = read(reader, silence_limit, &deliver) => deliver(Err(error)),
            () = writing => {}
        }
    }

    async fn write(mut self, writer: impl AsyncWrite + Unpin, heartbeat_interval: Duration) -> io::Result<()> {
        let mut writer = BufWriter::new(writer);
        loop {
            match timeout(heartbeat_interval, self.0.recv()).await {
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
    silence_limit: Duration,
    deliver: impl Fn(io::Result<T>),
) -> io::Result<std::convert::Infallible> {
    let (mut decoder, mut buffer) = (Decoder::default(), Vec::with_capacity(64 << 10));
    let silence = |_| io::Error::other(format!("nothing has come from it for {:.0} s", silence_limit.as_secs_f64()));
    loop {
        buffer.clear();
        if timeout(silence_limit, reader.read_buf(&mut buffer)).await.map_err(silence)?? == 0 {
            return Err(io::Error::other("the launcher's process there has gone"));
        }
        decoder.feed(&buffer);
        while let Some(message) = decoder.pop()? {
            deliver(Ok(message));
        }
    }
}
