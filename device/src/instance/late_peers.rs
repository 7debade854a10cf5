//! For the profile: how long a wait has had nothing to do, and for whom it waited.

use std::time::{Duration, Instant};

use super::{Device, State};
use crate::peer::PeerId;

/// A shorter idle time may be no more than a message's own latency.
const SHORTEST: Duration = Duration::from_micros(10);

/// Is told of some time in which a call has waited for these peers, or for any if there are none.
pub(super) type OnLatePeers = fn(&[PeerId], Duration);

/// The part of a wait since something last happened.
#[derive(Default)]
pub(super) struct IdleTime {
    /// When the time began that has not been reported.
    since: Option<Instant>,
    late_peers: Option<Vec<PeerId>>,
}

impl IdleTime {
    /// Call it after each pass of a wait.
    #[cold]
    pub(super) fn note(&mut self, state: &State, busy: bool, report: OnLatePeers) {
        let now = Instant::now();
        let since = self.since.get_or_insert(now);
        match &self.late_peers {
            Some(peers) => report(peers, now - std::mem::replace(since, now)),
            None if !busy && now - *since >= SHORTEST => {
                self.late_peers = state.diagnostics.hangs.late_peers(&state.communicators, &state.layers);
            }
            None => {}
        }
        if busy {
            *self = Self::default();
        }
    }
}

impl Device {
    /// Has the program's waits tell `report` of their late peers from now on. It runs under the lock.
    pub fn report_late_peers(&self, report: fn(&[PeerId], Duration)) {
        self.on_late_peers.get_or_init(|| report);
    }
}
