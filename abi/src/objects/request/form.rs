//! The three forms that an operation can take, and what a call sets aside before it starts one.

use std::cell::Cell;
use std::sync::Arc;

use rankwise_core::{self as raw, Persistent};

use super::{Extra, Request, State};
use crate::error::Result;
use crate::handle::{Handle, Reservation};
use crate::objects::{Comm, Route};
use crate::pointer::StatusOut;
use crate::{Abi, PREDEFINED_SLOTS, table};

/// How the program calls an operation, and where the outcome goes.
pub enum Form<'call, A: Abi, Out = &'call Cell<Handle<A, Request>>> {
    /// It ends before the call returns.
    Blocking(StatusOut<'call, A>),
    /// It starts, and ends in a wait or a test.
    Nonblocking(Out),
    /// It is set up, to be started later.
    Persistent(Out),
}

/// A form whose request, if it has one, is sure of a handle.
pub(crate) type Reserved<'call, A> = Form<'call, A, NewRequest<'call, A>>;

impl<'call, A: Abi> Form<'call, A> {
    /// An operation cannot be taken back once it has started, so running out of handles must show before that.
    #[inline(always)]
    pub(crate) fn reserve(self, route: impl FnOnce() -> Option<Route>) -> Result<Reserved<'call, A>> {
        Ok(match self {
            Self::Blocking(status) => Form::Blocking(status),
            Self::Nonblocking(out) => Form::Nonblocking(NewRequest::reserve(out, route())?),
            Self::Persistent(out) => Form::Persistent(NewRequest::reserve(out, route())?),
        })
    }
}

/// The handle for a request that is about to be made, and the program's variable for it.
pub(crate) struct NewRequest<'call, A: Abi> {
    reservation: Reservation<A, Request>,
    route: Option<Route>,
    out: &'call Cell<Handle<A, Request>>,
}

impl<'call, A: Abi> NewRequest<'call, A> {
    #[inline(always)]
    pub(crate) fn reserve(out: &'call Cell<Handle<A, Request>>, route: Option<Route>) -> Result<Self> {
        Ok(Self { reservation: Handle::reserve()?, route, out })
    }

    #[inline(always)]
    pub(crate) fn publish(self, state: State, extra: Option<Extra>) -> Result {
        self.out.set(self.reservation.fill(Request::new(state, extra, self.route)));
        Ok(())
    }

    /// Hands the program an operation that has started.
    #[inline(always)]
    pub(crate) fn started(self, active: raw::Request) -> Result {
        self.publish(State::Active(active), None)
    }

    /// Hands the program an operation that it can start.
    #[inline(never)]
    pub(crate) fn persistent(self, recipe: Persistent) -> Result {
        self.publish(State::Inactive, Some(Extra::Persistent(recipe)))
    }
}

impl<A: Abi> Handle<A, Comm> {
    /// Runs `call` on the core's communicator. Another thread may free the handle as soon as it learns that the operation
    /// has started, so the communicator and the way to its error handler are kept until `call` returns.
    #[inline(always)]
    pub(crate) fn while_held(self, call: impl FnOnce(&raw::Comm) -> Result) -> Result {
        let core: &Arc<raw::Comm> = self.get()?;
        let may_be_freed = table::is_shared() && A::slot(self.bits()) >= PREDEFINED_SLOTS;
        let held = may_be_freed.then(|| (core.clone(), Route::of(self)));
        match (call(core), &held) {
            (Err(error), Some((_, route))) => Err(error.routed(*route)),
            (result, _) => result,
        }
    }
}
