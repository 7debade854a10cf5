//! The progress thread that makes passive target passive: it serves peers' operations on this process's windows while the
//! program computes.
//!
//! It exists only while the process has a window that some member has not mapped, or an open file. It sleeps on the transports' wait
//! objects, and never spins. While the program itself calls the device often, being woken by every message would only slow
//! that down, so the thread then leaves the transports alone and looks again a little later.

use std::ptr;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::Device;
use super::periodic::Caller;
use crate::error::Error;
use crate::os::spawn_without_signals;

/// The program counts as making progress itself if it takes the device's lock this often within this time. So a peer
/// waits for at most twice this time after the program has left MPI.
const BUSY_ENTRIES: u32 = 128;
const INTERVAL: Duration = Duration::from_millis(2);

#[derive(Default)]
pub(super) struct PassiveTarget(Mutex<Users>);

#[derive(Default)]
struct Users {
    windows: usize,
    /// The thread, and the flag that stops it.
    thread: Option<(JoinHandle<()>, Arc<AtomicBool>)>,
}

impl Device {
    /// Has the thread run until the matching [`release_progress_thread`](Self::release_progress_thread), or finalize.
    ///
    /// # Safety
    /// The device neither moves nor is dropped until then.
    pub unsafe fn retain_progress_thread(&self) -> Result<(), Error> {
        let mut users = self.passive_target.0.lock().unwrap_or_else(PoisonError::into_inner);
        if users.thread.is_none() {
            // SAFETY: the caller keeps the device in place until the thread has been joined.
            let device: &'static Self = unsafe { &*ptr::from_ref(self) };
            let stop = Arc::new(AtomicBool::new(false));
            let is_stopped = stop.clone();
            self.lock.set_has_own_thread(true);
            let thread = spawn_without_signals("rankwise-window", move || device.run_passive_target(&is_stopped));
            let thread = thread.map_err(|error| {
                self.lock.set_has_own_thread(false);
                Error::Setup(format!("cannot start a progress thread: {error}; check `ulimit -u` and `ulimit -v`"))
            })?;
            users.thread = Some((thread, stop));
        }
        users.windows += 1;
        Ok(())
    }

    /// Stops the thread, unless another window needs it.
    pub fn release_progress_thread(&self) {
        self.stop_progress_thread_if(|users| {
            users.windows -= 1;
            users.windows == 0
        });
    }

    pub(super) fn stop_progress_thread(&self) {
        self.stop_progress_thread_if(|_| true);
    }

    fn stop_progress_thread_if(&self, is_unneeded: impl FnOnce(&mut Users) -> bool) {
        let mut users = self.passive_target.0.lock().unwrap_or_else(PoisonError::into_inner);
        if is_unneeded(&mut users)
            && let Some((thread, stop)) = users.thread.take()
        {
            // Releasing the lock wakes the thread if it sleeps on the transports.
            self.locked(|_guard| stop.store(true, Relaxed));
            thread.thread().unpark();
            thread.join().expect("a panic in the device ends the job");
            self.lock.set_has_own_thread(false);
        }
    }

    fn run_passive_target(&self, stop: &AtomicBool) {
        while !stop.load(Relaxed) {
            let before = self.lock.entries();
            thread::park_timeout(INTERVAL);
            if self.lock.entries().wrapping_sub(before) < BUSY_ENTRIES {
                self.serve_until_program_is_busy(stop);
            }
        }
    }

    /// It leaves the user's reductions to the program's own threads.
    fn serve_until_program_is_busy(&self, stop: &AtomicBool) {
        self.locked(|mut guard| {
            let (mut since, mut entries) = (Instant::now(), self.lock.entries());
            // The last pass before a sleep may have completed what another thread waits for.
            let mut owes_wake_up = false;
            while !stop.load(Relaxed) && self.lock.entries().wrapping_sub(entries) < BUSY_ENTRIES {
                if since.elapsed() > INTERVAL {
                    (since, entries) = (Instant::now(), self.lock.entries());
                }
                let mut busy = guard.progress();
                guard.wakes_sleepers = busy || owes_wake_up;
                owes_wake_up = false;
                if guard.wants_address() {
                    (guard, busy) = (self.fetch_addresses(guard), true);
                }
                let has_checked;
                (guard, has_checked) = self.check_periodically(guard, &mut Caller::Background);
                if stop.load(Relaxed) {
                    break;
                } else if busy || has_checked {
                    drop(guard);
                    guard = self.lock.acquire();
                } else {
                    (guard, owes_wake_up) = self.sleep(guard, true);
                }
                // That entry was this thread's own, unless it waited for another thread that sleeps on the transports.
                entries = entries.wrapping_add(u32::from(entries != self.lock.entries()));
            }
            // One of the program's threads may have to take over the transports.
            guard.wakes_sleepers = true;
        });
    }
}
