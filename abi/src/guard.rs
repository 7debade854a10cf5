//! The boundary between Rust and C, which no error or panic passes unconverted.

use std::ffi::c_int;
use std::panic::{AssertUnwindSafe, catch_unwind};

use rankwise_core as core;

use crate::api::tools::{self, Event};
use crate::class::Class;
use crate::error::{Error, Result};
use crate::handle::Handle;
use crate::objects::{ErrorTarget, HasErrhandler};
use crate::{Abi, unchecked};

/// Runs the body of `function`, and returns its error code if the error handler lets it.
#[inline(always)]
pub fn guard<A: Abi, T: HasErrhandler>(
    function: &str,
    object: Option<Handle<A, T>>,
    body: impl FnOnce() -> Result,
) -> c_int {
    // Nothing sees what a panic leaves behind, since the job ends.
    match catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(())) => A::SUCCESS,
        Ok(Err(error)) => raise(function, object, error),
        Err(_) => panicked::<A>(function),
    }
}

/// As [`guard`], for the tool interface, which has no handlers and whose codes are bare classes.
pub fn guard_tool<A: Abi>(function: &str, body: impl FnOnce() -> Result) -> c_int {
    match catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(())) => A::SUCCESS,
        Ok(Err(error)) if error.0.class == Class::Arg => A::T_ERR_INVALID,
        Ok(Err(error)) => error.0.class.number::<A>(),
        Err(_) => panicked::<A>(function),
    }
}

#[cold]
fn panicked<A: Abi>(function: &str) -> ! {
    abort(Class::Intern.number::<A>(), &format!("{function}: Rankwise panicked; please report this bug"))
}

/// Sends an error to its handler.
#[cold]
#[inline(never)]
pub(crate) fn raise<A: Abi, T: HasErrhandler>(
    function: &str,
    object: Option<Handle<A, T>>,
    Error(mut failure): Error,
) -> c_int {
    failure.message = format!("{function}: {}", failure.message);
    let target = failure.target.or_else(|| ErrorTarget::of(object?)).or_else(T::fallback::<A>);
    let target = target.filter(|target| !target.is_fatal::<A>());
    tools::raise::<A>(Event::ErrorRaised, [failure.class.number::<A>(), target.is_none().into()]);
    let Some(target) = target else { abort(failure.class.number::<A>(), &failure.message) };
    let (handler_code, class, message) = (failure.handler_code, failure.class, failure.message.clone());
    let code = failure.into_code::<A>();
    if target.is_silent_file::<A>() && code != A::SUCCESS {
        unchecked::note(function, class, message);
    }
    if target.call_handler::<A>(handler_code.unwrap_or(code)) { code } else { A::SUCCESS }
}

/// Ends the job.
#[cold]
pub(crate) fn abort(status: c_int, message: &str) -> ! {
    core::abort(status, Some(message))
}
