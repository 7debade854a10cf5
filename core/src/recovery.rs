//! Carrying on after a failure (ULFM): revoking, agreeing, shrinking, and the list of failures.

use std::sync::{Arc, MutexGuard, PoisonError};

use rankwise_device::{ContextId, Decided, Vote};

use crate::comm::{Comm, Failures};
use crate::ensure;
use crate::error::{Class, Error, Result};
use crate::group::Group;
use crate::request::Request;
use crate::status::{Status, StatusKind};

impl Comm {
    /// `MPIX_Comm_revoke`. It waits for no other rank.
    pub fn revoke(&self) {
        self.device().revoke(self.context);
        self.device().revoke(self.all_processes().context);
    }

    /// `MPIX_Comm_is_revoked`.
    pub fn is_revoked(&self) -> bool {
        self.instance().test(|_| Some(()));
        self.device().is_revoked(self.context)
    }

    fn noted_failures(&self) -> MutexGuard<'_, Failures> {
        self.failures.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The failures, with those that have become known since the last look at their end.
    fn updated_failures(&self) -> MutexGuard<'_, Failures> {
        let (failed, mut noted) = (self.device().failed_peers(self.context), self.noted_failures());
        for peer in failed.into_iter().filter(|peer| self.all_processes().peers().contains(peer)) {
            if !noted.processes.contains(&peer) {
                noted.processes.push(peer);
            }
        }
        noted
    }

    /// `MPIX_Comm_get_failed`. The group only ever grows at its end.
    pub fn failed(&self) -> Group {
        Group::new(self.updated_failures().processes.as_slice().into(), None)
    }

    /// `MPIX_Comm_ack_failed`: acknowledges up to `count` of the first [failures](Self::failed). Returns all that have been.
    pub fn acknowledge_failures(&self, count: usize) -> Group {
        let mut failures = self.updated_failures();
        failures.acknowledged = count.clamp(failures.acknowledged, failures.processes.len());
        let acknowledged = &failures.processes[..failures.acknowledged];
        self.device().acknowledge_failures(self.context, acknowledged);
        Group::new(acknowledged.into(), None)
    }

    /// Starts an agreement. The call that first reports its end gives `finish` the decision.
    fn start_agreement(
        &self,
        flags: [u32; 2],
        finish: impl FnOnce(&Vote, ContextId) -> Result<()> + Send + 'static,
    ) -> Request {
        let (all, decided) = (self.all_processes(), Decided::default());
        let acknowledged = {
            let Failures { processes, acknowledged } = &*self.noted_failures();
            let ranks = (0..).zip(all.peers()).filter(|(_, peer)| processes[..*acknowledged].contains(peer));
            ranks.map(|(rank, _)| rank).collect()
        };
        let vote = (flags, acknowledged, self.instance().new_context());
        let started = self.device().start_agreement((all.context, &all.ranks), vote, decided.clone());
        Request::new(self.instance(), started, StatusKind::Other, None).with_callback(move |status: &mut Status| {
            let (decision, context) = decided.get().expect("the agreement has ended");
            status.error = finish(decision, *context).err();
        })
    }

    /// `MPIX_Comm_iagree`. `deliver` gets the bitwise and of the living ranks' flags, which are the other group's on an
    /// intercommunicator. After that the request fails, on all ranks, if any has not acknowledged a failure.
    pub fn iagree(&self, flag: u32, deliver: impl FnOnce(u32) + Send + 'static) -> Request {
        let members = self.all_processes().group().processes().clone();
        let own = usize::from(members[0] != self.group().processes()[0]);
        let (mut flags, wanted) = ([u32::MAX; 2], own ^ usize::from(self.is_inter()));
        flags[own] = flag;
        self.start_agreement(flags, move |Vote { flags, failed, acknowledged, .. }, _| {
            deliver(flags[wanted]);
            let Some(&rank) = failed.difference(acknowledged).next() else { return Ok(()) };
            let remedy = "acknowledge that on all ranks, or shrink the communicator";
            Err(Error::new(
                Class::ProcFailed,
                format_args!("rank {} of the job has failed; {remedy}", members[rank as usize]),
            ))
        })
    }

    /// `MPIX_Comm_ishrink`. `deliver` gets the communicator of the ranks that the agreement has found alive, in their order.
    pub fn ishrink(self: &Arc<Self>, deliver: impl FnOnce(Self) + Send + 'static) -> Request {
        let this = self.clone();
        self.start_agreement([0; 2], move |decision, context| {
            let dead = this.all_processes().group().include(&Vec::from_iter(decision.failed.iter().copied()))?;
            let (local, remote) = (this.group().difference(&dead), this.remote_group().map(|it| it.difference(&dead)));
            ensure!(local.rank().is_some(), ProcFailed, "the other ranks have lost contact with this one");
            ensure!(remote.as_ref().is_none_or(|it| it.size() > 0), ProcFailed, "all of the other group has failed");
            deliver(match remote {
                Some(remote) => Self::inter(this.instance(), context, local, remote),
                None => Self::intra(this.instance(), context, local, None),
            });
            Ok(())
        })
    }

    /// `MPIX_Comm_agree`. The flag is agreed on even if there is an error.
    pub fn agree(&self, flag: u32) -> (u32, Result<()>) {
        let (sender, agreed) = std::sync::mpsc::channel();
        let status = self.iagree(flag, move |flag| _ = sender.send(flag)).wait();
        (agreed.recv().unwrap_or(flag), status.result().map(drop))
    }

    /// `MPIX_Comm_shrink`.
    pub fn shrink(self: &Arc<Self>) -> Result<Self> {
        let (sender, shrunk) = std::sync::mpsc::channel();
        let status = self.ishrink(move |comm| _ = sender.send(comm)).wait();
        status.result().map(|_| shrunk.recv().expect("it has been delivered"))
    }
}
