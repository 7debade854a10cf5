//! Context ids, which keep the messages of different communicators apart.
//!
//! A context id is the rank in the job of the process that proposed it, followed by a count of that process's. So no id
//! is ever reused, and agreeing on one takes a single broadcast.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// A communicator's context id is a multiple of this. The offsets below give it further contexts for internal use.
const PER_COMM: u64 = 4;
/// The offset for internal point-to-point messages, which no receive of the program's can match.
pub(crate) const INTERNAL: u64 = 1;
/// The offset for the intracommunicator that joins an intercommunicator's two groups.
pub(crate) const UNION: u64 = 2;
/// The offset for the messages of `MPI_Comm_create_group`, in which only some ranks take part.
pub(crate) const SUBSET: u64 = 3;

/// The id of `MPI_COMM_WORLD`. It is reserved, with its offsets, whether or not that communicator exists.
pub(crate) const WORLD: u64 = 0;
/// The id of `MPI_COMM_SELF`, which is the same on every process, and is reserved likewise.
pub(crate) const SELF: u64 = PER_COMM;

const COUNT_BITS: u32 = 37;
/// The largest job whose ranks fit in a context id.
pub(crate) const MAX_RANKS: u32 = 1 << (61 - COUNT_BITS);

/// The source of one process's context ids.
pub(crate) struct ContextAllocator {
    rank: u32,
    next: AtomicU64,
}

impl ContextAllocator {
    pub(crate) fn new(rank: u32) -> Self {
        Self { rank, next: AtomicU64::new(SELF + PER_COMM) }
    }

    /// An id that no process has used or will use.
    pub(crate) fn allocate(&self) -> u64 {
        let count = self.next.fetch_add(PER_COMM, Relaxed);
        assert!(count >> COUNT_BITS == 0, "this process has made 2^35 communicators");
        u64::from(self.rank) << COUNT_BITS | count
    }
}
