//! Sessions.

use std::sync::Arc;

use rankwise_core::{AttachedBuffer, ErrhandlerSlot, ProcessSets};

use crate::handle::object;

/// What an `MPI_Session` leads to.
pub struct Session {
    pub(crate) process_sets: ProcessSets,
    pub(crate) errhandler: ErrhandlerSlot,
    pub(crate) buffer: Arc<AttachedBuffer>,
}

object!(Session);
