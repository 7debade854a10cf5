//! Operations that the program carries out itself, behind a request.

use std::ffi::c_int;
use std::sync::Mutex;

use rankwise::raw::Latch;

use crate::error::{Error, Result, error};
use crate::pointer::{Callback, StatusOut};
use crate::{Abi, Status, lock};

pub(crate) struct Generalized {
    query: Callback,
    free: Option<unsafe extern "C" fn(state: usize) -> c_int>,
    cancel: Option<unsafe extern "C" fn(state: usize, is_complete: c_int) -> c_int>,
    state: usize,
    progress: Mutex<Progress>,
}

struct Progress {
    /// It ends the request that others wait for. There is none once the program has completed the operation.
    latch: Option<Latch>,
    is_abandoned: bool,
}

impl Generalized {
    pub(crate) fn new([query, free, cancel]: [Callback; 3], state: usize, latch: Latch) -> Self {
        // SAFETY: the fields have MPI's types for these arguments.
        let (free, cancel) = unsafe { (free.optional(), cancel.optional()) };
        Self { query, free, cancel, state, progress: Progress { latch: Some(latch), is_abandoned: false }.into() }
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
        // SAFETY: this is MPI's type for the argument.
        let query = unsafe { self.query.optional::<unsafe extern "C" fn(usize, *mut A::Status) -> c_int>() };
        // SAFETY: the status is valid, and the program vouches for its function.
        let code = status.lend(|status| unsafe {
            // Only the calls that complete several requests may change this field.
            let error = (*status).envelope().error;
            let code = query.map_or(0, |query| query(self.state, status));
            (*status).envelope_mut().error = error;
            code
        });
        Error::of_callback(code, "query function")
    }

    pub(crate) fn cancel(&self) -> Result {
        let is_complete = lock(&self.progress).latch.is_none();
        // SAFETY: the program vouches for its function.
        let code = self.cancel.map_or(0, |cancel| unsafe { cancel(self.state, is_complete.into()) });
        Error::of_callback(code, "cancel function")
    }

    pub(crate) fn free(self) -> Result {
        // SAFETY: the program vouches for its function.
        Error::of_callback(self.free.map_or(0, |free| unsafe { free(self.state) }), "free function")
    }
}
