//! Operations that the program carries out itself, behind a request.

use std::ffi::c_int;
use std::sync::{Mutex, OnceLock};

use rankwise_core::Latch;

use crate::error::{Error, Result, error};
use crate::pointer::{Callback, StatusOut};
use crate::{Abi, Status, lock};

type Query<S> = unsafe extern "C" fn(state: usize, status: *mut S) -> c_int;
type Free = unsafe extern "C" fn(state: usize) -> c_int;
type Cancel = unsafe extern "C" fn(state: usize, is_complete: c_int) -> c_int;

// Fortran passes every argument by reference, and the error code last. Its statuses are laid out as C's are.
type FortranQuery<S> = unsafe extern "C" fn(state: usize, status: *mut S, code: *mut c_int);
type FortranFree = unsafe extern "C" fn(state: usize, code: *mut c_int);
type FortranCancel = unsafe extern "C" fn(state: usize, is_complete: *mut c_int, code: *mut c_int);

pub(crate) struct Generalized {
    query: Callback,
    free: Callback,
    cancel: Callback,
    state: usize,
    /// `.TRUE.` and `.FALSE.`, if the callbacks are Fortran's.
    fortran_logicals: OnceLock<[c_int; 2]>,
    progress: Mutex<Progress>,
}

struct Progress {
    /// It ends the request that others wait for. There is none once the program has completed the operation.
    latch: Option<Latch>,
    is_abandoned: bool,
}

impl Generalized {
    pub(crate) fn new([query, free, cancel]: [Callback; 3], state: usize, latch: Latch) -> Self {
        let progress = Progress { latch: Some(latch), is_abandoned: false }.into();
        Self { query, free, cancel, state, fortran_logicals: OnceLock::new(), progress }
    }

    /// Notes that the callbacks are Fortran subroutines, in which `.TRUE.` and `.FALSE.` are `logicals`.
    pub(crate) fn set_fortran(&self, logicals: [c_int; 2]) {
        self.fortran_logicals.get_or_init(|| logicals);
    }

    /// Marks it complete. Returns its latch, and whether the program has freed the request.
    pub(crate) fn complete(&self) -> Result<(Latch, bool)> {
        let mut progress = lock(&self.progress);
        let latch = progress.latch.take().ok_or_else(|| error!(Request, "the request has been completed already"))?;
        Ok((latch, progress.is_abandoned))
    }

    /// Notes that the program has freed the request. Returns whether it must stay until it is completed.
    pub(crate) fn abandon(&self) -> bool {
        let mut progress = lock(&self.progress);
        progress.is_abandoned = true;
        progress.latch.is_some()
    }

    pub(crate) fn query<A: Abi>(&self, status: StatusOut<A>) -> Result {
        // SAFETY: `lend` gives a valid status. The callback has the type that MPI gives it in its language, and MPI
        // requires it to be valid until the request is freed.
        let code = status.lend(|status| unsafe {
            // Only the calls that complete several requests may change this field.
            let error = (*status).envelope().error;
            let code = match self.fortran_logicals.get() {
                None => self.query.optional::<Query<_>>().map(|query| query(self.state, status)),
                Some(_) => (self.query.optional::<FortranQuery<_>>())
                    .map(|query| code_of_subroutine(|code| query(self.state, status, code))),
            };
            (*status).envelope_mut().error = error;
            code
        });
        Error::of_callback(code.unwrap_or(0), "query function")
    }

    pub(crate) fn cancel(&self) -> Result {
        let is_complete = lock(&self.progress).latch.is_none();
        // SAFETY: the callback has the type that MPI gives it in its language, and the request has not been freed.
        let code = unsafe {
            match self.fortran_logicals.get() {
                None => self.cancel.optional::<Cancel>().map(|cancel| cancel(self.state, is_complete.into())),
                Some(&[yes, no]) => self.cancel.optional::<FortranCancel>().map(|cancel| {
                    code_of_subroutine(|code| cancel(self.state, &mut if is_complete { yes } else { no }, code))
                }),
            }
        };
        Error::of_callback(code.unwrap_or(0), "cancel function")
    }

    pub(crate) fn free(self) -> Result {
        // SAFETY: the callback has the type that MPI gives it in its language, and taking `self` calls it only once.
        let code = unsafe {
            match self.fortran_logicals.get() {
                None => self.free.optional::<Free>().map(|free| free(self.state)),
                Some(_) => {
                    self.free.optional::<FortranFree>().map(|free| code_of_subroutine(|code| free(self.state, code)))
                }
            }
        };
        Error::of_callback(code.unwrap_or(0), "free function")
    }
}

/// What a Fortran subroutine stores in its `IERROR` argument.
fn code_of_subroutine(call: impl FnOnce(*mut c_int)) -> c_int {
    let mut code = 0;
    call(&raw mut code);
    code
}
