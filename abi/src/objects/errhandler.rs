//! The handles of error handlers, the calling conventions of their functions, and which handler an error goes to.

use std::any::Any;
use std::ffi::c_int;
use std::marker::PhantomData;
use std::sync::OnceLock;

use rankwise_core::{self as core, ErrorCallback};

use super::{Comm, ExtraState, File, Message, Request, Session, Win};
use crate::Abi;
use crate::error::Result;
use crate::handle::{Handle, Object, object};
use crate::pointer::Callback;

type Function<H> = unsafe extern "C-unwind" fn(comm: *mut H, code: *mut c_int, ...);
type StatefulFunction<H> = unsafe extern "C-unwind" fn(comm: H, code: c_int, state: usize);
/// The function of MPICH 4.0's C++ library that calls an `MPI::Comm::Errhandler_function`, which it takes last.
type CxxProxy<H> = unsafe extern "C-unwind" fn(kind: c_int, comm: *mut H, code: *mut c_int, function: usize);
/// What a [`CxxProxy`] calls a communicator, a file and a window.
const CXX_COMMUNICATOR: c_int = 0;
const CXX_FILE: c_int = 1;
const CXX_WINDOW: c_int = 2;

/// The program's function for a handler.
struct HandlerFunction<A> {
    /// A [`Function`], or a [`StatefulFunction`] if there is a state.
    function: Callback,
    /// The state of a handler from `MPIX_Comm_create_errhandler_x`.
    state: Option<ExtraState>,
    /// The [`CxxProxy`] through which the function is called, if it is C++'s.
    cxx_proxy: OnceLock<Callback>,
    abi: PhantomData<A>,
}

impl<A> HandlerFunction<A> {
    /// Returns whether the function is a plain one, and has not set the code to `MPI_SUCCESS`. `H` is the object's type of handle.
    fn call_with<H: Copy>(&self, mut object: H, cxx_kind: c_int, mut code: c_int) -> bool {
        // SAFETY: the callbacks have the types that their fields name, and MPI requires a handler's function to be valid
        // while anything uses the handler. The state's destructor cannot run while `self` is borrowed.
        unsafe {
            let proxy = self.cxx_proxy.get().and_then(|proxy| proxy.optional::<CxxProxy<_>>());
            if let Some((state, function)) = self.state.as_ref().zip(self.function.optional::<StatefulFunction<_>>()) {
                function(object, code, state.pointer);
            } else if let Some(proxy) = proxy {
                proxy(cxx_kind, &raw mut object, &raw mut code, self.function.address);
            } else if let Some(function) = self.function.optional::<Function<_>>() {
                function(&raw mut object, &raw mut code);
            }
            self.state.is_none() && proxy.is_none() && code != 0
        }
    }
}

impl<A: Abi> ErrorCallback for HandlerFunction<A> {
    /// MPICH's C++ library answers an error code by calling the handler itself. So after a handler of the two kinds
    /// that it creates, the call returns success, as in MPICH, and the handler is called only once.
    fn call(&self, object: usize, code: c_int) -> bool {
        if object == A::FILE_NULL || Handle::<A, File>::from_bits(object).find().is_some() {
            return self.call_with(object, CXX_FILE, code);
        }
        let is_window = Handle::<A, Win>::from_bits(object).find().is_some();
        self.call_with(A::handle(object), if is_window { CXX_WINDOW } else { CXX_COMMUNICATOR }, code)
    }

    fn stateless_address(&self) -> Option<usize> {
        self.state.is_none().then_some(self.function.address)
    }
}

/// What an `MPI_Errhandler` leads to. It never leaves its table: the core reuses a handler's number, and so its handle.
pub struct Errhandler(core::Errhandler);

object!(Errhandler);

impl Errhandler {
    pub(crate) fn predefined<A: Abi>() -> impl Iterator<Item = (usize, Self)> {
        use core::Errhandler as Core;
        let throwing = A::MPIR_ERRORS_THROW_EXCEPTIONS.map(|handle| (handle, Core::THROW));
        [(A::ERRORS_ARE_FATAL, Core::FATAL), (A::ERRORS_ABORT, Core::ABORT), (A::ERRORS_RETURN, Core::RETURN)]
            .into_iter()
            .chain(throwing)
            .map(|(handle, handler)| (handle, Self(handler)))
    }

    /// `state` is called only once there is a handle, so a failure leaves the program's state alone.
    pub(crate) fn create<A: Abi>(
        function: Callback,
        state: impl FnOnce() -> Option<ExtraState>,
    ) -> Result<Handle<A, Self>> {
        let reservation = Handle::reserve()?;
        let callback = HandlerFunction::<A> { function, state: state(), cxx_proxy: OnceLock::new(), abi: PhantomData };
        let handler = core::Errhandler::create(callback);
        Ok(Self::handle_of(handler).unwrap_or_else(|| reservation.fill(Self(handler))))
    }

    /// The handle of a handler. Only one that is being created may lack one.
    pub(crate) fn handle_of<A: Abi>(handler: core::Errhandler) -> Option<Handle<A, Self>> {
        let predefined = Self::predefined::<A>().find(|(_, known)| known.0 == handler).map(|(bits, _)| bits);
        predefined.or_else(|| Self::table().search(|created| created.0 == handler)).map(Handle::from_bits)
    }

    /// Has its function called through C++'s `proxy`.
    pub(crate) fn set_cxx_proxy<A: Abi>(&self, proxy: Callback) {
        if let Some(callback) = self.0.callback()
            && let Some(function) = (&*callback as &dyn Any).downcast_ref::<HandlerFunction<A>>()
        {
            function.cxx_proxy.get_or_init(|| proxy);
        }
    }

    /// Destroys the handlers that nothing refers to, unless a request or a message exists whose [`ErrorTarget`] might.
    pub(crate) fn destroy_unreferenced() {
        if !Request::table().has_created_objects() && !Message::table().has_created_objects() {
            core::Errhandler::destroy_unreferenced();
        }
    }
}

impl<A: Abi> Handle<A, Errhandler> {
    /// The handler, unless the program has freed it.
    pub(crate) fn handler(self) -> Result<core::Errhandler> {
        Some(self.get()?.0).filter(|handler| handler.has_handle()).ok_or_else(|| self.invalid())
    }
}

/// An object on which errors are raised.
pub trait HasErrhandler: Object {
    /// Its handler, and a number that tells it from the others that have had its handle.
    fn handler_and_serial(&self) -> (core::Errhandler, usize);

    /// Where an error goes if the call's handle is not valid.
    fn fallback<A: Abi>() -> Option<ErrorTarget> {
        ErrorTarget::fallback::<A>()
    }
}

impl HasErrhandler for Comm {
    #[inline]
    fn handler_and_serial(&self) -> (core::Errhandler, usize) {
        (self.errhandler.get(), self.serial)
    }
}

impl HasErrhandler for Win {
    /// Its requests end within an epoch, so none outlives it.
    #[inline]
    fn handler_and_serial(&self) -> (core::Errhandler, usize) {
        (self.errhandler.get(), 0)
    }
}

impl HasErrhandler for Session {
    fn handler_and_serial(&self) -> (core::Errhandler, usize) {
        (self.errhandler.get(), 0)
    }
}

/// What every file has in place of a serial number.
const FILE_SERIAL: usize = usize::MAX;

impl HasErrhandler for File {
    fn handler_and_serial(&self) -> (core::Errhandler, usize) {
        (self.errhandler.get(), FILE_SERIAL)
    }

    fn fallback<A: Abi>() -> Option<ErrorTarget> {
        Some(ErrorTarget { object: A::FILE_NULL, serial: FILE_SERIAL, handler: Self::default_handler().get() })
    }
}

/// The communicator, window or file on which an error is raised. A request keeps one, and may outlive the communicator.
#[derive(Clone, Copy)]
pub struct ErrorTarget {
    object: usize,
    serial: usize,
    /// The object's handler at the time, for use once that has been freed.
    handler: core::Errhandler,
}

impl ErrorTarget {
    #[inline]
    pub(crate) fn of<A: Abi, T: HasErrhandler>(object: Handle<A, T>) -> Option<Self> {
        let (handler, serial) = object.find()?.handler_and_serial();
        Some(Self { object: object.bits(), serial, handler })
    }

    /// For a call that is given a handler in place of a communicator.
    pub(crate) fn of_handler<A: Abi>(handler: core::Errhandler) -> Self {
        Self { object: A::COMM_NULL, serial: 0, handler }
    }

    /// For a call that is given a handler in place of a session.
    pub(crate) fn of_session_handler<A: Abi>(handler: core::Errhandler) -> Self {
        Self { object: A::SESSION_NULL, serial: 0, handler }
    }

    /// For an error with no communicator. The standard has moved these from `MPI_COMM_WORLD` to `MPI_COMM_SELF`, and
    /// programs of both kinds work if the latter counts only once the program has given it a handler.
    pub(crate) fn fallback<A: Abi>() -> Option<Self> {
        let comm_self = Handle::<A, Comm>::from_bits(A::COMM_SELF);
        Self::of::<A, Comm>(if comm_self.find()?.errhandler.is_set() {
            comm_self
        } else {
            Handle::from_bits(A::COMM_WORLD)
        })
    }

    fn current_handler<A: Abi>(self) -> core::Errhandler {
        let now = Self::of::<A, Comm>(Handle::from_bits(self.object))
            .or_else(|| Self::of::<A, Win>(Handle::from_bits(self.object)))
            .or_else(|| Self::of::<A, Session>(Handle::from_bits(self.object)))
            .or_else(|| Self::of::<A, File>(Handle::from_bits(self.object)));
        now.filter(|now| now.serial == self.serial).unwrap_or(self).handler
    }

    /// The same for a file that has been closed since.
    pub(crate) fn closed<A: Abi>(self) -> Self {
        Self { object: A::FILE_NULL, ..self }
    }

    /// Whether it is a file whose errors are only returned, as they are by default.
    pub(crate) fn is_silent_file<A: Abi>(self) -> bool {
        self.serial == FILE_SERIAL && self.current_handler::<A>() == core::Errhandler::RETURN
    }

    pub(crate) fn is_fatal<A: Abi>(self) -> bool {
        self.current_handler::<A>().is_fatal()
    }

    /// Calls the handler, and returns whether the failed call should still return its error. A handler in C++ may throw,
    /// so nothing may be left to undo.
    pub(crate) fn call_handler<A: Abi>(self, code: c_int) -> bool {
        self.current_handler::<A>().call(self.object, code)
    }
}
