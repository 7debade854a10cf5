//! Sends, receives and probes.
//!
//! Every binding, form and thread level comes through these functions. The fast path is their first branch. A process
//! that needs no lock runs it inline; any other runs it as soon as it has the lock.

use std::hint::cold_path;

use super::periodic::Caller;
use super::{Device, State};
use crate::context::{Channel, ContextId};
use crate::diagnostics::Awaiting;
use crate::memory::{Region, memcheck};
use crate::pt2pt::{self, Destination, MatchedMessage, Pattern, Receive};
use crate::request::{Completion, Started};

/// Runs a slow path out of line. Its arguments and its result then pass through memory only if it is taken.
#[inline(always)]
fn outlined<R>(slow_path: impl FnOnce() -> R) -> R {
    #[inline(never)]
    fn call<R>(slow_path: impl FnOnce() -> R) -> (R,) {
        (slow_path(),)
    }
    cold_path();
    call(slow_path).0
}

impl State {
    /// Returns whether the message has left by the fast path.
    #[inline(always)]
    fn inject(&mut self, to: Destination, data: &Region, is_synchronous: bool) -> bool {
        match data.iovec() {
            Some(payload) if !is_synchronous => self.layers.messaging.inject(to, payload),
            _ => false,
        }
    }

    /// The fast path of a blocking receive. Polling for one message alone would hold up other operations.
    #[inline(always)]
    fn poll_receive(&mut self, pattern: Pattern, into: &Region, spins: impl FnOnce() -> u32) -> Option<Completion> {
        if self.has_unfinished_collective() {
            return None;
        }
        let (rank, tag, bytes) = self.layers.messaging.poll_receive(pattern, into.iovec()?, spins)?;
        Some(Completion { rank, tag, bytes, ..Completion::default() })
    }

    #[inline(always)]
    fn receive(&mut self, pattern: Pattern, into: Region) -> Started {
        self.layers.messaging.receive(Receive::new(pattern, into), pt2pt::Caller)
    }

    fn probe(&mut self, pattern: &Pattern) -> Option<Completion> {
        self.diagnostics.hangs.awaiting.set(Awaiting::Probe(*pattern));
        self.layers.messaging.probe(pattern)
    }
}

impl Device {
    /// A blocking send. A synchronous one completes only after its receive has matched.
    #[inline(always)]
    pub fn send(&self, to: Destination, data: Region, is_synchronous: bool) -> Completion {
        memcheck::check(&data);
        let has_other_work = self.if_lock_is_unneeded(
            #[inline(always)]
            |state| {
                if state.inject(to, &data, is_synchronous) {
                    Some(state.has_unfinished() | state.layers.messaging.worker.needs_flush)
                } else {
                    None
                }
            },
        );
        match has_other_work {
            // With nothing else to do no pass is needed, since a sender that never polls runs out of credits.
            Some(false) => {}
            Some(true) => outlined(move || self.advance_others()),
            None => return outlined(move || self.send_with_lock(to, &data, is_synchronous)),
        }
        Completion::default()
    }

    fn send_with_lock(&self, to: Destination, data: &Region, is_synchronous: bool) -> Completion {
        self.complete(|state| self.send_holding(state, to, data, is_synchronous))
    }

    /// Starts a [`send`](Self::send).
    #[inline(always)]
    pub fn start_send(&self, to: Destination, data: Region, is_synchronous: bool) -> Started {
        memcheck::check(&data);
        let sent = self.if_lock_is_unneeded(
            #[inline(always)]
            |state| state.inject(to, &data, is_synchronous).then_some(()),
        );
        match sent {
            Some(()) => Started::Done(Completion::default()),
            None => outlined(move || self.start_send_with_lock(to, &data, is_synchronous)),
        }
    }

    /// As [`start_send`](Self::start_send), where more follow. It may not leave before [`end_batch`](Self::end_batch).
    #[inline]
    pub fn start_send_in_batch(&self, to: Destination, data: Region, is_synchronous: bool) -> Started {
        memcheck::check(&data);
        self.start(|state| {
            let is_bundled = state.layers.messaging.worker.bundles_for(to.peer);
            if !is_bundled && state.inject(to, &data, is_synchronous) {
                return Started::Done(Completion::default());
            }
            state.layers.messaging.bundling(is_bundled, |messaging| messaging.send(to, &data, is_synchronous))
        })
    }

    /// Sends what a batch has held back.
    #[inline]
    pub fn end_batch(&self) {
        self.start(|state| state.layers.messaging.flush());
    }

    fn start_send_with_lock(&self, to: Destination, data: &Region, is_synchronous: bool) -> Started {
        self.start(|state| self.send_holding(state, to, data, is_synchronous))
    }

    #[inline(always)]
    fn send_holding(&self, state: &mut State, to: Destination, data: &Region, is_synchronous: bool) -> Started {
        if self.lock.is_needed() && state.inject(to, data, is_synchronous) {
            return Started::Done(Completion::default());
        }
        state.layers.messaging.send(to, data, is_synchronous)
    }

    /// A blocking receive.
    #[inline(always)]
    pub fn receive(&self, pattern: Pattern, into: Region) -> Completion {
        let received = self.if_lock_is_unneeded(
            #[inline(always)]
            |state| state.poll_receive(pattern, &into, || self.contention.spin_count()),
        );
        match received {
            Some(completion) => completion,
            None => outlined(move || self.receive_with_lock(pattern, into)),
        }
    }

    fn receive_with_lock(&self, pattern: Pattern, into: Region) -> Completion {
        self.complete(|state| {
            // Spinning with the mutex would hold up the other threads.
            let spins = if state.is_shared() { 0 } else { self.contention.spin_count() };
            let received = if self.lock.is_needed() { state.poll_receive(pattern, &into, || spins) } else { None };
            received.map_or_else(|| state.receive(pattern, into), Started::Done)
        })
    }

    /// Starts a [`receive`](Self::receive).
    #[inline(always)]
    pub fn start_receive(&self, pattern: Pattern, into: Region) -> Started {
        let mut into = Some(into);
        let posted = self.if_lock_is_unneeded(
            #[inline(always)]
            |state| {
                let messaging = &mut state.layers.messaging;
                let into = into.take_if(|_| messaging.must_post(pattern))?;
                Some(messaging.post(Receive::new(pattern, into), pt2pt::Caller))
            },
        );
        match (posted, into) {
            (_, Some(into)) => outlined(move || self.start(|state| state.receive(pattern, into))),
            (posted, None) => Started::Pending(posted.expect("the buffer has gone into a receive")),
        }
    }

    /// Starts a receive, into memory without gaps, whose message is not lost if it is [cancelled](super::Requests::restore).
    pub fn start_restorable_receive(&self, pattern: Pattern, into: Region) -> Started {
        self.start(|state| state.layers.messaging.receive_restorable(pattern, into))
    }

    /// Waits for a message, and starts to receive it, with no other thread coming between. `allocate` is given the message's
    /// size, under the lock, and says where to put it. If it fails, the message stays.
    pub fn start_measured_receive<E>(
        &self,
        pattern: Pattern,
        mut allocate: impl FnMut(usize) -> Result<Region, E>,
    ) -> Result<Started, E> {
        let started = self.wait_for_state(Caller::Waits(None), |state| {
            let found = state.probe(&pattern)?;
            Some(if found.error.is_some() {
                Ok(Started::Done(found))
            } else {
                allocate(found.bytes).map(|into| state.receive(pattern, into))
            })
        });
        // The answer to an RTS may need the sender's address.
        self.start(|_| started)
    }

    /// Describes the message that a receive with `pattern` would take. Unless it `is_blocking`, there may be none.
    pub fn probe(&self, pattern: Pattern, is_blocking: bool) -> Option<Completion> {
        self.look_for(is_blocking, |state| state.probe(&pattern))
    }

    /// As [`probe`](Self::probe), and takes the message out of reach of other receives, unless the result is an error.
    pub fn matched_probe(&self, pattern: Pattern, is_blocking: bool) -> Option<(Completion, Option<MatchedMessage>)> {
        self.look_for(is_blocking, |state| {
            Some((state.probe(&pattern)?, state.layers.messaging.take_matched(&pattern)))
        })
    }

    fn look_for<R>(&self, is_blocking: bool, ready: impl FnMut(&mut State) -> Option<R>) -> Option<R> {
        if is_blocking { Some(self.wait_for_state(Caller::Waits(None), ready)) } else { self.test_state(ready) }
    }

    /// Waits for the sends and receives in `context` that have been [detached](super::Requests::detach).
    pub fn wait_for_detached(&self, context: ContextId) {
        // It keeps its place, so that no transfer is looked at again after it has completed.
        let mut cursor = 0;
        self.wait_for_state(Caller::Waits(None), |state| {
            let next = state.layers.messaging.next_detached(context.channel(Channel::PointToPoint), cursor);
            next.inspect(|&id| cursor = id).is_none().then_some(())
        });
    }
}
