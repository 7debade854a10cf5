//! The progress loop, which every wait, test and blocking call goes through.

use std::time::{Duration, Instant};

use super::file_calls::is_io_thread;
use super::late_peers::IdleTime;
use super::lock::Guard;
use super::periodic::Caller;
use super::{Device, State};
use crate::os::Backoff;
use crate::peer::Addresses;
use crate::request::{Completion, RequestId, Started};
use crate::transport::Network;

/// About what it costs a caller to look at one request.
const LOOK_AT_REQUEST: Duration = Duration::from_nanos(20);
/// Under steady traffic, the progress before a look at all requests lasts as long as this many such looks.
const MOST_SCANS: u32 = 16;
/// A caller with no more requests than this looks at them in less time than a message takes.
const FEW_REQUESTS: usize = 256;

impl Device {
    /// One pass of progress, and then the work that must be done without the lock. Returns whether anything happened.
    #[inline(always)]
    fn pass<'a>(&'a self, mut guard: Guard<'a>) -> (Guard<'a>, bool) {
        let mut busy = guard.progress();
        if !guard.layers.executor.callbacks.is_empty() || guard.wants_address() {
            (guard, busy) = (self.fetch_addresses(self.run_callbacks(guard)), true);
        }
        guard.wakes_sleepers |= busy;
        (guard, busy)
    }

    /// Runs the user's reductions that plans have called for, each without the lock.
    #[inline(never)]
    fn run_callbacks<'a>(&'a self, mut guard: Guard<'a>) -> Guard<'a> {
        if is_io_thread() && !guard.layers.executor.callbacks.is_empty() {
            // They wait for one of the program's threads.
            guard.wakes_sleepers = true;
            drop(guard);
            std::thread::sleep(Duration::from_micros(100));
            return self.lock.acquire();
        }
        while let Some(callback) = guard.layers.executor.callbacks.pop_front() {
            guard.wakes_sleepers = true;
            drop(guard);
            let called = callback.run();
            guard = self.lock.acquire();
            let layers = &mut guard.layers;
            layers.executor.on_callback_returned(&mut layers.messaging, called);
            layers.executor.advance(&mut layers.messaging);
        }
        guard
    }

    /// Looks up the addresses that the network has asked for, each without the lock, and sends what has waited for them.
    #[cold]
    pub(super) fn fetch_addresses<'a>(&'a self, mut guard: Guard<'a>) -> Guard<'a> {
        fn network(state: &mut State) -> Option<&mut Network> {
            state.layers.messaging.transport.network.as_mut()
        }
        while let Some(peer) = network(&mut guard).and_then(|network| network.wanted_addresses().next_wanted()) {
            guard.wakes_sleepers = true;
            drop(guard);
            let address =
                self.launcher.lock().get(peer.number(), Addresses::PMI_KEY).map_err(|error| error.to_string());
            guard = self.lock.acquire();
            // Another thread may have finalized meanwhile.
            if let Some(network) = network(&mut guard) {
                network.insert_address(peer, address);
                if !network.wanted_addresses().has_wanted() {
                    guard.progress();
                }
            }
        }
        guard
    }

    /// Starts an operation for a call that does not wait. A first message to a peer begins to connect before this returns.
    #[inline(always)]
    pub(super) fn start<R>(&self, start: impl FnOnce(&mut State) -> R) -> R {
        self.locked(
            #[inline(always)]
            |mut guard| {
                let result = start(&mut guard);
                if guard.wants_address() {
                    self.fetch_addresses(guard);
                }
                result
            },
        )
    }

    /// Starts an operation and waits for it.
    #[inline(always)]
    pub(super) fn complete(&self, start: impl FnOnce(&mut Guard) -> Started) -> Completion {
        self.locked(
            #[inline(always)]
            |mut guard| match start(&mut guard) {
                Started::Done(completion) => {
                    self.advance_others_holding(guard);
                    completion
                }
                Started::Pending(request) => self.wait_for(guard, request),
            },
        )
    }

    /// Waits for a request, and frees it.
    #[inline(always)]
    pub fn wait(&self, request: RequestId) -> Completion {
        self.locked(
            #[inline(always)]
            |mut guard| match guard.layers.messaging.take(request) {
                Some(completion) => completion,
                None => self.wait_for(guard, request),
            },
        )
    }

    #[inline(never)]
    fn wait_for(&self, mut guard: Guard, request: RequestId) -> Completion {
        // A send that had to be queued may have left within its call.
        if let Some(completion) = guard.layers.messaging.take(request) {
            self.advance_others_holding(guard);
            return completion;
        }
        self.wait_holding(guard, Caller::Waits(None), |state| {
            state.is_complete(request).then(|| state.layers.messaging.take(request))?
        })
    }

    /// MPI promises that a peer's operation completes while this process makes blocking calls, however quickly those end.
    #[inline(always)]
    fn advance_others_holding(&self, mut guard: Guard) {
        #[inline(never)]
        fn pass(device: &Device, guard: Guard) {
            device.pass(guard);
        }
        if guard.is_pass_due() {
            pass(self, guard);
        }
    }

    /// Advances the other operations, for a blocking call that has completed without waiting.
    #[inline(always)]
    pub fn advance_others(&self) {
        self.locked(
            #[inline(always)]
            |mut guard| {
                guard.wakes_sleepers = false;
                self.advance_others_holding(guard);
            },
        );
    }

    /// Makes progress for a caller that is about to look at each of its `requests`, and will then call again for those that
    /// have not completed. It takes time in proportion to that look, so that few looks are needed.
    #[inline]
    pub fn advance_before_scan(&self, requests: usize) {
        if requests > FEW_REQUESTS {
            self.advance_while_busy(requests);
        }
    }

    #[inline(never)]
    fn advance_while_busy(&self, requests: usize) {
        let scan = LOOK_AT_REQUEST * u32::try_from(requests).unwrap_or(u32::MAX);
        let began = Instant::now();
        let mut last_event = began;
        loop {
            let (busy, has_unfinished) = self.locked(|mut guard| {
                guard.wakes_sleepers = false;
                let (guard, busy) = self.pass(guard);
                (busy, guard.has_unfinished())
            });
            let now = Instant::now();
            if busy {
                last_event = now;
            }
            if !has_unfinished || now - last_event > scan || now - began > scan * MOST_SCANS {
                return;
            }
            if !busy && self.contention.is_oversubscribed() {
                self.contention.yield_now();
            }
        }
    }

    /// Makes progress once, and then asks `ready`. A caller that finds nothing yields if ranks outnumber cores.
    pub(super) fn test_state<R>(&self, ready: impl FnOnce(&mut State) -> Option<R>) -> Option<R> {
        let (result, busy) = self.locked(|mut guard| {
            guard.wakes_sleepers = false;
            let (mut guard, busy) = self.pass(guard);
            let result = ready(&mut guard);
            if result.is_none() {
                self.check_periodically(guard, &mut Caller::Tests);
            }
            (result, busy)
        });
        if self.contention.is_oversubscribed() && !busy && result.is_none() {
            self.contention.yield_now();
        }
        result
    }

    /// Makes progress until `ready` has an answer.
    #[inline(always)]
    pub(super) fn wait_for_state<R>(&self, caller: Caller, mut ready: impl FnMut(&mut State) -> Option<R>) -> R {
        self.locked(|mut guard| match ready(&mut guard) {
            Some(result) => {
                self.advance_others_holding(guard);
                result
            }
            None => self.wait_holding(guard, caller, ready),
        })
    }

    #[inline(always)]
    pub(super) fn wait_holding<'a, R>(
        &'a self,
        mut guard: Guard<'a>,
        mut caller: Caller,
        mut ready: impl FnMut(&mut State) -> Option<R>,
    ) -> R {
        let (mut backoff, mut idle) = (Backoff::new(&self.contention), None);
        loop {
            let busy;
            (guard, busy) = self.pass(guard);
            if let Some(&report) = self.on_late_peers.get()
                && !matches!(caller, Caller::Background)
                && !is_io_thread()
            {
                idle.get_or_insert_with(Box::<IdleTime>::default).note(&guard, busy, report);
            }
            if let Some(result) = ready(&mut guard) {
                guard.wakes_sleepers = true;
                return result;
            }
            if busy {
                (guard, _) = self.check_periodically(guard, &mut caller);
                backoff.reset();
            } else if backoff.should_sleep() || backoff.has_stopped_spinning() && matches!(caller, Caller::Background) {
                let (has_checked, has_work);
                (guard, has_checked) = self.check_periodically(guard, &mut caller);
                if has_checked {
                    continue;
                }
                (guard, has_work) = self.sleep(guard, matches!(caller, Caller::Background));
                if has_work {
                    backoff.reset();
                }
            } else {
                drop(guard);
                backoff.pause();
                guard = self.lock.acquire();
                guard.wakes_sleepers = false;
            }
        }
    }
}
