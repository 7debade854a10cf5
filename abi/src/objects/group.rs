//! Groups.

use std::ops::Deref;

use rankwise_core as core;

use crate::Abi;
use crate::error::Result;
use crate::handle::{Handle, object};

/// What an `MPI_Group` leads to.
pub struct Group(core::Group);

object!(Group);

impl Deref for Group {
    type Target = core::Group;

    fn deref(&self) -> &core::Group {
        &self.0
    }
}

impl Group {
    pub(crate) fn predefined<A: Abi>() -> [(usize, Self); 1] {
        [(A::GROUP_EMPTY, Self(core::Group::default()))]
    }

    /// A handle for `group`. All empty groups are `MPI_GROUP_EMPTY`.
    pub(crate) fn handle<A: Abi>(group: core::Group) -> Result<Handle<A, Self>> {
        if group.size() == 0 { Ok(Handle::from_bits(A::GROUP_EMPTY)) } else { Handle::new(Self(group)) }
    }
}
