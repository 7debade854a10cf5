//! The lock around the engine, and waiting.

mod express;
mod finalize;
mod watch;

use std::cell::UnsafeCell;
use std::collections::BTreeMap;
use std::mem::ManuallyDrop;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use rankwise_algorithms::Controls;
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};

use self::watch::{Caller, PERIOD, Watch};
use crate::patience::{Contention, Patience};
use crate::startup::{self, Startup};
use crate::transport::Rest;
use crate::{Engine, Error, Launcher, Outcome, Request, Settings};

/// How long a sleep may last while work can come that wakes nobody.
const NAP: Duration = Duration::from_millis(1);

/// About what it costs a caller to look at one request.
const LOOK_AT_REQUEST: Duration = Duration::from_nanos(20);
/// Under steady traffic, the progress before a look at all requests lasts as long as this many such looks.
const MOST_SCANS: u32 = 16;
/// A caller with no more requests than this looks at them in less time than a message takes.
const FEW_REQUESTS: usize = 256;

/// How many threads use a device at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Threads {
    /// One, so it needs no lock.
    One,
    /// Any number. The lock is still skipped for as long as the process has one thread.
    Many,
}

struct State {
    engine: Engine,
    /// Set while a guard exists, to catch a call from inside the device.
    entered: bool,
    /// Whether a thread sleeps on the transports.
    watched: bool,
    /// Threads that sleep behind it, on the condition variable.
    followers: usize,
    watch: Watch,
}

/// A process's means of communication.
pub struct Device {
    state: UnsafeCell<State>,
    mutex: Mutex<()>,
    /// Not zero while the lock can be skipped.
    alone: &'static AtomicU8,
    stirred: Condvar,
    /// Wakes the thread that sleeps on the transports.
    nudge: OwnedFd,
    contention: Contention,
    launcher: Launcher,
    hosts: Vec<u32>,
    nodes: Vec<u32>,
    timeout: Option<Duration>,
}

// SAFETY: `state` is reached only through a `Guard`, which holds the mutex unless no other thread can be in the device.
unsafe impl Sync for Device {}

const _: () = {
    const fn moves_between_threads<T: Send>() {}
    moves_between_threads::<State>();
};

fn alone_flag(threads: Threads) -> &'static AtomicU8 {
    static ALWAYS: AtomicU8 = AtomicU8::new(1);
    static NEVER: AtomicU8 = AtomicU8::new(0);
    if threads == Threads::One {
        return &ALWAYS;
    }
    // SAFETY: where glibc has this symbol it is one byte, which a process clears before it starts its second thread.
    unsafe { libc::dlsym(libc::RTLD_DEFAULT, c"__libc_single_threaded".as_ptr()).cast::<AtomicU8>().as_ref() }
        .unwrap_or(&NEVER)
}

struct Guard<'a> {
    device: &'a Device,
    held: Option<MutexGuard<'a, ()>>,
    /// Whether sleeping threads may have something new to look at.
    stirs: bool,
}

impl Guard<'_> {
    #[inline(always)]
    fn state(&mut self) -> &mut State {
        // SAFETY: this is the only guard.
        unsafe { &mut *self.device.state.get() }
    }

    #[inline(always)]
    fn engine(&mut self) -> &mut Engine {
        &mut self.state().engine
    }

    #[cold]
    fn wake_sleepers(&mut self) {
        self.device.stirred.notify_all();
        if self.state().watched {
            // It fails only if the counter is full, and then the sleeper is awake already.
            let _ = rustix::io::write(&self.device.nudge, &1u64.to_ne_bytes());
        }
    }
}

impl Drop for Guard<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        if self.held.is_some() && self.stirs && (self.state().watched || self.state().followers > 0) {
            self.wake_sleepers();
        }
        self.state().entered = false;
    }
}

/// Ends the job if a panic unwinds past it: operations would go on using buffers whose owners have left.
struct Tripwire<'a>(&'a Launcher);

impl Drop for Tripwire<'_> {
    fn drop(&mut self) {
        self.0.abort(70, Some("an internal error occurred; please report it with the message above"));
    }
}

impl Device {
    /// Opens the transports that the job needs. All ranks call it, and must agree on `facts`.
    ///
    /// # Safety
    /// With [`Threads::One`], no two threads may ever be in the device's methods at once.
    pub unsafe fn open(
        launcher: Launcher,
        settings: &Settings,
        controls: Arc<Controls>,
        facts: &BTreeMap<String, String>,
        threads: Threads,
    ) -> Result<Self, Error> {
        let Startup { routes, hosts, nodes, contention } = startup::start(&launcher, settings, facts)?;
        let nudge = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK).map_err(|errno| {
            Error::Setup(format!("cannot open an eventfd: {errno}; raise the limit with `ulimit -n`"))
        })?;
        let engine = Engine::new(&launcher, settings, controls, routes);
        Ok(Self {
            state: UnsafeCell::new(State {
                engine,
                entered: false,
                watched: false,
                followers: 0,
                watch: Watch::default(),
            }),
            mutex: Mutex::new(()),
            alone: alone_flag(threads),
            stirred: Condvar::new(),
            nudge,
            contention,
            launcher,
            hosts,
            nodes,
            timeout: settings.timeout,
        })
    }

    /// The job's launcher.
    pub fn launcher(&self) -> &Launcher {
        &self.launcher
    }

    /// A label that is the same for the processes that share memory.
    pub fn node_of(&self, process: u32) -> u32 {
        self.nodes[process as usize]
    }

    #[inline(always)]
    fn lock(&self) -> Guard<'_> {
        let held = (self.alone.load(Relaxed) == 0).then(|| self.mutex.lock().unwrap_or_else(PoisonError::into_inner));
        // SAFETY: no other thread is here, and only this field is touched until it shows that this thread is not either.
        let reentered = unsafe { (&raw mut (*self.state.get()).entered).replace(true) };
        assert!(!reentered, "Rankwise was called from inside itself, or from two threads without MPI_THREAD_MULTIPLE");
        Guard { device: self, held, stirs: true }
    }

    #[inline(always)]
    fn guarded<R>(&self, body: impl FnOnce(Guard) -> R) -> R {
        let tripwire = Tripwire(&self.launcher);
        let result = body(self.lock());
        let _ = ManuallyDrop::new(tripwire);
        result
    }

    /// Lends the engine. `action` must run none of the user's code.
    #[inline(always)]
    pub fn with<R>(&self, action: impl FnOnce(&mut Engine) -> R) -> R {
        self.guarded(
            #[inline(always)]
            |mut guard| action(guard.engine()),
        )
    }

    /// One pass of progress, with the user's reductions run outside the lock. Returns whether anything happened.
    #[inline(always)]
    fn pass<'a>(&'a self, mut guard: Guard<'a>) -> (Guard<'a>, bool) {
        let mut busy = guard.engine().progress();
        while let Some(callback) = guard.engine().next_callback() {
            guard.stirs = true;
            drop(guard);
            let called = callback.run();
            guard = self.lock();
            guard.engine().called(called);
            busy = true;
        }
        guard.stirs |= busy;
        (guard, busy)
    }

    /// Advances the other operations for a blocking call that has ended without waiting. MPI promises that a peer's
    /// operation ends while this process makes any such calls.
    #[inline(always)]
    fn advance_others_holding(&self, mut guard: Guard) {
        #[inline(never)]
        fn pass(device: &Device, guard: Guard) {
            device.pass(guard);
        }
        if guard.engine().is_pass_due() {
            pass(self, guard);
        }
    }

    /// Advances the other operations, for a blocking call that has ended without [waiting](Self::wait).
    #[inline(always)]
    pub fn advance_others(&self) {
        self.guarded(
            #[inline(always)]
            |mut guard| {
                guard.stirs = false;
                self.advance_others_holding(guard);
            },
        );
    }

    /// Makes progress for a caller that is about to look at each of its `requests`, and will then call again for those that
    /// have not ended. It takes time in proportion to that look, so that few looks are needed.
    #[inline]
    pub fn advance_before_scan(&self, requests: usize) {
        if requests > FEW_REQUESTS {
            self.advance_while_busy(requests);
        }
    }

    #[inline(never)]
    fn advance_while_busy(&self, requests: usize) {
        let scan = LOOK_AT_REQUEST * u32::try_from(requests).unwrap_or(u32::MAX);
        let began = Instant::now();
        let mut last_event = began;
        loop {
            let (busy, has_unfinished) = self.guarded(|mut guard| {
                guard.stirs = false;
                let (mut guard, busy) = self.pass(guard);
                (busy, guard.engine().has_unfinished())
            });
            let now = Instant::now();
            if busy {
                last_event = now;
            }
            if !has_unfinished || now - last_event > scan || now - began > scan * MOST_SCANS {
                return;
            }
            if !busy && self.contention.is_crowded() {
                self.contention.yield_now();
            }
        }
    }

    /// Makes progress once, and then asks `ready`. A caller that finds nothing gives way if ranks outnumber cores.
    pub fn test<R>(&self, ready: impl FnOnce(&mut Engine) -> Option<R>) -> Option<R> {
        let (result, busy) = self.guarded(|mut guard| {
            guard.stirs = false;
            let (mut guard, busy) = self.pass(guard);
            let result = ready(guard.engine());
            if result.is_none() {
                self.look(guard, &mut Caller::Tests);
            }
            (result, busy)
        });
        if self.contention.is_crowded() && !busy && result.is_none() {
            self.contention.yield_now();
        }
        result
    }

    /// Makes progress until `ready` has an answer.
    #[inline]
    pub fn wait<R>(&self, ready: impl FnMut(&mut Engine) -> Option<R>) -> R {
        self.wait_as(Caller::Waits(None), ready)
    }

    /// As [`wait`](Self::wait), for a thread that makes progress on the program's behalf. It does not count as a call of
    /// the program's in reports, has no time limit, and sleeps where that would yield.
    pub fn serve<R>(&self, ready: impl FnMut(&mut Engine) -> Option<R>) -> R {
        self.wait_as(Caller::Serves, ready)
    }

    #[inline(always)]
    fn wait_as<R>(&self, caller: Caller, mut ready: impl FnMut(&mut Engine) -> Option<R>) -> R {
        self.guarded(|mut guard| match ready(guard.engine()) {
            Some(result) => {
                self.advance_others_holding(guard);
                result
            }
            None => self.wait_holding(guard, caller, ready),
        })
    }

    /// Starts an operation and waits for it.
    #[inline(always)]
    pub fn complete(&self, start: impl FnOnce(&mut Engine) -> Request) -> Outcome {
        self.guarded(
            #[inline(always)]
            |mut guard| {
                let patience = if guard.held.is_none() { self.contention.linger() } else { 0 };
                guard.engine().linger(patience);
                let request = start(guard.engine());
                guard.engine().linger(0);
                match request.into_outcome() {
                    Ok(outcome) => {
                        self.advance_others_holding(guard);
                        outcome
                    }
                    Err(request) => self.wait_for(guard, request),
                }
            },
        )
    }

    /// Waits for an operation that was started earlier.
    #[inline(always)]
    pub fn finish(&self, mut request: Request) -> Outcome {
        self.guarded(
            #[inline(always)]
            |mut guard| match guard.engine().take(&mut request) {
                Some(outcome) => outcome,
                None => self.wait_for(guard, request),
            },
        )
    }

    #[inline(never)]
    fn wait_for(&self, guard: Guard, mut request: Request) -> Outcome {
        self.wait_holding(guard, Caller::Waits(None), |engine| engine.take(&mut request))
    }

    #[inline(always)]
    fn wait_holding<'a, R>(
        &'a self,
        mut guard: Guard<'a>,
        mut caller: Caller,
        mut ready: impl FnMut(&mut Engine) -> Option<R>,
    ) -> R {
        let mut patience = Patience::new(&self.contention);
        loop {
            let busy;
            (guard, busy) = self.pass(guard);
            if let Some(result) = ready(guard.engine()) {
                guard.stirs = true;
                return result;
            }
            if busy {
                (guard, _) = self.look(guard, &mut caller);
                patience.renew();
            } else if patience.is_spent() || patience.is_worn() && matches!(caller, Caller::Serves) {
                let (looked, stirred);
                (guard, looked) = self.look(guard, &mut caller);
                if looked {
                    continue;
                }
                (guard, stirred) = self.sleep(guard);
                if stirred {
                    patience.renew();
                }
            } else {
                drop(guard);
                patience.idle();
                guard = self.lock();
                guard.stirs = false;
            }
        }
    }

    /// Sleeps until there may be work. Returns whether there was some at once.
    #[cold]
    fn sleep<'a>(&'a self, mut guard: Guard<'a>) -> (Guard<'a>, bool) {
        if guard.stirs && guard.held.is_some() {
            guard.wake_sleepers();
        }
        guard.stirs = false;
        if guard.state().watched {
            let held = guard.held.take().expect("a second thread means that the lock is in use");
            (guard.state().entered, guard.state().followers) = (false, guard.state().followers + 1);
            guard.held = Some(self.stirred.wait_timeout(held, PERIOD).unwrap_or_else(PoisonError::into_inner).0);
            (guard.state().entered, guard.state().followers) = (true, guard.state().followers - 1);
            return (guard, false);
        }
        let Some(rests) = guard.engine().prepare_to_sleep() else {
            guard.stirs = true;
            return (guard, true);
        };
        guard.state().watched = true;
        drop(guard);
        let is_addressed = self.block(rests);
        let mut guard = self.lock();
        if is_addressed {
            guard.state().watch.hasten();
        }
        let _ = rustix::io::read(&self.nudge, &mut [0; 8]);
        guard.engine().wake();
        (guard.state().watched, guard.stirs) = (false, false);
        (guard, false)
    }

    /// Returns whether the launcher has something to say.
    fn block(&self, rests: [Rest; 2]) -> bool {
        let nudge = self.nudge.as_fd();
        let mut fds = [self.launcher.fd(), rests[0].fd, rests[1].fd, None].map(|fd| {
            // SAFETY: the launcher and the transports keep their descriptors open until finalize.
            PollFd::from_borrowed_fd(fd.map_or(nudge, |fd| unsafe { BorrowedFd::borrow_raw(fd) }), PollFlags::IN)
        });
        let longest = if rests.iter().any(|rest| rest.brief) { NAP } else { PERIOD };
        // A signal only ends the sleep early.
        let _ = poll(&mut fds, Timespec::try_from(longest).ok().as_ref());
        self.launcher.fd().is_some() && !fds[0].revents().is_empty()
    }
}
