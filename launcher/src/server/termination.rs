//! How the server handles ranks that exit, hosts that are lost, and signals.

use std::io;
use std::time::Duration;

use rankwise_pmi::format_ranks;
use rustix::process::{Signal, WaitOptions, kill_process, wait};

use super::{LauncherServer, State};
use crate::deadline::{Deadline, FAILURE_GRACE, SIGNAL_GRACE};
use crate::failure::{Failure, FailureReport, describe_exit};
use crate::placement::{LaunchMethod, Node};
use crate::protocol::{Exit, ToProxy};
use crate::signal_relay::is_fatal;

/// How long after its ranks' time is up a proxy must have said that they are gone.
const PROXY_GRACE: Duration = Duration::from_secs(2);

impl LauncherServer<'_> {
    pub(super) fn on_rank_exit(&mut self, rank: u32, exit: Exit) {
        self.rank_table.exit(rank);
        match exit {
            Exit::Clean => {}
            // The others may still be writing their results.
            Exit::AfterFinalize(report) => self.record(report, false),
            // A rank that aborts over a broken connection can be reported before the death that broke it. The death is
            // the real cause, so it replaces the earlier report.
            Exit::Killed(report) if self.job.auto_cleanup && matches!(self.failure, Some((_, true))) => {
                (self.status, self.failure) = (Some(report.status), Some((report, false)));
            }
            Exit::Failed(report) | Exit::Killed(report) => self.lose(vec![(rank, report.text.clone())], report),
        }
    }

    /// Ends the job over the loss of some ranks, each given with its cause, or else tells the others.
    fn lose(&mut self, ranks: Vec<(u32, String)>, report: FailureReport) {
        let goes_on = !self.job.auto_cleanup && !self.shutdown_deadline.is_set();
        for (rank, cause) in ranks {
            self.rank_table.lose(rank, cause.clone());
            if goes_on {
                self.broadcast(&ToProxy::Lost { rank, cause });
            }
        }
        if goes_on {
            self.status.get_or_insert(report.status);
            self.output.write_report(report);
        } else {
            self.fail(None, report, false);
        }
    }

    pub(super) fn lose_host(&mut self, host: u32, error: &io::Error) {
        self.disconnect(host);
        self.lose_ranks_of(host, &error.to_string());
    }

    pub(super) fn lose_ranks_of(&mut self, host: u32, why: &str) {
        let Node { name, ranks, .. } = &self.hosts[host as usize].node;
        let ranks: Vec<_> =
            ranks.iter().map(|&(rank, _)| rank).filter(|&rank| self.rank_table.is_active(rank)).collect();
        let cause = |&rank: &u32| (rank, format!("rank {rank} on {name} was lost with its host: {why}"));
        let what = if ranks.is_empty() { "its last output".to_owned() } else { format_ranks(ranks.iter().copied()) };
        let failure = Failure::HostLost { host: name.clone(), what, why: why.to_owned() };
        self.lose(ranks.iter().map(cause).collect(), failure.into());
    }

    fn record(&mut self, report: FailureReport, may_be_secondary: bool) {
        self.status.get_or_insert(report.status);
        self.failure.get_or_insert((report, may_be_secondary));
    }

    /// Called when ranks have to be killed, which is a failure if the user has interrupted the job.
    pub(super) fn record_interruption(&mut self) {
        if let Some(signal) = self.interrupted {
            self.record(Failure::Interrupted(signal).into(), false);
        }
    }

    /// Ends the job, unless it is ending already.
    pub(super) fn fail(&mut self, failed_rank: Option<u32>, report: FailureReport, may_be_secondary: bool) {
        self.record(report, may_be_secondary);
        if !self.shutdown_deadline.is_set() {
            self.broadcast(&ToProxy::Stop { failed_rank });
            self.end_within(FAILURE_GRACE);
        }
    }

    fn end_within(&mut self, grace: Duration) {
        self.shutdown_deadline.within(grace + PROXY_GRACE);
        self.connecting_hosts().into_iter().for_each(|host| self.disconnect(host));
    }

    pub(super) fn forward_signal(&mut self, signal: i32, delivered: bool) {
        if signal == libc::SIGKILL {
            self.record(Failure::LauncherKilled(signal).into(), false);
        }
        for host in &self.hosts {
            host.sender.send(&ToProxy::Signal { signal, delivered: delivered && !host.node.is_remote() });
        }
        if is_fatal(signal) {
            self.interrupted = Some(signal);
            if !self.connecting_hosts().is_empty() {
                self.record_interruption();
            }
            self.end_within(SIGNAL_GRACE);
            self.check_draining();
        }
    }

    pub(super) fn check_draining(&mut self) {
        let has_processes = !self.hosts_where(|state| matches!(state, State::Running(_))).is_empty();
        if self.interrupted.is_some() && !has_processes && !self.is_draining {
            self.is_draining = true;
            self.output.progress.reset();
        }
    }

    /// Notices the remote shells that have exited before their proxies could join.
    pub(super) fn reap(&mut self) {
        while let Ok(Some((pid, status))) = wait(WaitOptions::NOHANG) {
            for host in self.hosts_where(|state| matches!(state, State::Connecting(shell, _) if *shell == pid)) {
                let failure = match self.hosts[host as usize].node.method {
                    LaunchMethod::Srun => Failure::SrunExited(self.name(host), describe_exit(status)),
                    _ => Failure::ShellExited(self.name(host), describe_exit(status)),
                };
                self.fail(None, failure.into(), false);
            }
        }
    }

    pub(super) fn on_join_timeout(&mut self) {
        self.join_deadline = Deadline::default();
        if let Some(&host) = self.connecting_hosts().first() {
            self.fail(None, Failure::NeverJoined(self.name(host), self.job.host_timeout.as_secs()).into(), false);
        }
    }

    /// A proxy whose connection closes kills its ranks, and so does one that is cut off.
    pub(super) fn on_shutdown_timeout(&mut self) {
        for host in self.hosts_where(|state| matches!(state, State::Running(_))) {
            self.record_interruption();
            self.lose_host(host, &io::Error::other("it has not said that its ranks have ended"));
        }
        self.shutdown_deadline = Deadline::default();
        self.shutdown_deadline.within(self.job.host_timeout);
        self.check_draining();
    }

    /// Closes a host's connection, or kills its remote shell if it has yet to connect.
    pub(super) fn disconnect(&mut self, host: u32) {
        match std::mem::replace(&mut self.hosts[host as usize].state, State::Disconnected) {
            State::Disconnected => return,
            State::Running(link) | State::ProcessesEnded(link) => link.abort(),
            // Killing a shared `srun` would also kill the proxies that have joined, and lose their last output.
            State::Connecting(shell, _) if self.joined_through.contains(&shell) => {}
            State::Connecting(shell, _) => _ = kill_process(shell, Signal::KILL),
        }
        self.remaining -= 1;
    }
}
