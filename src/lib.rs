//! Rankwise, an MPI library for RDMA fabrics.
//!
//! [`init`] joins the job, and gives a [`Communicator`] of all its ranks. Calls have MPI's names, take slices of an
//! [`Element`] type, check their lengths and return a [`Result`]. Reductions take an [`op`]. Nonblocking calls take vectors,
//! and hand them back through a [`Pending`].
//!
//! ```
#![doc = include_str!("../examples/pi.rs")]
//! ```
//!
//! Start a program with `rankwise run -n 4 PROGRAM`. Started alone, it is a job of one rank. The other examples here have
//! `rankwise::op` in scope, with `world` and its `rank` and `size`.

/// An example for the docs, from its lines. It runs as a test.
macro_rules! example {
    ($($line:expr)+) => {
        concat!(
            "```\n",
            "# use rankwise::op;\n",
            "# let mut universe = rankwise::init()?;\n",
            "# let mut world = universe.world();\n",
            "# let (rank, size) = (world.rank(), world.size());\n",
            $($line, "\n",)+
            "# Ok::<(), rankwise::Error>(())\n",
            "```",
        )
    };
}

mod collective;
mod communicator;
mod element;
mod error;
mod memory;
pub mod op;
mod pending;
mod point_to_point;
#[doc(hidden)]
pub mod raw;
mod universe;

pub use communicator::Communicator;
pub use element::Element;
pub use error::{Class, Error, Result};
pub use memory::Memory;
pub use pending::Pending;
pub use point_to_point::{Source, Status, Tag};
pub use universe::{Universe, init};

/// The library's name and version, and the facts of its build.
///
/// ```
/// assert!(rankwise::VERSION.starts_with("Rankwise "));
/// ```
pub const VERSION: &str = concat!("Rankwise ", env!("CARGO_PKG_VERSION"), " (", env!("RANKWISE_BUILD"), ")");
