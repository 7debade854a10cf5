//! Rankwise's device layer, which corresponds to MPICH's MPID: messages and collectives between processes.
//!
//! The modules are listed from the top down, and each uses only those below it.
//!
//! | Module | Job |
//! |---|---|
//! | `instance` | The public interface: start-up, finalize, the lock and the progress loop. |
//! | `diagnostics` | Collective consistency checks, failure propagation and hang reports. |
//! | `collective` | Communicators, the plan executor, and the overrides. |
//! | `rma` | One-sided communication. It and `collective` do not use each other. |
//! | `pt2pt` | Tag matching, and the eager and rendezvous protocols. |
//! | `am` | Active messages: headers, sequence numbers, credits and dispatch. |
//! | `transport` | The fabric interface, and shared memory, libfabric and verbs behind it. |
//! | `request` | The request table and the event queue. |
//! | `memory` | Buffers, pools and the registration cache. |
//! | `settings`, `os` | Settings; affinity, limits, back-off and the connection to the launcher. |
//! | `error`, `context`, `peer` | Errors, context ids and the peer table. |

mod agreement;
mod am;
mod collective;
mod context;
mod diagnostics;
mod error;
mod instance;
mod memory;
mod os;
mod peer;
mod pt2pt;
mod request;
mod rma;
mod settings;
mod transport;

pub use agreement::Vote;
pub use collective::{
    CommunicatorId, Edges, Layer, Operation, Origin, PersistentId, Prediction, Prepared, RankMap, Usage,
    gather_for_operands, predict_overrides,
};
pub use context::{ContextId, GlobalContextId, Signature};
pub use diagnostics::Decided;
pub use error::Error;
pub use instance::{
    Attendance, Collectives, Device, HostReport, LinkFault, LinkReport, LinkSpeed, Requests, Threads, Traffic,
    check_hosts, spawn_io_thread,
};
pub use memory::{CacheCounters, Reducer, Region, ShareableMemory, StableMemory, UserReduction};
pub use os::{
    Bias, Biased, CPU_FOLDER, Launcher, Link, MeetingPort, PortName, SpawnedJob, SpawnedProgram, call_names,
    name_calls, note_call, pause, spawn_without_signals, topology_ids,
};
pub use peer::{GlobalName, PeerId};
#[cfg(feature = "fuzzing")]
pub use pt2pt::fuzz::frames as fuzz_frames;
pub use pt2pt::{Destination, MatchedMessage, PartitionedId, Pattern, Shape};
pub use request::{Completion, Ending, RequestId, Started};
pub use rma::{
    Access, ControlBlock, Exposure, LockMode, MappedLocks, MappedPart, Mapping, MappingSocket, Notice,
    Operation as RmaOperation, Registered, RemoteWindow, RmaCounters, Route, Update, UpdateKind, WindowId,
};
pub use settings::{Settings, SizeRange, write_tuning_file};
pub use transport::ofi::{Candidate, Providers};
pub use transport::verbs::Port;
pub use transport::{AtomicOperation, Discovered, Nic, RemoteKeys};

#[cfg(feature = "fuzzing")]
pub use diagnostics::fuzz_control_message;
