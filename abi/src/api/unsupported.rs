//! The functions that exist only so that programs load.

use std::collections::BTreeSet;
use std::ffi::c_int;
use std::io::{self, Write};
use std::sync::Mutex;

use crate::error::error;
use crate::handle::Handle;
use crate::objects::{Comm, ErrorTarget};
use crate::{Abi, guard, lock};

const REASON: &str = "Rankwise does not support this function";

/// Fails with `MPI_ERR_UNSUPPORTED_OPERATION`.
#[cold]
#[inline(never)]
pub fn refuse<A: Abi>(function: &'static str, comm: Option<Handle<A, Comm>>) -> c_int {
    let target = comm.and_then(ErrorTarget::of).or_else(ErrorTarget::fallback::<A>);
    // A fatal handler prints the same words itself.
    if target.is_some_and(|target| !target.is_fatal::<A>()) {
        warn_once(function);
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
