//! Looking at all ranks' plans together: proving them right, and estimating their cost.

mod contract;
mod cost;
mod job;
mod prover;
mod wiring;

pub use cost::{Bound, Cost, Link, Machine, Message, lower_bound};
pub use job::{Job, Topology};
pub use prover::{Fault, FaultKind, Proof, prove};
