//! The thread that takes the kernel's reports, and the queue in which it leaves them.
//!
//! A thread that unmaps watched memory waits until the report is read, perhaps with the allocator's lock held. So
//! neither the monitor nor any other holder of the queue's lock may allocate or free.

use std::mem::MaybeUninit;
use std::sync::{Barrier, Mutex, MutexGuard, PoisonError};
use std::{io, ptr, thread};

use super::userfaultfd::{Pages, Userfault};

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
        without_signals(|| thread::Builder::new().name("rankwise-memory".into()).spawn(|| monitor.run()))?;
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

/// A thread spawned in here inherits the mask, and so never runs the program's handlers.
fn without_signals<T>(spawn: impl FnOnce() -> T) -> T {
    let (mut all, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: each set is written before it is read.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
    }
    let spawned = spawn();
    // SAFETY: the call above filled `before`.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), ptr::null_mut()) };
    spawned
}
