//! Buffers: how they are described, copied, reduced, pooled and registered.

mod copy;
mod interval_index;
mod iovec;
mod mapping;
pub(crate) mod memcheck;
mod pool;
mod reduction;
mod region;
mod registration;
mod shareable;
mod table;

pub(crate) use copy::{Stores, copy};
pub(crate) use interval_index::IntervalIndex;
pub(crate) use iovec::IoVec;
pub(crate) use mapping::map_for_adapter;
pub(crate) use pool::{Block, BufferPool};
pub(crate) use reduction::{FRAGMENT_ALIGN, Fold};
pub use reduction::{Reducer, UserReduction};
pub use region::Region;
pub(crate) use registration::{Access, Lease, Policy, RegistrationCache, Request, can_watch_memory};
pub use registration::{CacheCounters, StableMemory};
pub(crate) use shareable::ShareKey;
pub use shareable::ShareableMemory;
pub(crate) use table::Table;
