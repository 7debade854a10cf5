//! The edge between Rust and C, which no error or panic passes unconverted.

use std::ffi::c_int;
use std::panic::{AssertUnwindSafe, catch_unwind};

use rankwise::raw;

use crate::class::Class;
use crate::error::{Error, Result};
use crate::handle::Handle;
use crate::objects::{Comm, Route};
use crate::{Abi, code};

/// Runs the body of `function`, and returns its error code if the error handler lets it.
#[inline(always)]
pub fn guard<A: Abi>(function: &str, comm: Option<Handle<A, Comm>>, body: impl FnOnce() -> Result) -> c_int {
    // Nothing sees what a panic leaves behind, since the job ends.
    match catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(())) => A::SUCCESS,
        Ok(Err(error)) => raise(function, comm, error),
        Err(_) => abort(Class::Intern.number::<A>(), &format!("{function}: Rankwise panicked; please report this bug")),
    }
}

#[cold]
#[inline(never)]
fn raise<A: Abi>(function: &str, comm: Option<Handle<A, Comm>>, Error(failure): Error) -> c_int {
    let message = format!("{function}: {}", failure.message);
    let route = failure.route.or_else(|| Route::of(comm?)).or_else(Route::fallback::<A>);
    if route.is_none_or(Route::is_fatal::<A>) {
        abort(failure.class.number::<A>(), &message);
    }
    code::issue::<A>(failure.class, message)
}

/// Ends the job. The launcher may kill this process at once, so what the program has printed goes out first.
#[cold]
pub(crate) fn abort(status: c_int, message: &str) -> ! {
    // SAFETY: null means every open stream.
    unsafe { libc::fflush(std::ptr::null_mut()) };
    raw::abort(status, Some(message))
}
