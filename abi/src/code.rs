//! Error codes, through which `MPI_Error_string` finds the message of a recent error.
//!
//! A code is a class in its low seven bits and a serial number in the next seven, which fits below every ABI's
//! `MPI_ERR_LASTCODE`. Serial 0 is the bare class. The program's own classes and codes lie above that limit.

use std::collections::VecDeque;
use std::ffi::c_int;
use std::sync::{Mutex, MutexGuard, OnceLock};

use rankwise_core::UserErrors;

use crate::class::Class;
use crate::error::{Result, error};
use crate::{Abi, lock};

const CLASS_BITS: u32 = 7;
const MAX_SERIAL: c_int = 127;

/// The latest codes and their messages, newest first.
fn recent() -> MutexGuard<'static, VecDeque<(c_int, String)>> {
    static RECENT: Mutex<VecDeque<(c_int, String)>> = Mutex::new(VecDeque::new());
    lock(&RECENT)
}

/// Keeps a message, and returns the code that leads to it.
pub(crate) fn issue<A: Abi>(class: Class, message: String) -> c_int {
    if class == Class::InStatus {
        // Programs compare the code itself with this class.
        return A::ERR_IN_STATUS;
    }
    let mut recent = recent();
    let serial = recent.front().map_or(0, |(code, _)| code >> CLASS_BITS) % MAX_SERIAL + 1;
    let code = serial << CLASS_BITS | class.number::<A>();
    recent.push_front((code, message));
    recent.truncate(MAX_SERIAL as usize);
    code
}

/// The classes and codes that the program has added.
pub(crate) fn user_errors<A: Abi>() -> &'static UserErrors {
    static ADDED: OnceLock<UserErrors> = OnceLock::new();
    ADDED.get_or_init(|| UserErrors::new(A::ERR_LASTCODE))
}

fn predefined_class<A: Abi>(code: c_int) -> Result<Class> {
    let with_serial = || {
        Class::from_number::<A>(code % (1 << CLASS_BITS)).filter(|_| (0..=MAX_SERIAL).contains(&(code >> CLASS_BITS)))
    };
    Class::from_number::<A>(code).or_else(with_serial).ok_or_else(|| error!(Arg, "{code} is not an error code"))
}

pub(crate) fn class<A: Abi>(code: c_int) -> Result<c_int> {
    user_errors::<A>().class(code).map_or_else(|| predefined_class::<A>(code).map(Class::number::<A>), Ok)
}

pub(crate) fn text<A: Abi>(code: c_int) -> Result<Vec<u8>> {
    if let Some(text) = user_errors::<A>().text(code) {
        return Ok(text);
    }
    let meaning = predefined_class::<A>(code)?.meaning();
    Ok(recent().iter().find(|(recent, _)| *recent == code).map_or(meaning, |(_, message)| message).into())
}
