//! Strings, which Fortran pads with blanks and C terminates.

use std::ffi::c_int;
use std::{ptr, slice};

use crate::sentinels;

/// `MPI_MAX_LIBRARY_VERSION_STRING`, the most that a call stores unless it is told a length.
const LONGEST_OUTPUT: usize = 8192;
/// An output that begins with this byte and a terminator has not been stored. It occurs in no UTF-8 text.
const UNTOUCHED: u8 = 0xff;

pub(crate) struct InputString(Vec<u8>);

impl InputString {
    /// Leading blanks count only in the names of objects and the texts of errors.
    pub(crate) unsafe fn new(text: *const u8, len: usize, keeps_indentation: bool) -> Self {
        // SAFETY: the caller passes a string of that length.
        let mut text = if len == 0 { &[] } else { unsafe { slice::from_raw_parts(text, len) } };
        while let [rest @ .., b' '] = text {
            text = rest;
        }
        while let ([b' ', rest @ ..], false) = (text, keeps_indentation) {
            text = rest;
        }
        Self([text, &[0]].concat())
    }

    pub(crate) fn as_ptr(&mut self) -> *mut u8 {
        self.0.as_mut_ptr()
    }
}

/// It leaves Fortran's string as it is if C stores nothing.
pub(crate) struct OutputString {
    fortran: *mut u8,
    len: usize,
    c: Vec<u8>,
}

impl OutputString {
    pub(crate) unsafe fn new(fortran: *mut u8, len: usize) -> Self {
        let mut c = vec![0; len.max(LONGEST_OUTPUT) + 1];
        c[0] = UNTOUCHED;
        Self { fortran, len, c }
    }

    pub(crate) fn as_ptr(&mut self) -> *mut u8 {
        self.c.as_mut_ptr()
    }
}

impl Drop for OutputString {
    fn drop(&mut self) {
        if self.len > 0 && !self.c.starts_with(&[UNTOUCHED, 0]) {
            let padded = self.c.iter().copied().take_while(|&byte| byte != 0).chain(std::iter::repeat(b' '));
            // SAFETY: the string has that length, and outlives this.
            let fortran = unsafe { slice::from_raw_parts_mut(self.fortran, self.len) };
            fortran.iter_mut().zip(padded).for_each(|(place, byte)| *place = byte);
        }
    }
}

/// C's array of pointers to some items, with a null pointer behind them.
pub(crate) struct List<T> {
    _items: Vec<T>,
    pointers: Vec<*mut u8>,
}

pub(crate) type Strings = List<InputString>;
pub(crate) type ArgumentLists = List<Strings>;

impl<T> List<T> {
    fn of(items: impl Iterator<Item = T>, pointer: fn(&mut T) -> *mut u8) -> Self {
        let mut items = Vec::from_iter(items);
        Self { pointers: items.iter_mut().map(pointer).chain([ptr::null_mut()]).collect(), _items: items }
    }

    /// An empty list is a null pointer, which is `MPI_ARGV_NULL` and `MPI_ARGVS_NULL` in C.
    pub(crate) fn as_ptr(&mut self) -> *mut *mut u8 {
        if self.pointers.len() > 1 { self.pointers.as_mut_ptr() } else { ptr::null_mut() }
    }
}

impl Strings {
    pub(crate) unsafe fn counted(first: *const u8, len: usize, count: c_int) -> Self {
        // SAFETY: the array has `count` strings of that length.
        let string = |index| unsafe { InputString::new(first.add(index as usize * len), len, false) };
        Self::of((0..count).map(string), InputString::as_ptr)
    }

    /// Every `step`th string, up to the first that is blank.
    pub(crate) unsafe fn until_blank(first: *const u8, len: usize, step: usize) -> Self {
        // SAFETY: the array has strings of that length, at least up to a blank one.
        let string = |index| unsafe { InputString::new(first.add(index * step * len), len, false) };
        let indices = 0..if sentinels::is_no_arguments(first) { 0 } else { usize::MAX };
        Self::of(indices.map(string).take_while(|string| string.0 != [0]), InputString::as_ptr)
    }
}

impl ArgumentLists {
    /// The rows of an array of `count` rows.
    pub(crate) unsafe fn new(first: *const u8, len: usize, count: c_int) -> Self {
        let count = if sentinels::is_no_arguments(first) { 0 } else { count.max(0) as usize };
        // SAFETY: each row has strings of that length, at least up to a blank one.
        let row = |index| unsafe { Strings::until_blank(first.add(index * len), len, count) };
        Self::of((0..count).map(row), |row| row.as_ptr().cast())
    }
}
