//! Requests. One type serves every nonblocking, persistent and generalized operation.
//!
//! This file has the calls for a request that its caller owns by value. `shared.rs` has those for a request in a
//! binding's handle table, which several threads can reach.

mod generalized;
mod parked;
mod shared;
mod state;

use std::cell::UnsafeCell;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Arc, Mutex, PoisonError};

use rankwise_device::Started;

use self::generalized::Generalized;
pub use self::generalized::{CompletionMessage, GeneralizedCallbacks};
pub use self::parked::Parked;
pub(crate) use self::state::OwnedSend;
use self::state::{Active, Composite, State};
use crate::error::{Class, Error, Result};
use crate::in_flight::InFlight;
use crate::instance::{Instance, Poll};
use crate::staging::Staging;
use crate::status::{Status, StatusKind};

/// An operation that has been started, or a persistent one that can be.
///
/// Dropping a send or a receive lets it go on, so its buffer stays under the buffer contract. Dropping a collective
/// waits for it. A persistent request outlives its communicator, datatypes and reduction operation.
#[must_use = "an operation ends only when it is waited for or tested"]
pub struct Request {
    /// It is dropped before `form`, which may own memory that the operation writes.
    state: UnsafeCell<State>,
    /// Whether the state is other than inactive, for threads that may not read the state.
    is_active: AtomicBool,
    /// How many threads have borrowed the request. It changes under the device's lock.
    borrowers: AtomicU32,
    /// There is none for a plain nonblocking request.
    form: Option<Box<Form>>,
}

// SAFETY: only the unsafe functions of `shared.rs` write `state` through a shared reference. They do so under the device's
// lock and while no other thread has borrowed the request, and their callers read it only in those two ways.
unsafe impl Sync for Request {}

/// How a request differs from a plain nonblocking one.
enum Form {
    Persistent(Box<dyn Persistent>),
    Generalized(Generalized),
    /// It has a last step, which runs once, when a call first reports that the operation has ended.
    WithCallback(Mutex<Option<Callback>>),
}

type Callback = Box<dyn FnOnce(&mut Status) + Send>;

/// An operation that is set up once and started many times.
pub(crate) trait Persistent: Send + Sync {
    /// Starts one run.
    ///
    /// # Safety
    /// The buffer contract, for the buffers that it was set up with. Its previous run has ended.
    unsafe fn start(&self) -> Result<Request>;

    /// As [`start`](Self::start), among others. The caller then [ends the batch](Instance::end_batch).
    ///
    /// # Safety
    /// As for `start`.
    unsafe fn start_in_batch(&self) -> Result<Request> {
        // SAFETY: the caller keeps the buffers, and the previous run has ended.
        unsafe { self.start() }
    }

    /// Itself, if it is partitioned.
    fn partitions(&self) -> Option<&dyn std::any::Any> {
        None
    }
}

impl Request {
    #[inline(always)]
    fn from_state(state: State, form: Option<Form>) -> Self {
        let is_active = AtomicBool::new(!matches!(state, State::Inactive));
        Self { state: state.into(), is_active, borrowers: AtomicU32::new(0), form: form.map(Box::new) }
    }

    /// The request of an operation that `instance` has just started.
    #[inline(always)]
    pub(crate) fn new(instance: &Instance, started: Started, kind: StatusKind, staging: Option<Box<Staging>>) -> Self {
        let state = match InFlight::new(started, kind, staging) {
            Ok(operation) => State::Active(Active::new(instance.clone(), operation)),
            Err(status) => State::Complete(status),
        };
        Self::from_state(state, None)
    }

    /// The request of an operation that has ended already.
    #[inline(always)]
    pub fn completed(status: Status) -> Self {
        Self::from_state(State::Complete(status), None)
    }

    /// The request of an operation that could not start. Completing it reports `error`.
    #[cold]
    pub(crate) fn failed(error: Error) -> Self {
        Self::completed(Status { error: Some(error), ..Status::EMPTY })
    }

    pub(crate) fn persistent(operation: impl Persistent + 'static) -> Self {
        Self::from_state(State::Inactive, Some(Form::Persistent(Box::new(operation))))
    }

    /// One request for the two halves of an `MPI_Isendrecv`. It `has_both_peers` if neither is `MPI_PROC_NULL`.
    pub(crate) fn sendrecv(send: OwnedSend, receive: Self, has_both_peers: bool) -> Self {
        Self::from_state(State::Composite(Box::new(Composite::Sendrecv { send, receive, has_both_peers })), None)
    }

    /// A request that ends when all of `sends` have.
    pub(crate) fn flush(instance: &Instance, sends: Vec<Arc<OwnedSend>>) -> Self {
        Self::from_state(State::Composite(Box::new(Composite::Flush { instance: instance.clone(), sends })), None)
    }

    /// Gives a plain request a last step. `callback` is kept until the operation has ended, so it may own the buffers.
    pub(crate) fn with_callback(self, callback: impl FnOnce(&mut Status) + Send + 'static) -> Self {
        debug_assert!(self.form.is_none());
        Self::from_state(self.state.into_inner(), Some(Form::WithCallback(Mutex::new(Some(Box::new(callback))))))
    }

    #[inline(always)]
    fn state(&self) -> &State {
        // SAFETY: the state is written through a shared reference only by the functions of `shared.rs`, whose callers
        // come here under the device's lock, with the request borrowed, or as the only thread in the library.
        unsafe { &*self.state.get() }
    }

    /// Whether it has been started and not yet completed. Only a persistent request is ever inactive.
    #[inline(always)]
    pub fn is_active(&self) -> bool {
        self.is_active.load(Relaxed)
    }

    /// Whether [`wait`](Self::wait) would return at once.
    #[inline]
    pub fn is_complete(&self, poll: &Poll) -> bool {
        self.state().is_complete(poll)
    }

    /// As [`is_complete`](Self::is_complete), for a caller outside the lock. It makes no progress.
    pub fn has_ended(&self, instance: &Instance) -> bool {
        instance.device().with_requests(|requests| self.is_complete(&Poll(requests)))
    }

    /// Makes progress once. Returns whether [`wait`](Self::wait) would now return at once.
    #[inline]
    pub fn test(&self, instance: &Instance) -> bool {
        instance.test(|poll| self.is_complete(poll).then_some(())).is_some()
    }

    /// Waits for the operation to end. Once this returns, even with an error, nothing touches its buffers.
    #[inline(always)]
    pub fn wait(self) -> Status {
        let status = self.state.into_inner().wait();
        match self.form {
            None => status,
            Some(form) => Form::finish(form, status),
        }
    }

    /// As [`wait`](Self::wait), for all of a blocking call, which advances the other operations even if this one has ended.
    #[inline(always)]
    pub fn wait_and_advance(self, instance: &Instance) -> Status {
        let status = self.wait();
        instance.advance_others();
        status
    }

    /// Starts one run of a persistent request, as a request of its own. This one stays inactive.
    ///
    /// # Safety
    /// The buffer contract, for the buffers that it was set up with. Its previous run has ended.
    #[inline]
    pub unsafe fn start_run(&self) -> Result<Self> {
        // SAFETY: the caller keeps the buffers until this run has ended, and no other run uses them.
        unsafe { self.as_persistent()?.start() }
    }

    #[inline]
    pub(crate) fn as_persistent(&self) -> Result<&dyn Persistent> {
        match self.form.as_deref() {
            Some(Form::Persistent(operation)) => Ok(&**operation),
            _ => Err(Error::new(
                Class::Request,
                "the request is not persistent; make one with a function that ends in _init",
            )),
        }
    }

    /// Ends a send or a receive that has not matched; its status then says so. A collective or a task goes on.
    pub fn cancel(&self) -> Result<()> {
        if let Some(Form::WithCallback(_)) = self.form.as_deref() {
            return Ok(());
        }
        self.as_generalized().map_or_else(|| self.state().cancel(), Generalized::cancel)
    }

    /// Fails for a request that must be completed before it is freed. A partitioned one might never end, and only its
    /// completion fills an array section with gaps.
    pub fn ensure_freeable(&self) -> Result<()> {
        let State::Active(active) = self.state() else { return Ok(()) };
        let is_partitioned = matches!(self.form.as_deref(), Some(Form::Persistent(it)) if it.partitions().is_some());
        crate::ensure!(!is_partitioned, Request, "an active partitioned request cannot be freed; complete it first");
        crate::ensure!(
            !active.operation().receives_into_section(),
            Request,
            "a receive into an array section with gaps cannot be freed; complete it, after MPI_Cancel if need be"
        );
        Ok(())
    }

    /// Cancels a receive whose data nobody will read. If it is [restorable](crate::Comm::irecv_restorable) and has
    /// matched, the next matching receive gets its message. Any other operation goes on.
    pub fn discard_receive(&self) {
        if let State::Active(active) = self.state() {
            active.instance().device().with_requests(|requests| active.operation().discard_receive(requests));
        }
    }

    /// Drops the request without waiting, and `buffers` once its operation has ended. Finalize waits for that.
    ///
    /// # Panics
    /// If the request stands for several operations.
    pub fn detach(self, buffers: Box<dyn Send>) {
        match self.state.into_inner() {
            State::Inactive | State::Complete(_) => {}
            State::Active(active) => {
                let (instance, operation) = active.into_parts();
                instance.detach(operation, if self.form.is_some() { Box::new((buffers, self.form)) } else { buffers });
            }
            State::Composite(_) => {
                std::mem::forget(buffers);
                panic!("only a request of one operation can be detached");
            }
        }
    }
}

impl Form {
    /// Does what is left when the request has ended with `status` and is being freed. Returns the status to report.
    #[inline(never)]
    #[expect(clippy::boxed_local, reason = "the box is freed here, not in the inlined caller")]
    fn finish(this: Box<Self>, mut status: Status) -> Status {
        this.run_callback(&mut status);
        match *this {
            Self::Generalized(generalized) => generalized.query_and_free(),
            _ => status,
        }
    }

    fn run_callback(&self, status: &mut Status) {
        let Self::WithCallback(callback) = self else { return };
        let callback = callback.lock().unwrap_or_else(PoisonError::into_inner).take();
        if let Some(callback) = callback {
            callback(status);
        }
    }
}
