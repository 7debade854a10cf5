//! The process management interface (PMI): how the ranks of a job find each other.
//!
//! A process calls [`connect`] once and gets a [`Client`] for whichever launcher started it: PMI-1, PMI-2 or PMIx.
//! [`server`] is the other end of PMI-1, for programs that start ranks.
//!
//! ```no_run
//! let mut job = rankwise_pmi::connect()?;
//! job.put("address", b"where to find me")?;
//! job.barrier()?;
//! let neighbour = job.get((job.rank() + 1) % job.size(), "address")?;
//! job.finalize()?;
//! # Ok::<(), rankwise_pmi::Error>(())
//! ```

mod client;
mod detect;
mod error;
#[cfg(any(test, feature = "fuzzing"))]
pub mod fuzz;
pub mod mapping;
pub mod monitor;
mod parent_rank;
pub mod server;
pub mod spawn;
mod wait_state;
mod wire;

pub use client::{Client, Notice, PMIX_LIBRARY_VARIABLE, abort_exit_status, connect};
pub use detect::{LAUNCHER_NAME, LAUNCHER_VARIABLE, Launch, detect};
pub use error::{Error, Result};
pub use parent_rank::ancestors;
pub use wait_state::{WaitState, format_ranks, hang_report, hang_report_for};
