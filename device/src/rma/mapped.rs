//! Parts of a window that the origin has mapped. Their operations and locks need neither the target nor the device's lock.
//!
//! Every accumulate on a part, by whichever rank or on behalf of whichever, holds the part's spin lock. That makes any
//! operation on any type atomic with any other, and lets a long one run at the speed of a reduction.

use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32};

use super::{LockMode, Update};
use crate::memory::{FRAGMENT_ALIGN, Region};
use crate::transport::shm::LocalProcess;

/// The most that is updated while the spin lock is held once.
const UPDATE_BYTES: usize = 64 * FRAGMENT_ALIGN;
/// The same for buffers with gaps, which are packed on the stack.
const PACKED_BYTES: usize = 4 * FRAGMENT_ALIGN;
/// A wait for the spin lock yields after this many tries, and looks at the holder after this many yields.
const SPINS: u32 = 64;
const YIELDS: u32 = 1 << 12;

const EXCLUSIVE: u32 = 1 << 31;

/// The locks of one rank's part. All zeros is its state at the start.
#[derive(Default)]
#[repr(C, align(128))]
pub struct ControlBlock {
    /// The spin lock: 0, or one more than its holder's local rank.
    updater: AtomicU32,
    /// The lock of `MPI_Win_lock`, where all ranks have mapped the part: `EXCLUSIVE`, or the number of shared holders.
    holders: AtomicU32,
    /// How many have waited long for that. Others let them go first.
    starving: AtomicU32,
}

/// A rank's part of a window, in this process's address space.
#[derive(Clone, Copy)]
pub struct MappedPart {
    base: *mut u8,
    control: NonNull<ControlBlock>,
    process: LocalProcess,
}

// SAFETY: it only names memory, which its maker keeps valid for all threads.
unsafe impl Send for MappedPart {}
// SAFETY: as for `Send`.
unsafe impl Sync for MappedPart {}

/// Holds a part's spin lock.
pub(super) struct UpdateGuard<'a>(&'a AtomicU32);

impl Drop for UpdateGuard<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.store(0, Release);
    }
}

impl MappedPart {
    /// # Safety
    /// The control block and the part's memory stay valid for as long as the result or any copy of it is used.
    pub(crate) unsafe fn new(base: *mut u8, control: NonNull<ControlBlock>, process: LocalProcess) -> Self {
        Self { base, control, process }
    }

    /// The address of the byte at `offset`.
    #[inline(always)]
    pub fn at(&self, offset: usize) -> *mut u8 {
        if self.base.is_null() { ptr::with_exposed_provenance_mut(offset) } else { self.base.wrapping_add(offset) }
    }

    #[inline(always)]
    fn control(&self) -> &ControlBlock {
        // SAFETY: the maker keeps it valid, and it holds only atomics.
        unsafe { self.control.as_ref() }
    }

    #[inline(always)]
    pub(super) fn lock_for_update(&self) -> UpdateGuard<'_> {
        let lock = &self.control().updater;
        if lock.compare_exchange(0, self.process.local_rank + 1, Acquire, Relaxed).is_err() {
            self.wait_to_update(lock);
        }
        UpdateGuard(lock)
    }

    /// It takes the lock over from a holder that has died.
    #[cold]
    fn wait_to_update(&self, lock: &AtomicU32) {
        let mut tries = 0u32;
        loop {
            tries = tries.wrapping_add(1);
            let holder = lock.load(Relaxed);
            let is_free = holder == 0 || tries.is_multiple_of(YIELDS) && self.process.has_ended(holder - 1);
            if is_free && lock.compare_exchange(holder, self.process.local_rank + 1, Acquire, Relaxed).is_ok() {
                return;
            }
            if tries < SPINS { std::hint::spin_loop() } else { std::thread::yield_now() }
        }
    }

    /// Applies an update to `target`, which lies in this part and holds whole elements.
    #[inline(always)]
    pub fn update(&self, update: &Update, target: &Region, operand: &Region, result: Option<&Region>) {
        let len = target.len();
        match (target.contiguous(), operand.run_at(0, update.operand_len(len)), result.map(|it| it.run_at(0, len))) {
            (Some(target), Some(operand), result @ (None | Some(Some(_)))) if len <= UPDATE_BYTES => {
                let _held = self.lock_for_update();
                // SAFETY: the regions' makers keep them valid, and `run_at` has checked their lengths.
                unsafe { update.apply(target, operand, result.flatten().unwrap_or_default(), len) };
            }
            _ => self.update_in_pieces(update, target, operand, result),
        }
    }

    #[inline(never)]
    fn update_in_pieces(&self, update: &Update, target: &Region, operand: &Region, result: Option<&Region>) {
        let has_gaps = ![target, operand].into_iter().chain(result).all(Region::is_contiguous);
        let (step, mut buffers) = (if has_gaps { PACKED_BYTES } else { UPDATE_BYTES }, [[0; PACKED_BYTES]; 3]);
        for offset in (0..target.len()).step_by(step) {
            let len = step.min(target.len() - offset);
            let (operand_offset, operand_len) = (update.operand_len(offset), update.operand_len(len));
            if !has_gaps {
                let result = result.map(|result| result.slice(offset, len));
                self.update(
                    update,
                    &target.slice(offset, len),
                    &operand.slice(operand_offset, operand_len),
                    result.as_ref(),
                );
                continue;
            }
            let [values, operands, former] = &mut buffers;
            operand.read(operand_offset, &mut operands[..operand_len]);
            let held = self.lock_for_update();
            target.read(offset, &mut values[..len]);
            // SAFETY: each buffer holds the piece.
            unsafe { update.apply(values.as_mut_ptr(), operands.as_ptr(), former.as_mut_ptr(), len) };
            if operand_len > 0 {
                target.write(offset, &values[..len]);
            }
            drop(held);
            result.inspect(|result| result.write(offset, &former[..len]));
        }
    }
}

/// The locks of a window that all its ranks have mapped.
///
/// The memory holds a control block for each rank, and then a row for each in which it marks the locks that it holds. The
/// marks serve reports, and show when a holder has failed.
pub struct MappedLocks {
    start: NonNull<ControlBlock>,
    ranks: usize,
    me: usize,
}

// SAFETY: it only names atomics, which its maker keeps valid for all threads.
unsafe impl Send for MappedLocks {}
// SAFETY: as for `Send`.
unsafe impl Sync for MappedLocks {}

impl MappedLocks {
    /// The bytes that they take for this many ranks.
    pub fn bytes(ranks: usize) -> usize {
        ranks * (size_of::<ControlBlock>() + Self::row_bytes(ranks))
    }

    #[inline(always)]
    fn row_bytes(ranks: usize) -> usize {
        ranks.next_multiple_of(align_of::<ControlBlock>())
    }

    /// # Safety
    /// `start` has that many [bytes](Self::bytes), which began as zeros and outlive the result. `me` is below `ranks`.
    pub unsafe fn new(start: NonNull<ControlBlock>, ranks: usize, me: usize) -> Self {
        Self { start, ranks, me }
    }

    #[inline(always)]
    fn parts(&self, holder: usize, target: usize) -> (&ControlBlock, &AtomicBool) {
        assert!(target < self.ranks);
        // SAFETY: both lie within the memory, which holds only atomics.
        unsafe {
            let marks = self.start.add(self.ranks).cast::<AtomicBool>();
            (self.start.add(target).as_ref(), marks.add(holder * Self::row_bytes(self.ranks) + target).as_ref())
        }
    }

    /// Takes the lock if it is free. Unless the caller `is_starving`, it leaves it to those that are.
    #[inline(always)]
    pub fn try_lock(&self, target: usize, mode: LockMode, is_starving: bool) -> bool {
        let (ControlBlock { holders, starving, .. }, mark) = self.parts(self.me, target);
        let is_taken = (is_starving || starving.load(Relaxed) == 0)
            && match mode {
                LockMode::Exclusive => holders.compare_exchange(0, EXCLUSIVE, Acquire, Relaxed).is_ok(),
                LockMode::Shared => {
                    holders.fetch_update(Acquire, Relaxed, |n| (n < EXCLUSIVE).then_some(n + 1)).is_ok()
                }
            };
        if is_taken {
            mark.store(true, Relaxed);
        }
        is_taken
    }

    /// Gives up a lock that this rank holds.
    #[inline(always)]
    pub fn unlock(&self, target: usize, mode: LockMode) {
        let (control, mark) = self.parts(self.me, target);
        mark.store(false, Relaxed);
        match mode {
            LockMode::Exclusive => control.holders.store(0, Release),
            LockMode::Shared => _ = control.holders.fetch_sub(1, Release),
        }
    }

    /// Counts the caller in or out of those that starve.
    pub(crate) fn set_starving(&self, target: usize, is_starving: bool) {
        let starving = &self.parts(self.me, target).0.starving;
        if is_starving {
            starving.fetch_add(1, Relaxed)
        } else {
            starving.fetch_sub(1, Relaxed)
        };
    }

    /// The ranks that have marked the lock as theirs.
    pub(crate) fn holders(&self, target: usize) -> impl Iterator<Item = usize> {
        (0..self.ranks).filter(move |&holder| self.parts(holder, target).1.load(Relaxed))
    }
}
