//! Communicators that only their own members take part in making.

use std::hash::{DefaultHasher, Hasher};

use rankwise_device::ContextId;

use super::internal::Partner;
use crate::comm::Comm;
use crate::context;
use crate::error::{Class, Error, Result};
use crate::group::Group;
use crate::instance::Instance;
use crate::point_to_point::TAG_UB;

impl Comm {
    /// The communicator of `group`, for its members. `tag` tells apart the calls that overlap in time.
    pub fn create_group(&self, group: &Group, tag: u32) -> Result<Option<Self>> {
        self.require_intra("making a communicator of a group alone")?;
        self.require_members(group)?;
        create_among(self.instance(), group, (self.context.plus(context::SUBSET), tag))
    }

    /// `MPI_Comm_create_from_group`: as [`create_group`](Self::create_group), with no parent and with a name for a tag.
    pub fn from_group(instance: &Instance, group: &Group, name: &[u8]) -> Result<Option<Self>> {
        let Some(&first) = group.processes().first() else { return Ok(None) };
        let absent = instance.device().absent_ranks();
        if let Some(process) = group.processes().iter().find(|process| absent.binary_search(&process.number()).is_ok())
        {
            let remedy = "every member of the group must make the communicator";
            return Err(Error::new(Class::ProcFailed, format_args!("rank {process} of the job has exited; {remedy}")));
        }
        // The members may be of several jobs, and each job has a `SELF` of its own.
        create_among(instance, group, (context::SELF.plus(context::SUBSET).made_by(first), tag_of(name)))
    }

    /// `MPI_Intercomm_create_from_groups`. Each group comes with its leader's rank.
    pub fn from_groups(instance: &Instance, local: (&Group, u32), remote: (&Group, u32), name: &[u8]) -> Result<Self> {
        let process = remote.0.include(&[remote.1])?.processes()[0];
        let device = instance.device();
        let lower = std::cmp::min_by_key(device.me(), process, |&leader| device.global_name(leader));
        let context_and_tag = (context::WORLD.plus(context::INTERNAL).made_by(lower), tag_of(name));
        let ours = Self::from_group(instance, local.0, name)?;
        let ours = ours.ok_or_else(|| Error::new(Class::Group, "this process is not in the local group"))?;
        ours.join_remote_group(local.1, || Ok(Partner { instance, process, context_and_tag }))
    }
}

/// Makes the communicator of `group`, whose first member's context id goes down a binomial tree.
fn create_among(instance: &Instance, group: &Group, context_and_tag: (ContextId, u32)) -> Result<Option<Comm>> {
    let Some(rank) = group.rank().map(|rank| rank as usize) else { return Ok(None) };
    let (members, partner) = (group.processes(), |process| Partner { instance, process, context_and_tag });
    let mut context = [instance.new_global_context()];
    let level = rank.checked_ilog2().map_or(0, |level| level + 1);
    if rank > 0 {
        partner(members[rank - (1 << (level - 1))]).recv(&mut context)?;
    }
    for &child in (level..).map_while(|level| members.get(rank + (1 << level))) {
        partner(child).send(&context)?;
    }
    Ok(Some(Comm::intra(instance, instance.import_context(context[0])?, group.clone(), None)))
}

/// All ranks run one version of the library, so they hash alike.
fn tag_of(name: &[u8]) -> u32 {
    let mut hasher = DefaultHasher::new();
    hasher.write(name);
    hasher.finish() as u32 & TAG_UB
}
