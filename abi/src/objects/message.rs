//! Messages that a probe has matched.

use rankwise_core::Matched;

use super::ErrorTarget;
use crate::handle::object;

/// What an `MPI_Message` leads to.
pub struct Message {
    pub(crate) matched: Matched,
    pub(crate) target: Option<ErrorTarget>,
}

object!(Message);
