//! Memory that is cheap to register with an adapter.

use std::alloc::{self, Layout};
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;
use std::{fmt, slice};

use memmap2::{Advice, MmapMut};

use crate::{Class, Element, Error, Result, element};

const LINE: usize = 64;
const PAGE: usize = 4 << 10;
const HUGE_PAGE: usize = 2 << 20;
/// Anything shorter stays on the heap, where it costs no system call.
const OWN_MAPPING: usize = 64 << 10;

enum Home {
    Heap(Layout),
    Mapping { _unmapped_on_drop: MmapMut },
}

/// A slice of elements that is cheap to register with an RDMA adapter, as from `MPI_Alloc_mem`.
///
/// Any slice can be sent. A long one of these has pages of its own, huge where the kernel grants them, so it registers
/// sooner, and nothing that the allocator does ends its registration.
///
#[doc = example!(
    "let mut field = rankwise::Memory::<f64>::zeroed(1 << 20)?;"
    "field[7] = 1.5;"
    "world.bcast(&mut field, 0)?;"
    "assert_eq!(field[6..8], [0.0, 1.5]);"
)]
pub struct Memory<T: Element> {
    start: NonNull<T>,
    len: usize,
    home: Home,
}

// SAFETY: it owns its elements, which are `Send`.
unsafe impl<T: Element> Send for Memory<T> {}
// SAFETY: a shared reference only reads the elements, which are `Sync`.
unsafe impl<T: Element> Sync for Memory<T> {}

impl<T: Element> Memory<T> {
    /// `len` elements whose bytes are all zero. It needs no [`init`](crate::init).
    ///
    /// # Errors
    /// [`Class::NoMem`] if the system refuses that much.
    pub fn zeroed(len: usize) -> Result<Self> {
        let size = element::size::<T>();
        let allocate = |bytes| if bytes < OWN_MAPPING { on_heap } else { in_mapping }(bytes, align_of::<T>());
        let Some((start, home)) = len.checked_mul(size).and_then(allocate) else {
            return Err(Error::new(Class::NoMem, format_args!("cannot allocate {} bytes", len as u128 * size as u128)));
        };
        Ok(Self { start: start.cast(), len, home })
    }
}

fn on_heap(bytes: usize, align: usize) -> Option<(NonNull<u8>, Home)> {
    let layout = Layout::from_size_align(bytes.max(1), align.max(if bytes < PAGE { LINE } else { PAGE })).ok()?;
    // SAFETY: the size is not zero.
    Some((NonNull::new(unsafe { alloc::alloc_zeroed(layout) })?, Home::Heap(layout)))
}

fn in_mapping(bytes: usize, align: usize) -> Option<(NonNull<u8>, Home)> {
    let align = align.max(if bytes < HUGE_PAGE { PAGE } else { HUGE_PAGE });
    // The slack is never touched, so it takes only addresses.
    let mut mapping = MmapMut::map_anon(bytes.checked_add(align - PAGE)?).ok()?;
    let offset = mapping.as_ptr().addr().wrapping_neg() % align;
    if bytes >= HUGE_PAGE {
        // A kernel without huge pages refuses, and small ones will do.
        let _ = mapping.advise_range(Advice::HugePage, offset, bytes);
    }
    Some((NonNull::from(&mut mapping[offset..]).cast(), Home::Mapping { _unmapped_on_drop: mapping }))
}

impl<T: Element> Drop for Memory<T> {
    fn drop(&mut self) {
        if let Home::Heap(layout) = self.home {
            // SAFETY: it was allocated with this layout.
            unsafe { alloc::dealloc(self.start.as_ptr().cast(), layout) };
        }
    }
}

impl<T: Element> Deref for Memory<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: it owns `len` aligned elements, and any bytes are a valid one.
        unsafe { slice::from_raw_parts(self.start.as_ptr(), self.len) }
    }
}

impl<T: Element> DerefMut for Memory<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as in `deref`, and the borrow is exclusive.
        unsafe { slice::from_raw_parts_mut(self.start.as_ptr(), self.len) }
    }
}

impl<T: Element + fmt::Debug> fmt::Debug for Memory<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (**self).fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_is_zeroed_and_aligned_for_its_size() {
        for (len, align) in [(0, LINE), (100, LINE), (PAGE, PAGE), (OWN_MAPPING + 1, PAGE), (HUGE_PAGE + 1, HUGE_PAGE)]
        {
            let mut memory = Memory::<u8>::zeroed(len).unwrap();
            assert_eq!((memory.len(), memory.as_ptr().addr() % align), (len, 0));
            assert!(memory.iter().all(|&byte| byte == 0));
            memory.fill(1);
        }
    }

    #[test]
    fn too_much_is_an_error() {
        for len in [1 << 58, usize::MAX] {
            assert_eq!(Memory::<u64>::zeroed(len).unwrap_err().class(), Class::NoMem);
        }
    }
}
