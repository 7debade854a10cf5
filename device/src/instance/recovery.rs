//! Revoking communicators, agreements, and what is known of failures.

use std::collections::BTreeSet;

use super::Device;
use crate::collective::RankMap;
use crate::context::ContextId;
use crate::diagnostics::Decided;
use crate::peer::PeerId;
use crate::request::Started;

impl Device {
    /// Has the operations on a communicator fail on all its ranks, from now on, unless their messages have matched.
    pub fn revoke(&self, context: ContextId) {
        self.start(|state| {
            state.diagnostics.recovery.revoke(context, true, &state.communicators, &mut state.layers);
            state.progress();
        });
    }

    /// Whether this process knows that a communicator has been revoked.
    pub fn is_revoked(&self, context: ContextId) -> bool {
        self.locked(|state| state.diagnostics.recovery.is_revoked(context))
    }

    /// Makes progress once, and lists the processes that this one knows to have failed. It may only have heard of the one
    /// that has failed the communicator of `context`.
    pub fn failed_peers(&self, context: ContextId) -> Vec<PeerId> {
        self.test_state(|_| None::<()>);
        self.locked(|mut state| {
            let heard = state.communicators.failure(context).and_then(|failure| failure.error.failed_peer());
            state.layers.messaging.worker.failures().keys().copied().chain(heard).collect()
        })
    }

    /// Receives from any source in `context` no longer report the failure of these `peers`.
    pub fn acknowledge_failures(&self, context: ContextId, peers: &[PeerId]) {
        self.start(|state| state.layers.messaging.acknowledge_failures(context, peers));
    }

    /// Starts the next agreement on an intracommunicator, which may have failed or been revoked. The `vote` is this rank's
    /// flags, the ranks whose failure it has acknowledged, and a new context id of its own.
    pub fn start_agreement(
        &self,
        communicator: (ContextId, &RankMap),
        vote: ([u32; 2], BTreeSet<u32>, ContextId),
        decided: Decided,
    ) -> Started {
        self.start(|state| state.diagnostics.recovery.start_agreement(communicator, vote, decided, &mut state.layers))
    }
}
