//! Joining two groups, which may be of different jobs, in an intercommunicator.
//!
//! The leaders talk over a [`Bridge`], and each tells its group what it has heard. An error on any process of either group
//! fails the call on all.

use rankwise_device::{GlobalContextId, GlobalName};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::internal::{self, Partner};
use crate::comm::Comm;
use crate::error::{Class, Error, Result};
use crate::{context, ensure};

/// A leader's way to the other group's leader.
pub(crate) trait Bridge {
    /// Sends `ours` to the other leader, which does the same.
    fn exchange(&mut self, ours: &[u8]) -> Result<Vec<u8>>;
}

impl Bridge for Partner<'_> {
    fn exchange(&mut self, ours: &[u8]) -> Result<Vec<u8>> {
        let mut len = [0];
        self.sendrecv(&[ours.len()], &mut len)?;
        let mut theirs = vec![0; len[0]];
        self.sendrecv(ours, &mut theirs).map(|()| theirs)
    }
}

/// A result as it is sent to other processes.
type Sent<T> = Result<T, (Class, String)>;

fn encode<T: Serialize>(result: &Result<T>) -> Vec<u8> {
    let sent = result.as_ref().map_err(|error| (error.class(), error.to_string()));
    postcard::to_allocvec(&sent).expect("text and numbers can be encoded")
}

fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    let other_version = |_| Error::new(Class::Other, "the other group runs another version of Rankwise");
    postcard::from_bytes::<Sent<T>>(bytes)
        .map_err(other_version)?
        .map_err(|(class, message)| Error::new(class, message))
}

/// One group's side of the exchanges.
struct Meeting<'a, B> {
    comm: &'a Comm,
    leader: u32,
    /// Only the leader has one.
    bridge: Option<Result<B>>,
}

impl<B: Bridge> Meeting<'_, B> {
    /// What the two leaders give, this group's first. Only the leader calls `ours`.
    fn between_leaders<T: Serialize + DeserializeOwned>(&mut self, ours: impl FnOnce() -> Result<T>) -> Result<[T; 2]> {
        let heard = self.bridge.as_mut().map(|bridge| {
            let (bridge, ours) = (bridge.as_mut().map_err(|error| error.clone())?, ours());
            let theirs = bridge.exchange(&encode(&ours));
            Ok([ours?, decode(&theirs?)?])
        });
        decode(&internal::bcast_bytes(self.comm, self.leader, heard.as_ref().map(encode).unwrap_or_default())?)
    }

    /// What each process of the other group gives.
    fn between_all(&mut self, own: Result<Vec<u8>, rankwise_device::Error>) -> Result<Vec<Vec<u8>>> {
        let all = internal::allgather_bytes(self.comm, &encode(&own.map_err(|error| Error::from_device(&error))));
        let [_, theirs] = self.between_leaders(|| all?.iter().map(|bytes| decode(bytes)).collect())?;
        Ok(theirs)
    }

    /// Lets the transports of every process reach the other group. Processes that have met already lose nothing by it.
    fn introduce(&mut self) -> Result<()> {
        let device = self.comm.device();
        let identities = self.between_all(Ok(device.identity(self.bridge.is_some())))?;
        let addresses = self.between_all(device.addresses_for(&identities))?;
        self.between_all(device.admit(&identities, &addresses).map(|()| Vec::new())).map(drop)
    }
}

impl Comm {
    /// Joins this group to another. `bridge` matters only on `leader`: a communicator, the other group's leader in it, and
    /// a tag.
    pub fn intercomm_create(&self, leader: u32, bridge: Option<(&Self, u32, u32)>) -> Result<Self> {
        self.join_remote_group(leader, || {
            let (bridge, rank, tag) =
                bridge.ok_or_else(|| Error::new(Class::Comm, "the leader needs a communicator to the other leader"))?;
            let context_and_tag = (bridge.context.plus(context::INTERNAL), tag);
            Ok(Partner { instance: bridge.instance(), process: bridge.peer(rank)?, context_and_tag })
        })
    }

    /// Makes an intercommunicator. Only `leader` calls `bridge`.
    pub(crate) fn join_remote_group<B: Bridge>(&self, leader: u32, bridge: impl FnOnce() -> Result<B>) -> Result<Self> {
        self.require_intra("making an intercommunicator")?;
        self.peer(leader)?;
        let (instance, device) = (self.instance(), self.device());
        let mut meeting = Meeting { comm: self, leader, bridge: (self.rank() == leader).then(bridge) };
        let [ours, theirs]: [(GlobalContextId, Vec<GlobalName>); 2] = meeting.between_leaders(|| {
            Ok((instance.new_global_context(), self.peers().iter().map(|&peer| device.global_name(peer)).collect()))
        })?;
        let remote = theirs.1.iter().map(|&name| device.peer_named(name)).collect::<Result<Vec<_>, _>>();
        let remote = self.group_of(remote.map_err(|error| Error::from_device(&error))?);
        ensure!(
            remote.size() > 0 && remote.intersection(self.group()).size() == 0,
            Comm,
            "the two groups of an intercommunicator must not overlap"
        );
        if self.ranks.spans_jobs || !remote.processes().iter().all(|&process| device.is_in_own_job(process)) {
            meeting.introduce()?;
        }
        Ok(Self::inter(instance, instance.import_context(ours.0.min(theirs.0))?, self.group().clone(), remote))
    }
}
