//! Error handlers, and which one an error goes to.

use super::Comm;
use crate::Abi;
use crate::handle::{Handle, object};

/// What an `MPI_Errhandler` leads to.
pub enum Errhandler {
    /// Ends the job.
    Fatal,
    /// Returns the error's code.
    Return,
}

object!(Errhandler);

impl Errhandler {
    pub(crate) fn predefined<A: Abi>() -> [(usize, Self); 3] {
        [(A::ERRORS_ARE_FATAL, Self::Fatal), (A::ERRORS_ABORT, Self::Fatal), (A::ERRORS_RETURN, Self::Return)]
    }
}

/// The way to a communicator's error handler. A request keeps one, and may outlive the communicator.
#[derive(Clone, Copy)]
pub(crate) struct Route {
    comm: usize,
    /// The handler at the time, for use once the communicator has been freed.
    handler: usize,
}

impl Route {
    #[inline]
    pub(crate) fn of<A: Abi>(comm: Handle<A, Comm>) -> Option<Self> {
        Some(Self { comm: comm.bits(), handler: comm.find()?.handler::<A>().bits() })
    }

    /// For an error with no communicator. The standard has moved these from `MPI_COMM_WORLD` to `MPI_COMM_SELF`, and
    /// programs of both kinds work if the latter counts only once the program has given it a handler.
    pub(crate) fn fallback<A: Abi>() -> Option<Self> {
        let alone = Handle::<A, Comm>::from_bits(A::COMM_SELF);
        Self::of(if alone.find()?.has_own_handler::<A>() { alone } else { Handle::from_bits(A::COMM_WORLD) })
    }

    pub(crate) fn is_fatal<A: Abi>(self) -> bool {
        let current = Self::of::<A>(Handle::from_bits(self.comm)).unwrap_or(self);
        !matches!(Handle::<A, Errhandler>::from_bits(current.handler).find(), Some(Errhandler::Return))
    }
}
