//! A collective's way down: its arguments are resolved once, and the gate sends it to the device or to a generic plan.

mod arguments;
mod staging;

use std::cell::Cell;

pub use arguments::{Argument, Arguments, Significance};
use rankwise_algorithms::{Form, Key};
use rankwise_device::{self as device, Device, Engine, Operation, Origin, Outcome, Prepared, Reducer, Region};
pub(super) use staging::Epilogue;

use self::arguments::Counts;
use super::request::{Kind, Repeatable};
use super::{Comm, Persistent, Request};
use crate::{Error, Result};

/// A persistent collective.
pub(super) struct Recipe {
    prepared: Prepared,
    key: Key,
    rank: u32,
    buffers: [Region; 2],
    reducer: Option<Reducer>,
}

impl Recipe {
    pub(super) fn start(&self, device: &'static Device) -> Request {
        let [mut send, mut recv] = self.buffers.clone();
        let epilogue = Epilogue::stage(&self.key, self.reducer.as_ref(), self.rank, [&mut send, &mut recv]);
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
    pub(super) unsafe fn collective_for(&self, origin: Origin, arguments: &Arguments) -> Result<()> {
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
        let epilogue = Epilogue::stage_operation(operation, self.rank());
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
        epilogue.inspect(|epilogue| epilogue.run());
        Ok(())
    }

    /// Starts a collective.
    ///
    /// # Safety
    /// As for [`collective`](Self::collective).
    #[inline(always)]
    pub unsafe fn icollective(&self, arguments: &Arguments) -> Result<Request> {
        with_counts(arguments, |counts| {
            // SAFETY: the caller's promise.
            Ok(self.begin(&mut unsafe { self.resolve(arguments, Form::Nonblocking, counts) }?))
        })
    }

    #[inline(never)]
    fn begin(&self, operation: &mut Operation) -> Request {
        let epilogue = Epilogue::stage_operation(operation, self.rank());
        let inner = self.device().with(|engine| self.dispatch(engine, operation, Origin::Program));
        Request::new(self.device(), inner, Kind::Other, epilogue)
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
            let recipe = Recipe { prepared, key, rank: self.rank(), buffers: [send, recv], reducer };
            Ok(Persistent { device: self.device(), what: Repeatable::Collective(Box::new(recipe)) })
        })
    }
}
