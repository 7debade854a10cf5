//! The one lock around the device's state. It is skipped while only one thread can be in the device, or has ever been.

use std::cell::UnsafeCell;
use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::ptr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU32};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use rustix::event::{EventfdFlags, eventfd};
use rustix::thread::sched_getcpu;

use super::{Device, State};
use crate::error::Error;
use crate::os::{Bias, Biased, Launcher};

/// How many threads use a device at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Threads {
    /// One, so it needs no lock unless the device starts a thread of its own.
    One,
    /// Any number. The lock is still skipped until a second thread uses the device.
    Many,
}

struct Guarded {
    state: State,
    /// Whether a thread sleeps on the transports' wait objects.
    has_poller: bool,
    /// The other threads that sleep, on the condition variable.
    waiters: usize,
    /// The core of the thread that has last woken the sleepers.
    waker_core: Option<usize>,
}

pub(super) struct Lock {
    guarded: UnsafeCell<Guarded>,
    mutex: Mutex<()>,
    /// Every entry without the mutex is made through this, which catches a call from inside the device.
    bias: Bias,
    /// Not zero while the mutex can be skipped.
    is_single_threaded: *const AtomicU8,
    /// What that points to with [`Threads::One`].
    has_no_own_thread: Arc<AtomicU8>,
    /// Counts the times that the mutex has been taken.
    entries: AtomicU32,
    state_changed: Condvar,
    /// Wakes the thread that sleeps on the transports.
    wake_fd: OwnedFd,
}

// SAFETY: `guarded` is reached only with the mutex held, or while no other thread can be in the device.
unsafe impl Sync for Lock {}
// SAFETY: its pointer is to a static or to an `Arc` of its own, and the state moves between threads.
unsafe impl Send for Lock {}

const _: () = {
    const fn moves_between_threads<T: Send>() {}
    moves_between_threads::<State>();
};

fn has_one_thread() -> &'static AtomicU8 {
    static NEVER: AtomicU8 = AtomicU8::new(0);
    // SAFETY: where glibc has this symbol it is one byte, which a process clears before it starts its second thread.
    unsafe { libc::dlsym(libc::RTLD_DEFAULT, c"__libc_single_threaded".as_ptr()).cast::<AtomicU8>().as_ref() }
        .unwrap_or(&NEVER)
}

impl Lock {
    /// # Safety
    /// With [`Threads::One`], no two threads may ever use it at once.
    pub(super) unsafe fn new(state: State, threads: Threads) -> Result<Self, Error> {
        let wake_fd = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK).map_err(|errno| {
            Error::Setup(format!("cannot open an eventfd: {errno}; raise the limit with `ulimit -n`"))
        })?;
        let guarded = UnsafeCell::new(Guarded { state, has_poller: false, waiters: 0, waker_core: None });
        let has_no_own_thread = Arc::new(AtomicU8::new(1));
        let is_single_threaded =
            ptr::from_ref(if threads == Threads::One { &*has_no_own_thread } else { has_one_thread() });
        let (mutex, entries, state_changed) = Default::default();
        Ok(Self {
            guarded,
            mutex,
            bias: Bias::new(),
            is_single_threaded,
            has_no_own_thread,
            entries,
            state_changed,
            wake_fd,
        })
    }

    /// Says whether the device has a thread of its own. Call it outside the lock, before that starts or after it has ended.
    pub(super) fn set_has_own_thread(&self, has_own_thread: bool) {
        // That thread watches the count of entries.
        self.bias.revoke();
        self.has_no_own_thread.store((!has_own_thread).into(), Relaxed);
    }

    pub(super) fn entries(&self) -> u32 {
        self.entries.load(Relaxed)
    }

    /// Whether other threads may be in the device.
    #[inline(always)]
    pub(super) fn is_needed(&self) -> bool {
        // SAFETY: it points to a static, or to an `Arc` that lives as long as the lock.
        unsafe { &*self.is_single_threaded }.load(Relaxed) == 0
    }

    #[inline(always)]
    pub(super) fn acquire(&self) -> Guard<'_> {
        let access =
            if self.is_needed() { self.access_among_threads() } else { Access::Alone(self.bias.enter_alone()) };
        Guard { lock: self, access, wakes_sleepers: true }
    }

    #[inline(always)]
    fn access_among_threads(&self) -> Access<'_> {
        self.bias.enter().map(Access::Alone).unwrap_or_else(|| {
            let held = self.mutex.lock().unwrap_or_else(PoisonError::into_inner);
            self.entries.store(self.entries().wrapping_add(1), Relaxed);
            Access::Shared(Some(held))
        })
    }

    pub(super) fn wake_fd(&self) -> BorrowedFd<'_> {
        self.wake_fd.as_fd()
    }
}

/// What keeps other threads out.
enum Access<'a> {
    Alone(#[expect(dead_code, reason = "it is kept for its destructor")] Biased<'a>),
    /// It is `None` only during a wait on the condition variable.
    Shared(Option<MutexGuard<'a, ()>>),
}

/// Exclusive access to the state.
pub(super) struct Guard<'a> {
    lock: &'a Lock,
    access: Access<'a>,
    /// Whether sleeping threads may have something new to look at, so that releasing the lock wakes them.
    pub(super) wakes_sleepers: bool,
}

impl Guard<'_> {
    #[inline(always)]
    fn guarded(&mut self) -> &mut Guarded {
        // SAFETY: `access` makes this the only guard, and the result borrows it exclusively.
        unsafe { &mut *self.lock.guarded.get() }
    }

    /// Whether it holds the mutex, so that other threads wait while it lasts.
    #[inline(always)]
    pub(super) fn is_shared(&self) -> bool {
        matches!(self.access, Access::Shared(_))
    }

    #[cold]
    pub(super) fn wake_sleepers(&mut self) {
        *self.waker_core() = Some(sched_getcpu());
        self.lock.state_changed.notify_all();
        if self.guarded().has_poller {
            // It fails only if the counter is full, and then the sleeper is awake already.
            let _ = rustix::io::write(&self.lock.wake_fd, &1u64.to_ne_bytes());
        }
    }

    /// Whether a thread sleeps on the transports.
    pub(super) fn has_poller(&mut self) -> &mut bool {
        &mut self.guarded().has_poller
    }

    pub(super) fn waker_core(&mut self) -> &mut Option<usize> {
        &mut self.guarded().waker_core
    }

    /// Releases the lock until another thread wakes the sleepers, or for `longest`.
    pub(super) fn wait_for_change(&mut self, longest: Duration) {
        self.guarded().waiters += 1;
        let Access::Shared(held) = &mut self.access else { panic!("a second thread means that the mutex is in use") };
        let wait = |held| self.lock.state_changed.wait_timeout(held, longest).unwrap_or_else(PoisonError::into_inner).0;
        *held = held.take().map(wait);
        self.guarded().waiters -= 1;
    }
}

impl Deref for Guard<'_> {
    type Target = State;

    #[inline(always)]
    fn deref(&self) -> &State {
        // SAFETY: `access` makes this the only guard, and the result borrows it.
        unsafe { &(*self.lock.guarded.get()).state }
    }
}

impl DerefMut for Guard<'_> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut State {
        &mut self.guarded().state
    }
}

impl Drop for Guard<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        if self.is_shared() && self.wakes_sleepers && (self.guarded().has_poller || self.guarded().waiters > 0) {
            self.wake_sleepers();
        }
    }
}

/// Ends the job if a panic unwinds past it: operations would go on using buffers whose owners have left.
struct AbortOnPanic<'a>(&'a Launcher);

impl Drop for AbortOnPanic<'_> {
    fn drop(&mut self) {
        self.0.abort(70, Some("an internal error occurred; please report it with the message above"));
    }
}

impl Device {
    #[inline(always)]
    fn without_unwinding<R>(&self, body: impl FnOnce() -> R) -> R {
        let on_panic = AbortOnPanic(&self.launcher);
        let result = body();
        let _ = ManuallyDrop::new(on_panic);
        result
    }

    /// Runs `body` with the lock, which it may release and take again.
    #[inline(always)]
    pub(super) fn locked<'a, R>(&'a self, body: impl FnOnce(Guard<'a>) -> R) -> R {
        self.without_unwinding(
            #[inline(always)]
            || body(self.lock.acquire()),
        )
    }

    /// Runs `body` if no other thread can be in the device, with no trace of the lock in its code. Otherwise the result is
    /// `None`, and the caller takes the lock.
    #[inline(always)]
    pub(super) fn if_lock_is_unneeded<R>(&self, body: impl FnOnce(&mut State) -> Option<R>) -> Option<R> {
        if self.lock.is_needed() {
            return None;
        }
        let _alone = self.lock.bias.try_enter_alone()?;
        // SAFETY: no other thread is here, and neither was this one.
        let state = unsafe { &mut (*self.lock.guarded.get()).state };
        self.without_unwinding(
            #[inline(always)]
            || body(state),
        )
    }
}
