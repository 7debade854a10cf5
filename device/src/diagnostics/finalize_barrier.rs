//! A barrier of the whole job by control messages, for launchers whose own barrier times out.
//!
//! It is a dissemination barrier. It uses no communicator, so it takes no part in the consistency check.

use super::control::ControlMessage;
use crate::peer::PeerId;
use crate::pt2pt::Messaging;
use crate::transport::Router;

#[derive(Default)]
pub(crate) struct FinalizeBarrier {
    /// How many rounds' messages this rank has sent.
    sent: u8,
    /// A bit for each round whose message has come.
    received: u32,
}

impl FinalizeBarrier {
    pub(super) fn on_round(&mut self, round: u8) {
        self.received |= 1u32.checked_shl(round.into()).unwrap_or(0);
    }

    /// Returns whether all ranks have called this. A rank that `gives_up` sends all its messages and waits for none.
    pub(crate) fn advance(&mut self, messaging: &mut Messaging<Router>, gives_up: bool) -> bool {
        let (me, size) = (messaging.worker.peers.me().number(), messaging.worker.peers.job_size());
        while gives_up || self.received.trailing_ones() >= self.sent.into() {
            let distance = 1 << self.sent;
            if distance >= size {
                return true;
            }
            ControlMessage::FinalizeBarrier { round: self.sent }
                .send(messaging, PeerId::of_rank((me + distance) % size));
            self.sent += 1;
        }
        false
    }
}
