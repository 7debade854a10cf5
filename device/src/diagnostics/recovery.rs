//! Carrying on after a failure: revoking communicators, and running agreements. Both use control messages, which no
//! communicator's failure holds up.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, OnceLock};

use super::ControlMessage;
use super::control::RemoteError;
use crate::agreement::{Agreement, Ballot, Outbox, Vote};
use crate::collective::{Communicators, Layers, RankMap};
use crate::context::ContextId;
use crate::error::Error;
use crate::peer::PeerId;
use crate::request::{Completion, RequestId, Started, Work};

/// Where an agreement leaves its decision, and the context id that comes with it.
pub type Decided = Arc<OnceLock<(Vote, ContextId)>>;

struct Running {
    agreement: Agreement,
    members: Arc<[PeerId]>,
    /// It has none once it is decided.
    caller: Option<(RequestId, Decided)>,
}

/// The agreements on one communicator, by their numbers. Each is kept until all ranks are known to have decided it, since a
/// new coordinator may need its decision. So the last stays for good.
#[derive(Default)]
struct Series {
    running: BTreeMap<u64, Running>,
    started: u64,
    /// The ballots for those that this rank has yet to start.
    early: Vec<(u64, PeerId, Ballot)>,
}

#[derive(Default)]
pub(crate) struct Recovery {
    series: BTreeMap<ContextId, Series>,
    /// The revoked contexts, with the members of those that are known here.
    revoked: BTreeMap<ContextId, Option<Arc<RankMap>>>,
}

fn rank_among(members: &[PeerId], peer: PeerId) -> Option<u32> {
    members.iter().position(|&member| member == peer).map(|rank| rank as u32)
}

impl Series {
    /// Has the agreement with this `number` take a `step`, and acts on what follows.
    fn step(
        &mut self,
        (context, number): (ContextId, u64),
        layers: &mut Layers,
        step: impl FnOnce(&mut Agreement, &[PeerId], &mut Outbox),
    ) {
        let Some(Running { agreement, members, caller }) = self.running.get_mut(&number) else { return };
        let (mut out, context) = (Outbox::new(), context.to_global(&layers.messaging.worker.peers));
        step(agreement, members, &mut out);
        for (rank, ballot) in out {
            ControlMessage::Ballot { context, number, ballot }.send(&mut layers.messaging, members[rank as usize]);
        }
        let worker = &mut layers.messaging.worker;
        if let Some(decision) = agreement.decision().cloned()
            && let Some((request, decided)) = caller.take()
        {
            let me = worker.peers.me();
            for &peer in decision.failed.iter().filter_map(|&rank| members.get(rank as usize)).filter(|&&it| it != me) {
                worker.fail_peer(peer, "another rank has seen it fail".to_owned());
            }
            let ((maker, count), first_open) = (decision.context, decision.first_open);
            let fresh = members.get(maker as usize).and_then(|&maker| ContextId::new(maker, count));
            decided.get_or_init(|| (decision, fresh.expect("a member has made the context id")));
            worker.requests.complete(request, Completion::default(), false, &mut worker.events);
            self.running.retain(|&number, it| number >= first_open || it.caller.is_some());
        } else if let (Some((request, _)), Some(awaited)) = (caller, agreement.awaited()) {
            worker.requests.set_work(*request, Work::Agreement(members[awaited as usize]));
        }
    }

    fn on_ballot(&mut self, (context, number): (ContextId, u64), from: PeerId, ballot: Ballot, layers: &mut Layers) {
        if number >= self.started {
            return self.early.push((number, from, ballot));
        }
        self.step((context, number), layers, |agreement, members, out| {
            rank_among(members, from).into_iter().for_each(|from| agreement.on_ballot(from, ballot.clone(), out));
        });
    }
}

impl Recovery {
    /// Starts the next agreement of the communicator that has `context` and these `ranks`. `fresh` is a context id of this
    /// process's that nothing uses.
    pub(crate) fn start_agreement(
        &mut self,
        (context, ranks): (ContextId, &RankMap),
        (flags, acknowledged, fresh): ([u32; 2], BTreeSet<u32>, ContextId),
        decided: Decided,
        layers: &mut Layers,
    ) -> Started {
        let (series, worker) = (self.series.entry(context).or_default(), &mut layers.messaging.worker);
        let (number, members) = (series.started, ranks.processes.clone());
        let failed = worker.failures().keys().filter_map(|&peer| rank_among(&members, peer)).collect();
        let first_open = series.running.iter().find(|(_, it)| it.caller.is_some()).map_or(number, |(&open, _)| open);
        let vote = Vote { flags, failed, acknowledged, context: (ranks.rank, fresh.count()), first_open };
        let (request, mut first) = (worker.requests.insert(Work::Agreement(members[0])), Outbox::new());
        let agreement = Agreement::start(ranks.rank, members.len() as u32, vote, &mut first);
        series.running.insert(number, Running { agreement, members, caller: Some((request, decided)) });
        series.started += 1;
        series.step((context, number), layers, |_, _, out| *out = first);
        for (number, from, ballot) in Vec::from_iter(series.early.extract_if(.., |it| it.0 == number)) {
            series.on_ballot((context, number), from, ballot, layers);
        }
        layers.messaging.worker.requests.started(request)
    }

    pub(super) fn on_ballot(&mut self, key: (ContextId, u64), from: PeerId, ballot: Ballot, layers: &mut Layers) {
        self.series.entry(key.0).or_default().on_ballot(key, from, ballot, layers);
    }

    pub(crate) fn on_peer_failure(&mut self, peer: PeerId, layers: &mut Layers) {
        for (&context, series) in &mut self.series {
            for number in Vec::from_iter(series.running.keys().copied()) {
                series.step((context, number), layers, |agreement, members, out| {
                    rank_among(members, peer).into_iter().for_each(|rank| agreement.on_failure(rank, out));
                });
            }
        }
        // It may have died before it passed the news on.
        for (&context, ranks) in &self.revoked {
            ranks
                .iter()
                .filter(|it| it.processes.contains(&peer))
                .for_each(|it| tell_living(context, it, false, layers));
        }
    }

    pub(crate) fn is_revoked(&self, context: ContextId) -> bool {
        self.revoked.contains_key(&context)
    }

    /// Ends a communicator's operations here, and tells its other members. If it is yet to be made here, call this again then.
    /// The rank that `is_origin` tells all, since one that has freed the communicator cannot pass the news on.
    pub(crate) fn revoke(
        &mut self,
        context: ContextId,
        is_origin: bool,
        communicators: &Communicators,
        layers: &mut Layers,
    ) {
        if !self.is_revoked(context) {
            layers.messaging.revoke(context);
            layers.messaging.worker.events.push_collective_failure(context, Error::Revoked);
        }
        if let (known @ None, Some(team)) = (self.revoked.entry(context).or_default(), communicators.team_of(context)) {
            tell_living(context, known.insert(team.ranks.clone()), is_origin, layers);
        }
    }
}

/// Tells the living members that a communicator is revoked: all, or those that lie a power of two further round their ring.
fn tell_living(context: ContextId, ranks: &RankMap, tells_all: bool, layers: &mut Layers) {
    let (worker, (earlier, later)) = (&layers.messaging.worker, ranks.processes.split_at(ranks.rank as usize));
    let living = later[1..].iter().chain(earlier).filter(|peer| !worker.failures().contains_key(peer));
    let told = (1_usize..).zip(living).filter(|(distance, _)| tells_all || distance.is_power_of_two());
    let message = ControlMessage::Failure { context: context.to_global(&worker.peers), error: RemoteError::Revoked };
    Vec::from_iter(told).into_iter().for_each(|(_, &peer)| message.send(&mut layers.messaging, peer));
}
