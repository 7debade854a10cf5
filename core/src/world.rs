//! MPI's world model: an instance, with the predefined objects that `MPI_Init` adds to it.

use std::sync::Arc;

use rankwise_device::Threads;

use crate::buffered::AttachedBuffer;
use crate::comm::Comm;
use crate::context;
use crate::error::Result;
use crate::group::Group;
use crate::instance::Instance;

/// What `MPI_Init` makes. The binding keeps it until it has [finalized](Instance::finalize) the instance.
pub struct World {
    /// The library's state.
    pub instance: Instance,
    /// `MPI_COMM_WORLD`.
    pub comm_world: Arc<Comm>,
    /// `MPI_COMM_SELF`.
    pub comm_self: Arc<Comm>,
    /// The buffer of `MPI_Buffer_attach`, which serves the communicators that have none of their own.
    pub buffer: Arc<AttachedBuffer>,
}

impl World {
    /// Starts an [`Instance`], and makes the predefined communicators.
    ///
    /// # Safety
    /// As for [`Instance::start`].
    pub unsafe fn init(threads: Threads) -> Result<Self> {
        // SAFETY: with `Threads::One`, the caller keeps all uses of the instance on one thread at a time.
        let instance = unsafe { Instance::start(threads) }?;
        let (rank, size) = (instance.job_rank(), instance.job_size());
        let comm = |context, processes| Arc::new(Comm::intra(&instance, context, Group::new(processes, rank), None));
        let comm_world = comm(context::WORLD, (0..size).collect());
        let comm_self = comm(context::SELF, [rank].into());
        Ok(Self { instance, comm_world, comm_self, buffer: Arc::default() })
    }
}
