//! Dynamic processes: ports, spawning, and published names.

mod names;
mod port;
mod spawn;

use std::io;

use rankwise_device::Link;

pub use self::names::{lookup_name, publish_name, unpublish_name, withdraw_names};
pub use self::port::{close_port, open_port};
pub use self::spawn::Program;
use crate::comm::Comm;
use crate::comm_create::{Bridge, internal};
use crate::error::{Class, Error, Result};
use crate::instance::Instance;

/// A socket between two leaders. Their own messages go on while they use it.
struct SocketBridge<'a> {
    instance: &'a Instance,
    link: Link,
    /// The class of its errors.
    class: Class,
}

impl Bridge for SocketBridge<'_> {
    fn exchange(&mut self, ours: &[u8]) -> Result<Vec<u8>> {
        let lost = |error: io::Error| Error::new(self.class, format_args!("lost the other group's leader: {error}"));
        self.link.exchange(ours, || self.instance.advance()).map_err(lost)
    }
}

impl Comm {
    /// What `MPI_Comm_disconnect` does before it frees the communicator. After it, a process of another job may end without
    /// harm to this one, unless another communicator joins them.
    pub fn disconnect(&self) -> Result<()> {
        self.wait_for_freed_requests();
        if !self.ranks.spans_jobs {
            return Ok(());
        }
        let met = internal::allreduce_max(self.all_processes(), &mut [0]);
        self.instance().flush();
        self.release_other_jobs();
        met
    }
}
