//! The three forms that an operation can take, and what a call sets aside before it starts one.

use std::cell::Cell;
use std::sync::Arc;

use rankwise_core as core;

use super::{Comm, ErrorTarget, Request};
use crate::error::Result;
use crate::handle::{Handle, Reservation};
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
    pub(crate) fn reserve(self, target: impl FnOnce() -> Option<ErrorTarget>) -> Result<Reserved<'call, A>> {
        Ok(match self {
            Self::Blocking(status) => Form::Blocking(status),
            Self::Nonblocking(out) => Form::Nonblocking(NewRequest::reserve(out, target())?),
            Self::Persistent(out) => Form::Persistent(NewRequest::reserve(out, target())?),
        })
    }
}

/// The handle for a request that is about to be made, and the program's variable for it.
pub(crate) struct NewRequest<'call, A: Abi> {
    reservation: Reservation<A, Request>,
    target: Option<ErrorTarget>,
    out: &'call Cell<Handle<A, Request>>,
}

impl<'call, A: Abi> NewRequest<'call, A> {
    #[inline(always)]
    pub(crate) fn reserve(out: &'call Cell<Handle<A, Request>>, target: Option<ErrorTarget>) -> Result<Self> {
        Ok(Self { reservation: Handle::reserve()?, target, out })
    }

    /// Hands the program the request.
    #[inline(always)]
    pub(crate) fn publish(self, core: core::Request) -> Result {
        self.out.set(self.reservation.fill(Request { core, target: self.target }));
        Ok(())
    }
}

impl<A: Abi> Handle<A, Comm> {
    #[inline(always)]
    fn may_be_freed(self) -> bool {
        if !table::is_shared() {
            return false;
        }
        std::hint::cold_path();
        A::slot(self.bits()) >= PREDEFINED_SLOTS
    }

    /// The core's communicator, if the handle is valid and need not be [held](Self::while_held).
    #[inline(always)]
    pub(crate) fn unheld<'call>(self) -> Option<&'call core::Comm> {
        let core: &Arc<core::Comm> = self.find()?;
        if self.may_be_freed() { None } else { Some(core) }
    }

    /// Runs `call` on the core's communicator. Another thread may free the handle as soon as it learns that the operation
    /// has started, so the communicator and its error target are kept until `call` returns.
    #[inline(always)]
    pub(crate) fn while_held(self, call: impl FnOnce(&core::Comm) -> Result) -> Result {
        let core: &Arc<core::Comm> = self.get()?;
        let held = self.may_be_freed().then(|| (core.clone(), ErrorTarget::of(self)));
        match (call(core), &held) {
            (Err(error), Some((_, target))) => Err(error.raised_on(*target)),
            (result, _) => result,
        }
    }
}
