//! The send and the receive of an `MPI_Isendrecv`, which are one request.

use rankwise_core::{self as raw, Poll, Status};

use crate::error::{Result, error};

pub(crate) struct Exchange {
    pub(crate) send: raw::Request,
    pub(crate) receive: raw::Request,
    /// The data that is sent, if the program's buffer is being replaced.
    pub(crate) copy: Vec<u8>,
    /// Whether neither the destination nor the source is `MPI_PROC_NULL`.
    pub(crate) has_both_peers: bool,
}

impl Exchange {
    pub(super) fn is_complete(&self, poll: &Poll) -> bool {
        poll.is_complete(&self.send) && poll.is_complete(&self.receive)
    }

    pub(super) fn wait(self) -> Status {
        let (received, sent) = (self.receive.wait(), self.send.wait());
        Status { cancelled: received.cancelled || sent.cancelled, error: received.error.or(sent.error), ..received }
    }

    /// With two peers, one half might be cancelled and the other delivered, which no status can express.
    pub(super) fn cancel(&self) -> Result {
        if self.has_both_peers {
            return Err(error!(
                Request,
                "a send and a receive cannot be cancelled as one; start them with separate calls"
            ));
        }
        self.send.cancel();
        self.receive.cancel();
        Ok(())
    }

    /// Lets both halves go on unobserved.
    pub(super) fn abandon(self) {
        if !self.copy.is_empty() {
            self.send.abandon(Box::new(self.copy));
        }
    }
}
