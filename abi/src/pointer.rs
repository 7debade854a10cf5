//! Safe forms of the pointers that a program passes.
//!
//! Every constructor here has one contract, which is the one that MPI puts on the program: the pointer is null, a
//! sentinel, or valid for what the call's other arguments say, for as long as the call needs it. Outputs are cells,
//! since a program may pass one variable for two of them.

use std::cell::Cell;
use std::ffi::{CStr, c_int};
use std::{mem, slice};

use crate::class::Class;
use crate::error::{Result, ensure, error};
use crate::integer::Signed;
use crate::{Abi, Status};

/// Converts a count, which must not be negative.
#[inline]
pub(crate) fn unsigned(value: impl Signed, name: &str, class: Class) -> Result<usize> {
    let value = value.widen();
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
/// The pointer is null, a sentinel, or valid for as much and as long as MPI says of this argument.
#[inline]
pub unsafe fn cell<'call, T>(pointer: *mut T, name: &str) -> Result<&'call Cell<T>> {
    ensure_not_null(pointer, name)?;
    // SAFETY: the pointer is not null, so MPI requires it to lead to a variable, and a cell has the layout of its contents.
    Ok(unsafe { &*pointer.cast() })
}

/// A pointer to one variable, or null.
///
/// # Safety
/// The pointer is null, a sentinel, or valid for as much and as long as MPI says of this argument.
pub unsafe fn optional_cell<'call, T>(pointer: *mut T) -> Option<&'call Cell<T>> {
    // SAFETY: MPI requires a pointer that is not null to lead to a variable, and a cell has the layout of its contents.
    unsafe { pointer.cast::<Cell<T>>().as_ref() }
}

/// A string, without its terminator.
///
/// # Safety
/// The pointer is null, a sentinel, or valid for as much and as long as MPI says of this argument.
pub unsafe fn text<'call>(pointer: *const u8, name: &str) -> Result<&'call [u8]> {
    ensure_not_null(pointer, name)?;
    // SAFETY: the pointer is not null, so MPI requires it to lead to a string with a terminator.
    Ok(unsafe { CStr::from_ptr(pointer.cast()) }.to_bytes())
}

/// A pointer to one of the program's functions.
#[derive(Clone, Copy)]
pub struct Callback {
    pub(crate) address: usize,
    name: &'static str,
}

impl Callback {
    /// # Safety
    /// The pointer is null, a sentinel, or valid for as much and as long as MPI says of this argument.
    pub unsafe fn new(pointer: *const usize, name: &'static str) -> Self {
        Self { address: pointer.expose_provenance(), name }
    }

    /// The function, unless the pointer is null.
    ///
    /// # Safety
    /// `F` is the type of function pointer that MPI gives this argument.
    pub(crate) unsafe fn optional<F: Copy>(self) -> Option<F> {
        const { assert!(size_of::<F>() == size_of::<usize>()) };
        // SAFETY: the address is not null, so it is that of a function, and the caller has named the function's type.
        (self.address != 0)
            .then(|| unsafe { mem::transmute_copy(&std::ptr::with_exposed_provenance::<()>(self.address)) })
    }

    /// # Safety
    /// As for [`optional`](Self::optional).
    pub(crate) unsafe fn required<F: Copy>(self) -> Result<F> {
        // SAFETY: the caller has named the type that MPI gives this argument.
        unsafe { self.optional() }.ok_or_else(|| error!(Arg, "{} is a null pointer", self.name))
    }
}

/// A status that the call reads.
///
/// # Safety
/// The pointer is null, a sentinel, or valid for as much and as long as MPI says of this argument.
pub unsafe fn status_in<'call, A: Abi>(pointer: *const A::Status) -> Result<&'call A::Status> {
    ensure!(pointer.addr() != A::STATUS_IGNORE, Arg, "status is MPI_STATUS_IGNORE; pass one that a call has filled");
    ensure_not_null(pointer, "status")?;
    // SAFETY: the pointer is neither null nor a sentinel, so MPI requires it to lead to a status.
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
    /// The pointer is null, a sentinel, or valid for as much and as long as MPI says of this argument.
    #[inline]
    pub unsafe fn new(pointer: *const u8, name: &'static str) -> Self {
        Self { pointer: pointer.cast_mut(), name }
    }

    #[inline]
    pub(crate) fn is_in_place<A: Abi>(self) -> bool {
        self.pointer.addr() == A::IN_PLACE
    }

    /// A value that the library keeps for the program and never follows.
    pub(crate) fn opaque(self) -> usize {
        self.pointer.expose_provenance()
    }

    /// The `len` bytes that MPI says are here.
    pub(crate) fn bytes<'call>(self, len: usize) -> Result<&'call [Cell<u8>]> {
        Array { pointer: self.pointer.cast(), name: self.name }.first(len)
    }

    /// The pointer variable that this argument points to, where MPI spells `void **` as `void *`.
    pub(crate) fn pointer_cell<'call>(self) -> Result<&'call Cell<usize>> {
        // SAFETY: MPI requires this argument to be null or to lead to a pointer variable.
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
    /// The pointer is null, a sentinel, or valid for as much and as long as MPI says of this argument.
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
        // SAFETY: the pointer is not null, and MPI requires the array to have `len` entries during the call.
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
    /// One with no entries.
    pub(crate) const NONE: Self = Self(Array { pointer: std::ptr::null(), name: "the array" });

    /// # Safety
    /// The pointer is null, a sentinel, or valid for as much and as long as MPI says of this argument.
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

    /// The same array, where MPI leaves out `const` though the call only reads it.
    pub(crate) fn read_only(&self) -> Array<T> {
        Array { pointer: self.0.pointer.cast(), name: self.0.name }
    }

    /// An array of pointers, which the table cannot tell from one of what they lead to.
    pub(crate) fn of_pointers<U>(&self) -> Array<*const U> {
        Array { pointer: self.0.pointer.cast(), name: self.0.name }
    }

    /// Stores as many of `values` as fit in `room` entries.
    pub(crate) fn fill(&self, room: usize, values: impl ExactSizeIterator<Item = T>) -> Result {
        self.first(room.min(values.len()))?.iter().zip(values).for_each(|(entry, value)| entry.set(value));
        Ok(())
    }
}

impl ArrayOut<u8> {
    /// Stores as much of `text` as fits in `room` bytes with its terminator, and returns the length stored.
    pub(crate) fn write_text(&self, room: c_int, text: &[u8]) -> Result<c_int> {
        let len = text.len().min(room as usize - 1);
        self.fill(len + 1, [&text[..len], &[0]].concat().into_iter())?;
        Ok(len as c_int)
    }

    /// Stores as much of `text` as there is `room` for, and sets that to what all of it needs.
    pub(crate) fn write_measured(&self, room: &Cell<c_int>, text: &[u8]) -> Result {
        if room.get() > 0 {
            self.write_text(room.get(), text)?;
        }
        room.set(text.len() as c_int + 1);
        Ok(())
    }
}

/// A status that the call fills, unless the program ignores it.
#[derive(Clone, Copy)]
pub struct StatusOut<'call, A: Abi>(Option<&'call Cell<A::Status>>);

impl<A: Abi> StatusOut<'_, A> {
    /// `MPI_STATUS_IGNORE`.
    pub const IGNORED: Self = Self(None);

    /// # Safety
    /// The pointer is null, a sentinel, or valid for as much and as long as MPI says of this argument.
    #[inline]
    pub unsafe fn new(pointer: *mut A::Status, name: &str) -> Result<Self> {
        // SAFETY: the pointer is not the sentinel, so MPI requires it to be null or to lead to a status.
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
        self.change(|status| {
            let envelope = status.envelope_mut();
            (envelope.source, envelope.tag) = (source, tag);
            status.set_outcome(bytes, is_cancelled);
        });
    }

    #[inline]
    pub(crate) fn set_error(self, code: c_int) {
        self.change(|status| status.envelope_mut().error = code);
    }

    /// Sets what MPI calls the empty status.
    #[inline]
    pub(crate) fn set_empty(self) {
        self.set(A::ANY_SOURCE, A::ANY_TAG, 0, false);
        self.set_error(A::SUCCESS);
    }

    /// Changes a status that the program must not ignore.
    pub(crate) fn edit(self, change: impl FnOnce(&mut A::Status)) -> Result {
        ensure!(self.0.is_some(), Arg, "status is MPI_STATUS_IGNORE; pass one to change");
        self.change(change);
        Ok(())
    }

    #[inline]
    fn change(self, change: impl FnOnce(&mut A::Status)) {
        if let Some(status) = self.0 {
            // SAFETY: nothing else refers to a cell's contents, and `change` cannot reach the cell.
            change(unsafe { &mut *status.as_ptr() });
        }
    }
}
