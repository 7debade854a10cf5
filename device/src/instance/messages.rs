//! Sends, receives and probes.
//!
//! Every binding, form and thread level comes through these functions. The fast path is their first branch, and the rest
//! is not inlined, so that it takes none of the fast path's registers.

use super::periodic::Caller;
use super::{Device, State};
use crate::context::{Channel, ContextId};
use crate::diagnostics::Awaiting;
use crate::memory::{Region, memcheck};
use crate::pt2pt::{self, Destination, MatchedMessage, Pattern, Receive};
use crate::request::{Completion, Started};

impl State {
    fn probe(&mut self, pattern: &Pattern) -> Option<Completion> {
        self.diagnostics.hangs.awaiting.set(Awaiting::Probe(*pattern));
        self.layers.messaging.probe(pattern)
    }

    #[inline(always)]
    fn receive(&mut self, pattern: Pattern, into: Region) -> Started {
        self.layers.messaging.receive(Receive::new(pattern, into), pt2pt::Caller)
    }
}

impl Device {
    /// The fast path of a send. If the message has left, returns whether other operations are in flight.
    #[inline(always)]
    fn inject(&self, to: Destination, data: &Region, is_synchronous: bool) -> Option<bool> {
        memcheck::check(data);
        let payload = data.iovec().filter(|_| !is_synchronous)?;
        self.locked_briefly(
            #[inline(always)]
            move |state| state.layers.messaging.inject(to, payload).then(|| state.has_unfinished()),
        )
    }

    /// A blocking send. A synchronous one completes only after its receive has matched.
    #[inline(always)]
    pub fn send(&self, to: Destination, data: Region, is_synchronous: bool) -> Completion {
        #[inline(never)]
        fn slow_path(device: &Device, to: Destination, data: Region, is_synchronous: bool) -> Completion {
            device.complete(|state| state.layers.messaging.send(to, &data, is_synchronous))
        }
        #[cold]
        #[inline(never)]
        fn advance_others(device: &Device) {
            device.advance_others();
        }
        match self.inject(to, &data, is_synchronous) {
            // With nothing in flight no pass is needed, since a sender that never polls runs out of credits.
            Some(false) => {}
            Some(true) => advance_others(self),
            None => return slow_path(self, to, data, is_synchronous),
        }
        Completion::default()
    }

    /// Starts a [`send`](Self::send).
    #[inline(always)]
    pub fn start_send(&self, to: Destination, data: Region, is_synchronous: bool) -> Started {
        #[inline(never)]
        fn slow_path(device: &Device, to: Destination, data: Region, is_synchronous: bool) -> Started {
            device.start(|state| state.layers.messaging.send(to, &data, is_synchronous))
        }
        match self.inject(to, &data, is_synchronous) {
            Some(_) => Started::Done(Completion::default()),
            None => slow_path(self, to, data, is_synchronous),
        }
    }

    /// A blocking receive.
    #[inline(always)]
    pub fn receive(&self, pattern: Pattern, into: Region) -> Completion {
        #[inline(never)]
        fn slow_path(device: &Device, pattern: Pattern, into: Region) -> Completion {
            device.complete(|state| state.receive(pattern, into))
        }
        let polled = into.iovec().and_then(
            #[inline(always)]
            |buffer| {
                self.locked_briefly(
                    #[inline(always)]
                    move |state| {
                        // Polling for one message alone would hold up other operations, and spinning other threads.
                        if state.has_unfinished() {
                            return None;
                        }
                        let spins = if state.is_shared() { 0 } else { self.contention.spin_count() };
                        state.layers.messaging.poll_receive(pattern, buffer, spins)
                    },
                )
            },
        );
        match polled {
            Some((rank, tag, bytes)) => Completion { rank, tag, bytes, ..Completion::default() },
            None => slow_path(self, pattern, into),
        }
    }

    /// Starts a [`receive`](Self::receive).
    #[inline(always)]
    pub fn start_receive(&self, pattern: Pattern, into: Region) -> Started {
        self.locked_briefly(
            #[inline(always)]
            move |state| state.receive(pattern, into),
        )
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
        self.wait_for_state(Caller::Waits(None), |state| {
            let found = state.probe(&pattern)?;
            Some(if found.error.is_some() {
                Ok(Started::Done(found))
            } else {
                allocate(found.bytes).map(|into| state.receive(pattern, into))
            })
        })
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
