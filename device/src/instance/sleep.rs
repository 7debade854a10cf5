//! Sleeping until there may be work. One thread sleeps on the transports and the launcher, and any others wait for it.

use std::os::fd::BorrowedFd;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::thread::sched_getcpu;

use super::lock::Guard;
use super::periodic::PERIOD;
use super::{Device, State};
use crate::transport::WaitObject;

/// How long a sleep may last while work can come that wakes nobody.
const POLLING_PERIOD: Duration = Duration::from_millis(1);
/// About what a call needs to return after it has released the lock. The timer's slack adds 50 µs.
const TIME_TO_RETURN: Duration = Duration::from_micros(20);

impl State {
    /// Makes a last pass in which every wait asks to be woken. Returns what to sleep on, or `None` if there is work.
    fn arm(&mut self) -> Option<[WaitObject; 2]> {
        let is_idle = self.layers.messaging.transport.request_wakeup() && !self.progress();
        let objects = is_idle.then(|| self.layers.messaging.transport.arm()).flatten();
        let Some([near, mut far]) = objects.filter(|_| !self.wants_address()) else {
            self.layers.messaging.transport.disarm();
            return None;
        };
        far.needs_polling |= self.communicators.needs_polling() || self.shared_memory_waits > 0;
        Some([near, far])
    }
}

impl Device {
    /// Returns whether there was work at once.
    #[cold]
    pub(super) fn sleep<'a>(&'a self, mut guard: Guard<'a>, is_background: bool) -> (Guard<'a>, bool) {
        if guard.wakes_sleepers && guard.is_shared() {
            guard.wake_sleepers();
        }
        guard.wakes_sleepers = false;
        if is_background {
            *guard.waker_core() = None;
        }
        if *guard.has_poller() {
            let longest = if guard.shared_memory_waits > 0 { POLLING_PERIOD } else { PERIOD };
            guard.wait_for_change(longest);
            return (self.let_waker_return(guard, is_background), false);
        }
        let Some(objects) = guard.arm() else {
            guard.wakes_sleepers = true;
            return (guard, true);
        };
        *guard.has_poller() = true;
        drop(guard);
        let has_launcher_spoken = self.block(objects);
        let mut guard = self.let_waker_return(self.lock.acquire(), is_background);
        if has_launcher_spoken {
            guard.periodic.make_due();
        }
        let _ = rustix::io::read(self.lock.wake_fd(), &mut [0; 8]);
        guard.layers.messaging.transport.disarm();
        (*guard.has_poller(), guard.wakes_sleepers) = (false, false);
        (guard, false)
    }

    /// A progress thread that wakes on its waker's core has preempted it, before that has returned from its call. A yield would
    /// not help, since the scheduler owes time to the thread that has slept.
    fn let_waker_return<'a>(&'a self, mut guard: Guard<'a>, is_background: bool) -> Guard<'a> {
        if !is_background || *guard.waker_core() != Some(sched_getcpu()) {
            return guard;
        }
        guard.wakes_sleepers = false;
        drop(guard);
        std::thread::sleep(TIME_TO_RETURN);
        let mut guard = self.lock.acquire();
        guard.wakes_sleepers = false;
        guard
    }

    /// Returns whether the launcher has something to say.
    fn block(&self, objects: [WaitObject; 2]) -> bool {
        let (launcher, wake_fd) = (self.launcher.fd(), self.lock.wake_fd());
        let mut fds = [launcher, objects[0].fd, objects[1].fd, None].map(|fd| {
            // SAFETY: the launcher and the transports keep their descriptors open until finalize.
            PollFd::from_borrowed_fd(fd.map_or(wake_fd, |fd| unsafe { BorrowedFd::borrow_raw(fd) }), PollFlags::IN)
        });
        let longest = if objects.iter().any(|object| object.needs_polling) { POLLING_PERIOD } else { PERIOD };
        // A signal only ends the sleep early.
        let _ = poll(&mut fds, Timespec::try_from(longest).ok().as_ref());
        launcher.is_some() && !fds[0].revents().is_empty()
    }
}
