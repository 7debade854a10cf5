//! Process management: how the ranks of a job find each other, and how a job is started.
//!
//! A process calls [`connect`] once and gets a [`Client`] for whichever launcher started it.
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
mod mapping;
mod parent_rank;
#[cfg(feature = "server")]
pub mod server;
mod whereabouts;
mod wire;

pub use client::{Client, Notice, connect};
pub use detect::{Launch, detect};
pub use error::{Error, Result};
pub use whereabouts::{Whereabouts, report};
