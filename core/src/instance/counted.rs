//! A reference count that is atomic only if several threads use it.
//!
//! Every request in flight refers to its instance. With an `Arc`, that would put two locked instructions into each
//! `MPI_Irecv` and `MPI_Wait` of a program that has one thread.

use std::ops::Deref;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicUsize, fence};

use rankwise_device::Bias;

/// A shared pointer, like an `Arc`.
pub(super) struct Counted<T>(NonNull<Block<T>>);

#[repr(C)] // the value comes first, so that reaching it takes no addition
struct Block<T> {
    value: T,
    count: AtomicUsize,
    is_threaded: bool,
    bias: Bias,
}

// SAFETY: the bounds are `Arc`'s, and the count is atomic unless the caller of `new` keeps threads apart.
unsafe impl<T: Send + Sync> Send for Counted<T> {}
// SAFETY: a shared reference gives only `&T` and clones, and `new` rules out a race on the count.
unsafe impl<T: Send + Sync> Sync for Counted<T> {}

impl<T> Counted<T> {
    /// # Safety
    /// Unless `is_threaded`, no two threads clone or drop pointers to this value at once.
    pub(super) unsafe fn new(value: T, is_threaded: bool) -> Self {
        let block = Block { value, count: AtomicUsize::new(1), is_threaded, bias: Bias::new() };
        Self(NonNull::from(Box::leak(Box::new(block))))
    }

    #[inline(always)]
    fn block(&self) -> &Block<T> {
        // SAFETY: this pointer is counted, so the block has not been freed.
        unsafe { self.0.as_ref() }
    }

    #[inline(always)]
    pub(super) fn is_threaded(&self) -> bool {
        self.block().is_threaded
    }

    /// Adds `change` to the count, and returns what that was before. A count of 64 bits cannot overflow.
    #[inline(always)]
    fn add(&self, change: isize) -> usize {
        if self.is_threaded() { self.add_among_threads(change) } else { self.add_alone(change) }
    }

    #[inline(never)]
    fn add_among_threads(&self, change: isize) -> usize {
        match self.block().bias.enter() {
            Some(_biased) => self.add_alone(change),
            None => self.block().count.fetch_add(change.cast_unsigned(), Release),
        }
    }

    #[inline(always)]
    fn add_alone(&self, change: isize) -> usize {
        let count = &self.block().count;
        let before = count.load(Relaxed);
        count.store(before.wrapping_add_signed(change), Relaxed);
        before
    }
}

impl<T> Deref for Counted<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        &self.block().value
    }
}

impl<T> Clone for Counted<T> {
    #[inline(always)]
    fn clone(&self) -> Self {
        self.add(1);
        Self(self.0)
    }
}

impl<T> Drop for Counted<T> {
    #[inline(always)]
    fn drop(&mut self) {
        #[cold]
        #[inline(never)]
        unsafe fn free<T>(block: NonNull<Block<T>>) {
            // Every other thread's use of the value comes before its `Release` of the count.
            fence(Acquire);
            // SAFETY: `new` made the block as a box, and no pointer to it is left.
            drop(unsafe { Box::from_raw(block.as_ptr()) });
        }
        if self.add(-1) == 1 {
            // SAFETY: this was the last pointer.
            unsafe { free(self.0) };
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::thread;

    use super::*;

    #[test]
    fn the_last_pointer_drops_the_value() {
        for threads in [1, 4] {
            let value = Arc::new(());
            // SAFETY: with one thread, this one only waits while that runs.
            let first = unsafe { Counted::new(value.clone(), threads > 1) };
            thread::scope(|scope| {
                for _ in 0..threads {
                    scope.spawn(|| (0..100_000).for_each(|_| drop(first.clone())));
                }
            });
            let second = first.clone();
            drop(first);
            assert_eq!(Arc::strong_count(&value), 2);
            drop(second);
            assert_eq!(Arc::strong_count(&value), 1);
        }
    }
}
