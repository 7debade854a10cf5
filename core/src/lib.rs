//! The core that the Rust API and the C bindings share: MPI's objects and calls on raw buffers.
//!
//! It is for this workspace's crates, and may change in any release. Ranks, roots and wildcards are enums here, and every
//! call checks what it is given, except for what its safety section leaves to the caller.

mod buffer;
mod collective;
mod comm;
mod config;
mod error;
mod express;
mod gpu;
mod group;
mod log;
mod matched;
mod memory;
mod op;
mod point_to_point;
mod progress;
mod request;
mod runtime;
mod staging;
mod stats;
pub mod tuning;

pub use buffer::{Block, Blocks, Buffer};
pub use collective::{Argument, Arguments, Significance};
pub use comm::{Cartesian, Comm, DistributedGraph, Duplication, Graph, Latch, Topology};
pub use config::Config;
pub use error::{Class, Error, Result};
pub use group::{Group, Likeness};
pub use matched::Matched;
pub use memory::Allocation;
pub use op::{Op, UserFunction};
pub use point_to_point::{Mode, Source, TAG_UB};
pub use progress::Ticket;
pub use rankwise_algorithms::{Collective, Root};
pub use rankwise_device::Threads;
pub use request::{Persistent, Poll, Request, Status};
pub use runtime::{Runtime, abort, init, runtime};
pub use staging::reduce_local;

/// The library's name and version, and the facts of its build.
pub const VERSION: &str = concat!("Rankwise ", env!("CARGO_PKG_VERSION"), " (", env!("RANKWISE_BUILD"), ")");
