//! The buffers of `v` and `w` collectives, which have a block for each rank or neighbour.

use std::sync::Arc;

use rankwise_datatype::{Layout, LayoutError};
use rankwise_device::Region;

use crate::buffer::{product, too_long};
use crate::comm::Comm;
use crate::error::{Class, Error, Result};

/// One rank's or neighbour's part of a [`Blocks`].
#[derive(Clone, Copy)]
pub struct Block<'a> {
    /// The number of elements.
    pub count: usize,
    /// Where they begin, in bytes from the base.
    pub displacement: isize,
    /// One element.
    pub layout: &'a Arc<Layout>,
}

/// A buffer of a `v` or `w` collective, under the contract of a [`Buffer`](crate::Buffer).
#[derive(Clone, Copy)]
pub struct Blocks<'a> {
    /// The address from which the displacements count.
    pub base: *const u8,
    /// Describes the block of each rank or neighbour. It may be asked more than once.
    pub block: &'a dyn Fn(usize) -> Result<Block<'a>>,
}

impl Blocks<'_> {
    /// Appends the packed size of each of the first `blocks` blocks to `counts`, and returns their sum.
    pub(super) fn measure(&self, blocks: usize, counts: &mut Vec<u64>) -> Result<usize> {
        self.measure_with(blocks, counts, |_, _| {})
    }

    /// Shows `visit` each block that is not empty, with the sum of those before it.
    #[inline(always)]
    fn measure_with(&self, blocks: usize, counts: &mut Vec<u64>, mut visit: impl FnMut(Block, usize)) -> Result<usize> {
        (0..blocks).try_fold(0usize, |total, index| {
            let block = (self.block)(index)?;
            let bytes = product(block.count, block.layout.size())?;
            counts.push(bytes as u64);
            if bytes > 0 {
                visit(block, total);
            }
            product(total.checked_add(bytes).ok_or_else(too_long)?, 1)
        })
    }

    /// [Measures](Self::measure) the first `blocks` blocks, and returns them as one stream. Without memory to describe that,
    /// the collectives of `comm` fail.
    ///
    /// # Safety
    /// The buffer contract.
    pub(super) unsafe fn region(&self, comm: &Comm, blocks: usize, counts: &mut Vec<u64>) -> Result<Region> {
        let (mut first, mut is_one_run) = (None, true);
        let len = self.measure_with(blocks, counts, |Block { displacement, layout, .. }, before| {
            let start = layout.dense().and_then(|start| start.checked_add(displacement));
            is_one_run &= start.is_some_and(|start| start == first.get_or_insert(start).wrapping_add_unsigned(before));
        })?;
        // SAFETY: these are the blocks' bytes, which the caller keeps until the operation has ended.
        unsafe {
            if is_one_run {
                Ok(Region::bytes(self.base.wrapping_offset(first.unwrap_or(0)), len))
            } else {
                self.scattered(comm, blocks, len)
            }
        }
    }

    /// # Safety
    /// The buffer contract.
    unsafe fn scattered(&self, comm: &Comm, blocks: usize, len: usize) -> Result<Region> {
        let mut invalid = Ok(());
        let blocks = (0..blocks).map_while(|index| (self.block)(index).map_err(|error| invalid = Err(error)).ok());
        let whole = Layout::structure(blocks.map(|block| (block.count, block.displacement, &**block.layout)));
        invalid?;
        let whole = Arc::new(whole.map_err(|error| match error {
            LayoutError::NoMemory(bytes) => {
                comm.fail_collectives(bytes);
                Error::new(Class::NoMem, error)
            }
            _ => Error::new(Class::Count, error),
        })?);
        // SAFETY: one element of that layout is the blocks.
        Ok(unsafe { Region::typed(self.base, &whole, len) })
    }
}
