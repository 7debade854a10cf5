//! The collective consistency check, which finds the mismatches that no data shows by comparing histories.
//!
//! A rank sends an excerpt of its history to the next member of a communicator when that ends, and when one of its
//! collectives has waited for a second. Unless all members agree, two that are next to each other differ. A mismatch is
//! reported through the event queue.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use super::ControlMessage;
use crate::collective::{Communicator, Communicators, Discrepancy, Excerpt, Layers, Team};
use crate::context::{Channel, ContextId, Signature};
use crate::error::Error;
use crate::peer::PeerId;
use crate::request::RequestId;

/// How long a collective waits before its rank sends excerpts.
const EXCERPT_DELAY: Duration = Duration::from_secs(1);
/// How long it waits before unexpected messages are searched for a mismatch. Excerpts give a better report, so they go first.
const SEARCH_DELAY: Duration = Duration::from_secs(3);
/// Besides the next member, this many of the awaited processes get an excerpt, in case that one lags.
const MOST_AWAITED: usize = 2;

/// A communicator's oldest collective that has not completed, as last seen.
struct Stall {
    number: u32,
    since: Instant,
    has_sent_excerpts: bool,
}

/// The check's state for one communicator.
#[derive(Default)]
struct Check {
    /// Excerpts that reach beyond this rank's history, by their senders.
    ahead: BTreeMap<PeerId, Excerpt>,
    stall: Option<Stall>,
    /// The number and the request of its oldest plan. It is found and used within one check, which thus allocates nothing.
    oldest_plan: Option<(u32, RequestId)>,
}

#[derive(Default)]
pub(crate) struct ConsistencyCheck {
    /// By the communicator's id.
    checks: Vec<Check>,
    /// Final excerpts, with their senders, of communicators that this process has yet to make.
    early: BTreeMap<ContextId, (PeerId, Excerpt)>,
}

impl ConsistencyCheck {
    pub(crate) fn on_create(&mut self, id: usize, communicators: &mut Communicators, layers: &mut Layers) {
        if id >= self.checks.len() {
            self.checks.resize_with(id + 1, Check::default);
        }
        self.checks[id] = Check::default();
        let context = communicators.table[id].team.context;
        if let Some((from, excerpt)) = self.early.remove(&context) {
            self.on_excerpt(context, from, excerpt, communicators, layers);
        }
    }

    /// An excerpt may come before this rank has made the communicator, or after it has released it.
    pub(super) fn on_excerpt(
        &mut self,
        context: ContextId,
        from: PeerId,
        excerpt: Excerpt,
        communicators: &mut Communicators,
        layers: &mut Layers,
    ) {
        match communicators.id_of(context) {
            _ if communicators.failure(context).is_some() => {}
            Some(id) => {
                self.checks[id].ahead.insert(from, excerpt);
                self.compare(id, communicators, layers);
            }
            None if excerpt.is_final() => _ = self.early.insert(context, (from, excerpt)),
            None => {}
        }
    }

    /// Compares the excerpts that a communicator holds with its history, and releases it if that was the last.
    fn compare(&mut self, id: usize, communicators: &mut Communicators, layers: &mut Layers) {
        let (Communicator { team, is_checked, .. }, ahead) =
            (&mut *communicators.table[id], &mut self.checks[id].ahead);
        if team.failure.is_some() {
            ahead.clear();
        }
        if let Some((peer, discrepancy)) =
            ahead.iter().find_map(|(&peer, theirs)| Some((peer, team.history.compare(theirs)?)))
        {
            return layers
                .messaging
                .worker
                .events
                .push_collective_failure(team.context, mismatch(team, peer, discrepancy));
        }
        ahead.retain(|_, excerpt| {
            let is_ahead = excerpt.count() > team.history.count();
            *is_checked |= !is_ahead && excerpt.is_final();
            is_ahead
        });
        communicators.release_if_unused(id, layers);
    }

    /// Ends a communicator's history, unless it has ended, and sends the final excerpt.
    pub(crate) fn close_history(&mut self, id: usize, communicators: &mut Communicators, layers: &mut Layers) {
        let Communicator { team, is_checked, .. } = &mut *communicators.table[id];
        // A process of another job may have ended long before this one.
        if team.members() == 1 || team.ranks.spans_jobs {
            *is_checked = true;
        } else if !team.history.is_closed() && team.failure.is_none() {
            team.history.record(team.history.with_digest(Signature::END));
            send_excerpt(team, [team.successor(1)], layers);
        }
        self.compare(id, communicators, layers);
    }

    pub(crate) fn close_histories(&mut self, communicators: &mut Communicators, layers: &mut Layers) {
        for id in 0..self.checks.len() {
            if communicators.table.contains(id) {
                self.close_history(id, communicators, layers);
            }
        }
    }

    /// Whether every history has been compared in full. A caller that waits keeps `cursor`, at first 0, from call to call.
    pub(crate) fn is_finished(&self, communicators: &Communicators, cursor: &mut usize) -> bool {
        let is_open = |&id: &usize| communicators.table.get(id).is_some_and(|communicator| !communicator.is_checked);
        (*cursor..self.checks.len()).find(is_open).inspect(|&id| *cursor = id).is_none()
    }

    /// Looks into the collectives that have been waiting, in time linear in communicators, plans and unexpected messages.
    pub(crate) fn check_stalls(&mut self, now: Instant, communicators: &mut Communicators, layers: &mut Layers) {
        for (request, schedule) in layers.executor.running() {
            if let Some(id) = communicators.id_of(schedule.channel.context()) {
                let oldest = &mut self.checks[id].oldest_plan;
                *oldest = oldest.filter(|&(number, _)| number <= schedule.number).or(Some((schedule.number, request)));
            }
        }
        let mut long_stalled = BTreeSet::new();
        for id in 0..self.checks.len() {
            let Some(communicator) = communicators.table.get(id) else { continue };
            let (Communicator { team, overrides, .. }, check) = (&**communicator, &mut self.checks[id]);
            let plan = check.oldest_plan.take();
            check.stall = overrides.oldest().or(plan.map(|(number, _)| number)).map(|number| {
                let same = check.stall.take().filter(|stall| stall.number == number);
                same.unwrap_or(Stall { number, since: now, has_sent_excerpts: false })
            });
            match &mut check.stall {
                Some(stall) if !stall.has_sent_excerpts && now - stall.since >= EXCERPT_DELAY => {
                    stall.has_sent_excerpts = true;
                    let mut awaited = overrides.awaited(layers);
                    awaited.extend(plan.into_iter().flat_map(|(_, request)| layers.awaited_by(request)));
                    let others = awaited.into_iter().filter(|&peer| peer != team.successor(1)).take(MOST_AWAITED);
                    send_excerpt(team, others.chain([team.successor(1)]), layers);
                }
                Some(stall) if now - stall.since >= SEARCH_DELAY => _ = long_stalled.insert(team.context),
                _ => {}
            }
            self.compare(id, communicators, layers);
        }
        if !long_stalled.is_empty() {
            search_unexpected(&long_stalled, communicators, layers);
        }
    }
}

fn send_excerpt(team: &Team, to: impl IntoIterator<Item = PeerId>, layers: &mut Layers) {
    let context = team.context.to_global(&layers.messaging.worker.peers);
    let message = ControlMessage::History { context, excerpt: team.history.excerpt() };
    to.into_iter().for_each(|peer| message.send(&mut layers.messaging, peer));
}

/// A peer may have run too far ahead for excerpts to overlap. What it sent on the way is still in the unexpected queue.
fn search_unexpected(contexts: &BTreeSet<ContextId>, communicators: &Communicators, layers: &mut Layers) {
    let found = layers.messaging.unexpected_collective_data().filter_map(|(key, signature)| {
        let context = Some(key.channel.context())
            .filter(|context| key.channel.is(Channel::Collective) && contexts.contains(context))?;
        let team = communicators.team_of(context)?;
        let excerpt = Excerpt { first: team.history.full_number((key.tag >> 32) as u32), entries: vec![signature] };
        let discrepancy = team.history.compare(&excerpt).filter(|found| matches!(found, Discrepancy::At { .. }))?;
        Some((excerpt.first, context, mismatch(team, key.peer, discrepancy)))
    });
    let mut found: Vec<_> = found.collect();
    found.sort_by_key(|&(number, ..)| number);
    for (_, context, error) in found {
        layers.messaging.worker.events.push_collective_failure(context, error);
    }
}

/// Adds to an [`Error::SignatureMismatch`] which collective of `team` it concerns. Any other error stays as it is.
pub(super) fn locate(team: &Team, error: Error) -> Error {
    let Error::SignatureMismatch { here, there, peer } = error else { return error };
    differing_calls(team, team.history.number_of(here), [here, there], peer)
}

/// The error for a history of `peer`'s that differs.
fn mismatch(team: &Team, peer: PeerId, discrepancy: Discrepancy) -> Error {
    match discrepancy {
        Discrepancy::At { number, here, there } => differing_calls(team, Some(number), [here, there], peer),
        Discrepancy::Ended { after, here } => {
            let [ended, other] = if here { [team.successor(0), peer] } else { [peer, team.successor(0)] };
            let (place, end) = (team.describe_call(Some(after)), Signature::END.name());
            Error::Mismatch(format!("{place} is {end} on rank {ended}, but rank {other} has made more collectives"))
        }
    }
}

fn differing_calls(team: &Team, number: Option<u64>, [here, there]: [Signature; 2], peer: PeerId) -> Error {
    let (place, me) = (team.describe_call(number), team.successor(0));
    let text = here.describe_difference(there, &place, [me, peer]).filter(|_| here.history == there.history);
    Error::Mismatch(text.unwrap_or_else(|| {
        format!("ranks {me} and {peer} have disagreed about some call before {place}; add barriers to find which")
    }))
}
