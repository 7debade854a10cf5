//! Messages that a probe has matched.

use rankwise_core::Matched;

use super::Route;
use crate::handle::object;

/// What an `MPI_Message` leads to.
pub struct Message {
    pub(crate) matched: Matched,
    pub(crate) route: Option<Route>,
}

object!(Message);
