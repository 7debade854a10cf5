//! Control messages: what one process's device tells another's, apart from the program's messages.

use rankwise_pmi::WaitState;
use serde::{Deserialize, Serialize};

use crate::agreement::Ballot;
use crate::collective::Excerpt;
use crate::context::GlobalContextId;
use crate::error::Error;
use crate::peer::{Cause, GlobalName, PeerId, PeerTable};
use crate::pt2pt::Messaging;
use crate::transport::Router;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum ControlMessage {
    /// The sender's latest collectives on a communicator.
    History {
        context: GlobalContextId,
        excerpt: Excerpt,
    },
    /// A communicator has failed.
    Failure {
        context: GlobalContextId,
        error: RemoteError,
    },
    /// A step of the agreement with this number on a communicator.
    Ballot {
        context: GlobalContextId,
        number: u64,
        ballot: Ballot,
    },
    /// Asks what the receiver is waiting for.
    WaitStateQuery,
    WaitState(WaitState),
    /// The sender has reached this round of the barrier in finalize.
    FinalizeBarrier {
        round: u8,
    },
    /// The sender, which is of another job, finalizes.
    Goodbye,
    GoodbyeSeen,
}

/// An error that fails a communicator, in a form that means the same to every process.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum RemoteError {
    Peer { peer: GlobalName, cause: Cause },
    NoScratch { peer: GlobalName, bytes: usize },
    Mismatch(String),
    Revoked,
}

impl RemoteError {
    pub(super) fn new(error: &Error, peers: &PeerTable) -> Self {
        match error {
            Error::Peer { peer, cause } => Self::Peer { peer: peers.name(*peer), cause: cause.clone() },
            Error::NoScratch { peer, bytes } => Self::NoScratch { peer: peers.name(*peer), bytes: *bytes },
            Error::Revoked => Self::Revoked,
            mismatch => Self::Mismatch(mismatch.to_string()),
        }
    }

    pub(super) fn into_local(self, peers: &mut PeerTable) -> Option<Error> {
        Some(match self {
            Self::Peer { peer, cause } => Error::Peer { peer: peers.id(peer)?, cause },
            Self::NoScratch { peer, bytes } => Error::NoScratch { peer: peers.id(peer)?, bytes },
            Self::Mismatch(text) => Error::Mismatch(text),
            Self::Revoked => Error::Revoked,
        })
    }
}

impl ControlMessage {
    fn encode(&self) -> Vec<u8> {
        postcard::to_allocvec(self).expect("text and numbers can be encoded")
    }

    pub(super) fn decode(bytes: &[u8]) -> Option<Self> {
        postcard::from_bytes(bytes).ok()
    }

    pub(super) fn send(&self, messaging: &mut Messaging<Router>, to: PeerId) {
        messaging.worker.send_control(&mut messaging.transport, to, self.encode());
    }
}

/// Reads `input` as a control message, and uses it as its handler would. It panics only on a bug.
#[cfg(any(test, feature = "fuzzing"))]
#[cfg_attr(not(feature = "fuzzing"), expect(unreachable_pub))]
pub fn fuzz_control_message(input: &[u8]) {
    let Some(message) = ControlMessage::decode(input) else { return };
    if let ControlMessage::History { excerpt, .. } = &message {
        crate::collective::History::default().compare(excerpt);
    }
    assert_eq!(ControlMessage::decode(&message.encode()), Some(message));
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    proptest! {
        #[test]
        fn any_bytes_are_refused_or_survive_a_round_trip(input in prop::collection::vec(prop_oneof![0u8..4, any::<u8>()], 0..60)) {
            super::fuzz_control_message(&input);
        }
    }
}
