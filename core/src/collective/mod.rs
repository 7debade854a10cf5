//! Collectives. A call's arguments are resolved once, and the gate sends it to a device override or to a generic plan.

mod arguments;
mod blocks;
mod persistent;
mod staging;
mod user_reduction;

use std::cell::Cell;

use rankwise_algorithms::Form;
use rankwise_device::{Collectives, Completion, Operation, Origin, Reducer, Started};

use self::arguments::Counts;
pub use self::arguments::{Argument, Arguments, Significance};
pub use self::blocks::{Block, Blocks};
use self::staging::{RecvAccess, needs_copies, needs_staging};
use crate::comm::Comm;
use crate::error::{Class, Error, Result};
use crate::request::Request;
use crate::status::StatusKind;

/// Calls a function with empty lists of counts. A thread keeps their memory from call to call.
#[inline(always)]
fn with_counts<R>(arguments: &Arguments, body: impl FnOnce(&mut Counts) -> R) -> R {
    thread_local!(static CACHE: Cell<Counts> = const { Cell::new([Vec::new(), Vec::new()]) });
    let listed = arguments.collective.has_counts();
    let mut counts = if listed { CACHE.try_with(Cell::take).unwrap_or_default() } else { Counts::default() };
    let result = body(&mut counts);
    if listed {
        counts.iter_mut().for_each(Vec::clear);
        // While a thread ends, there is nowhere to keep them.
        let _ = CACHE.try_with(|cache| cache.set(counts));
    }
    result
}

impl Comm {
    /// Reports that this rank lacks `bytes` of memory to start a collective. That fails the communicator's collectives on
    /// all its ranks, which would otherwise wait for this one for ever.
    #[cold]
    pub fn fail_collectives(&self, bytes: usize) {
        self.device().fail_collectives(self.context, &self.ranks, bytes);
    }

    /// The gate (`MPIR_CVAR_DEVICE_COLLECTIVES`): tries an override if that is allowed, and otherwise starts a generic
    /// plan. It depends only on what is equal on all ranks, so they all take one path.
    #[inline(always)]
    fn gate(&self, device: &mut Collectives, operation: &Operation, origin: Origin) -> Started {
        let allowed = origin == Origin::Program
            && self.instance().controls().device_allowed(operation.called(), operation.key.form);
        if allowed && let Some(request) = device.try_override(self.id, operation) {
            return request;
        }
        match device.prepare(self.id, operation, origin) {
            Ok(prepared) => device.start(prepared, operation.send.clone(), operation.recv.clone()),
            Err(error) => Started::Done(Completion::failed(error)),
        }
    }

    /// Runs a collective.
    ///
    /// # Safety
    /// The buffer contract, for the sides that are [significant](Self::significance).
    #[inline(always)]
    pub unsafe fn collective(&self, arguments: &Arguments) -> Result<()> {
        // SAFETY: the caller keeps the significant buffers until the call returns.
        unsafe { self.collective_for(Origin::Program, arguments) }
    }

    /// # Safety
    /// As for [`collective`](Self::collective).
    #[inline(always)]
    pub(crate) unsafe fn collective_for(&self, origin: Origin, arguments: &Arguments) -> Result<()> {
        with_counts(
            arguments,
            #[inline(always)]
            |counts| {
                // SAFETY: the caller keeps the significant buffers until the call returns.
                let mut operation = unsafe { self.resolve(arguments, Form::Blocking, counts) }?;
                if let Some(Reducer::User(_)) = operation.reducer
                    && let Some(gather) = self.gather_for_operands(&operation.key, origin)
                {
                    return self.gather_and_combine(&mut operation, gather);
                }
                self.run_collective(&mut operation, origin)
            },
        )
    }

    #[inline(always)]
    fn run_collective(&self, operation: &mut Operation, origin: Origin) -> Result<()> {
        if needs_copies(operation.reducer.as_ref(), [&operation.send, &operation.recv]) {
            return self.start_collective(operation, origin)?.wait_and_advance(self.instance()).result().map(drop);
        }
        if let Some(error) = self
            .device()
            .complete_collective(
                #[inline(always)]
                |device| self.gate(device, operation, origin),
            )
            .error
        {
            return Err(Error::from_device(&error));
        }
        Ok(())
    }

    /// Starts a collective.
    ///
    /// # Safety
    /// As for [`collective`](Self::collective).
    #[inline(always)]
    pub unsafe fn icollective(&self, arguments: &Arguments) -> Result<Request> {
        // SAFETY: the caller keeps the significant buffers until the request has ended.
        unsafe { self.icollective_for(Origin::Program, arguments) }
    }

    /// # Safety
    /// As for [`collective`](Self::collective).
    #[inline(always)]
    pub(crate) unsafe fn icollective_for(&self, origin: Origin, arguments: &Arguments) -> Result<Request> {
        with_counts(arguments, |counts| {
            // SAFETY: the caller keeps the significant buffers until the request has ended.
            self.start_collective(&mut unsafe { self.resolve(arguments, Form::Nonblocking, counts) }?, origin)
        })
    }

    #[inline(never)]
    fn start_collective(&self, operation: &mut Operation, origin: Origin) -> Result<Request> {
        let (Operation { key, reducer, send, recv, .. }, mut staging) = (&mut *operation, None);
        if needs_staging(reducer.as_ref(), [send, recv]) {
            // SAFETY: the request keeps the staging until it has ended.
            let staged = unsafe { RecvAccess::of(self, key).stage(reducer.as_ref(), [send, recv]) };
            if staged.as_ref().is_err_and(|error| error.class() == Class::NoMem) {
                self.fail_collectives(send.len().max(recv.len()));
            }
            staging = staged?;
        }
        let started = self.device().with_collectives(|device| self.gate(device, operation, origin));
        Ok(Request::new(self.instance(), started, StatusKind::Other, staging))
    }
}
