//! What the keeper and a proxy say to each other, free of I/O.
//!
//! A frame is a length of four bytes, little-endian, and then one message in postcard's encoding. An empty frame is a
//! heartbeat.

use std::ffi::OsString;
use std::io;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::Binding;
use super::failure::Verdict;
use crate::Whereabouts;

/// The longest frame, without its length.
pub(super) const MAX_FRAME: usize = 32 << 20;
pub(super) const HEARTBEAT: [u8; 4] = [0; 4];

/// A proxy's share of the job.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Setup {
    /// The name of the key-value space, which MPICH takes for the job's identity.
    pub(super) space: String,
    pub(super) size: u32,
    /// The value of `PMI_process_mapping`.
    pub(super) mapping: String,
    /// What the user calls the proxy's host.
    pub(super) host: String,
    /// Each rank to start, with the index of its program.
    pub(super) ranks: Vec<(u32, u32)>,
    pub(super) programs: Vec<Invocation>,
    /// The launcher's variables, for a proxy that has not inherited them.
    pub(super) environment: Vec<(OsString, OsString)>,
    pub(super) binding: Binding,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Invocation {
    pub(super) path: OsString,
    pub(super) arguments: Vec<OsString>,
    pub(super) environment: Vec<(OsString, OsString)>,
    pub(super) folder: Option<OsString>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Stream {
    Out,
    Err,
}

/// Some output of a rank, or of the launcher itself.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Piece {
    pub(super) rank: Option<u32>,
    pub(super) stream: Stream,
    #[serde(with = "serde_bytes")]
    pub(super) bytes: Vec<u8>,
}

/// From the keeper to a proxy.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Order {
    /// The first order.
    Start(Box<Setup>),
    /// What ranks have put since the last barrier.
    Values(Vec<(String, String)>),
    /// The barrier is over.
    Release,
    /// The job goes on without this rank.
    Lost { rank: u32, cause: String },
    /// Ask the ranks where they stand.
    Inquire,
    /// A signal has come from outside. It is `delivered` if the terminal has sent it to the ranks too.
    Signal { signal: i32, delivered: bool },
    /// End the ranks, but leave the one at fault a moment to exit by itself.
    Stop { culprit: Option<u32> },
    /// A piece of output has been written, so another may be sent.
    Credit,
    /// Nobody reads this stream any more.
    Close(Stream),
}

/// From a proxy to the keeper.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Report {
    Put {
        key: String,
        value: String,
    },
    /// The rank is in the barrier.
    Entered(u32),
    Answer(u32, Whereabouts),
    Finalised(u32),
    Exited(u32, Exit),
    /// The job must end, as when a rank aborts or cannot be started.
    Failed {
        culprit: Option<u32>,
        verdict: Verdict,
    },
    /// It needs a [`Credit`](Order::Credit).
    Output(Piece),
    /// A stream's unfinished last line.
    Tail(Piece),
    /// No process is left, though output may follow. Some ranks were `killed` because their time was up.
    Cleared {
        killed: bool,
    },
    /// The last report.
    Done,
}

impl Report {
    /// The rank that it speaks for.
    pub(super) fn rank(&self) -> Option<u32> {
        match *self {
            Self::Entered(rank) | Self::Answer(rank, _) | Self::Finalised(rank) | Self::Exited(rank, _) => Some(rank),
            Self::Failed { culprit: rank, .. } | Self::Output(Piece { rank, .. }) | Self::Tail(Piece { rank, .. }) => {
                rank
            }
            Self::Put { .. } | Self::Cleared { .. } | Self::Done => None,
        }
    }
}

/// How a rank has ended.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Exit {
    Clean,
    /// It failed after `MPI_Finalize`, when the others no longer need it.
    Late(Verdict),
    /// It failed while the others may need it.
    Early(Verdict),
    /// Likewise, by a signal that the launcher neither sent nor provoked.
    Struck(Verdict),
}

pub(super) fn encode(message: &impl Serialize) -> Arc<[u8]> {
    let mut frame = postcard::to_extend(message, HEARTBEAT.to_vec()).expect("every message can be encoded");
    // The receiver refuses a frame that is too long.
    let length = u32::try_from(frame.len() - HEARTBEAT.len()).unwrap_or(u32::MAX);
    frame[..HEARTBEAT.len()].copy_from_slice(&length.to_le_bytes());
    frame.into()
}

/// Cuts a stream of bytes into messages. It holds only bytes that have arrived, whatever their lengths claim.
#[derive(Default)]
pub(super) struct Decoder {
    bytes: Vec<u8>,
    /// How many of them have been decoded.
    taken: usize,
}

impl Decoder {
    pub(super) fn feed(&mut self, bytes: &[u8]) {
        self.bytes.drain(..std::mem::take(&mut self.taken));
        self.bytes.extend_from_slice(bytes);
    }

    /// Takes the next message, if all of it has arrived.
    pub(super) fn pop<T: DeserializeOwned>(&mut self) -> io::Result<Option<T>> {
        while let Some((&header, rest)) = self.bytes[self.taken..].split_first_chunk() {
            let length = u32::from_le_bytes(header) as usize;
            if length > MAX_FRAME {
                return Err(nonsense());
            }
            let Some(frame) = rest.get(..length) else { break };
            self.taken += header.len() + length;
            match postcard::take_from_bytes(frame) {
                _ if frame.is_empty() => {}
                Ok((message, [])) => return Ok(Some(message)),
                _ => return Err(nonsense()),
            }
        }
        Ok(None)
    }
}

pub(super) fn nonsense() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "it sent a malformed message")
}
