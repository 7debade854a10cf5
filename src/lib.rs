//! Rankwise, an MPI library for RDMA fabrics.
//!
//! [`init`] joins the job, and gives a [`Communicator`] of all its ranks. Calls have MPI's names, take slices of an
//! [`Element`](trait@Element) type, check their lengths and return a [`Result`]. Reductions take an [`op`]. Nonblocking
//! calls own their buffers, and hand them back through a [`Pending`], which is a future. A [`Window`] is memory that
//! other ranks read and write, and a [`File`] holds a distributed array. [`testing`] runs a test on several ranks.
//!
//! ```
#![doc = include_str!("../examples/pi.rs")]
//! ```
//!
//! Start a program with `rankwise run -n 4 PROGRAM`. Started alone, it is a job of one rank. The other examples here have
//! `rankwise::op` in scope, with `world` and its `rank` and `size`.

/// An example for the docs, from its lines. It runs as a test, on three ranks.
macro_rules! example {
    ($($line:expr)+) => {
        concat!(
            "```\n",
            "# use rankwise::op;\n",
            "# rankwise::testing::run(3, |world| {\n",
            "# let (rank, size) = (world.rank(), world.size());\n",
            $($line, "\n",)+
            "# Ok(()) });\n",
            "```",
        )
    };
}

mod collective;
mod communicator;
mod element;
mod file;
mod group;
mod memory;
pub mod op;
mod pending;
mod persistent;
mod point_to_point;
mod profile;
pub mod testing;
mod topology;
mod universe;
mod window;

pub use collective::Root;
pub use communicator::Communicator;
pub use element::{Buffer, Element};
pub use file::File;
pub use group::Group;
pub use memory::Memory;
pub use pending::Pending;
pub use persistent::Persistent;
pub use point_to_point::{Source, Status, Tag};
pub use rankwise_core::{Class, Error, Result};
pub use rankwise_derive::Element;
pub use topology::Neighbors;
pub use universe::{Universe, init};
pub use window::{Epoch, Local, Window};

/// The library's name and version, and the facts of its build.
///
/// ```
/// assert!(rankwise::VERSION.starts_with("Rankwise "));
/// ```
pub const VERSION: &str = rankwise_core::VERSION;

#[cfg(doctest)]
#[doc = include_str!("../docs/rust.md")]
struct Manual;
