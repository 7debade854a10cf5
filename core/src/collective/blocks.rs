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
        (0..blocks).try_fold(0usize, |total, index| {
            let Block { count, layout, .. } = (self.block)(index)?;
            let bytes = product(count, layout.size())?;
            counts.push(bytes as u64);
            product(total.checked_add(bytes).ok_or_else(too_long)?, 1)
        })
    }

    /// The first `blocks` blocks, of `len` bytes in all, as one stream. Without memory to describe that, the
    /// collectives of `comm` fail.
    ///
    /// # Safety
    /// The buffer contract.
    pub(super) unsafe fn region(&self, comm: &Comm, blocks: usize, len: usize) -> Result<Region> {
        let mut run = None;
        for index in 0..blocks {
            let Block { count, displacement, layout } = (self.block)(index)?;
            let bytes = count * layout.size();
            let start = layout.dense().and_then(|start| start.checked_add(displacement));
            run = match (run, start) {
                _ if bytes == 0 => continue,
                (None, Some(start)) => Some((start, start.wrapping_add_unsigned(bytes))),
                (Some((first, end)), Some(start)) if start == end => Some((first, end.wrapping_add_unsigned(bytes))),
                // SAFETY: these are the same blocks, which the caller keeps until the operation has ended.
                _ => return unsafe { self.scattered(comm, blocks, len) },
            };
        }
        // SAFETY: the blocks follow one another, so these are their bytes.
        Ok(unsafe { Region::bytes(self.base.wrapping_offset(run.map_or(0, |(start, _)| start)), len) })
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
