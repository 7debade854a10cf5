//! MPI's world model: an instance, with the predefined objects that `MPI_Init` adds to it.

use std::sync::Arc;

use rankwise_device::{PeerId, Threads};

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
        let comm = |context, processes| {
            Arc::new(Comm::intra(&instance, context, Group::new(processes, Some(PeerId::of_rank(rank))), None))
        };
        let comm_world = comm(context::WORLD, (0..size).map(PeerId::of_rank).collect());
        let comm_self = comm(context::SELF, [PeerId::of_rank(rank)].into());
        Ok(Self { instance, comm_world, comm_self, buffer: Arc::default() })
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::buffer::{Buffer, byte_layout};
    use crate::point_to_point::Mode;
    use crate::status::Source;

    /// The device keeps an eventfd, and nothing else in this test program opens one.
    fn has_device() -> bool {
        let mut targets = fs::read_dir("/proc/self/fd").unwrap().filter_map(|fd| fs::read_link(fd.ok()?.path()).ok());
        targets.any(|target| target.to_string_lossy().contains("eventfd"))
    }

    #[test]
    fn an_instance_needs_no_world_and_goes_with_its_last_reference() {
        // SAFETY: `Threads::Many` asks for nothing.
        let instance = unsafe { Instance::start(Threads::Many) }.unwrap();
        instance.enable_async_progress().unwrap();
        let comm =
            Comm::from_group(&instance, &Group::new([PeerId::of_rank(0)].into(), Some(PeerId::of_rank(0))), b"a name")
                .unwrap()
                .unwrap();
        let mut received = [0];
        let into = Buffer { base: received.as_mut_ptr(), count: 1, layout: byte_layout() };
        // SAFETY: `received` outlives the request, and is not touched until that has ended.
        let receive = unsafe { comm.irecv(into, Source::Rank(0), None) }.unwrap();
        // SAFETY: the data is a constant.
        unsafe { comm.send(Buffer::of_bytes(&[7]), Some(0), 0, Mode::Standard) }.unwrap();
        instance.finalize().unwrap();

        drop((comm, instance));
        assert!(has_device(), "a request must keep its instance");
        assert_eq!((receive.wait().error, received), (None, [7]));
        assert!(!has_device());
    }
}
