//! The calling conventions of the callbacks of a generalized request.

use std::ffi::c_int;
use std::marker::PhantomData;
use std::mem;
use std::sync::OnceLock;

use rankwise_core::{self as core, Error, GeneralizedCallbacks, Result, Source};

use crate::pointer::Callback;
use crate::{Abi, Envelope, Status};

type Query<S> = unsafe extern "C" fn(state: usize, status: *mut S) -> c_int;
type Free = unsafe extern "C" fn(state: usize) -> c_int;
type Cancel = unsafe extern "C" fn(state: usize, is_complete: c_int) -> c_int;

// Fortran passes every argument by reference, and the error code last. Its statuses are laid out as C's are.
type FortranQuery<S> = unsafe extern "C" fn(state: usize, status: *mut S, code: *mut c_int);
type FortranFree = unsafe extern "C" fn(state: usize, code: *mut c_int);
type FortranCancel = unsafe extern "C" fn(state: usize, is_complete: *mut c_int, code: *mut c_int);

/// The program's functions for a generalized request, and its `extra_state`.
pub(crate) struct GeneralizedFunctions<A> {
    query: Callback,
    free: Callback,
    cancel: Callback,
    state: usize,
    /// `.TRUE.` and `.FALSE.`, if the callbacks are Fortran's.
    fortran_logicals: OnceLock<[c_int; 2]>,
    abi: PhantomData<A>,
}

impl<A> GeneralizedFunctions<A> {
    pub(crate) fn new([query, free, cancel]: [Callback; 3], state: usize) -> Self {
        Self { query, free, cancel, state, fortran_logicals: OnceLock::new(), abi: PhantomData }
    }

    /// Notes that the callbacks are Fortran subroutines, in which `.TRUE.` and `.FALSE.` are `logicals`.
    pub(crate) fn set_fortran(&self, logicals: [c_int; 2]) {
        self.fortran_logicals.get_or_init(|| logicals);
    }
}

impl<A: Abi> GeneralizedCallbacks for GeneralizedFunctions<A> {
    fn query(&self) -> core::Status {
        // SAFETY: any bits are a valid status.
        let mut status: A::Status = unsafe { mem::zeroed() };
        *status.envelope_mut() = Envelope { source: A::ANY_SOURCE, tag: A::ANY_TAG, error: A::SUCCESS };
        // SAFETY: the callback has the type that MPI gives it in its language, and MPI requires it to be valid until the
        // request is freed.
        let code = unsafe {
            match self.fortran_logicals.get() {
                None => self.query.optional::<Query<_>>().map(|query| query(self.state, &raw mut status)),
                Some(_) => (self.query.optional::<FortranQuery<_>>())
                    .map(|query| code_of_subroutine(|code| query(self.state, &raw mut status, code))),
            }
        };
        // The program may store any source and tag, such as `MPI_UNDEFINED`, and gets the same bits back.
        let Envelope { source, tag, .. } = status.envelope();
        core::Status {
            source: Source::Rank(source.cast_unsigned()),
            tag: Some(tag.cast_unsigned()),
            bytes: status.bytes(),
            cancelled: status.is_cancelled(),
            error: Error::from_callback(code.unwrap_or(0), "query function").err(),
        }
    }

    fn cancel(&self, is_complete: bool) -> Result<()> {
        // SAFETY: the callback has the type that MPI gives it in its language, and the request has not been freed.
        let code = unsafe {
            match self.fortran_logicals.get() {
                None => self.cancel.optional::<Cancel>().map(|cancel| cancel(self.state, is_complete.into())),
                Some(&[yes, no]) => self.cancel.optional::<FortranCancel>().map(|cancel| {
                    code_of_subroutine(|code| cancel(self.state, &mut if is_complete { yes } else { no }, code))
                }),
            }
        };
        Error::from_callback(code.unwrap_or(0), "cancel function")
    }

    fn free(self: Box<Self>) -> Result<()> {
        // SAFETY: the callback has the type that MPI gives it in its language, and taking `self` calls it only once.
        let code = unsafe {
            match self.fortran_logicals.get() {
                None => self.free.optional::<Free>().map(|free| free(self.state)),
                Some(_) => {
                    self.free.optional::<FortranFree>().map(|free| code_of_subroutine(|code| free(self.state, code)))
                }
            }
        };
        Error::from_callback(code.unwrap_or(0), "free function")
    }
}

/// What a Fortran subroutine stores in its `IERROR` argument.
fn code_of_subroutine(call: impl FnOnce(*mut c_int)) -> c_int {
    let mut code = 0;
    call(&raw mut code);
    code
}
