//! Rankwise's generic collective algorithms.
//!
//! An algorithm is a pure function from a [`Call`] to one rank's [`Plan`]: sends, receives, reductions and copies on
//! symbolic buffers, with their dependencies. A communicator's [`Selector`] chooses the algorithm under the job's
//! [`Controls`].
//!
//! ```
//! use std::{fs::File, sync::Arc};
//!
//! use rankwise_algorithms::{Call, Collective, Controls, Group, Key, NodeMap, Selector};
//! use rankwise_cvars::{Env, Reader};
//!
//! let controls = Controls::read(&mut Reader::new(&Env::default()), |path| File::open(path))?;
//! let selector = Selector::new(Arc::new(controls));
//! let nodes = NodeMap::one_per_node(2);
//! let planned = selector.plan(&Call::new(Key::new(Collective::Allreduce, 8), Group::new(0, &nodes)))?;
//! assert_eq!((planned.algorithm, planned.plan.steps().len()), ("recursive_doubling", 2));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![forbid(unsafe_code)]

pub mod analysis;
mod call;
mod collective;
mod collectives;
mod nodes;
mod pattern;
mod plan;
mod registry;
mod select;
mod tuning;

pub use call::{Call, Group, Key, Level, Neighbors, Root};
pub use collective::{Collective, Form};
pub use nodes::NodeMap;
pub use pattern::{Hypercube, LinkStep};
pub use plan::{Action, Buffer, Builder, Done, Plan, Side, Span, Step};
pub use registry::{Algorithm, Param, Restriction, Scope};
pub use select::{Configured, Controls, Fallback, Planned, Rule, Selection, Selector};
pub use tuning::BUILTIN_TUNING;
