//! A caller's buffers, as MPI describes them.

use std::slice;
use std::sync::{Arc, LazyLock};

use rankwise_datatype::{Layout, Primitive};
use rankwise_device::Region;

use crate::error::{Class, Error, Result};
use crate::memory::zeroed_copy_buffer;
use crate::memory_type;
use crate::staging::copy_through_host;

/// `count` elements of `layout`, from `base`.
///
/// A call that takes one is unsafe, and asks for *the buffer contract*: until the operation has ended, the bytes that the
/// elements name stay allocated and nothing else writes to them; an output's are writable, and nothing else reads them.
#[derive(Clone, Copy)]
pub struct Buffer<'a> {
    /// The address from which the layout's displacements count. It is null for `MPI_BOTTOM`.
    pub base: *const u8,
    /// The number of elements. Where a collective's buffer has a block for each rank, the number in one block.
    pub count: usize,
    /// One element.
    pub layout: &'a Arc<Layout>,
}

/// The product of sizes and counts, if memory could hold that much.
#[inline(always)]
pub(crate) fn product(a: usize, b: usize) -> Result<usize> {
    a.checked_mul(b).filter(|&bytes| isize::try_from(bytes).is_ok()).ok_or_else(too_long)
}

#[cold]
pub(crate) fn too_long() -> Error {
    Error::new(Class::Count, "the counts describe more bytes than an address space holds")
}

impl Buffer<'_> {
    /// The packed size of `count` elements.
    #[inline(always)]
    pub fn bytes(&self) -> Result<usize> {
        product(self.count, self.layout.size())
    }

    /// # Safety
    /// The buffer contract, for the first `len` packed bytes.
    #[inline(always)]
    pub(crate) unsafe fn region_of(&self, len: usize) -> Region {
        // SAFETY: the caller keeps these bytes valid for as long as the region is used.
        unsafe { Region::typed(self.base, self.layout, len) }
    }

    /// # Safety
    /// The buffer contract.
    #[inline(always)]
    pub(crate) unsafe fn region(&self) -> Result<Region> {
        // SAFETY: the caller keeps all `count` elements valid for as long as the region is used.
        Ok(unsafe { self.region_of(self.bytes()?) })
    }

    /// Whether it is on a GPU or in an array section, so that only [`pack`](Self::pack) and its kin reach it.
    pub fn needs_staging(&self) -> Result<bool> {
        // SAFETY: no operation is given the region.
        Ok(memory_type::needs_staging(&[&unsafe { self.region() }?]))
    }

    /// If it is in an array section, keeps that open for a later [`unpack`](Self::unpack).
    pub fn hold_section(&self) -> Option<memory_type::SectionHold> {
        memory_type::SectionHold::new(self.base.addr())
    }

    /// Stores its packed bytes at `into`. Either may be on a GPU.
    ///
    /// # Safety
    /// The buffer contract, and `into` has room for [`bytes`](Self::bytes) apart from the buffer.
    pub unsafe fn pack(&self, into: *mut u8) -> Result<()> {
        let bytes = self.bytes()?;
        // SAFETY: the caller keeps the buffer and `bytes` bytes at `into` valid, and the regions end with this call.
        let (to, from) = unsafe { (Region::bytes(into, bytes), self.region_of(bytes)) };
        if memory_type::needs_staging(&[&to, &from]) {
            copy_through_host(to, from)?;
        } else if bytes > 0 {
            // SAFETY: both are host memory, and the caller gives `bytes` writable bytes at `into`, apart from the buffer.
            unsafe { self.layout.pack(self.base, 0, slice::from_raw_parts_mut(into, bytes)) };
        }
        Ok(())
    }

    /// Sets its first `bytes` packed bytes to those at `from`. Either may be on a GPU.
    ///
    /// # Safety
    /// The buffer contract for an output of that many bytes, and `from` has as many apart from the buffer.
    pub unsafe fn unpack(&self, from: *const u8, bytes: usize) -> Result<()> {
        // SAFETY: the caller keeps the buffer and `bytes` bytes at `from` valid, and the regions end with this call.
        let (to, packed) = unsafe { (self.region_of(bytes), Region::bytes(from, bytes)) };
        if memory_type::needs_staging(&[&to, &packed]) {
            copy_through_host(to, packed)?;
        } else if bytes > 0 {
            // SAFETY: both are host memory, and the caller gives `bytes` readable bytes at `from`, apart from the buffer.
            unsafe { self.layout.unpack(self.base.cast_mut(), 0, slice::from_raw_parts(from, bytes)) };
        }
        Ok(())
    }

    /// Its packed bytes, on the heap.
    ///
    /// # Safety
    /// The buffer contract, until the call returns.
    pub unsafe fn packed_copy(&self) -> Result<Vec<u8>> {
        let mut copy = zeroed_copy_buffer(self.bytes()?)?;
        // SAFETY: the caller keeps the buffer readable, and the copy is new memory of its packed size.
        unsafe { self.pack(copy.as_mut_ptr()) }?;
        Ok(copy)
    }

    /// These bytes as an input. The result does not borrow them.
    pub fn of_bytes(bytes: &[u8]) -> Buffer<'static> {
        Buffer { base: bytes.as_ptr(), count: bytes.len(), layout: byte_layout() }
    }
}

/// The layout of `MPI_BYTE`.
#[inline(always)]
pub fn byte_layout() -> &'static Arc<Layout> {
    static BYTE: LazyLock<Arc<Layout>> = LazyLock::new(|| Arc::new(Layout::primitive(Primitive::Byte)));
    &BYTE
}
