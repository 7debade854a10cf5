//! The allocation of context ids.
//!
//! A context id names the process that proposed it, and holds a count of that process's. So no id is ever reused, and
//! agreeing on one takes a single broadcast.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use rankwise_device::{ContextId, PeerId};

/// A communicator's context id is a multiple of this. The offsets below give it further contexts for internal use.
const PER_COMM: u64 = 4;
/// The offset for internal point-to-point messages, which no receive of the program's can match.
pub(crate) const INTERNAL: u64 = 1;
/// The offset for the intracommunicator that joins an intercommunicator's two groups.
pub(crate) const UNION: u64 = 2;
/// The offset for the messages of `MPI_Comm_create_group`, in which only some ranks take part.
pub(crate) const SUBSET: u64 = 3;

/// The id of `MPI_COMM_WORLD`. It is reserved, with its offsets, whether or not that communicator exists.
pub(crate) const WORLD: ContextId = ContextId::WORLD;
/// The id of `MPI_COMM_SELF`, which is the same on every process, and is reserved likewise.
pub(crate) const SELF: ContextId = WORLD.plus(PER_COMM);

/// The source of one process's context ids.
pub(crate) struct ContextAllocator {
    me: PeerId,
    next: AtomicU64,
}

impl ContextAllocator {
    pub(crate) fn new(me: PeerId) -> Self {
        Self { me, next: AtomicU64::new(2 * PER_COMM) }
    }

    /// An id that no process has used or will use.
    pub(crate) fn allocate(&self) -> ContextId {
        ContextId::new(self.me, self.next.fetch_add(PER_COMM, Relaxed))
            .expect("a process makes fewer than 2^35 communicators")
    }
}
