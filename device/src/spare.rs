//! Heap buffers that are kept for reuse, so that steady traffic neither allocates nor faults pages in.

use crate::{Error, Region};

const SMALLEST: usize = 64;
/// The most that is kept, in all.
const KEPT_BYTES: usize = 64 << 20;

/// Bytes whose first contents are whatever their last user left.
#[derive(Debug, Default)]
pub(crate) struct Block {
    /// Its capacity is a power of two; its length is the most that any user has asked for.
    memory: Vec<u8>,
    len: usize,
}

impl Block {
    pub(crate) fn bytes(&self) -> &[u8] {
        &self.memory[..self.len]
    }

    pub(crate) fn bytes_mut(&mut self) -> &mut [u8] {
        &mut self.memory[..self.len]
    }

    /// # Safety
    /// The block must be kept, and not otherwise used, for as long as the region is.
    #[inline]
    pub(crate) unsafe fn region(&mut self) -> Region {
        // SAFETY: the caller's promise; moving a block does not move its bytes.
        unsafe { Region::bytes(self.memory.as_mut_ptr(), self.len) }
    }
}

/// Free blocks, by the power of two that is their capacity.
pub(crate) struct Spare {
    classes: [Vec<Vec<u8>>; usize::BITS as usize],
    kept: usize,
}

impl Default for Spare {
    fn default() -> Self {
        Self { classes: std::array::from_fn(|_| Vec::new()), kept: 0 }
    }
}

impl Spare {
    #[inline]
    pub(crate) fn take(&mut self, len: usize) -> Result<Block, Error> {
        if len == 0 {
            return Ok(Block::default());
        }
        let capacity = len.max(SMALLEST).checked_next_power_of_two().ok_or(Error::NoMemory(len))?;
        let mut memory = self.classes[capacity.ilog2() as usize].pop().unwrap_or_default();
        self.kept -= memory.capacity();
        if memory.len() < len {
            let wanted = if capacity > KEPT_BYTES { len } else { capacity };
            memory.try_reserve_exact(wanted - memory.len()).map_err(|_| Error::NoMemory(len))?;
            memory.resize(len, 0);
        }
        Ok(Block { memory, len })
    }

    #[inline]
    pub(crate) fn give(&mut self, block: Block) {
        let capacity = block.memory.capacity();
        if capacity > 0 && self.kept + capacity <= KEPT_BYTES {
            self.kept += capacity;
            self.classes[capacity.ilog2() as usize].push(block.memory);
        }
    }
}
