//! What a caller that waits does a few times a second: it hears the launcher, looks for mismatches and for neighbours
//! that have died, says where it is if asked, and ends the job if it has waited too long.

use std::time::{Duration, Instant};

use rankwise_pmi::Notice;
use rustix::time::{ClockId, clock_gettime};

use super::{Device, Guard, State};
use crate::Engine;
use crate::protocol::HeldBack;

/// No sleep is longer.
pub(super) const PERIOD: Duration = Duration::from_millis(250);
/// How long a wait lasts before its rank looks whether its neighbours live. A launcher that knows has the first say.
const CONCERN: Duration = Duration::from_secs(1);
/// How long a rank that ends the job waits for the others to say where they are.
const HEARING: Duration = Duration::from_secs(2);
/// A rank that has been asked leaves the ending to the asker for this long.
const DEFERENCE: Duration = Duration::from_secs(30);

/// The checks whose time grows with the program's requests take no more than one part in this many of a wait.
const CHECK_SHARE: u32 = 20;
/// How long a full unexpected queue holds up a send before a rank says so, if it waits for that sender, and if not.
const HELD_BACK_IN_CYCLE: Duration = Duration::from_secs(2);
const HELD_BACK: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct Watch {
    /// By the coarse clock, which costs a few nanoseconds.
    due: Duration,
    /// When the checks for stalls, mismatches and dead neighbours are next due, by the same clock.
    checks_due: Duration,
    rounds: u32,
    /// Which send has been the oldest to wait for room here, and since when.
    held_back: Option<(u64, Instant)>,
    has_warned_of_limit: bool,
    /// Whether the launcher waits for this process's whereabouts.
    is_asked: bool,
    /// When the caller's tests began to find nothing, and the latest round in which one did.
    testing: Option<[Instant; 2]>,
}

impl Watch {
    /// Has the next look do a round.
    pub(super) fn hasten(&mut self) {
        self.due = Duration::ZERO;
    }
}

/// Who looks.
pub(super) enum Caller {
    /// A call of the program's that blocks, and the time of its first round.
    Waits(Option<Instant>),
    /// One that does not block.
    Tests,
    /// A thread that makes progress in the background. It says nothing of where the program is.
    Serves,
}

fn coarse_now() -> Duration {
    clock_gettime(ClockId::MonotonicCoarse).try_into().unwrap_or_default()
}

fn cpu_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}

impl Device {
    /// Does a round if one is due. The caller has just asked for what it wants, in vain. Returns whether to ask again.
    #[inline]
    pub(super) fn look<'a>(&'a self, mut guard: Guard<'a>, caller: &mut Caller) -> (Guard<'a>, bool) {
        let State { watch, engine, .. } = guard.state();
        let is_wanted = (watch.is_asked || engine.is_asked()) && !matches!(caller, Caller::Serves);
        // Another thread may be the one that does every round.
        let is_timed = self.timeout.is_some() && matches!(caller, Caller::Waits(_));
        let is_due = coarse_now() >= watch.due;
        if (is_due || is_wanted || is_timed) && !engine.is_closed() {
            guard = self.round(guard, caller, is_due);
        }
        let is_open = !guard.engine().is_closed();
        (guard, is_due && is_open)
    }

    #[cold]
    fn round<'a>(&'a self, mut guard: Guard<'a>, caller: &mut Caller, is_due: bool) -> Guard<'a> {
        let (now, State { watch, engine, .. }) = (Instant::now(), guard.state());
        let waited = match caller {
            Caller::Waits(since) => Some(now - *since.get_or_insert(now)),
            Caller::Tests => {
                let since = watch.testing.filter(|&[_, last]| now - last < 4 * PERIOD).map_or(now, |[since, _]| since);
                watch.testing = Some([since, now]);
                Some(now - since)
            }
            Caller::Serves => None,
        };
        if is_due {
            watch.due = coarse_now() + PERIOD * 4 / 5;
            while let Some(notice) = self.next_notice() {
                match notice {
                    Notice::StatusQuery => watch.is_asked = true,
                    Notice::Lost { rank, cause } => engine.hear_of_loss(rank, cause, &self.hosts),
                }
            }
            if coarse_now() >= watch.checks_due {
                self.check(guard.state(), waited, now);
            }
        }
        if let Some(waited) = waited {
            self.answer(guard.state(), waited, now);
        }
        let is_overdue = matches!(caller, Caller::Waits(_))
            && waited.zip(self.patience()).is_some_and(|(waited, limit)| waited >= limit);
        if is_overdue && guard.engine().last_inquiry().is_none_or(|asked| now - asked > DEFERENCE) {
            self.end_the_job(guard, now - waited.unwrap_or_default());
        }
        guard.stirs |= is_due;
        guard
    }

    /// Looks for what no message announces: mismatches, dead neighbours, and sends that a full unexpected queue holds up.
    fn check(&self, State { watch, engine, .. }: &mut State, waited: Option<Duration>, now: Instant) {
        let began = cpu_time();
        engine.audit(now);
        watch.rounds = watch.rounds.wrapping_add(1);
        let awaited = match waited {
            Some(waited) => (waited >= CONCERN).then(|| engine.whereabouts(waited).awaited),
            // It may wait for any neighbour, on behalf of a task or of a call whose round it has taken.
            None => watch.rounds.is_multiple_of(4).then(Vec::new),
        };
        if let Some((waited, awaited)) = waited.zip(awaited.as_ref()) {
            self.warn_of_full_queue(watch, engine, (waited, awaited), now);
        }
        engine.inspect_routes(awaited);
        watch.checks_due = coarse_now() + cpu_time().saturating_sub(began) * CHECK_SHARE;
    }

    /// The ranks may be waiting for something else that takes long, so this is a warning and not an error.
    fn warn_of_full_queue(&self, watch: &mut Watch, engine: &Engine, wait: (Duration, &Vec<u32>), now: Instant) {
        let (Some(HeldBack { oldest, senders, limit_bytes }), (waited, awaited)) = (engine.held_back(), wait) else {
            return;
        };
        let (_, since) =
            *watch.held_back.insert(watch.held_back.filter(|held| held.0 == oldest).unwrap_or((oldest, now)));
        let in_cycle = senders.iter().find(|sender| awaited.binary_search(sender).is_ok());
        let patience = if in_cycle.is_some() { HELD_BACK_IN_CYCLE } else { HELD_BACK };
        if waited.min(now - since) >= patience && !std::mem::replace(&mut watch.has_warned_of_limit, true) {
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

    fn next_notice(&self) -> Option<Notice> {
        let heard = {
            let mut client = self.launcher.lock();
            client.barrier_test().and_then(|_| client.notice())
        };
        heard.unwrap_or_else(|error| self.launcher.abort(1, Some(&error.to_string())))
    }

    fn answer(&self, State { watch, engine, .. }: &mut State, waited: Duration, now: Instant) {
        if watch.is_asked || engine.is_asked() {
            let whereabouts = engine.whereabouts(waited);
            engine.answer(&whereabouts, now);
            if std::mem::take(&mut watch.is_asked) {
                // If the launcher has gone, the next round says so.
                let _ = self.launcher.lock().send_wait_state(&whereabouts);
            }
        }
    }

    /// Ranks that began to wait together run out of it in turn, within a second, so that few of them ask all the others.
    fn patience(&self) -> Option<Duration> {
        Some(self.timeout? + Duration::from_secs(1) * self.launcher.rank / self.launcher.size)
    }

    #[cold]
    fn end_the_job<'a>(&'a self, mut guard: Guard<'a>, since: Instant) -> ! {
        let (asked, size) = (Instant::now(), self.launcher.size);
        guard.engine().inquire(size);
        while guard.engine().answers().contains(&None) && asked.elapsed() < HEARING + Duration::from_millis(2) * size {
            // The lock is kept, so that no other thread changes what this one has asked for.
            if !guard.engine().progress() {
                std::thread::sleep(Duration::from_millis(1));
            }
            self.answer(guard.state(), since.elapsed(), Instant::now());
        }
        let (limit, report) =
            (self.timeout.unwrap_or_default().as_secs(), rankwise_pmi::hang_report(guard.engine().answers()));
        self.launcher.abort(
            1,
            Some(&format!("a call has waited for RANKWISE_TIMEOUT={limit} seconds, so the job ends\n{report}")),
        )
    }
}
