//! A collective's way down: its arguments are resolved once, and the gate sends it to the device or to a generic plan.

mod arguments;
mod role;

use std::cell::Cell;
use std::sync::Arc;

pub use arguments::{Argument, Arguments, Significance};
use rankwise_algorithms::Form;
use rankwise_device::{self as device, Device, Engine, Operation, Origin, Outcome, Prepared, Reducer, Region, Roster};

use self::arguments::Counts;
use self::role::{Role, needs_copies, needs_epilogue};
use crate::request::{Kind, Repeatable};
use crate::{Class, Error, Result};
use crate::{Comm, Persistent, Request};

/// A persistent collective.
pub(crate) struct Recipe {
    prepared: Prepared,
    role: Role,
    buffers: [Region; 2],
    reducer: Option<Reducer>,
    context: u64,
    roster: Arc<Roster>,
}

impl Recipe {
    pub(crate) fn start(&self, device: &'static Device) -> Request {
        let [mut send, mut recv] = self.buffers.clone();
        let mut epilogue = None;
        if needs_epilogue(self.reducer.as_ref(), [&send, &recv]) {
            // SAFETY: the request keeps the epilogue until it has ended.
            match unsafe { self.role.stage(self.reducer.as_ref(), [&mut send, &mut recv]) } {
                Ok(staged) => epilogue = staged,
                Err(error) => {
                    if error.class() == Class::NoMem {
                        device.with(|engine| {
                            engine.fail_collectives(self.context, &self.roster, send.len().max(recv.len()))
                        });
                    }
                    return Request::failed(device, &error);
                }
            }
        }
        Request::new(
            device,
            device.with(|engine| engine.start(self.prepared.clone(), send, recv)),
            Kind::Other,
            epilogue,
        )
    }
}

/// Lends empty lists of counts. A thread keeps their memory from call to call.
#[inline(always)]
fn with_counts<R>(arguments: &Arguments, body: impl FnOnce(&mut Counts) -> R) -> R {
    thread_local!(static KEPT: Cell<Counts> = const { Cell::new([Vec::new(), Vec::new()]) });
    let listed = arguments.collective.has_counts();
    let mut counts = if listed { KEPT.try_with(Cell::take).unwrap_or_default() } else { Counts::default() };
    let result = body(&mut counts);
    if listed {
        counts.iter_mut().for_each(Vec::clear);
        // While a thread ends, there is nowhere to keep them.
        let _ = KEPT.try_with(|kept| kept.set(counts));
    }
    result
}

impl Comm {
    /// Fails this communicator's collectives on all its ranks, which would otherwise wait for this one for ever. It lacks
    /// `bytes` of memory to start its part in one.
    #[cold]
    pub fn fail_collectives(&self, bytes: usize) {
        self.device().with(|engine| engine.fail_collectives(self.context, &self.roster, bytes));
    }

    /// The gate. What it goes by is the same on all ranks, so they all take one path.
    #[inline(always)]
    fn dispatch(&self, engine: &mut Engine, operation: &Operation, origin: Origin) -> device::Request {
        let allowed = origin == Origin::Program
            && self.process.controls.device_allowed(operation.key.collective, operation.key.form);
        if allowed && let Some(request) = engine.try_override(self.team, operation) {
            return request;
        }
        match engine.prepare(self.team, operation, origin) {
            Ok(prepared) => engine.start(prepared, operation.send.clone(), operation.recv.clone()),
            Err(error) => device::Request::done(Outcome { error: Some(Box::new(error)), ..Outcome::default() }),
        }
    }

    /// Runs a collective.
    ///
    /// # Safety
    /// The buffer contract, for the sides that are [significant](Self::significance).
    #[inline(always)]
    pub unsafe fn collective(&self, arguments: &Arguments) -> Result<()> {
        // SAFETY: the caller's promise.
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
                // SAFETY: the caller's promise.
                let mut operation = unsafe { self.resolve(arguments, Form::Blocking, counts) }?;
                self.complete(&mut operation, origin)
            },
        )
    }

    #[inline(always)]
    fn complete(&self, operation: &mut Operation, origin: Origin) -> Result<()> {
        if needs_copies(operation.reducer.as_ref(), [&operation.send, &operation.recv]) {
            return self.begin(operation, origin)?.complete().result().map(drop);
        }
        if let Some(error) = self
            .device()
            .complete(
                #[inline(always)]
                |engine| self.dispatch(engine, operation, origin),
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
        // SAFETY: the caller's promise.
        unsafe { self.icollective_for(Origin::Program, arguments) }
    }

    /// # Safety
    /// As for [`collective`](Self::collective).
    #[inline(always)]
    pub(crate) unsafe fn icollective_for(&self, origin: Origin, arguments: &Arguments) -> Result<Request> {
        with_counts(arguments, |counts| {
            // SAFETY: the caller's promise.
            self.begin(&mut unsafe { self.resolve(arguments, Form::Nonblocking, counts) }?, origin)
        })
    }

    #[inline(never)]
    fn begin(&self, operation: &mut Operation, origin: Origin) -> Result<Request> {
        let (Operation { key, reducer, send, recv, .. }, mut epilogue) = (&mut *operation, None);
        if needs_epilogue(reducer.as_ref(), [send, recv]) {
            // SAFETY: the request keeps the epilogue until it has ended.
            let staged = unsafe { Role::of(self, key).stage(reducer.as_ref(), [send, recv]) };
            if staged.as_ref().is_err_and(|error| error.class() == Class::NoMem) {
                self.fail_collectives(send.len().max(recv.len()));
            }
            epilogue = staged?;
        }
        let inner = self.device().with(|engine| self.dispatch(engine, operation, origin));
        Ok(Request::new(self.device(), inner, Kind::Other, epilogue))
    }

    /// Sets up a collective, which is itself a collective call. The buffers are not touched until it is started.
    ///
    /// Ranks may start persistent collectives in any order, which no override allows, so each is a generic plan.
    pub fn collective_init(&self, arguments: &Arguments) -> Result<Persistent> {
        with_counts(arguments, |counts| {
            // SAFETY: `Persistent::start` asks for the contract.
            let operation = unsafe { self.resolve(arguments, Form::Persistent, counts) }?;
            let prepared = self.device().with(|engine| engine.prepare(self.team, &operation, Origin::Program));
            let prepared = prepared.map_err(|error| Error::from_device(&error))?;
            let Operation { key, send, recv, reducer, .. } = operation;
            let (context, roster) = (self.context, self.roster.clone());
            let recipe =
                Recipe { prepared, role: Role::of(self, &key), buffers: [send, recv], reducer, context, roster };
            Ok(Persistent { device: self.device(), what: Repeatable::Collective(Box::new(recipe)) })
        })
    }
}
