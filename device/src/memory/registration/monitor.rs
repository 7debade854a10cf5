//! The thread that takes the kernel's reports, and the queue in which it leaves them.
//!
//! A thread that unmaps watched memory waits until the report is read, perhaps with the allocator's lock held. So
//! neither the monitor nor any other holder of the queue's lock may allocate or free.

use std::io;
use std::sync::{Barrier, Mutex, MutexGuard, PoisonError};

use super::userfaultfd::{Pages, Userfault};
use crate::os::spawn_without_signals;

/// How many reports are kept between two look-ups.
pub(super) const QUEUE: usize = 512;

/// Addresses that have lost their pages.
pub(super) struct Invalidated {
    ranges: [Pages; QUEUE],
    len: usize,
}

impl Invalidated {
    const NONE: Self = Self { ranges: [const { 0..0 }; QUEUE], len: 0 };

    fn push(&mut self, pages: Pages) {
        if self.len < QUEUE {
            self.ranges[self.len] = pages;
            self.len += 1;
        } else {
            self.ranges[0] = 0..usize::MAX;
        }
    }

    pub(super) fn ranges(&self) -> impl Iterator<Item = Pages> {
        self.ranges[..self.len].iter().cloned()
    }
}

/// It lasts as long as the process: a child may hold the descriptor open, and then a watch without a reader would hang.
pub(super) struct Monitor {
    pub(super) kernel: Userfault,
    invalidated: Mutex<Invalidated>,
    running: Barrier,
}

impl Monitor {
    pub(super) fn start() -> io::Result<&'static Self> {
        let monitor =
            Self { kernel: Userfault::open()?, invalidated: Mutex::new(Invalidated::NONE), running: Barrier::new(2) };
        let monitor: &Self = Box::leak(Box::new(monitor));
        spawn_without_signals("rankwise-memory", || monitor.run())?;
        // A thread allocates as it starts, so nothing may be watched until then.
        monitor.running.wait();
        Ok(monitor)
    }

    fn run(&self) {
        self.running.wait();
        while self.kernel.wait() {
            // Reading lets `munmap` return, so look-ups are shut out first.
            let mut invalidated = self.lock();
            if let Some(pages) = self.kernel.read() {
                invalidated.push(pages);
            }
        }
    }

    fn lock(&self) -> MutexGuard<'_, Invalidated> {
        self.invalidated.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// What has been invalidated since the last time, if anything.
    pub(super) fn take(&self) -> Option<Invalidated> {
        let mut invalidated = self.lock();
        (invalidated.len > 0).then(|| std::mem::replace(&mut *invalidated, Invalidated::NONE))
    }
}
