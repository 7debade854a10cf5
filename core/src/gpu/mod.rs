//! Buffers in a GPU's memory, and the pinned host memory that stands in for them.

mod driver;
mod loader;

use std::iter;
use std::sync::{Mutex, MutexGuard, PoisonError};

pub(crate) use loader::watch;
use rankwise_device::Region;

use self::driver::{Driver, Owner, Rows, Toward};
use crate::{Allocation, Result};

/// Pinning goes by pages, and memory of this size has pages of its own.
const SMALLEST: usize = 64 << 10;
/// How much pinned memory is kept for later calls, besides the last that was used. Pinning is slower than copying.
const KEPT_BYTES: usize = 256 << 20;
/// The greatest distance between rows that GPUs take.
const MOST_PITCH: usize = i32::MAX as usize;

/// Whether the process has loaded the driver.
#[inline(always)]
pub(crate) fn may_hold() -> bool {
    #[cold]
    fn ask() -> bool {
        loader::driver().is_some()
    }
    loader::may_be_loaded() && ask()
}

/// Whether any of `buffers` is on a GPU. A process without the driver pays one look at a word that is in its cache.
#[inline(always)]
pub(crate) fn holds(buffers: &[&Region]) -> bool {
    #[cold]
    fn ask(buffers: &[&Region]) -> bool {
        loader::driver().is_some_and(|driver| buffers.iter().any(|buffer| owner(driver, buffer).is_some()))
    }
    loader::may_be_loaded() && ask(buffers)
}

/// A buffer's first byte decides where it is.
fn owner(driver: &Driver, buffer: &Region) -> Option<Owner> {
    driver.owner(buffer.runs(buffer.len()).next()?.0)
}

/// Pinned memory that is not in use, oldest first.
fn spares() -> MutexGuard<'static, Vec<Allocation>> {
    static SPARES: Mutex<Vec<Allocation>> = Mutex::new(Vec::new());
    SPARES.lock().unwrap_or_else(PoisonError::into_inner)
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
// SAFETY: as for `Send`; what writes through a shared reference is unsafe.
unsafe impl Sync for Pinned {}

impl Pinned {
    /// Room for `buffer`, if that is on a GPU.
    pub(crate) fn room_for(buffer: &Region) -> Result<Option<Self>> {
        let Some(driver) = loader::may_be_loaded().then(loader::driver).flatten() else { return Ok(None) };
        let Some(owner) = owner(driver, buffer) else { return Ok(None) };
        let len = buffer.len().next_power_of_two().max(SMALLEST);
        let spare = {
            let mut spares = spares();
            spares.iter().rposition(|spare| spare.len() == len).map(|place| spares.remove(place))
        };
        let fresh = || {
            let mut memory = Allocation::zeroed::<u8>(len)?;
            driver.pin(&mut memory);
            Ok(memory)
        };
        let mut memory = spare.map_or_else(|| driver.within(owner, fresh), Ok)?;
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
        // SAFETY: the caller's promise.
        self.driver.within(self.owner, || unsafe { self.copy(Toward::Host, buffer, buffer.len()) })
    }

    /// Unpacks the first `len` bytes into `buffer`, and touches no others.
    ///
    /// # Safety
    /// As for [`download`](Self::download), with `buffer` as an output.
    pub(crate) unsafe fn upload(&self, buffer: &Region, len: usize) -> Result<()> {
        // SAFETY: the caller's promise.
        self.driver.within(self.owner, || unsafe { self.copy(Toward::Device, buffer, len) }.and(self.driver.settle()))
    }

    unsafe fn copy(&self, toward: Toward, buffer: &Region, len: usize) -> Result<()> {
        let mut host = self.start;
        rows(buffer.runs(len).map(|(start, len)| (start.addr(), len))).try_for_each(|rows| {
            let next = host.wrapping_add(rows.width * rows.height);
            // SAFETY: the rows are part of the buffer, for all of which there is room.
            unsafe { self.driver.copy(toward, rows, std::mem::replace(&mut host, next)) }
        })
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        let mut spares = spares();
        let mut kept: usize = spares.iter().map(|spare| spare.len()).sum();
        while kept > KEPT_BYTES {
            let mut oldest = spares.remove(0);
            kept -= oldest.len();
            // If the context has gone, so has the pinning.
            let _ = self.driver.within(self.owner, || {
                self.driver.unpin(&mut oldest);
                Ok(())
            });
        }
        spares.extend(self.memory.take());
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
        while (width..=MOST_PITCH).contains(&pitch) && joined.next_if_eq(&(start + height * pitch, width)).is_some() {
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
