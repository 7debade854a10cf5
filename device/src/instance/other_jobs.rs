//! Meeting the processes of other jobs.
//!
//! Two groups meet in two steps, and the caller carries each step's results from every process of one group to every
//! process of the other. [`Device::identity`] says who and where a process is. From those of the other group,
//! [`Device::addresses_for`] opens the transports that are needed and lacking. [`Device::admit`] takes both.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Device, State, startup};
use crate::collective::RankMap;
use crate::context::{ContextId, GlobalContextId};
use crate::error::Error;
use crate::os::{Deadline, SpawnedJob, host_id};
use crate::peer::{GlobalName, PeerId};
use crate::settings::Settings;
use crate::transport::shm::{AreaAddress, Doorbell, Shm};
use crate::transport::{Discovered, JobKey, Opening, Placement, Proposal};

/// How many peers a network that is opened for other jobs is sized for, at least. rxm asks for 256 entries of a
/// completion queue for each, and some adapters have only 32,767.
const LEAST_PEERS: u32 = 32;

/// What start-up leaves for transports that are opened later.
pub(super) struct LateSetup {
    pub(super) settings: Settings,
    pub(super) facts: BTreeMap<String, String>,
    pub(super) key: JobKey,
    /// The network that this process has opened. The lock is held while a transport opens.
    pub(super) network: Mutex<Option<Proposal>>,
}

#[derive(Serialize, Deserialize)]
struct Identity {
    name: GlobalName,
    /// The rank of its job by which its node goes.
    node: u32,
    /// Processes with the same one can share memory.
    host: Option<u64>,
    key: JobKey,
    network: Option<Proposal>,
    /// The settings that must agree. Only a group's leader gives them.
    facts: Option<BTreeMap<String, String>>,
}

#[derive(Serialize, Deserialize)]
struct Addresses {
    area: Option<AreaAddress>,
    network: Option<(Proposal, Vec<u8>)>,
}

fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_allocvec(value).expect("text and numbers can be encoded")
}

fn decode<T: DeserializeOwned>(all: &[Vec<u8>]) -> Result<Vec<T>, Error> {
    let other_version = |_| Error::Setup("the other job runs another version of Rankwise".to_owned());
    all.iter().map(|bytes| postcard::from_bytes(bytes).map_err(other_version)).collect()
}

fn no_room() -> Error {
    Error::Setup(format!("this process has met {} others, which is the most that it can", PeerId::LIMIT))
}

impl State {
    pub(super) fn review_contacts(&mut self) {
        self.handle_events();
        self.diagnostics.contacts.review(&mut self.layers.messaging);
    }
}

impl Device {
    /// A number that tells this job from all others.
    pub fn job_id(&self) -> u64 {
        self.global_name(self.me()).job.get()
    }

    /// What every process of every job calls `process`.
    pub fn global_name(&self, process: PeerId) -> GlobalName {
        self.locked(|state| state.layers.messaging.worker.peers.name(process))
    }

    /// What this process calls the one with this `name`.
    pub fn peer_named(&self, name: GlobalName) -> Result<PeerId, Error> {
        self.locked(|mut state| state.layers.messaging.worker.peers.id(name)).ok_or_else(no_room)
    }

    /// Whether `process` is of this one's job.
    #[inline]
    pub fn is_in_own_job(&self, process: PeerId) -> bool {
        process.number() < self.launcher.size
    }

    /// The form in which a context id is sent to other processes.
    pub fn export_context(&self, context: ContextId) -> GlobalContextId {
        self.locked(|state| context.to_global(&state.layers.messaging.worker.peers))
    }

    /// The inverse of [`export_context`](Self::export_context), on any process.
    pub fn import_context(&self, context: GlobalContextId) -> Result<ContextId, Error> {
        self.locked(|mut state| context.to_local(&mut state.layers.messaging.worker.peers)).ok_or_else(no_room)
    }

    fn host(&self) -> Option<u64> {
        (!self.late.settings.no_local).then(host_id)
    }

    /// The first step of a meeting. One process of each group `is_leader`.
    pub fn identity(&self, is_leader: bool) -> Vec<u8> {
        encode(&Identity {
            name: self.global_name(self.me()),
            node: self.node_of(self.me()),
            host: self.host(),
            key: self.late.key,
            network: self.late.network.lock().unwrap_or_else(PoisonError::into_inner).clone(),
            facts: is_leader.then(|| self.late.facts.clone()),
        })
    }

    /// The second step, from the `identities` of the other group.
    pub fn addresses_for(&self, identities: &[Vec<u8>]) -> Result<Vec<u8>, Error> {
        let (mut others, job, host) = (decode::<Identity>(identities)?, self.global_name(self.me()).job, self.host());
        for facts in others.iter().filter_map(|other| other.facts.as_ref()) {
            startup::compare(&self.late.facts, facts, ["in this job", "in the other"])?;
        }
        others.retain(|other| other.name.job != job);
        let (near, far): (Vec<_>, Vec<_>) = others.iter().partition(|other| host.is_some() && other.host == host);
        let mut proposal = self.late.network.lock().unwrap_or_else(PoisonError::into_inner);
        if !near.is_empty() && self.locked(|state| state.layers.messaging.transport.shm.is_none()) {
            let (locals, single_copy) = ([self.launcher.rank], self.late.settings.single_copy);
            let shm =
                Shm::attach(Doorbell::unpublished()?, &self.launcher, &locals, single_copy, None, Deadline::NONE)?;
            self.locked(|mut state| state.layers.messaging.transport.shm = Some(shm));
        }
        if !far.is_empty() && proposal.is_none() {
            *proposal = Some(self.open_network(far.iter().find_map(|other| other.network.clone()))?);
        }
        Ok(self.locked(|state| {
            let router = &state.layers.messaging.transport;
            let network = proposal.clone().zip(router.network.as_ref().map(|network| network.own_address()));
            encode(&Addresses { area: router.shm.as_ref().map(Shm::area_address), network })
        }))
    }

    /// Opens the network that the other group has, or else the best.
    fn open_network(&self, theirs: Option<Proposal>) -> Result<Proposal, Error> {
        let LateSetup { settings, key, .. } = &self.late;
        let discovered = Discovered::find(settings, self.launcher.size.max(LEAST_PEERS), false)?;
        let proposal = theirs.unwrap_or_else(|| discovered.proposals(settings).swap_remove(0));
        let placement = || Placement { cpus: crate::os::affinity(None), earlier: Vec::new() };
        let (launcher, processes_on_host) = (&self.launcher, self.launcher.size);
        let opening = Opening { settings, launcher, key: *key, processes_on_host, placement: Some(&placement) };
        let network = discovered.open(&proposal, &opening)?;
        self.locked(|mut state| state.layers.messaging.transport.network = Some(network));
        Ok(proposal)
    }

    /// The end of a meeting. Nothing may be sent to the other group until all of that has come here too.
    pub fn admit(&self, identities: &[Vec<u8>], addresses: &[Vec<u8>]) -> Result<(), Error> {
        let (me, host) = (self.global_name(self.me()), self.host());
        let own_network = self.late.network.lock().unwrap_or_else(PoisonError::into_inner).clone();
        let others = decode::<Identity>(identities)?.into_iter().zip(decode::<Addresses>(addresses)?);
        self.start(|state| {
            // A program that spawns in a loop may never wait long enough for a periodic check.
            state.progress();
            self.check_spawned_jobs(state);
            state.review_contacts();
            let (messaging, contacts) = (&mut state.layers.messaging, &mut state.diagnostics.contacts);
            let (router, peers) = (&mut messaging.transport, &mut messaging.worker.peers);
            for (Identity { name, node, host: their_host, key, .. }, addresses) in others {
                let peer = peers.id(name).ok_or_else(no_room)?;
                if name.job == me.job || contacts.contains(peer) {
                    continue;
                }
                let unreachable =
                    |why| Error::Setup(format!("cannot reach rank {} of the other job: {why}", name.rank));
                let area = addresses.area.filter(|_| host.is_some() && their_host == host).zip(router.shm.as_ref());
                match (area, addresses.network.zip(own_network.as_ref()), &mut router.network) {
                    (Some((area, shm)), ..) => router.other_jobs.admit(peer, area, shm).map_err(|error| {
                        unreachable(format!(
                            "{error}; set MPIR_CVAR_NOLOCAL=1 in both jobs to do without shared memory"
                        ))
                    })?,
                    (_, Some(((theirs, address), ours)), Some(network)) if ours.talks_to(&theirs) => {
                        network.admit(peer, (key, name.rank), address, me < name);
                    }
                    (_, Some(((theirs, _), ours)), _) => {
                        let remedy = "give both jobs the same RANKWISE_NETWORK and FI_PROVIDER";
                        return Err(unreachable(format!("it uses {theirs}, and this process {ours}; {remedy}")));
                    }
                    _ => return Err(unreachable("it has no network".to_owned())),
                }
                let node = peers.id(GlobalName { rank: node, ..name }).ok_or_else(no_room)?;
                peers.foreign(peer).expect("it is of another job").node = node;
                contacts.insert(peer);
            }
            Ok(())
        })
    }

    /// Notes that the program has disconnected a communicator, so that the end of its members is no failure for its sake.
    pub fn disconnect(&self, ranks: &RankMap) {
        self.start(|state| {
            state.diagnostics.contacts.count_connection(&ranks.processes, -1, &mut state.layers.messaging)
        });
    }

    /// A job that this process has spawned and is connected to takes this one with it when it fails.
    pub(super) fn check_spawned_jobs(&self, state: &State) {
        for (status, failure, members) in SpawnedJob::take_failures() {
            if members.iter().any(|&member| state.diagnostics.contacts.is_connected(member)) {
                self.launcher.abort(status.into(), Some(&failure));
            }
            eprintln!("rankwise: {failure}");
        }
    }
}
