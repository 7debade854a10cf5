//! What the server and a proxy say to each other, free of I/O.
//!
//! A frame is a length of four bytes, little-endian, and then one message in postcard's encoding. An empty frame is a
//! heartbeat.

use std::ffi::OsString;
use std::io;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::failure::FailureReport;
use super::status::Activity;
use super::{Binding, MemoryPolicy};

/// The longest frame, without its length.
pub(crate) const MAX_FRAME: usize = 32 << 20;
pub(crate) const HEARTBEAT: [u8; 4] = [0; 4];

/// A proxy's share of the job.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Setup {
    /// The name of the key-value space, which MPICH takes for the job's identity.
    pub(crate) kvs_name: String,
    /// The process id of the launcher, by which the user names the job.
    pub(crate) id: u32,
    pub(crate) host_timeout: std::time::Duration,
    pub(crate) size: u32,
    pub(crate) universe_size: u32,
    /// The value of `PMI_process_mapping`.
    pub(crate) mapping: String,
    /// What the user calls the proxy's host.
    pub(crate) host: String,
    /// Each rank to start, with the index of its program.
    pub(crate) ranks: Vec<(u32, u32)>,
    pub(crate) programs: Vec<Invocation>,
    /// The launcher's variables, for a proxy that has not inherited them.
    pub(crate) environment: Vec<(OsString, OsString)>,
    pub(crate) binding: Binding,
    pub(crate) reports_bindings: bool,
    pub(crate) memory: Option<MemoryPolicy>,
    /// The first pairs of the key-value space.
    pub(crate) values: Vec<(String, String)>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Invocation {
    pub(crate) path: OsString,
    pub(crate) arguments: Vec<OsString>,
    pub(crate) environment: Vec<(OsString, OsString)>,
    /// Which of [`Setup::environment`] it gets, if not all.
    pub(crate) forwarded: Option<Vec<OsString>>,
    pub(crate) folder: Option<OsString>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Stream {
    Out,
    Err,
}

/// Some output of a rank, or of the launcher itself.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Chunk {
    pub(crate) rank: Option<u32>,
    pub(crate) stream: Stream,
    #[serde(with = "serde_bytes")]
    pub(crate) bytes: Vec<u8>,
}

/// From the server to a proxy.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum ToProxy {
    /// The first message.
    Start(Box<Setup>),
    /// What ranks have put since the last barrier.
    Values(Vec<(String, String)>),
    /// All ranks have entered the barrier.
    ReleaseBarrier,
    /// The job goes on without this rank.
    Lost { rank: u32, cause: String },
    /// Say what the ranks do.
    QueryStatus,
    /// A signal has come from outside. It is `delivered` if the terminal has sent it to the ranks too.
    Signal { signal: i32, delivered: bool },
    /// End the ranks, but leave the one at fault a moment to exit by itself.
    Stop { failed_rank: Option<u32> },
    /// A chunk of output has been written, so another may be sent.
    Credit,
    /// Nobody reads this stream any more.
    Close(Stream),
}

/// From a proxy to the server.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum ToServer {
    Put {
        key: String,
        value: String,
    },
    /// The rank is in the barrier, and whether that may end without the ranks that have exited.
    EnteredBarrier(u32, bool),
    /// The answer to [`ToProxy::QueryStatus`].
    Activities(Vec<(u32, Activity)>),
    /// The rank has loaded another MPI library, from this path if that is known.
    UsesOtherLibrary(u32, Option<String>),
    Finalized(u32),
    /// With its status, as `wait` gives it.
    Exited(u32, Exit, i32),
    /// The rank is about to start on these hardware threads, or unbound.
    Bound(u32, Vec<usize>),
    /// The job must end, as when a rank aborts or cannot be started.
    Failed {
        failed_rank: Option<u32>,
        report: FailureReport,
    },
    /// Whole lines, or a prompt. Each chunk uses up one [`Credit`](ToProxy::Credit).
    Output(Chunk),
    /// A stream's unfinished last line.
    Tail(Chunk),
    /// No process is left, though output may follow. Some ranks were `killed` because their time was up.
    ProcessesEnded {
        killed: bool,
    },
    /// The last message.
    Done,
}

impl ToServer {
    /// The rank that the message is about, which must be one of the sender's.
    pub(crate) fn rank(&self) -> Option<u32> {
        match *self {
            Self::EnteredBarrier(rank, _)
            | Self::UsesOtherLibrary(rank, _)
            | Self::Finalized(rank)
            | Self::Bound(rank, _)
            | Self::Exited(rank, ..) => Some(rank),
            Self::Failed { failed_rank: rank, .. }
            | Self::Output(Chunk { rank, .. })
            | Self::Tail(Chunk { rank, .. }) => rank,
            Self::Put { .. } | Self::Activities(_) | Self::ProcessesEnded { .. } | Self::Done => None,
        }
    }
}

/// How a rank has ended.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Exit {
    Clean,
    /// It failed after `MPI_Finalize`, when the others no longer need it.
    AfterFinalize(FailureReport),
    /// It failed while the others may need it.
    Failed(FailureReport),
    /// Likewise, but killed by a signal that was not part of ending the job.
    Killed(FailureReport),
}

pub(crate) fn encode(message: &impl Serialize) -> Arc<[u8]> {
    let mut frame = postcard::to_extend(message, HEARTBEAT.to_vec()).expect("every message can be encoded");
    // The receiver refuses a frame that is too long.
    let length = u32::try_from(frame.len() - HEARTBEAT.len()).unwrap_or(u32::MAX);
    frame[..HEARTBEAT.len()].copy_from_slice(&length.to_le_bytes());
    frame.into()
}

/// Cuts a stream of bytes into messages. It holds only bytes that have arrived, whatever their lengths claim.
#[derive(Default)]
pub(crate) struct Decoder {
    bytes: Vec<u8>,
    /// How many of them have been decoded.
    taken: usize,
}

impl Decoder {
    pub(crate) fn feed(&mut self, bytes: &[u8]) {
        self.bytes.drain(..std::mem::take(&mut self.taken));
        self.bytes.extend_from_slice(bytes);
    }

    /// Takes the next message, if all of it has arrived.
    pub(crate) fn pop<T: DeserializeOwned>(&mut self) -> io::Result<Option<T>> {
        while let Some((&header, rest)) = self.bytes[self.taken..].split_first_chunk() {
            let length = u32::from_le_bytes(header) as usize;
            if length > MAX_FRAME {
                return Err(malformed_message());
            }
            let Some(frame) = rest.get(..length) else { break };
            self.taken += header.len() + length;
            match postcard::take_from_bytes(frame) {
                _ if frame.is_empty() => {}
                Ok((message, [])) => return Ok(Some(message)),
                _ => return Err(malformed_message()),
            }
        }
        Ok(None)
    }
}

pub(crate) fn malformed_message() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "it sent a malformed message")
}
