//! Rankwise, an MPI library for RDMA fabrics.

mod error;
#[doc(hidden)]
pub mod raw;

pub use error::{Class, Error, Result};

/// The library's name and version, and the facts of its build.
pub const VERSION: &str = concat!("Rankwise ", env!("CARGO_PKG_VERSION"), " (", env!("RANKWISE_BUILD"), ")");
