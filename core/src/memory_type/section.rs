//! Array sections: Fortran's arrays with gaps, to which counts and datatypes apply as if their elements lay end to end.
//!
//! An open section has a range of addresses that no memory has. A buffer in that range is staged like one on a GPU, so it
//! works in every call, form and datatype.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rankwise_datatype::Layout;
use rankwise_device::Region;
use slab::Slab;

use crate::error::{Class, Error, Result};
use crate::{ensure, gpu};

/// An address is this bit, a section's number, and an offset of these many bits that begins in the middle of its range.
const MARK: usize = 1 << 62;
const OFFSET_BITS: u32 = 40;
const MIDDLE: usize = 1 << (OFFSET_BITS - 1);
const MOST_OPEN: usize = MARK >> OFFSET_BITS;

/// An array with gaps.
pub struct Section {
    base: usize,
    layout: Layout,
    /// The address that stands for its first byte.
    start: usize,
}

/// Each, with how often it has yet to be closed.
fn open_sections() -> MutexGuard<'static, Slab<(Arc<Section>, usize)>> {
    static OPEN: Mutex<Slab<(Arc<Section>, usize)>> = Mutex::new(Slab::new());
    OPEN.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The number of the section whose range has `address`.
fn number_at(address: usize) -> Option<usize> {
    Some(address.checked_sub(MARK)? >> OFFSET_BITS).filter(|&number| number < MOST_OPEN)
}

fn number_of(buffer: &Region) -> Option<usize> {
    number_at(buffer.runs(buffer.len()).next()?.0.addr())
}

/// Keeps a section's addresses valid after it has been closed.
pub struct SectionHold(usize);

impl SectionHold {
    /// There is none unless `address` is that of an open section.
    pub(crate) fn new(address: usize) -> Option<Self> {
        let number = number_at(address)?;
        open_sections().get_mut(number)?.1 += 1;
        Some(Self(address))
    }
}

impl Drop for SectionHold {
    fn drop(&mut self) {
        Section::close(self.0);
    }
}

impl Section {
    /// Returns the address that stands for the array until it is [closed](Self::close). Each of its `dimensions` is an extent
    /// and a stride in bytes, and the first varies fastest.
    ///
    /// # Safety
    /// The array stays valid for every operation that is given that address.
    pub unsafe fn open(
        base: *mut u8,
        element_bytes: usize,
        mut dimensions: impl Iterator<Item = (usize, isize)>,
    ) -> Result<usize> {
        let nest = |inner, (extent, stride)| Layout::hvector(extent, 1, stride, &inner);
        let layout = Layout::bytes(element_bytes).and_then(|element| dimensions.try_fold(element, nest));
        let layout = layout.map_err(|error| Error::new(Class::Buffer, error))?;
        ensure!(layout.size() <= MIDDLE, Buffer, "an array section has over 512 GiB; pass a contiguous array");
        let mut open = open_sections();
        let number = open.vacant_key();
        ensure!(number < MOST_OPEN, NoMem, "{MOST_OPEN} array sections are in use; free some persistent requests");
        let start = MARK + (number << OFFSET_BITS) + MIDDLE;
        open.insert((Arc::new(Self { base: base.expose_provenance(), layout, start }), 1));
        gpu::force_checks(true);
        Ok(start)
    }

    /// No later call may be given the address. Operations that are in flight go on.
    pub fn close(address: usize) {
        let mut open = open_sections();
        if let Some(number) = number_at(address)
            && let Some((_, holders)) = open.get_mut(number)
        {
            *holders -= 1;
            if *holders == 0 {
                open.remove(number);
            }
        }
        gpu::force_checks(!open.is_empty());
    }

    pub(crate) fn holds(buffer: &Region) -> bool {
        number_of(buffer).is_some()
    }

    /// The section in which `buffer` lies, if it lies in one.
    pub(crate) fn of(buffer: &Region) -> Result<Option<Arc<Self>>> {
        let closed = || Error::new(Class::Buffer, "the buffer's address is not that of any memory");
        number_of(buffer)
            .map(|number| open_sections().get(number).map(|(section, _)| section.clone()).ok_or_else(closed))
            .transpose()
    }

    /// Calls `copy` for each run of the first `len` packed bytes of `buffer`, with its offset in the section and its place
    /// among those bytes.
    fn for_each_run(
        &self,
        buffer: &Region,
        len: usize,
        mut copy: impl FnMut(usize, std::ops::Range<usize>),
    ) -> Result<()> {
        let (mut done, size) = (0, self.layout.size());
        for (address, run) in buffer.runs(len) {
            let offset = address.addr().wrapping_sub(self.start);
            ensure!(
                offset <= size && run <= size - offset,
                Buffer,
                "the count and the datatype reach outside the array section, which has {size} bytes"
            );
            copy(offset, done..done + run);
            done += run;
        }
        Ok(())
    }

    /// Fills `packed` with the first bytes of `buffer`, which lies in this section.
    pub(crate) fn read(&self, buffer: &Region, packed: &mut [u8]) -> Result<()> {
        let base = std::ptr::with_exposed_provenance(self.base);
        // SAFETY: the run lies in the array, which is valid for the operation that has the section.
        self.for_each_run(buffer, packed.len(), |offset, run| unsafe {
            self.layout.pack(base, offset, &mut packed[run])
        })
    }

    /// The reverse of [`read`](Self::read). `buffer` is an output.
    pub(crate) fn write(&self, buffer: &Region, packed: &[u8]) -> Result<()> {
        let base = std::ptr::with_exposed_provenance_mut(self.base);
        // SAFETY: the run lies in the array, which is valid and writable for the operation that has the section.
        self.for_each_run(buffer, packed.len(), |offset, run| unsafe { self.layout.unpack(base, offset, &packed[run]) })
    }
}
