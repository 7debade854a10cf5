//! What the keeper does about deaths, lost hosts and signals.

use std::io;
use std::time::Duration;

use rustix::process::{Signal, WaitOptions, kill_process, wait};

use super::{Keeper, State};
use crate::server::deadline::{Deadline, FAILURE_GRACE, SIGNAL_GRACE};
use crate::server::failure::{Failure, Verdict, describe};
use crate::server::front::is_fatal;
use crate::server::placement::{Site, Starter};
use crate::server::protocol::{Exit, Order};
use crate::whereabouts::name_ranks;

/// How long after its ranks' time is up a proxy must have said that they are gone.
const PROXY_GRACE: Duration = Duration::from_secs(2);

impl Keeper<'_> {
    pub(super) fn bury(&mut self, rank: u32, exit: Exit) {
        self.roll.exit(rank);
        match exit {
            Exit::Clean => {}
            // The others may still be writing their results.
            Exit::Late(verdict) => self.record(verdict, false),
            // Another host's complaint about a broken connection can overtake the news of the death that broke it.
            Exit::Struck(verdict) if self.job.auto_cleanup && matches!(self.verdict, Some((_, true))) => {
                (self.status, self.verdict) = (Some(verdict.status), Some((verdict, false)));
            }
            Exit::Early(verdict) | Exit::Struck(verdict) => self.lose(vec![(rank, verdict.text.clone())], verdict),
        }
    }

    /// Ends the job over the loss of some ranks, each given with its cause, or else tells the others.
    fn lose(&mut self, ranks: Vec<(u32, String)>, verdict: Verdict) {
        let goes_on = !self.job.auto_cleanup && !self.ending.is_set();
        for (rank, cause) in ranks {
            self.roll.lose(rank, cause.clone());
            if goes_on {
                self.broadcast(&Order::Lost { rank, cause });
            }
        }
        if goes_on {
            self.status.get_or_insert(verdict.status);
            self.output.say(verdict);
        } else {
            self.fail(None, verdict, false);
        }
    }

    pub(super) fn lose_host(&mut self, host: u32, error: &io::Error) {
        self.dismiss(host);
        self.lose_ranks_of(host, &error.to_string());
    }

    pub(super) fn lose_ranks_of(&mut self, host: u32, why: &str) {
        let Site { name, ranks, .. } = &self.hosts[host as usize].site;
        let ranks: Vec<_> = ranks.iter().map(|&(rank, _)| rank).filter(|&rank| self.roll.is_active(rank)).collect();
        let cause = |&rank: &u32| (rank, format!("rank {rank} on {name} was lost with its host: {why}"));
        let what = if ranks.is_empty() { "its last output".to_owned() } else { name_ranks(ranks.iter().copied()) };
        let failure = Failure::HostLost { host: name.clone(), what, why: why.to_owned() };
        self.lose(ranks.iter().map(cause).collect(), failure.into());
    }

    fn record(&mut self, verdict: Verdict, may_be_an_effect: bool) {
        self.status.get_or_insert(verdict.status);
        self.verdict.get_or_insert((verdict, may_be_an_effect));
    }

    /// For when ranks have to be killed, which is a failure if the user has interrupted the job.
    pub(super) fn blame_interruption(&mut self) {
        if let Some(signal) = self.interrupted {
            self.record(Failure::Interrupted(signal).into(), false);
        }
    }

    /// Ends the job, unless it is ending already.
    pub(super) fn fail(&mut self, culprit: Option<u32>, verdict: Verdict, may_be_an_effect: bool) {
        self.record(verdict, may_be_an_effect);
        if !self.ending.is_set() {
            self.broadcast(&Order::Stop { culprit });
            self.end_within(FAILURE_GRACE);
        }
    }

    fn end_within(&mut self, grace: Duration) {
        self.ending.within(grace + PROXY_GRACE);
        self.awaited().into_iter().for_each(|host| self.dismiss(host));
    }

    pub(super) fn pass_signal(&mut self, signal: i32, delivered: bool) {
        if signal == libc::SIGKILL {
            self.record(Failure::LauncherKilled(signal).into(), false);
        }
        for host in &self.hosts {
            host.orders.send(&Order::Signal { signal, delivered: delivered && !host.site.is_remote() });
        }
        if is_fatal(signal) {
            self.interrupted = Some(signal);
            if !self.awaited().is_empty() {
                self.blame_interruption();
            }
            self.end_within(SIGNAL_GRACE);
            self.check_draining();
        }
    }

    pub(super) fn check_draining(&mut self) {
        let has_processes = !self.hosts_where(|state| matches!(state, State::Running(_))).is_empty();
        if self.interrupted.is_some() && !has_processes && !self.is_draining {
            self.is_draining = true;
            self.output.progress.renew();
        }
    }

    /// Notices the remote shells that have exited before their proxies could join.
    pub(super) fn reap(&mut self) {
        while let Ok(Some((pid, status))) = wait(WaitOptions::NOHANG) {
            for host in self.hosts_where(|state| matches!(state, State::Awaited(shell, _) if *shell == pid)) {
                let failure = match self.hosts[host as usize].site.starter {
                    Starter::Srun => Failure::SrunExited(self.name(host), describe(status)),
                    _ => Failure::ShellExited(self.name(host), describe(status)),
                };
                self.fail(None, failure.into(), false);
            }
        }
    }

    pub(super) fn give_up_joining(&mut self) {
        self.joining = Deadline::default();
        if let Some(&host) = self.awaited().first() {
            self.fail(None, Failure::NeverJoined(self.name(host), self.job.host_timeout.as_secs()).into(), false);
        }
    }

    /// A proxy whose connection closes kills its ranks, and so does one that is cut off.
    pub(super) fn give_up_ending(&mut self) {
        for host in self.hosts_where(|state| matches!(state, State::Running(_))) {
            self.blame_interruption();
            self.lose_host(host, &io::Error::other("it has not said that its ranks have ended"));
        }
        self.ending = Deadline::default();
        self.ending.within(self.job.host_timeout);
        self.check_draining();
    }

    /// Hangs up on a host.
    pub(super) fn dismiss(&mut self, host: u32) {
        match std::mem::replace(&mut self.hosts[host as usize].state, State::Gone) {
            State::Gone => return,
            State::Running(link) | State::Cleared(link) => link.abort(),
            // An `srun` would take with it the proxies that have joined, and their last output.
            State::Awaited(shell, _) if self.joined_through.contains(&shell) => {}
            State::Awaited(shell, _) => _ = kill_process(shell, Signal::KILL),
        }
        self.remaining -= 1;
    }
}
