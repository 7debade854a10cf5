//! The value of an attribute, as each language sees it.
//!
//! C stores a pointer and Fortran an integer. Fortran reads C's pointer as an integer, and C reads Fortran's integer
//! as a pointer to it, which stays valid for as long as the attribute has that value.

use std::ffi::c_int;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI32, AtomicIsize};

/// The type in which a language passes an attribute.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ValueType {
    /// C's and C++'s `void *`.
    Pointer,
    /// Fortran's `INTEGER(KIND=MPI_ADDRESS_KIND)`.
    Aint,
    /// Fortran's `INTEGER`, which the deprecated `MPI_ATTR_PUT` and `MPI_ATTR_GET` take.
    Int,
}

/// An attribute's value. The integers are atomic because C is given their addresses, and may write through them.
#[derive(Clone)]
pub enum Value {
    /// A [`ValueType::Pointer`].
    Pointer(usize),
    /// A [`ValueType::Aint`].
    Aint(Arc<AtomicIsize>),
    /// A [`ValueType::Int`].
    Int(Arc<AtomicI32>),
}

impl Value {
    /// The value of this type that has these bits.
    pub fn new(of: ValueType, bits: usize) -> Self {
        match of {
            ValueType::Pointer => Self::Pointer(bits),
            ValueType::Aint => Self::Aint(Arc::new(bits.cast_signed().into())),
            ValueType::Int => Self::Int(Arc::new((bits as c_int).into())),
        }
    }

    /// The type in which it was stored.
    pub fn value_type(&self) -> ValueType {
        match self {
            Self::Pointer(_) => ValueType::Pointer,
            Self::Aint(_) => ValueType::Aint,
            Self::Int(_) => ValueType::Int,
        }
    }

    /// What Fortran sees, which is the value that was stored.
    pub fn bits(&self) -> usize {
        match self {
            Self::Pointer(pointer) => *pointer,
            Self::Aint(integer) => integer.load(Relaxed).cast_unsigned(),
            Self::Int(integer) => (integer.load(Relaxed) as isize).cast_unsigned(),
        }
    }

    /// What C sees.
    pub fn pointer(&self) -> usize {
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
