//! The device's public interface: a [`Device`], which guards all the device's state with one lock.
//!
//! Nothing under the lock waits for another process, for the launcher or for the user's code. What may is done by the
//! progress loop between two passes.

mod check;
mod collectives;
mod file_calls;
mod finalize;
mod late_peers;
mod lock;
mod messages;
mod other_jobs;
mod partitioned;
mod passive_target;
mod periodic;
mod progress;
mod recovery;
mod requests;
mod sleep;
mod startup;
mod state;
mod statistics;
mod windows;

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use rankwise_algorithms::Controls;

pub use self::check::{HostReport, LinkFault, LinkReport, LinkSpeed, check_hosts};
pub use self::collectives::Collectives;
pub use self::file_calls::spawn_io_thread;
use self::late_peers::OnLatePeers;
use self::lock::Lock;
pub use self::lock::Threads;
use self::other_jobs::LateSetup;
use self::passive_target::PassiveTarget;
pub use self::requests::Requests;
pub use self::startup::Attendance;
use self::startup::Startup;
use self::state::State;
pub use self::statistics::Traffic;
use crate::error::Error;
use crate::os::{CpuContention, Launcher, Monitor};
use crate::peer::PeerId;
use crate::pt2pt::Messaging;
use crate::settings::Settings;
use crate::transport::shm::{LocalProcess, Shm};

/// A process's means of communication, from start-up to finalize.
pub struct Device {
    lock: Lock,
    contention: CpuContention,
    launcher: Launcher,
    /// A label for the host of each rank of the job, and for its node.
    hosts: Vec<u32>,
    nodes: Vec<u32>,
    timeout: Option<Duration>,
    local_process: LocalProcess,
    passive_target: PassiveTarget,
    file_calls: file_calls::FileCalls,
    late: LateSetup,
    /// The ranks that have exited without starting a device.
    absent: Vec<u32>,
    monitor: Option<Monitor>,
    on_late_peers: OnceLock<OnLatePeers>,
}

impl Device {
    /// Opens the transports that the job needs. All ranks call it, and must agree on `facts`.
    ///
    /// # Safety
    /// With [`Threads::One`], no two threads may ever be in the device's methods at once.
    pub unsafe fn open(
        launcher: Launcher,
        settings: &Settings,
        controls: Arc<Controls>,
        facts: &BTreeMap<String, String>,
        threads: Threads,
        attendance: Attendance,
    ) -> Result<Self, Error> {
        let Startup { peers, router, hosts, nodes, contention, key, network, absent, monitor } =
            startup::start(&launcher, settings, facts, attendance)?;
        let local_process = router.shm.as_ref().map(Shm::local_process).unwrap_or_default();
        let mut state = State::new(Messaging::new(router, peers, settings.unexpected_bytes), settings, controls);
        for &rank in &absent {
            state.diagnostics.failures.note_reporting_launcher();
            let cause = "it has exited without making a communicator".to_owned();
            state.layers.messaging.worker.fail_peer(PeerId::of_rank(rank), cause);
        }
        // SAFETY: with `Threads::One`, the caller keeps its threads apart, and only this device's methods use the lock.
        let lock = unsafe { Lock::new(state, threads) }?;
        Ok(Self {
            lock,
            contention,
            launcher,
            hosts,
            nodes,
            timeout: settings.timeout,
            local_process,
            passive_target: PassiveTarget::default(),
            file_calls: Default::default(),
            late: LateSetup { settings: settings.clone(), facts: facts.clone(), key, network: network.into() },
            absent,
            monitor,
            on_late_peers: OnceLock::new(),
        })
    }

    /// The job's launcher.
    pub fn launcher(&self) -> &Launcher {
        &self.launcher
    }

    /// This process.
    pub fn me(&self) -> PeerId {
        PeerId::of_rank(self.launcher.rank)
    }

    /// The ranks of the job that have exited without starting MPI, in ascending order.
    pub fn absent_ranks(&self) -> &[u32] {
        &self.absent
    }

    /// A label that is the same for the processes that share a segment, which are all of one job.
    pub fn node_of(&self, process: PeerId) -> u32 {
        self.nodes.get(process.index()).copied().unwrap_or_else(|| {
            self.locked(|mut state| state.layers.messaging.worker.peers.foreign(process).map_or(process, |it| it.node))
                .number()
        })
    }
}
