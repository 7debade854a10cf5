//! Memory that is cheap to register with an adapter.

use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::{fmt, slice};

use rankwise_core::Allocation;

use crate::{Element, Result, element};

/// A slice of elements that is cheap to register with an RDMA adapter, as from `MPI_Alloc_mem`.
///
/// Any slice can be sent. A long one of these has pages of its own, so nothing that the allocator does ends its
/// registration. The host's other ranks can map those pages, or else they are huge where the kernel grants that.
///
#[doc = example!(
    "let mut field = rankwise::Memory::<f64>::zeroed(1 << 20)?;"
    "field[7] = 1.5;"
    "world.bcast(&mut field, 0)?;"
    "assert_eq!(field[6..8], [0.0, 1.5]);"
)]
pub struct Memory<T: Element> {
    allocation: Allocation,
    len: usize,
    elements: PhantomData<T>,
}

impl<T: Element> Memory<T> {
    /// `len` elements whose bytes are all zero. It needs no [`init`](crate::init).
    ///
    /// # Errors
    /// [`Class::NoMem`](crate::Class::NoMem) if the system refuses that much.
    pub fn zeroed(len: usize) -> Result<Self> {
        // This refuses types of no size when the program is compiled.
        element::size::<T>();
        Ok(Self { allocation: Allocation::zeroed::<T>(len)?, len, elements: PhantomData })
    }
}

impl<T: Element> Deref for Memory<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: it owns `len` aligned elements, and any bytes are a valid one.
        unsafe { slice::from_raw_parts(self.allocation.start().cast(), self.len) }
    }
}

impl<T: Element> DerefMut for Memory<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: it owns `len` aligned elements, any bytes are a valid one, and the borrow is exclusive.
        unsafe { slice::from_raw_parts_mut(self.allocation.start().cast(), self.len) }
    }
}

impl<T: Element + fmt::Debug> fmt::Debug for Memory<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (**self).fmt(f)
    }
}
