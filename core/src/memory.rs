//! Allocations that can fail: memory that is cheap to register, as from `MPI_Alloc_mem`, and room for packed copies.

use std::alloc::{self, Layout};
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;
use std::slice;

use memmap2::{Advice, MmapMut};
use rankwise_device::{ShareableMemory, StableMemory};

use crate::error::{Class, Error, Result};

const LINE: usize = 64;
const PAGE: usize = 4 << 10;
const HUGE_PAGE: usize = 2 << 20;
/// Anything shorter stays on the heap, where it costs no system call.
const OWN_MAPPING: usize = 64 << 10;

enum Backing {
    Heap(Layout),
    Mapping { _unmapped_on_drop: MmapMut },
    Shareable { _unmapped_on_drop: ShareableMemory },
}

/// Bytes that start as zeros. A long allocation has pages of its own. The host's other ranks can map those, or else they are
/// huge where the kernel grants that.
pub struct Allocation {
    start: NonNull<u8>,
    len: usize,
    backing: Backing,
    /// Lets the registration cache keep it on any kernel. A short allocation is always copied, and has none.
    stable: Option<StableMemory>,
}

// SAFETY: it owns its bytes, as a `Box<[u8]>` does.
unsafe impl Send for Allocation {}
// SAFETY: safe code can only read the bytes through a shared reference.
unsafe impl Sync for Allocation {}

impl Allocation {
    /// Room for `count` values of `T`, aligned for them. The error is [`Class::NoMem`].
    pub fn zeroed<T>(count: usize) -> Result<Self> {
        Self::new::<T>(count, true)
    }

    /// As [`zeroed`](Self::zeroed), in memory that no other process can map.
    pub(crate) fn private(len: usize) -> Result<Self> {
        Self::new::<u8>(len, false)
    }

    fn new<T>(count: usize, may_share: bool) -> Result<Self> {
        let allocate = |len| {
            let shared = if may_share { in_shared_memory(len, align_of::<T>()) } else { None };
            let (start, backing) =
                shared.or_else(|| if len < OWN_MAPPING { on_heap } else { in_mapping }(len, align_of::<T>()))?;
            // SAFETY: the bytes are this allocation's alone, which drops this before it frees them.
            let stable = (len >= PAGE).then(|| unsafe { StableMemory::new(start.as_ptr(), len) });
            Some(Self { start, len, backing, stable })
        };
        count.checked_mul(size_of::<T>()).and_then(allocate).ok_or_else(|| {
            Error::new(Class::NoMem, format_args!("cannot allocate {} bytes", count as u128 * size_of::<T>() as u128))
        })
    }

    /// The first byte. The pointer stays valid when the allocation moves.
    pub fn start(&self) -> *mut u8 {
        self.start.as_ptr()
    }
}

fn on_heap(bytes: usize, align: usize) -> Option<(NonNull<u8>, Backing)> {
    let layout = Layout::from_size_align(bytes.max(1), align.max(if bytes < PAGE { LINE } else { PAGE })).ok()?;
    // SAFETY: the size is not zero.
    Some((NonNull::new(unsafe { alloc::alloc_zeroed(layout) })?, Backing::Heap(layout)))
}

fn alignment_of_mapping(bytes: usize, least: usize) -> usize {
    least.max(if bytes < HUGE_PAGE { PAGE } else { HUGE_PAGE })
}

fn in_shared_memory(bytes: usize, align: usize) -> Option<(NonNull<u8>, Backing)> {
    let memory = ShareableMemory::new(bytes, alignment_of_mapping(bytes, align))?;
    Some((memory.start(), Backing::Shareable { _unmapped_on_drop: memory }))
}

fn in_mapping(bytes: usize, align: usize) -> Option<(NonNull<u8>, Backing)> {
    let align = alignment_of_mapping(bytes, align);
    // The slack is never touched, so it takes only addresses.
    let mut mapping = MmapMut::map_anon(bytes.checked_add(align - PAGE)?).ok()?;
    let offset = mapping.as_ptr().addr().wrapping_neg() % align;
    if bytes >= HUGE_PAGE {
        // A kernel without huge pages refuses, and small ones will do.
        let _ = mapping.advise_range(Advice::HugePage, offset, bytes);
    }
    Some((NonNull::from(&mut mapping[offset..]).cast(), Backing::Mapping { _unmapped_on_drop: mapping }))
}

impl Drop for Allocation {
    fn drop(&mut self) {
        self.stable = None;
        if let Backing::Heap(layout) = self.backing {
            // SAFETY: it was allocated with this layout.
            unsafe { alloc::dealloc(self.start(), layout) };
        }
    }
}

impl Deref for Allocation {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: it owns `len` initialized bytes.
        unsafe { slice::from_raw_parts(self.start(), self.len) }
    }
}

impl DerefMut for Allocation {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: it owns `len` initialized bytes, and the borrow is exclusive.
        unsafe { slice::from_raw_parts_mut(self.start(), self.len) }
    }
}

/// `len` zero bytes, unless memory has run out.
pub(crate) fn try_zeroed(len: usize) -> Option<Vec<u8>> {
    if len == 0 {
        return Some(Vec::new());
    }
    // SAFETY: the size is not zero.
    let start = unsafe { alloc::alloc_zeroed(Layout::array::<u8>(len).ok()?) };
    // SAFETY: the global allocator has given `len` initialized bytes, with the layout that a vector of as many has.
    (!start.is_null()).then(|| unsafe { Vec::from_raw_parts(start, len, len) })
}

/// Room for a packed copy of `len` bytes.
pub fn zeroed_copy_buffer(len: usize) -> Result<Vec<u8>> {
    try_zeroed(len).ok_or_else(|| {
        let remedy = "use shorter vectors or give the job more memory";
        Error::new(Class::NoMem, format_args!("cannot allocate {len} bytes for a packed copy of a buffer; {remedy}"))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_is_zeroed_and_aligned_for_its_size() {
        for (len, align) in [(0, LINE), (100, LINE), (PAGE, PAGE), (OWN_MAPPING + 1, PAGE), (HUGE_PAGE + 1, HUGE_PAGE)]
        {
            let mut memory = Allocation::zeroed::<u8>(len).unwrap();
            assert_eq!((memory.len(), memory.as_ptr().addr() % align), (len, 0));
            assert!(memory.iter().all(|&byte| byte == 0));
            memory.fill(1);
        }
    }

    #[test]
    fn too_much_is_an_error() {
        for len in [1 << 58, usize::MAX] {
            assert_eq!(Allocation::zeroed::<u64>(len).err().unwrap().class(), Class::NoMem);
        }
    }
}
