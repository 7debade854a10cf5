//! Failures that the provider reports without naming a peer, and those that it does not report at all.

use std::time::Instant;

use super::Ofi;
use super::zero_copy::FAILING_TIME;
use crate::peer::{Cause, PeerId};
use crate::transport::Handler;
use crate::transport::rail::Rail;

/// The most polls that are made to see the completion queue empty.
const DRAINING_POLLS: usize = 1024;

/// An empty frame that a process sends itself after a death, to learn whether its endpoint still works.
#[derive(Clone, Copy)]
struct SelfTest {
    is_sent: bool,
    /// The checks that have found it missing. They are a fifth of a second apart, or more.
    checks: u32,
}

const SELF_TEST_CHECKS: u32 = 25;

#[derive(Default)]
pub(super) struct Failures {
    /// To be reported at the next poll: the peer, or `None` for all that frames have been sent to, and the cause.
    pending: Vec<(Option<PeerId>, Cause)>,
    /// An error that came without a context, and when.
    anonymous: Option<(Cause, Instant)>,
    self_test: Option<SelfTest>,
}

impl Failures {
    #[inline]
    pub(super) fn is_pending(&self) -> bool {
        !self.pending.is_empty()
    }

    pub(super) fn push(&mut self, peer: Option<PeerId>, cause: Cause) {
        self.pending.push((peer, cause));
    }

    pub(super) fn pop(&mut self) -> Option<Cause> {
        self.pending.pop().map(|(_, cause)| cause)
    }

    /// One peer's death causes such errors, and must not cut the survivors off from each other. So they are held until
    /// there has been time to learn of a death.
    pub(super) fn note_anonymous(&mut self, cause: Cause) {
        self.anonymous.get_or_insert((cause, Instant::now()));
    }

    pub(super) fn note_empty_frame(&mut self) {
        self.self_test.take_if(|test| test.is_sent);
    }
}

impl Ofi {
    #[cold]
    pub(super) fn report_failures(&mut self, handler: &mut impl Handler) {
        for (failed, cause) in std::mem::take(&mut self.failures.pending) {
            let peers =
                self.connections.iter().map(|(peer, _)| peer).filter(|&peer| failed.is_none() && peer != self.me);
            peers.chain(failed).for_each(|peer| handler.on_peer_failure(peer, cause.clone()));
        }
    }

    pub(super) fn on_death(&mut self, peer: PeerId) {
        self.operations.note_disconnection(peer);
        // Without an adapter, all that a dead peer has sent arrives within this process's own polls.
        if self.on_sockets || self.is_shm() {
            self.operations.note_silence(peer);
        }
        if self.is_shm() {
            self.failures.self_test = Some(SelfTest { is_sent: false, checks: 0 });
        }
    }

    fn is_shm(&self) -> bool {
        self.provider() == "shm"
    }

    pub(super) fn end_overdue(&mut self, handler: &mut impl Handler) {
        let anonymous = self.failures.anonymous.take_if(|(_, since)| since.elapsed() > FAILING_TIME);
        if let Some((cause, _)) = anonymous.filter(|_| !self.operations.has_disconnections()) {
            self.failures.push(None, cause);
        }
        // The provider may still be reading what a peer sent before it was lost.
        let is_waiting = self.operations.has_aborted() || self.failures.self_test.is_some();
        if is_waiting && (0..DRAINING_POLLS).any(|_| !self.poll(handler)) {
            self.operations.release_stuck(handler);
            self.run_self_test();
        }
    }

    /// libfabric's shm provider has one queue for all senders. One that dies after it has reserved an entry blocks that for
    /// good, and then this process can hear from nobody.
    fn run_self_test(&mut self) {
        let Some(SelfTest { is_sent, checks }) = self.failures.self_test else { return };
        if checks == SELF_TEST_CHECKS {
            self.endpoint.abort(
                "a rank has died while it was writing to this rank's queue in libfabric's shm provider, which then delivers \
                 nothing more; to carry on after a death, use Rankwise's own shared memory by unsetting MPIR_CVAR_NOLOCAL",
            );
        }
        let is_sent = is_sent || self.transmit(self.me, None, 0, |_| {}) == Ok(true);
        self.failures.self_test = Some(SelfTest { is_sent, checks: checks + 1 });
    }
}
