//! The error classes and codes that a program adds. They belong to no instance, so they work before `MPI_Init`.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::ensure;
use crate::error::{Class, Error, Result};

/// The program's error classes and codes, which are numbered after the binding's own.
pub struct UserErrors {
    last_predefined: i32,
    last_class: AtomicI32,
    entries: Mutex<BTreeMap<i32, Entry>>,
}

/// A class or a code. A class is its own class.
struct Entry {
    class: i32,
    text: Vec<u8>,
}

impl UserErrors {
    /// `last_predefined` is the binding's `MPI_ERR_LASTCODE`.
    pub fn new(last_predefined: i32) -> Self {
        Self { last_predefined, last_class: last_predefined.into(), entries: Mutex::default() }
    }

    fn entries(&self) -> MutexGuard<'_, BTreeMap<i32, Entry>> {
        self.entries.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The class of `code`, if the program has added that.
    pub fn class(&self, code: i32) -> Option<i32> {
        self.entries().get(&code).map(|entry| entry.class)
    }

    /// The string of `code`, if the program has added that. It is empty until the program sets it.
    pub fn text(&self, code: i32) -> Option<Vec<u8>> {
        self.entries().get(&code).map(|entry| entry.text.clone())
    }

    /// `MPI_LASTUSEDCODE`, which is the greatest class. Programs keep its address, and read it after adding classes.
    pub fn last_class(&self) -> &AtomicI32 {
        &self.last_class
    }

    /// Adds a code to `class`, which the caller has checked to be a class, or adds a class for `None`.
    pub fn add(&self, class: Option<i32>) -> i32 {
        let mut entries = self.entries();
        let code = entries.last_key_value().map_or(self.last_predefined, |(code, _)| *code) + 1;
        entries.insert(code, Entry { class: class.unwrap_or(code), text: Vec::new() });
        if class.is_none() {
            self.last_class.store(code, Relaxed);
        }
        code
    }

    /// Removes a class that has no codes, or a code. Neither may have a string.
    pub fn remove(&self, code: i32, is_class: bool) -> Result<()> {
        let (mut entries, noun) = (self.entries(), if is_class { "class" } else { "code" });
        let is_added = entries.get(&code).is_some_and(|entry| (entry.class == code) == is_class);
        ensure!(is_added, Arg, "{code} is no error {noun} that the program has added");
        let has_codes = is_class && entries.range(code + 1..).any(|(_, entry)| entry.class == code);
        ensure!(!has_codes, Arg, "error class {code} still has codes; remove them first");
        ensure!(entries[&code].text.is_empty(), Arg, "error {noun} {code} still has a string; remove that first");
        entries.remove(&code);
        if is_class {
            let last = entries.iter().rfind(|(code, entry)| entry.class == **code);
            self.last_class.store(last.map_or(self.last_predefined, |(code, _)| *code), Relaxed);
        }
        Ok(())
    }

    /// Sets the string of a class or a code. An empty one removes it.
    pub fn set_text(&self, code: i32, text: &[u8]) -> Result<()> {
        let unknown = || Error::new(Class::Arg, format_args!("{code} is no error code that the program has added"));
        self.entries().get_mut(&code).ok_or_else(unknown)?.text = text.into();
        Ok(())
    }
}
