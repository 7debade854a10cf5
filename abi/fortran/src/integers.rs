//! Integers that differ between the languages. Each type lends C its own value, and stores Fortran's as it is dropped.

use std::ffi::c_int;

const UNDEFINED: c_int = -32766;

unsafe extern "C" {
    pub(crate) safe fn PMPI_File_f2c(file: c_int) -> usize;
    safe fn PMPI_File_c2f(file: usize) -> c_int;
}

/// Defines a type that holds C's form of one Fortran `integer`.
macro_rules! converted {
    ($(#[$doc:meta])* $name:ident: $c_type:ty, $to_c:expr, $to_fortran:expr) => {
        $(#[$doc])*
        pub(crate) struct $name(*mut c_int, $c_type);

        impl $name {
            pub(crate) unsafe fn new(fortran: *mut c_int) -> Self {
                // SAFETY: the caller passes an integer.
                Self(fortran, $to_c(unsafe { *fortran }))
            }

            pub(crate) fn as_ptr(&mut self) -> *mut $c_type {
                &raw mut self.1
            }
        }

        impl Drop for $name {
            fn drop(&mut self) {
                // SAFETY: the integer outlives this.
                unsafe { *self.0 = $to_fortran(self.1) };
            }
        }
    };
}

converted!(
    /// A file's handle, which is a pointer in C.
    FileHandle: usize, PMPI_File_f2c, PMPI_File_c2f
);
converted!(
    /// An address or an attribute of MPI-1, of which Fortran gets the low half.
    Narrowed: isize, |value| value as isize, |value| value as c_int
);
converted!(
    /// The length of a string. C counts the terminator, unless it only asks for the length by passing 0.
    Length: c_int, |len: c_int| len.saturating_add((len > 0).into()), |len: c_int| len - c_int::from(len > 0)
);

/// An array of MPI-1's displacements, which C only reads.
pub(crate) struct Widened(Vec<isize>);

impl Widened {
    pub(crate) unsafe fn new(array: *const c_int, count: c_int) -> Self {
        // SAFETY: the array has `count` elements.
        Self((0..count as isize).map(|index| unsafe { *array.offset(index) } as isize).collect())
    }

    pub(crate) fn as_ptr(&mut self) -> *mut isize {
        self.0.as_mut_ptr()
    }
}

/// Room for an address that Fortran has no place for.
pub(crate) struct Discarded(usize);

impl Discarded {
    pub(crate) fn new(_buffer: *mut c_int) -> Self {
        Self(0)
    }

    pub(crate) fn as_ptr(&mut self) -> *mut usize {
        &raw mut self.0
    }
}

/// The positions of completed requests, which Fortran counts from 1.
pub(crate) struct Indices {
    first: *mut c_int,
    /// Where C stores their number. Without one, there is one position, which may be undefined.
    count: Option<*mut c_int>,
}

impl Indices {
    /// A call that fails early stores nothing, so the output begins as undefined.
    pub(crate) unsafe fn any(index: *mut c_int) -> Self {
        // SAFETY: the caller passes an output.
        unsafe { *index = UNDEFINED };
        Self { first: index, count: None }
    }

    pub(crate) unsafe fn some(first: *mut c_int, count: *mut c_int) -> Self {
        // SAFETY: the caller passes an output.
        unsafe { *count = UNDEFINED };
        Self { first, count: Some(count) }
    }

    pub(crate) fn as_ptr(&mut self) -> *mut c_int {
        self.first
    }
}

impl Drop for Indices {
    fn drop(&mut self) {
        // SAFETY: the outputs outlive this, and C has stored that many positions.
        unsafe {
            let count = self.count.map_or_else(|| (*self.first != UNDEFINED).into(), |count| *count);
            (0..count as isize).for_each(|place| *self.first.offset(place) += 1);
        }
    }
}
