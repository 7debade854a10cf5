//! Finding out whether the peers that a rank has long waited for are dead or cut off.
//!
//! The verdict rests on what the peer's kernel and monitor say, and never on the peer itself. So a rank that computes or sits
//! in a debugger is not taken for dead.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use tokio::task::spawn_local;
use tokio::time::{Instant, sleep};

use super::hosts::{Hosts, NoAnswer, REQUEST_TIMEOUT, Request};

/// The most hosts that a monitor probes at a time.
const MOST_PROBED: usize = 8;
/// The least time between two probes of one host.
const PROBE_INTERVAL: Duration = Duration::from_secs(2);

/// What a monitor knows of one host.
#[derive(Clone, Default)]
pub(super) struct HostWatch {
    last_probe: Option<Instant>,
    is_probed: bool,
    /// Whether its monitor has stopped answering. Probes then fill its queue, after which it would seem unreachable.
    is_silent: bool,
    /// Its ranks that this host's have been told of.
    reported: BTreeSet<u32>,
}

impl Hosts {
    /// Probes the hosts of the `awaited` ranks, or all if there are none, beginning with those that were probed longest ago.
    pub(super) fn watch(self: &Rc<Self>, awaited: &[u32]) {
        let mut watches = self.watches.borrow_mut();
        let mut hosts =
            Vec::from_iter(awaited.iter().filter_map(|&rank| self.host_of_rank.get(rank as usize).copied()));
        hosts.extend((0..watches.len() as u32).take_while(|_| awaited.is_empty()));
        hosts.retain(|&host| {
            let HostWatch { last_probe, is_probed, .. } = &watches[host as usize];
            !is_probed && last_probe.is_none_or(|last| last.elapsed() >= PROBE_INTERVAL)
        });
        hosts.sort_unstable_by_key(|&host| (watches[host as usize].last_probe, host));
        hosts.dedup();
        // Those that have just been probed count too, which bounds the rate.
        let is_recent = |watch: &&HostWatch| {
            watch.is_probed || watch.last_probe.is_some_and(|last| last.elapsed() < PROBE_INTERVAL)
        };
        let room = MOST_PROBED.saturating_sub(watches.iter().filter(is_recent).count());
        for host in hosts.into_iter().take(room) {
            watches[host as usize].is_probed = true;
            let this = self.clone();
            spawn_local(async move {
                let (mut lost, cause) = this.probe(host).await;
                let watch = &mut this.watches.borrow_mut()[host as usize];
                (watch.is_probed, watch.last_probe) = (false, Some(Instant::now()));
                lost.retain(|&rank| watch.reported.insert(rank));
                this.ranks.report_loss(&lost, &cause);
            });
        }
    }

    /// The ranks of `host` that are lost, and the cause.
    async fn probe(&self, host: u32) -> (Vec<u32>, String) {
        let (mut unreachable_for, ended) = (Duration::ZERO, "its process has ended".to_owned());
        if host == self.facts.host {
            return (self.ranks.dead(), ended);
        }
        while *self.is_network_open.borrow() && !self.directory.borrow()[host as usize].is_empty() {
            let (since, answer) = (Instant::now(), self.ask(host, Request::Probe).await);
            // A longer time has been spent suspended.
            unreachable_for += since.elapsed().min(REQUEST_TIMEOUT);
            let is_silent = {
                let is_silent = &mut self.watches.borrow_mut()[host as usize].is_silent;
                *is_silent = answer.is_err() && (*is_silent || answer == Err(NoAnswer::Silent));
                *is_silent
            };
            match answer {
                Ok(dead) => return (dead, ended),
                Err(NoAnswer::Refused) => return (self.ranks_of(host), ended),
                Err(_) if is_silent => break,
                Err(_) if unreachable_for < self.facts.host_timeout => {
                    sleep(PROBE_INTERVAL / 4).await;
                    unreachable_for += PROBE_INTERVAL / 4;
                }
                Err(_) => {
                    let (address, seconds) =
                        (self.directory.borrow()[host as usize][0].ip(), unreachable_for.as_secs());
                    return (
                        self.ranks_of(host),
                        format!("its host, at {address}, has been unreachable for {seconds} s"),
                    );
                }
            }
        }
        Default::default()
    }
}
