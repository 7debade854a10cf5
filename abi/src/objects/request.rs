//! The handles of requests. The core has the rules by which threads share a request; these functions supply its table.

use std::cell::Cell;
use std::ffi::c_int;
use std::ptr::NonNull;

use rankwise_core::{self as core, Source, Status};

use super::ErrorTarget;
use crate::error::{Error, Result};
use crate::handle::{Handle, object};
use crate::pointer::StatusOut;
use crate::{Abi, lifecycle};

/// What an `MPI_Request` leads to.
pub struct Request {
    pub(crate) core: core::Request,
    pub(super) target: Option<ErrorTarget>,
}

object!(Request);

/// What takes a request out of its table for the core, and makes the program's handle null.
#[inline(always)]
fn remover<A: Abi>(handle: &Cell<Handle<A, Request>>) -> impl FnOnce() -> core::Result<core::Request> {
    // SAFETY: the core calls this on the owner's thread when no other has borrowed the request, and neither the core nor
    // the functions below use a reference to the request afterwards.
    #[inline(always)]
    || Ok(unsafe { Handle::take(handle) }?.core)
}

impl Request {
    pub(crate) fn start(&self, is_in_batch: bool) -> Result {
        // SAFETY: the table keeps the request in place, MPI lets only its owner start it, and MPI requires the program to
        // leave the buffers alone until it has completed.
        unsafe { self.core.start(lifecycle::instance()?, is_in_batch) }
            .map_err(|error| Error::from(error).raised_on(self.target))
    }

    /// Runs a call whose error goes to the request's communicator.
    pub(crate) fn raising<R>(&self, call: impl FnOnce(&core::Request) -> Result<R>) -> Result<R> {
        call(&self.core).map_err(|error| error.raised_on(self.target))
    }

    /// Waits for an operation. A persistent request becomes inactive, and any other is freed.
    #[inline(always)]
    pub(crate) fn wait<A: Abi>(handle: &Cell<Handle<A, Self>>, status: StatusOut<A>) -> Result {
        let Some(&Self { ref core, target }) = handle.get().if_active()? else {
            status.set_empty();
            return Ok(());
        };
        // SAFETY: the table keeps the request in place until it is removed, and MPI lets only its owner complete it.
        let ended =
            unsafe { core::Request::wait_in_table(NonNull::from(core), lifecycle::instance()?, remover(handle)) };
        ended.map_err(Error::from).and_then(|ended| status.report(ended)).map_err(|error| error.raised_on(target))
    }

    /// Frees a request, and lets its operation go on.
    pub(crate) fn free<A: Abi>(handle: &Cell<Handle<A, Self>>) -> Result {
        let &Self { ref core, target } = handle.get().get()?;
        core.ensure_freeable().map_err(|error| Error::from(error).raised_on(target))?;
        // SAFETY: the table keeps the request in place until it is removed, and MPI lets only its owner free it.
        let freed =
            unsafe { core::Request::free_in_table(NonNull::from(core), lifecycle::instance()?, remover(handle)) };
        // A generalized request stays in the table until the program completes it.
        handle.set(Handle::null());
        freed.map_err(|error| Error::from(error).raised_on(target))
    }

    pub(crate) fn complete_generalized<A: Abi>(handle: Handle<A, Self>) -> Result {
        let (request, handle) = (NonNull::from(&handle.get()?.core), Cell::new(handle));
        // SAFETY: the table keeps the request in place until it is removed.
        Ok(unsafe { core::Request::complete_generalized(request, lifecycle::instance()?, remover(&handle)) }?)
    }

    pub(crate) fn cancel<A: Abi>(handle: Handle<A, Self>) -> Result {
        handle.get()?;
        // SAFETY: the closure looks the request up anew, and the table keeps it in place until its owner removes it.
        Ok(unsafe { core::Request::cancel_in_table(lifecycle::instance()?, || Some(&handle.find()?.core)) }?)
    }

    /// Reports how a complete request ended, and leaves it for the program to complete. If its owner has done that in the
    /// meantime, the status is the empty one.
    pub(crate) fn get_status<A: Abi>(handle: Handle<A, Self>, status: StatusOut<A>) -> Result {
        let target = Cell::new(None);
        let find = || handle.find().inspect(|this| target.set(this.target)).map(|this| &this.core);
        // SAFETY: `find` looks the request up anew, and the table keeps it in place until its owner removes it.
        let Some(ended) = (unsafe { core::Request::status_in_table(lifecycle::instance()?, find) }) else {
            status.set_empty();
            return Ok(());
        };
        status.report(ended).map_err(|error| error.raised_on(target.get()))
    }
}

impl<A: Abi> Handle<A, Request> {
    /// The request, unless it is null or inactive.
    #[inline(always)]
    pub(crate) fn if_active<'call>(self) -> Result<Option<&'call Request>> {
        Ok(if self.is_null() { None } else { Some(self.get()?).filter(|request| request.core.is_active()) })
    }
}

impl<A: Abi> StatusOut<'_, A> {
    /// Stores how an operation ended, and returns its error.
    #[inline(always)]
    pub(crate) fn report(self, Status { source, tag, bytes, cancelled, error }: Status) -> Result {
        let source = match source {
            Source::Rank(rank) => rank as c_int,
            Source::Any => A::ANY_SOURCE,
            Source::Null => A::PROC_NULL,
        };
        self.set(source, tag.map_or(A::ANY_TAG, u32::cast_signed), bytes, cancelled);
        error.map_or(Ok(()), |error| Err(error.into()))
    }
}
