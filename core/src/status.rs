//! How an operation ended.

use rankwise_device::{Completion, Ending};

use crate::error::{Error, Result};

/// Whom a receive takes a message from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// This rank of the communicator, or of its remote group.
    Rank(u32),
    /// `MPI_ANY_SOURCE`.
    Any,
    /// `MPI_PROC_NULL`: the receive ends at once, with nothing.
    Null,
}

/// How an operation ended. All but a receive's are empty: from any source, with any tag and no bytes.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use = "it may hold an error"]
pub struct Status {
    /// The sender.
    pub source: Source,
    /// The message's tag.
    pub tag: Option<u32>,
    /// The packed bytes received.
    pub bytes: usize,
    /// Whether the receive was cancelled.
    pub cancelled: bool,
    /// What went wrong. A truncated receive still has its source, tag and bytes.
    pub error: Option<Error>,
}

impl Status {
    /// That of a send, or of a request that is not active.
    pub const EMPTY: Self = Self { source: Source::Any, tag: None, bytes: 0, cancelled: false, error: None };

    /// That of a receive from `MPI_PROC_NULL`.
    pub const NULL: Self = Self { source: Source::Null, tag: None, bytes: 0, cancelled: false, error: None };

    /// Itself, or its error.
    #[inline]
    pub fn result(mut self) -> Result<Self> {
        self.error.take().map_or(Ok(self), Err)
    }

    #[inline(always)]
    pub(crate) fn of(kind: StatusKind, completion: Completion) -> Self {
        let Completion { rank, tag, bytes, ending, error } = completion;
        let cancelled = ending == Ending::Cancelled;
        let (source, tag) = match kind {
            StatusKind::Receive if !cancelled => (Source::Rank(rank), Some(tag)),
            StatusKind::NullReceive => (Source::Null, None),
            _ => (Source::Any, None),
        };
        Self { source, tag, bytes, cancelled, error: error.map(|error| Error::from_device(&error)) }
    }
}

/// Which source and tag the status of an operation has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(usize)] // copying a request around one byte and its padding would stall
pub(crate) enum StatusKind {
    Receive,
    NullReceive,
    Other,
}
