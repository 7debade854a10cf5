//! The functions that exist only so that programs load.

use std::collections::BTreeSet;
use std::ffi::c_int;
use std::io::{self, Write};
use std::sync::Mutex;

use crate::class::Class;
use crate::error::error;
use crate::handle::Handle;
use crate::objects::{Comm, Errhandler, ErrorTarget};
use crate::{Abi, code, guard, lock};

const REASON: &str = "Rankwise does not support this function";

/// Fails with `MPI_ERR_UNSUPPORTED_OPERATION`. `handler` is the one that the call was given for its own errors.
#[cold]
#[inline(never)]
pub fn refuse<A: Abi>(
    function: &'static str,
    comm: Option<Handle<A, Comm>>,
    handler: Option<Handle<A, Errhandler>>,
) -> c_int {
    let calls_no_handler = handler.is_some_and(|handler| handler.bits() == A::ERRORS_RETURN);
    let target = comm.and_then(ErrorTarget::of).or_else(ErrorTarget::fallback::<A>);
    // A fatal handler prints the same words itself.
    if calls_no_handler || target.is_some_and(|target| !target.is_fatal::<A>()) {
        warn_once(function);
    }
    if calls_no_handler {
        return code::issue::<A>(Class::UnsupportedOperation, format!("{function}: {REASON}"));
    }
    guard::raise(function, comm, error!(UnsupportedOperation, "{REASON}"))
}

/// A program that has errors returned may never look at them, and would go on with wrong data without a word.
fn warn_once(function: &'static str) {
    static WARNED: Mutex<BTreeSet<&str>> = Mutex::new(BTreeSet::new());
    if lock(&WARNED).insert(function) {
        let line = format!(
            "rankwise: warning: {function}: {REASON}, so the call does nothing and fails; \
             if the program depends on it, use another MPI library\n"
        );
        // One write keeps the lines of several ranks apart. A closed stream is no reason to fail differently.
        let _ = io::stderr().write_all(line.as_bytes());
    }
}
