//! What revoking a communicator means for sends and receives.

use super::{Messaging, Phase, Pt2pt, Stage};
use crate::context::{Channel, ChannelId, ContextId};
use crate::error::Error;
use crate::transport::Transport;

impl<T: Transport> Messaging<T> {
    /// Fails the program's sends and receives in `context` that have not matched, and all later ones.
    #[cold]
    pub(crate) fn revoke(&mut self, context: ContextId) {
        let channel = context.channel(Channel::PointToPoint);
        self.restrict();
        self.pt2pt.revoked.insert(channel);
        self.run_pending_operations();
        let unmatched = self.pt2pt.transfers.iter().filter(|(_, it)| {
            it.envelope.channel == channel
                && matches!(it.stage, Stage::Posted(_) | Stage::Queued { .. } | Stage::RtsSent { .. })
        });
        for id in Vec::from_iter(unmatched.map(|(id, _)| id)) {
            self.pt2pt.transfers[id].completion.error = Some(Box::new(Error::Revoked));
            self.cancel(id);
        }
        self.discard_unexpected(|key, arrival| key.channel == channel && !arrival.is_restored);
        self.flush();
    }

    /// Has every operation from now on ask whether it is [refused](Pt2pt::refusal), which the fast paths do not.
    pub(super) fn restrict(&mut self) {
        self.pt2pt.is_restricted = true;
        self.worker.disable_fast_path();
    }
}

impl Pt2pt {
    /// Why no operation may start on `channel`. A send is refused as soon as finalize has begun.
    #[inline(always)]
    pub(super) fn refusal(&self, channel: ChannelId, is_send: bool) -> Option<Error> {
        #[cold]
        fn find(this: &Pt2pt, channel: ChannelId, is_send: bool) -> Option<Error> {
            let is_finalized = this.phase == Phase::Closed || is_send && this.phase == Phase::Finalizing;
            if is_finalized {
                Some(Error::Finalized)
            } else {
                this.revoked.contains(&channel).then_some(Error::Revoked)
            }
        }
        if self.is_restricted { find(self, channel, is_send) } else { None }
    }
}
