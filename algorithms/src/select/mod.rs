//! From a call to a plan: the settings, and the choice of an algorithm under them.

mod choice;
mod configured;
mod controls;
mod sched_auto;
mod selector;

pub(crate) use choice::{Choice, ChoiceKind};
pub use configured::Configured;
pub use controls::Controls;
pub use selector::{Fallback, Planned, Rule, Selection, Selector};
