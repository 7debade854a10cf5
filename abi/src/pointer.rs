//! Safe forms of the pointers that a program passes.
//!
//! Every constructor here has one contract, which is the one that MPI puts on the program: the pointer is null, a
//! sentinel, or valid for what the call's other arguments say, for as long as the call needs it. Outputs are cells,
//! since a program may pass one variable for two of them.

use std::cell::Cell;
use std::ffi::c_int;
use std::slice;

use crate::class::Class;
use crate::error::{Result, ensure};
use crate::{Abi, Status};

/// Converts a count, which must not be negative.
#[inline]
pub(crate) fn unsigned(value: c_int, name: &str, class: Class) -> Result<usize> {
    ensure!(value >= 0, (class), "{name} is {value}; it must not be negative");
    Ok(value as usize)
}

#[inline]
fn ensure_not_null<T>(pointer: *const T, name: &str) -> Result {
    ensure!(!pointer.is_null(), Arg, "{name} is a null pointer");
    Ok(())
}

/// A pointer to one variable.
///
/// # Safety
/// See the [module](self).
#[inline]
pub unsafe fn cell<'call, T>(pointer: *mut T, name: &str) -> Result<&'call Cell<T>> {
    ensure_not_null(pointer, name)?;
    // SAFETY: the program's promise, and a cell has the layout of its contents.
    Ok(unsafe { &*pointer.cast() })
}

/// A status that the call reads.
///
/// # Safety
/// See the [module](self).
pub unsafe fn status_in<'call, A: Abi>(pointer: *const A::Status) -> Result<&'call A::Status> {
    ensure!(pointer.addr() != A::STATUS_IGNORE, Arg, "status is MPI_STATUS_IGNORE; pass one that a call has filled");
    ensure_not_null(pointer, "status")?;
    // SAFETY: the program's promise.
    Ok(unsafe { &*pointer })
}

/// A `void *` argument.
#[derive(Clone, Copy)]
pub struct Address {
    pub(crate) pointer: *mut u8,
    pub(crate) name: &'static str,
}

impl Address {
    /// # Safety
    /// See the [module](self).
    #[inline]
    pub unsafe fn new(pointer: *const u8, name: &'static str) -> Self {
        Self { pointer: pointer.cast_mut(), name }
    }

    #[inline]
    pub(crate) fn is_in_place<A: Abi>(self) -> bool {
        self.pointer.addr() == A::IN_PLACE
    }

    /// The pointer variable that this argument points to, where MPI spells `void **` as `void *`.
    pub(crate) fn pointer_cell<'call>(self) -> Result<&'call Cell<*mut u8>> {
        // SAFETY: the promise made to `new`.
        unsafe { cell(self.pointer.cast(), self.name) }
    }
}

/// An array that the call reads. Other arguments give its length.
#[derive(Clone, Copy)]
pub struct Array<T> {
    pub(crate) pointer: *const T,
    pub(crate) name: &'static str,
}

impl<T> Array<T> {
    /// # Safety
    /// See the [module](self).
    #[inline]
    pub unsafe fn new(pointer: *const T, name: &'static str) -> Self {
        Self { pointer, name }
    }

    /// The array, given the length that MPI says it has.
    #[inline]
    pub(crate) fn first<'call>(&self, len: usize) -> Result<&'call [T]> {
        if len == 0 {
            return Ok(&[]);
        }
        ensure_not_null(self.pointer, self.name)?;
        // SAFETY: the promise made to `new`.
        Ok(unsafe { slice::from_raw_parts(self.pointer, len) })
    }
}

impl<T: Copy> Array<T> {
    /// An entry that MPI says it has.
    #[inline]
    pub(crate) fn at(&self, index: usize) -> Result<T> {
        Ok(self.first(index + 1)?[index])
    }
}

impl Array<c_int> {
    /// As [`first`](Self::first), for an array in which nothing may be negative.
    #[inline]
    pub(crate) fn unsigned<'call>(&self, len: usize, class: Class) -> Result<&'call [u32]> {
        let (values, name) = (self.first(len)?, self.name);
        for (index, &value) in values.iter().enumerate() {
            ensure!(value >= 0, (class), "{name}[{index}] is {value}; it must not be negative");
        }
        Ok(bytemuck::cast_slice(values))
    }
}

/// An array that the call may write. Other arguments give its length.
pub struct ArrayOut<T>(Array<Cell<T>>);

impl<T> ArrayOut<T> {
    /// # Safety
    /// See the [module](self).
    #[inline]
    pub unsafe fn new(pointer: *mut T, name: &'static str) -> Self {
        Self(Array { pointer: pointer.cast(), name })
    }

    #[inline]
    pub(crate) fn address(&self) -> usize {
        self.0.pointer.addr()
    }

    /// The array, given the length that MPI says it has.
    #[inline]
    pub(crate) fn first<'call>(&self, len: usize) -> Result<&'call [Cell<T>]> {
        self.0.first(len)
    }

    /// Stores as many of `values` as fit in `room` entries.
    pub(crate) fn fill(&self, room: usize, values: impl ExactSizeIterator<Item = T>) -> Result {
        self.first(room.min(values.len()))?.iter().zip(values).for_each(|(entry, value)| entry.set(value));
        Ok(())
    }
}

impl ArrayOut<u8> {
    /// Stores as much of `text` as fits in `room` bytes with its terminator, and returns the length stored.
    pub(crate) fn write_text(&self, room: c_int, text: &str) -> Result<c_int> {
        let len = text.floor_char_boundary(room as usize - 1);
        self.fill(len + 1, [&text.as_bytes()[..len], &[0]].concat().into_iter())?;
        Ok(len as c_int)
    }
}

/// A status that the call fills, unless the program ignores it.
#[derive(Clone, Copy)]
pub struct StatusOut<'call, A: Abi>(Option<&'call Cell<A::Status>>);

impl<A: Abi> StatusOut<'_, A> {
    /// `MPI_STATUS_IGNORE`.
    pub const IGNORED: Self = Self(None);

    /// # Safety
    /// See the [module](self).
    #[inline]
    pub unsafe fn new(pointer: *mut A::Status, name: &str) -> Result<Self> {
        // SAFETY: the caller's promise.
        Ok(if pointer.addr() == A::STATUS_IGNORE { Self::IGNORED } else { Self(Some(unsafe { cell(pointer, name) }?)) })
    }

    /// Gives the status at each index of an array of `len`, or of `MPI_STATUSES_IGNORE`.
    #[inline]
    pub(crate) fn each_of(array: &ArrayOut<A::Status>, len: usize) -> Result<impl Fn(usize) -> Self + Copy> {
        let statuses = if array.address() == A::STATUSES_IGNORE { &[] } else { array.first(len)? };
        Ok(move |index| Self(statuses.get(index)))
    }

    #[inline]
    pub(crate) fn set(self, source: c_int, tag: c_int, bytes: usize, is_cancelled: bool) {
        self.change(|status| status.set(source, tag, bytes, is_cancelled));
    }

    #[inline]
    pub(crate) fn set_error(self, code: c_int) {
        self.change(|status| status.set_error(code));
    }

    /// Sets what MPI calls the empty status.
    #[inline]
    pub(crate) fn set_empty(self) {
        self.set(A::ANY_SOURCE, A::ANY_TAG, 0, false);
        self.set_error(A::SUCCESS);
    }

    #[inline]
    fn change(self, change: impl FnOnce(&mut A::Status)) {
        if let Some(status) = self.0 {
            // SAFETY: nothing else refers to a cell's contents, and `change` cannot reach the cell.
            change(unsafe { &mut *status.as_ptr() });
        }
    }
}
