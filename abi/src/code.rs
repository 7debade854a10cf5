//! Error codes, through which `MPI_Error_string` finds the message of a recent error.
//!
//! A code is a class in its low seven bits and a ticket in the next seven, which fits below every ABI's
//! `MPI_ERR_LASTCODE`. Ticket 0 is the bare class. The program's own classes and codes lie above that limit.

use std::collections::{BTreeMap, VecDeque};
use std::ffi::c_int;
use std::sync::atomic::{AtomicI32, Ordering};
use std::sync::{Mutex, MutexGuard};

use crate::class::Class;
use crate::error::{Result, ensure, error};
use crate::{Abi, lock};

const CLASS_BITS: u32 = 7;
const TICKETS: c_int = 127;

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
    let ticket = recent.front().map_or(0, |(code, _)| code >> CLASS_BITS) % TICKETS + 1;
    let code = ticket << CLASS_BITS | class.number::<A>();
    recent.push_front((code, message));
    recent.truncate(TICKETS as usize);
    code
}

/// A class or a code that the program has added. A class is its own class.
struct Added {
    class: c_int,
    text: Vec<u8>,
}

static ADDED: Mutex<BTreeMap<c_int, Added>> = Mutex::new(BTreeMap::new());

fn predefined_class<A: Abi>(code: c_int) -> Result<Class> {
    let ticketed =
        || Class::from_number::<A>(code % (1 << CLASS_BITS)).filter(|_| (0..=TICKETS).contains(&(code >> CLASS_BITS)));
    Class::from_number::<A>(code).or_else(ticketed).ok_or_else(|| error!(Arg, "{code} is not an error code"))
}

pub(crate) fn class<A: Abi>(code: c_int) -> Result<c_int> {
    match lock(&ADDED).get(&code) {
        Some(added) => Ok(added.class),
        None => predefined_class::<A>(code).map(Class::number::<A>),
    }
}

pub(crate) fn text<A: Abi>(code: c_int) -> Result<Vec<u8>> {
    if let Some(added) = lock(&ADDED).get(&code) {
        return Ok(added.text.clone());
    }
    let meaning = predefined_class::<A>(code)?.meaning();
    Ok(recent().iter().find(|(recent, _)| *recent == code).map_or(meaning, |(_, message)| message).into())
}

/// The value of `MPI_LASTUSEDCODE`, which is the greatest class.
pub(crate) fn last_used<A: Abi>() -> &'static AtomicI32 {
    static LAST: AtomicI32 = AtomicI32::new(0);
    let added = lock(&ADDED);
    let last = added.iter().rfind(|(code, added)| added.class == **code);
    LAST.store(last.map_or(A::ERR_LASTCODE, |(code, _)| *code), Ordering::Relaxed);
    &LAST
}

/// Adds a code to `class`, or else a class.
pub(crate) fn add<A: Abi>(class: Option<c_int>) -> Result<c_int> {
    if let Some(class) = class {
        ensure!(self::class::<A>(class)? == class, Arg, "{class} is an error code, not a class");
    }
    let mut added = lock(&ADDED);
    let code = added.last_key_value().map_or(A::ERR_LASTCODE, |(code, _)| *code) + 1;
    added.insert(code, Added { class: class.unwrap_or(code), text: Vec::new() });
    drop(added);
    if class.is_none() {
        last_used::<A>();
    }
    Ok(code)
}

pub(crate) fn remove<A: Abi>(code: c_int, is_class: bool) -> Result {
    let (mut added, noun) = (lock(&ADDED), if is_class { "class" } else { "code" });
    let is_added = added.get(&code).is_some_and(|added| (added.class == code) == is_class);
    ensure!(is_added, Arg, "{code} is no error {noun} that the program has added");
    let has_codes = is_class && added.range(code + 1..).any(|(_, added)| added.class == code);
    ensure!(!has_codes, Arg, "error class {code} still has codes; remove them first");
    ensure!(added[&code].text.is_empty(), Arg, "error {noun} {code} still has a string; remove that first");
    added.remove(&code);
    drop(added);
    if is_class {
        last_used::<A>();
    }
    Ok(())
}

pub(crate) fn set_text(code: c_int, text: &[u8]) -> Result {
    let mut added = lock(&ADDED);
    let added =
        added.get_mut(&code).ok_or_else(|| error!(Arg, "{code} is no error code that the program has added"))?;
    added.text = text.into();
    Ok(())
}
