//! The calls for a request in a binding's handle table, where several threads can reach it.
//!
//! One thread at a time *owns* a request: it may start, complete or free it. Meanwhile any other may cancel it or ask for
//! its status. If the instance is threaded, two rules keep them apart:
//!
//! - A request's state changes, and the request leaves its table, only under the device's lock. So whoever has a [`Poll`]
//!   may look it up and read it.
//! - To use it without that lock, another thread *borrows* it, and the owner changes nothing until it is given back.
//!
//! # The table contract
//! Every function here is unsafe, and asks for this:
//!
//! - The request belongs to `instance`, and stays at one address until `remove` takes it out of the table.
//! - It is used only through these functions, [`Request::is_active`], [`Request::is_complete`], [`Request::test`],
//!   [`Request::generalized_callbacks`], those of partitions, and on the owner's thread [`Request::ensure_freeable`].
//! - `find` looks the request up anew each time. Both it and `remove` may run under the device's lock.

use std::mem;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::Relaxed;

use rankwise_device::Requests;

use super::state::State;
use super::{Form, Request};
use crate::ensure;
use crate::error::{Class, Error, Result};
use crate::instance::{Instance, Poll};
use crate::status::Status;

impl Request {
    /// # Safety
    /// This thread holds no reference to the state. If the instance is threaded, it holds the device's lock, and no other
    /// thread has borrowed the request.
    #[inline(always)]
    unsafe fn replace_state(&self, state: State) -> State {
        self.is_active.store(!matches!(state, State::Inactive), Relaxed);
        // SAFETY: a reader would hold the device's lock, have borrowed the request, or be this thread.
        mem::replace(unsafe { &mut *self.state.get() }, state)
    }

    fn is_borrowed(&self) -> bool {
        self.borrowers.load(Relaxed) > 0
    }

    /// `MPI_Start`. If it `is_in_batch`, as in `MPI_Startall`, the caller then [ends that](Instance::end_batch).
    ///
    /// # Safety
    /// The table contract, on the owner's thread, and the buffer contract for the buffers that it was set up with.
    pub unsafe fn start(&self, instance: &Instance, is_in_batch: bool) -> Result<()> {
        let operation = self.as_persistent()?;
        ensure!(!self.is_active(), Request, "the request is still active; wait for it before starting it again");
        // SAFETY: the caller keeps the buffers, and the previous run has ended, since the request is inactive.
        let run =
            unsafe { if is_in_batch { operation.start_in_batch() } else { operation.start() } }?.state.into_inner();
        // SAFETY: `exclusively` keeps other threads away, and this one has no reference to the state.
        exclusively(instance, || self.is_borrowed(), || unsafe { self.replace_state(run) });
        Ok(())
    }

    /// `MPI_Wait`, for an active request. A persistent one becomes inactive, and any other is taken out with `remove`.
    ///
    /// # Safety
    /// The table contract, on the owner's thread.
    #[inline(always)]
    pub unsafe fn wait_in_table(
        request: NonNull<Self>,
        instance: &Instance,
        remove: impl FnOnce() -> Result<Self>,
    ) -> Result<Status> {
        // SAFETY: the request is in its table until `remove` is called, and `this` is not used after that.
        let this = unsafe { request.as_ref() };
        if instance.is_threaded() || !matches!(this.form.as_deref(), None | Some(Form::Persistent(_))) {
            // SAFETY: the caller owns the request, and keeps the table contract.
            return unsafe { Self::wait_under_lock(request, instance, remove) };
        }
        // SAFETY: no other thread is in the library, and this one has no reference to the state.
        let status = unsafe { this.replace_state(State::Inactive) }.wait();
        if this.form.is_none() {
            // It owns nothing any more, so its destructor has nothing to do.
            mem::forget(remove()?);
        }
        Ok(status)
    }

    /// # Safety
    /// As for [`wait_in_table`](Self::wait_in_table).
    #[inline(never)]
    unsafe fn wait_under_lock(
        request: NonNull<Self>,
        instance: &Instance,
        remove: impl FnOnce() -> Result<Self>,
    ) -> Result<Status> {
        // SAFETY: the request is in its table until `remove` is called, and no reference is made or used after that.
        let this = || unsafe { request.as_ref() };
        let take = |requests: &mut Requests| {
            let mut request = match this().form.as_deref() {
                // SAFETY: this thread holds the device's lock, and the request is not borrowed.
                Some(Form::Persistent(_)) => Self::from_state(unsafe { this().replace_state(State::Inactive) }, None),
                _ => remove()?,
            };
            if let State::Active(active) = request.state.get_mut() {
                active.operation_mut().take_result(requests);
            }
            Ok::<_, Error>(request)
        };
        Ok(instance.lock_when(|poll| this().is_complete(poll) && !this().is_borrowed(), take)?.wait())
    }

    /// `MPI_Request_free`. The operation goes on. A generalized request stays in its table until it has been
    /// [completed](Self::complete_generalized), and the request of an `MPI_Comm_idup` or of a task is waited for.
    ///
    /// # Safety
    /// The table contract, on the owner's thread.
    pub unsafe fn free_in_table(
        request: NonNull<Self>,
        instance: &Instance,
        remove: impl FnOnce() -> Result<Self>,
    ) -> Result<()> {
        // SAFETY: the request is in its table until `remove` is called, and no reference is made or used after that.
        let this = || unsafe { request.as_ref() };
        match this().form.as_deref() {
            Some(Form::Generalized(generalized)) if !generalized.mark_freed() => return Ok(()),
            Some(Form::WithCallback(_)) => {
                // SAFETY: the caller owns the request, and keeps the table contract.
                return unsafe { Self::wait_under_lock(request, instance, remove) }?.result().map(drop);
            }
            _ => {}
        }
        let Self { state, form, .. } = exclusively(instance, || this().is_borrowed(), remove)?;
        drop(state);
        match form.map(|form| *form) {
            Some(Form::Generalized(generalized)) => generalized.free(),
            _ => Ok(()),
        }
    }

    /// `MPI_Grequest_complete`. If the program has freed the request, it is taken out with `remove`.
    ///
    /// # Safety
    /// The table contract. Any thread may call it, since a generalized request stays in its table until then.
    pub unsafe fn complete_generalized(
        request: NonNull<Self>,
        instance: &Instance,
        remove: impl FnOnce() -> Result<Self>,
    ) -> Result<()> {
        // SAFETY: the request is in its table until it is marked complete, and the reference is not used after that.
        let generalized = unsafe { request.as_ref() }.as_generalized();
        let not_generalized = || Error::new(Class::Request, "the request does not come from MPI_Grequest_start");
        let (message, is_freed) = generalized.ok_or_else(not_generalized)?.mark_complete()?;
        message.send(instance);
        // SAFETY: the program has given up a request that it has freed, so this thread is now its owner.
        if is_freed { unsafe { Self::free_in_table(request, instance, remove) } } else { Ok(()) }
    }

    /// `MPI_Cancel`, on any thread. It does nothing if the owner has just completed or freed the request.
    ///
    /// # Safety
    /// The table contract.
    pub unsafe fn cancel_in_table<'a>(instance: &Instance, find: impl Fn() -> Option<&'a Self>) -> Result<()> {
        borrow(instance, find, Self::cancel).transpose()?;
        // Cancelling a send takes a request and a reply. Programs expect one to their own rank to be settled at once.
        for _ in 0..2 {
            instance.test(|_| Some(()));
        }
        Ok(())
    }

    /// `MPI_Request_get_status`, on any thread, for a request that was seen to be complete. The request is left for its
    /// owner to complete. There is no status if the owner has done that in the meantime.
    ///
    /// # Safety
    /// The table contract.
    pub unsafe fn status_in_table<'a>(instance: &Instance, find: impl Fn() -> Option<&'a Self>) -> Option<Status> {
        borrow(instance, find, |this| {
            if let Some(generalized) = this.as_generalized() {
                return Some(generalized.query());
            }
            // SAFETY: it is called under the device's lock, and this thread is the request's one borrower.
            let store = |status| unsafe { this.replace_state(State::Complete(status)) };
            // A thread that sees the placeholder waits for this borrow to end before it reports anything.
            let take = |requests: &mut Requests| {
                (this.is_active() && this.is_complete(&Poll(requests))).then(|| store(Status::EMPTY))
            };
            let mut status = instance.lock_when(|_| true, take)?.wait();
            this.form.iter().for_each(|form| form.run_callback(&mut status));
            instance.lock_when(|_| true, |_| store(status.clone()));
            Some(status)
        })?
    }
}

/// Runs the owner's `change` when no other thread can be using the request.
#[inline(always)]
fn exclusively<R>(instance: &Instance, is_borrowed: impl Fn() -> bool, change: impl FnOnce() -> R) -> R {
    if instance.is_threaded() { instance.lock_when(|_| !is_borrowed(), |_| change()) } else { change() }
}

/// Calls `work` with a request, unless its owner has just freed it.
///
/// A generalized request may have several borrowers, since they leave its state alone, and its callbacks may call MPI.
fn borrow<'a, R>(
    instance: &Instance,
    find: impl Fn() -> Option<&'a Request>,
    work: impl FnOnce(&Request) -> R,
) -> Option<R> {
    if !instance.is_threaded() {
        return find().map(work);
    }
    let is_available = |_: &Poll| find().is_none_or(|this| !this.is_borrowed() || this.as_generalized().is_some());
    let this = instance.lock_when(is_available, |_| find().inspect(|this| _ = this.borrowers.fetch_add(1, Relaxed)))?;
    let result = work(this);
    instance.lock_when(|_| true, |_| this.borrowers.fetch_sub(1, Relaxed));
    Some(result)
}
