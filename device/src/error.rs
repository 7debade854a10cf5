//! What can go wrong below the API.

use crate::context::Signature;
use crate::peer::PeerId;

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
    /// A mismatch as its data shows it. It becomes an [`Error::Mismatch`] if the communicator is still known.
    #[error("rank {peer} disagrees about a collective: it has {there}, and this rank {here}")]
    SignatureMismatch {
        /// This rank's call.
        here: Signature,
        /// The other rank's.
        there: Signature,
        /// The other rank's process.
        peer: PeerId,
    },
    /// The collective failed on a rank whose data this one needs.
    #[error("the collective failed on rank {0}, whose data this rank needs; see that rank's error")]
    Upstream(PeerId),
    /// A process can no longer be reached.
    #[error("lost contact with rank {peer} of the job: {cause}")]
    Peer {
        /// The process.
        peer: PeerId,
        /// What the transport reported.
        cause: String,
    },
    /// The communicator has been revoked.
    #[error("the communicator has been revoked; shrink it, and go on with the result")]
    Revoked,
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
    NoScratch {
        /// The process.
        peer: PeerId,
        /// What it needs.
        bytes: usize,
    },
    /// The operation was still under way when its process finalized.
    #[error("this rank has left its job while the call was under way; finalize after all communication has ended")]
    Finalized,
    /// A target has refused an access outside its window. The text names the target, the range and the window's size.
    #[error("{0}")]
    OutsideWindow(String),
    /// A window's memory cannot be made or shared. The text names the cause and the remedy.
    #[error("{0}")]
    WindowMemory(String),
    /// The process is out of memory.
    #[error("cannot allocate {0} bytes of scratch space; use shorter vectors or give the job more memory")]
    NoMemory(usize),
}

impl Error {
    pub(crate) fn lock_holder_failed(peer: PeerId) -> Self {
        Self::Peer { peer, cause: "it has failed while it held the lock that this call needs".to_owned() }
    }

    pub(crate) fn failed_peer(&self) -> Option<PeerId> {
        if let Self::Peer { peer, .. } = self { Some(*peer) } else { None }
    }

    /// Whether a communicator's ranks can no longer keep in step after it. Any other error fails one call alone.
    pub(crate) fn fails_communicator(&self) -> bool {
        matches!(
            self,
            Self::Mismatch(_)
                | Self::SignatureMismatch { .. }
                | Self::Peer { .. }
                | Self::NoScratch { .. }
                | Self::Revoked
        )
    }

    /// Checks data that `peer` has sent under the signature `there`, with its error flag, against this rank's signature.
    #[inline(always)]
    pub(crate) fn check_signature(
        here: Signature,
        there: Signature,
        has_error: bool,
        peer: PeerId,
    ) -> Result<(), Box<Self>> {
        #[cold]
        fn error(here: Signature, there: Signature, peer: PeerId) -> Box<Error> {
            Box::new(if here == there { Error::Upstream(peer) } else { Error::SignatureMismatch { here, there, peer } })
        }
        if here.is_same(there) && !has_error { Ok(()) } else { Err(error(here, there, peer)) }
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
