//! Error codes, through which `MPI_Error_string` finds the message of a recent error.
//!
//! A code is a class in its low seven bits and a ticket in the next seven, which fits below every ABI's
//! `MPI_ERR_LASTCODE`. Ticket 0 is the bare class.

use std::collections::VecDeque;
use std::ffi::c_int;
use std::sync::{Mutex, MutexGuard};

use crate::Abi;
use crate::class::Class;

const CLASS_BITS: u32 = 7;
const TICKETS: c_int = 127;

/// The latest codes and their messages, newest first.
fn recent() -> MutexGuard<'static, VecDeque<(c_int, String)>> {
    static RECENT: Mutex<VecDeque<(c_int, String)>> = Mutex::new(VecDeque::new());
    RECENT.lock().expect("a panic ends the job")
}

/// Keeps a message, and returns the code that leads to it.
pub(crate) fn issue<A: Abi>(class: Class, message: String) -> c_int {
    if class == Class::InStatus {
        // Programs compare the code itself with this class.
        return A::ERR_IN_STATUS;
    }
    let mut recent = recent();
    let ticket = recent.front().map_or(0, |(code, _)| code >> CLASS_BITS) % TICKETS + 1;
    let code = ticket << CLASS_BITS | class.number::<A>();
    recent.push_front((code, message));
    recent.truncate(TICKETS as usize);
    code
}

pub(crate) fn class<A: Abi>(code: c_int) -> Option<Class> {
    Class::from_number::<A>(code % (1 << CLASS_BITS)).filter(|_| (0..=TICKETS).contains(&(code >> CLASS_BITS)))
}

pub(crate) fn message(code: c_int) -> Option<String> {
    recent().iter().find(|(recent, _)| *recent == code).map(|(_, message)| message.clone())
}
