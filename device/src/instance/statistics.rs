//! What the device has counted.

use super::{Device, State};
use crate::collective::Usage;
use crate::memory::CacheCounters;
use crate::transport::{Network, Nic, Router};

/// What the transports have carried.
#[derive(Clone, Debug, Default)]
pub struct Traffic {
    /// The bytes that this process has put in shared memory.
    pub shm_bytes: u64,
    /// libfabric's provider, if the job uses it.
    pub provider: Option<String>,
    /// The port of each rail between hosts, the preferred one first, with the bytes that this process has sent through it
    /// or had read. Without a provider, they are those of native verbs.
    pub rails: Vec<(Nic, u64)>,
    /// The look-ups of the program's buffers in the registration cache.
    pub registrations: CacheCounters,
}

impl Traffic {
    /// The adapter that this process prefers, if the job uses native verbs.
    pub fn verbs_device(&self) -> Option<&str> {
        self.rails.first().filter(|_| self.provider.is_none())?.0.name.split(':').next()
    }
}

impl State {
    pub(super) fn traffic(&self) -> Traffic {
        self.final_traffic.clone().unwrap_or_else(|| {
            let Router { shm, network, other_jobs, .. } = &self.layers.messaging.transport;
            Traffic {
                shm_bytes: shm.as_ref().map_or(0, |shm| shm.sent_bytes()) + other_jobs.sent_bytes,
                provider: network.as_ref().and_then(Network::provider).map(str::to_owned),
                rails: network.as_ref().map(Network::traffic).unwrap_or_default(),
                registrations: network.as_ref().map(Network::cache_counters).unwrap_or_default(),
            }
        })
    }
}

impl Device {
    /// What the transports have carried so far.
    pub fn traffic(&self) -> Traffic {
        self.locked(|state| state.traffic())
    }

    /// The lengths of the queues of posted receives and of unexpected messages.
    pub fn queue_lengths(&self) -> [usize; 2] {
        self.locked(|state| state.layers.messaging.queue_lengths())
    }

    /// The algorithms that have served the program's collectives so far.
    pub fn usage(&self) -> Vec<Usage> {
        self.locked(|state| state.layers.counters.usage())
    }
}
