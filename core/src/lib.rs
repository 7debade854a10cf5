//! What MPI means: its objects, and its calls on raw buffers. The Rust API and the C bindings are its two clients.
//!
//! It is for this workspace's crates, and may change in any release. Ranks, roots and wildcards are enums here, and every
//! call checks what it is given, except for what its safety section leaves to the caller.
//!
//! A module uses only those below it in the table of `ci/check-layers`.

mod attribute;
mod buffer;
mod buffered;
mod collective;
mod comm;
mod comm_create;
mod config;
mod context;
mod dynamic;
mod errhandler;
mod error;
mod error_code;
mod file_group;
mod gpu;
mod group;
mod hardware;
mod in_flight;
mod info;
mod instance;
mod job;
mod log;
mod memory;
mod memory_type;
mod op;
mod point_to_point;
pub mod profile;
mod recovery;
mod request;
mod session;
mod staging;
mod status;
pub mod tuning;
mod window;
mod world;

pub use attribute::{AttributeCallbacks, Attributes, Keyval, ObjectKind, Value, ValueType};
pub use buffer::{Buffer, byte_layout};
pub use buffered::AttachedBuffer;
pub use collective::{Argument, Arguments, Block, Blocks, Significance};
pub use comm::{Cartesian, Comm, CommHints, DistributedGraph, Graph, Topology};
pub use comm_create::Idup;
pub use config::Config;
pub use dynamic::{Program, close_port, lookup_name, open_port, publish_name, unpublish_name, withdraw_names};
pub use errhandler::{Errhandler, ErrhandlerSlot, ErrorCallback};
pub use error::{Class, Error, Result};
pub use error_code::UserErrors;
pub use file_group::{FileGroup, Transfer};
pub use group::{Comparison, Group};
pub use hardware::{HardwareSplit, Resource};
pub use info::Info;
pub use instance::{Instance, Poll, Subject, Variable};
pub use job::{abort, finalize_at_exit, leave_without_instance};
pub use memory::{Allocation, zeroed_copy_buffer};
pub use memory_type::{Section, SectionHold};
pub use op::{Op, UserFunction, reduce_local};
pub use point_to_point::{Matched, Mode, PlainMessage, TAG_UB};
pub use rankwise_algorithms::{Collective, Root};
pub use rankwise_device::{Attendance, Bias, LockMode, PeerId, Threads, UpdateKind};
pub use request::{CompletionMessage, GeneralizedCallbacks, Parked, Request};
pub use session::ProcessSets;
pub use status::{Source, Status};
pub use window::{Flavor, Placement, TargetBuffer, Window, WindowHints};
pub use world::World;

/// The library's name and version, and the facts of its build.
pub const VERSION: &str = concat!("Rankwise ", env!("CARGO_PKG_VERSION"), " (", env!("RANKWISE_BUILD"), ")");
