//! Hang reports: saying what this process waits for, and asking the others.
//!
//! Calls do not announce themselves, which would cost time. The device notes the last thing that a caller has asked for in
//! vain, and describes that as its wait state.

use std::cell::Cell;
use std::time::{Duration, Instant};

use rankwise_pmi::WaitState;

use super::ControlMessage;
use crate::collective::{Communicators, Layers};
use crate::context::{Channel, ContextId, Signature};
use crate::peer::PeerId;
use crate::pt2pt::{ANY_TAG, Awaited, Pattern};
use crate::request::{RequestId, Work};
use crate::rma::{Rma, WindowId, WindowWait};

/// What a caller has asked for in vain.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) enum Awaiting {
    #[default]
    Nothing,
    Request(RequestId),
    Probe(Pattern),
    Window(WindowId, WindowWait),
    Finalize,
}

#[derive(Default)]
pub(crate) struct HangReports {
    pub(crate) awaiting: Cell<Awaiting>,
    /// The processes that wait for this one's wait state.
    askers: Vec<PeerId>,
    /// When some process last asked, so as to end the job.
    last_query: Option<Instant>,
    /// What each rank of the job has answered, once this one has asked.
    answers: Vec<Option<WaitState>>,
}

impl HangReports {
    pub(super) fn on_query(&mut self, from: PeerId) {
        self.askers.push(from);
    }

    pub(super) fn on_wait_state(&mut self, from: PeerId, state: WaitState) {
        if let Some(answer) = self.answers.get_mut(from.index()) {
            *answer = Some(state);
        }
    }

    pub(crate) fn is_asked(&self) -> bool {
        !self.askers.is_empty()
    }

    pub(crate) fn last_query(&self) -> Option<Instant> {
        self.last_query
    }

    pub(crate) fn answer(&mut self, state: &WaitState, now: Instant, layers: &mut Layers) {
        for asker in std::mem::take(&mut self.askers) {
            ControlMessage::WaitState(state.clone()).send(&mut layers.messaging, asker);
            self.last_query = Some(now);
        }
    }

    /// Asks all ranks of the job for their wait states.
    pub(crate) fn ask_all(&mut self, now: Instant, layers: &mut Layers) {
        let size = layers.messaging.worker.peers.job_size();
        (self.answers, self.last_query) = (vec![None; size as usize], Some(now));
        for (&peer, cause) in layers.messaging.worker.failures() {
            let call = format!("no call; contact is lost ({cause})");
            self.on_wait_state(peer, WaitState { call, awaited: Vec::new(), seconds: 0, is_blocked: false });
        }
        (0..size).for_each(|rank| ControlMessage::WaitStateQuery.send(&mut layers.messaging, PeerId::of_rank(rank)));
    }

    /// The answers so far, by rank.
    pub(crate) fn answers(&self) -> &[Option<WaitState>] {
        &self.answers
    }

    /// Describes the call whose wait has lasted this long.
    pub(crate) fn wait_state(&self, waited: Duration, communicators: &Communicators, layers: &Layers) -> WaitState {
        let (mut call, awaited) =
            self.describe(communicators, layers).unwrap_or_else(|| ("a wait".to_owned(), Vec::new()));
        if layers.messaging.held_back().is_some() {
            call += ", with its RANKWISE_UNEXPECTED_LIMIT used up,";
        }
        let mut awaited: Vec<_> = awaited.into_iter().map(PeerId::number).collect();
        awaited.sort_unstable();
        awaited.dedup();
        WaitState { call, awaited, seconds: waited.as_secs(), is_blocked: !self.is_moving_data(layers) }
    }

    fn is_moving_data(&self, layers: &Layers) -> bool {
        let Awaiting::Request(request) = self.awaiting.get() else { return false };
        let Some(Work::Transfer(id)) = layers.messaging.worker.requests.work(request) else { return false };
        layers.messaging.is_moving_data(id)
    }

    /// The peers whose lateness holds the caller up, or none for any. It is `None` if the wait is for something else.
    pub(crate) fn late_peers(&self, communicators: &Communicators, layers: &Layers) -> Option<Vec<PeerId>> {
        self.describe(communicators, layers).filter(|_| !self.is_moving_data(layers)).map(|(_, peers)| peers)
    }

    fn describe(&self, communicators: &Communicators, layers: &Layers) -> Option<(String, Vec<PeerId>)> {
        let request = match self.awaiting.get() {
            Awaiting::Nothing => return None,
            Awaiting::Finalize => return Some(("MPI_Finalize".to_owned(), layers.messaging.busy_peers())),
            Awaiting::Probe(pattern) => return Some(message("a probe", &pattern)),
            Awaiting::Window(id, wait) => return Some(Rma::of(&layers.messaging.worker)?.describe_wait(id, wait)),
            Awaiting::Request(request) => request,
        };
        Some(match layers.messaging.worker.requests.work(request)? {
            Work::Transfer(id) => match layers.messaging.awaited(id)? {
                Awaited::Receiver(key) => message("a send", &key),
                Awaited::Message(pattern) => message("a receive", &pattern),
                Awaited::Data(peer) => ("a receive whose data is on its way".to_owned(), vec![peer]),
            },
            Work::Partitioned { peer, is_sender: false } => ("a partitioned receive".to_owned(), vec![peer]),
            Work::Partitioned { peer, is_sender: true } => {
                ("a partitioned send, which needs MPI_Pready for each partition,".to_owned(), vec![peer])
            }
            Work::Agreement(peer) => ("MPIX_Comm_agree or MPIX_Comm_shrink".to_owned(), vec![peer]),
            Work::OneSided(target) => ("a wait for an operation on a window".to_owned(), vec![target]),
            Work::Plan(run) => {
                let schedule = layers.executor.schedule(run);
                let number = Some(schedule.number).filter(|_| !schedule.channel.is(Channel::Persistent));
                (
                    collective(schedule.signature, schedule.channel.context(), number, communicators, layers),
                    layers.awaited_by(request),
                )
            }
            Work::Override => {
                let mut all = communicators.table.iter().flat_map(|(id, _)| communicators.overrides_of(id));
                all.find_map(|(team, overrides)| {
                    let (number, signature) = overrides.call_of(request)?;
                    let number = Some(number).filter(|_| team.persistent.is_none());
                    Some((
                        collective(signature, team.context, number, communicators, layers),
                        overrides.awaited(layers),
                    ))
                })?
            }
        })
    }
}

fn message(what: &str, &Pattern { channel, tag, peer }: &Pattern) -> (String, Vec<PeerId>) {
    let tag = if tag == ANY_TAG { "any tag".to_owned() } else { format!("tag {tag}") };
    (
        format!("{what} with {tag} on {}", channel.context().describe()),
        Vec::from_iter((peer != PeerId::ANY).then_some(peer)),
    )
}

/// `number` is the low bits of the collective's number on its communicator.
fn collective(
    signature: Signature,
    context: ContextId,
    number: Option<u32>,
    communicators: &Communicators,
    layers: &Layers,
) -> String {
    if let Some(window) = Rma::of(&layers.messaging.worker).and_then(|rma| rma.describe_by_context(context)) {
        return format!("MPI_Win_fence or MPI_Win_free on {window}");
    }
    let place = match communicators.team_of(context).zip(number) {
        Some((team, number)) => team.describe_call(Some(team.history.full_number(number))),
        None => format!("on {}", context.describe()),
    };
    let facts: String = signature.facts().iter().map(|fact| format!(", {fact}")).collect();
    format!("{} ({place}{facts})", signature.name())
}
