//! The buffer pool: heap buffers that are kept for reuse, so that steady traffic neither allocates nor faults pages in.

use super::Region;
use crate::error::Error;

const SMALLEST: usize = 64;
/// Up to here, capacities are spaced so that a block wastes at most a fifth. Beyond, unused pages are never touched.
const FINELY_SPACED: usize = 64 << 10;
/// The most that is kept, in all.
const KEPT_BYTES: usize = 64 << 20;

/// Bytes whose first contents are whatever their last user left.
#[derive(Debug, Default)]
pub(crate) struct Block {
    /// Its capacity is that of its size class; its length is the most that any user has asked for.
    memory: Vec<u8>,
    len: usize,
}

impl Block {
    /// One that comes from no pool.
    pub(crate) fn new(len: usize) -> Result<Self, Error> {
        BufferPool::default().take(len)
    }

    /// The memory that it takes.
    #[inline]
    pub(crate) fn capacity(&self) -> usize {
        self.memory.capacity()
    }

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
        // SAFETY: the caller keeps the block for the region alone, and moving a block does not move its bytes.
        unsafe { Region::bytes(self.memory.as_mut_ptr(), self.len) }
    }
}

/// The largest size class whose blocks need no more than `capacity`. There are four to each power of two.
#[inline]
const fn class_of(capacity: usize) -> usize {
    let power = capacity.ilog2() as usize;
    4 * power + (capacity >> (power - 2) & 3)
}

/// Free blocks, by size class.
pub(crate) struct BufferPool {
    classes: [Vec<Vec<u8>>; class_of(KEPT_BYTES) + 1],
    kept: usize,
}

impl Default for BufferPool {
    fn default() -> Self {
        Self { classes: std::array::from_fn(|_| Vec::new()), kept: 0 }
    }
}

impl BufferPool {
    #[inline]
    pub(crate) fn take(&mut self, len: usize) -> Result<Block, Error> {
        if len == 0 {
            return Ok(Block::default());
        }
        let power = len.max(SMALLEST).checked_next_power_of_two().ok_or(Error::NoMemory(len))?;
        let capacity = if power > FINELY_SPACED { power } else { ((len.max(SMALLEST) - 1) | (power / 8 - 1)) + 1 };
        let mut memory = self.classes.get_mut(class_of(capacity)).and_then(Vec::pop).unwrap_or_default();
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
        if capacity >= SMALLEST && self.kept + capacity <= KEPT_BYTES {
            self.kept += capacity;
            self.classes[class_of(capacity)].push(block.memory);
        }
    }
}
