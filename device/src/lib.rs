//! Rankwise's device layer: messages and collectives between the processes of a job.
//!
//! A [`Device`] guards one [`Engine`], which never blocks: it starts operations, and advances all of them at each pass of
//! progress. Inside it, one I/O-free protocol matches messages over thin transports (shared memory, libfabric, verbs), an
//! executor runs the generic layer's plans over that protocol, and overrides take the collectives that they do better.

mod copy;
mod deadline;
mod device;
mod engine;
mod error;
mod executor;
mod home;
mod launcher;
mod ledger;
mod memcheck;
mod memory;
mod overrides;
mod patience;
mod planner;
mod protocol;
mod reducer;
mod region;
mod seal;
mod settings;
mod signature;
mod slab;
mod spare;
mod startup;
mod tally;
mod team;
mod transport;

pub use device::{Device, Threads};
pub use engine::{Claim, Engine, Label, Prepared, Request, TeamId, Traffic};
pub use error::{Error, Fate, Outcome};
pub use launcher::Launcher;
pub use memory::Registrations;
pub use overrides::{SizeRange, write_choices};
pub use planner::Origin;
#[cfg(feature = "fuzzing")]
pub use protocol::fuzz;
pub use reducer::{Reducer, UserReduction};
pub use region::Region;
pub use settings::Settings;
pub use signature::Signature;
pub use tally::{Layer, Usage};
pub use team::{Edges, Operation, Roster};
pub use transport::ofi::{Candidate, Survey};
pub use transport::verbs::Port;
pub use transport::{Memory, Prospect};
