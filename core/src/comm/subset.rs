//! Communicators that only their own members take part in making.

use std::hash::{DefaultHasher, Hasher};

use rankwise_device::Label;

use super::{Comm, SUBSET};
use crate::{Class, Error, Result};
use crate::{Group, Runtime, TAG_UB};

impl Comm {
    /// The communicator of `group`, for its members. `tag` tells apart the calls that overlap in time.
    pub fn create_group(&self, group: &Group, tag: u32) -> Result<Option<Self>> {
        self.require_one_group("making a communicator of a group alone")?;
        self.require_members(group)?;
        self.convene(group, tag)
    }

    /// Passes the first member's context down a binomial tree.
    fn convene(&self, group: &Group, tag: u32) -> Result<Option<Self>> {
        let Some(rank) = group.rank().map(|rank| rank as usize) else { return Ok(None) };
        let (members, label) = (group.processes(), Label { context: self.context + SUBSET, tag });
        let mut context = [self.process.fresh_context()];
        let level = rank.checked_ilog2().map_or(0, |level| level + 1);
        if rank > 0 {
            // SAFETY: the receive ends here.
            let _ = unsafe { self.hear(members[rank - (1 << (level - 1))], label, &mut context) }.wait().result()?;
        }
        for &child in (level..).map_while(|level| members.get(rank + (1 << level))) {
            // SAFETY: the send ends here.
            let _ = unsafe { self.tell(child, label, &context) }.wait().result()?;
        }
        Ok(Some(Self::within(self.process, context[0], group.clone(), None)))
    }
}

/// All ranks run one version of the library, so they hash alike.
fn tag_of(name: &[u8]) -> u32 {
    let mut hasher = DefaultHasher::new();
    hasher.write(name);
    hasher.finish() as u32 & TAG_UB
}

impl Runtime {
    /// As [`Comm::create_group`], with no parent and with a name for a tag.
    pub fn comm_of_group(&self, group: &Group, name: &[u8]) -> Result<Option<Comm>> {
        // Every process gives this communicator the same context.
        self.alone().convene(group, tag_of(name))
    }

    /// An intercommunicator with no parent. Each group comes with its leader's rank.
    pub fn comm_of_groups(&self, local: (&Group, u32), remote: (&Group, u32), name: &[u8]) -> Result<Comm> {
        let bridge = (&**self.world(), remote.0.include(&[remote.1])?.processes()[0], tag_of(name));
        let ours = self.comm_of_group(local.0, name)?;
        let ours = ours.ok_or_else(|| Error::new(Class::Group, "this process is not in the local group"))?;
        ours.intercomm_create(local.1, Some(bridge))
    }
}
