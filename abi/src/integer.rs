//! Integers that are an `int` in a function and 64 bits wide in its large-count form.

use std::cell::Cell;
use std::ffi::c_int;

use crate::class::Class;
use crate::error::{Result, ensure};
use crate::pointer::{Array, cell};
use crate::{Abi, fallible};

const _: () = assert!(size_of::<isize>() == 8, "MPI_Aint, MPI_Count and MPI_Offset are all taken for isize");

/// Which of a function's two forms the program called.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub enum Width {
    /// The one that counts with `int`.
    Plain,
    /// The one whose name ends in `_c`.
    Large,
}

/// An `int`, or an integer of 64 bits.
pub trait Signed: Copy {
    /// Which.
    const WIDTH: Width;

    /// Its value.
    fn widen(self) -> isize;
}

impl Signed for c_int {
    const WIDTH: Width = Width::Plain;

    #[inline(always)]
    fn widen(self) -> isize {
        self as isize
    }
}

impl Signed for isize {
    const WIDTH: Width = Width::Large;

    #[inline(always)]
    fn widen(self) -> isize {
        self
    }
}

/// A raw pointer to integers of either width.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct AnyWidth(*const (), Width);

impl AnyWidth {
    /// Notes the width.
    #[inline]
    pub fn new<T: Signed>(pointer: *const T) -> Self {
        Self(pointer.cast(), T::WIDTH)
    }

    /// # Safety
    /// As for [`cell`].
    pub unsafe fn integer<'call>(self, name: &str) -> Result<Integer<'call>> {
        // SAFETY: the pointer gets back its type, and MPI requires it to be null or to lead to a variable.
        unsafe {
            match self.1 {
                Width::Plain => cell(self.0.cast_mut().cast(), name).map(Integer::Plain),
                Width::Large => cell(self.0.cast_mut().cast(), name).map(Integer::Large),
            }
        }
    }

    /// # Safety
    /// As for [`Array::new`].
    #[inline]
    pub unsafe fn integers(self, name: &'static str) -> Integers {
        // SAFETY: the pointer gets back its type, and MPI requires it to be null or to lead to an array.
        unsafe {
            match self.1 {
                Width::Plain => Integers::Plain(Array::new(self.0.cast(), name)),
                Width::Large => Integers::Large(Array::new(self.0.cast(), name)),
            }
        }
    }
}

/// One of the program's variables.
#[derive(Clone, Copy)]
pub enum Integer<'call> {
    Plain(&'call Cell<c_int>),
    Large(&'call Cell<isize>),
}

impl Integer<'_> {
    pub(crate) fn get(self) -> isize {
        match self {
            Self::Plain(cell) => cell.get().widen(),
            Self::Large(cell) => cell.get(),
        }
    }

    fn try_set(self, value: isize) -> bool {
        match self {
            Self::Plain(cell) => value.try_into().map(|value| cell.set(value)).is_ok(),
            Self::Large(cell) => {
                cell.set(value);
                true
            }
        }
    }

    /// Stores a value that must fit.
    pub(crate) fn set(self, value: usize) -> Result {
        let fits = value.try_into().is_ok_and(|value| self.try_set(value));
        ensure!(fits, ValueTooLarge, "{value} does not fit an int; use the form of this call that ends in _c");
        Ok(())
    }

    /// Stores a value, or `MPI_UNDEFINED` if there is none or it does not fit.
    pub(crate) fn set_or_undefined<A: Abi>(self, value: Option<usize>) {
        if !value.and_then(|value| value.try_into().ok()).is_some_and(|value| self.try_set(value)) {
            self.try_set(A::UNDEFINED.widen());
        }
    }
}

/// An array that the call reads. Other arguments give its length.
#[derive(Clone, Copy)]
pub enum Integers {
    Plain(Array<c_int>),
    Large(Array<isize>),
}

impl From<Array<isize>> for Integers {
    fn from(array: Array<isize>) -> Self {
        Self::Large(array)
    }
}

impl Integers {
    /// An entry that MPI says it has.
    #[inline]
    pub(crate) fn at(&self, index: usize) -> Result<isize> {
        match self {
            Self::Plain(array) => array.at(index).map(Signed::widen),
            Self::Large(array) => array.at(index),
        }
    }

    /// A copy of the array, given the length that MPI says it has.
    pub(crate) fn first(&self, len: usize) -> Result<Vec<isize>> {
        match self {
            Self::Plain(array) => fallible::collect(array.first(len)?.iter().map(|value| value.widen())),
            Self::Large(array) => fallible::collect(array.first(len)?.iter().copied()),
        }
    }

    /// As [`first`](Self::first), for an array in which nothing may be negative.
    pub(crate) fn unsigned(&self, len: usize, class: Class) -> Result<Vec<isize>> {
        let (Self::Plain(Array { name, .. }) | Self::Large(Array { name, .. })) = *self;
        let values = self.first(len)?;
        for (index, &value) in values.iter().enumerate() {
            ensure!(value >= 0, (class), "{name}[{index}] is {value}; it must not be negative");
        }
        Ok(values)
    }
}
