//! Buffers: how they are described, copied, reduced, pooled and registered.

mod copy;
mod iovec;
mod mapping;
pub(crate) mod memcheck;
mod pool;
mod reduction;
mod region;
mod registration;
mod table;

pub(crate) use copy::{Stores, copy};
pub(crate) use iovec::IoVec;
pub(crate) use mapping::map_for_adapter;
pub(crate) use pool::{Block, BufferPool};
pub(crate) use reduction::{FRAGMENT_ALIGN, Fold};
pub use reduction::{Reducer, UserReduction};
pub use region::Region;
pub use registration::CacheCounters;
pub(crate) use registration::{Access, Lease, RegistrationCache};
pub(crate) use table::Table;
