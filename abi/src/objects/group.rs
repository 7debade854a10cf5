//! Groups.

use std::ops::Deref;

use rankwise_core as raw;

use crate::Abi;
use crate::error::Result;
use crate::handle::{Handle, object};

/// What an `MPI_Group` leads to.
pub struct Group(raw::Group);

object!(Group);

impl Deref for Group {
    type Target = raw::Group;

    fn deref(&self) -> &raw::Group {
        &self.0
    }
}

impl Group {
    pub(crate) fn predefined<A: Abi>() -> [(usize, Self); 1] {
        [(A::GROUP_EMPTY, Self(raw::Group::default()))]
    }

    /// A handle for `group`. All empty groups are `MPI_GROUP_EMPTY`.
    pub(crate) fn handle<A: Abi>(group: raw::Group) -> Result<Handle<A, Self>> {
        if group.size() == 0 { Ok(Handle::from_bits(A::GROUP_EMPTY)) } else { Handle::new(Self(group)) }
    }
}
