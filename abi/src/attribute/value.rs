//! The value of an attribute, as each language sees it.
//!
//! C stores a pointer and Fortran an integer. Fortran reads C's pointer as an integer, and C reads Fortran's integer
//! as a pointer to it, which stays valid for as long as the attribute has that value.

use std::ffi::c_int;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI32, AtomicIsize};

use crate::error::{Result, error};

/// The type in which a language passes an attribute, numbered as MPICH's `MPIR_Attr_type` is.
#[derive(Clone, Copy, PartialEq)]
#[repr(C)]
pub(crate) enum ValueType {
    /// C's and C++'s `void *`.
    Pointer = 0,
    /// Fortran's `INTEGER(KIND=MPI_ADDRESS_KIND)`.
    Aint = 1,
    /// Fortran's `INTEGER`, which the deprecated `MPI_ATTR_PUT` and `MPI_ATTR_GET` take.
    Int = 3,
}

impl ValueType {
    pub(crate) fn from_number(number: c_int) -> Result<Self> {
        let known = [Self::Pointer, Self::Aint, Self::Int].into_iter().find(|&known| known as c_int == number);
        known.ok_or_else(|| {
            error!(Arg, "attr_type is {number}; use the bindings of MPICH 4.0 to 5.0, which pass 0, 1 or 3")
        })
    }
}

/// The integers are atomic because C is given their addresses, and may write through them.
#[derive(Clone)]
pub(crate) enum Value {
    Pointer(usize),
    Aint(Arc<AtomicIsize>),
    Int(Arc<AtomicI32>),
}

impl Value {
    pub(crate) fn new(of: ValueType, bits: usize) -> Self {
        match of {
            ValueType::Pointer => Self::Pointer(bits),
            ValueType::Aint => Self::Aint(Arc::new(bits.cast_signed().into())),
            ValueType::Int => Self::Int(Arc::new((bits as c_int).into())),
        }
    }

    pub(super) fn value_type(&self) -> ValueType {
        match self {
            Self::Pointer(_) => ValueType::Pointer,
            Self::Aint(_) => ValueType::Aint,
            Self::Int(_) => ValueType::Int,
        }
    }

    /// What Fortran sees, which is the value that was stored.
    pub(super) fn bits(&self) -> usize {
        match self {
            Self::Pointer(pointer) => *pointer,
            Self::Aint(integer) => integer.load(Relaxed).cast_unsigned(),
            Self::Int(integer) => (integer.load(Relaxed) as isize).cast_unsigned(),
        }
    }

    /// What C sees.
    pub(super) fn pointer(&self) -> usize {
        match self {
            Self::Pointer(pointer) => *pointer,
            Self::Aint(integer) => integer.as_ptr().expose_provenance(),
            Self::Int(integer) => integer.as_ptr().expose_provenance(),
        }
    }

    pub(super) fn read_as(&self, wanted: ValueType) -> usize {
        if wanted == ValueType::Pointer { self.pointer() } else { self.bits() }
    }
}
