//! The functions that exist only so that programs load.

use std::ffi::c_int;
use std::sync::Once;

use crate::class::Class;
use crate::error::error;
use crate::handle::Handle;
use crate::objects::{Comm, Errhandler, Route};
use crate::{Abi, code, guard};

const REASON: &str = "Rankwise does not support this function";

/// Fails with `MPI_ERR_UNSUPPORTED_OPERATION`. `handler` is the one that the call was given for its own errors.
#[cold]
#[inline(never)]
pub fn refuse<A: Abi>(function: &str, comm: Option<Handle<A, Comm>>, handler: Option<Handle<A, Errhandler>>) -> c_int {
    let is_io = function.starts_with("MPI_File_");
    let route = comm.and_then(Route::of).or_else(Route::fallback::<A>);
    if is_io && route.is_none_or(Route::is_fatal::<A>) {
        // Errors in I/O are returned by default, and a program that checks none would lose its data without a word.
        static WARNED: Once = Once::new();
        WARNED.call_once(|| eprintln!("rankwise: warning: {function}: {REASON}"));
    }
    if is_io || function.starts_with("MPI_T_") || handler.is_some_and(|handler| handler.bits() == A::ERRORS_RETURN) {
        return code::issue::<A>(Class::UnsupportedOperation, format!("{function}: {REASON}"));
    }
    guard::raise(function, comm, error!(UnsupportedOperation, "{REASON}"))
}
