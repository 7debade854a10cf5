//! Progress in the background: a thread that advances all operations, wakes the tasks that await some, and sees out those
//! that their owners have abandoned.
//!
//! The thread starts at first need, and sleeps on the transports' descriptors. Unless `MPIR_CVAR_ASYNC_PROGRESS` is set,
//! it leaves the device alone while no request is on its board. The board's lock is taken after the device's, and no
//! user's code runs under it, wakers and destructors included.

use std::collections::BTreeMap;
use std::mem::{self, MaybeUninit};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::task::Waker;
use std::thread::{self, JoinHandle};
use std::{panic, ptr};

use rankwise_device::{Device, Engine};

use crate::{Class, Error, Result};
use crate::{Poll, Request};

static BOARD: Mutex<Board> = Mutex::new(Board {
    waiting: BTreeMap::new(),
    ended: BTreeMap::new(),
    tickets: 0,
    thread: Thread::Barred,
    always: false,
});
/// Wakes the thread when the board is no longer empty.
static POSTED: Condvar = Condvar::new();

enum Thread {
    /// The device has no lock, so callers look after the board.
    Barred,
    Unneeded,
    Running(JoinHandle<()>),
    Stopped,
}

/// Who wants to know when a request ends.
enum Claim {
    Task(Waker),
    /// Nobody, but these buffers must last until then.
    Orphan(Box<dyn Send>),
}

/// What is left to do, with no lock held, for a request that has ended.
enum Sequel {
    Wake(Waker),
    Conclude(Request, Box<dyn Send>),
}

impl Sequel {
    fn run(self) {
        match self {
            Self::Wake(task) => task.wake(),
            // Nobody is left to hear of an error.
            Self::Conclude(request, _buffers) => drop(request.wait()),
        }
    }
}

struct Board {
    waiting: BTreeMap<u64, (Request, Claim)>,
    /// Those whose tasks have been woken.
    ended: BTreeMap<u64, Request>,
    tickets: u64,
    thread: Thread,
    /// Whether the thread advances requests that are not on the board too.
    always: bool,
}

fn board() -> MutexGuard<'static, Board> {
    BOARD.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Board {
    /// Never under the device's lock, which is not really held while the process has one thread.
    fn start(&mut self, device: &'static Device) -> Result<()> {
        if let Thread::Unneeded = self.thread {
            let thread = thread::Builder::new().name("rankwise-progress".into()).spawn(move || run(device));
            let failed = |error| Error::new(Class::Other, format_args!("cannot start the progress thread: {error}"));
            self.thread = Thread::Running(thread.map_err(failed)?);
        }
        Ok(())
    }

    /// A request that has ended comes back.
    fn post(&mut self, engine: &mut Engine, request: Request, claim: Claim) -> Result<Ticket, (Request, Claim)> {
        self.tickets += 1;
        if self.is_stopped() || !request.watch_in(engine, self.tickets) {
            return Err((request, claim));
        }
        self.waiting.insert(self.tickets, (request, claim));
        POSTED.notify_one();
        Ok(Ticket(self.tickets))
    }

    fn is_stopped(&self) -> bool {
        matches!(self.thread, Thread::Stopped)
    }

    fn has_work(&self) -> bool {
        !self.is_stopped() && (self.always || !self.waiting.is_empty())
    }

    /// Takes a request off the board, unless it has been redeemed.
    fn take_off(&mut self, ticket: u64) -> Option<Sequel> {
        Some(match self.waiting.remove(&ticket)? {
            (request, Claim::Orphan(buffers)) => Sequel::Conclude(request, buffers),
            (request, Claim::Task(task)) => {
                self.ended.insert(ticket, request);
                Sequel::Wake(task)
            }
        })
    }

    fn take_ended(&mut self, engine: &mut Engine) -> Vec<Sequel> {
        std::iter::from_fn(|| engine.next_ended()).filter_map(|ticket| self.take_off(ticket)).collect()
    }

    /// The abandoned requests from this ticket on.
    fn orphans(&self, first: u64) -> impl Iterator<Item = (u64, &Request)> {
        let orphans = self.waiting.range(first..).filter(|(_, (_, claim))| matches!(claim, Claim::Orphan(_)));
        orphans.map(|(&ticket, (request, _))| (ticket, request))
    }
}

fn run(device: &'static Device) {
    let mut signals = MaybeUninit::uninit();
    // SAFETY: the set is filled before it is read. The program's signals are for its own threads.
    unsafe {
        libc::sigfillset(signals.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_BLOCK, signals.as_ptr(), ptr::null_mut());
    }
    let is_idle = |board: &mut Board| !board.has_work() && !board.is_stopped();
    while !POSTED.wait_while(board(), is_idle).unwrap_or_else(PoisonError::into_inner).is_stopped() {
        let sequels = device.serve(|engine| {
            let mut board = board();
            let sequels = board.take_ended(engine);
            (!sequels.is_empty() || !board.has_work()).then_some(sequels)
        });
        for sequel in sequels {
            // A waker or a destructor that panics has been reported, and the other requests still need this thread.
            let _ = panic::catch_unwind(panic::AssertUnwindSafe(|| sequel.run()));
        }
    }
}

/// Says that the device has its lock, so that there may be a thread.
pub(crate) fn allow() {
    board().thread = Thread::Unneeded;
}

/// Has the thread advance every operation from now on.
pub(crate) fn always(device: &'static Device) -> Result<()> {
    let mut board = board();
    board.always = true;
    POSTED.notify_one();
    board.start(device)
}

/// Whether [`always`] has been called.
pub(crate) fn is_always() -> bool {
    board().always
}

/// The claim on a request that has been [parked](Request::park).
pub struct Ticket(u64);

impl Ticket {
    /// Changes the task to wake. Returns false if the last has been woken already.
    pub fn renew(&self, task: &Waker) -> bool {
        let mut claim = Claim::Task(task.clone());
        let renewed = board().waiting.get_mut(&self.0).map(|(_, old)| mem::swap(old, &mut claim));
        renewed.is_some()
    }

    /// Takes the request back, ended or not.
    pub fn redeem(self) -> Request {
        let mut board = board();
        let (waiting, ended) = (board.waiting.remove(&self.0), board.ended.remove(&self.0));
        drop(board);
        let waiting = waiting.map(|(request, claim)| {
            // A waker's destructor may panic, which must not free the buffers of a request in flight.
            panic::catch_unwind(panic::AssertUnwindSafe(|| drop(claim))).unwrap_or_else(mem::forget);
            request
        });
        waiting.or(ended).expect("a ticket's request is on the board")
    }
}

impl Request {
    /// Leaves it with the thread, which wakes `task` when it has ended. It comes back if it has ended, or there is no thread.
    pub fn park(self, task: Waker) -> Result<Ticket, Self> {
        self.post(Claim::Task(task)).map_err(|(request, _)| request)
    }

    /// Lets it run to its end unobserved, and drops `buffers` then. Finalizing waits for that.
    pub fn abandon(self, buffers: Box<dyn Send>) {
        let (device, claim) = (self.device, Claim::Orphan(buffers));
        match if self.has_ended() { Err((self, claim)) } else { self.post(claim) } {
            Ok(_) => sweep(device),
            Err((request, _buffers)) if request.has_ended() => drop(request.wait()),
            // The job has been left, and a peer may still reach into the buffers.
            Err(both) => mem::forget(both),
        }
    }

    fn post(self, claim: Claim) -> Result<Ticket, (Self, Claim)> {
        let device = self.device;
        let unattended = board().start(device).is_err() && matches!(claim, Claim::Task(_));
        if unattended || board().is_stopped() {
            return Err((self, claim));
        }
        // Under the device's lock, the request cannot end between this look and its posting.
        device.test(|engine| Some(board().post(engine, self, claim))).expect("the closure always answers")
    }
}

/// Concludes the abandoned requests that have ended, if there is no thread to do it.
pub(crate) fn sweep(device: &Device) {
    let unattended = {
        let board = board();
        !board.waiting.is_empty() && !matches!(board.thread, Thread::Running(_))
    };
    if unattended {
        device.with(|engine| board().take_ended(engine)).into_iter().for_each(Sequel::run);
    }
}

/// Ends the thread, and then the abandoned requests. Tasks are woken, whether or not their requests have ended.
pub(crate) fn finish(device: &Device) {
    let thread = mem::replace(&mut board().thread, Thread::Stopped);
    POSTED.notify_one();
    // Lending the engine also wakes the thread.
    device.with(|engine| {
        board().orphans(0).for_each(|(_, orphan)| orphan.withdraw_in(engine));
        engine.begin_finalize();
    });
    if let Thread::Running(thread) = thread {
        thread.join().expect("the progress thread catches its panics");
    }
    let mut first = 0;
    device.wait(|engine| {
        let unfinished =
            board().orphans(first).find(|(_, orphan)| !Poll(engine).is_complete(orphan)).map(|found| found.0);
        unfinished.inspect(|&ticket| first = ticket).is_none().then_some(())
    });
    let sequels: Vec<_> = {
        let mut board = board();
        let tickets: Vec<_> = board.waiting.keys().copied().collect();
        tickets.into_iter().filter_map(|ticket| board.take_off(ticket)).collect()
    };
    sequels.into_iter().for_each(Sequel::run);
}
