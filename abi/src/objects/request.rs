//! Requests, and the three forms that an operation can take.

use std::cell::{Cell, UnsafeCell};
use std::ffi::c_int;

use rankwise::raw::{self, Persistent, Poll, Source, Status};

use super::{Comm, Route};
use crate::error::{Error, Result, ensure, error};
use crate::handle::{Handle, object};
use crate::pointer::StatusOut;
use crate::{Abi, lifecycle, table};

/// How the program calls an operation, and where the outcome goes.
pub enum Form<'call, A: Abi> {
    /// It ends before the call returns.
    Blocking(StatusOut<'call, A>),
    /// It starts, and ends in a wait or a test.
    Nonblocking(&'call Cell<Handle<A, Request>>),
    /// It is set up, to be started later.
    Persistent(&'call Cell<Handle<A, Request>>),
}

/// What an `MPI_Request` leads to.
pub struct Request {
    /// Empty while a persistent request is inactive.
    active: UnsafeCell<Option<raw::Request>>,
    extra: Option<Box<Extra>>,
    route: Option<Route>,
}

enum Extra {
    Persistent(Persistent),
    Exchange(PendingSend),
}

/// The send of an exchange, whose receive is the request itself.
pub(crate) struct PendingSend {
    pub(crate) request: raw::Request,
    /// What is being sent, if the program's buffer is being overwritten.
    pub(crate) copy: Vec<u8>,
}

// SAFETY: MPI lets only one thread start or complete a request. Another may cancel it meanwhile, which only reads
// `active`, and `wait` leaves that alone until the operation has ended.
unsafe impl Sync for Request {}

object!(Request);

impl Request {
    #[inline(always)]
    fn publish<A: Abi>(
        active: Option<raw::Request>,
        extra: Option<Extra>,
        comm: Handle<A, Comm>,
        handle: &Cell<Handle<A, Self>>,
    ) -> Result {
        handle.set(Handle::new(Self { active: active.into(), extra: extra.map(Box::new), route: Route::of(comm) })?);
        Ok(())
    }

    /// Hands the program an operation that has started.
    #[inline(always)]
    pub(crate) fn started<A: Abi>(
        active: raw::Request,
        comm: Handle<A, Comm>,
        handle: &Cell<Handle<A, Self>>,
    ) -> Result {
        Self::publish(Some(active), None, comm, handle)
    }

    /// Hands the program an operation that it can start.
    pub(crate) fn persistent<A: Abi>(
        recipe: Persistent,
        comm: Handle<A, Comm>,
        handle: &Cell<Handle<A, Self>>,
    ) -> Result {
        Self::publish(None, Some(Extra::Persistent(recipe)), comm, handle)
    }

    /// Hands the program a receive and a send that have started, as one request.
    pub(crate) fn exchange<A: Abi>(
        receive: raw::Request,
        send: PendingSend,
        comm: Handle<A, Comm>,
        handle: &Cell<Handle<A, Self>>,
    ) -> Result {
        Self::publish(Some(receive), Some(Extra::Exchange(send)), comm, handle)
    }

    #[inline]
    pub(crate) fn active(&self) -> Option<&raw::Request> {
        // SAFETY: only the thread that starts or completes the request writes this, and it keeps no reference then.
        unsafe { &*self.active.get() }.as_ref()
    }

    /// Whether waiting for it would return at once.
    #[inline]
    pub(crate) fn is_complete(&self, poll: &Poll) -> bool {
        let is_sending =
            matches!(self.extra.as_deref(), Some(Extra::Exchange(send)) if !poll.is_complete(&send.request));
        !is_sending && self.active().is_none_or(|active| poll.is_complete(active))
    }

    pub(crate) fn start(&self) -> Result {
        let Some(Extra::Persistent(recipe)) = self.extra.as_deref() else {
            return Err(error!(Request, "the request is not persistent; make one with a function that ends in _init"));
        };
        ensure!(self.active().is_none(), Request, "the request is still active; wait for it before starting it again");
        // SAFETY: the program vouches for the buffers, the last start has ended, and nothing refers to `active`.
        unsafe { *self.active.get() = Some(recipe.start()) };
        Ok(())
    }

    /// Sends an error to the handler of this request's communicator.
    pub(crate) fn blame(&self, error: Error) -> Error {
        error.routed(self.route)
    }

    /// Waits for an operation. A persistent request becomes inactive, and any other is freed.
    #[inline(always)]
    pub(crate) fn wait<A: Abi>(handle: &Cell<Handle<A, Self>>, status: StatusOut<A>) -> Result {
        let Some(this) = handle.get().if_active()? else {
            status.set_empty();
            return Ok(());
        };
        if table::is_shared() {
            lifecycle::running()?.runtime.wait_until(|poll| this.is_complete(poll).then_some(()));
        }
        // SAFETY: no reference to it is left in this thread, and others are done with a request that has ended.
        let active = unsafe { &mut *this.active.get() }.take();
        let (mut outcome, route) = (active.map_or(Status::EMPTY, raw::Request::wait), this.route);
        if !matches!(this.extra.as_deref(), Some(Extra::Persistent(_))) {
            // SAFETY: `this` is not used again.
            if let Some(extra) = unsafe { Handle::take(handle) }?.extra
                && let Extra::Exchange(send) = *extra
            {
                outcome.error = outcome.error.or(send.request.wait().error);
            }
        }
        status.report(outcome).map_err(|error| error.routed(route))
    }

    /// Frees a request, and lets its operation go on unobserved.
    pub(crate) fn free<A: Abi>(handle: &Cell<Handle<A, Self>>) -> Result {
        // SAFETY: this call holds no reference to it.
        if let Some(Extra::Exchange(send)) = unsafe { Handle::take(handle) }?.extra.map(|extra| *extra) {
            // Nothing will tell when the send has finished with it.
            send.copy.leak();
        }
        Ok(())
    }
}

impl<A: Abi> Handle<A, Request> {
    /// The request, unless it is null or inactive.
    #[inline(always)]
    pub(crate) fn if_active<'call>(self) -> Result<Option<&'call Request>> {
        Ok(if self.is_null() { None } else { Some(self.get()?).filter(|request| request.active().is_some()) })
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
