//! Making and freeing communicators, and starting their collectives.

use std::sync::Arc;

use rankwise_algorithms::Controls;

use super::{Device, State};
use crate::collective::{CommunicatorId, Operation, Origin, PersistentId, Prepared, RankMap};
use crate::context::ContextId;
use crate::diagnostics::FailurePropagation;
use crate::error::Error;
use crate::memory::Region;
use crate::request::{Completion, Started};

/// The two sides of the gate, while the device's lock is held.
pub struct Collectives<'a>(&'a mut State);

impl Collectives<'_> {
    /// Offers a collective to the overrides. All ranks get the same answer; on `None`, go on to [`prepare`](Self::prepare).
    #[inline(always)]
    pub fn try_override(&mut self, CommunicatorId(id): CommunicatorId, operation: &Operation) -> Option<Started> {
        self.0.communicators.try_override(id, operation, &mut self.0.layers)
    }

    /// Gives a collective its number, and the generic layer's plan for it.
    #[inline(always)]
    pub fn prepare(
        &mut self,
        CommunicatorId(id): CommunicatorId,
        operation: &Operation,
        origin: Origin,
    ) -> Result<Prepared, Error> {
        self.0.communicators.prepare(id, operation, origin)
    }

    /// Gives a persistent collective overrides of its own, if any might take it. They are [freed](Device::free_persistent).
    pub fn add_persistent(
        &mut self,
        CommunicatorId(id): CommunicatorId,
        prepared: &Prepared,
        call: &Operation,
    ) -> Option<PersistentId> {
        self.0.communicators.add_persistent(id, prepared, call, &mut self.0.layers)
    }

    /// Offers them one start. All ranks get the same answer; on `None`, go on to [`start`](Self::start).
    #[inline(never)]
    pub fn try_persistent(&mut self, id: PersistentId, operation: &Operation) -> Option<Started> {
        self.0.communicators.try_persistent(id, operation, &mut self.0.layers)
    }

    /// Starts a prepared collective on buffers of the shape that it was prepared for.
    #[inline(never)]
    pub fn start(&mut self, prepared: Prepared, send: Region, recv: Region) -> Started {
        let started = self.0.communicators.start(prepared, (send, recv), &mut self.0.layers);
        // It may have failed already, and its caller may not be back for a while.
        self.0.handle_events();
        match started {
            Started::Pending(request) => self.0.layers.messaging.worker.requests.started(request),
            done @ Started::Done(_) => done,
        }
    }
}

impl Device {
    /// Makes a communicator known.
    pub fn create_communicator(&self, context: ContextId, ranks: Arc<RankMap>) -> CommunicatorId {
        self.start(|state| {
            let State { layers, communicators, diagnostics, .. } = state;
            if ranks.spans_jobs {
                diagnostics.contacts.count_connection(&ranks.processes, 1, &mut layers.messaging);
            }
            let id = communicators.create(context, ranks, layers);
            FailurePropagation::on_create(id, communicators, layers);
            if diagnostics.recovery.is_revoked(context) {
                diagnostics.recovery.revoke(context, false, communicators, layers);
            }
            diagnostics.consistency.on_create(id, communicators, layers);
            state.handle_events();
            CommunicatorId(id)
        })
    }

    /// Releases a communicator, once its collectives have completed and its history has been compared.
    pub fn free_communicator(&self, CommunicatorId(id): CommunicatorId) {
        self.start(|state| {
            let State { layers, communicators, diagnostics, .. } = state;
            communicators.table[id].is_freed = true;
            diagnostics.consistency.close_history(id, communicators, layers);
            // A program that only makes and frees communicators may never wait, and so never read its control messages.
            state.progress();
        });
    }

    /// Releases the overrides of a persistent collective, once they are idle.
    pub fn free_persistent(&self, id: PersistentId) {
        self.start(|state| state.communicators.free_persistent(id, &mut state.layers));
    }

    /// Has a communicator's overrides take all that they can, or nothing, and `controls` choose its plans. All its ranks
    /// must do the same, before its first collective.
    pub fn force_selection(&self, CommunicatorId(id): CommunicatorId, uses_overrides: bool, controls: Arc<Controls>) {
        self.start(|state| {
            state.communicators.table[id].overrides.force(uses_overrides);
            state.communicators.table[id].team.set_controls(controls);
        });
    }

    /// Runs `action`, which prepares or starts a collective, under the lock.
    #[inline(always)]
    pub fn with_collectives<R>(&self, action: impl FnOnce(&mut Collectives) -> R) -> R {
        self.start(
            #[inline(always)]
            |state| action(&mut Collectives(state)),
        )
    }

    /// Starts a collective and waits for it.
    #[inline(always)]
    pub fn complete_collective(&self, start: impl FnOnce(&mut Collectives) -> Started) -> Completion {
        self.complete(
            #[inline(always)]
            |state| {
                // Spinning inside the call would hold up other threads and other communicators.
                let may_spin = !state.is_shared() && !state.communicators.has_polled();
                state.layers.spin_count = if may_spin { self.contention.spin_count() } else { 0 };
                let started = start(&mut Collectives(state));
                state.layers.spin_count = 0;
                started
            },
        )
    }

    /// Fails a communicator's collectives on all its ranks, since this one lacks `bytes` of memory to start its part in one.
    #[cold]
    pub fn fail_collectives(&self, context: ContextId, ranks: &RankMap, bytes: usize) {
        let error = Error::NoScratch { peer: self.me(), bytes };
        self.start(|state| {
            state.layers.messaging.worker.events.push_collective_failure(context, error.clone());
            state.handle_events();
            if state.communicators.id_of(context).is_none() {
                // A persistent collective has outlived its communicator.
                FailurePropagation::tell_members(context, &error, (&ranks.processes, ranks.rank), &mut state.layers);
            }
        });
    }
}
