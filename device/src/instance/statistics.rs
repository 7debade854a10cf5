//! What the device has counted.

use super::{Device, State};
use crate::collective::Usage;
use crate::memory::CacheCounters;
use crate::transport::{Network, Router};

/// What the transports have carried.
#[derive(Clone, Debug, Default)]
pub struct Traffic {
    /// The bytes that this process has put in shared memory.
    pub shm_bytes: u64,
    /// libfabric's provider and the bytes that this process has sent through it, or had read, if the job uses it.
    pub ofi: Option<(String, u64)>,
    /// The adapter and the same for native verbs.
    pub verbs: Option<(String, u64)>,
    /// The look-ups of the program's buffers in the registration cache.
    pub registrations: CacheCounters,
}

impl State {
    pub(super) fn traffic(&self) -> Traffic {
        self.final_traffic.clone().unwrap_or_else(|| {
            let Router { shm, network, .. } = &self.layers.messaging.transport;
            let (bytes, registrations) = network.as_ref().map(Network::counters).unwrap_or_default();
            let (ofi, verbs) = match network {
                Some(Network::Ofi(ofi)) => (Some((ofi.provider().to_owned(), bytes)), None),
                Some(Network::Verbs(verbs)) => (None, Some((verbs.device().to_owned(), bytes))),
                None => (None, None),
            };
            Traffic { shm_bytes: shm.as_ref().map_or(0, |shm| shm.sent_bytes()), ofi, verbs, registrations }
        })
    }
}

impl Device {
    /// What the transports have carried so far.
    pub fn traffic(&self) -> Traffic {
        self.locked(|state| state.traffic())
    }

    /// The algorithms that have served the program's collectives so far.
    pub fn usage(&self) -> Vec<Usage> {
        self.locked(|state| state.layers.counters.usage())
    }
}
