//! MPI's sessions model.
//!
//! A session only asks the launcher for this process's rank, so opening one waits for nobody. The binding starts the
//! [`Instance`](crate::Instance) at the first communicator, and all sessions share it.

use rankwise_device::PeerId;

use crate::error::{Class, Error, Result};
use crate::group::Group;
use crate::job;

/// The process sets of a session.
pub struct ProcessSets {
    rank: u32,
    size: u32,
}

impl ProcessSets {
    /// Their names.
    pub const NAMES: [&str; 2] = ["mpi://WORLD", "mpi://SELF"];

    /// Joins the job, unless the process has.
    pub fn of_job() -> Result<Self> {
        job::connect().map(|launcher| Self { rank: launcher.rank, size: launcher.size })
    }

    /// The group of the set with this `name`, in any case. It and all that is made from it belong to `session`.
    pub fn group(&self, name: &[u8], session: usize) -> Result<Group> {
        let ranks = match Self::NAMES.iter().position(|known| name.eq_ignore_ascii_case(known.as_bytes())) {
            Some(0) => 0..self.size,
            Some(_) => self.rank..self.rank + 1,
            None => {
                let (name, [world, own]) = (name.escape_ascii(), Self::NAMES);
                return Err(Error::new(Class::Arg, format_args!("\"{name}\" is no process set; use {world} or {own}")));
            }
        };
        Ok(Group::new(ranks.map(PeerId::of_rank).collect(), Some(PeerId::of_rank(self.rank))).in_session(Some(session)))
    }
}
