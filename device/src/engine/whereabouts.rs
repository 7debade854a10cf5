//! Saying what this process waits for, and asking the others.
//!
//! Calls do not announce themselves. The engine notes the last question to which it said "not yet", and describes that.

use std::time::{Duration, Instant};

use rankwise_pmi::WaitState;

use super::Engine;
use super::post::Letter;
use crate::Signature;
use crate::protocol::{ANY_PEER, ANY_TAG, HeldBack, Key, Pending};
use crate::team::{Channel, name_of};

/// What a caller has asked for in vain.
#[derive(Clone, Copy, Debug, Default)]
pub(super) enum Asked {
    #[default]
    Nothing,
    Transfer(u32),
    Run(u32),
    Override(u32),
    Probe(Key),
    Finalize,
}

#[derive(Default)]
pub(super) struct Inquiries {
    /// The processes that wait for this one's whereabouts.
    pub(super) askers: Vec<u32>,
    /// When this process last answered one of them.
    answered: Option<Instant>,
    /// What each process has said, once this one has asked.
    answers: Vec<Option<WaitState>>,
}

impl Inquiries {
    pub(super) fn hear(&mut self, from: u32, whereabouts: WaitState) {
        if let Some(answer) = self.answers.get_mut(from as usize) {
            *answer = Some(whereabouts);
        }
    }
}

impl Engine {
    /// Notes that the caller is in finalize.
    pub(crate) fn note_finalize(&self) {
        self.asked.set(Asked::Finalize);
    }

    /// Describes the call whose wait has lasted this long.
    pub(crate) fn whereabouts(&self, waited: Duration) -> WaitState {
        let (mut call, mut awaited) = self.describe().unwrap_or_else(|| ("a wait".to_owned(), Vec::new()));
        if self.held_back().is_some() {
            call += ", with its RANKWISE_UNEXPECTED_LIMIT used up,";
        }
        awaited.sort_unstable();
        awaited.dedup();
        WaitState { call, awaited, seconds: waited.as_secs() }
    }

    /// The short sends that wait for room in this process's unexpected queue, if any do.
    pub(crate) fn held_back(&self) -> Option<HeldBack> {
        self.machinery.protocol.held_back()
    }

    fn describe(&self) -> Option<(String, Vec<u32>)> {
        let super::Machinery { protocol, executor, .. } = &self.machinery;
        Some(match self.asked.get() {
            Asked::Nothing => return None,
            Asked::Finalize => ("MPI_Finalize".to_owned(), protocol.creditors()),
            Asked::Probe(pattern) => message("a probe", &pattern),
            Asked::Transfer(id) => match protocol.pending(id)? {
                Pending::Send(key) => message("a send", &key),
                Pending::Receive(pattern) => message("a receive", &pattern),
                Pending::Data(peer) => ("a receive whose data is on its way".to_owned(), vec![peer]),
            },
            Asked::Run(run) => {
                let schedule = executor.schedule(run)?;
                let context = Channel::context_of(schedule.context);
                let is_persistent = schedule.context == Channel::Persistent.of(context);
                let place = self.place(context, (!is_persistent).then_some(schedule.number));
                (collective(schedule.signature, &place), self.machinery.awaited_by(run))
            }
            Asked::Override(ticket) => self.communicators.iter().find_map(|(_, communicator)| {
                let super::Communicator { team, overrides, .. } = &**communicator;
                let (number, signature) = overrides.call_of(ticket)?;
                Some((
                    collective(signature, &self.place(team.context, Some(number))),
                    overrides.awaited(&self.machinery),
                ))
            })?,
        })
    }

    /// Says which collective of which communicator, from the low bits of its number.
    fn place(&self, context: u64, number: Option<u32>) -> String {
        match self.places.get(&context).map(|&id| &self.communicators[id].team).zip(number) {
            Some((team, number)) => team.place(Some(team.ledger.widen(number))),
            None => format!("on {}", name_of(context)),
        }
    }

    pub(crate) fn is_asked(&self) -> bool {
        !self.inquiries.askers.is_empty()
    }

    pub(crate) fn answer(&mut self, whereabouts: &WaitState, now: Instant) {
        for asker in std::mem::take(&mut self.inquiries.askers) {
            self.post.send(&mut self.machinery, asker, &Letter::WaitState(whereabouts.clone()));
            self.inquiries.answered = Some(now);
        }
    }

    /// When another process last asked, so as to end the job.
    pub(crate) fn last_inquiry(&self) -> Option<Instant> {
        self.inquiries.answered
    }

    /// Asks all `processes` of the job for their whereabouts.
    pub(crate) fn inquire(&mut self, processes: u32) {
        self.inquiries.answers = vec![None; processes as usize];
        for (peer, cause) in self.machinery.protocol.losses() {
            let call = format!("no call; contact is lost ({cause})");
            self.inquiries.hear(*peer, WaitState { call, awaited: Vec::new(), seconds: 0 });
        }
        (0..processes).for_each(|peer| self.post.send(&mut self.machinery, peer, &Letter::Inquiry));
    }

    /// The answers so far, by process.
    pub(crate) fn answers(&self) -> &[Option<WaitState>] {
        &self.inquiries.answers
    }
}

fn message(what: &str, Key { context, tag, peer }: &Key) -> (String, Vec<u32>) {
    let tag = if *tag == ANY_TAG { "any tag".to_owned() } else { format!("tag {tag}") };
    let peers = Vec::from_iter((*peer != ANY_PEER).then_some(*peer));
    (format!("{what} with {tag} on {}", name_of(Channel::context_of(*context))), peers)
}

fn collective(signature: Signature, place: &str) -> String {
    let facts: String = signature.facts().iter().map(|fact| format!(", {fact}")).collect();
    format!("{} ({place}{facts})", signature.name())
}
