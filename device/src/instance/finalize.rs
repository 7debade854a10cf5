//! Leaving the job.

use std::time::{Duration, Instant};

use rankwise_pmi::monitor::ToMonitor;

use super::periodic::Caller;
use super::{Device, State};
use crate::diagnostics::{Awaiting, describe_unreceived};
use crate::error::Error;
use crate::transport::Transport;

/// How long a rank waits for its last frames to leave once a peer has failed, and for the others' final histories.
const LAST_MESSAGES_TIMEOUT: Duration = Duration::from_secs(2);
/// How long it waits for a barrier that a failed rank may never enter.
const BARRIER_TIMEOUT: Duration = Duration::from_secs(10);

impl Device {
    /// Lets peers refuse the sends that they will never receive. The program can start no send after this.
    pub fn begin_finalize(&self) {
        self.start(|state| state.layers.messaging.begin_finalize());
    }

    /// Delivers all that was sent, waits for all ranks to get here, and closes the network and the launcher's connection.
    /// A mismatch that no call has reported is its error. Calls that other threads are blocked in return errors.
    ///
    /// Closing an endpoint discards what is in flight, so each rank keeps up progress until all have finished.
    pub fn finalize(&self) -> Result<(), Error> {
        self.stop_progress_thread();
        self.begin_finalize();
        self.start(|state| {
            state.diagnostics.consistency.close_histories(&mut state.communicators, &mut state.layers);
            state.handle_events();
        });
        if self.launcher.lock().barrier_times_out() {
            self.wait_in_finalize(|state| state.have_all_entered().then_some(()));
        }
        self.wait_for_other_jobs(State::is_drained);
        self.start(|state| state.diagnostics.contacts.say_goodbye(&mut state.layers.messaging));
        self.wait_for_other_jobs(|state| {
            state.is_drained() && state.diagnostics.contacts.have_all_answered(&state.layers.messaging)
        });
        self.wait_briefly(|state| state.layers.messaging.transport.flush());
        let met = self.barrier();
        if met.is_ok() {
            let mut cursor = 0;
            self.wait_briefly(|state| state.diagnostics.consistency.is_finished(&state.communicators, &mut cursor));
        }
        let warning = self.locked(|mut state| {
            let warning = state.close(met.is_ok());
            // Each error takes memory, which a program that has run out of it cannot spare for nobody to read.
            if self.lock.is_needed() {
                state.fail_unfinished(met.is_ok());
            }
            warning
        });
        if let Some(warning) = warning {
            eprintln!("rankwise: warning: {warning}");
        }
        met?;
        self.monitor.iter().for_each(|monitor| monitor.send(&ToMonitor::Finalized));
        self.launcher.lock().finalize()?;
        self.locked(|state| {
            let unreported = state
                .communicators
                .failures()
                .find(|each| !each.is_reported && matches!(each.error, Error::Mismatch(_)));
            unreported.map_or(Ok(()), |failure| Err(failure.error.clone()))
        })
    }

    /// A launcher that reports failures leaves the failed ranks out of its barrier. Any other would wait for them for ever.
    fn barrier(&self) -> Result<(), Error> {
        self.launcher.lock().barrier_enter()?;
        let mut failed_since = None;
        self.wait_in_finalize(|state| match self.launcher.try_lock()?.barrier_test() {
            Ok(true) => Some(Ok(())),
            Ok(false) => {
                let failure = state.diagnostics.failures.unannounced_peer_failure()?;
                (failed_since.get_or_insert_with(Instant::now).elapsed() > BARRIER_TIMEOUT)
                    .then(|| Err(failure.clone()))
            }
            Err(error) => Some(Err(error.into())),
        })
    }

    fn wait_for_other_jobs(&self, mut is_done: impl FnMut(&mut State) -> bool) {
        let since = Instant::now();
        self.wait_in_finalize(|state| {
            if since.elapsed() > LAST_MESSAGES_TIMEOUT {
                state.diagnostics.contacts.give_up_on_silent(since.elapsed(), &mut state.layers.messaging);
            }
            is_done(state).then_some(())
        });
    }

    /// Pushes out the frames that are queued here or in a transport, for a caller that may not be back for long. A peer that
    /// takes none holds it up only briefly.
    pub fn flush_frames(&self) {
        self.wait_briefly(|state| {
            !state.layers.messaging.worker.needs_flush && state.layers.messaging.transport.flush()
        });
    }

    fn wait_briefly(&self, mut is_done: impl FnMut(&mut State) -> bool) {
        let since = Instant::now();
        self.wait_in_finalize(|state| (is_done(state) || since.elapsed() > LAST_MESSAGES_TIMEOUT).then_some(()));
    }

    fn wait_in_finalize<R>(&self, mut ready: impl FnMut(&mut State) -> Option<R>) -> R {
        self.wait_for_state(Caller::Waits(None), |state| {
            state.diagnostics.hangs.awaiting.set(Awaiting::Finalize);
            ready(state)
        })
    }
}

impl State {
    /// Whether all ranks are in finalize. After a failure some may never be, and the launcher's barrier decides.
    fn have_all_entered(&mut self) -> bool {
        let messaging = &mut self.layers.messaging;
        let has_failed = !messaging.worker.failures().is_empty() || self.communicators.has_failures();
        self.diagnostics.finalize_barrier.advance(messaging, has_failed)
    }

    /// Whether no peer is owed anything. What a transport has for a peer that has failed may never leave.
    fn is_drained(&mut self) -> bool {
        let messaging = &mut self.layers.messaging;
        self.communicators.active() == 0
            && messaging.is_drained()
            && !messaging.worker.has_one_sided_work
            && (messaging.transport.flush() || !messaging.worker.failures().is_empty())
    }

    /// Closes the network. Returns a warning if messages were never received.
    ///
    /// Unless all ranks `have_met`, frames may still be arriving, and the network is only left unused.
    fn close(&mut self, have_met: bool) -> Option<String> {
        // rxm crashes if its endpoint is closed over a frame that has arrived and has not been polled.
        while self.progress() {}
        self.final_traffic = Some(self.traffic());
        let messaging = &mut self.layers.messaging;
        // After a failure, messages that nobody receives are to be expected.
        let is_sound = messaging.worker.failures().is_empty() && !self.communicators.has_failures();
        std::mem::forget(messaging.transport.network.take_if(|_| !have_met));
        messaging.transport.network = None;
        let unreceived = messaging.close();
        self.layers.executor.close(messaging);
        (is_sound && !unreceived.is_empty()).then(|| describe_unreceived(messaging.worker.peers.me(), &unreceived))
    }

    /// Fails whatever other threads still wait for, once the device is [closed](Self::close) with this `have_met`.
    fn fail_unfinished(&mut self, have_met: bool) {
        self.layers.messaging.fail_unfinished(have_met);
        if self.has_one_sided() {
            self.one_sided(|rma| rma.fail_unfinished(have_met));
        }
        for id in Vec::from_iter(self.communicators.table.iter().map(|(id, _)| id)) {
            self.communicators.fail_overrides(id, &Error::Finalized, &mut self.layers);
        }
        while self.progress() {}
    }
}
