//! Rankwise's generic collective algorithms.
//!
//! An algorithm is a pure function from a [`Call`] to one rank's [`Plan`]: sends, receives, reductions and copies on
//! symbolic buffers, with their dependencies.

#![forbid(unsafe_code)]

mod call;
mod collective;
mod nodes;
mod plan;

pub use call::{Call, Group, Key, Level, Neighbors, Root};
pub use collective::{Collective, Form};
pub use nodes::NodeMap;
pub use plan::{Action, Buffer, Builder, Done, Plan, Side, Span, Step};
