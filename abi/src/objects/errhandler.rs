//! Error handlers, and which one an error goes to.

use std::ffi::c_int;
use std::mem;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};
use std::sync::{Arc, Mutex, OnceLock};

use super::{Comm, ExtraState, Message, Request};
use crate::error::Result;
use crate::handle::{Handle, Object, object};
use crate::pointer::Callback;
use crate::{Abi, lock};

type Function<H> = unsafe extern "C-unwind" fn(comm: *mut H, code: *mut c_int, ...);
type StatefulFunction<H> = unsafe extern "C-unwind" fn(comm: H, code: c_int, state: usize);
/// The function of MPICH 4.0's C++ library that calls an `MPI::Comm::Errhandler_function`, which it takes last.
type CxxProxy<H> = unsafe extern "C-unwind" fn(kind: c_int, comm: *mut H, code: *mut c_int, function: usize);
/// What a [`CxxProxy`] calls a communicator.
const CXX_COMMUNICATOR: c_int = 0;

/// The [`Errhandler::Stateful`] handlers that have no references, but still have their state.
static UNREFERENCED: Mutex<Vec<usize>> = Mutex::new(Vec::new());
/// Those whose state has been destroyed, and whose handles the next ones take.
static DESTROYED: Mutex<Vec<usize>> = Mutex::new(Vec::new());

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
        /// The [`CxxProxy`] through which the function is called, if it is C++'s.
        cxx_proxy: OnceLock<Callback>,
    },
    /// As `User`, for a handler of `MPIX_Comm_create_errhandler_x`. It counts references, to know when to destroy its
    /// state, and it too stays in its table.
    Stateful {
        /// An `MPIX_Comm_errhandler_function_x` and its state, which a thread that is calling the function shares.
        function: Mutex<Option<(Callback, Arc<ExtraState>)>>,
        /// How many times the program has yet to free it.
        holds: AtomicUsize,
        /// Its holds, and the communicators that have it.
        references: AtomicUsize,
    },
}

object!(Errhandler);

impl Errhandler {
    pub(crate) fn predefined<A: Abi>() -> impl Iterator<Item = (usize, Self)> {
        // MPICH's C++ library throws the exception itself, when a call has returned an error.
        let throwing = A::MPIR_ERRORS_THROW_EXCEPTIONS.map(|handle| (handle, Self::Return));
        [(A::ERRORS_ARE_FATAL, Self::Fatal), (A::ERRORS_ABORT, Self::Fatal), (A::ERRORS_RETURN, Self::Return)]
            .into_iter()
            .chain(throwing)
    }

    pub(crate) fn create<A: Abi>(function: Callback) -> Result<Handle<A, Self>> {
        let revived = Self::table().search(|old| {
            matches!(old, Self::User { function: same, holds, .. }
                if same.address == function.address && holds.compare_exchange(0, 1, Relaxed, Relaxed).is_ok())
        });
        let new = || Handle::new(Self::User { function, holds: 1.into(), cxx_proxy: OnceLock::new() });
        revived.map_or_else(new, |bits| Ok(Handle::from_bits(bits)))
    }

    /// `state` is called only once there is a handle, so a failure leaves the program's state alone.
    pub(crate) fn create_stateful<A: Abi>(
        function: Callback,
        state: impl FnOnce() -> ExtraState,
    ) -> Result<Handle<A, Self>> {
        let new = || Handle::new(Self::Stateful { function: None.into(), holds: 0.into(), references: 0.into() });
        let handle = lock(&DESTROYED).pop().map_or_else(new, |bits| Ok(Handle::from_bits(bits)))?;
        if let Self::Stateful { function: vacant, .. } = handle.get()? {
            *lock(vacant) = Some((function, state().into()));
        }
        Ok(handle.count(1))
    }

    /// Calls the destructors of the handlers that neither the program nor a communicator has.
    pub(crate) fn destroy_unreferenced<A: Abi>() {
        let handlers = mem::take(&mut *lock(&UNREFERENCED));
        for bits in handlers {
            let Some(Self::Stateful { function, .. }) = Handle::<A, Self>::from_bits(bits).find() else { continue };
            // The destructor runs when this is dropped, with no lock held.
            let Some(_state) = lock(function).take() else { continue };
            lock(&DESTROYED).push(bits);
        }
    }
}

impl<A: Abi> Handle<A, Errhandler> {
    /// Checks that the program has not freed it.
    pub(crate) fn held(self) -> Result<Self> {
        match self.get()? {
            Errhandler::User { holds, .. } | Errhandler::Stateful { holds, .. } if holds.load(Relaxed) == 0 => {
                Err(self.invalid())
            }
            _ => Ok(self),
        }
    }

    /// Counts a handle that the program gets, or with -1 one that it frees.
    pub(crate) fn count(self, change: isize) -> Self {
        if let Some(Errhandler::User { holds, .. } | Errhandler::Stateful { holds, .. }) = self.find() {
            holds.fetch_add(change.cast_unsigned(), Relaxed);
        }
        if change > 0 {
            self.retain()
        } else {
            self.release()
        };
        self
    }

    /// Adds a reference, to a handler that counts them.
    pub(crate) fn retain(self) {
        if let Some(Errhandler::Stateful { references, .. }) = self.find() {
            references.fetch_add(1, Relaxed);
        }
    }

    /// Drops a reference, and with the last one the handler's state.
    ///
    /// A request or a message may outlive its communicator and still need the handler. They count no references, which
    /// would slow every send, so while any exists the state stays until a later release or `MPI_Finalize`.
    pub(crate) fn release(self) {
        let Some(Errhandler::Stateful { references, .. }) = self.find() else { return };
        if references.fetch_sub(1, AcqRel) == 1 {
            lock(&UNREFERENCED).push(self.bits());
        }
        if !Request::table().has_created_objects() && !Message::table().has_created_objects() {
            Errhandler::destroy_unreferenced::<A>();
        }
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

    /// Calls the handler, if it is the program's, and returns whether the failed call should still return its error.
    /// A handler in C++ may throw, so nothing may be left to undo.
    ///
    /// MPICH's C++ library answers an error code by calling the handler itself. So after a handler of the two kinds
    /// that it creates, the call returns success, as in MPICH, and the handler is called only once.
    pub(crate) fn notify<A: Abi>(self, mut code: c_int) -> bool {
        let mut comm = A::handle(self.comm);
        match self.handler::<A>() {
            // SAFETY: both callbacks have the types that their fields name, and MPI requires a handler's function to be
            // valid while anything uses the handler.
            Some(Errhandler::User { function, cxx_proxy, .. }) => unsafe {
                let proxy = cxx_proxy.get().and_then(|proxy| proxy.optional::<CxxProxy<_>>());
                if let Some(proxy) = proxy {
                    proxy(CXX_COMMUNICATOR, &raw mut comm, &raw mut code, function.address);
                } else if let Some(function) = function.optional::<Function<_>>() {
                    function(&raw mut comm, &raw mut code);
                }
                proxy.is_none()
            },
            Some(Errhandler::Stateful { function, .. }) => {
                let Some((function, state)) = lock(function).clone() else { return true };
                // SAFETY: the callback has the type that its field names, and `state` keeps the destructor from running.
                unsafe {
                    if let Some(function) = function.optional::<StatefulFunction<_>>() {
                        function(comm, code, state.pointer);
                    }
                }
                false
            }
            _ => true,
        }
    }
}
