//! What a caller that waits does four times a second: it reads the notices of the launcher and the monitor, looks for mismatches and for peers
//! on its host that have died, reports its wait state if asked, and ends the job if it has waited too long.

use std::time::{Duration, Instant};

use rankwise_pmi::monitor::{MOST_LISTED, ToMonitor, ToRank};
use rankwise_pmi::{Notice, WaitState};
use rustix::time::{ClockId, clock_gettime};

use super::file_calls::is_io_thread;
use super::lock::Guard;
use super::{Device, State};
use crate::diagnostics::FailurePropagation;
use crate::os::{Monitor, renew_call};
use crate::peer::PeerId;
use crate::pt2pt::HeldBack;

/// No sleep is longer.
pub(super) const PERIOD: Duration = Duration::from_millis(250);
/// How long a wait lasts before its rank looks whether its peers on the host live. A launcher that knows reports sooner.
const LIVENESS_DELAY: Duration = Duration::from_secs(1);
/// How long a rank that ends the job waits for the others' wait states.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(2);
/// A rank that has been asked for its wait state leaves it to the asker to end the job, for this long.
const ASKER_PRIORITY: Duration = Duration::from_secs(30);

/// The checks whose time grows with the program's requests take no more than one part in this many of a wait.
const CHECK_SHARE: u32 = 20;
/// How long a full unexpected queue holds up a send before a rank says so, if it waits for that sender, and if not.
const HELD_BACK_IN_CYCLE: Duration = Duration::from_secs(2);
const HELD_BACK: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct Periodic {
    /// By the coarse clock, which costs a few nanoseconds.
    due: Duration,
    /// When the checks for stalls, mismatches and dead peers are next due, by the same clock.
    checks_due: Duration,
    checks_made: u32,
    /// Which send has been the oldest to wait for room here, and since when.
    held_back: Option<(u64, Instant)>,
    has_warned_of_limit: bool,
    /// Whether the monitor waits for this process's wait state.
    is_asked_by_monitor: bool,
    /// Whether a question was left unanswered at the last check.
    was_asked: bool,
    /// When the caller's tests began to find nothing, and the latest check at which one did.
    testing: Option<[Instant; 2]>,
}

impl Periodic {
    pub(super) fn make_due(&mut self) {
        self.due = Duration::ZERO;
    }
}

/// Who is making progress.
pub(super) enum Caller {
    /// A call of the program's that blocks, and the time of its first check.
    Waits(Option<Instant>),
    /// One that does not block.
    Tests,
    /// A progress thread. It says nothing of where the program is.
    Background,
}

fn coarse_now() -> Duration {
    clock_gettime(ClockId::MonotonicCoarse).try_into().unwrap_or_default()
}

fn cpu_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}

impl State {
    fn wait_state(&self, waited: Duration) -> WaitState {
        self.diagnostics.hangs.wait_state(waited, &self.communicators, &self.layers)
    }

    fn is_asked(&self) -> bool {
        self.periodic.is_asked_by_monitor || self.diagnostics.hangs.is_asked()
    }

    /// Looks for trouble that a transport does not report when polled. A caller that has waited long gives the peers that
    /// it waits for, or none for all.
    fn check_transports(&mut self, awaited: Option<&[PeerId]>, is_on_this_host: impl Fn(PeerId) -> bool) {
        let messaging = &mut self.layers.messaging;
        if let Some(network) = &mut messaging.transport.network {
            // No route lies between the ranks of one host, so one that does not answer is only busy.
            network.warn_of_unconnected(|peer| !is_on_this_host(peer) && !messaging.worker.has_only_control_for(peer));
        }
        if let (router, mut handler) = messaging.with_handler()
            && let Some(network) = &mut router.network
        {
            network.check_timeouts(&mut handler);
        }
        let Some(shm) = &mut messaging.transport.shm else { return };
        shm.skip_abandoned_cell(&messaging.transport.other_jobs);
        for peer in awaited.map(|awaited| shm.dead_among(awaited)).unwrap_or_default() {
            messaging.worker.fail_peer(peer, "its process has ended".to_owned());
        }
    }
}

impl Device {
    /// Makes the checks if they are due. The caller has just asked for what it wants, in vain. Returns whether to ask again.
    #[inline]
    pub(super) fn check_periodically<'a>(&'a self, mut guard: Guard<'a>, caller: &mut Caller) -> (Guard<'a>, bool) {
        let is_wanted = guard.is_asked() && !matches!(caller, Caller::Background);
        // Another thread may be the one that makes every check.
        let is_timed = self.timeout.is_some() && matches!(caller, Caller::Waits(_));
        let is_due = coarse_now() >= guard.periodic.due;
        if (is_due || is_wanted || is_timed) && !guard.is_closed() {
            guard = self.check(guard, caller, is_due);
        }
        let is_open = !guard.is_closed();
        (guard, is_due && is_open)
    }

    #[cold]
    fn check<'a>(&'a self, mut guard: Guard<'a>, caller: &mut Caller, is_due: bool) -> Guard<'a> {
        let (now, periodic) = (Instant::now(), &mut guard.periodic);
        let caller = if is_io_thread() { &mut Caller::Background } else { caller };
        let waited = match caller {
            Caller::Waits(since) => Some(now - *since.get_or_insert(now)),
            Caller::Tests => {
                let since =
                    periodic.testing.filter(|&[_, last]| now - last < 4 * PERIOD).map_or(now, |[since, _]| since);
                periodic.testing = Some([since, now]);
                Some(now - since)
            }
            Caller::Background => None,
        };
        let was_asked = periodic.was_asked;
        if is_due {
            periodic.due = coarse_now() + PERIOD * 4 / 5;
            self.read_notices(&mut guard);
            if waited.is_some() {
                renew_call();
            }
            if coarse_now() >= guard.periodic.checks_due {
                self.check_for_stalls(&mut guard, waited, now);
            }
            guard.handle_events();
        }
        if let Some(waited) = waited.filter(|_| guard.is_asked()) {
            let mut wait_state = self.wait_state(&guard, waited);
            wait_state.is_blocked &= matches!(caller, Caller::Waits(_));
            self.answer(&mut guard, &wait_state, now);
        }
        // A thread that waits in the device has had a period in which to answer.
        if is_due
            && was_asked
            && guard.is_asked()
            && let Some(wait_state) = self.file_calls.in_file_system()
        {
            self.answer(&mut guard, &wait_state, now);
        }
        if is_due {
            guard.periodic.was_asked = guard.is_asked();
        }
        let overdue = waited.filter(|&waited| {
            matches!(caller, Caller::Waits(_)) && self.time_limit().is_some_and(|limit| waited >= limit)
        });
        if let Some(waited) = overdue
            && guard.diagnostics.hangs.last_query().is_none_or(|asked| now - asked > ASKER_PRIORITY)
        {
            self.end_the_job(guard, waited);
        }
        guard.wakes_sleepers |= is_due;
        guard
    }

    fn wait_state(&self, state: &State, waited: Duration) -> WaitState {
        self.file_calls.explain(state.wait_state(waited), self.launcher.rank)
    }

    fn read_notices(&self, state: &mut State) {
        while let Some(Notice::Lost { rank, cause }) = self.next_notice() {
            state.diagnostics.failures.note_reporting_launcher();
            self.lose_ranks(&[rank], &cause, state);
        }
        while let Some(message) = self.monitor.as_ref().and_then(Monitor::receive) {
            match message {
                ToRank::StatusQuery => state.periodic.is_asked_by_monitor = true,
                ToRank::Lost(ranks, cause) => self.lose_ranks(&ranks, &cause, state),
            }
        }
    }

    /// The `ranks` are all of one host.
    fn lose_ranks(&self, ranks: &[u32], cause: &str, state: &mut State) {
        let Some(label) = ranks.first().and_then(|&rank| self.hosts.get(rank as usize)) else { return };
        let host = (0..).zip(&self.hosts).filter(|&(_, host)| host == label).map(|(rank, _)| PeerId::of_rank(rank));
        let lost = ranks.iter().map(|&rank| PeerId::of_rank(rank)).filter(|&peer| peer != self.me());
        FailurePropagation::on_report(lost, cause, &Vec::from_iter(host), &mut state.layers);
    }

    /// While another thread has the PMI client, notices wait for the next check.
    fn next_notice(&self) -> Option<Notice> {
        let heard = self.launcher.try_lock().map(|mut client| client.barrier_test().and_then(|_| client.notice()))?;
        heard.unwrap_or_else(|error| self.launcher.abort(1, Some(&error.to_string())))
    }

    /// Looks for what no message announces: mismatches, dead peers, and sends that a full unexpected queue holds up.
    fn check_for_stalls(&self, state: &mut State, waited: Option<Duration>, now: Instant) {
        let began = cpu_time();
        state.diagnostics.consistency.check_stalls(now, &mut state.communicators, &mut state.layers);
        if state.has_one_sided() {
            state.one_sided(|rma| rma.review_lock_queues());
        }
        state.periodic.checks_made = state.periodic.checks_made.wrapping_add(1);
        let awaited: Option<Vec<_>> = match waited {
            Some(waited) => (waited >= LIVENESS_DELAY)
                .then(|| state.wait_state(waited).awaited.into_iter().map(PeerId::of_rank).collect()),
            // It may wait for any peer, on behalf of a task or of a call whose check it is making.
            None => state.periodic.checks_made.is_multiple_of(4).then(Vec::new),
        };
        if let Some((waited, awaited)) = waited.zip(awaited.as_deref()) {
            self.warn_of_full_queue(state, waited, awaited, now);
        }
        if let Some((monitor, awaited)) =
            self.monitor.as_ref().filter(|monitor| monitor.watches).zip(awaited.as_deref())
            && state.periodic.checks_made.is_multiple_of(4)
            && (waited.is_some() || state.has_unfinished())
        {
            monitor.send(&ToMonitor::Watch(awaited.iter().map(|peer| peer.number()).take(MOST_LISTED).collect()));
        }
        let host = self.hosts.get(self.launcher.rank as usize);
        self.check_spawned_jobs(state);
        state.review_contacts();
        state.check_transports(awaited.as_deref(), |peer| self.hosts.get(peer.index()) == host);
        state.periodic.checks_due = coarse_now() + cpu_time().saturating_sub(began) * CHECK_SHARE;
    }

    /// The ranks may be waiting for something else that takes long, so this is a warning and not an error.
    fn warn_of_full_queue(&self, state: &mut State, waited: Duration, awaited: &[PeerId], now: Instant) {
        let Some(HeldBack { oldest, senders, limit_bytes }) = state.layers.messaging.held_back() else { return };
        let periodic = &mut state.periodic;
        let (_, since) =
            *periodic.held_back.insert(periodic.held_back.filter(|held| held.0 == oldest).unwrap_or((oldest, now)));
        let in_cycle = senders.iter().find(|sender| awaited.binary_search(sender).is_ok());
        let delay = if in_cycle.is_some() { HELD_BACK_IN_CYCLE } else { HELD_BACK };
        if waited.min(now - since) >= delay && !std::mem::replace(&mut periodic.has_warned_of_limit, true) {
            eprintln!(
                "rankwise: warning: rank {} has used all {limit_bytes} bytes that it gives to messages that come before \
                 their receives, so a short send of rank {} waits for its receive, and this rank has waited for {} s \
                 without posting that. Post receives sooner, or raise RANKWISE_UNEXPECTED_LIMIT",
                self.launcher.rank,
                in_cycle.unwrap_or(&senders[0]),
                waited.as_secs()
            );
        }
    }

    /// Gives the wait state to the peers and the monitor, as far as they have asked for it.
    fn answer(&self, state: &mut State, wait_state: &WaitState, now: Instant) {
        state.diagnostics.hangs.answer(wait_state, now, &mut state.layers);
        if std::mem::take(&mut state.periodic.is_asked_by_monitor)
            && let Some(monitor) = &self.monitor
        {
            let mut short = wait_state.clone();
            short.is_blocked &= short.awaited.len() <= MOST_LISTED;
            short.awaited.truncate(MOST_LISTED);
            monitor.send(&ToMonitor::WaitState(short));
        }
    }

    /// Ranks that began to wait together reach it in turn, within a second, so that few of them ask all the others.
    fn time_limit(&self) -> Option<Duration> {
        Some(self.timeout? + Duration::from_secs(1) * self.launcher.rank / self.launcher.size)
    }

    #[cold]
    fn end_the_job<'a>(&'a self, mut guard: Guard<'a>, waited: Duration) -> ! {
        let (asked, wait_state) = (Instant::now(), self.wait_state(&guard, waited));
        let State { diagnostics, layers, .. } = &mut *guard;
        diagnostics.hangs.ask_all(asked, layers);
        let timeout = ANSWER_TIMEOUT + Duration::from_millis(2) * self.launcher.size;
        while guard.diagnostics.hangs.answers().contains(&None) && asked.elapsed() < timeout {
            guard = self.fetch_addresses(guard);
            if !guard.progress() {
                std::thread::sleep(Duration::from_millis(1));
            }
            self.answer(&mut guard, &wait_state, Instant::now());
        }
        let limit = self.timeout.unwrap_or_default().as_secs();
        let report = rankwise_pmi::hang_report(guard.diagnostics.hangs.answers());
        self.launcher.abort(
            1,
            Some(&format!("a call has waited for RANKWISE_TIMEOUT={limit} seconds, so the job ends\n{report}")),
        )
    }
}
