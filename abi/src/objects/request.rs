//! Requests: starting, inspecting, cancelling, completing and freeing them.
//!
//! One thread at a time *owns* a request: it may start, complete or free it. Meanwhile any other may cancel it or ask for
//! its status. Where tables are shared, two rules keep them apart:
//!
//! - A request's state changes, and the request leaves its table, only under the device's lock. So whoever has a [`Poll`]
//!   may look it up and read it.
//! - To use it without that lock, another thread *borrows* it, and the owner changes nothing until it is given back.

mod exchange;
mod form;

use std::cell::{Cell, UnsafeCell};
use std::ffi::c_int;
use std::mem;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Arc, Mutex};

pub(crate) use exchange::Exchange;
pub use form::Form;
pub(crate) use form::{NewRequest, Reserved};
use rankwise_core::{self as raw, Duplication, Persistent, Poll, Source, Status};

use super::{Comm, Generalized, Route};
use crate::buffered::Sending;
use crate::error::{Error, Result, ensure};
use crate::handle::{Handle, object};
use crate::pointer::StatusOut;
use crate::{Abi, lifecycle, lock, table};

/// What an `MPI_Request` leads to.
pub struct Request {
    /// Without an `extra` it is never inactive.
    state: UnsafeCell<State>,
    /// Whether the state is other than inactive, for threads that may not read that.
    is_active: AtomicBool,
    /// How many threads have borrowed it. It changes under the device's lock.
    borrowers: AtomicU32,
    extra: Option<Box<Extra>>,
    route: Option<Route>,
}

pub(crate) enum State {
    /// A persistent request that has not been started.
    Inactive,
    Active(raw::Request),
    Exchange(Box<Exchange>),
    /// The operation has ended, but the program has yet to complete the request.
    Ended(Status),
}

/// What a request is besides one operation of the core.
pub(crate) enum Extra {
    Persistent(Persistent),
    /// A persistent buffered send, which ends as it starts.
    Buffered(Box<dyn Fn() -> Result + Send + Sync>),
    /// The sends that a flush waits for.
    Flush(Vec<Arc<Sending>>),
    /// The handle of an `MPI_Comm_idup`'s communicator, and what will make that.
    Duplication(usize, Mutex<Option<Duplication>>),
    Generalized(Generalized),
}

// SAFETY: `state` is written under the device's lock, by the owner while nobody has borrowed the request or else by its one
// borrower. It is read under that lock, or by the thread that may write it.
unsafe impl Sync for Request {}

object!(Request);

impl State {
    #[inline(always)]
    pub(crate) fn wait(self) -> Status {
        match self {
            Self::Active(active) => active.wait(),
            Self::Exchange(exchange) => exchange.wait(),
            Self::Ended(outcome) => outcome,
            Self::Inactive => Status::EMPTY,
        }
    }
}

/// Runs `work` under the device's lock, as soon as `is_ready`. Threads that sleep in a wait then look again.
fn locked_when<R>(is_ready: impl Fn(&Poll) -> bool, work: impl FnOnce(&Poll) -> R) -> Result<R> {
    let mut work = Some(work);
    Ok(lifecycle::running()?.runtime.lock_when(|poll| Some(work.take_if(|_| is_ready(poll))?(poll))))
}

impl Request {
    #[inline(always)]
    fn new(state: State, extra: Option<Extra>, route: Option<Route>) -> Self {
        let is_active = AtomicBool::new(!matches!(state, State::Inactive));
        Self { state: state.into(), is_active, borrowers: AtomicU32::new(0), extra: extra.map(Box::new), route }
    }

    /// Hands the program a request whose operation can be dropped if there is no handle for it.
    pub(crate) fn publish<A: Abi>(
        state: State,
        extra: Option<Extra>,
        route: Option<Route>,
        handle: &Cell<Handle<A, Self>>,
    ) -> Result {
        NewRequest::reserve(handle, route)?.publish(state, extra)
    }

    #[inline(always)]
    fn state(&self) -> &State {
        // SAFETY: each caller holds the device's lock, has borrowed the request, or is alone in the library, and no other
        // thread writes the state then.
        unsafe { &*self.state.get() }
    }

    /// # Safety
    /// This thread holds no reference to the state. If tables are shared, it holds the device's lock, and no other thread
    /// has borrowed the request.
    #[inline(always)]
    unsafe fn replace(&self, state: State) -> State {
        self.is_active.store(!matches!(state, State::Inactive), Relaxed);
        // SAFETY: the caller's conditions rule out every reader.
        mem::replace(unsafe { &mut *self.state.get() }, state)
    }

    #[inline(always)]
    pub(crate) fn is_active(&self) -> bool {
        self.is_active.load(Relaxed)
    }

    fn is_borrowed(&self) -> bool {
        self.borrowers.load(Relaxed) > 0
    }

    /// Runs the owner's `change` when no other thread can be using the request.
    #[inline(always)]
    fn exclusively<R>(&self, change: impl FnOnce() -> R) -> Result<R> {
        if table::is_shared() { locked_when(|_| !self.is_borrowed(), |_| change()) } else { Ok(change()) }
    }

    /// Lends the request to `work`, unless its owner has just freed it.
    ///
    /// A generalized request may have several borrowers, since they leave its state alone, and its callbacks may call MPI.
    fn borrow<A: Abi>(handle: Handle<A, Self>, work: impl FnOnce(&Self) -> Result) -> Result {
        if !table::is_shared() {
            return handle.find().map_or(Ok(()), work);
        }
        let is_available =
            |_: &Poll| handle.find().is_none_or(|this| !this.is_borrowed() || this.generalized().is_some());
        let take = |_: &Poll| handle.find().inspect(|this| _ = this.borrowers.fetch_add(1, Relaxed));
        let Some(this) = locked_when(is_available, take)? else { return Ok(()) };
        let result = work(this);
        locked_when(|_| true, |_| this.borrowers.fetch_sub(1, Relaxed))?;
        result
    }

    /// Whether its operation has ended.
    #[inline]
    pub(crate) fn is_complete(&self, poll: &Poll) -> bool {
        match (self.state(), self.extra.as_deref()) {
            (State::Active(active), _) => poll.is_complete(active),
            (State::Exchange(exchange), _) => exchange.is_complete(poll),
            (_, Some(Extra::Flush(sends))) => Sending::are_complete(sends, poll),
            _ => true,
        }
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
        // SAFETY: `exclusively` keeps other threads away, and this one has no reference to the state.
        self.exclusively(|| unsafe { self.replace(state) }).map(drop)
    }

    /// Sends an error to the handler of this request's communicator.
    pub(crate) fn blame(&self, error: Error) -> Error {
        error.routed(self.route)
    }

    pub(crate) fn generalized(&self) -> Option<&Generalized> {
        if let Some(Extra::Generalized(operation)) = self.extra.as_deref() { Some(operation) } else { None }
    }

    pub(crate) fn cancel<A: Abi>(handle: Handle<A, Self>) -> Result {
        handle.get()?;
        Self::borrow(handle, |this| {
            match (this.generalized(), this.state()) {
                (Some(operation), _) => operation.cancel()?,
                (None, State::Exchange(exchange)) => exchange.cancel()?,
                (None, State::Active(active)) => active.cancel(),
                (None, State::Inactive | State::Ended(_)) => {}
            }
            Ok(())
        })
    }

    /// Reports how a complete request ended, and leaves it for the program to complete. If its owner has done that in the
    /// meantime, the status is the empty one.
    pub(crate) fn inspect<A: Abi>(handle: Handle<A, Self>, status: StatusOut<A>) -> Result {
        let mut is_reported = false;
        Self::borrow(handle, |this| {
            if let Some(operation) = this.generalized() {
                is_reported = true;
                return operation.query(status);
            }
            // Whoever sees the stand-in state waits for this borrow to end before reporting anything.
            // SAFETY: this thread holds the device's lock and is the one borrower.
            let store = |outcome| unsafe { this.replace(State::Ended(outcome)) };
            let take = |poll: &Poll| (this.is_active() && this.is_complete(poll)).then(|| store(Status::EMPTY));
            let Some(state) = locked_when(|_| true, take)? else { return Ok(()) };
            let outcome = state.wait();
            this.extra.iter().for_each(|extra| extra.deliver::<A>(&outcome));
            locked_when(|_| true, |_| store(outcome.clone()))?;
            is_reported = true;
            status.report(outcome).map_err(|error| this.blame(error))
        })?;
        if !is_reported {
            status.set_empty();
        }
        Ok(())
    }

    /// Waits for an operation. A persistent request becomes inactive, and any other is freed.
    #[inline(always)]
    pub(crate) fn wait<A: Abi>(handle: &Cell<Handle<A, Self>>, status: StatusOut<A>) -> Result {
        let Some(this) = handle.get().if_active()? else {
            status.set_empty();
            return Ok(());
        };
        let route = this.route;
        let is_plain =
            || matches!((this.state(), this.extra.as_deref()), (State::Active(_), None | Some(Extra::Persistent(_))));
        let reported = if !table::is_shared() && is_plain() {
            // SAFETY: this thread is alone in the library, and has no reference to the state.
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
        let take = |_: &Poll| {
            if this.is_persistent() {
                // SAFETY: this thread holds the device's lock, and the request is not borrowed.
                return Ok((unsafe { this.replace(State::Inactive) }, None));
            }
            // SAFETY: neither this nor the caller uses its reference again, and other threads look the request up anew
            // under the device's lock.
            unsafe { Handle::take(handle) }.map(|taken| (taken.state.into_inner(), taken.extra))
        };
        let (state, extra) = locked_when(|poll| this.is_complete(poll) && !this.is_borrowed(), take)??;
        let outcome = state.wait();
        match extra.map(|extra| *extra) {
            Some(Extra::Generalized(operation)) => return operation.query(status).and(operation.free()),
            Some(other) => other.deliver::<A>(&outcome),
            None => {}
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
        // SAFETY: `this` is not used again, and other threads look the request up anew under the device's lock.
        let Self { state, extra, .. } = this.exclusively(|| unsafe { Handle::take(handle) })??;
        if let State::Exchange(exchange) = state.into_inner() {
            exchange.abandon();
        }
        match extra.map(|extra| *extra) {
            Some(Extra::Generalized(operation)) => operation.free(),
            _ => Ok(()),
        }
    }
}

impl Extra {
    /// Gives an `MPI_Comm_idup` that has ended its communicator.
    fn deliver<A: Abi>(&self, outcome: &Status) {
        if let Self::Duplication(comm, duplication) = self
            && let Some(duplication) = lock(duplication).take().filter(|_| outcome.error.is_none())
            && let Some(comm) = Handle::<A, Comm>::from_bits(*comm).find()
        {
            // SAFETY: the operation has ended, and the program may not use the communicator until it learns so.
            unsafe { comm.adopt(duplication.finish()) };
        }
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
