//! The parts of the device, one pass of progress over them, and the dispatch of their events.

use std::sync::Arc;

use rankwise_algorithms::Controls;

use super::Traffic;
use super::periodic::Periodic;
use crate::collective::{Communicators, Layers};
use crate::diagnostics::Diagnostics;
use crate::pt2pt::{Messaging, Partitioned};
use crate::request::Event;
use crate::rma::OneSided;
use crate::settings::Settings;
use crate::transport::Router;

/// Everything that the lock guards.
pub(super) struct State {
    pub(super) layers: Layers,
    /// It is dropped after the layers, so that memory which peers write to outlives the network.
    pub(super) communicators: Communicators,
    pub(super) partitioned: Partitioned,
    pub(super) diagnostics: Diagnostics,
    pub(super) periodic: Periodic,
    /// Counts the blocking calls that complete at once. When it wraps, one makes a pass even with nothing in flight, since
    /// peers may be waiting for credits, for room, or for the answer to a cancel.
    immediate_calls: u8,
    /// How many calls wait for a change in shared memory that wakes nobody.
    pub(super) shared_memory_waits: usize,
    /// The traffic of transports that have closed.
    pub(super) final_traffic: Option<Traffic>,
}

impl State {
    pub(super) fn new(messaging: Messaging<Router>, settings: &Settings, controls: Arc<Controls>) -> Self {
        let layers = Layers::new(messaging);
        let communicators = Communicators::new(settings, controls, &layers);
        let (partitioned, diagnostics, periodic) = Default::default();
        Self {
            layers,
            communicators,
            partitioned,
            diagnostics,
            periodic,
            immediate_calls: 0,
            shared_memory_waits: 0,
            final_traffic: None,
        }
    }

    /// Advances all transports, plans and overrides. Returns whether anything happened.
    #[inline]
    pub(super) fn progress(&mut self) -> bool {
        let Layers { messaging, executor, .. } = &mut self.layers;
        let busy = messaging.progress() | executor.advance(messaging);
        let busy = busy | (self.communicators.has_polled() && self.communicators.advance_overrides(&mut self.layers));
        let busy = busy | (self.layers.messaging.worker.has_one_sided_work && self.advance_one_sided());
        busy | self.handle_events()
    }

    #[inline(never)]
    fn advance_one_sided(&mut self) -> bool {
        self.one_sided(|rma| rma.progress())
    }

    /// Hands each queued event to its handler. Returns whether there were any.
    #[inline(always)]
    pub(super) fn handle_events(&mut self) -> bool {
        let has_events = !self.layers.messaging.worker.events.is_empty();
        if has_events {
            self.drain_events();
        }
        has_events
    }

    #[inline(never)]
    fn drain_events(&mut self) {
        let Self { layers, communicators, partitioned, diagnostics, .. } = self;
        while !layers.messaging.worker.events.is_empty() {
            // Failing any number of communicators takes one pass over the plans, so they are failed together.
            let mut failed = Vec::new();
            while let Some(event) = layers.messaging.worker.events.pop() {
                match event {
                    Event::StepCompleted { run, step, completion } => {
                        layers.executor.on_step_completed(&mut layers.messaging, run, step, completion);
                    }
                    Event::Resume { communicator } => communicators.resume(communicator),
                    Event::PartitionedTransfer { side, number, request } => {
                        let completion = layers.messaging.take(request).expect("it has completed");
                        partitioned.on_completed(&mut layers.messaging, side as usize, number, completion);
                    }
                    Event::Control { from, bytes } => diagnostics.on_control(from, &bytes, communicators, layers),
                    Event::PeerFailed { peer, cause } => {
                        diagnostics.failures.on_peer_failure(peer, cause, communicators, layers);
                        diagnostics.recovery.on_peer_failure(peer, layers);
                        if layers.messaging.worker.one_sided.is_some() {
                            OneSided::with(&mut layers.messaging, |rma| rma.on_peer_failure(peer));
                        }
                    }
                    Event::CollectiveFailed { context, error } => failed.push((context, *error)),
                }
            }
            if !failed.is_empty() {
                diagnostics.failures.fail_communicators(failed, communicators, layers);
            }
            layers.executor.advance(&mut layers.messaging);
        }
    }

    /// Whether some operation is in flight.
    #[inline(always)]
    pub(super) fn has_unfinished(&self) -> bool {
        self.layers.messaging.unfinished() | self.layers.executor.unfinished() | self.communicators.active() != 0
    }

    #[inline(always)]
    pub(super) fn has_unfinished_collective(&self) -> bool {
        self.layers.executor.unfinished() | self.communicators.active() != 0
    }

    /// Whether a blocking call that has completed without a pass of progress must make one: if there is anything to advance,
    /// and otherwise now and then.
    #[inline(always)]
    pub(super) fn is_pass_due(&mut self) -> bool {
        self.immediate_calls = self.immediate_calls.wrapping_add(1);
        let worker = &self.layers.messaging.worker;
        self.immediate_calls == 0
            || self.has_unfinished()
            || worker.needs_flush | worker.has_one_sided_work
            || !worker.events.is_empty()
    }

    /// Whether a transport waits for a peer's address.
    #[inline(always)]
    pub(super) fn wants_address(&mut self) -> bool {
        self.layers.messaging.transport.network.as_mut().is_some_and(|network| network.wanted_addresses().has_wanted())
    }

    #[inline(always)]
    pub(super) fn is_closed(&self) -> bool {
        self.layers.messaging.worker.is_closed()
    }
}
