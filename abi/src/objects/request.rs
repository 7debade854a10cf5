//! Requests, and the three forms that an operation can take.

use std::cell::{Cell, UnsafeCell};
use std::ffi::c_int;
use std::mem;
use std::sync::{Arc, Mutex};

use rankwise::raw::{self, Duplication, Persistent, Poll, Source, Status};

use super::{Comm, Generalized, Route};
use crate::buffered::Sending;
use crate::error::{Error, Result, ensure};
use crate::handle::{Handle, object};
use crate::pointer::StatusOut;
use crate::{Abi, lifecycle, lock, table};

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
    /// Without an `extra` it is never inactive.
    state: UnsafeCell<State>,
    extra: Option<Box<Extra>>,
    route: Option<Route>,
}

pub(crate) enum State {
    /// A persistent request that has not been started.
    Inactive,
    Active(raw::Request),
    /// The operation has ended, but the program has yet to complete the request.
    Ended(Status),
}

/// What a request is besides one operation of the core.
pub(crate) enum Extra {
    Persistent(Persistent),
    /// A persistent buffered send, which ends as it starts.
    Buffered(Box<dyn Fn() -> Result + Send + Sync>),
    /// The send of an exchange, whose receive is the request itself.
    Exchange(Sending),
    /// The sends that a flush waits for.
    Flush(Vec<Arc<Sending>>),
    /// The handle of an `MPI_Comm_idup`'s communicator, and what will make that.
    Duplication(usize, Mutex<Option<Duplication>>),
    Generalized(Generalized),
}

// SAFETY: MPI lets only one thread start or complete a request. Another may cancel it meanwhile, which only reads
// `state`, and `wait` leaves that alone until the operation has ended.
unsafe impl Sync for Request {}

object!(Request);

impl State {
    #[inline(always)]
    pub(crate) fn wait(self) -> Status {
        match self {
            Self::Active(active) => active.wait(),
            Self::Ended(outcome) => outcome,
            Self::Inactive => Status::EMPTY,
        }
    }
}

impl Extra {
    fn is_complete(&self, poll: &Poll) -> bool {
        match self {
            Self::Exchange(send) => poll.is_complete(&send.request),
            Self::Flush(sends) => Sending::are_complete(sends, poll),
            _ => true,
        }
    }
}

impl Request {
    #[inline(always)]
    pub(crate) fn publish<A: Abi>(
        state: State,
        extra: Option<Extra>,
        route: Option<Route>,
        handle: &Cell<Handle<A, Self>>,
    ) -> Result {
        handle.set(Handle::new(Self { state: state.into(), extra: extra.map(Box::new), route })?);
        Ok(())
    }

    /// Hands the program an operation that has started.
    #[inline(always)]
    pub(crate) fn started<A: Abi>(
        active: raw::Request,
        comm: Handle<A, Comm>,
        handle: &Cell<Handle<A, Self>>,
    ) -> Result {
        Self::publish(State::Active(active), None, Route::of(comm), handle)
    }

    /// Hands the program an operation that it can start.
    #[inline(never)]
    pub(crate) fn persistent<A: Abi>(
        recipe: Persistent,
        comm: Handle<A, Comm>,
        handle: &Cell<Handle<A, Self>>,
    ) -> Result {
        Self::publish(State::Inactive, Some(Extra::Persistent(recipe)), Route::of(comm), handle)
    }

    #[inline(always)]
    fn state(&self) -> &State {
        // SAFETY: only the thread that starts or completes the request writes this, and it keeps no reference then.
        unsafe { &*self.state.get() }
    }

    /// # Safety
    /// This thread starts or completes the request, and holds no reference to its state.
    #[inline(always)]
    unsafe fn replace(&self, state: State) -> State {
        // SAFETY: the caller's promise, and other threads are done with a request that has ended.
        mem::replace(unsafe { &mut *self.state.get() }, state)
    }

    #[inline(always)]
    pub(crate) fn is_active(&self) -> bool {
        !matches!(self.state(), State::Inactive)
    }

    /// Whether waiting for it would return at once.
    #[inline]
    pub(crate) fn is_complete(&self, poll: &Poll) -> bool {
        !matches!(self.state(), State::Active(active) if !poll.is_complete(active))
            && self.extra.as_deref().is_none_or(|extra| extra.is_complete(poll))
    }

    fn is_persistent(&self) -> bool {
        matches!(self.extra.as_deref(), Some(Extra::Persistent(_) | Extra::Buffered(_)))
    }

    pub(crate) fn start(&self) -> Result {
        ensure!(
            self.is_persistent(),
            Request,
            "the request is not persistent; make one with a function that ends in _init"
        );
        ensure!(!self.is_active(), Request, "the request is still active; wait for it before starting it again");
        let state = match self.extra.as_deref() {
            // SAFETY: the program vouches for the buffers, and the last start has ended.
            Some(Extra::Persistent(recipe)) => State::Active(unsafe { recipe.start() }),
            Some(Extra::Buffered(send)) => send().map(|()| State::Ended(Status::EMPTY))?,
            _ => unreachable!("it is persistent"),
        };
        // SAFETY: this thread starts it.
        unsafe { self.replace(state) };
        Ok(())
    }

    /// Sends an error to the handler of this request's communicator.
    pub(crate) fn blame(&self, error: Error) -> Error {
        error.routed(self.route)
    }

    pub(crate) fn generalized(&self) -> Option<&Generalized> {
        if let Some(Extra::Generalized(operation)) = self.extra.as_deref() { Some(operation) } else { None }
    }

    pub(crate) fn cancel(&self) -> Result {
        let is_exchange = matches!(self.extra.as_deref(), Some(Extra::Exchange(_)));
        ensure!(
            !is_exchange,
            Request,
            "a send and a receive cannot be cancelled as one; start them with separate calls"
        );
        match (self.generalized(), self.state()) {
            (Some(operation), _) => return operation.cancel(),
            (None, State::Active(active)) => active.cancel(),
            (None, _) => {}
        }
        Ok(())
    }

    /// Waits for the core's operation, and leaves the request inactive.
    #[inline(always)]
    fn conclude(&self) -> Status {
        // SAFETY: this thread completes it.
        unsafe { self.replace(State::Inactive) }.wait()
    }

    /// Gives an `MPI_Comm_idup` that has ended its communicator.
    fn deliver<A: Abi>(&self, outcome: &Status) {
        if let Some(Extra::Duplication(comm, duplication)) = self.extra.as_deref()
            && let Some(duplication) = lock(duplication).take().filter(|_| outcome.error.is_none())
            && let Some(comm) = Handle::<A, Comm>::from_bits(*comm).find()
        {
            // SAFETY: the operation has ended, and the program may not use the communicator until it learns so.
            unsafe { comm.adopt(duplication.finish()) };
        }
    }

    /// Reports how a complete request ended, and leaves it for the program to complete.
    pub(crate) fn inspect<A: Abi>(&self, status: StatusOut<A>) -> Result {
        if let Some(operation) = self.generalized() {
            return operation.query(status);
        }
        let outcome = self.conclude();
        self.deliver::<A>(&outcome);
        // SAFETY: this thread has just taken the state out.
        unsafe { self.replace(State::Ended(outcome.clone())) };
        status.report(outcome).map_err(|error| self.blame(error))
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
        let route = this.route;
        let reported =
            if let (State::Active(_), None | Some(Extra::Persistent(_))) = (this.state(), this.extra.as_deref()) {
                // SAFETY: this thread completes it.
                let State::Active(active) = (unsafe { this.replace(State::Inactive) }) else {
                    unreachable!("it is active")
                };
                let outcome = active.wait();
                if this.extra.is_none() {
                    // SAFETY: `this` is not used again. It owns nothing any more, so there is nothing to drop.
                    mem::forget(unsafe { Handle::take(handle) }?);
                }
                status.report(outcome)
            } else {
                Self::wait_in_full(handle, status)
            };
        reported.map_err(|error| error.routed(route))
    }

    #[inline(never)]
    fn wait_in_full<A: Abi>(handle: &Cell<Handle<A, Self>>, status: StatusOut<A>) -> Result {
        let this = handle.get().get()?;
        let mut outcome = this.conclude();
        if this.is_persistent() {
            return status.report(outcome);
        }
        this.deliver::<A>(&outcome);
        // SAFETY: neither this nor the caller uses its reference again.
        match unsafe { Handle::take(handle) }?.extra.map(|extra| *extra) {
            Some(Extra::Exchange(send)) => outcome.error = outcome.error.or(send.request.wait().error),
            Some(Extra::Flush(sends)) => crate::buffered::wait_for(&sends)?,
            Some(Extra::Generalized(operation)) => return operation.query(status).and(operation.free()),
            _ => {}
        }
        status.report(outcome)
    }

    /// Frees a request, and lets its operation go on unobserved.
    pub(crate) fn free<A: Abi>(handle: &Cell<Handle<A, Self>>) -> Result {
        let this = handle.get().get()?;
        if this.generalized().is_some_and(Generalized::abandon) {
            handle.set(Handle::null());
            return Ok(());
        }
        if matches!(this.extra.as_deref(), Some(Extra::Duplication(..))) {
            return Self::wait(handle, StatusOut::IGNORED);
        }
        // SAFETY: `this` is not used again.
        match unsafe { Handle::take(handle) }?.extra.map(|extra| *extra) {
            Some(Extra::Exchange(send)) if !send.copy.is_empty() => send.request.abandon(Box::new(send.copy)),
            Some(Extra::Generalized(operation)) => operation.free()?,
            _ => {}
        }
        Ok(())
    }
}

impl<A: Abi> Handle<A, Request> {
    /// The request, unless it is null or inactive.
    #[inline(always)]
    pub(crate) fn if_active<'call>(self) -> Result<Option<&'call Request>> {
        Ok(if self.is_null() { None } else { Some(self.get()?).filter(|request| request.is_active()) })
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
