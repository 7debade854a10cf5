//! MPI's world model: an instance, with the predefined objects that `MPI_Init` adds to it.

use std::sync::{Arc, Mutex, PoisonError};

use rankwise_device::PeerId;

use crate::comm::Comm;
use crate::error::Result;
use crate::group::Group;
use crate::instance::Instance;
use crate::{context, ensure, job};

/// What `MPI_Init` makes. The binding keeps it until it has [finalized](Instance::finalize) the instance.
pub struct World {
    /// The library's state.
    pub instance: Instance,
    /// `MPI_COMM_WORLD`.
    pub comm_world: Arc<Comm>,
    /// `MPI_COMM_SELF`.
    pub comm_self: Arc<Comm>,
    parent: Mutex<Option<Comm>>,
}

impl World {
    /// Makes the predefined communicators, which must be the first of the instance on every rank. A job that has been spawned
    /// connects to its parents, and ends if it cannot.
    pub fn new(instance: Instance) -> Result<Self> {
        let absent = instance.device().absent_ranks().first();
        ensure!(absent.is_none(), Other, "rank {} has exited, but all ranks must call MPI_Init", absent.unwrap_or(&0));
        let (rank, size) = (instance.job_rank(), instance.job_size());
        let comm = |context, processes| {
            Arc::new(Comm::intra(&instance, context, Group::new(processes, Some(PeerId::of_rank(rank))), None))
        };
        let comm_world = comm(context::WORLD, (0..size).map(PeerId::of_rank).collect());
        let comm_self = comm(context::SELF, [PeerId::of_rank(rank)].into());
        let parent = comm_world.connect_to_parents().unwrap_or_else(|error| job::abort(1, Some(&error.to_string())));
        Ok(Self { instance, comm_world, comm_self, parent: parent.into() })
    }

    /// The intercommunicator to the processes that have spawned this job, for the first caller.
    pub fn take_parent(&self) -> Option<Comm> {
        self.parent.lock().unwrap_or_else(PoisonError::into_inner).take()
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use rankwise_device::{Attendance, Threads};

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
        let instance = unsafe { Instance::start(Threads::Many, Attendance::All) }.unwrap();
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
