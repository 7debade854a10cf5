//! Compiled type maps.

mod build;
mod copy;
mod list;
mod runs;
mod shape;
mod signature;

pub use build::{Dimension, LayoutError, Order};
pub use runs::Blocks;

use self::shape::Shape;
use self::signature::Signature;
use crate::Primitive;

/// An immutable, compiled type map.
///
/// A *buffer* of a layout is that layout repeated at its extent without end. It is addressed by packed offset: the
/// position that a byte has once the gaps are squeezed out. Cloning shares the tree and does not allocate.
#[derive(Clone, Debug)]
pub struct Layout {
    shape: Shape,
    signature: Signature,
    bounds: Span,
    true_bounds: Span,
    /// The strictest alignment among the elements.
    alignment: usize,
}

/// A pair of bounds whose difference fits an `isize`.
#[derive(Clone, Copy, Debug, Default)]
struct Span {
    lower: isize,
    upper: isize,
}

impl Layout {
    /// The bytes of data in one element, without its gaps.
    #[inline]
    pub fn size(&self) -> usize {
        self.shape.size
    }

    /// The displacement at which an element is said to begin.
    #[inline]
    pub fn lower_bound(&self) -> isize {
        self.bounds.lower
    }

    /// The distance from one element of a buffer to the next. It may be zero or negative.
    #[inline]
    pub fn extent(&self) -> isize {
        self.bounds.upper - self.bounds.lower
    }

    /// The displacement of an element's lowest byte of data. As in MPICH, the true bounds of a struct also take in the
    /// places of its members that have no data.
    #[inline]
    pub fn true_lower_bound(&self) -> isize {
        self.true_bounds.lower
    }

    /// The bytes from an element's lowest byte of data to its highest, both included.
    #[inline]
    pub fn true_extent(&self) -> isize {
        self.true_bounds.upper - self.true_bounds.lower
    }

    /// If any number of elements is one run of bytes, the displacement at which it starts.
    #[inline]
    pub fn dense(&self) -> Option<isize> {
        let is_dense = self.shape.is_run() && (self.size().cast_signed() == self.extent() || self.size() == 0);
        is_dense.then_some(self.shape.origin)
    }

    /// The primitive that all of the data consists of, if there is just one.
    #[inline]
    pub fn uniform(&self) -> Option<Primitive> {
        match self.signature {
            Signature::Uniform(primitive) => Some(primitive),
            Signature::Mixed(_) => None,
        }
    }

    /// How many basic elements lie in a buffer's first `bytes` packed bytes, or `None` if those end inside one.
    /// A value-and-index pair counts as two.
    pub fn basic_elements(&self, bytes: usize) -> Option<usize> {
        if self.size() == 0 { (bytes == 0).then_some(0) } else { self.signature.elements(bytes) }
    }

    /// The packed size of a buffer's first `count` basic elements, if it can have that many.
    pub fn bytes_of_basic_elements(&self, count: usize) -> Option<usize> {
        if self.size() == 0 { (count == 0).then_some(0) } else { self.signature.bytes(count) }
    }

    /// If a buffer's packed bytes `offset..offset + len` are one run in memory, its displacement.
    /// An empty range is a run, at a displacement that means nothing.
    #[inline]
    pub fn run(&self, offset: usize, len: usize) -> Option<isize> {
        match self.dense() {
            Some(start) => Some(start.wrapping_add_unsigned(offset)),
            None => self.sparse_run(offset, len),
        }
    }

    fn sparse_run(&self, offset: usize, len: usize) -> Option<isize> {
        let (start, mut covered) = self.shape.locate_among(self.extent(), offset);
        // Runs in different branches of the tree may still touch.
        while covered < len {
            let (next, more) = self.shape.locate_among(self.extent(), offset + covered);
            if next != start.wrapping_add_unsigned(covered) {
                return None;
            }
            covered += more;
        }
        Some(start)
    }

    /// Fills `out` with the packed bytes from `offset` on of the buffer at `base`.
    ///
    /// # Safety
    ///
    /// The bytes of the buffer in that packed range must exist, be readable and lie outside `out`.
    /// Nothing else is touched, so `base` itself may be null.
    #[inline]
    pub unsafe fn pack(&self, base: *const u8, offset: usize, out: &mut [u8]) {
        // SAFETY: the buffer is readable in this packed range and apart from `out`, which is writable for its length.
        // Packing never writes through `base`.
        unsafe { self.copy::<true>(base.cast_mut(), offset, out.as_mut_ptr(), out.len()) }
    }

    /// Stores `packed` as the packed bytes from `offset` on of the buffer at `base`.
    ///
    /// # Safety
    ///
    /// The bytes of the buffer in that packed range must exist, be writable and lie outside `packed`.
    /// Nothing else is touched, so `base` itself may be null.
    #[inline]
    pub unsafe fn unpack(&self, base: *mut u8, offset: usize, packed: &[u8]) {
        // SAFETY: the buffer is writable in this packed range and apart from `packed`, which unpacking only reads.
        unsafe { self.copy::<false>(base, offset, packed.as_ptr().cast_mut(), packed.len()) }
    }

    #[inline]
    unsafe fn copy<const PACK: bool>(&self, base: *mut u8, offset: usize, packed: *mut u8, len: usize) {
        if len == 0 {
            return;
        }
        // SAFETY: `pack` and `unpack` pass `len` valid bytes at `packed` and a buffer that is valid in the packed range
        // `offset..offset + len`, apart from each other. Each arm touches only those.
        unsafe {
            match self.dense().map(|start| base.wrapping_offset(start).wrapping_add(offset)) {
                Some(memory) if PACK => packed.copy_from_nonoverlapping(memory, len),
                Some(memory) => packed.copy_to_nonoverlapping(memory, len),
                None => copy::repeated::<PACK>(&self.shape, self.extent(), base, offset, packed, len),
            }
        }
    }
}
