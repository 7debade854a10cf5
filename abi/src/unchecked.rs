//! File errors that the program does not look at.
//!
//! Files return their errors by default, so a program that ignores them would lose its data without a word. An error counts
//! as unchecked if the program carries on with files, or finalizes, before it has asked for any error's class or text. Each
//! process prints the first such error.

use std::io::{self, Write};
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use crate::class::Class;
use crate::lock;

struct Noted {
    message: String,
    /// Programs try whether a file opens, so that failure counts only once the null handle is used.
    is_suspect: bool,
}

static NOTED: Mutex<Option<Noted>> = Mutex::new(None);
static HAS_PRINTED: AtomicBool = AtomicBool::new(false);

/// Notes that `function` is about to return an error.
pub(crate) fn note(function: &str, class: Class, message: String) {
    let mut noted = lock(&NOTED);
    match (function, &mut *noted) {
        // Programs delete a file before they create it, whether or not it exists.
        ("MPI_File_delete", _) | (_, Some(Noted { is_suspect: true, .. })) => {}
        (_, Some(failed_open)) if class == Class::File => failed_open.is_suspect = true,
        _ => *noted = Some(Noted { message, is_suspect: function != "MPI_File_open" }),
    }
}

/// The program has looked at an error.
pub(crate) fn forget() {
    *lock(&NOTED) = None;
}

/// The program goes on as if nothing had failed.
pub(crate) fn report() {
    if let Some(Noted { message, .. }) = lock(&NOTED).take_if(|noted| noted.is_suspect)
        && !HAS_PRINTED.swap(true, Relaxed)
    {
        let line = format!("rankwise: warning: the program seems to have ignored this error: {message}\n");
        // One write keeps the lines of several ranks apart. A closed stream is no reason to fail.
        let _ = io::stderr().write_all(line.as_bytes());
    }
}
