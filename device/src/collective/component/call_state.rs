//! The signature and the error of a call that an override has taken.

use crate::context::Signature;
use crate::error::Error;
use crate::peer::PeerId;

/// What a call sends to its peers beside its data, and checks their data against.
pub(in crate::collective) struct CallState {
    pub(in crate::collective) signature: Signature,
    /// Once it is set, this rank's posts and messages carry the error flag.
    pub(in crate::collective) error: Option<Box<Error>>,
    /// Whether a task has done all the work, so that the plan which was queued in case it could not is skipped.
    pub(in crate::collective) is_served: bool,
}

impl CallState {
    #[inline(always)]
    pub(super) fn new(signature: Signature) -> Self {
        Self { signature, error: None, is_served: false }
    }

    /// Keeps the first error, unless a later one is the first that fails the communicator.
    #[cold]
    pub(in crate::collective) fn fail(&mut self, error: Box<Error>) {
        if self.error.as_ref().is_none_or(|first| error.fails_communicator() && !first.fails_communicator()) {
            self.error = Some(error);
        }
    }

    /// Checks the signature and the error flag of data from `peer`. Returns whether the call may consume the data,
    /// which then has the expected size.
    #[inline(always)]
    pub(in crate::collective) fn accept(&mut self, signature: Signature, has_error: bool, peer: PeerId) -> bool {
        let Err(error) = Error::check_signature(self.signature, signature, has_error, peer) else { return true };
        // If an earlier collective differed, the call waits, and the consistency check reports which one it was.
        if signature.history == self.signature.history {
            self.fail(error);
        }
        signature == self.signature
    }
}
