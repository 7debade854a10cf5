//! Buffers in a GPU's memory, and the pinned host memory through which they are staged.

mod driver;
mod loader;

use std::iter;
use std::sync::{Mutex, MutexGuard, PoisonError};

pub(crate) use loader::watch_loader;
use rankwise_device::Region;

use self::driver::{Direction, Driver, Owner, Rows};
pub(crate) use self::loader::{force_checks, may_be_loaded};
use crate::error::Result;
use crate::memory::Allocation;

/// Pinning goes by pages, and memory of this size has pages of its own.
const MIN_BYTES: usize = 64 << 10;
/// How much pinned memory is kept for later calls, besides the last that was used. Pinning is slower than copying.
const POOL_BYTES: usize = 256 << 20;
/// The greatest distance between rows that GPUs take.
const MAX_PITCH: usize = i32::MAX as usize;

/// Whether any of `buffers` is on a GPU.
pub(crate) fn holds(buffers: &[&Region]) -> bool {
    loader::driver().is_some_and(|driver| buffers.iter().any(|buffer| owner(driver, buffer).is_some()))
}

/// A buffer's first byte decides where it is.
fn owner(driver: &Driver, buffer: &Region) -> Option<Owner> {
    driver.owner(buffer.runs(buffer.len()).next()?.0)
}

/// Pinned memory that is not in use, oldest first.
fn pool() -> MutexGuard<'static, Vec<Allocation>> {
    static POOL: Mutex<Vec<Allocation>> = Mutex::new(Vec::new());
    POOL.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Pinned host memory with room for one buffer on a GPU.
pub(crate) struct Pinned {
    driver: &'static Driver,
    owner: Owner,
    /// Empty only while it is being dropped.
    memory: Option<Allocation>,
    start: *mut u8,
}

// SAFETY: `start` points into `memory`, which it owns, and any thread may enter a context.
unsafe impl Send for Pinned {}
// SAFETY: the methods that write through a shared reference are unsafe, and ask for exclusive use.
unsafe impl Sync for Pinned {}

impl Pinned {
    /// Room for `buffer`, if that is on a GPU.
    pub(crate) fn for_buffer(buffer: &Region) -> Result<Option<Self>> {
        let Some(driver) = loader::may_be_loaded().then(loader::driver).flatten() else { return Ok(None) };
        let Some(owner) = owner(driver, buffer) else { return Ok(None) };
        let len = buffer.len().next_power_of_two().max(MIN_BYTES);
        let unused = {
            let mut pool = pool();
            pool.iter().rposition(|unused| unused.len() == len).map(|place| pool.remove(place))
        };
        let fresh = || {
            let mut memory = Allocation::private(len)?;
            driver.pin(&mut memory);
            Ok(memory)
        };
        let mut memory = unused.map_or_else(|| driver.in_context(owner, fresh), Ok)?;
        Ok(Some(Self { driver, owner, start: memory.as_mut_ptr(), memory: Some(memory) }))
    }

    pub(crate) fn start(&self) -> *mut u8 {
        self.start
    }

    /// Packs `buffer` into this memory.
    ///
    /// # Safety
    /// `buffer` is the one that it was made for, under the buffer contract, and nothing else uses this memory.
    pub(crate) unsafe fn download(&self, buffer: &Region) -> Result<()> {
        // SAFETY: this memory has room for all of `buffer`, and the caller keeps both valid and otherwise unused.
        self.driver.in_context(self.owner, || unsafe { self.copy(Direction::ToHost, buffer, buffer.len()) })
    }

    /// Unpacks the first `len` bytes into `buffer`, and touches no others.
    ///
    /// # Safety
    /// As for [`download`](Self::download), with `buffer` as an output.
    pub(crate) unsafe fn upload(&self, buffer: &Region, len: usize) -> Result<()> {
        self.driver.in_context(self.owner, || {
            // SAFETY: `buffer` is a valid output, this memory has as many bytes, and nothing else uses either.
            unsafe { self.copy(Direction::ToDevice, buffer, len) }.and(self.driver.synchronize_copies())
        })
    }

    unsafe fn copy(&self, direction: Direction, buffer: &Region, len: usize) -> Result<()> {
        let mut host = self.start;
        rows(buffer.runs(len).map(|(start, len)| (start.addr(), len))).try_for_each(|rows| {
            let next = host.wrapping_add(rows.width * rows.height);
            // SAFETY: the rows are part of the buffer, for all of which there is room.
            unsafe { self.driver.copy(direction, rows, std::mem::replace(&mut host, next)) }
        })
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        let mut pool = pool();
        let mut kept: usize = pool.iter().map(|unused| unused.len()).sum();
        while kept > POOL_BYTES {
            let mut oldest = pool.remove(0);
            kept -= oldest.len();
            // If the context has gone, so has the pinning.
            let _ = self.driver.in_context(self.owner, || {
                self.driver.unpin(&mut oldest);
                Ok(())
            });
        }
        pool.extend(self.memory.take());
    }
}

/// Gathers runs, each an address and a length, into as few copies as their order allows.
fn rows(runs: impl Iterator<Item = (usize, usize)>) -> impl Iterator<Item = Rows> {
    let mut runs = runs.peekable();
    let mut joined = iter::from_fn(move || {
        let (start, mut len) = runs.next()?;
        while let Some((_, more)) = runs.next_if(|&(next, _)| next == start + len) {
            len += more;
        }
        Some((start, len))
    })
    .peekable();
    iter::from_fn(move || {
        let (start, width) = joined.next()?;
        let pitch = joined.peek().map_or(0, |&(next, _)| next.wrapping_sub(start));
        let mut height = 1;
        while (width..=MAX_PITCH).contains(&pitch) && joined.next_if_eq(&(start + height * pitch, width)).is_some() {
            height += 1;
        }
        Some(Rows { start, width, pitch, height })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn regular_runs_take_one_copy() {
        let runs = [(100, 4), (104, 4), (120, 8), (140, 8), (170, 8), (50, 8), (52, 8)];
        let copies = Vec::from_iter(rows(runs.into_iter()).map(|rows| (rows.start, rows.width, rows.height)));
        assert_eq!(copies, [(100, 8, 3), (170, 8, 1), (50, 8, 1), (52, 8, 1)]);
    }
}
