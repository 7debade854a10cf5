//! What can go wrong below the API.

use crate::Signature;

/// A failure of start-up, of one message or of one collective.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The device cannot start or finish. The text names the cause and the remedy.
    #[error("{0}")]
    Setup(String),
    /// A message was longer than the buffer of the receive that matched it. The buffer holds its beginning.
    #[error("rank {sender} sent {sent} bytes, but the receive has room for {room}; pass a larger count")]
    Truncated {
        /// The sender's rank in the communicator.
        sender: u32,
        /// The message's length.
        sent: usize,
        /// The buffer's length.
        room: usize,
    },
    /// Two ranks disagree about a collective. The text names both, and what each has given.
    #[error("{0}")]
    Mismatch(String),
    /// A mismatch as its data shows it. The engine makes it an [`Error::Mismatch`] if it still knows the communicator.
    #[error("rank {peer} disagrees about a collective: it has {there}, and this rank {here}")]
    Dissent {
        /// This rank's call.
        here: Signature,
        /// The other rank's.
        there: Signature,
        /// The other's rank in the job.
        peer: u32,
    },
    /// The collective failed on a rank whose data this one needs.
    #[error("the collective failed on rank {0}, whose data this rank needs; see that rank's error")]
    Upstream(u32),
    /// A process can no longer be reached.
    #[error("lost contact with rank {peer} of the job: {cause}")]
    Peer {
        /// Its rank in the job.
        peer: u32,
        /// What the transport reported.
        cause: String,
    },
    /// libfabric's provider failed a collective that it had taken.
    #[error("the provider's collective failed: {0}; set RANKWISE_OFFLOAD=off to do without")]
    Offload(String),
    /// A user's reduction panicked.
    #[error("the reduction's function panicked")]
    Callback,
    /// A forced algorithm does not fit the call, and `MPIR_CVAR_COLLECTIVE_FALLBACK` is `error`.
    #[error("{0}")]
    Selection(String),
    /// A process has no memory to start its part in a collective.
    #[error(
        "rank {peer} of the job cannot allocate {bytes} bytes of scratch space; use shorter vectors or give it more memory"
    )]
    Starved {
        /// Its rank in the job.
        peer: u32,
        /// What it needs.
        bytes: usize,
    },
    /// The operation was still under way when its process finalized.
    #[error("this rank has left its job while the call was under way; finalize after all communication has ended")]
    Finalized,
    /// The process is out of memory.
    #[error("cannot allocate {0} bytes of scratch space; use shorter vectors or give the job more memory")]
    NoMemory(usize),
}

impl Error {
    /// Whether a communicator's ranks can no longer keep in step after it. Any other error spoils one call alone.
    pub(crate) fn is_grave(&self) -> bool {
        matches!(self, Self::Mismatch(_) | Self::Dissent { .. } | Self::Peer { .. } | Self::Starved { .. })
    }
}

impl From<rankwise_pmi::Error> for Error {
    fn from(error: rankwise_pmi::Error) -> Self {
        Self::Setup(error.to_string())
    }
}

impl From<rankwise_cvars::Error> for Error {
    fn from(error: rankwise_cvars::Error) -> Self {
        Self::Setup(error.to_string())
    }
}

/// Whether an operation ran its course. It fills a word, since copying an outcome around a byte and its padding stalls.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(usize)]
pub enum Fate {
    /// It did, if perhaps with an error.
    #[default]
    Ended,
    /// It was taken back.
    Cancelled,
}

/// How a request ended.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Outcome {
    /// The sender's rank in the communicator, for a receive.
    pub rank: u32,
    /// The message's tag, for a receive.
    pub tag: u32,
    /// The bytes received.
    pub bytes: usize,
    /// Whether it was cancelled before it matched.
    pub fate: Fate,
    /// What went wrong, if anything.
    pub error: Option<Box<Error>>,
}

impl Outcome {
    pub(crate) fn failed(error: Error) -> Self {
        Self { error: Some(Box::new(error)), ..Self::default() }
    }

    pub(crate) fn of(error: Option<Box<Error>>) -> Self {
        Self { error, ..Self::default() }
    }
}
