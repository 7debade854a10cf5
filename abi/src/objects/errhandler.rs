//! Error handlers, and which one an error goes to.

use std::ffi::c_int;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::Comm;
use crate::Abi;
use crate::error::Result;
use crate::handle::{Handle, Object, object};
use crate::pointer::Callback;

/// What an `MPI_Errhandler` leads to.
pub enum Errhandler {
    /// Ends the job.
    Fatal,
    /// Returns the error's code.
    Return,
    /// Calls the program, and then returns the code.
    ///
    /// It never leaves its table, so communicators and requests need not count their references to it. Once the
    /// program has freed it, it serves the next handler that is made of the same function.
    User {
        /// An `MPI_Comm_errhandler_function`.
        function: Callback,
        /// How many times the program has yet to free it.
        holds: AtomicUsize,
    },
}

object!(Errhandler);

impl Errhandler {
    pub(crate) fn predefined<A: Abi>() -> [(usize, Self); 3] {
        [(A::ERRORS_ARE_FATAL, Self::Fatal), (A::ERRORS_ABORT, Self::Fatal), (A::ERRORS_RETURN, Self::Return)]
    }

    pub(crate) fn create<A: Abi>(function: Callback) -> Result<Handle<A, Self>> {
        let revived = Self::table().search(|old| {
            matches!(old, Self::User { function: same, holds }
                if same.address == function.address && holds.compare_exchange(0, 1, Relaxed, Relaxed).is_ok())
        });
        revived
            .map_or_else(|| Handle::new(Self::User { function, holds: 1.into() }), |bits| Ok(Handle::from_bits(bits)))
    }
}

impl<A: Abi> Handle<A, Errhandler> {
    /// Checks that the program has not freed it.
    pub(crate) fn held(self) -> Result<Self> {
        match self.get()? {
            Errhandler::User { holds, .. } if holds.load(Relaxed) == 0 => Err(self.invalid()),
            _ => Ok(self),
        }
    }

    /// Counts a handle that the program gets, or with -1 one that it frees.
    pub(crate) fn count(self, change: isize) -> Self {
        if let Some(Errhandler::User { holds, .. }) = self.find() {
            holds.fetch_add(change.cast_unsigned(), Relaxed);
        }
        self
    }
}

/// The way to a communicator's error handler. A request keeps one, and may outlive the communicator.
#[derive(Clone, Copy)]
pub(crate) struct Route {
    comm: usize,
    serial: usize,
    /// The handler at the time, for use once the communicator has been freed.
    handler: usize,
}

impl Route {
    #[inline]
    pub(crate) fn of<A: Abi>(comm: Handle<A, Comm>) -> Option<Self> {
        comm.find().map(|found| Self { comm: comm.bits(), serial: found.serial, handler: found.handler::<A>().bits() })
    }

    /// For a call that is given a handler in place of a communicator.
    pub(crate) fn to<A: Abi>(handler: Handle<A, Errhandler>) -> Self {
        Self { comm: A::COMM_NULL, serial: 0, handler: handler.bits() }
    }

    /// For an error with no communicator. The standard has moved these from `MPI_COMM_WORLD` to `MPI_COMM_SELF`, and
    /// programs of both kinds work if the latter counts only once the program has given it a handler.
    pub(crate) fn fallback<A: Abi>() -> Option<Self> {
        let alone = Handle::<A, Comm>::from_bits(A::COMM_SELF);
        Self::of(if alone.find()?.has_own_handler::<A>() { alone } else { Handle::from_bits(A::COMM_WORLD) })
    }

    fn handler<A: Abi>(self) -> Option<&'static Errhandler> {
        let current =
            Self::of::<A>(Handle::from_bits(self.comm)).filter(|now| now.serial == self.serial).unwrap_or(self);
        Handle::<A, Errhandler>::from_bits(current.handler).find()
    }

    pub(crate) fn is_fatal<A: Abi>(self) -> bool {
        matches!(self.handler::<A>(), None | Some(Errhandler::Fatal))
    }

    /// Calls the handler, if it is the program's. One in C++ may throw, so nothing may be left to undo.
    pub(crate) fn notify<A: Abi>(self, mut code: c_int) {
        let Some(Errhandler::User { function, .. }) = self.handler::<A>() else { return };
        let mut comm = A::handle(self.comm);
        // SAFETY: this is MPI's type for the function, which the program vouches for.
        unsafe {
            if let Some(function) = function.optional::<unsafe extern "C-unwind" fn(*mut A::Handle, *mut c_int, ...)>()
            {
                function(&raw mut comm, &raw mut code);
            }
        }
    }
}
