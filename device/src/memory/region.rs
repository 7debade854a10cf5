//! The buffer descriptor: a caller's buffer with its layout, seen as a stream of packed bytes.

use std::ptr;
use std::sync::Arc;

use rankwise_datatype::Layout;

use super::{IoVec, Stores, copy};

/// Memory that an operation reads or writes, addressed by packed byte.
///
/// It carries no lifetime: whoever makes one promises that the memory outlives the operations that it is given to.
#[derive(Clone, Debug)]
pub struct Region {
    base: *mut u8,
    len: usize,
    /// A layout with gaps, and the packed offset at which the region begins.
    strided: Option<(Arc<Layout>, usize)>,
}

// SAFETY: a region only names memory; its maker's promise holds whichever thread progresses the operation.
unsafe impl Send for Region {}
// SAFETY: only the operation that has been given the region goes through the pointer, under the device's lock.
unsafe impl Sync for Region {}

impl Region {
    /// No bytes.
    pub const EMPTY: Self = Self { base: ptr::dangling_mut(), len: 0, strided: None };

    /// `len` bytes in one run.
    ///
    /// # Safety
    /// Until every operation that is given the region has ended, the bytes must stay allocated and must not be written
    /// by anything else. If an operation receives into them, they must be writable and must not be read either.
    #[inline(always)]
    pub unsafe fn bytes(base: *const u8, len: usize) -> Self {
        Self { base: if base.is_null() { ptr::dangling_mut() } else { base.cast_mut() }, len, strided: None }
    }

    /// The first `len` packed bytes of `layout`, repeated from `base`.
    ///
    /// # Safety
    /// As for [`bytes`](Self::bytes), for every byte that the layout names.
    #[inline(always)]
    pub unsafe fn typed(base: *const u8, layout: &Arc<Layout>, len: usize) -> Self {
        match layout.dense() {
            // SAFETY: these are the bytes that the layout names.
            Some(start) => unsafe { Self::bytes(base.wrapping_offset(start), len) },
            None => Self::narrowed(base.cast_mut(), layout, 0, len),
        }
    }

    #[inline(always)]
    fn narrowed(base: *mut u8, layout: &Arc<Layout>, skip: usize, len: usize) -> Self {
        if len == 0 {
            return Self::EMPTY;
        }
        match layout.run(skip, len) {
            Some(start) => Self { base: base.wrapping_offset(start), len, strided: None },
            None => Self { base, len, strided: Some((layout.clone(), skip)) },
        }
    }

    /// The number of packed bytes.
    #[inline(always)]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has no bytes.
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Whether its bytes lie in one run.
    #[inline(always)]
    pub fn is_contiguous(&self) -> bool {
        self.strided.is_none()
    }

    /// The first byte, if they all lie in one run.
    #[inline(always)]
    pub(crate) fn contiguous(&self) -> Option<*mut u8> {
        self.strided.is_none().then_some(self.base)
    }

    /// All its bytes, if they lie in one run.
    #[inline(always)]
    pub(crate) fn iovec(&self) -> Option<IoVec> {
        // SAFETY: the constructors of a region ask for what an `IoVec` does.
        self.contiguous().map(|start| unsafe { IoVec::new(start, self.len) })
    }

    /// The address of `len` bytes at `offset`, if the region is one run.
    #[inline(always)]
    pub(crate) fn run_at(&self, offset: usize, len: usize) -> Option<*mut u8> {
        self.check(offset, len);
        self.contiguous().map(|base| base.wrapping_add(offset))
    }

    /// As [`run_at`](Self::run_at), where that is known.
    #[inline(always)]
    pub(crate) fn at(&self, offset: usize, len: usize) -> *mut u8 {
        self.run_at(offset, len).expect("reductions work on packed operands")
    }

    /// Whether it is a run that starts at `byte`.
    #[inline(always)]
    pub fn starts_at(&self, byte: *const u8) -> bool {
        self.base.cast_const() == byte && self.is_contiguous() && !self.is_empty()
    }

    /// Whether both are runs that start at one byte.
    #[inline(always)]
    pub fn starts_with(&self, other: &Self) -> bool {
        self.starts_at(other.base) && other.starts_at(self.base)
    }

    #[inline(always)]
    fn check(&self, offset: usize, len: usize) {
        assert!(offset <= self.len && len <= self.len - offset, "a span lies outside its buffer");
    }

    /// The `len` packed bytes at `offset`.
    #[inline(always)]
    pub(crate) fn slice(&self, offset: usize, len: usize) -> Self {
        self.check(offset, len);
        match &self.strided {
            None => Self { base: self.base.wrapping_add(offset), len, strided: None },
            Some((layout, skip)) => Self::narrowed(self.base, layout, skip + offset, len),
        }
    }

    /// Fills `out` with the packed bytes at `offset`.
    #[inline(always)]
    pub(crate) fn read(&self, offset: usize, out: &mut [u8]) {
        self.read_with(offset, out, Stores::Cached);
    }

    /// As [`read`](Self::read), for an `out` that another core may read next.
    #[inline(always)]
    pub(crate) fn read_with(&self, offset: usize, out: &mut [u8], stores: Stores) {
        self.check(offset, out.len());
        match &self.strided {
            // SAFETY: the range is inside the region, which its maker keeps readable; `out` is borrowed exclusively.
            None => unsafe { stores.copy(self.base.add(offset), out.as_mut_ptr(), out.len()) },
            // SAFETY: `check` has put the range inside the bytes that the layout names, which are readable.
            Some((layout, skip)) => unsafe { layout.pack(self.base, skip + offset, out) },
        }
    }

    /// Stores `packed` at `offset`. Only for a region that was given as an operation's output.
    #[inline(always)]
    pub(crate) fn write(&self, offset: usize, packed: &[u8]) {
        self.check(offset, packed.len());
        match &self.strided {
            // SAFETY: the range is inside the region, which its maker keeps writable and to itself.
            None => unsafe { copy(packed.as_ptr(), self.base.add(offset), packed.len()) },
            // SAFETY: `check` has put the range inside the bytes that the layout names, which are writable.
            Some((layout, skip)) => unsafe { layout.unpack(self.base, skip + offset, packed) },
        }
    }

    /// Receives all of `source` at the start of this region.
    #[inline(always)]
    pub fn copy_from(&self, source: &Self) {
        self.check(0, source.len);
        match (self.contiguous(), source.contiguous()) {
            // SAFETY: both runs hold `source.len` bytes. `copy` allows for a caller that aliases its buffers.
            (Some(to), Some(from)) => unsafe { copy(from, to, source.len) },
            _ => self.repack(source),
        }
    }

    /// The address and the length of each run among its first `len` packed bytes, in packed order, for memory that only a
    /// driver can copy.
    pub fn runs(&self, len: usize) -> impl Iterator<Item = (*mut u8, usize)> {
        self.check(0, len);
        let mut offset = 0;
        std::iter::from_fn(move || {
            let rest = Some(len - offset).filter(|&rest| rest > 0)?;
            let (start, run) = self.strided.as_ref().map_or((0, rest), |(layout, skip)| layout.run_from(skip + offset));
            offset += run.min(rest);
            Some((self.base.wrapping_offset(start), run.min(rest)))
        })
    }

    fn repack(&self, source: &Self) {
        let mut bounce = [0; 8192];
        for offset in (0..source.len).step_by(bounce.len()) {
            let piece = (source.len - offset).min(bounce.len());
            source.read(offset, &mut bounce[..piece]);
            self.write(offset, &bounce[..piece]);
        }
    }
}
