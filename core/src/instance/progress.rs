//! Asynchronous progress: a thread that advances all operations, wakes the tasks that await some, and completes the
//! *detached* ones, whose requests have been dropped but whose buffers must last until they end.
//!
//! The thread starts when it is first needed, and sleeps on the transports' descriptors. Unless
//! `MPIR_CVAR_ASYNC_PROGRESS` is set, it uses the device only while it watches some operation. The lock of its table is
//! taken after the device's, and no user's code runs under it, wakers and destructors included.

use std::collections::BTreeMap;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::task::Waker;
use std::thread::JoinHandle;
use std::{iter, mem, panic};

use rankwise_device::{Requests, spawn_without_signals};

use super::Instance;
use crate::error::{Class, Error, Result};
use crate::in_flight::InFlight;

pub(super) struct AsyncProgress {
    table: Mutex<Table>,
    /// Wakes the thread when it has work, or must stop.
    changed: Condvar,
}

impl AsyncProgress {
    pub(super) fn new(may_start_thread: bool) -> Self {
        let thread = if may_start_thread { Thread::NotStarted } else { Thread::Forbidden };
        let table =
            Table { watched: BTreeMap::new(), woken: BTreeMap::new(), last_key: 0, thread, is_always_on: false };
        Self { table: Mutex::new(table), changed: Condvar::new() }
    }
}

enum Thread {
    /// The device takes no lock, so the program's calls complete the detached operations.
    Forbidden,
    NotStarted,
    Running(JoinHandle<()>),
    Stopped,
}

/// Why an operation is watched.
enum Watcher {
    /// A task awaits it.
    Task(Waker),
    /// It is detached, and these are its buffers.
    Detached(Box<dyn Send>),
}

/// What is left to do for an operation that has ended. It runs the user's code, so no lock may be held.
enum Completion {
    Wake(Waker),
    Free(InFlight, Box<dyn Send>),
}

struct Table {
    watched: BTreeMap<u64, (InFlight, Watcher)>,
    /// The operations whose tasks have been woken, until those take them back.
    woken: BTreeMap<u64, InFlight>,
    last_key: u64,
    thread: Thread,
    /// Whether the thread also advances the operations that it does not watch.
    is_always_on: bool,
}

impl Table {
    fn is_stopped(&self) -> bool {
        matches!(self.thread, Thread::Stopped)
    }

    fn has_work(&self) -> bool {
        !self.is_stopped() && (self.is_always_on || !self.watched.is_empty())
    }

    /// Stops watching an operation, unless its task has taken it back already.
    fn unwatch(&mut self, key: u64) -> Option<Completion> {
        Some(match self.watched.remove(&key)? {
            (operation, Watcher::Detached(buffers)) => Completion::Free(operation, buffers),
            (operation, Watcher::Task(task)) => {
                self.woken.insert(key, operation);
                Completion::Wake(task)
            }
        })
    }

    fn take_completed(&mut self, requests: &mut Requests) -> Vec<Completion> {
        iter::from_fn(|| requests.next_completed()).filter_map(|key| self.unwatch(key)).collect()
    }

    /// The detached operations, from the key `first` on.
    fn detached(&self, first: u64) -> impl Iterator<Item = (u64, &InFlight)> {
        let detached = self.watched.range(first..).filter(|(_, (_, watcher))| matches!(watcher, Watcher::Detached(_)));
        detached.map(|(&key, (operation, _))| (key, operation))
    }
}

impl Instance {
    fn table(&self) -> MutexGuard<'_, Table> {
        self.0.progress.table.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Never under the device's lock, which is skipped while the process has one thread.
    fn start_thread(&self) -> Result<()> {
        let mut table = self.table();
        if let Thread::NotStarted = table.thread {
            let instance = self.clone();
            let thread = spawn_without_signals("rankwise-progress", move || instance.run_thread());
            let failed = |error| Error::new(Class::Other, format_args!("cannot start the progress thread: {error}"));
            table.thread = Thread::Running(thread.map_err(failed)?);
        }
        Ok(())
    }

    fn run_thread(&self) {
        let (changed, is_idle) =
            (&self.0.progress.changed, |table: &mut Table| !table.has_work() && !table.is_stopped());
        while !changed.wait_while(self.table(), is_idle).unwrap_or_else(PoisonError::into_inner).is_stopped() {
            let completions = self.device().wait_in_background(|requests| {
                let mut table = self.table();
                let completions = table.take_completed(requests);
                (!completions.is_empty() || !table.has_work()).then_some(completions)
            });
            for completion in completions {
                // A waker or a destructor that panics has been reported, and other operations still need this thread.
                let _ = panic::catch_unwind(panic::AssertUnwindSafe(|| self.run(completion)));
            }
        }
    }

    fn run(&self, completion: Completion) {
        match completion {
            Completion::Wake(task) => task.wake(),
            // There is no request to which an error could be reported.
            Completion::Free(operation, _buffers) => drop(self.wait_for(operation)),
        }
    }

    /// Has a thread advance every operation from now on, as `MPIR_CVAR_ASYNC_PROGRESS` does. It has no effect unless the
    /// instance [is threaded](Self::is_threaded).
    pub fn enable_async_progress(&self) -> Result<()> {
        self.table().is_always_on = true;
        self.0.progress.changed.notify_one();
        self.start_thread()
    }

    /// Adds an operation to the table, and returns its key. It comes back if it has ended, or nothing would watch it.
    fn watch(&self, operation: InFlight, watcher: Watcher) -> Result<u64, (InFlight, Watcher)> {
        let would_never_wake = self.start_thread().is_err() && matches!(watcher, Watcher::Task(_));
        if would_never_wake || self.table().is_stopped() {
            return Err((operation, watcher));
        }
        // Under the device's lock, the operation cannot end between the check and the insertion.
        let insert = |requests: &mut Requests| {
            let mut table = self.table();
            table.last_key += 1;
            let key = table.last_key;
            if table.is_stopped() || !operation.watch(requests, key) {
                return Err((operation, watcher));
            }
            table.watched.insert(key, (operation, watcher));
            self.0.progress.changed.notify_one();
            Ok(key)
        };
        self.device().test(|requests| Some(insert(requests))).expect("the closure always answers")
    }

    /// Leaves an operation with the thread, which wakes `task` when it has ended, and returns its key. It comes back if
    /// it has ended, or there is no thread.
    pub(crate) fn park(&self, operation: InFlight, task: Waker) -> Result<u64, InFlight> {
        self.watch(operation, Watcher::Task(task)).map_err(|(operation, waker)| {
            drop_waker(waker);
            operation
        })
    }

    /// Changes the task that a parked operation wakes. Returns `false` if the previous one has been woken already.
    pub(crate) fn set_waker(&self, key: u64, task: &Waker) -> bool {
        let mut watcher = Watcher::Task(task.clone());
        let swapped = self.table().watched.get_mut(&key).map(|(_, old)| mem::swap(old, &mut watcher));
        swapped.is_some()
    }

    /// Takes a parked operation back, whether or not it has ended.
    pub(crate) fn unpark(&self, key: u64) -> InFlight {
        let mut table = self.table();
        let (watched, woken) = (table.watched.remove(&key), table.woken.remove(&key));
        drop(table);
        let watched = watched.map(|(operation, waker)| {
            drop_waker(waker);
            operation
        });
        watched.or(woken).expect("a parked operation is in the table")
    }

    /// Lets an operation run to its end without a request, and drops `buffers` then. Finalize waits for that.
    pub(crate) fn detach(&self, operation: InFlight, buffers: Box<dyn Send>) {
        let has_ended = |operation: &InFlight| self.device().with_requests(|requests| operation.is_complete(requests));
        let watcher = Watcher::Detached(buffers);
        match if has_ended(&operation) { Err((operation, watcher)) } else { self.watch(operation, watcher) } {
            Ok(_) => self.reap_detached(),
            Err((operation, _buffers)) if has_ended(&operation) => drop(self.wait_for(operation)),
            // The instance has been finalized, and a peer may still access the buffers.
            Err(both) => mem::forget(both),
        }
    }

    /// Completes the detached operations that have ended, if there is no thread to do it.
    pub(super) fn reap_detached(&self) {
        let is_needed = {
            let table = self.table();
            !table.watched.is_empty() && !matches!(table.thread, Thread::Running(_))
        };
        if is_needed {
            let completions = self.device().with_requests(|requests| self.table().take_completed(requests));
            completions.into_iter().for_each(|completion| self.run(completion));
        }
    }

    /// Stops the thread, and waits for the detached operations. Tasks are woken, whether or not theirs have ended.
    pub(super) fn stop_async_progress(&self) {
        let thread = mem::replace(&mut self.table().thread, Thread::Stopped);
        self.0.progress.changed.notify_one();
        // Taking the device's lock also wakes the thread, if it sleeps on the transports.
        self.device().with_requests(|requests| {
            self.table().detached(0).for_each(|(_, operation)| operation.discard_receive(requests));
        });
        self.device().begin_finalize();
        if let Thread::Running(thread) = thread {
            thread.join().expect("the progress thread catches its panics");
        }
        let mut first = 0;
        self.device().wait_until(|requests| {
            let table = self.table();
            let unfinished = table.detached(first).find(|(_, operation)| !operation.is_complete(requests));
            unfinished.inspect(|&(key, _)| first = key).is_none().then_some(())
        });
        let completions: Vec<_> = {
            let mut table = self.table();
            let keys: Vec<_> = table.watched.keys().copied().collect();
            keys.into_iter().filter_map(|key| table.unwatch(key)).collect()
        };
        completions.into_iter().for_each(|completion| self.run(completion));
    }
}

/// A waker's destructor may panic, and unwinding would free the buffers of an operation in flight.
fn drop_waker(waker: Watcher) {
    panic::catch_unwind(panic::AssertUnwindSafe(|| drop(waker))).unwrap_or_else(mem::forget);
}
